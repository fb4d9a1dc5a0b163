"""Error bars: conformal quantiles of held-out residuals, scaled by how unusual a query is."""

import math
from typing import NamedTuple, Self

import numpy as np
from scipy.linalg import inv

from krrjax.engine.features import in_steps
from krrjax.engine.holdout import HeldOut
from krrjax.engine.runtime import float64

# Sizes of errors are mostly noise, so the model of them is heavily damped, and kept above zero.
_DIFFICULTY_RIDGE = 3.0
_LEAST_DIFFICULTY = 0.3


class Calibration(NamedTuple):
    """An interval's half-width is a quantile of `scores` times noveltyᵖ · difficultyᵠ.

    Novelty grows with the distance from the nearest training row. Difficulty is a second kernel
    model, of the size of the held-out errors nearby relative to their mean.

    Attributes:
        scores: Quantiles of the held-out |residuals| over their scales, shape (groups, t).
        floor: Added to the novelty, so that a training row's interval has a width.
        powers: p and q for each target, shape (2, t).
        weights: The weights of the difficulty model, shape (n, t).
    """

    scores: np.ndarray
    floor: np.ndarray
    powers: np.ndarray
    weights: np.ndarray

    @classmethod
    def fit(cls, held_out: HeldOut, groups: np.ndarray) -> Self:
        errors = np.abs(held_out.residuals)
        weights = np.zeros((len(groups), errors.shape[1]))
        if not len(errors):
            return cls(errors, np.array(1.0), np.ones((2, errors.shape[1])), weights)
        floor = np.array(0.1 * np.median(_novelty(held_out.similarity)) + 1e-12)
        rows, weights_there, excess = _fit_difficulty(held_out, groups, errors)
        weights[rows] = weights_there
        logs = _log_factors(held_out.similarity, excess, floor)
        # The powers under which Laplace-distributed errors of that scale are likeliest.
        candidates = np.array(
            [(p, q) for p in np.linspace(0.2, 1.2, 11) for q in (0, 0.5, 0.75, 1)]
        )
        centred = logs - logs.mean(axis=1, keepdims=True)
        powers = candidates[
            np.argmin([_over(errors, centred, one).sum(0) for one in candidates], 0)
        ]
        scores = np.sort(_over(errors, logs, powers.T), axis=0)
        # A group is one observation, however many rows it has.
        ranks = -(-np.arange(1, len(rows) + 1) * len(scores) // len(rows))
        return cls(scores[ranks - 1], floor, powers.T, weights)

    def quantile(self, coverage: float) -> np.ndarray:
        """The score that a new row stays under with probability `coverage`, shape (t,)."""
        if not 0 < coverage < 1:
            raise ValueError(f"coverage must lie between 0 and 1, as 0.9 does, not {coverage}.")
        rank = math.ceil((len(self.scores) + 1) * coverage - 1e-9)
        if rank > len(self.scores):
            raise ValueError(
                f"Intervals of coverage {coverage:g} need "
                f"{math.ceil(coverage / (1 - coverage) - 1e-9):,} held-out rows, and this model "
                f"has {len(self.scores):,}; a group counts as one. Ask for less coverage, or train "
                "on more molecules, in groups of at most 400 rows."
            )
        return self.scores[max(rank, 1) - 1]

    def scales(self, similarity: np.ndarray, excess: np.ndarray) -> np.ndarray:
        """Shape (q, t), from queries' greatest kernel values and their sums over `weights`."""
        return 1 / _over(np.ones(1), _log_factors(similarity, excess, self.floor), self.powers)


@float64()
def _fit_difficulty(
    held_out: HeldOut, groups: np.ndarray, errors: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Rows and weights of a model on one row of each group, and its held-out predictions."""
    _, chosen, own = np.unique(groups[held_out.rows], return_index=True, return_inverse=True)
    kernel = held_out.kernel
    damped = kernel[np.ix_(chosen, chosen)].T
    damped[np.diag_indices(len(chosen))] += _DIFFICULTY_RIDGE
    # So heavy a ridge leaves a matrix that float32 inverts well.
    inverse = inv(damped, overwrite_a=True, check_finite=False, assume_a="pos").T
    relative = errors[chosen] / np.maximum(errors.mean(axis=0), 1e-300) - 1
    weights = inverse @ relative.astype(np.float32)
    excess = np.empty_like(errors)
    for rows in in_steps(np.arange(len(errors)), 256):
        near, groups_own = kernel[np.ix_(rows, chosen)], own[rows]
        influence = (near * inverse[groups_own]).sum(axis=1) / inverse.diagonal()[groups_own]
        excess[rows] = near @ weights - influence[:, None] * weights[groups_own]
    return held_out.rows[chosen], weights, excess


def _log_factors(similarity: np.ndarray, excess: np.ndarray, floor: np.ndarray) -> np.ndarray:
    novelty = np.broadcast_to(_novelty(similarity)[:, None] + floor, excess.shape)
    return np.log([novelty, np.maximum(1 + excess, _LEAST_DIFFICULTY)])


def _over(values: np.ndarray, logs: np.ndarray, powers: np.ndarray) -> np.ndarray:
    return values * np.exp(-powers[0] * logs[0] - powers[1] * logs[1])


def _novelty(similarity: np.ndarray) -> np.ndarray:
    return -np.log(np.clip(similarity, 1e-300, 1))
