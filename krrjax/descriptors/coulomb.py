"""The sorted Coulomb matrix (Rupp, Tkatchenko, Müller and von Lilienfeld 2012)."""

from collections.abc import Iterator, Sequence
from numbers import Integral
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from sklearn.utils.validation import check_is_fitted

from krrjax.descriptors.base import Descriptor
from krrjax.engine import memory
from krrjax.engine.features import SLAB, Features, SlabWriter, Stack, in_steps, pad_rows, slab_count
from krrjax.engine.runtime import compiled, float64, tiling
from krrjax.molecules.checks import raise_first, valid_molecules
from krrjax.molecules.container import Molecules

# Relative differences under these are rounding: between row norms, and between entries.
_NORM_TIE = 1e-8
_ENTRY_TIE = 1e-6
_TIED_AT_ONCE = 32


class CoulombMatrix(Descriptor):
    """0.5·Z^2.4 on the diagonal and Zi·Zj/r off it (r in Å), sorted by descending row norm.

    Atoms whose norms tie are ordered by their entries with the atoms already placed, so the
    matrix of a symmetric molecule does not depend on its atom order or orientation either.

    Args:
        n_atoms_max: The side of the matrices that `transform` gives. Default: the largest
            training molecule. A model with `descriptor=CoulombMatrix()` needs no such limit.
        species: Symbols or atomic numbers to accept. Default: those in training.
    """

    default_kernel = "laplacian"

    def __init__(
        self, n_atoms_max: int | None = None, *, species: Sequence[int | str] | None = None
    ) -> None:
        self.n_atoms_max = n_atoms_max
        self.species = species

    def fit_checked(self, molecules: Molecules) -> Self:
        side = molecules.sizes.max() if self.n_atoms_max is None else self.n_atoms_max
        if not isinstance(side, Integral) or side < 1:
            raise ValueError(f"n_atoms_max must be a whole number above 0, not {side!r}.")
        self.fit_species(molecules, self.species)
        self.n_atoms_max_ = int(side)
        return self

    @float64()
    def transform(self, X: Any) -> np.ndarray:
        """Whole zero-padded matrices, row by row as in DScribe: shape (n, n_atoms_max²)."""
        check_is_fitted(self)
        molecules, side = valid_molecules(X), self.n_atoms_max_
        reason = (
            f"it has more than n_atoms_max={side} atoms; raise that, or pass "
            "descriptor=CoulombMatrix() to the model, which takes any size"
        )
        too_large = dict.fromkeys(np.flatnonzero(molecules.sizes > side).tolist(), reason)
        raise_first(molecules, self.faults(molecules) | too_large)
        job = f"A dense array of {len(molecules):,} Coulomb matrices"
        remedy = "Pass descriptor=CoulombMatrix() to the model, which stores no padding."
        memory.require(8 * len(molecules) * side**2, job, remedy, on_host=True)
        dense = np.zeros((len(molecules), side, side))
        for rows, matrices in sorted_matrices(molecules):
            inner = slice(min(side, matrices.shape[1]))
            dense[rows, inner, inner] = np.asarray(matrices)[: len(rows), inner, inner]
        return dense.reshape(len(molecules), -1)

    def parts(self, molecules: Molecules, p: int) -> dict[str, Features]:
        """Lower triangles, in which a larger molecule only adds columns at the end."""
        lengths = molecules.sizes * (molecules.sizes + 1) // 2
        starts = np.arange(slab_count(int(lengths.max()))) * SLAB

        def stacks(rows: np.ndarray, size: int) -> list[Stack]:
            numbers = np.arange(slab_count(int(lengths[rows].max())))
            writer = SlabWriter(numbers, size, np.ones(len(numbers)))
            for members, matrices in sorted_matrices(molecules[rows]):
                # An entry off the diagonal stands for two in the whole matrix.
                slabs = _triangles(matrices, 2 ** (1 / p))
                table = np.arange(len(slabs)).reshape(len(matrices), -1)
                writer.write(slabs, table[: len(members), : len(numbers)], members, len(matrices))
            return writer.stacks

        return {"coulomb": Features(lengths[:, None] > starts, np.ones(len(starts), int), stacks)}


