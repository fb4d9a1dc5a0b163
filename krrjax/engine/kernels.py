"""The Gaussian kernel exp(−‖x − x′‖₂² / 2σ²) and the Laplacian exp(−‖x − x′‖₁ / σ), by tiles."""

from functools import partial
from numbers import Real
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from krrjax.engine.distances import distance_tile
from krrjax.engine.features import Tile

KERNELS = ("gaussian", "laplacian")


class Kernel(NamedTuple):
    """A kernel's name and its width σ, in the unit of the features."""

    name: str
    sigma: float

    @property
    def rate(self) -> float:
        """γ in exp(−γ·distance), which is also scikit-learn's `gamma`."""
        rate = 0.5 / self.sigma / self.sigma if self.name == "gaussian" else 1 / self.sigma
        return min(float(rate), 1e300)

    def tile(self, left: Tile, right: Tile, ridge: float = 0.0) -> jax.Array:
        """Kernel values of shape (left.size, right.size), zero in padded rows and columns.

        A tile with itself gets exactly 1 + `ridge` on its whole diagonal, so that padded rows
        leave a matrix positive definite.
        """
        distances = distance_tile(left, right, self.name)
        scalars = [self.rate, len(left.rows), len(right.rows), left is right, ridge]
        return kernel_values(distances, np.array(scalars, float))


@partial(jax.jit, donate_argnums=0)
def kernel_values(distances: jax.Array, scalars: jax.Array) -> jax.Array:
    rate, height, width, on_diagonal, ridge = scalars
    row, column = jnp.indices(distances.shape, sparse=True)
    values = jnp.exp(-rate * jnp.maximum(distances, 0))
    values = jnp.where((row < height) & (column < width), values, 0)
    return jnp.where((on_diagonal > 0) & (row == column), 1 + ridge, values)


def median_length(distances: np.ndarray, kernel: str) -> float:
    """The median distance between distinct rows, as a length: the natural scale of σ."""
    distinct = distances[distances > 1e-12 * distances.max()]
    median = float(np.median(distinct)) if distinct.size else 1.0
    return median**0.5 if kernel == "gaussian" else median


def check_kernel(name: object) -> str:
    if name not in KERNELS:
        raise ValueError(f"kernel must be 'gaussian' or 'laplacian', not {name!r}.")
    return str(name)


def check_positive(name: str, value: object, *, or_zero: bool = False) -> float:
    """`value` as a float, if it is finite and above zero (or zero, where that is allowed)."""
    number = float(value) if isinstance(value, Real) else np.nan
    if not (np.isfinite(number) and (number > 0 or (or_zero and number == 0))):
        bound = "0 or more" if or_zero else "above 0"
        raise ValueError(f"{name} must be a finite number {bound}, not {value}.")
    return number
