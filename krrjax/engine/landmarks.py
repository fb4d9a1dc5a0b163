"""Kernel functions of the items that make up a row, such as a molecule's atoms, by landmarks.

A function is Σⱼ βⱼ·k(x, zⱼ) over m landmarks z, with a Matérn-3/2 kernel. Each item has c such
functions, its channels. Items come in layers of shape (rows, LAYER, columns), so that a few
compiled programs serve rows with any number of items.
"""

import warnings
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import scipy.linalg

from krrjax.engine.kernels import Matern32
from krrjax.engine.runtime import compiled, matmul

LAYER = 12
# Bounds the coefficients, whose rounding in float32 would otherwise show.
_JITTER = 1e-5


class Basis(NamedTuple):
    """Landmarks of shape (m, d), and each column's factor in the distance, shape (d,)."""

    landmarks: Any
    scales: Any

    def kernel(self, items: Any) -> jax.Array:
        """Shape (..., m) for items of shape (..., d), in their precision."""
        centre = self.landmarks.mean(axis=0)
        left, right = ((it - centre) * self.scales for it in (items, self.landmarks))
        squares = (left**2).sum(axis=-1, keepdims=True) + (right**2).sum(axis=-1)
        return Matern32(1.0).from_distances(squares - 2 * matmul(left, right.T), None, None)

    def whitening(self) -> tuple[np.ndarray, np.ndarray]:
        """W of shape (m, m), and how much each feature k·W varies. The first varies most.

        Coefficients β = W·θ have the kernel's prior if θ is standard normal.
        """
        own = np.asarray(_among_landmarks(self))
        values, vectors = scipy.linalg.eigh(own, driver="evd", check_finite=False)
        values, vectors = np.maximum(values[::-1], 0), vectors[:, ::-1]
        # With fixed signs, the same random numbers make the same draws on any machine.
        vectors = vectors * np.where(vectors.T @ np.arange(1, len(own) + 1) < 0, -1, 1)
        return vectors / np.sqrt(values + _JITTER), values / len(values)


def chosen_landmarks(
    items: np.ndarray, weights: np.ndarray, scales: np.ndarray, count: int
) -> np.ndarray:
    """`count` centres of weighted items (n, d). Their seeding reaches out to rare kinds."""
    from sklearn.cluster import KMeans, kmeans_plusplus

    if len(items) <= count:
        return np.resize(items, (count, len(scales)))
    centre = items.mean(axis=0)
    scaled = (items - centre) * scales
    seeds, _ = kmeans_plusplus(
        scaled, count, sample_weight=weights, random_state=0, n_local_trials=1
    )
    # Repeated items may leave fewer distinct centres, which does no harm.
    with warnings.catch_warnings(action="ignore"):
        found = KMeans(count, init=seeds, max_iter=2).fit(scaled, sample_weight=weights)
    return (found.cluster_centers_ / scales + centre).astype(np.float32)


@compiled
def add_values(total: jax.Array, basis: Basis, coefficients: Any, items: Any) -> jax.Array:
    """`total`, of shape (..., c), plus the functions with coefficients (m, c) at the items."""
    return total + matmul(basis.kernel(items), coefficients)


@compiled
def add_design(total: Any, basis: Basis, whitening: Any, items: Any, slopes: Any) -> jax.Array:
    """`total`, (rows, c, m), plus each row's slope in θ, from its `slopes` in its items' values."""
    return total + matmul(slopes.mT, matmul(basis.kernel(items), whitening))


def _responses(basis: Basis, changes: Any, items: Any, slopes: Any) -> tuple[jax.Array, jax.Array]:
    """How each row moves with k `changes` (c, m, k) of β, shape (rows, k).

    The second result, (rows, c), is about the variance for each unit of a channel's prior that
    no landmark is near enough to explain.
    """
    kernel = basis.kernel(items)
    design = matmul(slopes.mT, kernel).reshape(len(items), -1)
    unexplained = ((1 - kernel.max(axis=2, keepdims=True)) * slopes) ** 2
    return matmul(design, changes.reshape(design.shape[1], -1)), unexplained.sum(axis=1)


responses = compiled(_responses)


@compiled
def response_slopes(basis: Basis, changes: Any, items: Any, slopes: Any, weights: Any) -> Any:
    """The slope of Σ weights · `responses` in the logarithm of each column's scale."""

    def total(logs: jax.Array) -> jax.Array:
        scaled = basis._replace(scales=basis.scales * jnp.exp(logs))
        return (_responses(scaled, changes, items, slopes)[0] * weights).sum()

    return jax.grad(total)(jnp.zeros_like(basis.scales))


@compiled
def norm_slopes(basis: Basis, products: Any) -> jax.Array:
    """The slope of ½ Σ products · k(z, z) in the logarithm of each column's scale."""

    def total(logs: jax.Array) -> jax.Array:
        scaled = basis._replace(scales=basis.scales * jnp.exp(logs))
        return (_among(scaled) * products).sum() / 2

    return jax.grad(total)(jnp.zeros(len(basis.scales)))


def _among(basis: Basis) -> jax.Array:
    exact = jax.tree.map(lambda it: it.astype(np.float64), basis)
    return exact.kernel(exact.landmarks)


_among_landmarks = compiled(_among)


@partial(compiled, static_argnums=0)
def zeros(shape: tuple[int, ...]) -> jax.Array:
    """In float32, made on the device."""
    return jnp.zeros(shape, np.float32)
