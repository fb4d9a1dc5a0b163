"""A solved model: its mean Σ αᵢ·k(x, xᵢ) and its variance, streamed over tiles."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from krrjax.engine import memory
from krrjax.engine.cholesky import Factor, subtract_outer
from krrjax.engine.devices import Devices
from krrjax.engine.direct import true_residual
from krrjax.engine.features import Features, Tile, in_steps, pad_rows
from krrjax.engine.kernels import Kernel
from krrjax.engine.runtime import compiled, float64, in_parallel, matmul, on_cpu, tile_rows
from krrjax.engine.system import System
from krrjax.support.progress import progress


@dataclass(frozen=True, eq=False)
class Posterior:
    """The training `tiles` stay on the device between predictions. `weights` has shape (n, t)."""

    kernel: Kernel
    lam: float
    tiles: list[Tile]
    weights: np.ndarray
    _copies: dict[Any, Any] = field(default_factory=dict, init=False, repr=False)

    def mean(self, queries: Features) -> np.ndarray:
        """Shape (q, t)."""
        return self.mean_and_similarity(queries)[0]

    @float64()
    def mean_and_similarity(
        self, queries: Features, advance: Callable[[float], None] = lambda amount: None
    ) -> tuple[np.ndarray, np.ndarray]:
        """The mean, and each query's greatest kernel value with a training row, shape (q,)."""
        devices, columns = Devices(), self.weights.shape[1] + 1
        size = self._query_size(queries)
        if jax.process_count() > 1:
            ends = queries.tile(np.array([0, len(queries) - 1]), size, self.kernel.p)
            devices.require_same([len(queries), *np.asarray(ends.norms)[:2]], "queries")
        if not self._copies.keys() >= set(devices.local):
            weights = [pad_rows(self.weights[tile.rows], tile.size) for tile in self.tiles]
            self._copies.update(devices.copies((self.tiles, jax.device_put(weights))))
        results = {device: np.zeros((len(queries), columns)) for device in devices.local}

        def predict(job: tuple[Any, np.ndarray]) -> int:
            device, rows = job
            with jax.default_device(device):
                tile = queries.tile(rows, size, self.kernel.p)
                sums = jax.device_put(np.zeros((size, columns)))
                for other, part in zip(*self._copies[device], strict=True):
                    sums = _add_tile(sums, self.kernel.tile(tile, other), part)
            results[device][rows] = np.asarray(sums)[: len(rows)]
            return len(rows)

        # While one tile is multiplied, the host prepares the next.
        jobs = devices.deal(in_steps(queries.packed_rows(size), size))
        for done in in_parallel(predict, jobs, len(devices.local) + 1 + on_cpu()):
            advance(done * jax.process_count())
        total = np.asarray(devices.total(results))
        return total[:, :-1], total[:, -1]

    @float64()
    def factor(self) -> Factor:
        """The Cholesky factor of K + λI. A posterior does not keep it, for its size."""
        system = System(self.tiles, self.kernel, self.lam)
        needed = memory.triangle_bytes(len(self.weights), system.size)
        memory.require(needed, f"The factor of {len(self.weights):,} rows", "Use fewer rows.")
        if factor := system.factor():
            return factor
        raise system.failure()

    @float64()
    def variance(self, queries: Features, factor: Factor | None = None) -> np.ndarray:
        """k(x, x) − kᵀ(K + λI)⁻¹k, shape (q,). Pass `factor()` to use it more than once."""
        factor, size = factor or self.factor(), self._query_size(queries)
        found = np.empty(len(queries))
        for rows in in_steps(queries.packed_rows(size), size):
            tile = queries.tile(rows, size, self.kernel.p)
            whitened = factor.whiten([self.kernel.tile(tile, other) for other in self.tiles])
            explained = sum(jnp.square(part).sum(axis=1) for part in whitened)
            found[rows] = np.asarray(self.kernel.diagonal(tile) - explained)[: len(rows)]
        return np.maximum(found, 0)

    @float64()
    def covariance(self, queries: Features) -> np.ndarray:
        """The posterior's, shape (q, q). Its diagonal is `variance`."""
        factor, size, found = (
            self.factor(),
            self._query_size(queries),
            np.empty((len(queries),) * 2),
        )
        made = []
        for rows in in_steps(queries.packed_rows(size), size):
            tile = queries.tile(rows, size, self.kernel.p)
            made.append(
                (rows, tile, factor.whiten([self.kernel.tile(tile, it) for it in self.tiles]))
            )
            for others, other, whitened in made:
                left = subtract_outer(self.kernel.tile(tile, other), made[-1][2], whitened)
                part = np.asarray(left)[: len(rows), : len(others)]
                found[np.ix_(rows, others)], found[np.ix_(others, rows)] = part, part.T
        return found

    @float64()
    def residual(self, targets: np.ndarray) -> float:
        """The largest ‖y − (K + λI)α‖ / ‖y‖ over the columns of y, from one pass over K."""
        system = System(self.tiles, self.kernel, self.lam)
        vectors = system.padded(targets), system.padded(self.weights[:, : targets.shape[1]])
        with progress("Checking the residual", 1) as advance:
            return true_residual(system, *vectors, lambda event: advance(event.share))

    def _query_size(self, queries: Features) -> int:
        """The training tiles' size, whose programs are compiled, unless it is mostly padding."""
        size = self.tiles[0].size
        return size if size <= 2 * len(queries) <= 64 * size else tile_rows(len(queries))

    def __reduce__(self) -> tuple[Any, ...]:
        # Copied as they are, JAX arrays would come back in float32.
        tiles = [(tile.rows, *jax.device_get(tile[1:])) for tile in self.tiles]
        return _from_host, (self.kernel, self.lam, tiles, self.weights)


@float64()
def _from_host(kernel: Kernel, lam: float, tiles: list[Any], weights: np.ndarray) -> Posterior:
    tiles = [Tile(rows, *jax.device_put(arrays)) for rows, *arrays in tiles]
    return Posterior(kernel, lam, tiles, weights)


@compiled
def _add_tile(sums: jax.Array, tile: jax.Array, weights: jax.Array) -> jax.Array:
    nearest = jnp.maximum(sums[:, -1], tile.max(axis=1))
    return jnp.column_stack([sums[:, :-1] + matmul(tile, weights), nearest])
