"""Exact cross-validation over a grid of σ and λ, from one matrix of distances."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from krrjax.engine import band as banded
from krrjax.engine import memory
from krrjax.engine.features import in_steps, pad_rows
from krrjax.engine.runtime import float64, in_parallel, matmul, tile_workers, tiling

# Training and test rows.
Fold = tuple[np.ndarray, np.ndarray]


class _Layout(NamedTuple):
    """A fold's rows by tile. Padding is −1, and comes first so that it is never reduced."""

    rows: np.ndarray
    band: int
    padding: int

    @classmethod
    def of(cls, rows: np.ndarray, longest: int) -> "_Layout":
        size, band = _tile_and_band(longest)
        padding = -(-longest // size) * size - len(rows)
        return cls(np.concatenate([np.full(padding, -1), rows]).reshape(-1, size), band, padding)

    def spread(self, values: np.ndarray) -> jax.Array:
        """Values of shape (rows, k) as k padded rows."""
        return jnp.asarray(np.pad(values.T, ((0, 0), (self.padding, 0))))


def search_bytes(count: int, folds: Sequence[Fold] | None) -> int:
    """What `cross_validate` needs on the device, beyond the distances."""
    longest = _longest(count, folds)
    size, band = _tile_and_band(longest)
    side = -(-longest // size) * size
    return 8 * (side * side + 12 * side * max(size, band)) + memory.triangle_bytes(side, size) // 4


@float64()
def cross_validate(
    distances: np.ndarray | jax.Array,
    targets: np.ndarray,
    folds: Sequence[Fold] | None,
    rates: Sequence[float],
    lams: np.ndarray,
    center: bool,
    advance: Callable[[float], None] = lambda amount: None,
) -> np.ndarray:
    """The held-out mean absolute error of each cell, averaged over targets and then folds.

    Args:
        distances: Shape (n, n); the kernel is exp(−rate · distance).
        targets: Shape (n, t).
        folds: The splits, or None for leave-one-out.
        rates: One `Kernel.rate` for each σ.
        lams: The values of λ.
        center: Whether each fold subtracts the mean of its training targets.
        advance: Called with the share of a rate that has just been finished.

    Returns:
        Shape (rates, lams). A cell whose matrix is not positive definite is infinite.
    """
    on_device = jax.device_put(distances)
    splits: Sequence[Fold | None] = [None] if folds is None else folds
    longest = _longest(len(targets), folds)

    def run(job: tuple[float, Fold | None]) -> np.ndarray:
        rate, fold = job
        if fold is None:
            return _leave_one_out(on_device, targets, rate, lams, center)
        return _one_fold(on_device, targets, fold, longest, rate, lams, center)

    workers = int(min(memory.free_bytes() / search_bytes(len(targets), folds), tile_workers()))
    errors = []
    for found in in_parallel(run, itertools.product(rates, splits), workers):
        errors.append(found)
        advance(1 / len(splits))
    table = np.reshape(errors, (len(rates), len(splits), len(lams))).mean(axis=1)
    return np.where(np.isfinite(table), table, np.inf)


def _longest(count: int, folds: Sequence[Fold] | None) -> int:
    return count if folds is None else max(len(train) for train, _ in folds)


def _one_fold(
    distances: jax.Array,
    targets: np.ndarray,
    fold: Fold,
    longest: int,
    rate: float,
    lams: np.ndarray,
    center: bool,
) -> np.ndarray:
    train, test = fold
    layout = _Layout.of(train, longest)
    offset = targets[train].mean(axis=0) * center
    panels, sides = _reduce(distances, layout, rate), layout.spread(targets[train] - offset)
    weights = _solve(panels, _factors(panels, lams), sides, len(lams))
    predicted = _predict(distances, layout, test, rate, weights)[:, : len(lams) * len(sides)]
    predicted = predicted.reshape(len(test), len(lams), -1)
    return np.abs(predicted + offset - targets[test, None]).mean(axis=(0, 2))


def _leave_one_out(
    distances: jax.Array, targets: np.ndarray, rate: float, lams: np.ndarray, center: bool
) -> np.ndarray:
    """With A = (K + λI)⁻¹, row i's held-out residual is (Ay)ᵢ / Aᵢᵢ."""
    count = len(targets)
    layout = _Layout.of(np.arange(count), count)
    panels = _reduce(distances, layout, rate)
    targets = targets - targets.mean(axis=0) * center
    sides = np.column_stack([targets, np.ones(count)])
    factors = list(_factors(panels, lams))
    weights = np.asarray(_solve(panels, factors, layout.spread(sides), len(lams)))
    weights = weights[: len(lams) * sides.shape[1], layout.padding :].reshape(len(lams), -1, count)
    size = layout.rows.shape[1]
    diagonal = []
    for start in range(0, layout.rows.size, size):
        basis = banded.to_band_basis(panels, jnp.asarray(np.eye(size, layout.rows.size, start)))
        diagonal.append(
            np.vstack([banded.alone(banded.quadratic_forms, factor, basis) for factor in factors])
        )
    residuals = weights / np.hstack(diagonal)[: len(lams), None, layout.padding :]
    # Leaving a row out moves the mean of the others, and the last side tells what that does.
    shifts = -targets.T / (count - 1) * center
    return np.abs(residuals[:, :-1] - shifts * residuals[:, -1:]).mean(axis=(1, 2))


def _tile_and_band(count: int) -> tuple[int, int]:
    size, band = tiling().search_tile, tiling().band
    if count <= 192 < size:
        return 192, 32
    while size >= 1024 and count < 4 * size:
        size, band = size // 2, min(band, size // 8)
    return size, band


@jax.jit
def _kernel_strip(
    distances: jax.Array, rows: jax.Array, columns: jax.Array, rate: float
) -> jax.Array:
    values = jnp.exp(-rate * distances[rows[:, None], columns[None, :]])
    real = (rows[:, None] >= 0) & (columns[None, :] >= 0)
    return jnp.where(real, values, jnp.eye(len(rows), len(columns)))


def _reduce(distances: jax.Array, layout: _Layout, rate: float) -> dict[int, banded.Panel]:
    strips = [
        _kernel_strip(distances, rows, layout.rows[index:].ravel(), rate)
        for index, rows in enumerate(layout.rows)
    ]
    return banded.reduce_to_band(strips, layout.band, layout.padding)


def _factors(panels: dict[int, banded.Panel], lams: np.ndarray) -> Iterator[banded.Band]:
    """Banded factors, vmapped over as many λ at once as pays and fits."""
    band = banded.band_of(panels)
    fitting = int(min(memory.free_bytes() / (8 * band.diagonals.nbytes), len(lams)))
    chunk = min(tiling().lam_chunk, max(1, fitting))
    for values in in_steps(lams, chunk):
        yield banded.alone(
            banded.factor_shifts, band, np.pad(values, (0, chunk - len(values)), mode="edge")
        )


def _solve(
    panels: dict[int, banded.Panel], factors: Iterable[banded.Band], sides: jax.Array, count: int
) -> jax.Array:
    """(K + λI)⁻¹ for `count` λ on each of k rows of `sides`: count · k rows, then rows of zeros."""
    turned = banded.to_band_basis(panels, sides)
    solved = np.concatenate([banded.alone(banded.solve_shifts, part, turned) for part in factors])
    rows = solved[:count].reshape(-1, sides.shape[1])
    # A multiple of 16 rows, so that few lengths of grid compile anew.
    padded = jnp.asarray(pad_rows(rows, -(-len(rows) // 16) * 16))
    return banded.from_band_basis(panels, padded)


def _predict(
    distances: jax.Array, layout: _Layout, test: np.ndarray, rate: float, weights: jax.Array
) -> np.ndarray:
    size = layout.rows.shape[1]
    parts = [
        _weighted_sums(distances, pad_rows(rows, size), layout.rows.ravel(), rate, weights)
        for rows in in_steps(test, size)
    ]
    return np.concatenate(parts)[: len(test)]


@jax.jit
def _weighted_sums(
    distances: jax.Array, rows: jax.Array, columns: jax.Array, rate: float, weights: jax.Array
) -> jax.Array:
    values = jnp.exp(-rate * distances[rows[:, None], columns[None, :]])
    return matmul(jnp.where(columns[None, :] >= 0, values, 0), weights.T)
