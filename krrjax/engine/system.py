"""The matrix K + λI of a training set, whose tiles are made from features when needed."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from krrjax.engine.devices import Devices
from krrjax.engine.features import Tile, pad_rows
from krrjax.engine.kernels import Kernel
from krrjax.engine.runtime import matmul


class SolverError(ValueError):
    """The weights could not be found to the tolerance, so there is no model."""


class System:
    """K + λI in tiles. Vectors are rows in the tiles' order, padded: shape (k, side · size)."""

    def __init__(self, tiles: list[Tile], kernel: Kernel, lam: float, devices: Devices) -> None:
        self.tiles, self.kernel, self.lam, self.devices = tiles, kernel, lam, devices
        self.side, self.size = len(tiles), tiles[0].size
        self.order = np.concatenate([tile.rows for tile in tiles])
        self.copies = devices.copies(tiles)
        # Bytes of tiles that each device may keep between products.
        self.cache_room = 0.0
        self._cache: dict[Any, dict[tuple[int, int], jax.Array]] = {key: {} for key in self.copies}

    def tile(self, i: int, j: int) -> jax.Array:
        return self.kernel.tile(self.tiles[i], self.tiles[j], self.lam)

    def vectors(self, columns: np.ndarray) -> np.ndarray:
        """Columns in the caller's order, shape (n, k), as vectors."""
        return pad_rows(columns[self.order], self.side * self.size).T.copy()

    def columns(self, vectors: np.ndarray) -> np.ndarray:
        """The reverse of `vectors`."""
        return vectors.T[np.argsort(self.order)]

    def split(self, vectors: np.ndarray) -> list[np.ndarray]:
        return np.split(vectors, self.side, axis=-1)

    def times(
        self,
        vectors: np.ndarray,
        advance: Callable[[float], None] = lambda share: None,
        groups: np.ndarray | None = None,
    ) -> tuple[np.ndarray, np.ndarray]:
        """The product in float64, from one triangle that is dealt over the devices.

        With `groups` (a number for each padded row), the second result is each row's greatest
        kernel value with a row of another group.
        """
        local = self.devices.local
        inputs = {device: jax.device_put(self.split(vectors), device) for device in local}
        sums = {device: jax.device_put(self.split(0 * vectors), device) for device in local}
        nearest = {d: jax.device_put(self.split(np.zeros(vectors.shape[1])), d) for d in local}
        labels = None if groups is None else self.split(groups)
        pairs = [(i, j) for i in range(self.side) for j in range(i + 1)]
        mine = list(self.devices.deal(pairs))
        for done, (device, (i, j)) in enumerate(mine):
            tile, out, near = self._cached_tile(device, i, j), sums[device], nearest[device]
            across, down = tile_products(tile, inputs[device][i], inputs[device][j], out[i], out[j])
            out[j], out[i] = down, across
            if labels is not None:
                near[j], near[i] = _most_similar(tile, labels[i], labels[j], near[i], near[j])
            if done % (16 * len(local)) == 0:
                across.block_until_ready()
            advance(1 / len(mine))
        product = self.devices.total({device: np.hstack(sums[device]) for device in local})
        if groups is None:
            return product, np.empty(0)
        closest = np.max([np.hstack(parts) for parts in nearest.values()], axis=0)
        return product, self.devices.gather(closest).max(axis=0)

    def _cached_tile(self, device: Any, i: int, j: int) -> jax.Array:
        cache, tiles = self._cache[device], self.copies[device]
        if (i, j) in cache:
            return cache[i, j]
        with jax.default_device(device):
            tile = self.kernel.tile(tiles[i], tiles[j], self.lam)
        if (len(cache) + 1) * tile.nbytes <= self.cache_room:
            cache[i, j] = tile
        return tile


@jax.jit
def tile_products(
    tile: jax.Array, x_i: jax.Array, x_j: jax.Array, sum_i: jax.Array, sum_j: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """What tile (i, j) and its mirror image add to parts i and j of a product."""
    return sum_i + matmul(tile, x_j.T).T, sum_j + matmul(x_i, tile)


@jax.jit
def _most_similar(
    tile: jax.Array, groups_i: jax.Array, groups_j: jax.Array, best_i: jax.Array, best_j: jax.Array
) -> tuple[jax.Array, jax.Array]:
    others = jnp.where(groups_i[:, None] != groups_j[None, :], tile, 0)
    return jnp.maximum(best_j, others.max(axis=0)), jnp.maximum(best_i, others.max(axis=1))
