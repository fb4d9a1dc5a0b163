"""A training set's sizes, kinds of bond and bond lengths, and how a molecule departs from them.

Each test is set on a fifth of the training molecules, so that few molecules like them fail it.
"""

from typing import Any, NamedTuple, Self

import numpy as np
from scipy.special import bdtrc

from krrjax.molecules.container import Molecules
from krrjax.molecules.elements import SYMBOLS
from krrjax.molecules.faults import Faults
from krrjax.molecules.survey import MOST_BONDS, Bonds, Survey

_FALSE_ALARMS = 0.005
_FEWEST_BONDS = 6
# So many molecules settle the usual lengths.
_MOST_MOLECULES = 5000
# A quarter of the training molecules have a high strain. A set departs if this share has.
_MOSTLY = 0.55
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
        high_strain, most_strain: What a quarter of the molecules exceed, and what hardly any do.
    """

    oddities: set[str]
    sizes: np.ndarray
    typed: bool
    kinds: np.ndarray
    lengths: Lengths
    high_strain: float
    most_strain: float

    @classmethod
    def of(cls, molecules: Molecules, survey: Survey) -> Self:
        bonds, tried, sizes = survey.bonds, survey.graphs % 5 == 0, _sizes(molecules)
        kinds, in_trial = _kinds(bonds, typed=True), tried[bonds.owners]
        new = np.unique(bonds.owners[in_trial][~np.isin(kinds[in_trial], kinds[~in_trial])])
        typed = bool(len(new) + 1 <= 2 * _FALSE_ALARMS * tried.sum())
        kinds = np.flatnonzero(np.bincount(kinds if typed else _kinds(bonds, typed)))
        sampled = np.arange(len(molecules)) % -(-len(molecules) // _MOST_MOLECULES) == 0
        bonds, tried = bonds.where(sampled[bonds.owners]), tried & sampled
        trial, rest = (bonds.where(side[bonds.owners]) for side in (tried, ~tried))
        strains = Lengths.of(rest).strain(trial, len(molecules))[tried]
        strains = strains if len(strains) else np.ones(1)
        # The margin stands in for the tail that a small set does not show.
        margins = 1 + np.array([2, 10]) / len(strains)
        high, most = np.quantile(strains, [0.75, 1 - _FALSE_ALARMS]) * margins
        ends = np.array([sizes.min(axis=1), sizes.max(axis=1)]).T
        return cls(survey.oddities(), ends, typed, kinds, Lengths.of(bonds), high, most)

    def settings(self) -> dict[str, Any]:
        """For a model file, so that loading need not survey the training set."""
        return self._asdict() | {"oddities": sorted(self.oddities)}

    @classmethod
    def restored(cls, settings: dict[str, Any] | None, molecules: Molecules) -> Self:
        """The reverse of `settings`. For a file that has none, the `molecules` are surveyed."""
        if settings is None:
            return cls.of(molecules, Survey.of(molecules, graphs=True))
        hashes, *measures = settings["lengths"]
        return cls(
            set(settings["oddities"]),
            np.array(settings["sizes"], int).reshape(2, 2),
            bool(settings["typed"]),
            np.array(settings["kinds"], int),
            Lengths(np.array(hashes, np.uint64), *np.reshape(measures, (2, len(hashes))) * 1.0),
            *(float(settings[name]) for name in ("high_strain", "most_strain")),
        )

    def departures(self, molecules: Molecules, bonds: Bonds) -> Faults:
        """The molecules that are unlike the training set, each with the plainest reason."""
        strains, sizes = self.lengths.strain(bonds, len(molecules)), _sizes(molecules)
        reason = "bond lengths unlike the training set's, as from another method of optimisation"
        found = dict.fromkeys(
            np.flatnonzero(strains > self.most_strain).tolist(), f"it has {reason}"
        )
        # One molecule seldom shows that a force field made it, but a set of them does.
        protons = np.bincount(molecules.owners(), molecules.numbers, len(molecules))
        distinct = np.unique(protons * 4096 + sizes[0], return_index=True)[1]
        high = int((strains[distinct] > self.high_strain).sum())
        if high > _MOSTLY * len(distinct) and bdtrc(high - 1, len(distinct), 0.25) < 1e-3:
            found = (
                dict.fromkeys(range(len(molecules)), f"most molecules given with it have {reason}")
                | found
            )
        new = bonds.where(~np.isin(_kinds(bonds, self.typed), self.kinds))
        for row, ends in zip(new.owners.tolist(), new.ends.tolist(), strict=True):
            one, other = (
                SYMBOLS[it // MOST_BONDS] + f" (with {it % MOST_BONDS} bonded)" * self.typed
                for it in ends
            )
            found[row] = f"it has a bond between {one} and {other}, which training never saw"
        names = ("atoms", "atoms other than hydrogen")
        for name, counts, (least, most) in zip(names, sizes, self.sizes, strict=True):
            for row in np.flatnonzero((counts < least) | (counts > most)).tolist():
                found[row] = f"it has {counts[row]} {name}, and training had {least} to {most}"
        return found


def _sizes(molecules: Molecules) -> np.ndarray:
    heavy = np.concatenate([[0], np.cumsum(molecules.numbers > 1)])
    return np.array([molecules.sizes, np.diff(heavy[molecules.offsets])])


def _kinds(bonds: Bonds, typed: bool) -> np.ndarray:
    ends = bonds.ends if typed else bonds.ends // MOST_BONDS
    return ends[:, 0] * _TYPES + ends[:, 1]
