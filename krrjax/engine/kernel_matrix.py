"""Whole kernel and distance matrices, put together from tiles."""

from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import ArrayLike

from krrjax.engine import memory
from krrjax.engine.arrays import check_positive, finite_matrix
from krrjax.engine.distances import distance_tile
from krrjax.engine.features import Features, Tile, dense_centre, dense_features
from krrjax.engine.kernels import kernel_class
from krrjax.engine.runtime import compiled, float64, tile_rows
from krrjax.support.progress import progress

_ROWS_AT_ONCE = 8


def kernel_matrix(
    X: ArrayLike, Y: ArrayLike | None = None, *, kernel: str = "gaussian", sigma: float = 1.0
) -> np.ndarray:
    """K(X, X) from one triangle of tiles, or K(X, Y).

    Args:
        X: Features of shape (n, d).
        Y: Features of shape (m, d).
        kernel: "gaussian", exp(−‖x − y‖₂² / 2σ²), or "laplacian", exp(−‖x − y‖₁ / σ).
        sigma: The width σ, in the unit of the features.

    Returns:
        A float64 array of shape (n, n) or (n, m).
    """
    function = kernel_class(kernel)(check_positive("sigma", sigma))
    left = finite_matrix("X", X)
    right = left if Y is None else finite_matrix("Y", Y)
    if left.shape[1] != right.shape[1]:
        raise ValueError(f"X has {left.shape[1]} columns, but Y has {right.shape[1]}.")
    job = f"A kernel matrix of {len(left):,} × {len(right):,}"
    remedy = "KernelRidge fits and predicts without holding this matrix."
    tiles_bytes = 8 * (left.size + right.size) + (2 * len(left) ** 2 if Y is None else 0)
    memory.require(8 * len(left) * len(right) + tiles_bytes, job, remedy, on_host=True)
    memory.require(tiles_bytes, job, remedy)
    centre = dense_centre(right)
    with float64():
        rows = dense_features(left, centre).tiles(function.p)
        columns = rows if Y is None else dense_features(right, centre).tiles(function.p)
        return _assemble(rows, columns, function.tile)


@float64()
def distance_matrix(features: Features, p: int) -> np.ndarray:
    """All distances among n rows, shape (n, n): Σ|x − x′|ᵖ."""
    tiles = features.tiles(p)
    distances = _assemble(tiles, tiles, partial(distance_tile, p=p))
    np.fill_diagonal(distances, 0)
    return np.maximum(distances, 0, out=distances)


def distance_matrix_bytes(features: Features) -> int:
    """What `distance_matrix` needs on top of its result."""
    count = len(features)
    return features.tile_bytes(tile_rows(count)) + 2 * count**2


def _assemble(
    rows: list[Tile], columns: list[Tile], compute: Callable[[Tile, Tile], jax.Array]
) -> np.ndarray:
    """Fill a matrix strip by strip, in the callers' order of rows and columns."""
    place = np.argsort(np.concatenate([tile.rows for tile in columns]))
    matrix = np.empty((sum(len(tile.rows) for tile in rows), len(place)))
    symmetric = rows is columns
    mirrored: dict[tuple[int, int], jax.Array] = {}
    written: list[Future[None]] = []

    def write(indices: np.ndarray, tiles: list[jax.Array]) -> None:
        parts = [np.asarray(tile) for tile in tiles]
        # A few rows at a time, so that they are still in the cache when they are reordered.
        for start in range(0, len(indices), _ROWS_AT_ONCE):
            lines = np.hstack([part[start : start + _ROWS_AT_ONCE] for part in parts])
            for index, line in zip(indices[start : start + _ROWS_AT_ONCE], lines, strict=False):
                line.take(place, out=matrix[index], mode="clip")

    with progress("Kernel matrix", len(rows)) as advance, ThreadPoolExecutor(2) as writers:
        for i, left in enumerate(rows):
            strip = [mirrored.pop((i, j)) for j in range(i * symmetric)]
            strip += [compute(left, right) for right in columns[len(strip) :]]
            if symmetric:
                strip[i] = _symmetric(strip[i])
                mirrored |= {(j, i): _transpose(strip[j]) for j in range(i + 1, len(rows))}
            written.append(writers.submit(write, left.rows, strip))
            if len(written) > 2:
                written.pop(0).result()
            advance(1)
    for future in written:
        future.result()
    return matrix


_transpose = compiled(jnp.transpose)


@compiled
def _symmetric(tile: jax.Array) -> jax.Array:
    return (tile + tile.T) / 2
