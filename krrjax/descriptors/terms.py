"""The one-, two- and three-body terms of MBTR, from coordinates to grids, on the device.

Molecules go up in batches of one fixed shape, with their atoms end to end. Each program lists
the pairs or triples itself, a chunk at a time, so no molecule is padded to the size of another.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import chex
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from krrjax.descriptors.broadening import Broadening, Grid, plan_broadening
from krrjax.engine.features import SLAB, slab_count
from krrjax.engine.runtime import compiled, tiling

# What the value of an atom, a pair and a triple can be: Z, 1/r and a cosine.
_VALUE_RANGES = {1: (0.0, np.inf), 2: (0.0, np.inf), 3: (-1.0, 1.0)}
# Entries are listed in runs that belong to one atom, so that one search serves a whole run.
RUN = 4
_TRIPLE_RUN = 8


class Term(NamedTuple):
    """The settings of one term.

    Attributes:
        order: 1, 2 or 3 atoms.
        grid: Over Z, over 1/r in 1/Å, or over the cosine of the angle.
        rho: The broadening, in the grid's unit.
        decay: s in 1/Å, for the weight exp(−s·r) of a pair and exp(−s·perimeter) of a triple.
        threshold: The least weight that is kept.
        power: What each sum is raised to.
        scale: The factor after that, or None to give each molecule unit length.
    """

    order: int
    grid: Grid
    rho: float
    decay: float
    threshold: float
    power: float = 1.0
    scale: float | None = 1.0


class Batch(NamedTuple):
    """Molecules, padded with zeros to a atoms and m molecules.

    Attributes:
        atoms: x, y and z in Å, and the atoms' weights if they have any, shape (3 or 4, a).
        numbers: Atomic numbers, shape (a,).
        kinds: Each atom's element, counted among those of its own molecule, shape (a,).
        sizes, species: How many atoms and elements each molecule has, shape (m,).
    """

    atoms: Any
    numbers: Any
    kinds: Any
    sizes: Any
    species: Any


def block_count(order: int, species: Any) -> Any:
    """The blocks of a term, for a number of elements."""
    return (species if order != 2 else 1) * (species * (species + 1) // 2 if order > 1 else 1)


def term_values(batch: Batch, term: Term, pairs: int, slots: int) -> jax.Array:
    """The blocks of each molecule's own elements, one after another: (slots · slabs, SLAB).

    The batch must have at most `pairs` ordered pairs of atoms, and `slots` such blocks.
    """
    plan = plan_broadening(term.grid, term.rho, *_VALUE_RANGES[term.order])
    cuts = term.decay > 0 and term.threshold > 0
    # No side of a triangle is longer than half its perimeter.
    reach = -np.log(term.threshold) / term.decay / 2 if cuts else np.inf
    numbers = np.array([term.decay, term.threshold, reach, term.power, term.scale or 1.0])
    shape = (
        term.order,
        pairs,
        tiling().pairs // 4 ** (3 - term.order),
        slots,
        term.power != 1,
        term.scale is None,
    )
    return _term_values(batch, plan, numbers, *shape)


@partial(compiled, static_argnums=(3, 4, 5, 6, 7, 8))
def _term_values(
    batch: Batch,
    plan: Broadening,
    numbers: jax.Array,
    order: int,
    pairs: int,
    chunk: int,
    slots: int,
    powered: bool,
    unit: bool,
) -> jax.Array:
    chex.assert_shape(batch.atoms, ({3, 4}, len(batch.kinds)))
    decay, threshold, reach, power, scale = numbers
    owners, places, real = _listed(batch.sizes, 0, len(batch.kinds), 1)
    blocks = block_count(order, batch.species)
    first_slots, species = _at(_starts(blocks), owners), _at(batch.species, owners)
    if order == 3:
        counts, entries = _triples(batch, places, _at(batch.sizes, owners) * real, reach, pairs)
    else:
        counts, entries = (
            (places if order == 2 else 1) * real,
            partial(_pairs, batch, places, order),
        )
    run = (1, RUN, _TRIPLE_RUN)[order - 1]

    def add_chunk(index: jax.Array, sums: Any) -> Any:
        centres, ranks, listed = _listed(counts, index * (chunk // run), chunk, run)
        values, extents, shares, first, second = entries(centres, ranks * listed)
        own, low, high = (
            _at(species, centres),
            jnp.minimum(first, second),
            jnp.maximum(first, second),
        )
        block = low if order == 1 else low * own - low * (low + 1) // 2 + high
        if order == 3:
            block += _at(batch.kinds, centres) * block_count(2, own)
        falloff = jnp.exp(-decay * extents)
        weights = jnp.where(listed & (falloff >= threshold), falloff * shares, 0)
        return plan.add(sums, values, weights, (_at(first_slots, centres) + block) * listed)

    chunks = -(-(-(-counts // run)).sum(dtype=jnp.int32) // (chunk // run))
    values = plan.on_grid(lax.fori_loop(jnp.int32(0), chunks, add_chunk, plan.no_sums(slots)))
    values = jnp.exp(power * jnp.log(values)) if powered else values
    if unit:
        owners = _listed(blocks, 0, slots, 1)[0]
        squares = jax.ops.segment_sum(jnp.square(values).sum(axis=1), owners, len(blocks))
        scale = _at(jnp.where(squares > 0, squares, 1) ** -0.5, owners)[:, None]
    spare = slab_count(values.shape[1]) * SLAB - values.shape[1]
    return jnp.pad(values * scale, ((0, 0), (0, spare))).reshape(-1, SLAB)


# For entries given by a centre atom and a rank: the value, the length that its weight decays with,
# the mean weight of its atoms, and the kinds of its two ends.
_Entries = tuple[jax.Array, jax.Array, Any, jax.Array, jax.Array]


def _pairs(
    batch: Batch, places: jax.Array, order: int, centres: jax.Array, ranks: jax.Array
) -> _Entries:
    """An atom with each earlier one of its molecule, or with itself for `order` 1."""
    ends = centres if order == 1 else centres - _at(places, centres) + ranks
    axes, weights = batch.atoms[:3], batch.atoms[3:]
    lengths = jnp.sqrt(sum((_at(axis, ends) - _at(axis, centres)) ** 2 for axis in axes))
    values = _at(batch.numbers, centres).astype(float) if order == 1 else 1 / lengths
    shares = math.prod((_at(it, centres) + _at(it, ends)) / 2 for it in weights)
    return values, lengths, shares, _at(batch.kinds, centres), _at(batch.kinds, ends)


def _triples(
    batch: Batch, places: jax.Array, sizes: jax.Array, reach: jax.Array, pairs: int
) -> tuple[jax.Array, Callable[[jax.Array, jax.Array], _Entries]]:
    """How many triples each atom is the centre of, and their entries, from a neighbour list."""
    axes, weights = batch.atoms[:3], batch.atoms[3:]
    centres, ranks, listed = _listed(sizes, 0, pairs, RUN)
    ends = (centres - _at(places, centres) + ranks) * listed
    vectors = [_at(axis, ends) - _at(axis, centres) for axis in axes]
    squared = sum(axis**2 for axis in vectors)
    near = listed & (ends != centres) & (squared <= reach**2 * (1 + 1e-9))
    before = _starts(near.astype(jnp.int32))
    chosen = (
        jnp.zeros_like(ends)
        .at[jnp.where(near, before, pairs)]
        .set(jnp.arange(pairs, dtype=jnp.int32), mode="drop")
    )
    lengths = jnp.sqrt(squared)
    columns = [jnp.column_stack([*(axis / lengths for axis in vectors), lengths])]
    columns += [_at(it, ends) for it in (batch.kinds, *weights)]
    links = lax.optimization_barrier([_at(column, chosen) for column in columns])
    counts = jax.ops.segment_sum(near.astype(jnp.int32), centres, len(sizes))
    first_links = _starts(counts)

    def entries(centres: jax.Array, ranks: jax.Array) -> _Entries:
        # Pairs of links are counted (1, 0), (2, 0), (2, 1), (3, 0) and so on.
        later = (0.5 + jnp.sqrt(0.5 + 2.0 * ranks.astype(float))).astype(jnp.int32)
        both, start = (later, ranks - later * (later - 1) // 2), _at(first_links, centres)
        places = (jnp.minimum(start + at, pairs - 1) for at in both)
        u, v = ([_at(one, at) for one in links] for at in places)
        # A link has a direction and a length, and the law of cosines gives the third side.
        cosines = jnp.clip(sum(u[0][:, k] * v[0][:, k] for k in range(3)), -1, 1)
        a, b = u[0][:, 3], v[0][:, 3]
        perimeters = a + b + jnp.sqrt((a - b) ** 2 + 2 * a * b * (1 - cosines))
        shares = math.prod((_at(it, centres) + u[2] + v[2]) / 3 for it in weights)
        return cosines, perimeters, shares, u[1], v[1]

    return counts * (counts - 1) // 2, entries


def _listed(counts: jax.Array, first_run: Any, room: int, run: int) -> tuple[jax.Array, ...]:
    """Part of a list in which owner i has `counts[i]` entries, padded to whole runs.

    Gives each place's owner, its rank among that owner's, and whether it is an entry at all.
    """
    runs = -(-counts // run)
    starts, index = _starts(runs), first_run + jnp.arange(room // run, dtype=jnp.int32)
    begun = jnp.zeros_like(index).at[jnp.maximum(starts - first_run, 0)].add(1, mode="drop")
    owners = jnp.cumsum(begun, dtype=jnp.int32) - 1
    ranks = ((index - _at(starts, owners)) * run)[:, None] + jnp.arange(run, dtype=jnp.int32)[None]
    return owners.repeat(run), ranks.ravel(), (ranks < _at(counts, owners)[:, None]).ravel()


def _starts(counts: jax.Array) -> jax.Array:
    return jnp.cumsum(counts, dtype=jnp.int32) - counts


def _at(values: jax.Array, where: jax.Array) -> jax.Array:
    return values.at[where].get(mode="promise_in_bounds", wrap_negative_indices=False)