def sorted_matrices(molecules: Molecules) -> Iterator[tuple[np.ndarray, Any]]:
    """Batches of rows and their sorted matrices, padded to shape (b, s, s).

    The few molecules with tied atoms come a second time, with their ties broken on the host.
    """
    # Powers of two, so that a few shapes serve every size of molecule.
    padded_sizes = 2 ** np.ceil(np.log2(np.maximum(molecules.sizes, 32))).astype(int)
    for side in np.unique(padded_sizes).tolist():
        batch = max(1, max(2**18, 2 * tiling().pairs) // side**2)
        for rows in in_steps(np.flatnonzero(padded_sizes == side), batch):
            sizes, atoms = molecules.sizes[rows], molecules.atom_indices(rows)
            real = np.arange(side) < pad_rows(sizes, batch)[:, None]
            charges, positions = np.zeros((batch, side)), np.zeros((batch, side, 3))
            charges[real], positions[real] = molecules.numbers[atoms], molecules.positions[atoms]
            matrices, tied = coulomb_batch(charges, positions)
            yield rows, matrices
            tied, room = np.asarray(tied), min(batch, _TIED_AT_ONCE)
            for members in in_steps(np.flatnonzero(tied.any(axis=1)), room):
                mended = np.array(_taken(matrices, pad_rows(members, room)))
                for matrix, member, size in zip(mended, members, sizes[members], strict=False):
                    matrix[:size, :size] = _break_ties(
                        matrix[:size, :size], tied[member, : size - 1]
                    )
                yield rows[members], mended


@compiled
def _taken(matrices: jax.Array, members: jax.Array) -> jax.Array:
    return matrices[members]


@compiled
def _triangles(matrices: jax.Array, off_diagonal: float) -> jax.Array:
    """The lower triangles, each padded to whole slabs: shape (b · slabs, SLAB)."""
    i, j = np.tril_indices(matrices.shape[1])
    values = matrices.reshape(len(matrices), -1)[:, i * matrices.shape[1] + j]
    values *= jnp.where(i == j, 1, off_diagonal)[None, :]
    return jnp.pad(values, ((0, 0), (0, -len(i) % SLAB))).reshape(-1, SLAB)


@compiled
@jax.vmap
def coulomb_batch(charges: jax.Array, positions: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Matrices sorted by row norm, and which rows tie with the next. Padding has no charge."""
    squared = sum((axis[:, None] - axis[None, :]) ** 2 for axis in positions.T)
    repulsion = jnp.outer(charges, charges) / jnp.sqrt(jnp.where(squared > 0, squared, 1))
    matrix = jnp.where(jnp.eye(len(charges), dtype=bool), jnp.diag(0.5 * charges**2.4), repulsion)
    norms = jnp.sqrt((matrix**2).sum(axis=1))
    order = jnp.argsort(-norms)
    norms = norms[order]
    return matrix[order[:, None], order[None, :]], norms[:-1] - norms[1:] < _NORM_TIE * norms[1:]


def _break_ties(matrix: np.ndarray, tied_with_next: np.ndarray) -> np.ndarray:
    """Among the orders that ties allow, the one whose lower triangle reads greatest.

    Every order that is best so far stays in the running. A few placed atoms fix all the others
    in space, so their number stays near the number of the molecule's symmetries.
    """
    ranks = np.concatenate([[0], np.cumsum(~tied_with_next)])
    orders = np.zeros((1, 0), int)
    for place, rank in enumerate(ranks):
        peers = np.flatnonzero(ranks == rank)
        earlier, peer = np.nonzero((orders[:, :, None] != peers).all(axis=1))
        orders = np.column_stack([orders[earlier], peers[peer]])
        if len(orders) == 1:
            continue
        entries = matrix[orders[:, place, None], orders]
        while (behind := entries < entries.max(axis=0) * (1 - _ENTRY_TIE)).any():
            keep = ~behind[:, behind.any(axis=0).argmax()]
            orders, entries = orders[keep], entries[keep]
    # What is left differs by near-ties alone, and any fixed score of the matrix settles those.
    score = np.sqrt(np.arange(matrix.size)).reshape(matrix.shape)
    return max((matrix[np.ix_(order, order)] for order in orders), key=lambda m: (m * score).sum())
