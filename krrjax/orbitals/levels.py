"""Correct each xTB level by a line in its traits, and let the corrected levels compete.

xTB often puts a lone pair above the π orbital that is the true HOMO. The labels reveal that: each
level moves by its own amount, and a smooth maximum over the moved levels is fitted to the label.
"""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
from scipy.optimize import least_squares

from krrjax.molecules.container import Molecules
from krrjax.orbitals.single_point import TRAITS, WINDOW_EV, Levels

# The sides of the gap that each target needs, and the way to the frontier on each side.
SIDES_OF = {"homo": ("homo",), "lumo": ("lumo",), "gap": ("homo", "lumo")}
_TOWARDS_GAP = {"homo": 1.0, "lumo": -1.0}

# Model files depend on these two: they change only together with `METHOD`.
_SOFTNESS_EV = 0.2
_FADE_EV = 0.5
# Strong enough to leave the kernel some signal: residuals of an overfitted line look like noise.
_RIDGE = 0.1
_MOST_EVALUATIONS = 25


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


def fit_corrections(level_sets: Sequence[LevelSet], y: np.ndarray) -> tuple[np.ndarray, float]:
    """Coefficients of shape (sides, columns) and a scale: y ≈ scale · Σ maxima + a constant.

    The scale takes up the unit and sign of y, so Hartree and ionisation energies fit as eV do.
    """
    plain = np.sum([level_set.heights[level_set.starts] for level_set in level_sets], axis=0)
    spread = y.std() / plain.std() if y.std() > 0 and plain.std() > 1e-4 else 1.0
    scale = float(np.copysign(spread, (y - y.mean()) @ plain))
    size = sum(level_set.design.shape[1] for level_set in level_sets)
    penalty = np.sqrt(_RIDGE) * np.eye(size)

    def maxima(flat: np.ndarray) -> list[tuple[np.ndarray, np.ndarray]]:
        return list(map(LevelSet.soft_maximum, level_sets, flat.reshape(len(level_sets), -1)))

    def misfits(flat: np.ndarray) -> np.ndarray:
        errors = np.sum([tops for tops, _ in maxima(flat)], axis=0) - y / scale
        return np.concatenate([errors - errors.mean(), penalty @ flat])

    def jacobian(flat: np.ndarray) -> np.ndarray:
        pairs = zip(level_sets, maxima(flat), strict=True)
        slopes = np.hstack(
            [level_set.mean(shares, level_set.design) for level_set, (_, shares) in pairs]
        )
        return np.vstack([slopes - slopes.mean(axis=0), penalty])

    found = least_squares(misfits, np.zeros(size), jacobian, ftol=1e-5, max_nfev=_MOST_EVALUATIONS)
    return found.x.reshape(len(level_sets), -1), scale
