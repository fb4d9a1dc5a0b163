"""What all estimators share: checking their input, and scikit-learn's view of a `Fitted`."""

from dataclasses import replace
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, MultiOutputMixin, RegressorMixin, clone
from sklearn.utils.validation import check_is_fitted

from krrjax.descriptors.base import Descriptor, GivenFeatures
from krrjax.engine.kernels import kernel_class
from krrjax.models import inputs
from krrjax.models.fitted import Fitted
from krrjax.models.records import record
from krrjax.models.results import FittedPredictor
from krrjax.models.training import Training
from krrjax.models.updating import joined
from krrjax.molecules.checks import as_molecules
from krrjax.support.files import PathLike
from krrjax.support.modelfile import ModelFile, write_model_file
from krrjax.tuning.problem import Problem


class KernelModel(FittedPredictor, MultiOutputMixin, RegressorMixin, BaseEstimator):
    """The base of the estimators.

    Attributes:
        kernel_, sigma_, lam_: The settings of the final fit.
        descriptor_: The fitted descriptor, or None for a model of arrays.
        dual_coef_: The weights α, shaped like y.
        intercept_: What was subtracted from each target, shape (t,).
        solver_: The solver that was used.
        n_iter_: The steps of an iterative solver; 0 for "cholesky".
        held_out_mae_: Shape (t,). The error on up to about 2,000 training rows, each left out
            with its conformers, its duplicates and its group.
        held_out_mae_se_: The standard error of that figure, shape (t,).
        outliers_: (row, target, held-out residual) for each label that is far out of line.
        target_names_, target_units_: One for each target; None where unknown.
    """

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "fitted_")

    @property
    def residual_(self) -> float:
        """The true relative residual ‖y − (K + λI)α‖ / ‖y‖, the worst over targets.

        After a well-conditioned Cholesky solve it is computed on first use, from a pass over K.
        """
        check_is_fitted(self)
        if not isinstance(fitted := self.fitted_, Fitted):
            raise AttributeError("An orbital model has no residual_: it solves no one system.")
        if (residual := fitted.solve.residual) is None:
            targets = fitted.training.targets.values - fitted.baseline.predict(fitted.training.data)
            residual = fitted.posterior.residual(targets)
            self.fitted_ = replace(fitted, solve=fitted.solve._replace(residual=residual))
        return residual

    def update(self, X: Any, y: Any, groups: Any = None) -> Self:
        """A new model with the same parameters, of this one's labels and then these."""
        model = clone(self).fit(*joined(self, self._queries(X), y, groups))
        if hasattr(self, "feature_names_in_"):
            model.feature_names_in_ = self.feature_names_in_
        return model

    def save(self, path: PathLike) -> None:
        """Write one file, atomically, that `krrjax.load` opens on any machine."""
        write_model_file(path, self.record())

    def record(self) -> ModelFile:
        """What `save` writes. A user's subclass is saved as the estimator that it extends."""
        check_is_fitted(self)
        columns = getattr(self, "feature_names_in_", None)
        return record(self._kind().__name__, self.own_parameters(), self.fitted_, columns)

    def own_parameters(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self._kind()().get_params(deep=False)}

    def _kind(self) -> type:
        return next(it for it in type(self).__mro__ if it.__module__.startswith("krrjax."))

    def adopt(self, fitted: Fitted) -> Self:
        """Become this fitted model, with its parts under the names that users know."""
        self.adopt_labels(fitted)
        posterior, targets = fitted.posterior, fitted.training.targets
        self.kernel_, self.sigma_, self.lam_ = (
            posterior.kernel.name,
            posterior.kernel.sigma,
            posterior.lam,
        )
        self.dual_coef_ = posterior.weights[:, 0 if targets.flat else slice(len(targets.names))]
        self.intercept_ = fitted.baseline.intercept
        self.solver_, self.matrix_bytes_, self.n_iter_, _ = fitted.solve
        self.descriptor_ = fitted.descriptor if fitted.training.domain else None
        if fitted.tuning:
            self.sigmas_, self.lams_, self.cv_mae_, self.tuning_rows_ = fitted.tuning[:4]
            self.tuning_seconds_, self.fit_seconds_ = fitted.tuning[4:]
            self.rho_ = fitted.descriptor.widths()
        return self

    def _queries(self, X: Any) -> Any:
        check_is_fitted(self)
        if self.fitted_.training.domain:
            return as_molecules(X)
        return inputs.checked_array(self, X, fitting=False)


def problem_of(training: Training, descriptor: Any, kernel: str, center: bool) -> Problem:
    """The labels as they are, with the parameters `descriptor` and `kernel` made ready for use."""
    data, targets, groups = training[:3]
    chosen: Descriptor
    chosen = GivenFeatures() if isinstance(data, np.ndarray) else inputs.new_descriptor(descriptor)
    kind = kernel_class(chosen.default_kernel if kernel == "auto" else kernel)
    features = chosen.fit_checked(data).features(data, kind.p)
    return Problem(data, targets.values, groups, chosen, features, kind, bool(center))
