"""Kernels as immutable objects. Their width σ is a leaf of a pytree, so it never recompiles."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np

from krrjax.engine.distances import distance_tile
from krrjax.engine.features import Tile
from krrjax.engine.runtime import compiled


@dataclass(frozen=True)
class Kernel(ABC):
    """k(x, x′) of width `sigma`, in the unit of the features, from distances d = Σ|x − x′|ᵖ."""

    sigma: Any
    name: ClassVar[str]
    p: ClassVar[int] = 2

    def __init_subclass__(cls) -> None:
        # Not as a dataclass: JAX's caches would take two with the same fields for one another.
        jax.tree_util.register_pytree_node(cls, lambda it: ([it.sigma], cls), lambda _, a: cls(*a))

    @abstractmethod
    def from_distances(self, distances: Any, left: Any, right: Any) -> jax.Array:
        """Kernel values. `left` and `right` are the rows' own Σ|x|ᵖ, ready to broadcast."""

    def diagonal(self, tile: Tile) -> jax.Array:
        """k(x, x) for each row, shape (size,)."""
        return self.from_distances(jnp.zeros(tile.size), tile.norms, tile.norms)

    def tile(self, left: Tile, right: Tile, ridge: Any = 0.0) -> jax.Array:
        """Kernel values of shape (left.size, right.size), zero in padded rows and columns.

        A tile with itself gets `ridge`, a number or one for each row, added to its diagonal, and
        1 there for padding, so that it is positive definite.
        """
        ridges = np.full(left.size, ridge if left is right else -1, float)
        return _tile(distance_tile(left, right, self.p), self, left.norms, right.norms, ridges)

    @classmethod
    def median_width(cls, distances: np.ndarray) -> float:
        """The median distance between distinct rows, as a length: the natural scale of σ."""
        distinct = distances[distances > 1e-12 * distances.max(initial=0)]
        return float(np.median(distinct)) ** (1 / cls.p) if distinct.size else 1.0

    def _scaled(self, values: Any) -> jax.Array:
        return values * jnp.minimum((1 / self.sigma) ** self.p, 1e300)


class Gaussian(Kernel):
    """exp(−‖x − x′‖₂² / 2σ²)."""

    name = "gaussian"

    def from_distances(self, distances: Any, left: Any, right: Any) -> jax.Array:
        return jnp.exp(-0.5 * self._scaled(distances))


class Laplacian(Kernel):
    """exp(−‖x − x′‖₁ / σ)."""

    name, p = "laplacian", 1

    def from_distances(self, distances: Any, left: Any, right: Any) -> jax.Array:
        return jnp.exp(-self._scaled(distances))


class Matern32(Kernel):
    """(1 + r)·exp(−r), with r = √3·‖x − x′‖₂ / σ."""

    name = "matern32"

    def from_distances(self, distances: Any, left: Any, right: Any) -> jax.Array:
        # The floor keeps the square root's gradient finite at zero distance.
        r = jnp.sqrt(jnp.maximum(3 * self._scaled(distances), 1e-30))
        return (1 + r) * jnp.exp(-r)


class Linear(Kernel):
    """x·x′ / σ²."""

    name = "linear"

    def from_distances(self, distances: Any, left: Any, right: Any) -> jax.Array:
        return self._scaled(left + right - distances) / 2


def kernel_class(name: object) -> type[Kernel]:
    """The kernel that users mean by `name`."""
    for kind in (Gaussian, Laplacian):
        if name == kind.name:
            return kind
    raise ValueError(f"kernel must be 'gaussian' or 'laplacian', not {name!r}.")


def tile_values(distances: Any, kernel: Kernel, left: Any, right: Any, ridges: Any) -> jax.Array:
    """A tile of K + λI from its distances and norms. Negative `ridges` mark it as off-diagonal."""
    values = kernel.from_distances(jnp.maximum(distances, 0), left[:, None], right[None, :])
    values = jnp.where(distances < jnp.inf, values, 0)
    own = kernel.from_distances(jnp.zeros_like(left), left, left) + ridges
    on_diagonal = jnp.eye(len(left), len(right), dtype=bool) & (ridges >= 0)[:, None]
    return jnp.where(on_diagonal, jnp.where(left < jnp.inf, own, 1)[:, None], values)


_tile = partial(compiled, donate_argnums=0)(tile_values)
