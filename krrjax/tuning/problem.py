"""What a tuner is asked, and what it answers."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from krrjax.descriptors.base import Descriptor
from krrjax.engine.features import Features
from krrjax.engine.holdout import HELD_OUT_ROWS, rows_to_hold_out
from krrjax.engine.kernels import Kernel

# A value for each ρ that a search varies.
Widths = Mapping[str, float]

# Enough for intervals of 95% coverage.
_FEWEST_UNSEEN = 20


class Problem(NamedTuple):
    """Targets of shape (n, t), to be learned from a fitted descriptor's `features` of `data`.

    Attributes:
        groups: Numbers from 0 for the rows that are held out together.
        center: Whether a fit subtracts the mean of its targets.
        unseen: Rows that tuning must leave alone, so that their errors can be reported.
    """

    data: Any
    targets: np.ndarray
    groups: np.ndarray
    descriptor: Descriptor
    features: Features
    kernel: type[Kernel]
    center: bool
    unseen: np.ndarray | None = None

    def described_by(self, descriptor: Descriptor) -> Self:
        if descriptor is self.descriptor:
            return self
        features = descriptor.features(self.data, self.kernel.p)
        return self._replace(descriptor=descriptor, features=features)


class Grid(NamedTuple):
    """Errors of shape (widths, sigmas, lams), measured on so many `rows`; inf for a failed cell."""

    widths: Sequence[Widths]
    sigmas: list[float]
    lams: list[float]
    errors: np.ndarray
    rows: int

    def best(self) -> tuple[Widths, float, float]:
        if not np.isfinite(self.errors).any():
            raise ValueError(
                f"K + λI is not positive definite in any cell, up to λ = {max(self.lams):g}. The "
                "likely cause is duplicate rows or too wide a σ. Add larger values to lams."
            )
        k, i, j = map(int, np.unravel_index(self.errors.argmin(), self.errors.shape))
        return self.widths[k], self.sigmas[i], self.lams[j]


class Choice(NamedTuple):
    """Settings for the final fit.

    Attributes:
        unseen: The rows that had no part in the choice, if any were set aside.
        refine_lam: Whether `lam` is only a guess from a subset, for the final fit to improve.
        grid: The errors that led to it.
    """

    descriptor: Descriptor
    kernel: Kernel
    lam: float
    unseen: np.ndarray | None = None
    refine_lam: bool = False
    grid: Grid | None = None


def unseen_rows(groups: np.ndarray, folds: int = 4) -> np.ndarray:
    """About one of so many folds, in whole groups: the first of those that a fit holds out."""
    count = len(groups)
    wanted = min(HELD_OUT_ROWS, max(count // folds, min(count // 2, _FEWEST_UNSEEN)))
    rows = rows_to_hold_out(groups, wanted)
    if len(rows) > 0.75 * count:
        # One very large group must not take nearly everything from the tuning.
        rows = rows[groups[rows] != np.bincount(groups[rows]).argmax()]
    return rows


def seen_rows(count: int, unseen: np.ndarray | None, most: int, seed: Any) -> np.ndarray:
    """A random choice of the rows that tuning may use."""
    allowed = np.arange(count) if unseen is None else np.setdiff1d(np.arange(count), unseen)
    return np.sort(np.random.default_rng(seed).permutation(allowed)[:most])
