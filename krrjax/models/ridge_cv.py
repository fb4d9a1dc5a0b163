"""Kernel ridge regression that chooses σ, λ and ρ by cross-validation."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np

from krrjax.descriptors.mbtr import MBTR
from krrjax.engine.arrays import check_positive
from krrjax.engine.kernels import Gaussian
from krrjax.engine.solve import Solver
from krrjax.engine.system import SolverError
from krrjax.models.base import KernelModel, problem_of
from krrjax.models.baselines import Baseline
from krrjax.models.fitted import Fitted, Tuning
from krrjax.models.inputs import checked_training
from krrjax.models.training import Training
from krrjax.tuning.folds import Splitter
from krrjax.tuning.problem import Choice, Problem
from krrjax.tuning.search import Search
from krrjax.tuning.weights import MarginalLikelihood


class KernelRidgeCV(KernelModel):
    """Chooses settings by cross-validated mean absolute error, then fits all rows.

    With both `sigmas` and `lams`, every cell is computed exactly, on all rows. Otherwise the
    model tunes what is left out, on a subset if the set is large; with no grid at all, ρ too.

    Args:
        sigmas: The widths σ to try.
        lams: The ridges λ to try.
        rhos: MBTR widths to try, such as {"rho2": [...], "rho3": [...]}. {} keeps them fixed.
        learn_weights: Whether to learn the `weights` of MBTR's blocks by gradient first.
        cv: A number of shuffled folds, in which duplicates and groups stay together; "loo";
            or a scikit-learn splitter.
        random_state: The seed of the folds and the subset.
        kernel, center, solver, descriptor, tol, embed, new_conformers: As for `KernelRidge`.

    Attributes:
        sigmas_, lams_: The grid that was searched.
        cv_mae_: Its errors, the mean over folds and targets: `cv_mae_[i, j]` is for `sigmas_[i]`
            and `lams_[j]`, after one leading axis for each key of `rhos`. A failed cell is inf.
        rho_: The chosen MBTR widths by name.
        tuning_rows_: How many rows the errors were measured on.
        tuning_seconds_, fit_seconds_: The time of the search and of the final fit.
    """

    def __init__(
        self,
        kernel: str = "auto",
        sigmas: Sequence[float] | None = None,
        lams: Sequence[float] | None = None,
        *,
        rhos: Mapping[str, Sequence[float]] | None = None,
        learn_weights: bool = False,
        cv: Any = 5,
        center: bool = True,
        solver: str = "auto",
        descriptor: Any = None,
        tol: float = 1e-5,
        embed: bool = False,
        new_conformers: bool = False,
        random_state: int | None = 0,
    ) -> None:
        self.kernel = kernel
        self.sigmas = sigmas
        self.lams = lams
        self.rhos = rhos
        self.learn_weights = learn_weights
        self.cv = cv
        self.center = center
        self.solver = solver
        self.descriptor = descriptor
        self.tol = tol
        self.embed = embed
        self.new_conformers = new_conformers
        self.random_state = random_state

    def fit(self, X: Any, y: Any, groups: Any = None) -> Self:
        """Fit molecules, or an (n, d) array, to y of shape (n,) or (n, t).

        Rows with the same label in `groups` are always held out together.
        """
        solver = Solver(self.solver, check_positive("tol", self.tol))
        training = checked_training(self, X, y, groups, arrays=self.descriptor is None)
        problem = problem_of(training, self.descriptor, self.kernel, self.center)
        search = Search(
            Splitter(self.cv, problem.targets, problem.groups, groups, self.random_state),
            None if self.sigmas is None else _checked_axis("sigmas", self.sigmas),
            None if self.lams is None else _checked_axis("lams", self.lams, or_zero=True),
            None if self.rhos is None else _checked_rhos(self.rhos, problem.descriptor.widths()),
        )
        # Refuse a final fit that cannot run before the search, not after it.
        solver.plan(problem.features)
        began = time.perf_counter()
        if self.learn_weights:
            free = isinstance(problem.descriptor, MBTR) and problem.descriptor.weights is None
            if not free or problem.kernel is not Gaussian:
                raise ValueError(
                    "learn_weights=True needs the Gaussian kernel and an MBTR with no weights."
                )
            search = search._replace(start=MarginalLikelihood(self.random_state).tune(problem))
        return self.adopt(tuned(training, Baseline(np.zeros(1)), problem, search, solver, began))


def tuned(
    training: Training,
    baseline: Baseline,
    problem: Problem,
    search: Search,
    solver: Solver,
    began: float,
) -> Fitted:
    """The model of the best settings that can be solved. Tuning `began` at that `perf_counter`."""
    choice: Choice | None = search.tune(problem)
    seconds = time.perf_counter() - began
    while choice and (grid := choice.grid):
        try:
            fitted = Fitted.of(training, baseline, problem, choice, solver)
        except SolverError as error:
            # A new error, since the traceback of the old one holds the failed fit's tiles.
            failure, choice = SolverError(*error.args), search.after_failure(problem, choice)
            continue
        errors = grid.errors.reshape(
            *map(len, (search.rhos or {}).values()), *grid.errors.shape[1:]
        )
        times = seconds, time.perf_counter() - began - seconds
        axes = np.array(grid.sigmas), np.array(grid.lams)
        return replace(fitted, tuning=Tuning(*axes, errors, grid.rows, *times))
    raise failure


def _checked_rhos(rhos: Any, known: dict[str, float]) -> dict[str, list[float]]:
    if not isinstance(rhos, Mapping) or not rhos.keys() <= known.keys():
        allowed = f"its keys may be {', '.join(known)}" if known else "only MBTR has widths"
        raise ValueError(f"rhos={rhos!r} does not suit the descriptor: {allowed}.")
    return {name: _checked_axis(name, values) for name, values in rhos.items()}


def _checked_axis(name: str, values: Any, *, or_zero: bool = False) -> list[float]:
    if np.ndim(values) > 1 or not np.size(values):
        raise ValueError(f"{name} must be a list of one or more numbers, not {values!r}.")
    listed = np.ravel(values).tolist()
    return [check_positive(f"Each of {name}", value, or_zero=or_zero) for value in listed]
