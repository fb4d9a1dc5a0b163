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
# Gradient descent has not converged while it could still gain this much in R².
_UNCLAIMED_VARIANCE = 0.01
# An F statistic that chance gives under once in a hundred times, for 10 or more degrees of freedom.
_SIGNIFICANT_F = 10.1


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
    held: list[str]  # decays that the data did not determine, left at zero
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
    A training set is a boolean mask over the molecules. `decays` names the symbols that should
    damp a term, and so lie in [0, 1).
    """

    def __init__(
        self,
        polynomials: Sequence[Polynomial],
        properties: np.ndarray,
        optimiser: Optimiser,
        decays: Sequence[str] = (),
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
        self.decays = [index for index, symbol in enumerate(self.symbols) if symbol in decays]

    def fit(self, training: np.ndarray | None = None) -> Fit:
        """Fit from zeros, to all molecules by default."""
        training = np.ones(len(self.properties), dtype=bool) if training is None else training
        return self._review(self._run(self.problem, training), training)

    def fit_many(self, trainings: np.ndarray) -> list[Fit]:
        """The same as `fit` on every row of `trainings`, with the searches from zeros vmapped."""
        runs = self._run(self.problem, trainings)
        return [
            self._review(optimise.Run(*run), training)
            for *run, training in zip(*runs, trainings, strict=True)
        ]

    def _run(self, problem: optimise.Problem, training: np.ndarray, start: Any = 0) -> optimise.Run:
        tolerance, max_steps = self.optimiser.stopping_rule
        loop = _loop(self.optimiser.name, int(max_steps), batched=training.ndim == 2)
        weights = self._pad(training / training.sum(axis=-1, keepdims=True))
        start = start + np.zeros(problem.exponents.shape[1])
        rate = float(self.optimiser.learning_rate)
        with jax.enable_x64(True):
            return jax.device_get(loop(problem, weights, start, float(tolerance), rate))

    def _review(self, run: optimise.Run, training: np.ndarray) -> Fit:
        """Mend the ways in which L-BFGS can mislead. Gradient descent is only judged."""
        if self.optimiser.name != "lbfgs":
            converged = run.converged and self._near_minimum(run, training)
            return self._finish(run._replace(converged=converged), training, [])
        run = self._restart_if_stalled(run, training)
        held: list[int] = []
        # A decay that a few molecules barely constrain can land at 2 or -5, and wreck the
        # predictions for others. Outside [0, 1) it stays at zero unless the data insist.
        while wild := [i for i in self.decays if not 0 <= run.parameters[i] < 1]:
            without = ~self.problem.exponents[:, held + wild].any(axis=1)
            problem = self.problem._replace(coefficients=self.problem.coefficients * without)
            other = self._run(problem, training)
            freedom = max(training.sum() - len(self.symbols) - 2, 1)
            if not (other.loss - run.loss) * freedom < _SIGNIFICANT_F * len(wild) * run.loss:
                break
            run, held = other, held + wild
        return self._finish(run, training, [self.symbols[index] for index in held])

    def _restart_if_stalled(self, run: optimise.Run, training: np.ndarray) -> optimise.Run:
        """Zeros are a saddle point for a term like p*q, or where they give all molecules one x."""
        used = (
            self._pad(training) @ np.abs(self.problem.coefficients)
        ) @ self.problem.exponents > 0
        sizes = np.abs(run.parameters[used])
        if run.converged and np.all((sizes > 1e-9) & (sizes < _RUNAWAY)):
            return run
        margin = 1e-9 * np.var(self.properties[training, 0])
        for start in np.random.default_rng(0).normal(0, 0.5, (_RESTARTS, len(used))):
            other = self._run(self.problem, training, start * used)
            if other.loss < np.fmin(run.loss, np.inf) - margin:
                run = other
        return run

    def _near_minimum(self, run: optimise.Run, training: np.ndarray) -> bool:
        """A tiny rate or a leap onto a plateau also meets the paper's stopping rule.

        Near a true minimum, the derivatives of x explain little more than x alone does.
        """
        if run.loss > run.losses[0]:
            return False
        coefficients, exponents = self.problem.coefficients[: len(training)], self.problem.exponents
        monomials = [(run.parameters**exponents).prod(axis=1)]
        for index, unit in enumerate(np.eye(len(run.parameters))[: len(self.symbols)]):
            lowered = (run.parameters ** np.maximum(exponents - unit, 0)).prod(axis=1)
            monomials.append(exponents[:, index] * lowered)
        y = self.properties[training, 0]
        design = np.column_stack([np.ones(len(y)), coefficients[training] @ np.array(monomials).T])
        reachable = np.mean((design @ np.linalg.lstsq(design, y)[0] - y) ** 2)
        return bool(run.loss - reachable < _UNCLAIMED_VARIANCE * y.var())

    def _finish(self, run: optimise.Run, training: np.ndarray, held: list[str]) -> Fit:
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
        losses = run.losses[: run.steps + 1]
        return Fit(parameters, held, intercepts, slopes, values, converged, losses)

    def _pad(self, values: np.ndarray) -> np.ndarray:
        padded = np.zeros((*values.shape[:-1], _padded(values.shape[-1], 256)))
        padded[..., : values.shape[-1]] = values
        return padded


@cache
def _loop(name: str, max_steps: int, batched: bool) -> Any:
    def loop(problem: Any, weights: Any, start: Any, tolerance: Any, rate: Any) -> optimise.Run:
        if name == "lbfgs":
            return optimise.lbfgs(problem, weights, start, tolerance, max_steps)
        return optimise.gradient_descent(problem, weights, start, tolerance, max_steps, rate)

    return jax.jit(jax.vmap(loop, in_axes=(None, 0, None, None, None)) if batched else loop)


def _padded(count: int, least: int) -> int:
    return max(least, 1 << (count - 1).bit_length())
