"""Where the blocks of MBTR lie, and how molecules are cut into batches for the device."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from krrjax.descriptors.terms import RUN, Batch, Term, block_count, term_values
from krrjax.engine import memory
from krrjax.engine.features import in_steps, pad_rows
from krrjax.engine.runtime import tiling
from krrjax.molecules.container import Molecules


def block_elements(order: int, species_count: int) -> np.ndarray:
    """The species of each block in DScribe's order, shape (blocks, order); a centre comes first."""
    singles = np.arange(species_count)[:, None]
    pairs = np.column_stack(np.triu_indices(species_count))
    triples = np.hstack([singles.repeat(len(pairs), axis=0), np.tile(pairs, (species_count, 1))])
    return (singles, pairs, triples)[order - 1]


class Computed(NamedTuple):
    """One term of a batch of molecules.

    Attributes:
        members: The molecules' positions among the rows that were asked for, shape (b,).
        slots: Where each one's blocks are among the values, or −1, shape (b, blocks).
        values: On the device, as `term_values` gives them.
        room: The most molecules that a batch of this shape can hold.
    """

    members: np.ndarray
    slots: np.ndarray
    values: jax.Array
    room: int


class Layout:
    """The blocks that each molecule has the atoms for. Each atom counts by its weight."""

    def __init__(self, molecules: Molecules, species: np.ndarray, weights: Any = None) -> None:
        self.molecules, self.weights, count = molecules, weights, len(species)
        places = np.searchsorted(species, np.arange(species[-1] + 1))[molecules.numbers]
        places += count * molecules.owners()
        counts = np.bincount(places, minlength=count * len(molecules)).reshape(-1, count)
        # No block has more than three atoms, so few formulas differ in their blocks.
        capped = np.minimum(counts, 3).astype(np.uint8)
        keys = capped.view(f"V{count}") if count > 31 else capped @ 4 ** np.arange(count)
        _, first, self.which = np.unique(keys.ravel(), return_index=True, return_inverse=True)
        self.formulas = capped[first]
        ranks = np.cumsum(self.formulas > 0, axis=1, dtype=np.int32)
        self.kinds, self.species = (ranks - 1)[self.which].take(places), ranks[self.which, -1]
        self._slots: dict[int, np.ndarray] = {}

    def occupied(self, order: int) -> np.ndarray:
        """Boolean of shape (n, blocks)."""
        return (self._formula_slots(order) >= 0)[self.which]

    def computed(self, rows: np.ndarray, terms: Sequence[Term]) -> Iterator[list[Computed]]:
        """The terms of the molecules at `rows`, batch by batch."""
        sizes, species = self.molecules.sizes[rows], self.species[rows]
        blocks = [block_count(term.order, species) for term in terms]
        needs = np.array([np.ones_like(sizes), sizes, sizes * -(-sizes // RUN) * RUN, *blocks]).T
        # Room for each term's blocks, for each pair of atoms: about what small molecules fill.
        slots_of = {1: 3 / 128, 2: tiling().pair_blocks, 3: 3 / 32}
        shares = [1 / 256, 1 / 16, 1, *(slots_of[term.order] for term in terms)]
        usual = (tiling().pairs * np.array(shares)).astype(int)
        # A molecule with too many atoms, or blocks, gets room for 4, 16 or more times as many.
        excess = np.maximum(needs / usual, 1)
        powers = np.ceil(np.log2([excess[:, :3].max(axis=1), excess[:, 3:].max(axis=1)]) / 2)
        kinds = (16 * powers[0] + powers[1]).astype(int)
        for kind in np.unique(kinds).tolist():
            growths = 4 ** np.array([0, kind // 16, kind // 16, *[kind % 16] * len(terms)])
            waiting, rooms = np.flatnonzero(kinds == kind), (usual * growths).tolist()
            while len(waiting):
                fitting = (needs[waiting[: rooms[0]]].cumsum(axis=0) <= rooms).all(axis=1)
                members, waiting = np.split(waiting, [fitting.sum()])
                batch, found = self._batch(rows[members], *rooms[:2]), []
                for term, counts, room in zip(terms, blocks, rooms[3:], strict=True):
                    own = self._formula_slots(term.order)[self.which[rows[members]]]
                    starts = (counts[members].cumsum() - counts[members]).astype(np.int32)
                    slots = np.where(own < 0, own, own + starts[:, None])
                    values = term_values(batch, term, rooms[2], room)
                    found.append(Computed(members, slots, values, rooms[0]))
                yield found

    def _batch(self, rows: np.ndarray, most_molecules: int, most_atoms: int) -> Batch:
        molecules, indices = self.molecules, self.molecules.atom_indices(rows)
        atoms = np.zeros((3 + (self.weights is not None), most_atoms))
        atoms[:3, : len(indices)] = molecules.positions.take(indices, axis=0).T
        if self.weights is not None:
            atoms[3, : len(indices)] = self.weights[indices]
        of_atoms = (pad_rows(one[indices], most_atoms) for one in (molecules.numbers, self.kinds))
        counts = (molecules.sizes[rows].astype(np.int32), self.species[rows])
        of_molecules = (pad_rows(one, most_molecules) for one in counts)
        return jax.device_put(Batch(atoms, *of_atoms, *of_molecules))

    def _formula_slots(self, order: int) -> np.ndarray:
        """Each block's place among those of a formula's own elements, or −1 if it is empty."""
        if order not in self._slots:
            rows, count = len(self.molecules), self.formulas.shape[1]
            job = f"MBTR for {rows:,} molecules of {count} elements"
            remedy = "Leave out molecules with rare elements" + ", or use terms=[2]" * (order == 3)
            memory.require(4 * rows * block_count(order, count), job, f"{remedy}.", on_host=True)
            members = block_elements(order, count)
            needed = (members[:, :, None] == members[:, None, :]).sum(axis=2)
            at_hand = self.formulas[:, members]
            places = np.cumsum((at_hand > 0).all(axis=2), axis=1, dtype=np.int32) - 1
            self._slots[order] = np.where((at_hand >= needed).all(axis=2), places, np.int32(-1))
        return self._slots[order]


def row_jobs(count: int) -> Iterator[np.ndarray]:
    """Rows for one thread: several batches' worth, since its last batch is seldom full."""
    return in_steps(np.arange(count), tiling().pairs // 32)


def slabs_of(blocks: np.ndarray, length: int) -> np.ndarray:
    """The slabs of blocks that have `length` each, along the last axis. Negatives stay so."""
    slabs = blocks[..., None] * length + np.arange(length, dtype=np.int32)
    return slabs.reshape(*blocks.shape[:-1], -1)
