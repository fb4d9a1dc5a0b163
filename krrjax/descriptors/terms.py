"""The one-, two- and three-body terms of MBTR, computed block by block.

Atoms, pairs and triples of all molecules form flat lists, which are cut into calls of one fixed
shape. No molecule is padded to the size of another, and each term compiles once.
"""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from krrjax.descriptors.broadening import Broadening, Grid, broaden, plan_broadening
from krrjax.engine import memory
from krrjax.engine.features import pad_rows
from krrjax.engine.runtime import core_count, in_parallel, tiling
from krrjax.molecules.checks import MAX_ATOMS
from krrjax.molecules.container import Molecules

# What the value of an atom, a pair and a triple can be: Z, 1/r and a cosine.
_VALUE_RANGES = {1: (0.0, np.inf), 2: (0.0, np.inf), 3: (-1.0, 1.0)}


class Term(NamedTuple):
    """The settings of one term.

    Attributes:
        order: 1, 2 or 3 atoms.
        grid: Over Z, over 1/r in 1/Å, or over the cosine of the angle.
        rho: The broadening, in the grid's unit.
        decay: s in 1/Å, for the weight exp(−s·r) of a pair and exp(−s·perimeter) of a triple.
        threshold: The least weight that is kept.
    """

    order: int
    grid: Grid
    rho: float
    decay: float
    threshold: float


class Blocks(NamedTuple):
    """The non-empty blocks of a term: block `blocks[i]` of molecule `rows[i]` is `values[i]`."""

    rows: np.ndarray
    blocks: np.ndarray
    values: np.ndarray


def block_elements(order: int, species_count: int) -> np.ndarray:
    """The species of each block in DScribe's order, shape (blocks, order); a centre comes first."""
    singles = np.arange(species_count)[:, None]
    pairs = np.column_stack(np.triu_indices(species_count))
    triples = np.hstack([singles.repeat(len(pairs), axis=0), np.tile(pairs, (species_count, 1))])
    return (singles, pairs, triples)[order - 1]


def occupied_blocks(molecules: Molecules, species: np.ndarray, order: int) -> np.ndarray:
    """The blocks that each molecule has the atoms for, boolean of shape (n, blocks)."""
    counts = np.zeros((len(molecules), len(species)), np.int16)
    np.add.at(counts, (molecules.owners(), np.searchsorted(species, molecules.numbers)), 1)
    formulas, which = np.unique(np.minimum(counts, order), axis=0, return_inverse=True)
    members = block_elements(order, len(species))
    needed = (members[:, :, None] == members[:, None, :]).sum(axis=2)
    job = f"MBTR for {len(molecules):,} molecules of {len(species)} elements"
    remedy = "Leave out molecules with rare elements, or use terms=[2]."
    memory.require(4 * len(molecules) * len(members), job, remedy, on_host=True)
    filled = np.ones((len(formulas), len(members)), bool)
    for member, least in zip(members.T, needed.T, strict=True):
        filled &= formulas[:, member] >= least
    return filled[which.ravel()]


def term_blocks(
    molecules: Molecules, species: np.ndarray, term: Term, atom_weights: np.ndarray | None = None
) -> Blocks:
    """One term for all molecules. Each entry counts by the mean of its atoms' weights."""
    occupied = occupied_blocks(molecules, species, term.order)
    weights = np.ones(len(molecules.numbers)) if atom_weights is None else atom_weights
    kinds = np.searchsorted(species, molecules.numbers).astype(np.int32)
    # Jobs of about equal work, small enough that their lists of neighbours stay small.
    work = np.cumsum(molecules.sizes**2) // (2 * tiling().entries)
    jobs = np.split(np.arange(len(molecules)), np.flatnonzero(np.diff(work)) + 1)
    first_slots = np.concatenate([[0], np.cumsum(occupied.sum(axis=1))])
    values = np.zeros((first_slots[-1], term.grid.points))

    def run(rows: np.ndarray) -> None:
        atoms = slice(molecules.offsets[rows[0]], molecules.offsets[rows[-1] + 1])
        job = molecules[rows]
        links, owners, ranks = _links(
            job, kinds[atoms], weights[atoms], occupied[rows], len(species), term
        )
        bounds = first_slots[rows[0] : rows[-1] + 2]
        _add_links(values[bounds[0] : bounds[-1]], bounds - bounds[0], links, owners, ranks, term)

    list(in_parallel(run, jobs, min(core_count(), 16)))
    rows, blocks = np.nonzero(occupied)
    return Blocks(rows, blocks, values)


class Links(NamedTuple):
    """e links from a centre atom to a neighbour, grouped by centre.

    A pair is one link, and a triple is two links of one centre. A slot is one occupied block of
    one molecule.

    Attributes:
        vectors: From centre to neighbour in Å, shape (e, 3). For single atoms, (Z, 0, 0).
        weights: Of the centre and of the neighbour, shape (e, 2).
        kinds: The neighbour's species, shape (e,).
        slots: The slot to add to, shape (e, 1); for triples, by the other neighbour's species.
    """

    vectors: Any
    weights: Any
    kinds: Any
    slots: Any


def _neighbours(molecules: Molecules, term: Term) -> tuple[np.ndarray, np.ndarray]:
    """The atoms that can share an entry above the threshold: centres in order, and their ends."""
    if term.order == 1:
        return np.arange(len(molecules.numbers)), np.arange(len(molecules.numbers))
    cuts = term.decay > 0 and term.threshold > 0
    # No side of a triangle is longer than half its perimeter.
    reach = -np.log(term.threshold) / term.decay / (term.order - 1) if cuts else np.inf
    owners = molecules.owners()
    starts = molecules.offsets[owners]
    counts = molecules.sizes[owners] if term.order == 3 else np.arange(len(owners)) - starts
    centres = np.repeat(np.arange(len(owners)), counts)
    ends = np.arange(len(centres)) + np.repeat(starts - (np.cumsum(counts) - counts), counts)
    squared = sum((axis[ends] - axis[centres]) ** 2 for axis in molecules.positions.T)
    near = (squared <= reach**2 * (1 + 1e-9)) & (centres != ends)
    return centres[near], ends[near]


