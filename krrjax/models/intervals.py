"""Error bars: conformal quantiles of held-out residuals, scaled by how unusual a query is."""

import math
from typing import NamedTuple, Self

import numpy as np

from krrjax.engine.solve import HeldOut


class Calibration(NamedTuple):
    """The width of an interval is a quantile of `scores` times (novelty + floor) ** power.

    Novelty is −log of the greatest kernel value with a training row, which is proportional to
    the distance from the nearest one.

    Attributes:
        scores: The held-out |residuals| over their scales, sorted, shape (c, t).
        floor: Keeps the width above zero on a training row.
        powers: Fitted for each target, shape (t,).
    """

    scores: np.ndarray
    floor: np.ndarray
    powers: np.ndarray

    @classmethod
    def fit(cls, held_out: HeldOut) -> Self:
        errors, novelty = np.abs(held_out.residuals), _novelty(held_out.similarity)
        if not len(errors):
            return cls(errors, np.array(1.0), np.ones(errors.shape[1]))
        floor = 0.1 * np.median(novelty) + 1e-12
        # The power under which Laplace-distributed errors of that scale are likeliest.
        candidates = np.linspace(0.2, 1.5, 27)
        logs = np.log(novelty + floor)
        scaled = np.exp(-np.outer(candidates, logs - logs.mean())) @ errors
        powers = candidates[scaled.argmin(axis=0)]
        return cls(np.sort(errors / np.exp(np.outer(logs, powers)), axis=0), floor, powers)

    def quantile(self, coverage: float) -> np.ndarray:
        """The score that a new row stays under with probability `coverage`, shape (t,)."""
        if not 0 < coverage < 1:
            raise ValueError(f"coverage must lie between 0 and 1, as 0.9 does, not {coverage}.")
        rank = math.ceil((len(self.scores) + 1) * coverage - 1e-9)
        if rank > len(self.scores):
            raise ValueError(
                f"Intervals of coverage {coverage:g} need "
                f"{math.ceil(coverage / (1 - coverage) - 1e-9):,} held-out rows, and this model "
                f"has {len(self.scores):,}. Ask for less coverage, or train on more rows or groups."
            )
        return self.scores[max(rank, 1) - 1]

    def scales(self, similarity: np.ndarray) -> np.ndarray:
        """Shape (q, t), for queries with these greatest kernel values."""
        return (_novelty(similarity)[:, None] + self.floor) ** self.powers


def _novelty(similarity: np.ndarray) -> np.ndarray:
    return -np.log(np.clip(similarity, 1e-300, 1))
