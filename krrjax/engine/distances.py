"""Distances Σ|x − x′|ᵖ between two tiles of features: squared Euclidean for p = 2, L1 for 1."""

from collections.abc import Sequence
from functools import cache, partial, reduce
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from krrjax.engine.features import Tile
from krrjax.engine.runtime import compiled, default_device, matmul, tiling

Slabs = Sequence[jax.Array]

# With more slabs in a call, a CPU's allocator would not reuse the scratch memory (p = 2), or the
# features would leave its cache (p = 1).
_MOST_SLAB_ROWS, _MOST_L1_SLABS = 20 * 1024, 8
_L1_UNROLL = 25


def distance_tile(left: Tile, right: Tile, p: int) -> jax.Array:
    """Shape (left.size, right.size), infinite for padding. Only shared slabs cost work."""
    sizes, shared = tiling(), sorted(left.slabs.keys() & right.slabs.keys())
    most = _MOST_L1_SLABS if p == 1 else _MOST_SLAB_ROWS // max(left.size, right.size)
    counts = [count for count in sizes.slabs if count <= max(most, 1) or not sizes.l1_block]
    total = outer_sum(left.norms, right.norms)
    while shared:
        count = next((count for count in counts if count <= len(shared)), counts[-1])
        x, y = (_padded(tile, shared[:count], count) for tile in (left, right))
        total = _add_squares(total, x, y) if p == 2 else _add_l1(total, x, y, sizes.l1_block)
        del shared[:count]
    return total


@compiled
def outer_sum(left: jax.Array, right: jax.Array) -> jax.Array:
    return left[:, None] + right[None, :]


@partial(compiled, donate_argnums=0)
def _add_squares(total: jax.Array, left: Slabs, right: Slabs) -> jax.Array:
    """Add (x − y)² − x² − y², which is −2·x·y."""
    return total + -2 * matmul(jnp.concatenate(left, axis=1), jnp.concatenate(right, axis=1).T)


@partial(compiled, static_argnums=3, donate_argnums=0)
def _add_l1(total: jax.Array, left: Slabs, right: Slabs, block: int) -> jax.Array:
    """Add |x − y| − |x| − |y|, which is 2·[min(x, 0) + min(y, 0) − min(x, y)]."""
    x, y = jnp.concatenate(left), jnp.concatenate(right)
    if not block:
        # On a card, whole tiles at a time are 1.7 times as fast as a broadcast and a sum.
        def add(sums: jax.Array, pair: Slabs) -> tuple[jax.Array, None]:
            terms = (jnp.abs(a[:, None] - b[None, :]) for a, b in zip(*pair, strict=True))
            return sums + sum(terms), None

        start = total - jnp.abs(x).sum(axis=0)[:, None] - jnp.abs(y).sum(axis=0)
        return lax.scan(add, start, [it.reshape(-1, _L1_UNROLL, it.shape[1]) for it in (x, y)])[0]
    negatives = jnp.minimum(x, 0).sum(axis=0)[:, None] + jnp.minimum(y, 0).sum(axis=0)
    return total + 2 * (negatives - _summed_minima(x, y, block))


def _summed_minima(x: jax.Array, y: jax.Array, block: int) -> jax.Array:
    """Σ min(x, y) over features (d, rows), in the way that suits a CPU.

    Each step adds `_L1_UNROLL` features in one fused loop, over `block` columns at a time so that
    their features stay in the first cache. A broadcast and a sum would be ten times slower.
    """
    height, width = x.shape[1], y.shape[1]
    block = next(size for size in range(min(block, width), 0, -1) if width % size == 0)
    rows = x.reshape(-1, _L1_UNROLL, 1, height, 1)
    columns = y.reshape(-1, _L1_UNROLL, width // block, 1, block)

    def add(sums: jax.Array, pair: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, None]:
        x, y = pair
        # jnp.minimum would spend more instructions on NaN than on the minimum.
        terms = [jnp.where(x[k] < y[:, k], x[k], y[:, k]) for k in range(_L1_UNROLL)]
        return sums + sum(reduce(jnp.add, terms[chain::5]) for chain in range(5)), None

    start = jnp.zeros((width // block, height, block))
    sums = lax.scan(add, start, (rows, columns.swapaxes(1, 2)))[0]
    return sums.swapaxes(0, 1).reshape(height, width)


def _padded(tile: Tile, numbers: list[int], count: int) -> list[jax.Array]:
    slabs = [tile.slabs[number] for number in numbers]
    return slabs + [_zero_slab(slabs[0].shape, default_device()) for _ in range(len(slabs), count)]


@cache
def _zero_slab(shape: tuple[int, int], device: Any) -> jax.Array:
    """`device` is the default one, and only keys the cache."""
    return jax.device_put(np.zeros(shape))
