"""What all kernel models share: the final fit, predictions, error bars and saving."""

from typing import Any, NamedTuple

import jax
import numpy as np
from sklearn.base import BaseEstimator, MultiOutputMixin, RegressorMixin
from sklearn.utils.validation import check_is_fitted

from krrjax.descriptors.base import Descriptor
from krrjax.engine.features import Features, Tile, dense_centre, dense_features
from krrjax.engine.kernels import Kernel, check_kernel, check_positive
from krrjax.engine.predict import queries_at_once, weighted_sums
from krrjax.engine.solve import solve, true_residual
from krrjax.models import inputs
from krrjax.models.domain import Domain
from krrjax.models.grouping import held_out_groups
from krrjax.models.intervals import Calibration
from krrjax.molecules.checks import (
    Faults,
    as_molecules,
    geometry_faults,
    holds_molecules,
    raise_first,
)
from krrjax.molecules.container import Molecules
from krrjax.support.files import PathLike
from krrjax.support.progress import progress


class Training(NamedTuple):
    """A checked training set. `descriptor` is not fitted yet, and is None for arrays.

    If many settings were tuned, `unseen` has the rows that had no part in it: only their errors
    may be reported or set the intervals.
    """

    data: Any
    targets: inputs.Targets
    groups: np.ndarray
    descriptor: Descriptor | None
    kernel: str
    unseen: np.ndarray | None = None


class Predictions(NamedTuple):
    """Values and interval ends, shaped like y and NaN for each molecule in `faults`."""

    values: np.ndarray
    low: np.ndarray
    high: np.ndarray
    faults: Faults


