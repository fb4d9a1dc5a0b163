"""Molecular orbital energies by fast, exact kernel ridge regression in JAX."""

from importlib import import_module
from typing import Any

__version__ = "0.3.0"

# Names load on first use, so that importing the package and `--help` cost nothing.
_HOMES = {
    "CoulombMatrix": "krrjax.descriptors.coulomb",
    "ExtrapolationWarning": "krrjax.models.results",
    "KernelRidge": "krrjax.models.ridge",
    "KernelRidgeCV": "krrjax.models.ridge_cv",
    "MBTR": "krrjax.descriptors.mbtr",
    "ModelBundle": "krrjax.models.bundle",
    "Molecules": "krrjax.molecules.container",
    "OrbitalModel": "krrjax.models.orbital.estimator",
    "OutlierWarning": "krrjax.models.scores",
    "enable_cache": "krrjax.support.caches",
    "explain": "krrjax.studies.explaining",
    "kernel_matrix": "krrjax.engine.kernel_matrix",
    "load": "krrjax.models.loading",
    "read": "krrjax.molecules.reading",
    "ready_model": "krrjax.models.loading",
    "screen": "krrjax.studies.screening",
    "suggest": "krrjax.studies.suggesting",
}
__all__ = [*_HOMES, "datasets"]


def __getattr__(name: str) -> Any:
    if name == "datasets":
        return import_module("krrjax.molecules.datasets")
    if name in _HOMES:
        return getattr(import_module(_HOMES[name]), name)
    raise AttributeError(f"module 'krrjax' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted(__all__)
