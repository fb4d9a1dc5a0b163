"""Error bars: conformal quantiles of held-out residuals, scaled by how unusual a query is."""

import math
from typing import Any, NamedTuple, Self

import numpy as np

from krrjax.engine.posterior import Posterior
from krrjax.engine.runtime import float64
from krrjax.engine.solve import HeldOut
from krrjax.engine.system import System, download

# Sizes of errors are mostly noise, so the model of them is heavily damped, and kept above zero.
_DIFFICULTY_RIDGE = 3.0
_LEAST_DIFFICULTY = 0.3
BEYOND_REACH = 0.012
# Out of reach, an interval grows at least as this power of the novelty.
_LEAST_GROWTH = 0.6
_FARTHEST = 700.0


class Calibration(NamedTuple):
    """An interval's half-width is a quantile of `scores` times noveltyᵖ · difficultyᵠ · excessʳ.

    Novelty grows with the distance from the nearest training row. Difficulty is a second kernel
    model, of the size of the held-out errors nearby relative to their mean. Excess is the novelty
    over `reach`, and at least 1.

    Attributes:
        scores: Quantiles of the held-out |residuals| over their scales, shape (groups, t).
        floor: Added to the novelty, so that a training row's interval has a width.
        reach: The novelty that few held-out rows exceed. Past it, a query is an extrapolation.
        powers: p, q and r for each target, shape (3, t).
        weights: The weights of the difficulty model, shape (n, t).
    """

    scores: np.ndarray
    floor: np.ndarray
    reach: np.ndarray
    powers: np.ndarray
    weights: np.ndarray

    @classmethod
    def fit(cls, posterior: Posterior, held_out: HeldOut, groups: np.ndarray) -> Self:
        errors = np.abs(held_out.residuals)
        if not len(errors):
            weights = np.zeros_like(posterior.weights)
            return cls(
                errors, np.array(1.0), np.array(_FARTHEST), np.ones((3, errors.shape[1])), weights
            )
        novelty = _novelty(held_out.similarity)
        floor = np.array(0.1 * np.median(novelty) + 1e-12)
        reach = np.array(np.quantile(novelty, 1 - BEYOND_REACH, method="higher") + floor)
        weights, nearby = _fit_difficulty(posterior, held_out.rows, groups, errors)
        logs = _log_factors(held_out.similarity, nearby, floor, reach)
        # The powers under which Laplace-distributed errors of that scale are likeliest.
        pairs = [(p, q) for p in np.linspace(0.2, 1.2, 11) for q in (0, 0.5, 0.75, 1)]
        candidates = np.array([(p, q, max(_LEAST_GROWTH - p, 0)) for p, q in pairs])
        centred = logs - logs.mean(axis=1, keepdims=True)
        powers = candidates[np.argmin([_over(errors, centred, it).sum(0) for it in candidates], 0)]
        scores = by_groups(np.sort(_over(errors, logs, powers.T), axis=0), groups[held_out.rows])
        return cls(scores, floor, reach, powers.T, weights)

    def quantile(self, coverage: float) -> np.ndarray:
        """Shape (t,)."""
        return conformal_quantile(self.scores, coverage)

    def scales(self, similarity: np.ndarray, nearby: np.ndarray) -> np.ndarray:
        """Shape (q, t), from queries' greatest kernel values and their sums over `weights`."""
        logs = _log_factors(similarity, nearby, self.floor, self.reach)
        return 1 / _over(np.ones(1), logs, self.powers)

    def out_of_reach(self, similarity: np.ndarray) -> np.ndarray:
        return _novelty(similarity) > self.reach


def by_groups(scores: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Rising scores, thinned to one for each group: that is one observation, however large."""
    count = len(np.unique(groups))
    return scores[-(-np.arange(1, count + 1) * len(scores) // max(count, 1)) - 1]


def conformal_quantile(scores: np.ndarray, coverage: float) -> np.ndarray:
    """That of the rising scores which a new row stays under with probability `coverage`."""
    if not 0 < coverage < 1:
        raise ValueError(f"coverage must lie between 0 and 1, as 0.9 does, not {coverage}.")
    rank = math.ceil((len(scores) + 1) * coverage - 1e-9)
    if rank > len(scores):
        raise ValueError(
            f"Intervals of coverage {coverage:g} need "
            f"{math.ceil(coverage / (1 - coverage) - 1e-9):,} held-out rows, and this model "
            f"has {len(scores):,}; a group counts as one. Ask for less coverage, or train "
            "on more molecules, in groups of at most 400 rows. Conformers are one group, "
            "unless new_conformers=True (--new-conformers)."
        )
    return scores[max(rank, 1) - 1]


@float64()
def _fit_difficulty(
    posterior: Posterior, rows: np.ndarray, groups: np.ndarray, errors: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The weights (n, t) of a model of the errors at `rows`, and its held-out predictions there."""
    relative, labels = np.zeros_like(posterior.weights), np.zeros(len(groups), int)
    relative[rows] = errors / np.maximum(errors.mean(axis=0), 1e-300) - 1
    labels[rows] = groups[rows] + 1
    tiles = [tile for tile in posterior.tiles if labels[tile.rows].any()]
    # A group counts as one row, and so large a ridge leaves the tiles' other rows out.
    ridges = np.where(labels, _DIFFICULTY_RIDGE * np.bincount(labels)[labels], 1e18)
    system = System(tiles, posterior.kernel, ridges)
    factor = system.factor()
    blocks = factor and factor.held_out(system.padded(labels) - 1)
    assert factor and blocks, "so heavy a ridge keeps the matrix positive definite"
    solved = factor.solve(system.upload(system.padded(relative)))
    weights, residuals = np.zeros((2, *relative.shape))
    for found, vectors in ((weights, solved), (residuals, blocks.solve(solved))):
        found[system.order] = download(vectors).T[: len(system.order)]
    return weights * (labels > 0)[:, None], (relative - residuals)[rows]


def _log_factors(similarity: np.ndarray, nearby: np.ndarray, floor: Any, reach: Any) -> np.ndarray:
    novelty = np.broadcast_to(_novelty(similarity)[:, None], nearby.shape)
    difficulty = np.maximum(1 + nearby, _LEAST_DIFFICULTY)
    return np.log([novelty + floor, difficulty, np.maximum(novelty / reach, 1)])


def _over(values: np.ndarray, logs: np.ndarray, powers: np.ndarray) -> np.ndarray:
    return values * np.exp(-sum(power * log for power, log in zip(powers, logs, strict=True)))


def _novelty(similarity: np.ndarray) -> np.ndarray:
    return -np.log(np.clip(similarity, 1e-300, 1))
