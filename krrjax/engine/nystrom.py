"""A preconditioner from a randomly pivoted partial Cholesky factorisation, K ≈ F·Fᵀ.

Pivots are drawn in proportion to the diagonal that F does not yet explain (Chen, Epperly, Tropp
and Webber 2022). Each tile of rows of F lives on one device.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from krrjax.engine.cholesky import Factor, Vectors, factorise, subtract_outer
from krrjax.engine.features import NOWHERE, Features, pad_rows
from krrjax.engine.runtime import compiled, matmul
from krrjax.engine.system import System
from krrjax.support.events import Listener, Pivoted

PIVOTS_AT_ONCE = 256


class Nystrom:
    """(F·Fᵀ + μI)⁻¹, for vectors in a `shape` (λ, 2, t): on all rows, then the `leading` ones."""

    def __init__(
        self,
        system: System,
        features: Features,
        rank: int,
        leading: np.ndarray,
        shape: tuple[int, ...],
        report: Listener,
    ) -> None:
        self.system, self.owned = system, list(system.devices.deal(range(system.side)))
        blocks: dict[int, list[jax.Array]] = {i: [] for _, i in self.owned}
        unexplained, random = system.padded(np.ones(len(features))), np.random.default_rng(0)
        width = min(PIVOTS_AT_ONCE, system.size)
        rounds = max(1, rank // width)
        for done in range(rounds):
            if unexplained.sum() < 1e-11 * len(features):
                break
            count = min(width, int(np.count_nonzero(unexplained)))
            chances = unexplained / unexplained.sum()
            pivots = random.choice(len(chances), count, replace=False, p=chances)
            explained = self._extend(blocks, features, pivots, width, done)
            unexplained, self.rank = np.maximum(unexplained - explained, 0), (done + 1) * width
            report(Pivoted(1 / rounds))
        self.rows = {i: jnp.hstack(blocks.pop(i)) for _, i in self.owned}
        # What F leaves out acts like more ridge; counting it saves iterations.
        self.ridge = system.lam + unexplained.sum() / len(features) + 1e-12 * len(features) ** 0.5
        self.cores = [self._core(mask) for mask in (np.ones_like(leading), leading)]
        self.on_all_rows = jax.device_put(np.indices(shape)[1].reshape(-1, 1) == 0)

    def __call__(self, vectors: Vectors) -> jax.Array:
        """By Woodbury's identity, which needs only the small matrices Fᵀ·F + μI."""
        devices, count = self.system.devices, vectors[0].shape[0]
        parts = devices.copies(vectors)
        projected = self._total(
            (count, self.rank),
            lambda total, device, i: _add_product(total, parts[device][i], self.rows[i]),
        )
        solved = (core.solve([projected])[0] for core in self.cores)
        inner = devices.copies(jnp.where(self.on_all_rows, *solved))
        return self._total(
            (count, self.system.side * self.system.size),
            lambda total, device, i: _put_remainder(
                total, i, parts[device][i], self.rows[i], inner[device], self.ridge
            ),
        )

    def _total(self, shape: tuple[int, ...], add: Callable[[Any, Any, int], Any]) -> jax.Array:
        """What `add(total, device, tile)` accumulates over all tiles, on all devices."""
        totals = {device: jnp.zeros(shape, device=device) for device in self.system.devices.local}
        for device, i in self.owned:
            totals[device] = add(totals[device], device, i)
        return self.system.devices.total(totals)

    def _core(self, mask: np.ndarray) -> Factor:
        masks = np.split(mask, self.system.side)
        gram = self._total(
            (self.rank, self.rank), lambda total, _, i: _add_gram(total, self.rows[i], masks[i])
        )
        if core := factorise(lambda i, j: _add_ridge(gram, self.ridge), [0]):
            return core
        raise self.system.failure()

    def _extend(
        self,
        blocks: dict[int, list[jax.Array]],
        features: Features,
        pivots: np.ndarray,
        width: int,
        done: int,
    ) -> np.ndarray:
        """Add `width` columns to F, and give the diagonal that they explain."""
        system, devices = self.system, self.system.devices
        homes, places = np.divmod(pad_rows(pivots + system.size, width), system.size)
        wanted = {i: np.where(homes == i + 1, places, NOWHERE) for i in blocks}

        def at_pivots(tile: Callable[[int], jax.Array]) -> jax.Array:
            return self._total(
                (width, width), lambda total, _, i: _add_rows(total, tile(i), wanted[i])
            )

        chosen = devices.copies(features.tile(system.order[pivots], width, system.kernel.p))
        earlier = devices.copies([at_pivots(lambda i, k=k: blocks[i][k]) for k in range(done)])  # type: ignore[misc]
        columns = {}
        for device, i in self.owned:
            with jax.default_device(device):
                tile = system.kernel.tile(system.copies[device][i], chosen[device])
            columns[i] = subtract_outer(tile, blocks[i], earlier[device])
        whitening = devices.copies(_whitening(at_pivots(columns.__getitem__)))
        explained = {device: np.zeros((system.side, system.size)) for device in devices.local}
        for device, i in self.owned:
            block, explained[device][i] = _whitened(columns.pop(i), whitening[device])
            blocks[i].append(block)
        return np.ravel(devices.total(explained))


@compiled
def _whitening(square: jax.Array) -> jax.Array:
    values, vectors = jnp.linalg.eigh(square)
    # Pivots that repeat one another add nothing, and dividing by them would add noise.
    return vectors * jnp.where(values > 1e-12, jnp.maximum(values, 1e-12) ** -0.5, 0)


@compiled
def _whitened(columns: jax.Array, whitening: jax.Array) -> tuple[jax.Array, jax.Array]:
    block = matmul(columns, whitening)
    return block, jnp.square(block).sum(axis=1)


_in_place = partial(compiled, donate_argnums=0)


@_in_place
def _add_rows(total: jax.Array, tile: jax.Array, rows: jax.Array) -> jax.Array:
    return total + tile.at[rows].get(mode="fill", fill_value=0)


@_in_place
def _add_product(total: jax.Array, left: jax.Array, right: jax.Array) -> jax.Array:
    return total + matmul(left, right)


@_in_place
def _add_gram(total: jax.Array, rows: jax.Array, mask: jax.Array) -> jax.Array:
    return total + matmul(rows.T * mask[None, :], rows)


@_in_place
def _add_ridge(square: jax.Array, ridge: float) -> jax.Array:
    return square + ridge * jnp.eye(len(square))


@_in_place
def _put_remainder(
    total: jax.Array, i: int, part: jax.Array, rows: jax.Array, inner: jax.Array, ridge: float
) -> jax.Array:
    remainder = (part - matmul(rows, inner.T).T) / ridge
    return jax.lax.dynamic_update_slice_in_dim(total, remainder, i * len(rows), axis=1)
