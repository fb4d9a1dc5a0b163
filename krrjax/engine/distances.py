"""Distances between two tiles of features: squared Euclidean, or L1 for the Laplacian kernel."""

from collections.abc import Iterator, Sequence
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from krrjax.engine.features import SLAB, Tile
from krrjax.engine.runtime import matmul, tiling

# The numbers of slabs that a call may take. Each compiles once.
_PRODUCT_COUNTS = (20, 16, 12, 8, 4, 2, 1)
_L1_COUNTS = (8, 4, 2, 1)
_L1_UNROLL = 25


def distance_tile(left: Tile, right: Tile, kernel: str) -> jax.Array:
    """Distances of shape (left.size, right.size). Only slabs that both tiles hold cost work."""
    shared = sorted(left.slabs.keys() & right.slabs.keys())
    if kernel == "gaussian":
        total = _outer_sum(left.total, right.total)
        for numbers in _in_calls(shared, _PRODUCT_COUNTS):
            total = subtract_products(total, _pick(left, numbers), _pick(right, numbers))
        return total
    total = _outer_sum(_unshared_norm(left, right), _unshared_norm(right, left))
    block = tiling().l1_block
    for numbers in _in_calls(shared, _L1_COUNTS):
        total = add_l1(total, _pick(left, numbers), _pick(right, numbers), block)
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
def add_l1(
    total: jax.Array, left: Sequence[jax.Array], right: Sequence[jax.Array], block: int
) -> jax.Array:
    """total + Σ|x − y|, from slabs of shape (SLAB, rows).

    Each step adds `_L1_UNROLL` features in one fused loop to an accumulator that stays in the
    cache. A broadcast and a sum over features would be seven times slower.
    """
    steps = len(left) * SLAB // _L1_UNROLL

    def in_blocks(slabs: Sequence[jax.Array]) -> jax.Array:
        rows = slabs[0].shape[1]
        values = jnp.concatenate(slabs).reshape(steps, _L1_UNROLL, -1, min(block, rows))
        return values.transpose(2, 0, 1, 3)

    def add(sums: jax.Array, pair: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, None]:
        x, y = pair
        terms = [jnp.abs(x[index][:, None] - y[index][None, :]) for index in range(_L1_UNROLL)]
        return sum(terms[::2], sums) + sum(terms[1::2]), None

    def block_sums(x: jax.Array, y: jax.Array) -> jax.Array:
        return lax.scan(add, jnp.zeros((x.shape[-1], y.shape[-1]), x.dtype), (x, y))[0]

    columns = in_blocks(right)
    blocks = lax.map(lambda x: lax.map(partial(block_sums, x), columns), in_blocks(left))
    return total + blocks.transpose(0, 2, 1, 3).reshape(total.shape)


@jax.jit
def _outer_sum(left: jax.Array, right: jax.Array) -> jax.Array:
    return left[:, None] + right[None, :]


def _unshared_norm(tile: Tile, other: Tile) -> np.ndarray:
    alone = (norm for number, norm in tile.norms.items() if number not in other.norms)
    return sum(alone, np.zeros(tile.size))


def _pick(tile: Tile, numbers: Sequence[int]) -> list[jax.Array]:
    return [tile.slabs[number] for number in numbers]


def _in_calls(numbers: list[int], counts: Sequence[int]) -> Iterator[list[int]]:
    while numbers:
        count = next(count for count in counts if count <= len(numbers))
        yield numbers[:count]
        numbers = numbers[count:]
