"""Ridge regression through its normal equations, in memory that does not grow with the rows.

Products are in float32 and their sums in float64. A small damping covers the rounding, so the
solution is a step towards the optimum, to be taken from the best weights so far.
"""

import math
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from krrjax.engine import memory
from krrjax.engine.cholesky import Factor, factorise
from krrjax.engine.runtime import compiled, in_parallel, matmul, tile_workers, tiling

# As shares of the diagonal. The later ones serve if rounding leaves the matrix indefinite.
_DAMPINGS = (1e-6, 1e-5, 1e-4, 1e-2)


class NormalEquations:
    """AᵀA and AᵀB, summed over chunks of rows of A, which has `columns`, and of B."""

    def __init__(self, columns: int) -> None:
        self.size = math.gcd(columns, tiling().tile)
        self.side = columns // self.size
        needed = 2.2 * memory.triangle_bytes(columns, self.size)
        memory.require(needed, f"Solving for {columns:,} weights", "Free some memory.")
        self._pairs = [(i, j) for i in range(self.side) for j in range(i + 1)]
        self._gram = {pair: _zeros(self.size) for pair in self._pairs}
        self.moments: Any = 0.0

    def add(self, blocks: list[jax.Array], targets: np.ndarray) -> None:
        """Blocks of rows of A in float32, and the same rows of B, shape (rows, k)."""
        tiles, moments = _tiles_and_moments(blocks, targets.astype(np.float32), self.side)

        def add_to(pair: tuple[int, int]) -> None:
            tile = _add_product(self._gram[pair], tiles[pair[0]], tiles[pair[1]])
            self._gram[pair] = tile.block_until_ready() if tile_workers() > 1 else tile

        list(in_parallel(add_to, self._pairs, tile_workers()))
        self.moments += np.asarray(moments, float)

    def factor(self, ridges: np.ndarray, *, mixed: bool) -> Factor:
        """Of AᵀA + diag(ridges). If `mixed`, all but its first column of tiles is in float32."""
        parts = np.split(ridges, self.side)
        for damping in _DAMPINGS:

            def tile(i: int, j: int, damping: float = damping) -> jax.Array:
                return _with_ridge(self._gram[i, j], parts[i] * (i == j), damping * (i == j))

            if factor := factorise(tile, [0] * self.side, float32_shift=0.0 if mixed else None):
                return factor
        raise ValueError("The fit broke down in rounding. Check the labels and the geometries.")


def solved(factor: Factor, vectors: np.ndarray) -> np.ndarray:
    """The factor's matrix, inverted, times vectors of shape (columns, k)."""
    parts = jax.device_put([it.T.copy() for it in np.split(vectors, len(factor.rows))])
    return np.hstack(jax.device_get(factor.solve(parts))).T


def leverages(factor: Factor, chunks: list[list[jax.Array]], rows: np.ndarray) -> np.ndarray:
    """A·(AᵀA + ridge)⁻¹·Aᵀ among some `rows` of chunks of blocks."""
    whitened = [factor.whiten(_by_columns(blocks, len(factor.rows))) for blocks in chunks]
    own = np.split(np.isin(np.arange(len(chunks) * len(whitened[0][0])), rows), len(chunks))
    pairs = list(zip(whitened, own, strict=True))
    return np.block([[np.asarray(_inner(a, b))[np.ix_(i, j)] for b, j in pairs] for a, i in pairs])


@partial(compiled, static_argnums=2)
def _tiles_and_moments(blocks: list[jax.Array], targets: Any, side: int) -> tuple[Any, jax.Array]:
    turned = jnp.vstack(blocks).T
    return jnp.split(turned, side), matmul(turned, targets)


@partial(compiled, static_argnums=1)
def _by_columns(blocks: list[jax.Array], side: int) -> list[jax.Array]:
    return jnp.split(jnp.vstack(blocks).astype(np.float64), side, axis=1)


@compiled
def _inner(left: list[jax.Array], right: list[jax.Array]) -> jax.Array:
    return matmul(jnp.hstack(left), jnp.hstack(right).T)


@partial(compiled, donate_argnums=0)
def _add_product(tile: jax.Array, left: jax.Array, right: jax.Array) -> jax.Array:
    return tile + matmul(left, right.T)


@compiled
def _with_ridge(tile: jax.Array, ridges: Any, damping: float) -> jax.Array:
    return tile + jnp.diag(ridges + damping * jnp.diag(tile))


@partial(compiled, static_argnums=0)
def _zeros(size: int) -> jax.Array:
    return jnp.zeros((size, size))
