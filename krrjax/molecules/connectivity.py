"""Which atoms are bonded, for a whole set at once, and which molecules share a bond graph."""

from typing import NamedTuple

import numpy as np

from krrjax.molecules.container import Molecules
from krrjax.molecules.elements import COVALENT_RADII, IS_METAL

# The longest bond, as a stretch (see `Contacts`), by the atomic numbers of its ends. Few pairs lie
# near these limits, so a small move of the atoms seldom changes the graph. The diagonals of carbon
# cages start at 1.16, and the bonds of H2 and F2 reach 1.25.
_LONGEST_BOND = np.full((len(COVALENT_RADII),) * 2, 1.2)
_LONGEST_BOND[[1, 6, 9], [1, 6, 9]] = 1.3, 1.14, 1.3
_LONGEST_BOND[IS_METAL] = _LONGEST_BOND[:, IS_METAL] = 0
# Sums of 1,000 products of numbers under this prime are exact in float64.
_PRIME = 2_097_143.0


class Contacts(NamedTuple):
    """Close pairs of atoms, each array of shape (pairs,).

    Attributes:
        first, second: Places in `Molecules.numbers`; both atoms are in one molecule.
        stretch: Their distance over the sum of their covalent radii, about 1 for a single bond.
    """

    first: np.ndarray
    second: np.ndarray
    stretch: np.ndarray

    def where(self, chosen: np.ndarray) -> "Contacts":
        return Contacts._make(part[chosen] for part in self)

    def covalent(self, numbers: np.ndarray) -> "Contacts":
        """The bonds between non-metals."""
        return self.where(self.stretch < _LONGEST_BOND[numbers[self.first], numbers[self.second]])

    def from_both_ends(self) -> "Contacts":
        """Each pair twice, so that a count over `first` sees all of an atom's partners."""
        swapped = (self.second, self.first, self.stretch)
        return Contacts._make(map(np.concatenate, zip(self, swapped, strict=True)))


def contacts(molecules: Molecules, longest: float) -> Contacts:
    """The pairs whose stretch is under `longest`. The set must have passed `geometry_faults`."""
    parts = [(np.empty(0, int), np.empty(0, int), np.empty(0))]
    radii = COVALENT_RADII[molecules.numbers]
    for _, atoms in molecules.by_size(2**16):
        first, second = np.triu_indices(atoms.shape[1], 1)
        axes, reach = np.ascontiguousarray(molecules.positions[atoms].T), radii[atoms.T]
        with np.errstate(over="ignore"):
            squared = sum((axis[first] - axis[second]) ** 2 for axis in axes)
        squared = squared / (reach[first] + reach[second]) ** 2
        close = np.flatnonzero(squared < longest**2)
        pair, member = np.divmod(close, len(atoms))
        starts = atoms[member, :1].ravel()
        parts.append((starts + first[pair], starts + second[pair], squared.ravel()[close] ** 0.5))
    return Contacts._make(map(np.concatenate, zip(*parts, strict=True)))


def graph_numbers(molecules: Molecules) -> np.ndarray:
    """The `fingerprints`, numbered from 0. The set must have passed `geometry_faults`."""
    # In batches, so that the work stays in the processor's cache.
    batches = (molecules[start : start + 10_000] for start in range(0, len(molecules), 10_000))
    prints = [
        fingerprints(it, contacts(it, _LONGEST_BOND.max()).covalent(it.numbers)) for it in batches
    ]
    return np.unique(np.concatenate([np.empty(0, np.uint64), *prints]), return_inverse=True)[1]


def fingerprints(molecules: Molecules, bonds: Contacts) -> np.ndarray:
    """A 64-bit hash of each graph of covalent `bonds`, whatever the order of its atoms.

    Conformers, stereoisomers and near-copies share one; constitutional isomers and tautomers do
    not. Bonds to metals are left out, since an ion moves between sites as a conformer folds.

    The entries of a high power of the adjacency matrix count the walks between all pairs of
    atoms. Unlike hashes of neighbourhoods, they tell ring systems apart, such as decalin and
    bicyclopentyl.
    """
    colours, kept, bonds = _skeleton(molecules.numbers, bonds.from_both_ends())
    owners = molecules.owners()[kept]
    sizes = np.bincount(owners, minlength=len(molecules))
    places = np.arange(len(owners)) - (np.cumsum(sizes) - sizes)[owners]
    prints = np.zeros(len(molecules), np.uint64)
    np.add.at(prints, owners, colours)
    for size in np.unique(sizes[sizes > 0]).tolist():
        same = np.flatnonzero(sizes == size)
        step = max(1, 2**18 // size**2)
        for rows in np.split(same, range(step, len(same), step)):
            slots = np.full(len(molecules), -1)
            slots[rows] = np.arange(len(rows))
            slots = slots[owners]
            first, second, _ = bonds.where(slots[bonds.first] >= 0)
            walks = np.zeros((len(rows), size, size))
            walks[slots[first], places[first], places[second]] = 1
            own = slots >= 0
            walks[slots[own], places[own], places[own]] = colours[own] % np.uint64(_PRIME)
            for _ in range(size.bit_length()):
                walks = walks @ walks
                walks -= _PRIME * np.floor(walks / _PRIME)
            prints[rows] += scrambled(walks).sum(axis=(1, 2))
    return prints


def _skeleton(numbers: np.ndarray, bonds: Contacts) -> tuple[np.ndarray, np.ndarray, Contacts]:
    """The graph without its terminal hydrogens, which makes the matrices four times smaller.

    Gives a hash of each kept atom's element and hydrogens, the mask of those atoms, and the bonds
    among them.
    """
    single = (numbers == 1) & (np.bincount(bonds.first, minlength=len(numbers)) == 1)
    terminal = single[bonds.first] & (numbers[bonds.second] > 1)
    kept = np.ones(len(numbers), bool)
    kept[bonds.first[terminal]] = False
    hydrogens = np.bincount(bonds.second[terminal], minlength=len(numbers))
    first, second, stretch = bonds.where(kept[bonds.first] & kept[bonds.second])
    renumbered = np.cumsum(kept) - 1
    colours = scrambled((numbers + 128 * hydrogens)[kept])
    return colours, kept, Contacts(renumbered[first], renumbered[second], stretch)


def scrambled(values: np.ndarray) -> np.ndarray:
    """Whole numbers as well-mixed 64-bit ones, so that sums of different sets differ."""
    mixed = values.astype(np.uint64)
    for multiplier in (0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9):
        mixed *= np.uint64(multiplier)
        mixed ^= mixed >> np.uint64(31)
    return mixed
