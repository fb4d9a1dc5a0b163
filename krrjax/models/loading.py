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
from krrjax.models.geometry import check_embedding
from krrjax.models.orbital.estimator import OrbitalModel
from krrjax.models.orbital.fitted import FittedOrbitals
from krrjax.models.orbital.records import restored
from krrjax.models.records import restore
from krrjax.models.ridge import KernelRidge
from krrjax.models.ridge_cv import KernelRidgeCV
from krrjax.molecules.chemistry import Chemistry
from krrjax.molecules.survey import Survey
from krrjax.support.files import READY_MODEL, PathLike
from krrjax.support.modelfile import ModelFile, load_model
from krrjax.support.parameters import from_json

ESTIMATORS = {kind.__name__: kind for kind in (KernelRidge, KernelRidgeCV, OrbitalModel)}


def load(path: PathLike) -> Any:
    """The model that `save` wrote, on this machine's default device. No code in it is run."""
    found = load_model(path, dict.fromkeys([*ESTIMATORS, bundle.KIND], _read))
    for model in (models := getattr(found, "models", [found])):
        if isinstance(model.fitted_, Fitted):
            model.adopt(_completed(model.fitted_))
    if (training := models[0].fitted_.training).domain:
        check_embedding(training.domain, training.data, models[0].fitted_.versions)
    return found


def ready_model() -> OrbitalModel:
    """The model that comes with krrjax: HOMO, LUMO and gap in eV at B3LYP/6-31G(d)."""
    return load(READY_MODEL)


def _read(file: ModelFile) -> Any:
    if file.kind == bundle.KIND:
        return bundle.ModelBundle([_read(member) for member in file.members()])
    if "heads" in file.settings:
        given = {name: from_json(name, it) for name, it in file.settings["parameters"].items()}
        with float64():
            return _orbital_model(restored(file), given)
    parameters, fitted, columns = restore(migrated(file))
    model: KernelModel = ESTIMATORS[file.kind](**parameters).adopt(fitted)
    if not fitted.training.domain:
        model.n_features_in_ = fitted.training.data.shape[1]
    if columns is not None:
        model.feature_names_in_ = np.array(columns, object)
    return model


def _orbital_model(fitted: FittedOrbitals, parameters: dict[str, Any]) -> OrbitalModel:
    prior = fitted.prior and _orbital_model(fitted.prior, {"orbital": list(fitted.prior.orbitals)})
    parameters["prior"] = prior
    return OrbitalModel(**parameters).adopt(fitted)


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
