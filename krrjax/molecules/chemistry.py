"""A training set's sizes, kinds of bond and bond lengths, and how a molecule departs from them.

Each test is set on a fifth of the training molecules, so that few molecules like them fail it.
"""

from typing import NamedTuple, Self

import numpy as np

from krrjax.molecules.container import Molecules
from krrjax.molecules.elements import SYMBOLS
from krrjax.molecules.faults import Faults
from krrjax.molecules.survey import MOST_BONDS, Bonds, Survey

_FALSE_ALARMS = 0.005
_FEWEST_BONDS = 6
# As stretches: the least spread of a length, which is about 0.001 Å.
_LEAST_SPREAD = 7e-4
_TYPES = MOST_BONDS * len(SYMBOLS)


class Lengths(NamedTuple):
    """The mean and spread of the stretch, for each setting of a bond that training has often."""

    settings: np.ndarray
    means: np.ndarray
    spreads: np.ndarray

    @classmethod
    def of(cls, bonds: Bonds) -> Self:
        settings, which, counts = np.unique(bonds.settings, return_inverse=True, return_counts=True)
        means = np.bincount(which, bonds.stretch) / counts
        squares = np.bincount(which, (bonds.stretch - means[which]) ** 2)
        spreads = np.sqrt(squares / np.maximum(counts - 2, 1) + _LEAST_SPREAD**2)
        return cls(*(column[counts >= _FEWEST_BONDS] for column in (settings, means, spreads)))

    def strain(self, bonds: Bonds, count: int) -> np.ndarray:
        """For each of `count` molecules, how many spreads its bonds are off, on average."""
        if not len(self.settings):
            return np.zeros(count)
        at = np.minimum(np.searchsorted(self.settings, bonds.settings), len(self.settings) - 1)
        known = self.settings[at] == bonds.settings
        offsets = np.minimum(np.abs(bonds.stretch - self.means[at]) / self.spreads[at], 6)
        # As if each molecule had three more bonds of the usual kind, so that one proves little.
        total, number = (np.bincount(bonds.owners, it, count) for it in (offsets * known, known))
        return (total + 3 * 0.8) / (number + 3)


class Chemistry(NamedTuple):
    """What a training set has.

    Attributes:
        sizes: The least and the most atoms, and then atoms other than hydrogen, shape (2, 2).
        typed: Whether a kind of bond includes how many bonds its atoms have, or only elements.
    """

    oddities: set[str]
    sizes: np.ndarray
    typed: bool
    kinds: np.ndarray
    lengths: Lengths
    most_strain: float

    @classmethod
    def of(cls, molecules: Molecules, survey: Survey) -> Self:
        bonds, tried, sizes = survey.bonds, survey.graphs % 5 == 0, _sizes(molecules)
        trial, rest = (bonds.where(side[bonds.owners]) for side in (tried, ~tried))
        new = np.unique(trial.owners[~np.isin(_kinds(trial, True), _kinds(rest, True))])
        typed = bool(len(new) + 1 <= 2 * _FALSE_ALARMS * tried.sum())
        strains = Lengths.of(rest).strain(trial, len(molecules))[tried]
        # The margin stands in for the tail that a small set does not show.
        most = np.quantile(strains, 1 - _FALSE_ALARMS) * (1 + 10 / len(strains))
        ends = np.array([sizes.min(axis=1), sizes.max(axis=1)]).T
        kinds = np.unique(_kinds(bonds, typed))
        return cls(survey.oddities(), ends, typed, kinds, Lengths.of(bonds), float(most))

    def departures(self, molecules: Molecules, bonds: Bonds) -> Faults:
        """The molecules that are unlike the training set, each with the plainest reason."""
        strained = self.lengths.strain(bonds, len(molecules)) > self.most_strain
        found = dict.fromkeys(
            np.flatnonzero(strained).tolist(),
            "its bond lengths are unlike the training set's; was its geometry made another way?",
        )
        new = bonds.where(~np.isin(_kinds(bonds, self.typed), self.kinds))
        for row, ends in zip(new.owners.tolist(), new.ends.tolist(), strict=True):
            one, other = (
                SYMBOLS[it // MOST_BONDS] + f" (with {it % MOST_BONDS} bonded)" * self.typed
                for it in ends
            )
            found[row] = f"it has a bond between {one} and {other}, which training never saw"
        names = ("atoms", "atoms other than hydrogen")
        for name, counts, (least, most) in zip(names, _sizes(molecules), self.sizes, strict=True):
            for row in np.flatnonzero((counts < least) | (counts > most)).tolist():
                found[row] = f"it has {counts[row]} {name}, and training had {least} to {most}"
        return found


def _sizes(molecules: Molecules) -> np.ndarray:
    heavy = np.concatenate([[0], np.cumsum(molecules.numbers > 1)])
    return np.array([molecules.sizes, np.diff(heavy[molecules.offsets])])


def _kinds(bonds: Bonds, typed: bool) -> np.ndarray:
    ends = bonds.ends if typed else bonds.ends // MOST_BONDS
    return ends[:, 0] * _TYPES + ends[:, 1]
