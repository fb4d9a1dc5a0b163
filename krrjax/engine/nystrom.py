"""A preconditioner from a randomly pivoted partial Cholesky factorisation, K ≈ F·Fᵀ.

Pivots are drawn in proportion to the diagonal that F does not yet explain (Chen, Epperly, Tropp
and Webber 2022). Each tile of rows of F lives on one device.
"""

from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from scipy.linalg import cho_factor, cho_solve, eigh

from krrjax.engine.cholesky import subtract_outer
from krrjax.engine.features import Features
from krrjax.engine.runtime import matmul
from krrjax.engine.system import System

PIVOTS_AT_ONCE = 256


class Nystrom:
    """(F·Fᵀ + μI)⁻¹, for all rows or for the leading rows alone."""

    def __init__(
        self,
        system: System,
        features: Features,
        rank: int,
        masks: np.ndarray,
        advance: Callable[[float], None],
    ) -> None:
        self.system = system
        self.owned = list(system.devices.deal(range(system.side)))
        self.blocks: dict[int, list[jax.Array]] = {i: [] for _, i in self.owned}
        unexplained = system.vectors(np.ones((len(features), 1)))[0]
        random = np.random.default_rng(0)
        width = min(PIVOTS_AT_ONCE, system.size)
        rounds = max(1, rank // width)
        for done in range(rounds):
            if unexplained.sum() < 1e-11 * len(features):
                break
            count = min(width, int(np.count_nonzero(unexplained)))
            chances = unexplained / unexplained.sum()
            pivots = random.choice(len(chances), count, replace=False, p=chances)
            unexplained = np.maximum(unexplained - self._extend(features, pivots, width, done), 0)
            self.rank = (done + 1) * width
            advance(1 / rounds)
        self.rows = {i: jnp.hstack(self.blocks.pop(i)) for _, i in self.owned}
        # What F leaves out acts like more ridge; counting it saves iterations.
        self.ridge = system.lam + unexplained.sum() / len(features) + 1e-12 * len(features) ** 0.5
        distinct, self.core_of = np.unique(masks, axis=0, return_inverse=True)
        self.cores = [self._core(mask) for mask in distinct]
        self.masks = masks

    def __call__(self, vectors: np.ndarray) -> np.ndarray:
        parts = self.system.split(vectors)
        projected = self._total(
            (len(vectors), self.rank), lambda _, i: (..., _product(parts[i], self.rows[i]))
        )
        cores = (self.cores[index] for index in self.core_of.ravel())
        inner = np.array(
            [cho_solve(*pair, check_finite=False) for pair in zip(cores, projected, strict=True)]
        )
        explained = self._total(
            vectors.shape,
            lambda _, i: ((..., self._span(i)), _product(self.rows[i], inner.T).T),
        )
        return (vectors - explained) * self.masks / self.ridge

    def _span(self, i: int) -> slice:
        return slice(i * self.system.size, (i + 1) * self.system.size)

    def _total(
        self, shape: tuple[int, ...], share: Callable[[Any, int], tuple[Any, Any]]
    ) -> np.ndarray:
        """The sum over all tiles of `share(device, tile)`, which gives a place and values."""
        parts = {device: np.zeros(shape) for device in self.system.devices.local}
        for start in range(0, len(self.owned), len(parts)):
            # One tile for each device is under way before the first is waited for.
            turn = self.owned[start : start + len(parts)]
            for device, (place, values) in [(device, share(device, i)) for device, i in turn]:
                parts[device][place] += np.asarray(values)
        return self.system.devices.total(parts)

    def _core(self, mask: np.ndarray) -> tuple[np.ndarray, bool]:
        gram = self._total(
            (self.rank, self.rank), lambda _, i: (..., _gram(self.rows[i], mask[self._span(i)]))
        )
        gram[np.diag_indices(self.rank)] += self.ridge
        return cho_factor(gram, overwrite_a=True)

    def _extend(self, features: Features, pivots: np.ndarray, width: int, done: int) -> np.ndarray:
        """Add `width` columns to F, and give the diagonal that they explain."""
        system = self.system

        def pivot_rows(tiles: Mapping[int, jax.Array]) -> np.ndarray:
            def share(device: Any, i: int) -> tuple[np.ndarray, jax.Array]:
                here = np.flatnonzero(pivots // system.size == i)
                return here, np.asarray(tiles[i])[pivots[here] % system.size]

            return self._total((width, width), share)

        chosen = system.devices.copies(
            list(features.tiles(system.order[pivots], width, system.kernel.name))
        )
        earlier = [pivot_rows({i: row[k] for i, row in self.blocks.items()}) for k in range(done)]
        columns = {}
        for device, i in self.owned:
            with jax.default_device(device):
                columns[i] = system.kernel.tile(system.copies[device][i], chosen[device][0])
            for block, rows in zip(self.blocks[i], earlier, strict=True):
                columns[i] = subtract_outer(columns[i], [block], [rows])
        values, vectors = eigh(pivot_rows(columns))
        # Pivots that repeat one another add nothing, and dividing by them would add noise.
        whitening = vectors * np.where(values > 1e-12, np.maximum(values, 1e-12) ** -0.5, 0)
        for _, i in self.owned:
            self.blocks[i].append(_product(columns.pop(i), whitening))
        return self._total(
            (system.side * system.size,),
            lambda _, i: (self._span(i), jnp.square(self.blocks[i][-1]).sum(axis=1)),
        )


_product = jax.jit(matmul)


@jax.jit
def _gram(rows: jax.Array, mask: jax.Array) -> jax.Array:
    return matmul(rows.T * mask[None, :], rows)
