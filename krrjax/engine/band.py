"""Solve (K + λI)α = y for many λ from one reduction of K.

Householder reflections give K = Q·B·Qᵀ with B block tridiagonal. That costs as much as four
Cholesky factorisations and is all matrix products, unlike an eigendecomposition. Then
K + λI = Q·(B + λI)·Qᵀ, so each λ needs only a banded factorisation.
"""

import threading
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.scipy.linalg import solve_triangular

from krrjax.engine.runtime import matmul

Result = TypeVar("Result")

_BATCHED_LAPACK = threading.Lock()


class Panel(NamedTuple):
    """One step of the reduction of an m × m matrix, for a band of b.

    Attributes:
        diagonal: A diagonal block of B, shape (b, b).
        coupling: The block of B to its right, shape (b, b).
        vectors: The Householder vectors V, as rows of shape (b, m).
        mixer: T in the step's reflection I − Vᵀ·T·V, shape (b, b).
    """

    diagonal: jax.Array
    coupling: jax.Array
    vectors: jax.Array
    mixer: jax.Array


def reduce_to_band(strips: list[jax.Array], band: int, first_row: int) -> dict[int, Panel]:
    """Reduce a symmetric matrix, and give the panels by number.

    It consumes `strips`: equally high strips of rows, each from the diagonal to the right edge.
    Rows before `first_row` are padding, which belongs to an identity matrix and is skipped.
    """
    size, width = strips[0].shape
    square, empty = np.zeros((band, band)), np.zeros((band, width))
    panel, products = Panel(*jax.device_put((square, square, empty, square))), jnp.array(empty)
    panels = {}
    for number in range(first_row // band, width // band):
        top = len(strips) - width // size + number * band // size
        rows = _band_rows(strips[top], number * band % size, band, width)
        panel, update, products = next_panel(rows, panel, products, number * band)
        panels[number] = panel
        if (number + 1) * band % size == 0:
            del strips[: top + 1]
            top = 0
            products.block_until_ready()
        for index in range(top, len(strips)):
            strips[index], products = update_strip(strips[index], products, update)
    return panels


class _Update(NamedTuple):
    """The last step's update, A − left·right, and the vectors of the next step."""

    left: jax.Array
    right: jax.Array
    vectors: jax.Array


@partial(jax.jit, static_argnums=(2, 3))
def _band_rows(strip: jax.Array, start: int, band: int, width: int) -> jax.Array:
    rows = lax.dynamic_slice_in_dim(strip, start, band)
    return jnp.pad(rows, ((0, 0), (width - strip.shape[1], 0)))


@partial(jax.jit, donate_argnums=2)
def next_panel(
    rows: jax.Array, last: Panel, products: jax.Array, start: int
) -> tuple[Panel, _Update, jax.Array]:
    """Complete the last step's update from its `products` V·A, and factor the next rows."""
    band, width = rows.shape
    turned = matmul(last.mixer.T, products)
    overlap = matmul(matmul(turned, last.vectors.T), last.mixer)
    partner = turned - matmul(overlap, last.vectors) / 2
    left = jnp.concatenate([last.vectors, partner]).T
    right = jnp.concatenate([partner, last.vectors])

    rows -= matmul(lax.dynamic_slice_in_dim(left, start, band), right)
    # QR works from the first column, so the part past the diagonal block moves there and back.
    beyond = lax.dynamic_slice_in_dim(jnp.pad(rows, ((0, 0), (0, width))), start + band, width, 1)
    packed, scales = jnp.linalg.qr(beyond.T, mode="raw")
    vectors = jnp.triu(packed, 1) + jnp.eye(band, width)
    gram = jnp.eye(band) + scales[:, None] * jnp.triu(matmul(vectors, vectors.T), 1)
    mixer = solve_triangular(gram, jnp.diag(scales), unit_diagonal=True)
    vectors = jnp.pad(vectors, ((0, 0), (width, 0)))
    vectors = lax.dynamic_slice_in_dim(vectors, width - start - band, width, 1)
    diagonal = lax.dynamic_slice_in_dim(rows, start, band, 1)
    panel = Panel(diagonal, jnp.tril(packed[:, :band]), vectors, mixer)
    return panel, _Update(left, right, vectors), jnp.zeros_like(products)


@partial(jax.jit, donate_argnums=(0, 1))
def update_strip(
    strip: jax.Array, products: jax.Array, update: _Update
) -> tuple[jax.Array, jax.Array]:
    """Apply the last step to a strip and, while it is in the cache, add its share of V·A."""
    size, length = strip.shape
    start = products.shape[1] - length
    own = slice(start, start + size)
    strip -= matmul(update.left[own], update.right[:, start:])
    share = matmul(update.vectors[:, own], strip)
    if length > size:
        # The strip's mirror image, less the diagonal tile. Zeros are cheaper than a copy of it.
        beyond = jnp.pad(update.vectors[:, own.stop :], ((0, 0), (size, 0)))
        share += jnp.pad(matmul(strip, beyond.T).T, ((0, 0), (0, length - size)))
    return strip, products + jnp.pad(share, ((0, 0), (start, 0)))


@partial(jax.jit, static_argnums=3)
def _reflect(rows: jax.Array, vectors: jax.Array, mixer: jax.Array, back: bool) -> jax.Array:
    return rows - matmul(matmul(matmul(rows, vectors.T), mixer.T if back else mixer), vectors)


def to_band_basis(panels: dict[int, Panel], rows: jax.Array) -> jax.Array:
    """Qᵀx for each row x of `rows`, shape (k, m)."""
    for panel in panels.values():
        rows = _reflect(rows, panel.vectors, panel.mixer, False)
    return rows


def from_band_basis(panels: dict[int, Panel], rows: jax.Array) -> jax.Array:
    """Qz for each row z of `rows`, shape (k, m)."""
    for panel in reversed(panels.values()):
        rows = _reflect(rows, panel.vectors, panel.mixer, True)
    return rows


class Band(NamedTuple):
    """The blocks of B, each of shape (m / b, b, b)."""

    diagonals: jax.Array
    couplings: jax.Array


def band_of(panels: dict[int, Panel]) -> Band:
    band = len(next(iter(panels.values())).mixer)
    skipped = [(jnp.eye(band), jnp.zeros((band, band)))] * min(panels)
    return _stack(skipped + [(panel.diagonal, panel.coupling) for panel in panels.values()])


@jax.jit
def _stack(blocks: list[tuple[jax.Array, jax.Array]]) -> Band:
    return Band(*(jnp.stack(column) for column in zip(*blocks, strict=True)))


def alone(vmapped: Callable[..., Result], *arguments: Any) -> Result:
    """Run one of the functions below to its end, while no other thread runs one.

    A batched LAPACK call holds one of XLA's threads while it waits for others, so as many calls
    as there are cores would wait for ever.
    """
    jax.block_until_ready(arguments)
    with _BATCHED_LAPACK:
        return jax.block_until_ready(vmapped(*arguments))


@jax.jit
@partial(jax.vmap, in_axes=(None, 0))
def factor_shifts(band: Band, lam: jax.Array) -> Band:
    """The Cholesky factor of B + λI for each λ; NaN where that is not positive definite.

    Block p of the result's `couplings` is the transpose of the factor's block (p + 1, p).
    """

    def step(carried: jax.Array, blocks: Band) -> tuple[jax.Array, Band]:
        shifted = blocks.diagonals + lam * jnp.eye(len(carried)) - matmul(carried.T, carried)
        factor = jnp.linalg.cholesky(shifted)
        carried = solve_triangular(factor, blocks.couplings, lower=True)
        return carried, Band(factor, carried)

    return lax.scan(step, jnp.zeros_like(band.diagonals[0]), band)[1]


def _forward(factor: Band, rows: jax.Array) -> jax.Array:
    def step(pending: jax.Array, item: tuple[Band, jax.Array]) -> tuple[jax.Array, jax.Array]:
        blocks, values = item
        solved = solve_triangular(blocks.diagonals, values - pending, lower=True)
        return matmul(blocks.couplings.T, solved), solved

    columns = rows.T.reshape(*factor.diagonals.shape[:2], len(rows))
    return lax.scan(step, jnp.zeros_like(columns[0]), (factor, columns))[1]


@jax.jit
@partial(jax.vmap, in_axes=(0, None))
def solve_shifts(factor: Band, rows: jax.Array) -> jax.Array:
    """(B + λI)⁻¹x for each λ and each row x of `rows`: shape (λ, k, m)."""

    def step(later: jax.Array, item: tuple[Band, jax.Array]) -> tuple[jax.Array, jax.Array]:
        blocks, values = item
        values -= matmul(blocks.couplings, later)
        solved = solve_triangular(blocks.diagonals, values, lower=True, trans="T")
        return solved, solved

    halfway = _forward(factor, rows)
    solved = lax.scan(step, jnp.zeros_like(halfway[0]), (factor, halfway), reverse=True)[1]
    return solved.reshape(-1, len(rows)).T


@jax.jit
@partial(jax.vmap, in_axes=(0, None))
def quadratic_forms(factor: Band, rows: jax.Array) -> jax.Array:
    """xᵀ(B + λI)⁻¹x for each λ and each row x of `rows`: shape (λ, k)."""
    return (_forward(factor, rows) ** 2).sum(axis=(0, 1))
