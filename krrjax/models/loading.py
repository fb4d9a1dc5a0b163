"""Open a model file of any kind that krrjax writes. Only what that kind needs is imported."""

from functools import partial
from typing import Any

import numpy as np

import krrjax
from krrjax.engine.runtime import float64
from krrjax.models import bundle
from krrjax.models.format1 import migrated
from krrjax.models.geometry import check_embedding
from krrjax.models.orbital.fitted import FittedOrbitals
from krrjax.models.orbital.predictor import OrbitalPredictor
from krrjax.models.orbital.records import restored
from krrjax.support.files import READY_MODEL, PathLike
from krrjax.support.modelfile import ModelFile, load_model
from krrjax.support.parameters import from_json

_KINDS = ("KernelRidge", "KernelRidgeCV", "OrbitalModel", bundle.KIND)


def load(path: PathLike) -> Any:
    """The model that `save` wrote, on this machine's default device. No code in it is run."""
    return _opened(path, estimator=True)


def load_predictor(path: PathLike) -> bundle.ModelBundle:
    """A quicker `load`, for models that will be neither trained again nor saved."""
    return bundle.ModelBundle.of(_opened(path, estimator=False))


def ready_model() -> Any:
    """The `OrbitalModel` that comes with krrjax: HOMO, LUMO and gap in eV at B3LYP/6-31G(d)."""
    return load(READY_MODEL)


def _opened(path: PathLike, *, estimator: bool) -> Any:
    found = load_model(path, dict.fromkeys(_KINDS, partial(_read, estimator=estimator)))
    for model in (models := getattr(found, "models", [found])):
        if not isinstance(model.fitted_, FittedOrbitals):
            from krrjax.models.records import completed

            model.adopt(completed(model.fitted_))
    if (training := models[0].fitted_.training).domain:
        check_embedding(training.domain, training.data, models[0].fitted_.versions)
    return found


def _read(file: ModelFile, *, estimator: bool) -> Any:
    if file.kind == bundle.KIND:
        return bundle.ModelBundle([_read(it, estimator=estimator) for it in file.members()])
    if "heads" in file.settings:
        given = file.settings["parameters"]
        with float64():
            fitted = restored(file)
        if not estimator:
            return OrbitalPredictor(fitted, given["new_conformers"])
        return _orbital_model(fitted, {name: from_json(name, it) for name, it in given.items()})
    return _kernel_model(migrated(file))


def _kernel_model(file: ModelFile) -> Any:
    from krrjax.models.records import restore

    parameters, fitted, columns = restore(file)
    if file.kind not in _KINDS:
        raise ValueError("its kind is unknown")
    model = getattr(krrjax, file.kind)(**parameters).adopt(fitted)
    if not fitted.training.domain:
        model.n_features_in_ = fitted.training.data.shape[1]
    if columns is not None:
        model.feature_names_in_ = np.array(columns, object)
    return model


def _orbital_model(fitted: FittedOrbitals, parameters: dict[str, Any]) -> Any:
    prior = fitted.prior and _orbital_model(fitted.prior, {"orbital": list(fitted.prior.orbitals)})
    return krrjax.OrbitalModel(**parameters | {"prior": prior}).adopt(fitted)
