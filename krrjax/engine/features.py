"""Feature rows as the engine holds them: tiles of rows, with only their non-zero columns.

Columns come in slabs of `SLAB`. Rows that occupy the same slabs are put in the same tile,
and a tile stores just the slabs that one of its rows occupies.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import chex
import jax
import jax.numpy as jnp
import numpy as np

from krrjax.engine import memory, packing
from krrjax.engine.runtime import (
    by_rows,
    compiled,
    core_count,
    float64,
    in_parallel,
    on_cpu,
    tile_rows,
)
from krrjax.support.progress import progress

SLAB = 50
STACK = 8
# An index past the end of any array: reading there gives zeros, and writing there does nothing.
NOWHERE = np.iinfo(np.int32).max

# The numbers of up to STACK slabs, and their values on the device, shape (size, STACK, SLAB).
Stack = tuple[np.ndarray, jax.Array]


class Tile(NamedTuple):
    """Feature rows on a device, padded with zero rows to a fixed size.

    Attributes:
        rows: The indices of the real rows.
        slabs: Values by number, of shape (size, SLAB), or its transpose for p = 1. A slab that
            is absent is zero.
        norms: Σ|x|ᵖ of each row, shape (size,). It is infinite for padding, which is thus far
            from everything.
    """

    rows: np.ndarray
    slabs: dict[int, jax.Array]
    norms: jax.Array

    @property
    def size(self) -> int:
        return self.norms.shape[0]

    @property
    def nbytes(self) -> int:
        return 8 * self.size * SLAB * len(self.slabs)


@dataclass(frozen=True)
class Features:
    """n feature rows that are computed, or copied, only when a tile asks for them.

    Attributes:
        occupied: Which blocks of columns each row may fill, boolean of shape (n, blocks).
        slabs_in_block: The slabs in each block, shape (blocks,).
        stacks: Gives the values of the rows at some indices, padded to a size.
    """

    occupied: np.ndarray
    slabs_in_block: np.ndarray
    stacks: Callable[[np.ndarray, int], Iterable[Stack]]

    def __len__(self) -> int:
        return len(self.occupied)

    def subset(self, rows: np.ndarray) -> "Features":
        return Features(
            self.occupied[rows], self.slabs_in_block, lambda at, size: self.stacks(rows[at], size)
        )

    def packed_rows(self, size: int, rows: np.ndarray | None = None, start: int = 0) -> np.ndarray:
        """`rows` (default: all) in a good order for tiles of `size`, from position `start` on."""
        rows = np.arange(len(self)) if rows is None else rows
        return rows[packing.packed(self.occupied[rows], size, start)]

    def tile_bytes(self, size: int, order: np.ndarray | None = None) -> int:
        """The memory that `tiles` would hold; without an `order`, a quick and generous estimate."""
        order = packing.by_pattern(self.occupied) if order is None else order
        filled = (self.occupied[rows].any(axis=0) for rows in in_steps(order, size))
        return sum(int(self.slabs_in_block[blocks].sum()) for blocks in filled) * size * SLAB * 8

    def tile(self, rows: np.ndarray, size: int, p: int) -> Tile:
        """These rows on the default device, for distances in the p-norm."""
        slabs: dict[int, jax.Array] = {}
        norms = jax.device_put(np.where(np.arange(size) < len(rows), 0.0, np.inf))
        for numbers, stack in self.stacks(rows, size):
            values, norms = _unstack(stack, norms, p)
            slabs.update(zip(numbers.tolist(), values, strict=False))
        return Tile(rows, slabs, norms)

    def tiles(self, p: int, order: np.ndarray | None = None, size: int = 0) -> list[Tile]:
        """The rows in `order` (default: a good one), `size` at a time."""
        size = size or tile_rows(len(self))
        order = self.packed_rows(size) if order is None else order
        make, tiles = partial(self.tile, size=size, p=p), []
        with progress("Features", len(order)) as advance:
            for tile in in_parallel(make, in_steps(order, size), min(core_count(), 4)):
                tiles.append(tile)
                advance(len(tile.rows))
        sound = np.concatenate(jax.device_get([tile.norms for tile in tiles]))[: len(order)] < 1e300
        if not sound.all():
            row = order[np.argmin(sound)] + 1
            raise ValueError(f"The features of row {row} are too large for float64. Rescale them.")
        return tiles


@partial(compiled, static_argnums=2)
def _unstack(stack: jax.Array, norms: jax.Array, p: int) -> tuple[list[jax.Array], jax.Array]:
    chex.assert_shape(stack, (len(norms), STACK, SLAB))
    slabs = [slab.T if p == 1 else slab for slab in jnp.unstack(stack, axis=1)]
    return slabs, norms + (jnp.abs(stack) ** p).sum(axis=(1, 2))


class SlabWriter:
    """Gathers a tile's slabs on the device, from batches that a descriptor computed there."""

    def __init__(self, numbers: np.ndarray, size: int, factors: np.ndarray) -> None:
        self.stacks = [(part, _blank_stack(size)) for part in in_steps(numbers, STACK)]
        self._factors = [pad_rows(part, STACK) for part in in_steps(factors, STACK)]

    def write(self, source: jax.Array, table: np.ndarray, rows: np.ndarray, room: int) -> None:
        """Give `rows[i]` the values `source[table[i, k]]` in the k-th slab, times its factor.

        A negative entry stands for zeros. Every call is padded to `room` rows.
        """
        for k, (numbers, stack) in enumerate(self.stacks):
            own = table[:, k * STACK : (k + 1) * STACK]
            if own.max(initial=-1) >= 0:
                indices = np.full((room, 1 + STACK), -1, np.int32)
                indices[: len(rows), 0], indices[: len(rows), 1 : 1 + own.shape[1]] = rows, own
                self.stacks[k] = numbers, _write_rows(stack, source, indices, self._factors[k])


