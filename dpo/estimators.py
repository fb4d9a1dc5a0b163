"""scikit-learn estimators for the DPO descriptors and for users' own polynomials."""

import math
import warnings
from collections.abc import Iterable, Mapping, Sequence
from numbers import Real
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.validation import check_is_fitted

from dpo.descriptor import SYMBOLS, label
from dpo.model import Model, Prediction, description_of
from dpo.rings import DomainError
from krrjax.support.files import PathLike


class ExtrapolationWarning(UserWarning):
    """A prediction lies beyond the range of the training set."""


class _Estimator(RegressorMixin, BaseEstimator):
    """What both estimators do once they know how to get a polynomial from an item of X."""

    optimiser: str
    learning_rate: float
    tolerance: float | None
    max_steps: int | None
    cv: int | None

    def fit(
        self,
        X: Iterable[Any],
        y: Any,
        targets: Sequence[str] | str | None = None,
        units: Sequence[str | None] | str | None = None,
    ) -> Self:
        """Fit the parameters to the first column of `y`, and one line to every column.

        Args:
            X: One molecule, or for `CustomDPO` one polynomial, for each row of `y`.
            y: Of shape (molecules,) or (molecules, targets).
            targets: Names for the columns. A pandas object brings its own.
            units: One unit for each column, or one for all. Nothing is converted.
        """
        from dpo.fitting import Optimiser
        from dpo.training import failure_to_converge, train

        optimiser = Optimiser(self.optimiser, self.learning_rate, self.tolerance, self.max_steps)
        descriptor, fixed = self._descriptor()
        items = _items(X)
        properties, names = _properties(y, targets, items)
        units = [units] * len(names) if units is None or isinstance(units, str) else list(units)
        if len(units) != len(names):
            raise ValueError(f"Got {len(units)} units for {len(names)} targets.")
        descriptions = []
        for index, item in enumerate(items):
            try:
                descriptions.append(description_of(item, descriptor, fixed))
            except DomainError as error:
                raise DomainError(f"{_place(index, item)} {error}.") from None
        model = train(
            descriptions,
            properties,
            descriptor=descriptor,
            fixed=fixed,
            targets=names,
            units=units,
            optimiser=optimiser,
            cv=self.cv,
        )
        model.training["one_dimensional"] = np.ndim(y) == 1
        if message := failure_to_converge(model):
            warnings.warn(message, ConvergenceWarning, stacklevel=2)
        return self._adopt(model)

    def predict(self, X: Iterable[Any]) -> np.ndarray:
        """Predictions, shaped like the `y` of training.

        Raises `DomainError` for the first item that is refused, and warns of extrapolation.
        `assess` does neither.
        """
        items = _items(X)
        rows = self.assess(items)
        for index, row in enumerate(rows):
            if row.status == "refused":
                raise DomainError(f"{_place(index, items[index])} {row.reason}.")
        if beyond := [index for index, row in enumerate(rows) if row.status == "extrapolation"]:
            message = (
                f"{len(beyond)} of {len(rows)} predictions are extrapolations. "
                f"{_place(beyond[0], items[beyond[0]])}: {rows[beyond[0]].reason}."
            )
            warnings.warn(message, ExtrapolationWarning, stacklevel=2)
        values = np.array([row.values for row in rows]).reshape(-1, len(self.targets_))
        flat = self.model_.training.get("one_dimensional", len(self.targets_) == 1)
        return values[:, 0] if flat else values

    def assess(self, X: Iterable[Any]) -> list[Prediction]:
        """The `values`, `status` and `reason` of every item, in order, refused ones included."""
        check_is_fitted(self)
        return [self.model_.predict(item) for item in _items(X)]

    def save(self, path: PathLike) -> None:
        """Write a model file for `dpo.load` and `dpo predict --model`."""
        check_is_fitted(self)
        self.model_.save(path)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.two_d_array = False
        tags.input_tags.one_d_array = tags.input_tags.string = True
        tags.target_tags.multi_output = True
        return tags

    def _descriptor(self) -> tuple[str, dict[str, float]]:
        """The kind of descriptor, and the symbols that are held at a value."""
        raise NotImplementedError

    def _adopt(self, model: Model) -> Self:
        self.model_ = model
        unfitted = {} if model.descriptor == "custom" else dict.fromkeys(SYMBOLS, 0.0)
        self.parameters_ = unfitted | model.parameters
        self.targets_, self.units_ = model.targets, model.units
        self.intercepts_, self.slopes_ = np.array(model.intercepts), np.array(model.slopes)
        self.held_out_mae_ = np.array(model.held_out_mae, dtype=float)
        self.converged_ = model.training["converged"]
        self.loss_history_ = np.array(model.training["losses"])
        self.n_iter_ = len(self.loss_history_) - 1
        return self


