"""Spread weighted values over a grid by differences of the normal distribution function.

A value v of weight w adds w·[Φ((x + dx/2 − v)/ρ) − Φ((x − dx/2 − v)/ρ)]/dx at grid point x.
A narrow peak touches few points, and is evaluated there. A wide one is smooth in v, so values
are first summed into a few moments for each cell of the range, and one matrix
product then takes the moments to the grid. Both routes agree with the formula to about 1e-9
of a peak's height, and ρ is traced in both.
"""

from functools import lru_cache, partial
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


class Broadening(NamedTuple):
    """How peaks of one width reach one grid. Lengths are in bins, from the first bin's edge.

    Attributes:
        origin, step: The first bin's lower edge and a bin's width, in the values' own unit.
        width: ρ.
        route: The index of a number of cells, or one past them for narrow peaks.
        start, cell: Where the cells begin, and the width of each.
        basis: From moments to grid values, shape (cells · moments, points), padded with zeros.
    """

    origin: Any
    step: Any
    width: Any
    route: Any
    start: Any
    cell: Any
    basis: Any


@lru_cache(maxsize=8)
def plan_broadening(grid: Grid, rho: float, least: float, greatest: float) -> Broadening:
    """The cheapest route for values that lie from `least` to `greatest`."""
    step = (grid.high - grid.low) / (grid.points - 1)
    origin, width = grid.low - step / 2, rho / step
    start = max(-_REACH * width, (least - origin) / step - 1e-9)
    span = max(min(grid.points + _REACH * width, (greatest - origin) / step + 1e-9) - start, 1e-9)
    route = int(np.searchsorted(_CELL_COUNTS, span / (_WIDEST_CELL * width)))
    cells = _CELL_COUNTS[min(route, len(_CELL_COUNTS) - 1)]
    nodes = np.polynomial.chebyshev.chebpts1(_MOMENTS)
    places = start + span / cells * (np.arange(cells)[:, None] + (nodes + 1) / 2)
    at_nodes = np.diff(ndtr((np.arange(grid.points + 1) - places[..., None]) / width))
    basis = np.zeros((_CELL_COUNTS[-1], _MOMENTS, grid.points))
    basis[:cells] = np.linalg.solve(np.vander(nodes, increasing=True), at_nodes)
    return Broadening(origin, step, width, route, start, span / cells, np.vstack(list(basis)))


def broaden(
    values: jax.Array, weights: jax.Array, slots: jax.Array, slot_count: int, plan: Broadening
) -> jax.Array:
    """Sum the peaks of entries (e,) into their slots, giving shape (slot_count, points).

    An entry of zero weight adds nothing, whatever its value.
    """
    places = jnp.where(weights != 0, (values - plan.origin) / plan.step, 0)
    entries = (places, weights, slots, slot_count, plan)
    routes = [partial(_by_moments, *entries, cells) for cells in _CELL_COUNTS]
    summed = lax.switch(plan.route, [*routes, partial(_by_windows, *entries)])
    return jnp.maximum(summed, 0) / plan.step


def _tail(offsets: jax.Array, width: jax.Array) -> jax.Array:
    return lax.erfc(offsets / (width * np.sqrt(2.0))) / 2


def _by_windows(
    places: jax.Array, weights: jax.Array, slots: jax.Array, slot_count: int, plan: Broadening
) -> jax.Array:
    """A histogram, corrected by the tail of each peak that crosses each nearby edge."""
    points, width = plan.basis.shape[1], plan.width
    # Whatever falls off the grid lands in spare columns, which are cut off at the end.
    stride = points + 1 + _WINDOW
    first = jnp.ceil(jnp.clip(places - _REACH * width, 0, points + 1)).astype(jnp.int32)
    home = jnp.floor(jnp.clip(places, -1, points)).astype(jnp.int32) % stride
    counts = _add_runs(jnp.zeros(slot_count * stride), slots * stride + home, weights[:, None])

    def add_window(index: jax.Array, tails: jax.Array) -> jax.Array:
        start = jnp.minimum(first + index * _WINDOW, points + 1)
        offsets = start[:, None] + np.arange(float(_WINDOW))[None, :] - places[:, None]
        signed = jnp.where(offsets > 0, weights[:, None], -weights[:, None])
        return _add_runs(tails, slots * stride + start, signed * _tail(jnp.abs(offsets), width))

    windows = jnp.ceil(jnp.minimum(2 * _REACH * width, points + 1) / _WINDOW).astype(jnp.int32)
    tails = lax.fori_loop(jnp.int32(0), windows, add_window, jnp.zeros_like(counts))
    return (counts.reshape(-1, stride)[:, :-1] - jnp.diff(tails.reshape(-1, stride)))[:, :points]


def _add_runs(sums: jax.Array, starts: jax.Array, runs: jax.Array) -> jax.Array:
    """Add each row of `runs` to the flat `sums`, from its start on."""
    rule = lax.ScatterDimensionNumbers((1,), (), (0,))
    return lax.scatter_add(sums, starts[:, None], runs, rule, mode="promise_in_bounds")


def _by_moments(
    places: jax.Array,
    weights: jax.Array,
    slots: jax.Array,
    slot_count: int,
    plan: Broadening,
    cells: int,
) -> jax.Array:
    scaled = (places - plan.start) / plan.cell
    weights = jnp.where((scaled >= 0) & (scaled <= cells), weights, 0)
    scaled = jnp.clip(scaled, 0, cells - 1e-12)
    # By squaring, all powers come from one fused loop in the layout that the scatter reads.
    powers, square = weights[:, None], 2 * (scaled - jnp.floor(scaled))[:, None] - 1
    for bit in range(_MOMENTS.bit_length()):
        powers *= jnp.where((np.arange(_MOMENTS)[None, :] >> bit) % 2 == 1, square, 1)
        square *= square
    starts = (slots * cells + scaled.astype(jnp.int32)) * _MOMENTS
    moments = _add_runs(jnp.zeros(slot_count * cells * _MOMENTS), starts, powers)
    return matmul(moments.reshape(slot_count, -1), plan.basis[: cells * _MOMENTS])
