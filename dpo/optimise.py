"""The loops that fit polynomial parameters: pure functions of arrays, made for jit and vmap.

Every loss refits the line w0 + w·x by least squares, so only the parameters are searched.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax

# A spread of x below this share of its size is rounding error, and carries no line.
FLAT = 1e-24


class Problem(NamedTuple):
    """Polynomials over shared monomials, and the property that they should follow."""

    coefficients: Any  # (molecules, monomials)
    exponents: Any  # (monomials, parameters)
    target: Any  # (molecules,)


class Run(NamedTuple):
    """`losses[t]` is the mean squared error after t steps, and NaN past the last step."""

    parameters: Any
    steps: Any
    converged: Any
    losses: Any

    @property
    def loss(self) -> Any:
        """The latest loss."""
        return self.losses[self.steps]


def lbfgs(problem: Problem, weights: Any, start: Any, tolerance: Any, max_steps: int) -> Run:
    """L-BFGS, until the gradient of the unexplained share of variance is under `tolerance`.

    `weights` has one entry for each molecule, sums to 1, and is 0 outside the training set.
    """
    variance = weights @ _centred(problem.target, weights) ** 2
    optimiser = optax.lbfgs()

    def loss(parameters: Any) -> Any:
        return mean_squared_error(parameters, problem, weights) / variance

    def step(parameters: Any, value: Any, gradient: Any, state: Any) -> tuple[Any, Any]:
        return optimiser.update(
            gradient, state, parameters, value=value, grad=gradient, value_fn=loss
        )

    def settled(previous: Any, value: Any, gradient: Any) -> Any:
        return jnp.linalg.norm(gradient) < tolerance

    run = _iterate(loss, step, settled, start, optimiser.init(start), max_steps)
    return run._replace(losses=run.losses * variance)


def gradient_descent(
    problem: Problem, weights: Any, start: Any, tolerance: Any, max_steps: int, rate: Any
) -> Run:
    """The paper's optimiser: steps at a fixed rate, until the loss changes by under `tolerance`."""
    optimiser = optax.sgd(rate)

    def step(parameters: Any, value: Any, gradient: Any, state: Any) -> tuple[Any, Any]:
        return optimiser.update(gradient, state)

    def settled(previous: Any, value: Any, gradient: Any) -> Any:
        return jnp.abs(previous - value) < tolerance

    loss = partial(mean_squared_error, problem=problem, weights=weights)
    return _iterate(loss, step, settled, start, optimiser.init(start), max_steps)


def mean_squared_error(parameters: Any, problem: Problem, weights: Any) -> Any:
    """The error of the best line through the descriptor values at `parameters`."""
    # The derivative of a plain d**0 at d = 0 is NaN, and every fit starts there.
    powers = jnp.where(problem.exponents > 0, parameters ** jnp.maximum(problem.exponents, 1), 1)
    values = problem.coefficients @ powers.prod(axis=1)
    x, y = _centred(values, weights), _centred(problem.target, weights)
    spread = weights @ x**2
    slope = jnp.where(spread > FLAT * (weights @ values**2), weights @ (x * y) / spread, 0)
    # The loss is stationary in the slope, so holding it fixed leaves the gradient exact.
    return weights @ (y - jax.lax.stop_gradient(slope) * x) ** 2


def _centred(values: Any, weights: Any) -> Any:
    return values - weights @ values


def _iterate(
    loss: Callable[[Any], Any],
    step: Callable[[Any, Any, Any, Any], tuple[Any, Any]],
    settled: Callable[[Any, Any, Any], Any],
    start: Any,
    state: Any,
    max_steps: int,
) -> Run:
    def unfinished(carry: tuple[Run, Any, Any]) -> Any:
        run = carry[0]
        return ~run.converged & (run.steps < max_steps) & jnp.isfinite(run.loss)

    def advance(carry: tuple[Run, Any, Any]) -> tuple[Run, Any, Any]:
        run, gradient, state = carry
        previous = run.loss
        updates, state = step(run.parameters, previous, gradient, state)
        parameters = optax.apply_updates(run.parameters, updates)
        value, gradient = jax.value_and_grad(loss)(parameters)
        losses = run.losses.at[run.steps + 1].set(value)
        run = Run(parameters, run.steps + 1, settled(previous, value, gradient), losses)
        return run, gradient, state

    value, gradient = jax.value_and_grad(loss)(start)
    losses = jnp.full(max_steps + 1, jnp.nan).at[0].set(value)
    first = Run(start, jnp.array(0), settled(jnp.inf, value, gradient), losses)
    return jax.lax.while_loop(unfinished, advance, (first, gradient, state))[0]
