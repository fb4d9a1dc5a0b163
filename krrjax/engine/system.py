"""The matrix K + λI of a training set, whose tiles are made from features when needed."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from krrjax.engine.devices import Devices
from krrjax.engine.features import SLAB, Tile, pad_rows
from krrjax.engine.kernels import Kernel
from krrjax.engine.runtime import matmul

# Is shown each tile (i, j) of the lower triangle as it is made.
Watcher = Callable[[int, int, jax.Array], None]
# Roughly what reading a cached tile costs, in products of two tiles.
_READING_WORK = 0.15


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

    def tile_work(self) -> float:
        """Roughly what a kernel tile costs to make, in float64 products of two tiles."""
        return float(np.mean([len(tile.slabs) for tile in self.tiles])) * SLAB / self.size + 1

    def repeat_work(self) -> float:
        """Roughly what a product with K costs once the cache is full, as a share of the first."""
        triangle = 8 * self.size**2 * self.side * (self.side + 1) / 2
        cached = float(np.clip(self.cache_room * len(self.copies) / triangle, 0, 1))
        return 1 - cached + cached * _READING_WORK / self.tile_work()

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
        watch: Watcher = lambda i, j, tile: None,
    ) -> np.ndarray:
        """The product in float64, from one triangle that is dealt over the devices."""
        local = self.devices.local
        inputs = {device: jax.device_put(self.split(vectors), device) for device in local}
        sums = {device: jax.device_put(self.split(0 * vectors), device) for device in local}
        pairs = [(i, j) for i in range(self.side) for j in range(i + 1)]
        mine = list(self.devices.deal(pairs))
        for done, (device, (i, j)) in enumerate(mine):
            tile, out = self._cached_tile(device, i, j), sums[device]
            across, down = tile_products(tile, inputs[device][i], inputs[device][j], out[i], out[j])
            # On the diagonal the two are the same sum, and only one may count.
            out[j], out[i] = down, across
            watch(i, j, tile)
            if done % (16 * len(local)) == 0:
                across.block_until_ready()
            advance(1 / len(mine))
        return self.devices.total({device: np.hstack(sums[device]) for device in local})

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
