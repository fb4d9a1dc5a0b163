"""Spread weighted values over a grid by differences of the normal distribution function.

A value v of weight w adds w·[Φ((x + dx/2 − v)/ρ) − Φ((x − dx/2 − v)/ρ)]/dx at grid point x.
A narrow peak touches few points, and is evaluated there. A wide one is smooth in v, so values
are first summed into a few moments for each cell of the range, and one matrix
product then takes the moments to the grid. Both routes agree with the formula to about 1e-9
of a peak's height, and ρ is traced in both.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from krrjax.engine.runtime import matmul

_CELLS = 32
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


def broaden(
    values: jax.Array,
    weights: jax.Array,
    slots: jax.Array,
    slot_count: int,
    points: int,
    limits: jax.Array,
    rho: jax.Array,
) -> jax.Array:
    """Sum the peaks of entries (e,) into their slots, giving shape (slot_count, points).

    `limits` holds the grid's first and last value. An entry of zero weight adds nothing.
    """
    step = (limits[1] - limits[0]) / (points - 1)
    # From here on, the bins' edges are the whole numbers 0 to `points`.
    places, width = (values - limits[0]) / step + 0.5, rho / step
    places = jnp.where(weights != 0, places, 0)
    cell = (points + 2 * _REACH * width) / _CELLS
    summed = lax.cond(
        cell <= _WIDEST_CELL * width,
        lambda: _by_moments(places, weights, slots, slot_count, points, width, cell),
        lambda: _by_windows(places, weights, slots, slot_count, points, width),
    )
    return jnp.maximum(summed, 0) / step


def _tail(offsets: jax.Array, width: jax.Array) -> jax.Array:
    return lax.erfc(offsets / (width * np.sqrt(2.0))) / 2


def _by_windows(
    places: jax.Array,
    weights: jax.Array,
    slots: jax.Array,
    slot_count: int,
    points: int,
    width: jax.Array,
) -> jax.Array:
    """A histogram, corrected by the tail of each peak that crosses each nearby edge."""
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
    points: int,
    width: jax.Array,
    cell: jax.Array,
) -> jax.Array:
    start = -_REACH * width
    scaled = (places - start) / cell
    weights = jnp.where((scaled >= 0) & (scaled < _CELLS), weights, 0)
    scaled = jnp.clip(scaled, 0, _CELLS - 1e-12)
    within = 2 * (scaled - jnp.floor(scaled)) - 1
    # By squaring, all powers come from one fused loop in the layout that the scatter reads.
    powers, square = weights[:, None], within[:, None]
    for bit in range(_MOMENTS.bit_length()):
        powers *= jnp.where((np.arange(_MOMENTS)[None, :] >> bit) % 2 == 1, square, 1)
        square *= square
    where = slots * _CELLS + scaled.astype(jnp.int32)
    moments = _add_runs(jnp.zeros(slot_count * _CELLS * _MOMENTS), where * _MOMENTS, powers)

    nodes = np.polynomial.chebyshev.chebpts1(_MOMENTS)
    node_places = start + cell * (np.arange(_CELLS)[:, None] + (nodes + 1) / 2)
    edges = jnp.arange(points + 1.0)[None, :] - node_places.reshape(-1, 1)
    at_nodes = -jnp.diff(_tail(edges, width)).reshape(_CELLS, _MOMENTS, points)
    coefficients = matmul(
        jnp.asarray(np.linalg.inv(np.vander(nodes, increasing=True)))[None], at_nodes
    )
    return matmul(moments.reshape(slot_count, -1), coefficients.reshape(-1, points))
