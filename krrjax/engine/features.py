"""Feature rows as the engine holds them: tiles of rows, with only their non-zero columns.

Columns come in slabs of `SLAB`. Rows that occupy the same slabs are put in the same tile,
and a tile stores just the slabs that one of its rows occupies.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import jax
import numpy as np

from krrjax.engine import packing
from krrjax.engine.runtime import in_parallel, tile_rows
from krrjax.support.progress import progress

SLAB = 50

# Slab number to values of shape (rows, SLAB). A slab that is absent is zero.
Slabs = dict[int, np.ndarray]


@dataclass(frozen=True)
class Features:
    """n feature rows that are computed, or copied, only when a tile asks for them.

    Attributes:
        occupied: Which blocks of columns each row may fill, boolean of shape (n, blocks).
        slabs_in_block: The slabs in each block, shape (blocks,).
        slabs: Gives the values of the rows at some indices.
    """

    occupied: np.ndarray
    slabs_in_block: np.ndarray
    slabs: Callable[[np.ndarray], Slabs]

    def __len__(self) -> int:
        return len(self.occupied)

    def subset(self, rows: np.ndarray) -> "Features":
        return Features(self.occupied[rows], self.slabs_in_block, lambda at: self.slabs(rows[at]))

    def packed_rows(self, size: int, rows: np.ndarray | None = None, start: int = 0) -> np.ndarray:
        """`rows` (default: all) in a good order for tiles of `size`, from position `start` on."""
        rows = np.arange(len(self)) if rows is None else rows
        return rows[packing.packed(self.occupied[rows], size, start)]

    def tile_bytes(self, size: int, order: np.ndarray | None = None) -> int:
        """The memory that `tiles` would hold; without an `order`, a quick and generous estimate."""
        order = packing.by_pattern(self.occupied) if order is None else order
        filled = (self.occupied[rows].any(axis=0) for rows in in_steps(order, size))
        return sum(int(self.slabs_in_block[blocks].sum()) for blocks in filled) * size * SLAB * 8

    def tiles(self, order: np.ndarray, size: int, kernel: str) -> Iterator["Tile"]:
        """The rows in `order`, `size` at a time, on the default device."""
        return (_tile(self.slabs(rows), rows, size, kernel) for rows in in_steps(order, size))

    def held_tiles(self, order: np.ndarray, size: int, kernel: str) -> list["Tile"]:
        def make(rows: np.ndarray) -> list[Tile]:
            return list(self.tiles(rows, size, kernel))

        tiles = []
        with progress("Features", len(order)) as advance:
            for (tile,) in in_parallel(make, in_steps(order, size), 2):
                tiles.append(tile)
                advance(len(tile.rows))
        return tiles

    def all_tiles(self, kernel: str) -> list["Tile"]:
        size = tile_rows(len(self))
        return self.held_tiles(self.packed_rows(size), size, kernel)


class Tile(NamedTuple):
    """Feature rows on a device, padded with zero rows to `size`.

    Attributes:
        rows: The indices of the real rows.
        size: The padded number of rows.
        slabs: Shape (size, SLAB) for the Gaussian kernel, transposed for the Laplacian.
        norms: Each row's squared (Gaussian) or L1 (Laplacian) norm, shape (size,).
        negatives: For the Laplacian, the sum of each row's negative values in a slab that has any.
    """

    rows: np.ndarray
    size: int
    slabs: dict[int, jax.Array]
    norms: np.ndarray
    negatives: dict[int, np.ndarray]


def in_steps(rows: np.ndarray, size: int) -> Iterator[np.ndarray]:
    return (rows[start : start + size] for start in range(0, len(rows), size))


def pad_rows(values: np.ndarray, size: int) -> np.ndarray:
    """`values` with zero rows added up to `size`."""
    if len(values) == size:
        return values
    padded = np.zeros((size, *values.shape[1:]), values.dtype)
    padded[: len(values)] = values
    return padded


def slab_count(columns: int) -> int:
    return -(-columns // SLAB)


def split_into_slabs(values: np.ndarray, first: int = 0) -> Slabs:
    """Cut (rows, columns) into slabs numbered from `first`.

    Slabs of zeros stay: which those are depends on ρ, and compiled shapes must not.
    """
    slabs = {}
    for number, start in enumerate(range(0, values.shape[1], SLAB), first):
        slab = values[:, start : start + SLAB]
        missing = SLAB - slab.shape[1]
        slabs[number] = np.pad(slab, ((0, 0), (0, missing))) if missing else slab
    return slabs


def dense_centre(array: np.ndarray) -> np.ndarray:
    """The origin for an array's rows, shape (columns,).

    Both distances are expanded into sums, which lose digits unless features are centred.
    Columns with many zeros keep their origin: their mean is no larger than their spread, and
    their zeros save work.
    """
    probe = array[:: max(1, len(array) // 512)]
    return np.where((probe != 0).mean(axis=0) > 0.9, probe.mean(axis=0, dtype=np.float64), 0.0)


def dense_features(array: np.ndarray, centre: np.ndarray) -> Features:
    """The rows of an (n, d) array less `centre`."""
    starts = np.arange(0, array.shape[1], SLAB)
    occupied = np.empty((len(array), len(starts)), bool)
    for start in range(0, len(array), 256):
        rows = slice(start, start + 256)
        occupied[rows] = np.logical_or.reduceat(array[rows] != centre, starts, axis=1)

    def slabs(rows: np.ndarray) -> Slabs:
        found: Slabs = {}
        for number in np.flatnonzero(occupied[rows].any(axis=0)).tolist():
            columns = slice(number * SLAB, (number + 1) * SLAB)
            found |= split_into_slabs(array[rows, columns] - centre[columns], number)
        return found

    return Features(occupied, np.ones(len(starts), int), slabs)


def side_by_side(parts: list[Features]) -> Features:
    """The columns of several sets of features for the same rows."""

    def slabs(rows: np.ndarray) -> Slabs:
        # Interleaved numbers stay the same when a part grows wider, as a Coulomb matrix may.
        return {
            number * len(parts) + index: slab
            for index, part in enumerate(parts)
            for number, slab in part.slabs(rows).items()
        }

    occupied = np.concatenate([part.occupied for part in parts], axis=1)
    return Features(occupied, np.concatenate([part.slabs_in_block for part in parts]), slabs)


def _tile(slabs: Slabs, rows: np.ndarray, size: int, kernel: str) -> Tile:
    values = {number: pad_rows(slab, size) for number, slab in slabs.items()}
    norms, negatives = np.zeros(size), {}
    with np.errstate(over="ignore"):
        for number, slab in values.items():
            if kernel == "gaussian":
                norms += np.einsum("ij,ij->i", slab, slab)
                continue
            norms += np.abs(slab).sum(axis=1)
            values[number] = slab.T
            if slab.min() < 0:
                negatives[number] = np.minimum(slab, 0).sum(axis=1)
    if not (norms < 1e300).all():
        row = rows[np.argmin(norms < 1e300)]
        raise ValueError(f"The features of row {row + 1} are too large for float64. Rescale them.")
    return Tile(rows, size, jax.device_put(values), norms, negatives)
