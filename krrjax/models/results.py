"""Predictions with their intervals and their status, and the table that users get of them."""

import warnings
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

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


def headings(names: Sequence[str | None]) -> list[str]:
    """The targets' names, with "target_2" and the like where one is unknown."""
    return [name or f"target_{at}" for at, name in enumerate(names, 1)]
