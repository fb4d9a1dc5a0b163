"""A Cholesky factor that holds its lower tiles only, and what can be solved with it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial

import chex
import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.linalg import solve_triangular

from krrjax.engine import memory
from krrjax.engine.distances import outer_sum
from krrjax.engine.runtime import compiled, in_parallel, matmul, tile_workers, tiling

# k vectors, cut where the tiles are: one array of shape (k, size) for each row of tiles.
Vectors = list[jax.Array]


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Factor:
    """L, where L·Lᵀ is a positive definite matrix M.

    Attributes:
        rows: Each row of tiles, ending on the diagonal. Tiles missing at its start are zero.
        inverted: Whether each diagonal tile is stored as its inverse, transposed.
    """

    rows: list[list[jax.Array]]
    inverted: bool = field(default=False, metadata={"static": True})

    def whiten(self, vectors: Vectors) -> Vectors:
        """L⁻¹ on each vector: forward substitution."""
        found: Vectors = []
        for row, values in zip(self.rows, vectors, strict=True):
            for tile, known in zip(row[-2::-1], found[::-1], strict=False):
                values = _subtract_product(values, tile, known, False)
            found.append(_solve_tile(row[-1], values, False, self.inverted))
        return found

    def back_substitute(self, vectors: Vectors) -> Vectors:
        """L⁻ᵀ on each vector."""
        found = list(vectors)
        for i, row in reversed(list(enumerate(self.rows))):
            found[i] = _solve_tile(row[-1], found[i], True, self.inverted)
            for j, tile in enumerate(row[:-1], i + 1 - len(row)):
                found[j] = _subtract_product(found[j], tile, found[i], True)
        return found

    def solve(self, vectors: Vectors) -> Vectors:
        """M⁻¹ on each vector."""
        return self.back_substitute(self.whiten(vectors))

    def trailing(self, count: int) -> "Factor":
        """The last `count` rows and columns of tiles. Its M⁻¹ is that corner of the whole M⁻¹."""
        return Factor([row[-1 - i :] for i, row in enumerate(self.rows[-count:])], self.inverted)

    def for_many_solves(self) -> "Factor":
        """A factor that solves by products alone: much faster on a card, a little less exact."""
        return Factor([[*row[:-1], _inverse_transpose(row[-1])] for row in self.rows], True)

    def held_out(self, groups: np.ndarray) -> "Factor | None":
        """The factor of the blocks of A = M⁻¹ that lie within groups, or None if rounding wins.

        When group I is left out of a fit with weights α, its residuals are (A_II)⁻¹α_I: so
        `solve` then gives those of all groups at once. `groups` numbers every row, or has −1.
        """
        labels = np.split(groups.astype(np.int32), len(self.rows))
        sets = [set(part[part >= 0].tolist()) for part in labels]
        starts = [next((j for j in range(i) if own & sets[j]), i) for i, own in enumerate(sets)]
        strips: dict[int, list[jax.Array]] = {}
        blocks = {}
        made = in_parallel(self._inverse_strip, range(len(labels)), tile_workers())
        for i, strips[i] in enumerate(made):
            for j in range(starts[i], i + 1):
                tile = subtract_outer(_zeros(len(labels[i])), strips[i], strips[j][i - j :])
                blocks[i, j] = _within_groups(tile, labels[i], labels[j], i == j)
            for j in range(min(strips), min(starts[i + 1 :], default=0)):
                del strips[j]
        return factorise(lambda i, j: blocks.pop((i, j)), starts)

    def _inverse_strip(self, i: int) -> list[jax.Array]:
        """Row i of U = L⁻ᵀ, from the diagonal on. M⁻¹ is U·Uᵀ."""
        strip = [_inverse_transpose(self.rows[i][-1])]
        for row in self.rows[i + 1 :]:
            tile = subtract_outer(_zeros(row[-1].shape[0]), strip, row[i:-1])
            strip.append(_divide(tile, row[-1]))
        return strip


def factorise(
    make_tile: Callable[[int, int], jax.Array],
    starts: Sequence[int],
    finished_column: Callable[[int], None] = lambda j: None,
    float32_shift: float | None = None,
) -> Factor | None:
    """The factor of the matrix with these tiles, or None if it is not positive definite.

    Row i of tiles is zero before column `starts[i]`. With a `float32_shift`, the first column is
    eliminated in float64 and the rest is factored in float32, with that added to its diagonal. A
    kernel's few huge eigenvalues leave with the first column, so rounding errs relative to the
    far smaller entries that remain.
    """
    rows: list[list[jax.Array]] = [[] for _ in starts]

    def schur_complement(i: int, j: int) -> jax.Array:
        first = max(starts[i], starts[j])
        tile = make_tile(i, j)
        left, right = rows[i][first - starts[i] :], rows[j][first - starts[j] : j - starts[j]]
        if float32_shift is not None and j:
            tile = subtract_outer(tile, [left.pop(0)], [right.pop(0)])
            tile = _to_float32(tile, float32_shift * (i == j))
        return subtract_outer(tile, left, right)

    def below_diagonal(i: int, j: int) -> None:
        tile = _divide(schur_complement(i, j), rows[j][-1])
        rows[i].append(tile.block_until_ready() if workers > 1 else tile)

    workers = tile_workers()
    for j in range(len(starts)):
        diagonal, definite = _factor_tile(schur_complement(j, j))
        if not definite:
            return None
        rows[j].append(diagonal)
        below = [i for i in range(j + 1, len(starts)) if starts[i] <= j]
        list(in_parallel(partial(below_diagonal, j=j), below, workers))
        # Float64 tiles that passed through leave holes, which would add a third to the memory.
        size = len(diagonal)
        large = memory.triangle_bytes(len(starts) * size, size, 4) > memory.LARGE_BYTES
        if float32_shift is not None and large:
            memory.give_back()
        finished_column(j)
    return Factor(rows)


def subtract_outer(tile: jax.Array, left: list[jax.Array], right: list[jax.Array]) -> jax.Array:
    """tile − Σ left·rightᵀ, in place."""
    step = tiling().products
    for start in range(0, len(left), step):
        tile = _subtract_outer(tile, left[start : start + step], right[start : start + step])
    return tile


@partial(compiled, donate_argnums=0)
def _subtract_outer(tile: jax.Array, left: list[jax.Array], right: list[jax.Array]) -> jax.Array:
    # With the sign on the product, cuBLAS accumulates straight into the tile.
    return tile + -1 * sum(matmul(a, b.T) for a, b in zip(left, right, strict=True))


@partial(compiled, donate_argnums=0)
def _factor_tile(tile: jax.Array) -> tuple[jax.Array, jax.Array]:
    lower = jnp.linalg.cholesky(tile)
    # A failure is silent, and a pivot that is only rounding error is no better than one.
    floor = 4 * np.finfo(np.float64).eps * jnp.minimum(jnp.diagonal(tile), 1).max()
    return lower, (jnp.diagonal(lower) ** 2 > floor).all()


@partial(compiled, donate_argnums=0)
def _divide(tile: jax.Array, lower: jax.Array) -> jax.Array:
    """tile·lower⁻ᵀ. Halving twice turns three quarters of the work into matrix products."""

    def divide(tile: jax.Array, lower: jax.Array, halvings: int) -> jax.Array:
        if not halvings or len(lower) < 200:
            return solve_triangular(lower, tile.T, lower=True).T
        half = len(lower) // 2
        left = divide(tile[:, :half], lower[:half, :half], halvings - 1)
        rest = tile[:, half:] - matmul(left, lower[half:, :half].T)
        return jnp.hstack([left, divide(rest, lower[half:, half:], halvings - 1)])

    return divide(tile, lower.astype(tile.dtype), 2)


def _zeros(size: int) -> jax.Array:
    return outer_sum(np.zeros(size), np.zeros(size))


def _inverse_transpose(lower: jax.Array) -> jax.Array:
    nobody = np.full(lower.shape[0], -1, np.int32)
    return _divide(_within_groups(_zeros(len(nobody)), nobody, nobody, True), lower)


@partial(compiled, donate_argnums=0)
def _within_groups(negated: jax.Array, left: jax.Array, right: jax.Array, same: bool) -> jax.Array:
    """−`negated` where two rows share a group, and the identity matrix elsewhere."""
    together = (left[:, None] == right[None, :]) & (left[:, None] >= 0)
    return jnp.where(together, -negated, jnp.eye(len(left)) * same)


@compiled
def _to_float32(tile: jax.Array, shift: float) -> jax.Array:
    return (tile + shift * jnp.eye(len(tile))).astype(jnp.float32)


@partial(compiled, static_argnums=3)
def _subtract_product(
    values: jax.Array, tile: jax.Array, known: jax.Array, transposed: bool
) -> jax.Array:
    chex.assert_equal_shape([values, known])
    known = known.astype(tile.dtype)
    return values - (matmul(known, tile) if transposed else matmul(tile, known.T).T)


@partial(compiled, static_argnums=(2, 3))
def _solve_tile(tile: jax.Array, values: jax.Array, transposed: bool, inverted: bool) -> jax.Array:
    if inverted:
        return matmul(tile, values.T).T if transposed else matmul(values, tile)
    # LAPACK reads by columns, so as an upper triangle the tile needs no copy.
    return solve_triangular(tile.astype(values.dtype).T, values.T, trans=int(not transposed)).T
