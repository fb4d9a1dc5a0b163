"""Open a model file of any kind that krrjax writes."""

from dataclasses import replace
from typing import Any

import numpy as np

from krrjax.engine import memory
from krrjax.engine.features import dense_features
from krrjax.engine.runtime import factor_tile_rows, float64
from krrjax.models import bundle
from krrjax.models.base import KernelModel
from krrjax.models.fitted import Fitted
from krrjax.models.format1 import migrated
from krrjax.models.orbital import OrbitalModel
from krrjax.models.records import restore
from krrjax.models.ridge import KernelRidge
from krrjax.models.ridge_cv import KernelRidgeCV
from krrjax.molecules.chemistry import Chemistry
from krrjax.molecules.survey import Survey
from krrjax.support.files import PathLike
from krrjax.support.modelfile import ModelFile, load_model

ESTIMATORS = {kind.__name__: kind for kind in (KernelRidge, KernelRidgeCV, OrbitalModel)}


def load(path: PathLike) -> Any:
    """The model that `save` wrote, on this machine's default device. No code in it is run."""
    found = load_model(path, dict.fromkeys([*ESTIMATORS, bundle.KIND], _read))
    for model in getattr(found, "models", [found]):
        model.adopt(_completed(model.fitted_))
    return found


def _read(file: ModelFile) -> Any:
    if file.kind == bundle.KIND:
        return bundle.ModelBundle([_read(member) for member in file.members()])
    parameters, fitted, columns = restore(migrated(file))
    model: KernelModel = ESTIMATORS[file.kind](**parameters).adopt(fitted)
    if not fitted.training.domain:
        model.n_features_in_ = fitted.training.data.shape[1]
    if columns is not None:
        model.feature_names_in_ = np.array(columns, object)
    return model


@float64()
def _completed(fitted: Fitted) -> Fitted:
    training, data, p = fitted.training, fitted.training.data, fitted.posterior.kernel.p
    if training.domain:
        features = fitted.descriptor.features(data, p)
        training = training._replace(chemistry=Chemistry.of(data, Survey.of(data, graphs=True)))
    else:
        features, training = (
            dense_features(data, np.zeros(data.shape[1])),
            training._replace(data=None),
        )
    size = factor_tile_rows(len(data))
    job = f"A model of {len(data):,} rows"
    memory.require(features.tile_bytes(size), job, "Load it where there is more.")
    posterior = replace(fitted.posterior, tiles=features.tiles(p, size=size))
    return replace(fitted, training=training, posterior=posterior)
