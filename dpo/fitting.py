"""Polynomials and properties in, parameters and lines out."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from numbers import Integral, Real
from typing import Any, NamedTuple

import jax
import numpy as np

from dpo import optimise
from dpo.algebra import Polynomial

MAX_SYMBOLS = 64
MAX_MONOMIALS = 2048
MAX_STEPS = 1_000_000

# (tolerance, most steps). Those of gradient descent are the paper's.
_DEFAULTS = {"lbfgs": (1e-7, 500), "gradient-descent": (1e-5, 150)}
_RESTARTS = 8
# The line absorbs any scale of x, so a search can slide off to infinity and look settled.
_RUNAWAY = 100.0


@dataclass(frozen=True)
class Optimiser:
    """A method and its stopping rule. `None` takes the method's own default."""

    name: str = "lbfgs"
    learning_rate: float = 0.5
    tolerance: float | None = None
    max_steps: int | None = None

    def __post_init__(self) -> None:
        if self.name not in _DEFAULTS:
            raise ValueError(f"optimiser must be 'lbfgs' or 'gradient-descent', not {self.name!r}.")
        tolerance, max_steps = self.stopping_rule
        for name, value in (("learning_rate", self.learning_rate), ("tolerance", tolerance)):
            if not isinstance(value, Real) or not 0 < value < math.inf:
                raise ValueError(f"{name} must be a positive number, not {value!r}.")
        if not isinstance(max_steps, Integral) or not 1 <= max_steps <= MAX_STEPS:
            raise ValueError(f"max_steps must be from 1 to {MAX_STEPS:,}, not {max_steps!r}.")

    @property
    def stopping_rule(self) -> tuple[float, int]:
        """The tolerance and the most steps."""
        tolerance, max_steps = _DEFAULTS[self.name]
        return (
            tolerance if self.tolerance is None else self.tolerance,
            max_steps if self.max_steps is None else self.max_steps,
        )


class Fit(NamedTuple):
    """One fit, with its descriptor value for every molecule, in or out of its training set."""

    parameters: dict[str, float]
    intercepts: np.ndarray  # (properties,)
    slopes: np.ndarray  # (properties,)
    values: np.ndarray  # (molecules,)
    converged: bool
    losses: np.ndarray  # mean squared error at the start and after each step

    @property
    def steps(self) -> int:
        """How many times the parameters were updated."""
        return len(self.losses) - 1

    @property
    def predictions(self) -> np.ndarray:
        """Of shape (molecules, properties)."""
        return self.intercepts + self.values[:, None] * self.slopes


class Fitter:
    """Fits parameters to the first column of `properties`, and a line to every column.

    The polynomials become arrays once, padded to a few shapes so that fits share compiled code.
    A training set is a boolean mask over the molecules.
    """

    def __init__(
        self, polynomials: Sequence[Polynomial], properties: np.ndarray, optimiser: Optimiser
    ) -> None:
        monomials = sorted({term for polynomial in polynomials for term in polynomial.terms})
        self.symbols = sorted({symbol for monomial in monomials for symbol, _ in monomial})
        if len(self.symbols) > MAX_SYMBOLS or len(monomials) > MAX_MONOMIALS:
            raise ValueError(
                f"The polynomials hold {len(self.symbols):,} symbols in {len(monomials):,} "
                f"different terms. The limits are {MAX_SYMBOLS} and {MAX_MONOMIALS:,}."
            )
        exponents = np.zeros((_padded(len(monomials), 32), _padded(len(self.symbols), 8)))
        for row, monomial in enumerate(monomials):
            for symbol, power in monomial:
                exponents[row, self.symbols.index(symbol)] = power
        columns = {monomial: column for column, monomial in enumerate(monomials)}
        coefficients = np.zeros((_padded(len(polynomials), 256), len(exponents)))
        for row, polynomial in enumerate(polynomials):
            for monomial, coefficient in polynomial.terms.items():
                coefficients[row, columns[monomial]] = float(coefficient)
        self.properties = np.asarray(properties, dtype=float).reshape(len(polynomials), -1)
        self.problem = optimise.Problem(coefficients, exponents, self._pad(self.properties[:, 0]))
        self.optimiser = optimiser

    def fit(self, training: np.ndarray | None = None) -> Fit:
        """Fit from zeros. If L-BFGS stalls or runs away there, seeded starts are tried as well."""
        training = np.ones(len(self.properties), dtype=bool) if training is None else training
        weights = self._pad(training / training.sum())
        used = (weights @ np.abs(self.problem.coefficients)) @ self.problem.exponents > 0
        run = self._run(weights, np.zeros(len(used)))
        # Zeros are a saddle point for a term like p*q, or where they give every molecule one x.
        sizes = np.abs(run.parameters[used])
        sound = run.converged and np.all((sizes > 1e-9) & (sizes < _RUNAWAY))
        if self.optimiser.name == "lbfgs" and not sound:
            for start in np.random.default_rng(0).normal(0, 0.5, (_RESTARTS, len(used))):
                other = self._run(weights, start * used)
                margin = 1e-9 * np.var(self.properties[training, 0])
                if other.losses[other.steps] < np.fmin(run.losses[run.steps], np.inf) - margin:
                    run = other
        return self._finish(run, training)

    def fit_many(self, trainings: np.ndarray) -> list[Fit]:
        """Fit every row of `trainings` from zeros, in one vmapped call."""
        weights = np.stack([self._pad(training / training.sum()) for training in trainings])
        runs = self._run(weights, np.zeros(self.problem.exponents.shape[1]))
        return [
            self._finish(optimise.Run(*run), training)
            for *run, training in zip(*runs, trainings, strict=True)
        ]

    def _run(self, weights: np.ndarray, start: np.ndarray) -> optimise.Run:
        tolerance, max_steps = self.optimiser.stopping_rule
        loop = _loop(self.optimiser.name, int(max_steps), batched=weights.ndim == 2)
        rate = float(self.optimiser.learning_rate)
        with jax.enable_x64(True):
            return jax.device_get(loop(self.problem, weights, start, float(tolerance), rate))

    def _finish(self, run: optimise.Run, training: np.ndarray) -> Fit:
        # A run that diverged ends in inf or NaN, and is reported as not converged.
        with np.errstate(all="ignore"):
            monomials = (run.parameters**self.problem.exponents).prod(axis=1)
            values = (self.problem.coefficients @ monomials)[: len(training)]
            x, y = values[training], self.properties[training]
            flat = not x.var() > optimise.FLAT * np.mean(x**2)
            slopes = (x - x.mean()) @ (y - y.mean(axis=0)) / (np.inf if flat else len(x) * x.var())
            intercepts = y.mean(axis=0) - slopes * x.mean()
        parameters = dict(zip(self.symbols, run.parameters.tolist(), strict=False))
        converged = bool(run.converged) and not flat
        return Fit(parameters, intercepts, slopes, values, converged, run.losses[: run.steps + 1])

    def _pad(self, values: np.ndarray) -> np.ndarray:
        return np.pad(values, (0, _padded(len(values), 256) - len(values)))


@cache
def _loop(name: str, max_steps: int, batched: bool) -> Any:
    def loop(problem: Any, weights: Any, start: Any, tolerance: Any, rate: Any) -> optimise.Run:
        if name == "lbfgs":
            return optimise.lbfgs(problem, weights, start, tolerance, max_steps)
        return optimise.gradient_descent(problem, weights, start, tolerance, max_steps, rate)

    return jax.jit(jax.vmap(loop, in_axes=(None, 0, None, None, None)) if batched else loop)


def _padded(count: int, least: int) -> int:
    return max(least, 1 << (count - 1).bit_length())
