"""Whatever users pass for molecules, as a checked `Molecules`."""

from typing import Any

from krrjax.molecules.container import Molecules
from krrjax.molecules.faults import (
    MAX_ATOMS,
    Faults,
    electronic_states,
    emptied,
    geometry_faults,
    raise_first,
)
from krrjax.molecules.formats.objects import holds_objects
from krrjax.molecules.reading import read_each

__all__ = [
    "MAX_ATOMS",
    "Faults",
    "as_molecules",
    "electronic_states",
    "emptied",
    "geometry_faults",
    "holds_molecules",
    "raise_first",
    "valid_molecules",
]


def holds_molecules(data: Any) -> bool:
    """Whether `data` is meant for `as_molecules`. An array or a DataFrame of numbers is not."""
    first = data[0] if isinstance(data, list | tuple) and data else data
    return isinstance(first, Molecules) or _is_ase(first) or holds_objects(data)


def as_molecules(data: Any) -> Molecules:
    """Accept `Molecules`, `ase.Atoms`, SMILES, RDKit molecules, or a DataFrame with SMILES.

    SMILES are embedded. One that fails keeps its place, and `geometry_faults` gives its reason.
    """
    if isinstance(data, Molecules):
        return data
    items = [data] if _is_ase(data) else data
    if isinstance(items, list | tuple):
        if all(isinstance(item, Molecules) for item in items):
            return Molecules.concatenate(items)
        if all(map(_is_ase, items)):
            return Molecules.from_ase(items)
    if holds_objects(data):
        return read_each([data] if isinstance(data, str) else data)[0]
    raise ValueError(
        "Expected Molecules, ase.Atoms, SMILES, RDKit molecules or a DataFrame with a column of "
        f"SMILES, not this {type(data).__name__}. krrjax.read gives Molecules from a file."
    )


def valid_molecules(data: Any) -> Molecules:
    """`as_molecules`, raising for an empty set or the first molecule with a bad geometry."""
    molecules = as_molecules(data)
    if not len(molecules):
        raise ValueError("The set of molecules is empty.")
    raise_first(molecules, geometry_faults(molecules))
    return molecules


def _is_ase(item: Any) -> bool:
    return hasattr(item, "get_atomic_numbers")
