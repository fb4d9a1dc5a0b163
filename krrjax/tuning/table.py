"""The table of cross-validated errors over ρ, σ and λ, filled in as cells are asked for."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from krrjax.engine.crossval import cross_validate
from krrjax.engine.features import Features, side_by_side
from krrjax.engine.runtime import float64, in_parallel
from krrjax.engine.triangle import Triangle, factor_of, median_width, plan_search
from krrjax.tuning.folds import Splitter
from krrjax.tuning.problem import Problem, Widths


class ErrorTable:
    """Errors on some of the training rows. No distance and no cell is computed twice.

    Args:
        kept: How many triangles of distances the search will ask for, to check memory.
    """

    def __init__(self, problem: Problem, splitter: Splitter, rows: np.ndarray, kept: int) -> None:
        self.problem, self.count = problem, len(rows)
        rows, sets = splitter.folds(rows)
        order, self._size, self._workers = plan_search(problem.features.subset(rows), sets, kept)
        self._rows, length = rows[order], -(-len(rows) // self._size) * self._size
        self._sets = [folds.arranged(order, length) for folds in sets]
        self._triangles: dict[tuple[str, float] | None, list[Triangle]] = {}
        self._cells: dict[tuple[tuple[float, ...], float], dict[float, float]] = {}

    @float64()
    def errors(
        self,
        widths: Widths,
        sigmas: Sequence[float],
        lams: Sequence[float],
        advance: Callable[[float], None],
    ) -> np.ndarray:
        """Mean absolute errors of shape (sigmas, lams), infinite where a cell fails."""
        problem, triangles = self.problem, self._distances(widths)

        def line(sigma: float) -> list[float]:
            cells = self._cells.setdefault((tuple(widths.values()), sigma), {})
            if wanted := sorted(set(lams) - cells.keys()):
                factor_at = partial(factor_of, triangles, problem.kernel(sigma))
                rest = self._sets, np.array(wanted), problem.center
                found = cross_validate(factor_at, problem.targets[self._rows], *rest)
                cells.update(zip(wanted, found, strict=True))
            advance(1)
            return [cells[lam] for lam in lams]

        return np.array(list(in_parallel(line, sigmas, self._workers)))

    @float64()
    def typical_distance(self, widths: Widths) -> float:
        return median_width(self._distances(widths), self.problem.kernel, self.count)

    def _distances(self, widths: Widths) -> list[Triangle]:
        """Distances add over terms, so each term is computed once for each of its own ρ."""
        keys = [None, *widths.items()]
        for key in set(keys) - self._triangles.keys():
            parts = self._features(widths, key)
            made = (
                [Triangle.of(side_by_side(parts), self.problem.kernel.p, self._size)]
                if parts
                else []
            )
            self._triangles[key] = made
        return [triangle for key in keys for triangle in self._triangles[key]]

    def _features(self, widths: Widths, key: tuple[str, float] | None) -> list[Features]:
        """The part that depends on one width, or all that depend on none of `widths`."""
        problem = self.problem
        if not widths:
            return [problem.features.subset(self._rows)]
        descriptor = problem.descriptor.retuned(problem.data, dict([key] if key else []))
        parts = descriptor.parts(problem.data[self._rows], problem.kernel.p)
        return [parts[key[0]]] if key else [parts[name] for name in parts if name not in widths]
