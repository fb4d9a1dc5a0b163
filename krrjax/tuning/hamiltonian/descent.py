"""Follow a Gauss-Newton step as far as it lowers the loss, and mend the rows that it fails."""

from collections.abc import Iterator

import numpy as np

from krrjax.engine.features import pad_rows
from krrjax.engine.normal import solved
from krrjax.tuning.hamiltonian.steps import Objective, Point, Step

_STEP_LENGTHS = (1.0, 0.5, 0.25, 0.1)
# The share of the promised gain that a step must deliver, and that with which it needs no mending.
_ENOUGH, _NEARLY = 0.25, 0.9
# In widths: how far from its label, and from the step's promise, a row must be to be mended.
_LARGE_MISS = 4.0
_MOST_MENDED, _MENDINGS = 64, 3


def descend(objective: Objective, step: Step) -> Point:
    """As much of the step as lowers the loss by enough, or none of it."""
    widths = objective.widths(step.start)

    def loss(point: Point) -> float:
        lost = np.isnan(point.residuals).sum() > np.isnan(step.start.residuals).sum()
        return np.inf if lost else objective.loss(point, widths)

    before = loss(step.start)
    for length in _STEP_LENGTHS:
        promised = length * (2 - length) * max(step.gain, 0)
        best = None
        for point in attempts(objective, step, length):
            best = min(best or point, point, key=loss)
            if loss(best) <= before - _NEARLY * promised:
                break
        if best and loss(best) <= before - _ENOUGH * promised:
            return best
    return step.start


def attempts(objective: Objective, step: Step, length: float) -> Iterator[Point]:
    """That `length` of the step, and then moves that give the worst rows what it promised them.

    Pushing the top level down can lift another, which the step's slopes did not show. Each move
    holds the levels that the earlier ones put right.
    """
    factors = objective.widths(step.start) ** -0.5
    yield (point := objective.at(step.start.weights + length * step.change))
    designs, ways = list[np.ndarray](), list[np.ndarray]()
    for _ in range(_MENDINGS):
        misfits = np.nan_to_num(abs(point.residuals) * factors)
        worst = np.argsort(-misfits)[: min(_MOST_MENDED, (misfits > _LARGE_MISS).sum())]
        promised = objective.promised(step, _blocks_with(objective, worst), length)
        misses = (point.residuals - promised) * factors
        if not len(worst := worst[abs(misses[worst]) > _LARGE_MISS]):
            return
        rows, slopes = [], []
        for places, parts in objective.chunks(point, factors, _blocks_with(objective, worst)):
            for own, part in zip(places.reshape(len(parts), -1), parts, strict=True):
                if (kept := np.isin(own, worst)).any():
                    rows += own[kept].tolist()
                    slopes.append(np.asarray(part)[kept])
        designs.insert(0, pad_rows(np.vstack(slopes).astype(float), _MOST_MENDED))
        ways.insert(0, solved(step.factor, designs[0].T))
        # Woodbury's identity adds these rows to the step's regression.
        among = np.eye(len(ways) * _MOST_MENDED) + np.vstack(designs) @ np.hstack(ways)
        amounts = np.linalg.solve(among, pad_rows(misses[rows], len(among)))
        yield (point := objective.at(point.weights + np.hstack(ways) @ amounts))


def _blocks_with(objective: Objective, rows: np.ndarray) -> list[int]:
    return [at for at, it in enumerate(objective.blocks) if np.isin(it.rows, rows).any()]
