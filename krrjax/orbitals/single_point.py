"""One GFN2-xTB calculation, reduced to what the orbital model needs of its frontier levels.

Worker processes import this module, so it imports no JAX.
"""

from typing import Any, NamedTuple

import numpy as np

from krrjax.molecules.elements import ANGSTROM_PER_BOHR, EV_PER_HARTREE

# Part of every cache key and model file: change it whenever the numbers below change meaning.
METHOD = "GFN2-xTB/1"
SIDES = ("homo", "lumo")
# Levels are kept by their distance from the frontier, not by count, so no degenerate set is cut.
WINDOW_EV = 3.0
TRAITS = (
    *("share", "s character", "lone pair", "σ character", "bonding", "exchange", "resonance"),
    *("charge", "potential", "bond orders", "hydrogens", "neighbours"),
)

# Gentler mixing and other starting charges seek the same state; a hotter filling would change it.
_ATTEMPTS: tuple[dict[str, float], ...] = (
    {},
    {"mixer-damping": 0.1, "max-iter": 500, "guess": 1},
    {"mixer-damping": 0.02, "max-iter": 1000},
)
# Of the two electrons in an orbital.
_MOST_SMEARED = 0.5


class Levels(NamedTuple):
    """The k levels within `WINDOW_EV` of the HOMO or of the LUMO, that one first.

    Attributes:
        energies: In eV, shape (k,).
        shifts: What the charges of the self-consistent field add to each energy, shape (k,).
        populations: Löwdin shares of the atoms, shape (k, atoms). Each row adds up to 1.
        traits: `TRAITS`, summed over the atoms of each of the molecule's elements, in rising
            order, shape (k, elements, traits).
        gap: From the HOMO to the LUMO, in eV.
    """

    energies: np.ndarray
    shifts: np.ndarray
    populations: np.ndarray
    traits: np.ndarray
    gap: np.ndarray


def single_point(numbers: np.ndarray, positions: np.ndarray, charge: int) -> list[Levels] | str:
    """The levels on both `SIDES` of a closed shell at positions in Å, or why there are none."""
    from tblite.exceptions import TBLiteRuntimeError, TBLiteValueError
    from tblite.interface import Calculator

    for settings in _ATTEMPTS:
        try:
            calculator = Calculator(
                "GFN2-xTB", numbers, positions / ANGSTROM_PER_BOHR, charge, logger=lambda _: None
            )
            for name, value in {"verbosity": 0, "save-integrals": 1, **settings}.items():
                calculator.set(name, value)
            result = calculator.singlepoint()
        except (TBLiteRuntimeError, TBLiteValueError) as error:
            failure = " ".join(str(error).split()).rstrip(".")
        else:
            return _frontier(numbers, positions, calculator, result)
    return f"xTB failed, also with safer settings ({failure}); check its geometry and charge"


def _frontier(
    numbers: np.ndarray, positions: np.ndarray, calculator: Any, result: Any
) -> list[Levels] | str:
    energies = result.get("orbital-energies") * EV_PER_HARTREE
    occupations = result.get("orbital-occupations")
    filled = round(occupations.sum() / 2)
    if not 0 < filled < len(energies):
        return f"it has no {'empty' if filled else 'occupied'} valence orbital in xTB's basis"
    if occupations[filled] > _MOST_SMEARED:
        return (
            "xTB finds its highest orbitals partly filled, so it is an open shell, as O2 is; the "
            "orbital model needs closed shells"
        )
    shells = calculator.get("orbital-map")
    atoms, momenta = (calculator.get(name)[shells] for name in ("shell-map", "angular-momenta"))
    overlap, coefficients = result.get("overlap-matrix"), result.get("orbital-coefficients")
    core = result.get("hamiltonian-matrix") * EV_PER_HARTREE
    values, vectors = np.linalg.eigh(overlap)
    orthogonal = (vectors * np.sqrt(values)) @ (vectors.T @ coefficients)

    occupied = np.flatnonzero(energies[:filled] > energies[filled - 1] - WINDOW_EV)[::-1]
    empty = filled + np.flatnonzero(energies[filled:] < energies[filled] + WINDOW_EV)
    kept = np.concatenate([occupied, empty])
    basis = _Basis(atoms, momenta, overlap, core, orthogonal[:, :filled] @ orthogonal[:, :filled].T)
    traits = _traits(numbers, positions, result.get("charges"), basis, orthogonal[:, kept])
    unshifted = (coefficients[:, kept] * (core @ coefficients[:, kept])).sum(axis=0)
    by_element = (np.unique(numbers)[:, None] == numbers) @ traits
    fields = (energies[kept], energies[kept] - unshifted, traits[:, :, 0], by_element)
    gap = np.array(energies[filled] - energies[filled - 1])
    return [
        Levels._make([*(field[side].astype(np.float32) for field in fields), gap])
        for side in (slice(len(occupied)), slice(len(occupied), None))
    ]


class _Basis(NamedTuple):
    """The atom and angular momentum of b basis functions, and matrices of shape (b, b)."""

    atoms: np.ndarray
    momenta: np.ndarray
    overlap: np.ndarray
    core: np.ndarray
    density: np.ndarray


def _traits(
    numbers: np.ndarray,
    positions: np.ndarray,
    charges: np.ndarray,
    basis: _Basis,
    orbitals: np.ndarray,
) -> np.ndarray:
    """Each atom's part in `TRAITS`, which are expectation values, shape (k, atoms, traits).

    The operators have the molecule's symmetry, so a degenerate set adds up to the same values
    however the solver has rotated it. Constants only bring the traits to a size of about 1.
    """
    members = (np.arange(len(numbers))[:, None] == basis.atoms).astype(float)
    same_atom = basis.atoms[:, None] == basis.atoms
    distances = np.linalg.norm(positions[:, None] - positions, axis=2)
    coulomb = damped_coulomb(distances)
    between = basis.overlap * ~same_atom
    applied = [
        orbitals,
        orbitals * (basis.momenta == 0)[:, None],
        (basis.density * same_atom) @ orbitals,
        (between @ between * same_atom) @ orbitals,
        between @ orbitals,
        (basis.density * coulomb[basis.atoms][:, basis.atoms]) @ orbitals,
        (basis.core * ~same_atom) @ orbitals / 10,
    ]
    parts = [(members @ (orbitals * columns)).T for columns in applied]
    others = 1 - np.eye(len(numbers))
    bond_orders = 4 * others * (members @ basis.density**2 @ members.T)
    surroundings = [
        charges,
        (others * coulomb) @ charges,
        (bond_orders**2).sum(axis=1) / 3,
        (others * np.exp(-((distances / 1.6) ** 6))) @ (numbers == 1) / 2,
        (others * coulomb**2) @ (numbers > 1) / 2,
    ]
    return np.stack(parts + [parts[0] * values for values in surroundings], axis=2)


def damped_coulomb(distances: np.ndarray) -> np.ndarray:
    """1/r in 1/Å between charge clouds about 1 Å wide."""
    return 1 / np.sqrt(distances**2 + 1)
