"""Distances among a search's rows, kept on the device so that every σ and λ can use them."""

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple, Self

import jax
import numpy as np

from krrjax.engine import memory
from krrjax.engine.cholesky import Factor, factorise
from krrjax.engine.crossval import Folds
from krrjax.engine.distances import distance_tile
from krrjax.engine.features import Features
from krrjax.engine.kernels import Kernel, tile_values
from krrjax.engine.runtime import compiled, factor_tile_rows, in_parallel, on_cpu


class Triangle(NamedTuple):
    """The lower tiles of a matrix of distances, and the norms of each row of tiles."""

    tiles: dict[tuple[int, int], jax.Array]
    norms: list[jax.Array]

    @classmethod
    def of(cls, features: Features, p: int, size: int) -> Self:
        rows = features.tiles(p, np.arange(len(features)), size)
        pairs = [(i, j) for i in range(len(rows)) for j in range(i + 1)]
        made = in_parallel(lambda at: distance_tile(rows[at[0]], rows[at[1]], p), pairs, 2)
        return cls(dict(zip(pairs, made, strict=True)), [tile.norms for tile in rows])


def plan_search(features: Features, sets: Sequence[Folds], kept: int) -> tuple[Any, int, int]:
    """The order of the rows, their tile, and the σ to work on at once beside `kept` triangles."""
    count, labels = len(features), sets[0].labels
    size = factor_tile_rows(count, (32, 30, 28, 25, 24), finest=False)
    # Small folds lie within a tile or two wherever they are, and large ones are packed apart.
    order = np.argsort(labels, kind="stable")
    if labels.max() < count // 64:
        for rows in np.split(np.arange(count), np.flatnonzero(np.diff(labels[order])) + 1):
            order[rows] = features.packed_rows(size, order[rows], rows[0])
    whole = memory.triangle_bytes(count, size)
    # Beside a factor are the inverse's blocks within folds, and the strips that they are made from.
    share = 1 if len(sets) > 1 else (np.bincount(labels + 1).max() + size) / count
    each = whole * (1 + min(3 * share, 2)) + 8 * 4 * size**2
    needed = kept * whole + max(each, features.tile_bytes(size, order))
    remedy = "Leave out sigmas and lams, and the search tunes on a subset."
    memory.require(needed, f"Searching on {count:,} rows", remedy)
    # On a CPU, one σ's factorisation can use the cores while another's steps wait for memory.
    two = on_cpu() and each < min(memory.GIB / 4, memory.free_bytes() - needed)
    return order, size, 1 + two


def factor_of(parts: list[Triangle], kernel: Kernel, lam: float) -> Factor | None:
    """The factor of K + λI, for the sum of these distances."""
    norms = list(zip(*(part.norms for part in parts), strict=True))

    def make(i: int, j: int) -> jax.Array:
        tiles = [part.tiles[i, j] for part in parts]
        return _summed_tile(tiles, kernel, norms[i], norms[j], lam if i == j else -1.0)

    return factorise(make, [0] * len(norms))


def median_width(parts: list[Triangle], kernel: type[Kernel], count: int) -> float:
    """The median distance as a length, from about 512 of the `count` rows."""
    tiles, step = [[part.tiles[at] for part in parts] for at in parts[0].tiles], -(-count // 512)
    samples = jax.device_get([_sample(one, step) for one in tiles])
    return kernel.median_width(np.array(samples)[np.isfinite(samples)])


@compiled
def _summed_tile(tiles: list, kernel: Kernel, left: tuple, right: tuple, ridge: float) -> jax.Array:
    ridges = ridge + np.zeros(len(tiles[0]))
    return tile_values(sum(tiles), kernel, sum(left), sum(right), ridges)


@partial(compiled, static_argnums=1)
def _sample(tiles: list[jax.Array], step: int) -> Any:
    return sum(tile[::step, ::step] for tile in tiles)