def _links(
    molecules: Molecules,
    kinds: np.ndarray,
    weights: np.ndarray,
    occupied: np.ndarray,
    species_count: int,
    term: Term,
) -> tuple[Links, np.ndarray, np.ndarray]:
    """The links, the molecule of each, and how many links of its centre come before it."""
    centres, ends = _neighbours(molecules, term)
    owners = molecules.owners()[centres]
    pair = np.zeros((species_count, species_count), int)
    low, high = np.triu_indices(species_count)
    pair[low, high] = pair[high, low] = np.arange(len(low))
    vectors = molecules.positions.take(ends, axis=0) - molecules.positions.take(centres, axis=0)
    if term.order == 1:
        vectors[:, 0], blocks = molecules.numbers, kinds[:, None]
    elif term.order == 2:
        blocks = pair[kinds[centres], kinds[ends], None]
    else:
        blocks = kinds[centres, None] * len(low) + pair.take(kinds[ends], axis=0)
    slots = (np.cumsum(occupied, dtype=np.int32) - 1).take(
        blocks + owners[:, None] * occupied.shape[1]
    )
    counts = np.bincount(centres)
    ranks = np.arange(len(centres)) - (np.cumsum(counts) - counts)[centres]
    both = np.column_stack([weights[centres], weights[ends]])
    return Links(vectors, both, kinds[ends], slots), owners, ranks


def _add_links(
    sums: np.ndarray,
    first_slots: np.ndarray,
    links: Links,
    owners: np.ndarray,
    ranks: np.ndarray,
    term: Term,
) -> None:
    """Add all entries to `sums` (slots, points), in calls as full as their shape allows."""
    entries = tiling().entries
    link_room = max(entries // 4, 2 * MAX_ATOMS)
    slot_room = max(entries // 64, 1 << int(np.diff(first_slots).max()).bit_length())
    # A link makes one triple with each earlier link of its centre.
    counts = ranks if term.order == 3 else np.ones_like(ranks)
    ends = np.cumsum(counts)
    plan = jax.device_put(plan_broadening(term.grid, term.rho, *_VALUE_RANGES[term.order]))
    cutoff = np.array([term.decay, term.threshold], float)
    start = 0
    while start < len(owners):
        base, first_slot = start - ranks[start] * (term.order == 3), first_slots[owners[start]]
        done = ends[start] - counts[start]
        fitting = np.searchsorted(first_slots, first_slot + slot_room, side="right") - 1
        stop = min(
            base + link_room,
            np.searchsorted(owners, fitting),
            np.searchsorted(ends, done + entries, side="right"),
        )
        window = Links(*(pad_rows(field[base:stop], link_room) for field in links))
        later = np.arange(start - base, stop - base, dtype=np.int32).repeat(counts[start:stop])
        # Entry number + shift of its later link = its earlier link.
        shifts = np.arange(stop - base) - ends[base:stop] + done
        room = entries if term.order == 3 else link_room
        added = term_sums(
            window._replace(slots=window.slots - np.int32(first_slot)),
            pad_rows(later, room),
            pad_rows(shifts.astype(np.int32), link_room),
            len(later),
            cutoff,
            plan,
            term.order,
            slot_room,
        )
        last_slot = first_slots[owners[stop - 1] + 1]
        sums[first_slot:last_slot] += np.asarray(added)[: last_slot - first_slot]
        start = stop


@partial(jax.jit, static_argnums=(6, 7))
def term_sums(
    links: Links,
    later: jax.Array,
    shifts: jax.Array,
    count: int,
    cutoff: jax.Array,
    plan: Broadening,
    order: int,
    slot_count: int,
) -> jax.Array:
    """The first `count` entries, broadened and summed into shape (slot_count, points)."""
    decay, threshold = cutoff
    index = jnp.arange(len(later), dtype=jnp.int32)
    real = index < count
    x, y, z = links.vectors.T
    lengths = jnp.sqrt(x * x + y * y + z * z)
    if order == 3:

        def at(values: jax.Array, where: Any) -> jax.Array:
            return values.at[where].get(mode="promise_in_bounds", wrap_negative_indices=False)

        earlier = jnp.where(real, index + at(shifts, later), 0)
        a, b = at(lengths, later), at(lengths, earlier)
        sides = [(at(axis, later), at(axis, earlier)) for axis in (x, y, z)]
        values = jnp.clip(sum(u * v for u, v in sides) / (a * b), -1, 1)
        extents = a + b + jnp.sqrt(sum((u - v) ** 2 for u, v in sides))
        shares = (at(links.weights.sum(axis=1), later) + at(links.weights[:, 1], earlier)) / 3
        slots = at(links.slots, (later, at(links.kinds, earlier)))
    else:
        values, extents = (lengths, jnp.zeros_like(x)) if order == 1 else (1 / lengths, lengths)
        shares, slots = links.weights.mean(axis=1), links.slots[:, 0]
    falloff = jnp.exp(-decay * extents)
    weights = jnp.where(real & (falloff >= threshold), falloff * shares, 0)
    slots = jnp.where(real, slots, 0)
    return broaden(values, weights, slots, slot_count, plan)
