"""The features of orbital models of format 1: MBTR weighted by where the orbital sits, beside a
few numbers that say what kind it is. Such a model is loaded, and never fitted."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from typing import Any, Self

import numpy as np

from krrjax.descriptors.base import Descriptor
from krrjax.descriptors.layout import Layout
from krrjax.descriptors.mbtr import MBTR
from krrjax.engine.features import Features, dense_features
from krrjax.molecules.container import Molecules
from krrjax.orbitals.levels import TRAITS, Levels, LevelSet, damped_coulomb, present_elements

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
    """It takes `OrbitalMolecules`.

    Args:
        sides: "homo", "lumo" or both, as in the molecules.
        weights: Factors for groups of features, by the side and then a term, "traits" or a
            summary: "homo k3", "lumo xTB gap". Default: 1.
        species: The elements that the molecules have traits for. Default: those in training.
    """

    term_scales_: np.ndarray
    trait_scales_: np.ndarray
    summary_scales_: np.ndarray
    summary_means_: np.ndarray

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
        raise ValueError("This descriptor only serves saved models. Fit an OrbitalModel.")

    def transform(self, X: Any) -> np.ndarray:
        terms = [self._mbtr(side).transform(X) for side in range(len(self.sides))]
        return np.hstack([*terms, *self._electronic(X).values()])

    def parts(self, molecules: Molecules, p: int) -> dict[str, Features]:
        electronic = np.hstack(list(self._electronic(molecules).values()))
        parts = {side: self._mbtr(k).features(molecules, p) for k, side in enumerate(self.sides)}
        return parts | {"electronic": dense_features(electronic, np.zeros(electronic.shape[1]))}

    def _mbtr(self, side: int) -> _WeightedMBTR:
        mbtr, prefix = _WeightedMBTR(**_MBTR), f"{self.sides[side]} "
        mbtr.side = side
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
