"""Kernel ridge regression that chooses σ, λ and ρ by cross-validation."""

import itertools
import time
from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np

from krrjax.descriptors.mbtr import MBTR
from krrjax.engine.gradient import Tuned
from krrjax.engine.kernels import check_positive
from krrjax.engine.solve import plan_fit
from krrjax.engine.system import SolverError
from krrjax.models import tuning, weighting
from krrjax.models.base import KernelModel, Training
from krrjax.models.folds import make_folds
from krrjax.models.table import ErrorTable
from krrjax.models.tuning import Axis, Grid
from krrjax.support.progress import progress

# Four fifths of these sizes are whole tiles.
_SUBSET_STEP = 480
_COARSE_ROWS = 4 * _SUBSET_STEP
_MOST_ROWS = 12 * _SUBSET_STEP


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
        kernel, center, solver, descriptor, tol, embed: As for `KernelRidge`.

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
        self.random_state = random_state

    def fit(self, X: Any, y: Any, groups: Any = None) -> Self:
        """Fit an (n, d) array, `Molecules` or a list of `ase.Atoms` to y of shape (n,) or (n, t).

        Rows with the same label in `groups`, such as conformers, are always held out together.
        """
        self._tune_and_solve(self._training(X, y, groups), groups)
        return self

    def _tune_and_solve(self, training: Training, labels: Any) -> None:
        rhos = self._checked_rhos(training)
        learns_weights = self._learns_weights(training)
        features = self._adopt(training)
        # Refuse a final fit that cannot run before the search, not after it.
        plan_fit(features, self.solver)
        start = time.perf_counter()
        tuned = None
        if learns_weights:
            training = training._replace(unseen=weighting.unseen_rows(training.groups))
            tuned = weighting.learn_weights(training, self.random_state)
            features = self._features(training.data)
        grid = self._search(training, rhos, labels, tuned)
        self.tuning_seconds_ = time.perf_counter() - start
        self.sigmas_, self.lams_ = np.array(grid.sigmas), np.array(grid.lams)
        self.cv_mae_ = grid.errors.reshape(*map(len, rhos.values()), *grid.errors.shape[1:])
        failure, failed_lam = None, -1.0
        for widths, sigma, lam in grid.candidates(free_lam=self.lams is None):
            if lam <= failed_lam:
                continue
            descriptor = training.descriptor
            if descriptor is not None and not widths.items() <= descriptor.widths().items():
                descriptor.set_params(**widths)
                features = self._adopt(training)
            try:
                self._solve(training, features, sigma, lam)
            except SolverError as error:
                # All rows can be worse conditioned than a fold: strike out this λ and lower ones.
                failure, failed_lam = SolverError(*error.args), lam
                self.cv_mae_[..., self.lams_ <= lam] = np.inf
                continue
            self.fit_seconds_ = time.perf_counter() - start - self.tuning_seconds_
            self.rho_ = {} if training.descriptor is None else training.descriptor.widths()
            return
        assert failure is not None
        raise failure

    def _learns_weights(self, training: Training) -> bool:
        descriptor = training.descriptor
        suited = (
            isinstance(descriptor, MBTR)
            and descriptor.weights is None
            and training.kernel == "gaussian"
        )
        if self.learn_weights and not suited:
            raise ValueError(
                "learn_weights=True needs the Gaussian kernel and an MBTR with no weights given."
            )
        return self.learn_weights

    def _search(
        self, training: Training, rhos: dict[str, list[float]], labels: Any, tuned: Tuned | None
    ) -> Grid:
        sigmas = None if self.sigmas is None else _checked_axis("sigmas", self.sigmas)
        lams = None if self.lams is None else _checked_axis("lams", self.lams, or_zero=True)
        combinations = itertools.product(*rhos.values())
        widths: Sequence[Mapping[str, float]]
        widths = [dict(zip(rhos, values, strict=True)) for values in combinations]
        count = len(training.groups)
        shuffled = np.random.default_rng(self.random_state).permutation(count)
        # A generator of splits would be used up by the first table.
        cv = list(self.cv) if hasattr(self.cv, "__next__") else self.cv

        def table_on(size: int) -> ErrorTable:
            rows = np.sort(shuffled[:size])
            values, seed = training.targets.values, self.random_state
            folds = make_folds(cv, rows, values, training.groups, labels, seed)
            self.tuning_rows_ = len(rows)
            kept = 1 + sum(map(len, rhos.values()))
            return ErrorTable(training, rows, folds, bool(self.center), kept)

        if sigmas and lams:
            with progress("Searching", len(widths) * len(sigmas.values)) as advance:
                return tuning.grow(table_on(count), widths, sigmas, lams, advance)

        free_widths = self.rhos is None and not sigmas and not lams
        start = {name: sorted(values)[len(values) // 2] for name, values in rhos.items()}
        if free_widths and training.descriptor is not None:
            start = training.descriptor.widths()
        with progress("Tuning", None) as advance:
            table = table_on(_COARSE_ROWS)
            scale = table.typical_distance(start)
            if tuned is None:
                first = sigmas or tuning.sigma_axis(2 * scale, scale)
                coarse = tuning.grow(table, [start], first, lams or tuning.coarse_lams(), advance)
                sigma, lam = coarse.ranked()[0][1], coarse.safest_lam()
            else:
                sigma, lam = tuned.sigma, tuned.lam
            if free_widths and start:
                best, sigma = tuning.tune_widths(table, start, sigma, lam, advance)
                widths = [best]
            larger = min(_MOST_ROWS, count // 5 // _SUBSET_STEP * _SUBSET_STEP)
            fine = table_on(larger) if larger > _COARSE_ROWS else table
            sigmas = sigmas or tuning.sigma_axis(sigma, scale)
            grid = tuning.grow(fine, widths, sigmas, lams or tuning.fine_lams(lam), advance)
            if lams or tuned or larger < 2 * _COARSE_ROWS:
                return grid
            return tuning.carry_lam(grid, table, fine, count, advance)

    def _checked_rhos(self, training: Training) -> dict[str, list[float]]:
        known = {} if training.descriptor is None else training.descriptor.widths()
        rhos = {} if self.rhos is None else self.rhos
        if not isinstance(rhos, Mapping) or not rhos.keys() <= known.keys():
            allowed = f"its keys may be {', '.join(known)}" if known else "only MBTR has widths"
            raise ValueError(f"rhos={self.rhos!r} does not suit the descriptor: {allowed}.")
        return {name: _checked_axis(name, values).values for name, values in rhos.items()}


def _checked_axis(name: str, values: Any, *, or_zero: bool = False) -> Axis:
    if np.ndim(values) > 1 or not np.size(values):
        raise ValueError(f"{name} must be a list of one or more numbers, not {values!r}.")
    listed = np.ravel(values).tolist()
    return Axis([check_positive(f"Each of {name}", value, or_zero=or_zero) for value in listed])
