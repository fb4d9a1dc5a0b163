"""A left-looking Cholesky factorisation that holds the lower tiles only, each a buffer."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.linalg import solve_triangular

from krrjax.engine.runtime import in_parallel, matmul, tile_workers
from krrjax.engine.system import System, Watcher

# Tile (i, j) of L, for j ≤ i, is factor[i][j].
Factor = list[list[jax.Array]]

# More would take the call's scratch memory past what the allocator keeps for reuse.
_PRODUCTS_IN_CALL = 2


def factorise(
    system: System,
    advance: Callable[[float], None],
    watch: Watcher = lambda i, j, tile: None,
    *,
    mixed: bool = False,
    shift: float = 0.0,
) -> Factor | None:
    """L with L·Lᵀ = K + λI, or None if that is not positive definite.

    If `mixed`, the first column of tiles is eliminated in float64 and the rest is factored in
    float32, with `shift` added to its diagonal. The kernel's few huge eigenvalues leave with the
    first column, so rounding errs relative to the far smaller entries that remain.
    """
    side, work = system.side, column_work(system, mixed)
    factor: Factor = [[] for _ in range(side)]

    def reduced(i: int, j: int) -> jax.Array:
        tile, done = system.tile(i, j), 0
        watch(i, j, tile)
        if mixed and j:
            tile = subtract_outer(tile, factor[i][:1], factor[j][:1])
            tile, done = _to_float32(tile, shift * (i == j)), 1
        for start in range(done, j, _PRODUCTS_IN_CALL):
            span = slice(start, min(j, start + _PRODUCTS_IN_CALL))
            tile = subtract_outer(tile, factor[i][span], factor[j][span])
        return tile

    def below_diagonal(i: int, j: int) -> None:
        tile = divide_right(reduced(i, j), factor[j][j])
        factor[i].append(tile.block_until_ready() if workers > 1 else tile)

    workers = tile_workers()
    for j in range(side):
        diagonal, definite = factor_tile(reduced(j, j))
        if not definite:
            return None
        factor[j].append(diagonal)
        list(in_parallel(partial(below_diagonal, j=j), range(j + 1, side), workers))
        advance(work[j] / work.sum())
    return factor


def column_work(system: System, mixed: bool) -> np.ndarray:
    """What each column of tiles costs to factor, in passes over K."""
    side, columns = system.side, np.arange(system.side)
    products = columns / (2 if mixed else 1) / system.tile_work()
    return (side - columns) * (1 + products) / (side * (side + 1) / 2)


def solve(system: System, factor: Factor, vectors: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """(L·Lᵀ)⁻¹ on each vector. A `mask` that ends in zeros solves with the leading rows alone."""
    parts: list[jax.Array] = []
    for row, values in zip(factor, system.split(vectors), strict=True):
        for tile, known in zip(row, parts, strict=False):
            values = _less_product(values, tile, known, False)
        parts.append(_solve_tile(row[-1], values, False))
    parts = [part * kept for part, kept in zip(parts, system.split(mask), strict=True)]
    for i in reversed(range(system.side)):
        parts[i] = _solve_tile(factor[i][i], parts[i], True)
        for j in range(i):
            parts[j] = _less_product(parts[j], factor[i][j], parts[i], True)
    return np.hstack(parts)


def inverse_strips(factor: Factor, first: int) -> Iterator[np.ndarray]:
    """U = L⁻ᵀ from tile `first` on, a strip of rows at a time. There, (L·Lᵀ)⁻¹ is U·Uᵀ."""
    size = len(factor[0][0])

    def strip(i: int) -> np.ndarray:
        row: list[jax.Array] = []
        for j in range(i, len(factor)):
            tile = jnp.array(np.eye(size) * (i == j))
            for known, lower in zip(row, factor[j][i:], strict=False):
                tile = subtract_outer(tile, [known], [lower])
            row.append(divide_right(tile, factor[j][j]))
        return np.hstack([np.zeros((size, (i - first) * size)), *row])

    return in_parallel(strip, range(first, len(factor)), tile_workers())


@partial(jax.jit, donate_argnums=0)
def subtract_outer(
    tile: jax.Array, left: Sequence[jax.Array], right: Sequence[jax.Array]
) -> jax.Array:
    return tile - sum(matmul(a, b.T) for a, b in zip(left, right, strict=True))


@partial(jax.jit, donate_argnums=0)
def factor_tile(tile: jax.Array) -> tuple[jax.Array, jax.Array]:
    lower = jnp.linalg.cholesky(tile)
    # A failure is silent, and a pivot that is only rounding error is no better than one.
    floor = 4 * np.finfo(np.float64).eps
    return lower, (jnp.diagonal(lower) ** 2 > floor).all()


@partial(jax.jit, donate_argnums=0)
def divide_right(tile: jax.Array, lower: jax.Array) -> jax.Array:
    """tile·lower⁻ᵀ. Halving twice turns three quarters of the work into matrix products."""

    def divide(tile: jax.Array, lower: jax.Array, halvings: int) -> jax.Array:
        if not halvings or len(lower) < 200:
            return solve_triangular(lower, tile.T, lower=True).T
        half = len(lower) // 2
        left = divide(tile[:, :half], lower[:half, :half], halvings - 1)
        rest = tile[:, half:] - matmul(left, lower[half:, :half].T)
        return jnp.hstack([left, divide(rest, lower[half:, half:], halvings - 1)])

    return divide(tile, lower, 2)


@jax.jit
def _to_float32(tile: jax.Array, shift: float) -> jax.Array:
    return (tile + shift * jnp.eye(len(tile))).astype(jnp.float32)


@partial(jax.jit, static_argnums=3)
def _less_product(
    values: jax.Array, tile: jax.Array, known: jax.Array, transposed: bool
) -> jax.Array:
    known = known.astype(tile.dtype)
    return values - (matmul(known, tile) if transposed else matmul(tile, known.T).T)


@partial(jax.jit, static_argnums=2)
def _solve_tile(lower: jax.Array, values: jax.Array, transposed: bool) -> jax.Array:
    lower = lower.astype(values.dtype)
    return solve_triangular(lower, values.T, lower=True, trans=int(transposed)).T
