"""The table of cross-validated errors over ρ, σ and λ, filled in as cells are asked for."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np
from sklearn.base import clone

from krrjax.engine import memory
from krrjax.engine.crossval import Fold, cross_validate, search_bytes
from krrjax.engine.features import Features, dense_centre, dense_features, side_by_side
from krrjax.engine.kernel_matrix import distance_matrix, distance_matrix_bytes
from krrjax.engine.kernels import Kernel, median_length
from krrjax.engine.runtime import on_cpu
from krrjax.models.base import Training

# A value for each ρ that the search varies.
Widths = Mapping[str, float]


class ErrorTable:
    """Errors on some of the training rows. No distance and no cell is computed twice.

    Args:
        kept_matrices: How many distance matrices the search will ask for, to check memory.
    """

    def __init__(
        self,
        training: Training,
        rows: np.ndarray,
        folds: Sequence[Fold] | None,
        center: bool,
        kept_matrices: int,
    ) -> None:
        self.training, self.rows, self.folds, self.center = training, rows, folds, center
        self._kept_matrices = kept_matrices
        self._distances: dict[tuple[str, float] | None, np.ndarray] = {}
        self._cells: dict[tuple[tuple[float, ...], float], dict[float, float]] = {}

    def errors(
        self,
        widths: Widths,
        sigmas: Sequence[float],
        lams: Sequence[float],
        advance: Callable[[float], None],
    ) -> np.ndarray:
        """Mean absolute errors of shape (sigmas, lams), infinite where a cell fails."""
        lines = [self._cells.setdefault((tuple(widths.values()), sigma), {}) for sigma in sigmas]
        wanted = sorted({lam for line in lines for lam in lams if lam not in line})
        open_sigmas = {
            sigma: line
            for sigma, line in zip(sigmas, lines, strict=True)
            if not line.keys() >= set(lams)
        }
        if open_sigmas:
            found = cross_validate(
                self.distances(widths),
                self.training.targets.values[self.rows],
                self.folds,
                [Kernel(self.training.kernel, sigma).rate for sigma in open_sigmas],
                np.array(wanted),
                self.center,
                advance,
            )
            for line, values in zip(open_sigmas.values(), found, strict=True):
                line.update(zip(wanted, values, strict=True))
        return np.array([[line[lam] for lam in lams] for line in lines])

    def typical_distance(self, widths: Widths) -> float:
        step = -(-len(self.rows) // 512)
        return median_length(self.distances(widths)[::step, ::step], self.training.kernel)

    def distances(self, widths: Widths) -> np.ndarray:
        """Distances add over terms, so each term is computed once for each of its own ρ."""
        keys = [None, *widths.items()]
        if missing := [key for key in keys if key not in self._distances]:
            parts = self._parts(widths)
            fixed = [part for name, part in parts.items() if name not in widths]
            if not self._distances:
                self._require_memory(side_by_side(list(parts.values())), summed=bool(widths))
            for key in missing:
                chosen = fixed if key is None else [parts[key[0]]]
                self._distances[key] = (
                    distance_matrix(side_by_side(chosen), self.training.kernel)
                    if chosen
                    else np.zeros((1, 1))
                )
        first, *others = (self._distances[key] for key in keys)
        return sum(others, first)

    def _parts(self, widths: Widths) -> dict[str, Features]:
        data, descriptor = self.training.data, self.training.descriptor
        chosen = data if len(self.rows) == len(data) else data[self.rows]
        if descriptor is None:
            return {"array": dense_features(chosen, dense_centre(chosen))}
        return clone(descriptor).set_params(**widths).fit(data).parts(chosen, self.training.kernel)

    def _require_memory(self, features: Features, *, summed: bool) -> None:
        count = len(self.rows)
        on_host = 8 * count**2 * (self._kept_matrices + 2 * summed)
        on_device = max(distance_matrix_bytes(features), search_bytes(count, self.folds))
        job = f"Searching on {count:,} rows"
        remedy = "Leave out sigmas and lams, and the search tunes on a subset."
        memory.require(on_host, job, remedy, on_host=True)
        memory.require(on_device + (on_host if on_cpu() else 8 * count**2), job, remedy)
