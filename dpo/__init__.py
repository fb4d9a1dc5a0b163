"""Gap, EA (−LUMO) and IP (−HOMO) of polycyclic aromatics from SMILES."""

from importlib import import_module
from typing import Any

# Names load on first use, so that importing the package and `--help` cost nothing.
_HOMES = {
    "CustomDPO": "dpo.estimators",
    "DPO": "dpo.estimators",
    "DomainError": "dpo.rings",
    "ExtrapolationWarning": "dpo.estimators",
    "Polynomial": "dpo.algebra",
    "draw": "dpo.drawing",
    "load": "dpo.estimators",
    "parse": "dpo.parsing",
    "polynomial": "dpo.descriptor",
    "ready_model": "dpo.ready",
}
__all__ = [*_HOMES, "datasets"]


def __getattr__(name: str) -> Any:
    if name == "datasets":
        return import_module("dpo.datasets")
    if name in _HOMES:
        return getattr(import_module(_HOMES[name]), name)
    raise AttributeError(f"module 'dpo' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted(__all__)
