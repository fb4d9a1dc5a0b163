"""Solve for many λ, and with many folds left out, from the factor for one λ₀.

With B = (K + λ₀I)⁻¹, the weights for any λ are B·(I + (λ − λ₀)·B)⁻¹y. The Lanczos vectors of B
and y do not depend on λ, so one recurrence serves them all. This is called shift-and-invert.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import chex
import jax
import jax.numpy as jnp
import numpy as np

from krrjax.engine.cholesky import Factor, Vectors
from krrjax.engine.runtime import compiled

# By then, another factor would have been cheaper.
MOST_STEPS = 110
# Up to this many rows of tiles, one program for a whole step repays its compilation.
_FUSED_SIDE = 10


class LeaveOut(NamedTuple):
    """B for each of k vectors, as if its own fold of rows were not there.

    With A the whole inverse, fold I turns Av into Av − A[:, I]·c, where c = (A_II)⁻¹(Av)_I. That
    is zero on I, where −c, the prediction for those rows, takes its place.

    Attributes:
        blocks: `held_out` of the factor's trailing tiles, which hold all the folds.
        folds: On those tiles, which rows each vector leaves out.
    """

    factor: Factor
    blocks: Factor
    folds: Vectors

    def apply(self, vectors: Vectors) -> Vectors:
        count = len(self.folds)
        tail, whitened = self.factor.trailing(count), self.factor.whiten(vectors)
        solved = self.blocks.solve(tail.back_substitute(whitened[-count:]))
        predictions = [-part * fold for part, fold in zip(solved, self.folds, strict=True)]
        whitened[-count:] = map(jnp.add, whitened[-count:], tail.whiten(predictions))
        found = self.factor.back_substitute(whitened)
        found[-count:] = map(jnp.where, self.folds, predictions, found[-count:])
        return found

    def for_many_solves(self) -> Callable[[Vectors], Vectors]:
        quick = LeaveOut(self.factor.for_many_solves(), self.blocks.for_many_solves(), self.folds)
        return partial(_fused, quick) if len(self.factor.rows) <= _FUSED_SIDE else quick.apply


@compiled
def _fused(operator: LeaveOut, vectors: Vectors) -> Vectors:
    # Compiler options cannot be nested, so the functions of single tiles are inlined.
    with jax.disable_jit():
        return operator.apply(vectors)


class _Shifted(NamedTuple):
    """The solve of one shift's tridiagonal system, updated as the system grows by a row."""

    pivot: jax.Array
    residual: jax.Array
    direction: jax.Array
    solution: jax.Array


class _State(NamedTuple):
    vector: jax.Array
    previous: jax.Array
    beta: jax.Array
    lengths: jax.Array
    shifted: _Shifted


def shifted_solutions(
    inverse: Callable[[Vectors], Vectors],
    targets: Vectors,
    kept: jax.Array,
    shifts: np.ndarray,
    tol: float,
    patient: bool = True,
) -> tuple[jax.Array, np.ndarray]:
    """Solutions of shape (s, k, rows), and each shift's largest relative residual, shape (s,).

    Args:
        inverse: B. What it gives outside the `kept` rows is combined like the solutions.
        targets: k vectors.
        kept: The rows of each vector's system, boolean of shape (k, rows).
        shifts: λ − λ₀, of shape (s, 1), or (s, k) for a λ of each vector's own.
        patient: If not, stop early when the smallest λ will need another factor anyway.
    """
    state, vectors = _start(targets, kept, len(shifts))
    on_device = jax.device_put(shifts)
    for step in range(1, MOST_STEPS + 1):
        state, vectors, found = _step(state, inverse(vectors), kept, on_device)
        residuals = np.nan_to_num(np.asarray(found), nan=np.inf, posinf=np.inf)
        unfinished = (residuals > tol) & np.isfinite(residuals)
        # Residuals fall geometrically, which tells where they will be after the last step.
        hopeless = not patient and step >= 10 and residuals.max() > tol ** (step / MOST_STEPS)
        if not (unfinished & (shifts[:, 0] >= 0 if hopeless else True)).any():
            break
    return state.shifted.solution, residuals


@partial(compiled, static_argnums=2)
def _start(targets: Vectors, kept: jax.Array, count: int) -> tuple[_State, Vectors]:
    vector, lengths = _normalised(jnp.hstack(targets) * kept)
    one = _Shifted(jnp.ones_like(lengths), lengths, jnp.zeros_like(vector), jnp.zeros_like(vector))
    shifted = jax.tree.map(lambda leaf: jnp.stack([leaf] * count), one)
    state = _State(vector, jnp.zeros_like(vector), jnp.zeros_like(lengths), lengths, shifted)
    return state, jnp.split(vector, len(targets), axis=1)


@partial(compiled, donate_argnums=0)
def _step(
    state: _State, products: Vectors, kept: jax.Array, shifts: jax.Array
) -> tuple[_State, Vectors, jax.Array]:
    product = jnp.hstack(products)
    chex.assert_equal_shape([product, kept, state.vector])
    remainder = product * kept - state.beta * state.previous
    alpha = (remainder * state.vector).sum(axis=1, keepdims=True)
    vector, beta = _normalised(remainder - alpha * state.vector)

    def advance(old: _Shifted, shift: jax.Array) -> _Shifted:
        coupling = shift * state.beta
        pivot = 1 + shift * alpha - coupling**2 / old.pivot
        # A pivot at or under zero means that K + λI is not positive definite.
        pivot = jnp.where(pivot > 0, pivot, jnp.nan)
        direction = (product - coupling * old.direction) * (1 / pivot)
        residual = -shift * beta / pivot * old.residual
        return _Shifted(pivot, residual, direction, old.solution + old.residual * direction)

    shifted = jax.vmap(advance)(state.shifted, shifts[..., None])
    relative = jnp.abs(shifted.residual) / jnp.where(state.lengths > 0, state.lengths, 1)
    state = _State(vector, state.vector, beta, state.lengths, shifted)
    return state, jnp.split(vector, len(products), axis=1), relative.max(axis=(1, 2))


def _normalised(vectors: jax.Array) -> tuple[jax.Array, jax.Array]:
    lengths = jnp.linalg.norm(vectors, axis=1, keepdims=True)
    return vectors / jnp.where(lengths > 0, lengths, 1), lengths