@partial(compiled, static_argnums=0)
def _blank_stack(size: int) -> jax.Array:
    return jnp.zeros((size, STACK, SLAB))


@partial(compiled, donate_argnums=0)
def _write_rows(stack: jax.Array, source: jax.Array, indices: Any, factors: Any) -> jax.Array:
    indices = jnp.where(indices < 0, NOWHERE, indices)
    values = source.at[indices[:, 1:]].get(mode="fill", fill_value=0)
    return stack.at[indices[:, 0]].set(values * factors[None, :, None], mode="drop")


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


def dense_centre(array: np.ndarray) -> np.ndarray:
    """The origin for an array's rows, shape (columns,).

    Both distances are expanded into sums, which lose digits unless features are centred.
    Columns with many zeros keep their origin: their mean is no larger than their spread, and
    their zeros save work.
    """
    probe = array[:: max(1, len(array) // 512)]
    return np.where((probe != 0).mean(axis=0) > 0.9, probe.mean(axis=0, dtype=np.float64), 0.0)


@float64()
def dense_features(array: np.ndarray, centre: np.ndarray) -> Features:
    """The rows of an (n, d) array less `centre`. A card gets one copy of it, if there is room."""
    starts = np.arange(0, array.shape[1], SLAB)
    kept = not on_cpu() and 8 * array.size < memory.free_bytes() / 8
    copy = jax.device_put((np.asarray(array, float), centre)) if kept else None
    occupied = by_rows(lambda rows: np.logical_or.reduceat(rows != centre, starts, axis=1), array)

    def stacks(rows: np.ndarray, size: int) -> Iterator[Stack]:
        for numbers in in_steps(np.flatnonzero(occupied[rows].any(axis=0)), STACK):
            if copy is not None:
                indices = np.full(size + STACK, NOWHERE // SLAB - 1, np.int32)
                indices[: len(rows)], indices[size : size + len(numbers)] = rows, numbers
                yield numbers, _read_stack(*copy, indices)
                continue
            stack = np.zeros((size, STACK, SLAB))
            for k, start in enumerate(starts[numbers]):
                values = array[rows, start : start + SLAB]
                out = stack[: len(rows), k, : values.shape[1]]
                np.subtract(values, centre[start : start + SLAB], out=out)
            yield numbers, jax.device_put(stack)

    return Features(occupied, np.ones(len(starts), int), stacks)


@compiled
def _read_stack(array: jax.Array, centre: jax.Array, indices: jax.Array) -> jax.Array:
    rows, columns = indices[:-STACK, None, None], indices[-STACK:, None] * SLAB + jnp.arange(SLAB)
    inside = (rows < len(array)) & (columns < len(centre))
    return jnp.where(inside, array[rows, columns] - centre[columns], 0)


def dense_rows(tiles: list[Tile], columns: int, p: int) -> np.ndarray:
    """The array (n, columns) that `dense_features` made these tiles from, less its centre."""
    rows = np.zeros((sum(len(tile.rows) for tile in tiles), slab_count(columns), SLAB))
    for tile in tiles:
        for number, slab in jax.device_get(tile.slabs).items():
            rows[tile.rows, number] = (slab.T if p == 1 else slab)[: len(tile.rows)]
    return rows.reshape(len(rows), -1)[:, :columns]


def side_by_side(parts: list[Features]) -> Features:
    """The columns of several sets of features for the same rows."""

    def stacks(rows: np.ndarray, size: int) -> Iterator[Stack]:
        # Interleaved numbers stay the same when a part grows wider, as a Coulomb matrix may.
        for index, part in enumerate(parts):
            for numbers, stack in part.stacks(rows, size):
                yield numbers * len(parts) + index, stack

    occupied = np.concatenate([part.occupied for part in parts], axis=1)
    return Features(occupied, np.concatenate([part.slabs_in_block for part in parts]), stacks)
