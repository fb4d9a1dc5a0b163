"""Training molecules as fields of a model file, and back."""

import numpy as np

from krrjax.molecules.container import Molecules
from krrjax.molecules.faults import MAX_ATOMS
from krrjax.support.modelfile import ModelFile

_ARRAYS = ("numbers", "positions", "sizes", "charges", "multiplicities")


def molecule_arrays(molecules: Molecules, more: tuple[str, ...] = ()) -> dict[str, np.ndarray]:
    return {f"molecules.{name}": getattr(molecules, name) for name in _ARRAYS + more}


def stored_molecules(file: ModelFile, species: np.ndarray, count: int) -> Molecules:
    """The `count` training molecules of a model file, checked against its elements."""
    domain, sizes = file.settings["domain"], file.array("molecules.sizes", count, kind="i")
    if not 0 < sizes.min() <= sizes.max() <= MAX_ATOMS:
        raise ValueError("a molecule is empty or too large")
    numbers = file.array("molecules.numbers", int(sizes.sum()), kind="i")
    if not np.isin(numbers, species).all():
        raise ValueError("a molecule has an element that its descriptor lacks")
    return Molecules(
        numbers,
        file.array("molecules.positions", len(numbers), 3),
        sizes,
        charges=file.array("molecules.charges", count, finite=False),
        multiplicities=file.array("molecules.multiplicities", count, finite=False),
        geometry="embedded" if domain["geometry"] == "embedded" else "supplied",
        recipe=domain["recipe"],
        **file.settings["molecules"],
    )
