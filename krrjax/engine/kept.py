"""Tiles of features in a file of the cache, which later runs map in place of computing them.

The file is a row of equal parts, each of a slab's size. A tile is one part that holds its rows,
norms and slab numbers, and then its slabs. A last word makes all words add up to `_TOTAL`.
"""

import contextlib
import hashlib
import os
from collections.abc import Callable, Iterable
from pathlib import Path

import jax
import numpy as np

from krrjax import __version__
from krrjax.engine.features import SLAB, Tile
from krrjax.engine.runtime import on_cpu
from krrjax.support.caches import kept_folder, make_room
from krrjax.support.files import replacing

# Less is as quick to compute, as is any amount on a card.
FEWEST_BYTES = 2**25
_TOTAL = 1
# The models of one bundle must not push each other out.
_used: set[Path] = set()


def kept_tiles(
    identity: Iterable[np.ndarray], size: int, p: int, compute: Callable[[], list[Tile]]
) -> list[Tile]:
    """The tiles of `size` rows that `compute` gives, which the arrays `identity` determine."""
    if not (folder := kept_folder("features")) or not on_cpu():
        return compute()
    digest = hashlib.sha256(f"{__version__} {size} {SLAB} {p}".encode())
    for array in identity:
        digest.update(array.tobytes())
    path = folder / digest.hexdigest()
    _used.add(path)
    with contextlib.suppress(OSError, ValueError):
        return _read(path, size, p)
    tiles = compute()
    listed = all(len(it.slabs) <= (SLAB - 2) * size for it in tiles)
    needed = sum(it.nbytes for it in tiles)
    if listed and needed >= FEWEST_BYTES and make_room("features", needed, _used):
        with contextlib.suppress(OSError):
            _write(path, tiles)
    return tiles


def _write(path: Path, tiles: list[Tile]) -> None:
    total = 0
    with replacing(path) as scratch, scratch.open("wb") as stream:
        for tile in tiles:
            head = np.full((SLAB, tile.size), -1.0)
            head[0, : len(tile.rows)], head[1] = tile.rows, tile.norms
            head[2:].flat[: len(tile.slabs)] = list(tile.slabs)
            for part in (head, *map(np.asarray, tile.slabs.values())):
                stream.write(part.data)
                total += int(part.view(np.uint64).sum())
        stream.write(np.uint64((_TOTAL - total) % 2**64).tobytes())


def _read(path: Path, size: int, p: int) -> list[Tile]:
    words = np.asarray(np.memmap(path, np.uint64, "r"))
    if words.sum() != _TOTAL:
        raise ValueError("it is damaged")
    os.utime(path)
    parts, tiles = iter(words[:-1].view(float).reshape(-1, SLAB, size)), []
    for head in parts:
        rows, numbers = (it[it >= 0].astype(int) for it in (head[0], head[2:]))
        slabs = [next(parts).reshape((SLAB, size) if p == 1 else (size, SLAB)) for _ in numbers]
        norms, *slabs = jax.device_put([head[1], *slabs])
        tiles.append(Tile(rows, dict(zip(numbers.tolist(), slabs, strict=True)), norms))
    return tiles
