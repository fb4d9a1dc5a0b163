"""The training rows that are held out, to report errors or to choose λ. They come last."""

from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np

from krrjax.engine.features import pad_rows
from krrjax.engine.runtime import compiled
from krrjax.engine.system import System

HELD_OUT_ROWS = 2048
_CHOOSING_ROWS = 3072
_ENOUGH_GROUPS = 20
# Leaving out one fold of so many costs a model almost no accuracy.
_CHOOSING_FOLDS, _REPORTING_FOLDS = 8, 15


def rows_to_hold_out(groups: np.ndarray, wanted: int, seed: int = 0) -> np.ndarray:
    """Whole groups in seeded random order, about `wanted` rows in all."""
    sizes = np.bincount(groups)
    order = np.random.default_rng(seed).permutation(len(sizes))
    order = order[(sizes[order] <= 2 * HELD_OUT_ROWS) & (sizes[order] > 0)]
    totals = np.cumsum(sizes[order])
    # Rows of a group err alike, so large groups get more rows for the sake of more groups.
    more = (np.arange(len(order)) < _ENOUGH_GROUPS) & (totals <= 2 * wanted)
    chosen = order[(totals - sizes[order] < wanted) | more]
    return np.flatnonzero(np.isin(groups, chosen))


class Holdout(NamedTuple):
    """Two disjoint sets of rows, so that choosing λ cannot flatter the reported error.

    Attributes:
        folds: For each of all n rows, the number of the fold that leaves it out, or −1. The
            folds of `choosing` come first.
    """

    choosing: np.ndarray
    reporting: np.ndarray
    folds: np.ndarray

    @classmethod
    def of(
        cls, groups: np.ndarray, unseen: np.ndarray | None, *, choose: bool, together: bool
    ) -> Self:
        """Report on `unseen` rows, if given. Rows that are left out `together` must be few."""
        count = len(groups)
        most = count // (10 if choose else 5) if together else count
        reporting = rows_to_hold_out(groups, min(HELD_OUT_ROWS, most))
        reporting = reporting if unseen is None else np.intersect1d(reporting, unseen)
        others = np.setdiff1d(np.arange(count), reporting) if choose else reporting[:0]
        choosing = others[rows_to_hold_out(groups[others], min(_CHOOSING_ROWS, most), seed=1)]
        folds = np.full(count, -1)
        for rows, number in ((choosing, _CHOOSING_FOLDS), (reporting, _REPORTING_FOLDS)):
            ranks = np.unique(groups[rows], return_inverse=True)[1]
            folds[rows] = 0 if together else folds.max() + 1 + ranks % (number if choose else count)
        return cls(choosing, reporting, folds)


class Neighbours:
    """Finds, from the tiles that a solver makes anyway, how near the reporting rows lie to others.

    A row's own fold holds no neighbour of it.
    """

    def __init__(self, system: System, holdout: Holdout) -> None:
        self._system, self._count = system, len(holdout.reporting)
        self._first = (len(system.order) - self._count) // system.size
        self._folds = system.upload(
            pad_rows(holdout.folds[system.order], system.side * system.size)
        )
        self._found: list[tuple[int, jax.Array]] = []

    def see(self, i: int, j: int, tile: jax.Array) -> None:
        if i >= self._first:
            across, down = _most_similar(tile, self._folds[i], self._folds[j])
            self._found += [(i, across), (j, down)][: 1 + (j >= self._first)]

    def similarity(self) -> np.ndarray:
        """For all n rows, the greatest kernel value; it is complete for the reporting ones."""
        system = self._system
        found = np.zeros((system.side, system.size))
        for index, values in jax.device_get(self._found):
            np.maximum(found[index], values, out=found[index])
        return system.columns(system.devices.gather(found.ravel()).max(axis=0))


@compiled
def _most_similar(tile: jax.Array, rows: jax.Array, columns: jax.Array) -> list[jax.Array]:
    others = jnp.where(rows[:, None] != columns[None, :], tile, 0)
    return [others.max(axis=1), others.max(axis=0)]
