"""xTB's levels as orbital models of format 1 use them: each is moved by a line in its traits, and
a smooth maximum of the moved levels is the baseline. Those files depend on every constant here.
"""

import io
from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from krrjax.molecules.container import Molecules
from krrjax.molecules.elements import EV_PER_HARTREE
from krrjax.orbitals.gfn2 import Method, solved
from krrjax.orbitals.single_point import Orbitals

TRAITS = (
    *("share", "s character", "lone pair", "σ character", "bonding", "exchange", "resonance"),
    *("charge", "potential", "bond orders", "hydrogens", "neighbours"),
)

# The way to the frontier on each side.
_TOWARDS_GAP = {"homo": 1.0, "lumo": -1.0}
WINDOW_EV, _SOFTNESS_EV, _FADE_EV = 3.0, 0.2, 0.5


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


class LevelSet(NamedTuple):
    """The L levels on one side of the gap, for n molecules end to end.

    Attributes:
        heights: Energies in eV, with the sign that puts the frontier highest, shape (L,).
        design: What each correction is linear in, shape (L, columns).
        fades: 1 near the frontier, falling to 0 where a level leaves the window, shape (L,).
        starts: Each molecule's first level, shape (n,).
        owners: Each level's molecule, shape (L,).
    """

    heights: np.ndarray
    design: np.ndarray
    fades: np.ndarray
    starts: np.ndarray
    owners: np.ndarray

    @classmethod
    def of(cls, levels: Sequence[Levels], present: np.ndarray, side: str) -> Self:
        """One `Levels` for each molecule, with its row of `present_elements`."""
        counts = [len(one.energies) for one in levels]
        owners, starts = np.repeat(np.arange(len(levels)), counts), np.cumsum([0, *counts[:-1]])
        heights = _TOWARDS_GAP[side] * np.concatenate([one.energies for one in levels], dtype=float)
        traits = np.zeros((len(owners), present.shape[1], len(TRAITS)))
        traits[present[owners]] = np.vstack([one.traits.reshape(-1, len(TRAITS)) for one in levels])
        shifts = np.concatenate([one.shifts for one in levels])
        # The sums over elements let a rare element borrow from the common ones.
        columns = [traits.reshape(len(owners), -1), traits.sum(axis=1), shifts / 5, heights]
        depths = heights[starts][owners] - heights
        fades = np.clip((WINDOW_EV - depths) / _FADE_EV, 1e-12, 1)
        return cls(heights, np.column_stack(columns), fades, starts, owners)

    @staticmethod
    def sections(design: np.ndarray) -> list[np.ndarray]:
        """The columns of a design: traits by element, their sums, the shift and the height."""
        return np.split(design, [-len(TRAITS) - 2, -2, -1], axis=1)

    def soft_maximum(self, coefficients: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The smooth maximum of the corrected levels, shape (n,), and their shares in it, (L,)."""
        scores = (self.heights + self.design @ coefficients) / _SOFTNESS_EV + np.log(self.fades)
        tops = np.logaddexp.reduceat(scores, self.starts)
        return _SOFTNESS_EV * tops, np.exp(scores - tops[self.owners])

    def mean(self, shares: np.ndarray, values: np.ndarray) -> np.ndarray:
        """Values of shape (L, c) as each molecule's weighted mean, shape (n, c)."""
        return np.add.reduceat(shares[:, None] * values, self.starts)


def design_columns(species_count: int) -> int:
    """The width of a `LevelSet`'s design."""
    return (species_count + 1) * len(TRAITS) + 2


def present_elements(molecules: Molecules, species: np.ndarray) -> np.ndarray:
    """Which of `species` each molecule has, boolean of shape (n, species)."""
    present = np.zeros((len(molecules), len(species)), bool)
    present[molecules.owners(), np.searchsorted(species, molecules.numbers)] = True
    return present


def _levels(numbers: np.ndarray, positions: np.ndarray, charge: int) -> bytes:
    calculator, result = solved(numbers, positions, charge)
    orbitals = Orbitals.of(calculator, result)
    energies, filled = orbitals.energies, orbitals.filled
    core = result.get("hamiltonian-matrix") * EV_PER_HARTREE
    occupied = np.flatnonzero(energies[:filled] > energies[filled - 1] - WINDOW_EV)[::-1]
    empty = filled + np.flatnonzero(energies[filled:] < energies[filled] + WINDOW_EV)
    kept = np.concatenate([occupied, empty])
    traits = _traits(numbers, positions, orbitals, core, orbitals.vectors[:, kept])
    coefficients = result.get("orbital-coefficients")[:, kept]
    shifts = energies[kept] - (coefficients * (core @ coefficients)).sum(axis=0)
    by_element = (np.unique(numbers)[:, None] == numbers) @ traits
    stream = io.BytesIO()
    for side in (slice(len(occupied)), slice(len(occupied), None)):
        for field in (energies[kept], shifts, traits[:, :, 0], by_element):
            np.save(stream, field[side].astype(np.float32))
        np.save(stream, energies[filled] - energies[filled - 1])
    return stream.getvalue()


LEVELS = Method("GFN2-xTB/1", _levels)


def unpacked_levels(record: bytes, sides: Sequence[str]) -> list[Levels]:
    stream = io.BytesIO(record)
    both = {side: Levels(*(np.load(stream) for _ in Levels._fields)) for side in _TOWARDS_GAP}
    return [both[side] for side in sides]


def _traits(
    numbers: np.ndarray,
    positions: np.ndarray,
    basis: Orbitals,
    core: np.ndarray,
    orbitals: np.ndarray,
) -> np.ndarray:
    """Each atom's part in `TRAITS`, which are expectation values, shape (k, atoms, traits).

    The operators have the molecule's symmetry, so a degenerate set adds up to the same values
    however the solver has rotated it. Constants only bring the traits to a size of about 1.
    """
    charges, filled = basis.charges, basis.vectors[:, : basis.filled]
    density = filled @ filled.T
    members = (np.arange(len(numbers))[:, None] == basis.atoms).astype(float)
    same_atom = basis.atoms[:, None] == basis.atoms
    distances = np.linalg.norm(positions[:, None] - positions, axis=2)
    coulomb = damped_coulomb(distances)
    between = basis.overlap * ~same_atom
    applied = [
        orbitals,
        orbitals * (basis.momenta == 0)[:, None],
        (density * same_atom) @ orbitals,
        (between @ between * same_atom) @ orbitals,
        between @ orbitals,
        (density * coulomb[basis.atoms][:, basis.atoms]) @ orbitals,
        (core * ~same_atom) @ orbitals / 10,
    ]
    parts = [(members @ (orbitals * columns)).T for columns in applied]
    others = 1 - np.eye(len(numbers))
    bond_orders = 4 * others * (members @ density**2 @ members.T)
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
