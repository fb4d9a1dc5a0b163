"""Predictions with their intervals and their status, and the table that users get of them."""

import warnings
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from krrjax.molecules.checks import Faults

if TYPE_CHECKING:
    from pandas import DataFrame


class ExtrapolationWarning(UserWarning):
    """Some predictions are for molecules unlike the training set."""


class Predictions(NamedTuple):
    """Values and interval ends, shaped like y and NaN for each molecule in `faults`."""

    values: np.ndarray
    low: np.ndarray
    high: np.ndarray
    faults: Faults


class Assessment(NamedTuple):
    """`Predictions`, and why each of the `extrapolations` among them is a guess."""

    values: np.ndarray
    low: np.ndarray
    high: np.ndarray
    faults: Faults
    extrapolations: Faults

    def statuses(self) -> np.ndarray:
        """For each row, "ok", "extrapolation: why" or "refused: why"."""
        statuses = np.full(len(self.values), "ok", object)
        for word, reasons in (("extrapolation", self.extrapolations), ("refused", self.faults)):
            statuses[list(reasons)] = [f"{word}: {reason}" for reason in reasons.values()]
        return statuses

    def table(self, names: np.ndarray, targets: Sequence[str]) -> "DataFrame":
        from pandas import DataFrame

        header = prediction_header(targets)
        numbers = np.stack(self[:3], axis=-1).reshape(-1, len(header))
        columns = dict(zip(header, numbers.T, strict=True))
        return DataFrame({"name": names, **columns, "status": self.statuses()})

    def warned(self) -> "Assessment":
        """For the methods that have no other way to tell of extrapolations."""
        if self.extrapolations:
            row = min(self.extrapolations)
            message = (
                f"{len(self.extrapolations):,} of {len(self.values):,} predictions are "
                f"extrapolations. The first is row {row + 1}: {self.extrapolations[row]}. "
                "predict_table gives the status of each."
            )
            warnings.warn(message, ExtrapolationWarning, stacklevel=3)
        return self


def prediction_header(targets: Sequence[str]) -> list[str]:
    parts = ("prediction", "low", "high")
    return [f"{name}_" * (len(targets) > 1) + part for name in targets for part in parts]


class Predictor(ABC):
    """The ways to ask a model, or a bundle of them, for predictions."""

    target_names_: list[str | None]

    @property
    def headings(self) -> list[str]:
        """The targets' names, with "target_2" and the like where one is unknown."""
        return [name or f"target_{at}" for at, name in enumerate(self.target_names_, 1)]

    def predict(self, X: Any) -> np.ndarray:
        """Predictions in the unit of y, shape (q,) or (q, t).

        Raises for a faulty molecule, and warns of those that are unlike the training set.
        """
        return self.assess(X, None, strict=True).warned().values

    def predict_interval(self, X: Any, coverage: float = 0.9) -> tuple[np.ndarray, np.ndarray]:
        """The low and high ends of intervals that hold the true value with that probability.

        They are calibrated on held-out training rows, so the probability holds for queries drawn
        like those, and they widen with the distance from the nearest training row.
        """
        found = self.assess(X, coverage, strict=True).warned()
        return found.low, found.high

    def predict_each(self, X: Any, coverage: float | None = 0.9) -> Predictions:
        """Predictions and intervals, with a reason in place of an error for a faulty molecule."""
        return Predictions(*self.assess(X, coverage).warned()[:4])

    def predict_table(self, X: Any, coverage: float | None = 0.9) -> "DataFrame":
        """The rows of `krrjax predict`: name, prediction, low, high and status."""
        data = self._queries(X)
        names = getattr(data, "names", np.full(len(data), ""))
        return self._assess(data, coverage, False).table(names, self.headings)

    def assess(self, X: Any, coverage: float | None = 0.9, *, strict: bool = False) -> Assessment:
        """`predict_each`, and the reason for each extrapolation in place of a warning."""
        data = self._queries(X)
        if strict and not len(data):
            raise ValueError("The set of molecules is empty.")
        return self._assess(data, coverage, strict)

    @abstractmethod
    def _queries(self, X: Any) -> Any:
        """X as molecules, or as a checked array."""

    @abstractmethod
    def _assess(self, data: Any, coverage: float | None, strict: bool) -> Assessment:
        """If `strict`, the first refused molecule is an error."""


class FittedPredictor(Predictor):
    """One that predicts with the record in `fitted_`."""

    fitted_: Any

    def _assess(self, data: Any, coverage: float | None, strict: bool) -> Assessment:
        return self.fitted_.assess(data, coverage, strict=strict)

    def adopt_labels(self, fitted: Any) -> None:
        """The attributes that every kind of fitted model has."""
        self.fitted_, self.calibration_, training = fitted, fitted.calibration, fitted.training
        self.held_out_mae_, self.held_out_mae_se_, self.outliers_ = fitted.scores
        self.target_names_, self.target_units_ = training.targets.names, training.targets.units
        if training.domain:
            self.domain_, self.molecules_ = training.domain, training.data
