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
from krrjax.support.files import PathLike
from krrjax.support.modelfile import ModelFile, load_model

ESTIMATORS = {kind.__name__: kind for kind in (KernelRidge, KernelRidgeCV, OrbitalModel)}


def load(path: PathLike) -> Any:
    """The model that `save` wrote, on this machine's default device. No code in it is run."""
    found = load_model(path, dict.fromkeys([*ESTIMATORS, bundle.KIND], _read))
    for model in getattr(found, "models", [found]):
        model.adopt(_with_tiles(model.fitted_))
    return found


def _read(file: ModelFile) -> Any:
    if file.kind == bundle.KIND:
        return bundle.ModelBundle([_read(member) for member in file.members()])
    parameters, fitted, columns = restore(migrated(file))
    model: KernelModel = ESTIMATORS[file.kind](**parameters).adopt(fitted)
    if not fitted.domain:
        model.n_features_in_ = fitted.training.data.shape[1]
    if columns is not None:
        model.feature_names_in_ = np.array(columns, object)
    return model


@float64()
def _with_tiles(fitted: Fitted) -> Fitted:
    data, p = fitted.training.data, fitted.posterior.kernel.p
    if fitted.domain:
        features = fitted.descriptor.features(data, p)
    else:
        features = dense_features(data, np.zeros(data.shape[1]))
        fitted = replace(fitted, training=fitted.training._replace(data=None))
    size = factor_tile_rows(len(data))
    job = f"A model of {len(data):,} rows"
    memory.require(features.tile_bytes(size), job, "Load it where there is more.")
    return replace(fitted, posterior=replace(fitted.posterior, tiles=features.tiles(p, size=size)))
