"""Tune σ, λ and a weight for each group of features by the gradient of the marginal likelihood."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.linalg import solve_triangular

from krrjax.descriptors.base import Group
from krrjax.engine.features import pad_rows
from krrjax.engine.runtime import compiled, float64, matmul

STEPS = 30

# Rows and groups are padded to multiples of these, because each shape compiles once.
_ROW_STEP = 192
_GROUP_STEP = 16
# The precision of a normal prior on each log weight, which holds groups that few rows occupy.
_PRIOR = 0.3
_LEAST_LAM = 1e-5


class Tuned(NamedTuple):
    """The Gaussian kernel's σ and λ, for features whose groups are multiplied by `weights`."""

    weights: np.ndarray
    sigma: float
    lam: float


class _Logs(NamedTuple):
    """Logarithms of the rate 1/2σ², of λ, and of each group's squared weight."""

    rate: Any
    lam: Any
    weights: Any


def tuning_bytes(rows: int, groups: int) -> int:
    """The most memory that `tune_weights` takes: two copies of the distances, and some matrices."""
    return 8 * (_rounded_up(groups, _GROUP_STEP) + 10) * _rounded_up(rows, _ROW_STEP) ** 2


def _rounded_up(count: int, step: int) -> int:
    return -(-count // step) * step


@float64()
def tune_weights(
    groups: Sequence[Group], targets: np.ndarray, advance: Callable[[float], None]
) -> Tuned:
    """Maximise the likelihood of targets (m, t) under a Gaussian process on the groups of features.

    The weights leave the features' total variance as it was.
    """
    count = len(targets)
    variances = np.array([sum(columns.variance(count) for columns in group) for group in groups])
    targets = (targets - targets.mean(axis=0))[:, np.ptp(targets, axis=0) > 0]
    if not (variances.sum() > 0 and targets.size):
        return Tuned(np.ones(len(groups)), 1.0, 1.0)
    size = _rounded_up(count, _ROW_STEP)
    # Single precision halves the memory that each step reads; `_LEAST_LAM` covers its rounding.
    distances = np.zeros((_rounded_up(len(groups), _GROUP_STEP), size, size), np.float32)
    for group, square in zip(groups, distances, strict=False):
        _add_distances(square[:count, :count], group, variances.sum() ** -0.5)
    problem = jax.device_put(
        (distances.reshape(len(distances), -1), pad_rows(targets, size), np.arange(size) < count)
    )
    del distances
    logs = _Logs(np.array(-3.0), np.array(-5.0), np.zeros(len(problem[0])))
    logs, state = jax.device_put((logs, _optimiser().init(logs)))
    for _ in range(STEPS):
        logs, state = jax.block_until_ready(_step(logs, state, *problem))
        advance(1)
    squares = np.exp(np.asarray(logs.weights)[: len(groups)])
    growth = squares @ variances / variances.sum()
    rate = np.exp(float(logs.rate)) * growth / variances.sum()
    lam = _LEAST_LAM + float(np.exp(logs.lam))
    return Tuned(np.sqrt(squares / growth), float(np.sqrt(0.5 / rate)), lam)


def _add_distances(squares: np.ndarray, group: Group, scale: float) -> None:
    """Fill `squares` with the squared distances between the rows, after scaling them."""
    count = len(squares)
    for rows, values in group:
        if 3 * len(rows) < count:
            scaled = (scale * values).astype(np.float32)
            squares[np.ix_(rows, rows)] += scaled @ scaled.T
        else:
            dense = np.zeros((count, values.shape[1]))
            dense[rows] = values
            centred = (scale * (dense - dense.mean(axis=0))).astype(np.float32)
            squares += centred @ centred.T.copy()
    norms = squares.diagonal().copy()
    squares *= -2
    squares += norms
    squares += norms[:, None]


def _optimiser() -> Any:
    import optax

    return optax.adam(optax.cosine_decay_schedule(0.5, STEPS, alpha=0.1), b1=0.7, b2=0.9)


@compiled
def _step(logs: _Logs, state: Any, *problem: jax.Array) -> tuple[_Logs, Any]:
    # A matrix that rounding has left indefinite gives NaN: the step then raises λ and no more.
    fallback = _Logs(0.0, -1.0, 0.0)
    slopes = jax.tree.map(
        lambda slope, other: jnp.where(jnp.isfinite(slope), slope, other),
        jax.grad(_loss)(logs, *problem),
        fallback,
    )
    updates, state = _optimiser().update(slopes, state)
    return jax.tree.map(jnp.add, logs, updates), state


def _loss(logs: _Logs, distances: jax.Array, targets: jax.Array, real: jax.Array) -> jax.Array:
    rates = jnp.exp(logs.rate + logs.weights).astype(distances.dtype)
    exponents = matmul(rates, distances).reshape(len(real), -1).astype(targets.dtype)
    kernel = jnp.where(real[:, None] & real, jnp.exp(-exponents), 0)
    matrix = kernel + jnp.diag(jnp.where(real, _LEAST_LAM + jnp.exp(logs.lam), 1))
    return (
        negative_log_likelihood(matrix, targets, real.sum()) + _PRIOR / 2 * (logs.weights**2).sum()
    )


@jax.custom_vjp
def negative_log_likelihood(matrix: jax.Array, targets: jax.Array, count: jax.Array) -> jax.Array:
    """−log p(y) up to a constant, for covariance s·`matrix` at the best s; a mean over targets."""
    return _value_and_slope(matrix, targets, count)[0]


def _value_and_slope(
    matrix: jax.Array, targets: jax.Array, count: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """The slope in closed form takes a third of the work of differentiating the factorisation."""
    factor = jnp.linalg.cholesky(matrix)
    half = solve_triangular(factor, jnp.eye(len(matrix)), lower=True)
    inverse = matmul(half.T, half)
    weights = matmul(inverse, targets)
    fits = (targets * weights).sum(axis=0)
    value = count / 2 * jnp.log(fits).mean() + jnp.log(jnp.diag(factor)).sum()
    return value, (inverse - count / len(fits) * matmul(weights / fits, weights.T)) / 2


negative_log_likelihood.defvjp(_value_and_slope, lambda slope, factor: (factor * slope, None, None))
