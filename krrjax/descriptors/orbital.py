"""MBTR weighted by where an orbital sits, beside a few numbers that say what kind it is."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from typing import Any, Self

import numpy as np

from krrjax.descriptors.base import Columns, Descriptor, Group
from krrjax.descriptors.layout import Layout
from krrjax.descriptors.mbtr import MBTR
from krrjax.engine.features import Features, dense_features
from krrjax.molecules.container import Molecules
from krrjax.orbitals.levels import LevelSet, present_elements
from krrjax.orbitals.single_point import TRAITS, Levels, damped_coulomb

ORBITAL_ARRAYS = ("shares", "traits", "summaries", "estimates")
SUMMARIES = (
    *("energy", "shift", "corrected energy", "rivals", "xTB frontier", "xTB gap"),
    *("self-repulsion", "localisation", "size", *TRAITS[1:]),
)

# Model files depend on these, so they are spelled out and do not follow MBTR's defaults.
_MBTR: dict[str, Any] = {
    "terms": (2, 3),
    "rho2": 0.015,
    "rho3": 0.07,
    "grid2": (0.0, 1.2, 100),
    "grid3": (-1.1, 1.1, 50),
    "decay2": 0.9,
    "decay3": 0.7,
    "threshold": 1e-3,
    "power": 0.5,
    "scaling": "spread",
}
# A summary that varies less than this over the training set holds only numerical noise.
_LEAST_SPREAD = 1e-3
_MOLECULES_AT_ONCE = 1024


@dataclass(eq=False, repr=False)
class OrbitalMolecules(Molecules):
    """Molecules with their frontier orbital on one or both sides of the gap. Subsets keep it.

    Attributes:
        shares: Each atom's share in the orbital, shape (atoms, sides).
        traits: The orbital's `TRAITS` on each element, shape (n, sides, species · traits).
        summaries: Its `SUMMARIES`, shape (n, sides, summaries).
        estimates: The smooth maximum of the corrected levels in xTB's eV, shape (n, sides).
    """

    shares: np.ndarray = field(kw_only=True)
    traits: np.ndarray = field(kw_only=True)
    summaries: np.ndarray = field(kw_only=True)
    estimates: np.ndarray = field(kw_only=True)

    def __getitem__(self, key: Any) -> Self:
        subset = super().__getitem__(key)
        rows = np.atleast_1d(np.arange(len(self))[key]) if len(subset) else np.empty(0, int)
        return replace(
            subset,
            shares=self.shares[self.atom_indices(rows)],
            traits=self.traits[rows],
            summaries=self.summaries[rows],
            estimates=self.estimates[rows],
        )

    @classmethod
    def of(
        cls,
        molecules: Molecules,
        levels: Mapping[int, Sequence[Levels]],
        species: np.ndarray,
        sides: Sequence[str],
        corrections: np.ndarray,
    ) -> Self:
        """Mix each molecule's corrected levels into one orbital. Those not in `levels` get 0."""
        count = len(molecules)
        shares = np.zeros((len(molecules.numbers), len(sides)))
        traits = np.zeros((count, len(sides), len(species) * len(TRAITS)))
        summaries = np.zeros((count, len(sides), len(SUMMARIES)))
        estimates = np.zeros((count, len(sides)))
        known = np.array(sorted(levels), int)
        for start in range(0, len(known), _MOLECULES_AT_ONCE):
            rows = known[start : start + _MOLECULES_AT_ONCE]
            batch, atoms = molecules[rows], molecules.atom_indices(rows)
            for index, side in enumerate(sides):
                found = [levels[row][index] for row in rows.tolist()]
                level_set = LevelSet.of(found, present_elements(batch, species), side)
                mixed = _mixed_orbital(batch, found, level_set, corrections[index])
                estimates[rows, index], shares[atoms, index] = mixed[:2]
                traits[rows, index], summaries[rows, index] = mixed[2:]
        plain = {one.name: getattr(molecules, one.name) for one in fields(Molecules)}
        return cls(**plain, shares=shares, traits=traits, summaries=summaries, estimates=estimates)


def _mixed_orbital(
    molecules: Molecules, levels: Sequence[Levels], level_set: LevelSet, corrections: np.ndarray
) -> tuple[np.ndarray, ...]:
    """Estimates, shares, traits and summaries. Levels are mixed before anything is squared."""
    tops, mixture = level_set.soft_maximum(corrections)
    parts = np.split(mixture, level_set.starts[1:])
    shares = np.concatenate(
        [part @ one.populations for part, one in zip(parts, levels, strict=True)]
    )
    repulsions = np.empty(len(molecules))
    for rows, atoms in molecules.by_size(2**18):
        places = molecules.positions[atoms]
        coulomb = damped_coulomb(np.linalg.norm(places[:, :, None] - places[:, None], axis=3))
        repulsions[rows] = np.einsum("ma,mab,mb->m", shares[atoms], coulomb, shares[atoms])
    means = level_set.mean(mixture, level_set.design)
    traits, totals, shifts, heights = LevelSet.sections(means)
    corrected = heights[:, 0] + means @ corrections
    summaries = [
        *(heights, shifts, corrected, tops - corrected, level_set.heights[level_set.starts]),
        np.array([one.gap for one in levels]),
        *(repulsions, np.bincount(molecules.owners(), shares**2), np.log(molecules.sizes)),
        totals[:, 1:],
    ]
    return tops, shares, traits, np.column_stack(summaries)


