"""Open a model file of any kind that krrjax writes."""

from dataclasses import replace
from typing import Any

import numpy as np

from krrjax.engine import memory
from krrjax.engine.features import Features, Tile, dense_features
from krrjax.engine.kept import kept_tiles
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
    """With the features of the training set, which a file of molecules does not hold."""
    training, data, posterior = fitted.training, fitted.training.data, fitted.posterior
    size, p = factor_tile_rows(len(data)), posterior.kernel.p

    def tiles_of(features: Features) -> list[Tile]:
        job = f"A model of {len(data):,} rows"
        memory.require(features.tile_bytes(size), job, "Load it where there is more.")
        return features.tiles(p, size=size)

    if training.domain:
        # The weights follow from every setting of the descriptor.
        identity = (posterior.weights, np.array(posterior.kernel.sigma), data.positions)
        tiles = kept_tiles(identity, size, p, lambda: tiles_of(fitted.descriptor.features(data, p)))
    else:
        tiles = tiles_of(dense_features(data, np.zeros(data.shape[1])))
        training = training._replace(data=None)
    return replace(fitted, training=training, posterior=replace(posterior, tiles=tiles))
