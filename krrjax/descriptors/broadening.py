"""Spread weighted values over a grid by differences of the normal distribution function.

A value v of weight w adds w·[Φ((x + dx/2 − v)/ρ) − Φ((x − dx/2 − v)/ρ)]/dx at grid point x.
A narrow peak touches few points, and is evaluated there. A wide one is smooth in v, so values
are first summed into a few moments for each cell of the range, and one matrix
product then takes the moments to the grid. Both routes agree with the formula to about 1e-9
of a peak's height. ρ is traced, so all widths share three programs.
"""

from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from scipy.special import ndtr

from krrjax.engine.runtime import matmul

_CELL_COUNTS = (12, 32)
_MOMENTS = 12
_WINDOW = 8
# In units of ρ: where a peak ends, and the widest cell that the moments still resolve.
_REACH = 6.5
_WIDEST_CELL = 2.0


class Grid(NamedTuple):
    """`points` values from `low` to `high`, both included."""

    low: float
    high: float
    points: int


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Broadening:
    """How peaks of one width reach one grid. Lengths are in bins, from the first bin's edge.

    Attributes:
        lengths: The first bin's lower edge and a bin's width, in the values' own unit; then ρ,
            where the cells begin, and the width of each.
        basis: From moments to grid values, shape (cells · moments, points).
        cells: Their number; 0 for narrow peaks.
    """

    lengths: Any
    basis: Any
    cells: int = field(metadata={"static": True})

    def no_sums(self, slots: int) -> list[jax.Array]:
        """Where `add` starts, for so many separate grids."""
        if self.cells:
            return [jnp.zeros(slots * self.cells * _MOMENTS)]
        return [jnp.zeros(slots * self._stride())] * 2

    def add(self, sums: Any, values: jax.Array, weights: jax.Array, slots: jax.Array) -> Any:
        """Add the peaks of entries (e,). One of zero weight adds nothing, whatever its value."""
        places = jnp.where(weights != 0, (values - self.lengths[0]) / self.lengths[1], 0)
        return (self._add_moments if self.cells else self._add_windows)(
            sums, places, weights, slots
        )

    def on_grid(self, sums: list[jax.Array]) -> jax.Array:
        """Shape (slots, points)."""
        if self.cells:
            summed = matmul(sums[0].reshape(-1, len(self.basis)), self.basis)
        else:
            counts, tails = (part.reshape(-1, self._stride()) for part in sums)
            summed = (counts[:, :-1] - jnp.diff(tails))[:, : self.basis.shape[1]]
        return jnp.maximum(summed, 0) / self.lengths[1]

    def _stride(self) -> int:
        # Whatever falls off the grid lands in spare columns, which are cut off at the end.
        return self.basis.shape[1] + 1 + _WINDOW

    def _add_windows(self, sums: Any, places: Any, weights: Any, slots: Any) -> list[jax.Array]:
        """A histogram, corrected by the tail of each peak that crosses each nearby edge."""
        points, width, stride = self.basis.shape[1], self.lengths[2], self._stride()
        first = jnp.ceil(jnp.clip(places - _REACH * width, 0, points + 1)).astype(jnp.int32)
        home = jnp.floor(jnp.clip(places, -1, points)).astype(jnp.int32) % stride

        def add_window(index: jax.Array, tails: jax.Array) -> jax.Array:
            start = jnp.minimum(first + index * _WINDOW, points + 1)
            offsets = start[:, None] + np.arange(float(_WINDOW))[None, :] - places[:, None]
            signed = jnp.where(offsets > 0, weights[:, None], -weights[:, None])
            beyond = lax.erfc(jnp.abs(offsets) / (width * np.sqrt(2.0))) / 2
            return _add_runs(tails, slots * stride + start, signed * beyond)

        windows = jnp.ceil(jnp.minimum(2 * _REACH * width, points + 1) / _WINDOW).astype(jnp.int32)
        counts = _add_runs(sums[0], slots * stride + home, weights[:, None])
        return [counts, lax.fori_loop(jnp.int32(0), windows, add_window, sums[1])]

    def _add_moments(self, sums: Any, places: Any, weights: Any, slots: Any) -> list[jax.Array]:
        scaled = (places - self.lengths[3]) / self.lengths[4]
        weights = jnp.where((scaled >= 0) & (scaled <= self.cells), weights, 0)
        scaled = jnp.clip(scaled, 0, self.cells - 1e-12)
        # By squaring, all powers come from one fused loop in the layout that the scatter reads.
        powers, square = weights[:, None], 2 * (scaled - jnp.floor(scaled))[:, None] - 1
        for bit in range(_MOMENTS.bit_length()):
            powers *= jnp.where((np.arange(_MOMENTS)[None, :] >> bit) % 2 == 1, square, 1)
            square *= square
        starts = (slots * self.cells + scaled.astype(jnp.int32)) * _MOMENTS
        return [_add_runs(sums[0], starts, powers)]


@lru_cache(maxsize=8)
def plan_broadening(grid: Grid, rho: float, least: float, greatest: float) -> Broadening:
    """The cheapest route for values that lie from `least` to `greatest`."""
    step = (grid.high - grid.low) / (grid.points - 1)
    origin, width = grid.low - step / 2, rho / step
    start = max(-_REACH * width, (least - origin) / step - 1e-9)
    span = max(min(grid.points + _REACH * width, (greatest - origin) / step + 1e-9) - start, 1e-9)
    cells = next((count for count in _CELL_COUNTS if count >= span / (_WIDEST_CELL * width)), 0)
    cell, nodes = span / max(cells, 1), np.polynomial.chebyshev.chebpts1(_MOMENTS)
    places = start + cell * (np.arange(cells)[:, None] + (nodes + 1) / 2)
    at_nodes = np.diff(ndtr((np.arange(grid.points + 1) - places[..., None]) / width))
    basis = np.linalg.solve(np.vander(nodes, increasing=True), at_nodes).reshape(-1, grid.points)
    return Broadening(np.array([origin, step, width, start, cell]), basis, cells)


def _add_runs(sums: jax.Array, starts: jax.Array, runs: jax.Array) -> jax.Array:
    """Add each row of `runs` to the flat `sums`, from its start on."""
    rule = lax.ScatterDimensionNumbers((1,), (), (0,))
    return lax.scatter_add(sums, starts[:, None], runs, rule, mode="promise_in_bounds")