class DPO(_Estimator):
    """The DPO model of Nguyen et al., for SMILES or RDKit molecules.

    Args:
        truncated: Use the truncated descriptor, or else the full one.
        optimiser: "lbfgs", or the paper's "gradient-descent". Both start from zeros.
        learning_rate: The rate of gradient descent.
        tolerance: L-BFGS stops at this gradient of 1 − R² (default 1e-7), and gradient descent
            at this change in the mean squared error (default 1e-5).
        max_steps: By default 500 for L-BFGS and 150 for gradient descent.
        cv: Folds for the held-out error, or None to skip it.

    Attributes:
        parameters_: A dict of a, b, c, d, af and df.
        targets_, units_, intercepts_, slopes_, held_out_mae_: One entry for each target.
        converged_, n_iter_: Whether the stopping rule was met, and the steps taken.
        loss_history_: The mean squared error at the start and after each step.
    """

    def __init__(
        self,
        truncated: bool = True,
        *,
        optimiser: str = "lbfgs",
        learning_rate: float = 0.5,
        tolerance: float | None = None,
        max_steps: int | None = None,
        cv: int | None = 5,
    ) -> None:
        self.truncated = truncated
        self.optimiser = optimiser
        self.learning_rate = learning_rate
        self.tolerance = tolerance
        self.max_steps = max_steps
        self.cv = cv

    def _descriptor(self) -> tuple[str, dict[str, float]]:
        return "truncated" if self.truncated else "full", {}


class CustomDPO(_Estimator):
    """The same model for polynomials of your own, as text or from `dpo.parse`.

    Every symbol is a parameter, except those that `fixed` holds at a value. The other arguments
    and the attributes are those of `DPO`.
    """

    def __init__(
        self,
        fixed: Mapping[str, float] | None = None,
        *,
        optimiser: str = "lbfgs",
        learning_rate: float = 0.5,
        tolerance: float | None = None,
        max_steps: int | None = None,
        cv: int | None = 5,
    ) -> None:
        self.fixed = fixed
        self.optimiser = optimiser
        self.learning_rate = learning_rate
        self.tolerance = tolerance
        self.max_steps = max_steps
        self.cv = cv

    def _descriptor(self) -> tuple[str, dict[str, float]]:
        fixed = self.fixed or {}
        if not isinstance(fixed, Mapping) or not all(
            isinstance(value, Real) and math.isfinite(value) for value in fixed.values()
        ):
            raise ValueError(f"fixed must map symbols to finite numbers, not {fixed!r}.")
        return "custom", {symbol: float(value) for symbol, value in fixed.items()}


def load(path: PathLike) -> DPO | CustomDPO:
    """Open a model file that `save` or `dpo fit` wrote."""
    model = Model.load(path)
    settings = model.training["settings"]
    if model.descriptor == "custom":
        return CustomDPO(model.fixed or None, **settings)._adopt(model)
    return DPO(model.descriptor == "truncated", **settings)._adopt(model)


def _items(X: Any) -> list[Any]:
    """A list from a sequence, a table of one column, or a single item."""
    if isinstance(X, str) or not isinstance(X, Iterable):
        return [X]
    if getattr(X, "ndim", 1) == 1:
        return list(X)
    if np.asarray(X).shape[1:] != (1,):
        raise ValueError("X must be one column of molecules or polynomials, not a wider table.")
    return list(np.asarray(X)[:, 0])


def _place(index: int, item: Any) -> str:
    return f"Molecule {index + 1}" + (f" ({label(item)})" if isinstance(item, str) else "")


def _properties(
    y: Any, targets: Sequence[str] | str | None, items: list[Any]
) -> tuple[np.ndarray, list[str]]:
    values = np.asarray(y, dtype=float)
    if values.ndim not in (1, 2) or len(values) != len(items) or not values.size:
        raise ValueError(
            f"y must have one row for each of the {len(items)} molecules, and not be empty, but "
            f"its shape is {values.shape}."
        )
    values = values.reshape(len(items), -1)
    if targets is None:
        count = values.shape[1]
        own = getattr(y, "columns", [getattr(y, "name", None)] * count)
        plain = ["target"] if count == 1 else [f"target {i + 1}" for i in range(count)]
        targets = [str(name or default) for name, default in zip(own, plain, strict=True)]
    names = [targets] if isinstance(targets, str) else list(targets)
    if len(names) != values.shape[1]:
        raise ValueError(f"Got {len(names)} target names for {values.shape[1]} columns of y.")
    if not np.isfinite(values).all():
        row, column = np.argwhere(~np.isfinite(values))[0]
        raise ValueError(f"{_place(row, items[row])} has no finite {names[column]}.")
    return values, names
