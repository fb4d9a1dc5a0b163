"""Molecules with their xTB solutions and environments, in blocks of fixed shapes on the device."""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import jax
import numpy as np

from krrjax.engine.landmarks import LAYER
from krrjax.engine.runtime import tiling
from krrjax.molecules.connectivity import contacts
from krrjax.molecules.container import Molecules
from krrjax.molecules.faults import Faults, emptied
from krrjax.orbitals.electrons import NO_BOND, Electrons, places, size_class
from krrjax.orbitals.environments import SCALES, environments
from krrjax.orbitals.single_point import Orbitals
from krrjax.orbitals.xtb import xtb_records

# The most numbers in one matrix of a block, for each of its places.
_CELLS_A_PLACE = 2**15


class Block(NamedTuple):
    """Up to `tiling().molecules` molecules of one size class.

    Attributes:
        rows: Their positions in the set, shape (b,).
        edges: xTB's own HOMO and LUMO in eV, shape (b, 2).
        counts: How many atoms or bonds each has in each family, shape (3, b).
        layers: Each family's environments, as far as any molecule fills them.
    """

    rows: np.ndarray
    edges: np.ndarray
    counts: np.ndarray
    elements: frozenset[int]
    electrons: Electrons
    layers: list[list[jax.Array]]


class _Member(NamedTuple):
    row: int
    orbitals: Orbitals
    places: list[np.ndarray]


def blocks_of(
    molecules: Molecules, faults: Faults, parts: np.ndarray | None = None
) -> Iterator[Block]:
    """Molecules in `faults` are left out, and xTB's failures are added to it.

    Rows with different numbers in `parts` never share a block.
    """
    # Molecules of about one size fill their layers alike.
    order = np.argsort(molecules.sizes, kind="stable")
    sound = emptied(molecules, faults)
    bonds = contacts(sound, NO_BOND)
    bonds = bonds.where((sound.numbers[bonds.first] > 1) & (sound.numbers[bonds.second] > 1))
    ends = np.array(bonds[:2])[:, np.argsort(bonds.first, kind="stable")]
    starts = np.searchsorted(ends[0], sound.offsets)
    waiting: dict[tuple[int, int], list[_Member]] = defaultdict(list)
    for row, record in xtb_records(molecules, faults, order=order):
        orbitals, start = Orbitals.unpacked(record), sound.offsets[row]
        heavy = sound.numbers[start : sound.offsets[row + 1]] > 1
        own = [heavy.nonzero()[0], (~heavy).nonzero()[0]]
        own += [*(ends[:, starts[row] : starts[row + 1]] - start)]
        size = size_class(len(orbitals.energies), orbitals.filled, *map(len, own[:3]))
        key = (0 if parts is None else int(parts[row]), size)
        waiting[key].append(_Member(row, orbitals, own))
        if len(waiting[key]) == _room(size):
            yield _block(molecules, waiting.pop(key), size)
    for (_, size), members in waiting.items():
        yield _block(molecules, members, size)


def block_bytes(molecules: Molecules) -> float:
    """About what the blocks of a set take, padding included."""
    basis = np.choose(np.searchsorted([1, 9], molecules.numbers), [1, 4, 9])
    sizes = np.maximum(1.3 * np.bincount(molecules.owners(), basis, len(molecules)), 64)
    return float(8 * (sizes**2).sum() + 4 * len(SCALES[2]) * 0.7 * sizes.sum())


def _room(size: int) -> int:
    most = tiling().molecules
    return int(np.clip(most * _CELLS_A_PLACE // size**2, 1, most))


def _block(molecules: Molecules, members: list[_Member], size: int) -> Block:
    room, atoms = _room(size), size // 2

    def stacked(parts: list[np.ndarray], kind: type, *shape: int, empty: int = 0) -> np.ndarray:
        whole: np.ndarray = np.full((room, *shape), empty, kind)
        for place, part in zip(whole, parts, strict=False):
            place[tuple(map(slice, part.shape))] = part
        return whole

    rows = np.array([it.row for it in members])
    spans = [slice(*molecules.offsets[row : row + 2]) for row in rows]
    fields = Orbitals._make(zip(*(it.orbitals for it in members), strict=True))
    own = list(zip(*(it.places for it in members), strict=True))
    # Centred, because float32 would blur a molecule that lies far from the origin.
    positions = [(it := molecules.positions[span]) - it.mean(axis=0) for span in spans]
    totals = np.zeros((2, room), np.int32)
    totals[:, : len(rows)] = np.transpose(
        [(it.orbitals.filled, len(it.orbitals.energies)) for it in members]
    )
    widths = [*places(size), places(size)[2]]
    electrons = Electrons._make([
        *(stacked(list(it), np.float32, size) for it in fields[:2]),
        *(stacked(list(it), np.int32, size, empty=-1) for it in fields[2:4]),
        *(stacked(list(it), np.float32, size, size) for it in fields[4:6]),
        stacked(list(fields.charges), np.float32, atoms),
        stacked([molecules.numbers[span] for span in spans], np.int32, atoms),
        stacked(positions, np.float32, atoms, 3),
        *totals,
        *(stacked(list(it), np.int32, n, empty=atoms) for it, n in zip(own, widths, strict=True)),
        None,
    ])  # fmt: skip
    elements = frozenset(np.unique(electrons.numbers).tolist()) - {0}
    electrons = jax.device_put(electrons)
    counts = np.array([list(map(len, family)) for family in own[:3]])
    used = -(-counts.max(axis=1) // LAYER)
    layers, screening = environments(electrons)
    layers = [it[:count] for it, count in zip(layers, used, strict=True)]
    electrons = electrons._replace(screening=screening)
    edges = [
        it.orbitals.energies[filled - 1 : filled + 1]
        for it, filled in zip(members, totals[0], strict=False)
    ]
    return Block(rows, np.array(edges, float), counts, elements, electrons, layers)
