"""What makes a molecule unusable, found for a whole set at once."""

from dataclasses import replace

import numpy as np

from krrjax.molecules.container import Molecules
from krrjax.molecules.elements import SYMBOLS

MAX_ATOMS = 1000
# Far under the shortest bond there is, 0.74 Å in H2.
COINCIDENT_ANGSTROM = 0.1

# Why a molecule cannot be used, by its position in the set.
Faults = dict[int, str]


def raise_first(molecules: Molecules, faults: Faults) -> None:
    """Raise a `ValueError` that names the first faulty molecule, if there is one."""
    if faults:
        first = min(faults)
        others = f" ({len(faults):,} molecules have a fault.)" if len(faults) > 1 else ""
        raise ValueError(f"{molecules.describe(first)}: {faults[first]}.{others}")


def emptied(molecules: Molecules, faults: Faults) -> Molecules:
    """The same set, in which each faulty molecule keeps its place and reason, and has no atoms."""
    if not faults:
        return molecules
    sound = np.ones(len(molecules), bool)
    sound[list(faults)] = False
    atoms = np.repeat(sound, molecules.sizes)
    remarks = molecules.remarks.copy()
    remarks[list(faults)] = list(faults.values())
    return replace(
        molecules,
        numbers=molecules.numbers[atoms],
        positions=molecules.positions[atoms],
        sizes=molecules.sizes * sound,
        remarks=remarks,
    )


def wrong_size(atoms: int) -> str:
    """The fault of a molecule that is empty or past the limit."""
    return f"it has {atoms:,} atoms, and a molecule may have 1 to {MAX_ATOMS:,}"


def geometry_faults(molecules: Molecules, *, pairs: bool = True) -> Faults:
    """Empty or oversized molecules, unknown elements, non-finite or coincident atoms.

    Without `pairs`, the slow search for coincident atoms is left out.
    """
    faults: Faults = {}
    for rows, atoms in molecules.by_size(2**16):
        size = atoms.shape[1]
        if not 0 < size <= MAX_ATOMS:
            for row in rows.tolist():
                faults[row] = (not size and molecules.remarks[row]) or wrong_size(size)
            continue
        if not pairs:
            continue
        first, second = np.triu_indices(size, 1)
        x, y, z = molecules.positions[atoms].T
        with np.errstate(invalid="ignore", over="ignore"):
            squared = sum((axis[first] - axis[second]) ** 2 for axis in (x, y, z))
        for pair, member in zip(
            *np.nonzero(np.asarray(squared) < COINCIDENT_ANGSTROM**2), strict=True
        ):
            faults.setdefault(
                int(rows[member]),
                f"atoms {first[pair] + 1} and {second[pair] + 1} coincide (under "
                f"{COINCIDENT_ANGSTROM} Å apart); remove one or correct its coordinates",
            )
    owners = molecules.owners()
    unknown = (molecules.numbers < 1) | (molecules.numbers >= len(SYMBOLS))
    for wrong, reason in [
        (unknown, "is no chemical element; remove dummy atoms"),
        (~np.isfinite(molecules.positions).all(axis=1), "has a NaN or infinite coordinate"),
    ]:
        for atom in np.flatnonzero(wrong)[::-1]:
            owner = int(owners[atom])
            faults[owner] = f"atom {atom - molecules.offsets[owner] + 1} {reason}"
    return faults


def electronic_states(molecules: Molecules) -> np.ndarray:
    """Charge and spin multiplicity, shape (n, 2).

    Where they are not stated, a molecule is neutral and in the lowest spin state that its
    electron count allows, so an odd count is a radical.
    """
    charges = np.nan_to_num(molecules.charges)
    protons = np.bincount(molecules.owners(), molecules.numbers, len(molecules))
    lowest = (protons - charges) % 2 + 1
    spins = np.where(np.isnan(molecules.multiplicities), lowest, molecules.multiplicities)
    return np.stack([charges, spins], axis=1).round().astype(int)