class _WeightedMBTR(MBTR):
    side: int

    def _layout(self, molecules: Molecules) -> Layout:
        return Layout(molecules, self.species_, _with_orbitals(molecules).shares[:, self.side])


class OrbitalMBTR(Descriptor):
    """The descriptor inside `OrbitalModel`. It takes `OrbitalMolecules`.

    Args:
        sides: "homo", "lumo" or both, as in the molecules.
        weights: Factors for groups of features, by the side and then a term, "traits" or a
            summary: "homo k3", "lumo xTB gap". Default: 1.
        species: The elements that the molecules have traits for. Default: those in training.
    """

    def __init__(
        self,
        sides: Sequence[str],
        weights: Mapping[str, float] | None = None,
        species: Sequence[int | str] | None = None,
    ) -> None:
        self.sides = sides
        self.weights = weights
        self.species = species

    def fit_checked(self, data: Molecules) -> Self:
        molecules = _with_orbitals(data)
        self.fit_species(molecules, self.species)
        fitted = [self._new_mbtr(side).fit_checked(data) for side in range(len(self.sides))]
        self.term_scales_ = np.array([mbtr.scales_ for mbtr in fitted])
        spreads = np.sqrt(molecules.traits.var(axis=0).sum(axis=1))
        self.trait_scales_ = 1 / np.where(spreads > _LEAST_SPREAD, spreads, 1)
        spreads = molecules.summaries.std(axis=0)
        self.summary_scales_ = len(SUMMARIES) ** -0.5 / np.where(
            spreads > _LEAST_SPREAD, spreads, 1
        )
        self.summary_means_ = molecules.summaries.mean(axis=0)
        return self

    def transform(self, X: Any) -> np.ndarray:
        terms = [self._mbtr(side).transform(X) for side in range(len(self.sides))]
        return np.hstack([*terms, *self._electronic(X).values()])

    def parts(self, molecules: Molecules, p: int) -> dict[str, Features]:
        electronic = np.hstack(list(self._electronic(molecules).values()))
        parts = {side: self._mbtr(k).features(molecules, p) for k, side in enumerate(self.sides)}
        return parts | {"electronic": dense_features(electronic, np.zeros(electronic.shape[1]))}

    def weight_groups(self, molecules: Molecules) -> dict[str, Group]:
        """Features by key of `weights`. Weights for single blocks only add noise here."""
        rows, electronic = np.arange(len(molecules)), self._electronic(molecules)
        groups = {name: [Columns(rows, values)] for name, values in electronic.items()}
        for index, side in enumerate(self.sides):
            blocks = self._mbtr(index).weight_groups(molecules, most_blocks=0)
            groups |= {f"{side} {name}": group for name, group in blocks.items()}
        return groups

    def _new_mbtr(self, side: int) -> _WeightedMBTR:
        mbtr = _WeightedMBTR(**_MBTR)
        mbtr.side = side
        return mbtr

    def _mbtr(self, side: int) -> _WeightedMBTR:
        mbtr, prefix = self._new_mbtr(side), f"{self.sides[side]} "
        mbtr.species_, mbtr.scales_ = self.species_, self.term_scales_[side]
        own = ((name, value) for name, value in (self.weights or {}).items() if prefix in name)
        mbtr.weights = {name.removeprefix(prefix): value for name, value in own}
        return mbtr

    def _electronic(self, X: Any) -> dict[str, np.ndarray]:
        """The scaled and weighted features that are not MBTR, each of shape (n, columns)."""
        molecules, groups = _with_orbitals(X), {}
        summaries = (molecules.summaries - self.summary_means_) * self.summary_scales_
        for index, side in enumerate(self.sides):
            groups[f"{side} traits"] = molecules.traits[:, index] * self.trait_scales_[index]
            for column, name in enumerate(SUMMARIES):
                groups[f"{side} {name}"] = summaries[:, index, column, None]
        return {name: values * (self.weights or {}).get(name, 1) for name, values in groups.items()}


def _with_orbitals(molecules: Any) -> OrbitalMolecules:
    if not isinstance(molecules, OrbitalMolecules):
        raise ValueError("This descriptor needs xTB's orbitals. Use it through OrbitalModel.")
    return molecules
