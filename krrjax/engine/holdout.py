"""The training rows that calibrate error bars. They come last in the order of the tiles."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from krrjax.engine import cholesky
from krrjax.engine.features import pad_rows
from krrjax.engine.system import System

HELD_OUT_ROWS = 2048
_ENOUGH_GROUPS = 20


class HeldOut(NamedTuple):
    """How the model does on c training rows when they and their groups are left out.

    Attributes:
        rows: Their indices, shape (c,).
        residuals: Target less prediction, shape (c, t).
        similarity: Each one's greatest kernel value with a row left in, shape (c,).
        kernel: Their kernel values with one another, shape (c, c), in float32.
    """

    rows: np.ndarray
    residuals: np.ndarray
    similarity: np.ndarray
    kernel: np.ndarray

    def only(self, rows: np.ndarray) -> "HeldOut":
        kept = np.flatnonzero(np.isin(self.rows, rows))
        kernel = self.kernel[np.ix_(kept, kept)]
        return HeldOut(self.rows[kept], self.residuals[kept], self.similarity[kept], kernel)


def rows_to_hold_out(groups: np.ndarray, wanted: int) -> np.ndarray:
    """Whole groups in seeded random order, about `wanted` rows in all."""
    sizes = np.bincount(groups)
    order = np.random.default_rng(0).permutation(len(sizes))
    order = order[sizes[order] <= 2 * HELD_OUT_ROWS]
    totals = np.cumsum(sizes[order])
    # Rows of a group err alike, so large groups get more rows for the sake of more groups.
    more = (np.arange(len(order)) < _ENOUGH_GROUPS) & (totals <= 2 * wanted)
    chosen = order[(totals - sizes[order] < wanted) | more]
    return np.flatnonzero(np.isin(groups, chosen))


class Tail:
    """The last `count` rows of a system. It learns about them from tiles that a solver makes.

    `groups` has a number for each row in the tiles' order; a row's own group is no neighbour.
    """

    def __init__(self, system: System, count: int, groups: np.ndarray) -> None:
        self.system, self.groups = system, groups
        self.span = slice(len(groups) - count, len(groups))
        self.first = min(self.span.start // system.size, system.side - 1)
        skipped = self.first * system.size
        self._inner = slice(self.span.start - skipped, self.span.stop - skipped)
        self._labels = system.split(pad_rows(groups, system.side * system.size))
        self._nearest: list[tuple[int, jax.Array]] = []
        self._kernel = np.zeros(2 * [(system.side - self.first) * system.size], np.float32)

    def see(self, i: int, j: int, tile: jax.Array) -> None:
        """Take note of tile (i, j) of the lower triangle."""
        if i < self.first:
            return
        across, down = _most_similar(tile, self._labels[i], self._labels[j])
        self._nearest.append((i, across))
        if j >= self.first:
            self._nearest.append((j, down))
            # A copy, because the solver is about to overwrite the tile.
            values = np.asarray(jnp.copy(tile))
            self._kernel[self._span(i), self._span(j)] = values
            self._kernel[self._span(j), self._span(i)] = values.T

    def held_out(self, residuals: np.ndarray) -> HeldOut:
        devices, inner = self.system.devices, self._inner
        similarity = np.zeros(len(self._kernel))
        for index, values in self._nearest:
            similarity[self._span(index)] = np.maximum(similarity[self._span(index)], values)
        similarity = devices.gather(similarity).max(axis=0)[inner]
        kernel = self._kernel[inner, inner]
        if len(devices.all) > len(devices.local):
            kernel = devices.total({one: kernel / len(devices.local) for one in devices.local})
        np.fill_diagonal(kernel, 1)
        return HeldOut(self.system.order[self.span], residuals, similarity, kernel)

    def residuals(self, factor: cholesky.Factor, weights: np.ndarray) -> np.ndarray:
        """With A = (K + λI)⁻¹, a group I that is left out has the residuals (A_II)⁻¹α_I."""
        own, groups = weights[:, self.span].T, self.groups[self.span]
        labels, which, sizes = np.unique(groups, return_inverse=True, return_counts=True)
        accompanied = np.zeros(len(self._kernel), bool)
        accompanied[self._inner] = sizes[which] > 1
        diagonal, kept = [], []
        for index, strip in enumerate(cholesky.inverse_strips(factor, self.first), self.first):
            diagonal.append(np.einsum("ij,ij->i", strip, strip))
            kept.append(strip[accompanied[self._span(index)]])
        residuals = own / np.concatenate(diagonal)[self._inner, None]
        rows, their_groups = np.vstack(kept), groups[sizes[which] > 1]
        for label in labels[sizes > 1]:
            block = rows[their_groups == label]
            residuals[groups == label] = np.linalg.solve(block @ block.T, own[groups == label])
        return residuals

    def _span(self, tile: int) -> slice:
        start = (tile - self.first) * self.system.size
        return slice(start, start + self.system.size)


@jax.jit
def _most_similar(
    tile: jax.Array, row_groups: jax.Array, column_groups: jax.Array
) -> tuple[jax.Array, jax.Array]:
    others = jnp.where(row_groups[:, None] != column_groups[None, :], tile, 0)
    return others.max(axis=1), others.max(axis=0)
