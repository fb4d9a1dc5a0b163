"""How far each term of MBTR varies over a set of molecules, summed on the device."""

from functools import partial
from itertools import product

import jax
import jax.numpy as jnp
import numpy as np

from krrjax.descriptors.layout import Layout, row_jobs, slabs_of
from krrjax.descriptors.terms import Term
from krrjax.engine.features import NOWHERE, SLAB, slab_count
from krrjax.engine.runtime import compiled, in_parallel, job_workers


def spreads(layout: Layout, terms: list[Term]) -> np.ndarray:
    """Each term's root-mean-square distance from its mean; 1 if the molecules are all alike."""
    count = len(layout.molecules)
    ranks = {it.order: layout.occupied(it.order).any(axis=0).cumsum() for it in terms}
    most = max(int(ranks[it.order][-1]) * slab_count(it.grid.points) for it in terms)

    def sums(job: tuple[np.ndarray, Term]) -> np.ndarray:
        totals, n = (
            np.zeros((2, max(128, 1 << most.bit_length()), SLAB)),
            slab_count(job[1].grid.points),
        )
        for (one,) in layout.computed(job[0], job[1:]):
            columns, filled = np.full(len(one.values), NOWHERE, np.int32), one.slots >= 0
            blocks = ranks[job[1].order][np.nonzero(filled)[1]] - 1
            columns[slabs_of(one.slots[filled], n)] = slabs_of(blocks, n)
            totals = _add_moments(totals, one.values, columns)
        return np.asarray(totals)

    # With a job for each term, the terms also compile side by side.
    found = np.array(list(in_parallel(sums, product(row_jobs(count), terms), job_workers())))
    moments = found.reshape(-1, len(terms), *found.shape[1:]).sum(axis=0) / count
    squares = moments[:, 1].sum(axis=(1, 2))
    variances = squares - (moments[:, 0] ** 2).sum(axis=(1, 2))
    return np.sqrt(np.where(variances > 1e-12 * squares, variances, 1))


@partial(compiled, donate_argnums=0)
def _add_moments(totals: jax.Array, values: jax.Array, columns: jax.Array) -> jax.Array:
    """Add each slab of `values`, and its square, to the total for its columns."""
    return totals.at[:, columns].add(jnp.stack([values, values**2]), mode="drop")
