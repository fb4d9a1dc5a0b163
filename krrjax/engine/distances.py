"""Distances between two tiles of features: squared Euclidean, or L1 for the Laplacian kernel."""

from collections.abc import Iterator, Sequence
from functools import partial, reduce

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from krrjax.engine.features import Tile
from krrjax.engine.runtime import matmul, on_cpu, tiling

# The numbers of slabs that a call may take. Each compiles once.
_PRODUCT_COUNTS = (32, 28, 24, 20, 16, 12, 8, 4, 3, 2, 1)
# On a CPU, more slabs times rows would need scratch memory that the allocator does not reuse.
_CPU_SLAB_ROWS = 20 * 1024
_L1_COUNTS = (8, 6, 5, 4, 3, 2, 1)
_L1_UNROLL = 25


def distance_tile(left: Tile, right: Tile, kernel: str) -> jax.Array:
    """Distances of shape (left.size, right.size). Only slabs that both tiles hold cost work."""
    shared = sorted(left.slabs.keys() & right.slabs.keys())
    if kernel == "gaussian":
        total = _outer_sum(left.norms, right.norms)
        most = _CPU_SLAB_ROWS // max(left.size, right.size) if on_cpu() else len(shared)
        for numbers in _in_calls(shared, [n for n in _PRODUCT_COUNTS if n <= max(most, 1)]):
            total = subtract_products(total, _pick(left, numbers), _pick(right, numbers))
        return total
    total = _outer_sum(_l1_start(left, right), _l1_start(right, left))
    block = tiling().l1_block
    for numbers in _in_calls(shared, _L1_COUNTS):
        total = subtract_minima(total, _pick(left, numbers), _pick(right, numbers), block)
    return total


@partial(jax.jit, donate_argnums=0)
def subtract_products(
    total: jax.Array, left: Sequence[jax.Array], right: Sequence[jax.Array]
) -> jax.Array:
    """total − 2·x·y, from slabs of shape (rows, SLAB)."""
    return total - 2 * matmul(jnp.concatenate(left, axis=1), jnp.concatenate(right, axis=1).T)


@partial(
    jax.jit,
    static_argnums=3,
    donate_argnums=0,
    compiler_options={"xla_cpu_prefer_vector_width": 512},
)
def subtract_minima(
    total: jax.Array, left: Sequence[jax.Array], right: Sequence[jax.Array], block: int
) -> jax.Array:
    """total − 2·Σ min(x, y), from slabs of shape (SLAB, rows): |x − y| is x + y − 2·min(x, y).

    Each step adds `_L1_UNROLL` features in one fused loop, over `block` columns at a time so that
    their features stay in the first cache. A broadcast and a sum would be ten times slower.
    """
    height, width = total.shape
    block = next(size for size in range(min(block, width), 0, -1) if width % size == 0)
    rows = jnp.concatenate(left).reshape(-1, _L1_UNROLL, 1, height, 1)
    columns = jnp.concatenate(right).reshape(-1, _L1_UNROLL, width // block, 1, block)

    def add(sums: jax.Array, pair: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, None]:
        x, y = pair
        # jnp.minimum would spend more instructions on NaN than on the minimum.
        terms = [jnp.where(x[k] < y[:, k], x[k], y[:, k]) for k in range(_L1_UNROLL)]
        return sums + sum(reduce(jnp.add, terms[chain::5]) for chain in range(5)), None

    start = jnp.zeros((width // block, height, block), total.dtype)
    sums = lax.scan(add, start, (rows, columns.swapaxes(1, 2)))[0]
    return total - 2 * sums.swapaxes(0, 1).reshape(height, width)


@jax.jit
def _outer_sum(left: jax.Array, right: jax.Array) -> jax.Array:
    return left[:, None] + right[None, :]


def _l1_start(tile: Tile, other: Tile) -> np.ndarray:
    """Σ|x| over the slabs that only `tile` holds, plus Σx over the shared ones."""
    negatives = (part for number, part in tile.negatives.items() if number in other.slabs)
    return tile.norms + 2 * sum(negatives, np.zeros(tile.size))


def _pick(tile: Tile, numbers: Sequence[int]) -> list[jax.Array]:
    return [tile.slabs[number] for number in numbers]


def _in_calls(numbers: list[int], counts: Sequence[int]) -> Iterator[list[int]]:
    while numbers:
        count = next(count for count in counts if count <= len(numbers))
        yield numbers[:count]
        numbers = numbers[count:]
