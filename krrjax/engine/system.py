"""The matrix K + λI of a training set, whose tiles are made from features when needed."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from krrjax.engine.cholesky import Factor, Vectors, factorise
from krrjax.engine.devices import Devices
from krrjax.engine.features import Tile, pad_rows
from krrjax.engine.kernels import Kernel
from krrjax.engine.runtime import compiled, matmul
from krrjax.support.events import Factored, Listener, Multiplied, ignore

# Is shown each tile (i, j) of the lower triangle as it is made.
Watcher = Callable[[int, int, jax.Array], None]


class SolverError(ValueError):
    """The weights could not be found to the tolerance, so there is no model."""


class System:
    """K + λI in tiles. Its vectors are in the tiles' order, and padded like them.

    `lam` is a number, or one for each row. If `shared`, all devices multiply.
    """

    def __init__(self, tiles: list[Tile], kernel: Kernel, lam: Any, shared: bool = False) -> None:
        self.tiles, self.kernel, self.lam, self.devices = tiles, kernel, lam, Devices(shared)
        self.side, self.size = len(tiles), tiles[0].size
        self.order = np.concatenate([tile.rows for tile in tiles])
        self.copies = self.devices.copies(tiles)
        # Bytes of tiles that each device may keep between products.
        self.cache_room = 0.0
        self.cache: dict[Any, dict[tuple[int, int], jax.Array]] = {key: {} for key in self.copies}

    def padded(self, columns: np.ndarray) -> np.ndarray:
        """Columns in the caller's order, shape (n, k), as vectors on the host."""
        return pad_rows(columns[self.order], self.side * self.size).T

    def columns(self, vectors: np.ndarray) -> np.ndarray:
        """The reverse of `padded`."""
        return vectors.T[np.argsort(self.order)]

    def upload(self, vectors: np.ndarray) -> Vectors:
        return jax.device_put(np.split(vectors, self.side, axis=-1))

    def factor(
        self, report: Listener = ignore, watch: Watcher | None = None, shift: float | None = None
    ) -> Factor | None:
        """The Cholesky factor, if there is one; with a `shift`, mostly in float32."""

        def make(i: int, j: int) -> jax.Array:
            tile = self._tile(self.tiles, i, j)
            if watch:
                watch(i, j, tile)
            return tile

        return factorise(make, [0] * self.side, lambda j: report(Factored(j)), shift)

    def times(
        self, vectors: Vectors, report: Listener = ignore, watch: Watcher | None = None
    ) -> jax.Array:
        """The product in float64, shape (k, side · size), from one triangle of tiles."""
        inputs = self.devices.copies(vectors)
        sums = self.devices.copies([jnp.zeros_like(vectors[0])] * self.side)
        pairs = [(i, j) for i in range(self.side) for j in range(i + 1)]
        mine = list(self.devices.deal(pairs))
        for done, (device, (i, j)) in enumerate(mine):
            tile, out = self._cached_tile(device, i, j), sums[device]
            across, down = tile_products(tile, inputs[device][i], inputs[device][j], out[i], out[j])
            # On the diagonal the two are the same sum, and only one may count.
            out[j], out[i] = down, across
            if watch:
                watch(i, j, tile)
            if done % (16 * len(sums)) == 0:
                across.block_until_ready()
            report(Multiplied(1 / len(mine)))
        return self.devices.total({device: joined(parts) for device, parts in sums.items()})

    def rounding(self, weights: np.ndarray, y: np.ndarray) -> float:
        """A generous bound on what rounding adds to a relative residual: ε·‖K‖·‖α‖, as ‖K‖ ≤ n."""
        largest = len(self.order) + np.max(self.lam)
        return float(100 * np.finfo(float).eps * largest * relative_norms(weights, y).max())

    def failure(self, what: str = "K + λI is not positive definite") -> SolverError:
        return SolverError(
            f"{what}. λ = {self.lam:g} is too small for these data: the likely cause is duplicate "
            f"rows, or a σ ({self.kernel.sigma:g}) so wide that rows look alike. Raise lam or "
            "lower sigma."
        )

    def require(self, solver: str, residual: float, tol: float) -> None:
        if not residual <= tol:
            reached = f"reached a relative residual of {residual:.1e}, not tol={tol:g}"
            raise self.failure(f"The {solver} solver {reached}")

    def _tile(self, tiles: list[Tile], i: int, j: int) -> jax.Array:
        own = pad_rows(self.lam[tiles[i].rows], self.size) if np.ndim(self.lam) else self.lam
        return self.kernel.tile(tiles[i], tiles[j], own)

    def _cached_tile(self, device: Any, i: int, j: int) -> jax.Array:
        cache = self.cache[device]
        if (i, j) in cache:
            return cache[i, j]
        with jax.default_device(device):
            tile = self._tile(self.copies[device], i, j)
        if (len(cache) + 1) * tile.nbytes <= self.cache_room:
            cache[i, j] = tile
        return tile


def download(vectors: Vectors) -> np.ndarray:
    """Shape (k, side · size), on the host."""
    return np.hstack(jax.device_get(vectors))


def relative_norms(vectors: np.ndarray, references: np.ndarray) -> np.ndarray:
    lengths = np.linalg.norm(references, axis=-1)
    return np.linalg.norm(vectors, axis=-1) / np.where(lengths > 0, lengths, 1)


joined = compiled(jnp.hstack)


@compiled
def tile_products(
    tile: jax.Array, x_i: jax.Array, x_j: jax.Array, sum_i: jax.Array, sum_j: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """What tile (i, j) and its mirror image add to parts i and j of a product."""
    return sum_i + matmul(tile, x_j.T).T, sum_j + matmul(x_i, tile)
