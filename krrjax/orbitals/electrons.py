"""One molecule's xTB solution in padded arrays, and the matrices that follow from it.

A molecule of size class N has room for N basis functions and N/2 atoms. Matrices are in Löwdin's
basis and in float32, energies are in eV and lengths in Å.
"""

from collections.abc import Callable
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np

from krrjax.engine.landmarks import LAYER
from krrjax.engine.runtime import tiling
from krrjax.molecules.elements import COVALENT_RADII

# As stretches (see `Contacts`): a bond fades from the first to the second.
FULL_BOND, NO_BOND = 1.2, 1.45
_SMALL_CLASSES = (48, 64, 112, 176, 272)


class Electrons(NamedTuple):
    """`Orbitals` and the atoms, padded. A block stacks these along a first axis.

    Attributes:
        atoms: The atom of each basis function, or −1.
        numbers: 0 where there is no atom.
        filled, size: The occupied orbitals, and all of them. An empty place in a block has 0.
        heavy, hydrogens, firsts, seconds: The atom in each place of the three families: atoms
            other than hydrogen, hydrogens, and the two ends of bonds between the first kind.
            An empty place has N/2.
        screening: The potential that the electrons' response to a charge on one atom gives at
            another, shape (atoms, atoms). `environments` computes it.
    """

    energies: Any
    occupations: Any
    atoms: Any
    momenta: Any
    vectors: Any
    overlap: Any
    charges: Any
    numbers: Any
    positions: Any
    filled: Any
    size: Any
    heavy: Any
    hydrogens: Any
    firsts: Any
    seconds: Any
    screening: Any = None


def places(size: int) -> list[int]:
    """The room for each family in a size class, in whole layers."""
    return [-(-int(share * size) // LAYER) * LAYER for share in (0.25, 0.5, 0.375)]


def window(size: int) -> int:
    """The room for the orbitals on one side of the gap."""
    return 5 * size // 8


def size_class(orbitals: int, filled: int, heavy: int, hydrogens: int, bonds: int) -> int:
    """The least class with room for a molecule. There are few, because each compiles once."""
    size = _SMALL_CLASSES[0]
    while (
        max(orbitals, 2 * (heavy + hydrogens)) > size
        or max(filled, orbitals - filled) > window(size)
        or bonds > places(size)[2]
    ):
        size = next((it for it in _SMALL_CLASSES if it > size), size * 3 // 32 * 16)
    return size


def for_each(function: Callable[..., Any], electrons: Electrons, *others: Any) -> Any:
    """`function` of each molecule of a block, inside a compiled program; zeros for empty places.

    `others` and the results have a row for each of the block's places, which in a large size
    class are more than its molecules.
    """
    count, size = electrons.energies.shape
    arguments = (electrons, *jax.tree.map(lambda it: it[:count], others))

    def one(own: tuple[Any, ...]) -> Any:
        traced = jax.jit(function)
        shapes = traced.eval_shape(*own)
        nothing = jax.tree.map(lambda it: jnp.zeros(it.shape, it.dtype), shapes)
        return jax.lax.cond(own[0].size > 0, lambda: traced(*own), lambda: nothing)

    # A CPU takes one molecule at a time, which stays in its cache.
    together = min(count, tiling().cells // size**2) or None
    with jax.default_matmul_precision("highest"):
        found = jax.lax.map(one, arguments, batch_size=together)
    more = tiling().molecules - count
    return jax.tree.map(lambda it: jnp.pad(it, [(0, more)] + [(0, 0)] * (it.ndim - 1)), found)


class Matrices(NamedTuple):
    """What both the environments and the operators are made from.

    Attributes:
        members: 1 where a basis function is on an atom, shape (atoms, N).
        on_site: 1 where two basis functions share an atom, shape (N, N).
        fock, density: F and P, whose trace is the number of occupied orbitals.
        fock_off, density_off, overlap_off: F, P and S between different atoms.
        offsets: From the second atom to the first, shape (atoms, atoms, 3).
        others: 1 for each pair of two real atoms, shape (atoms, atoms), as are the rest.
        coulomb: γ = 1/√(r² + 1), between charge clouds about 1 Å wide; 0 where `others` is.
        orders: Wiberg's bond orders.
        bonded: From 1 for a bond smoothly to 0.
    """

    members: jax.Array
    on_site: jax.Array
    fock: jax.Array
    density: jax.Array
    fock_off: jax.Array
    density_off: jax.Array
    overlap_off: jax.Array
    offsets: jax.Array
    others: jax.Array
    distances: jax.Array
    stretches: jax.Array
    coulomb: jax.Array
    orders: jax.Array
    bonded: jax.Array

    @classmethod
    def of(cls, one: Electrons) -> Self:
        count, real = len(one.numbers), one.numbers > 0
        members = (jnp.arange(count)[:, None] == one.atoms).astype(np.float32)
        on_site = ((one.atoms[:, None] == one.atoms) & (one.atoms >= 0)).astype(np.float32)
        fock = (one.vectors * one.energies) @ one.vectors.T
        density = (one.vectors * one.occupations) @ one.vectors.T
        fock_off, density_off, overlap_off = (
            it * (1 - on_site) for it in (fock, density, one.overlap)
        )
        offsets = one.positions[:, None] - one.positions
        others = (real[:, None] & real & ~jnp.eye(count, dtype=bool)).astype(np.float32)
        squares = (offsets**2).sum(axis=2)
        distances = jnp.sqrt(squares + 1 - others)
        radii = jnp.asarray(COVALENT_RADII, np.float32)[one.numbers]
        stretches = distances / (radii[:, None] + radii)
        rising = jnp.clip((NO_BOND - stretches) / (NO_BOND - FULL_BOND), 0, 1)
        return cls(
            *(members, on_site, fock, density, fock_off, density_off, overlap_off, offsets),
            *(others, distances, stretches, others * jax.lax.rsqrt(squares + 1)),
            orders=4 * members @ density_off**2 @ members.T,
            bonded=others * rising**2 * (3 - 2 * rising),
        )

    def directions(self) -> jax.Array:
        """Each atom's unit vectors along its bonds, summed by bond order, shape (atoms, 3)."""
        return ((self.orders / self.distances)[..., None] * self.offsets).sum(axis=1)

    def shell(self, one: Electrons, momentum: int) -> tuple[jax.Array, jax.Array]:
        """Each atom's first basis function of an angular momentum, and 1 if it has that shell."""
        own = self.members * (one.momenta == momentum)
        return own.argmax(axis=1), own.max(axis=1)