class KernelModel(MultiOutputMixin, RegressorMixin, BaseEstimator):
    """The base of the estimators.

    Attributes:
        kernel_, sigma_, lam_: The settings of the final fit.
        descriptor_: The fitted descriptor, or None for a model of arrays.
        dual_coef_: The weights α, shaped like y.
        intercept_: What was subtracted from each target, shape (t,).
        solver_: The solver that was used.
        n_iter_: The steps of an iterative solver; 0 for "cholesky".
        held_out_mae_: Shape (t,). The error on up to about 2,000 training rows, each left out
            with its duplicates and its group.
        target_names_, target_units_: One for each target; None where unknown.
    """

    kernel: str
    descriptor: Any
    center: bool
    solver: str
    tol: float
    embed: bool
    _residual: float | None

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "dual_coef_")

    @property
    def residual_(self) -> float:
        """The true relative residual ‖y − (K + λI)α‖ / ‖y‖, the worst over targets.

        After a well-conditioned Cholesky solve it is computed on first use, from a pass over K.
        """
        check_is_fitted(self)
        if self._residual is None:
            kernel, weights = Kernel(self.kernel_, self.sigma_), self._weights()
            self._residual = true_residual(self.tiles_, kernel, self.lam_, self._sides, weights)
        return self._residual

    def predict(self, X: Any) -> np.ndarray:
        """Predictions in the unit of y, shape (q,) or (q, t). Raises for a faulty molecule."""
        return self._predict(X, None, strict=True).values

    def predict_interval(self, X: Any, coverage: float = 0.9) -> tuple[np.ndarray, np.ndarray]:
        """The low and high ends of intervals that hold the true value with that probability.

        They are calibrated on held-out training rows, so the probability holds for queries drawn
        like those, and they widen with the distance from the nearest training row.
        """
        found = self._predict(X, coverage, strict=True)
        return found.low, found.high

    def predict_each(self, X: Any, coverage: float | None = 0.9) -> Predictions:
        """Predictions and intervals, with a reason in place of an error for a faulty molecule."""
        return self._predict(X, coverage, strict=False)

    def save(self, path: PathLike) -> None:
        """Write one file, atomically, that `krrjax.load` opens on any machine."""
        from krrjax.models.saving import to_model_file
        from krrjax.support.modelfile import write_model_file

        check_is_fitted(self)
        write_model_file(path, to_model_file(self))

    def _training(self, X: Any, y: Any, groups: Any) -> Training:
        # A fit that fails must not leave new settings beside old weights.
        for name in [name for name in vars(self) if name.endswith("_") and name[0] != "_"]:
            delattr(self, name)
        check_positive("tol", self.tol)
        data: Molecules | np.ndarray
        descriptor = None
        if self.descriptor is None and not holds_molecules(X):
            data = inputs.checked_array(self, X, fitting=True)
        else:
            descriptor = inputs.new_descriptor(self.descriptor)
            data = inputs.training_molecules(X, embed=self.embed)
        default = descriptor.default_kernel if descriptor is not None else "gaussian"
        kernel = default if self.kernel == "auto" else check_kernel(self.kernel)
        targets = inputs.checked_targets(y, data)
        return Training(data, targets, held_out_groups(data, groups), descriptor, kernel)

    def _adopt(self, training: Training) -> Features:
        """Fit the descriptor and record the domain. Gives the training features."""
        data, self.kernel_, self.descriptor_ = training.data, training.kernel, training.descriptor
        if self.descriptor_ is None:
            self.centre_ = dense_centre(data)
        else:
            self.descriptor_.fit(data)
            self.molecules_, self.domain_ = data, Domain.of(data)
        return self._features(data)

    def _solve(self, training: Training, features: Features, sigma: float, lam: float) -> None:
        targets = training.targets
        offset = targets.values.mean(axis=0) * bool(self.center)
        kernel = Kernel(training.kernel, sigma)
        found = solve(
            features, targets.values - offset, training.groups, kernel, lam, self.solver, self.tol
        )
        self.sigma_, self.lam_, self.intercept_ = sigma, lam, offset
        self.solver_, self.matrix_bytes_ = found.plan.solver, found.plan.matrix_bytes
        self._residual, self._sides = found.residual, targets.values - offset
        self.n_iter_ = found.iterations
        self.target_names_, self.target_units_ = targets.names, targets.units
        self.tiles_ = on_host(found.tiles)
        held_out = found.held_out
        if training.unseen is not None:
            held_out = held_out.only(training.unseen)
        self.calibration_ = Calibration.fit(held_out, training.groups)
        errors = np.abs(held_out.residuals)
        self.held_out_mae_ = errors.mean(axis=0) if len(errors) else np.full(len(offset), np.nan)
        self.dual_coef_ = found.weights[:, 0] if targets.flat else found.weights

    def _weights(self) -> np.ndarray:
        return self.dual_coef_.reshape(len(self.dual_coef_), -1)

    def _features(self, data: Any) -> Features:
        if self.descriptor_ is None:
            return dense_features(data, self.centre_)
        return self.descriptor_.features(data, self.kernel_)

    def _admit(self, molecules: Molecules) -> tuple[Molecules, Faults]:
        """The molecules as the descriptor takes them, and those that the model must refuse."""
        assert self.descriptor_ is not None
        unsound = geometry_faults(molecules)
        molecules, faults = self.domain_.with_same_geometry(molecules)
        unknown = self.descriptor_.faults(molecules)
        return molecules, self.domain_.faults(molecules) | unknown | faults | unsound

    def _baseline(self, data: Any) -> np.ndarray:
        """What is added to the kernel's sums for these rows; it broadcasts to (q, t)."""
        return self.intercept_

    def _queries_at_once(self) -> int:
        return queries_at_once()

    def _predict(self, X: Any, coverage: float | None, *, strict: bool) -> Predictions:
        check_is_fitted(self)
        quantile = np.nan if coverage is None else self.calibration_.quantile(coverage)
        data = (
            inputs.checked_array(self, X, fitting=False)
            if self.descriptor_ is None
            else as_molecules(X)
        )
        if strict and not len(data):
            raise ValueError("The set of molecules is empty.")
        weights = np.hstack([self._weights(), self.calibration_.weights])
        values, widths = np.full((2, len(data), weights.shape[1] // 2), np.nan)
        faults: Faults = {}
        kernel, step = Kernel(self.kernel_, self.sigma_), self._queries_at_once()
        with progress("Predicting", len(data)) as advance:
            for start in range(0, len(data), step):
                batch = data[start : start + step]
                rows = np.arange(start, start + len(batch))
                if isinstance(batch, Molecules) and isinstance(data, Molecules):
                    batch, refused = self._admit(batch)
                    faults |= {start + index: reason for index, reason in refused.items()}
                    if strict:
                        raise_first(data, faults)
                    rows = np.delete(rows, list(refused))
                    batch = batch[rows - start]
                if len(rows):
                    queries = self._features(batch)
                    sums, similarity = weighted_sums(queries, self.tiles_, weights, kernel, advance)
                    sums, excess = np.hsplit(sums, 2)
                    values[rows] = sums + self._baseline(batch)
                    widths[rows] = quantile * self.calibration_.scales(similarity, excess)
        if self.dual_coef_.ndim == 1:
            values, widths = values[:, 0], widths[:, 0]
        return Predictions(values, values - widths, values + widths, faults)


def on_host(tiles: list[Tile]) -> list[Tile]:
    """Tiles as NumPy, which frees a GPU and keeps float64 through copies of the model."""
    return [tile._replace(slabs=jax.device_get(tile.slabs)) for tile in tiles]
