"""What the held-out residuals say: the error, how well it is known, and which labels are wild."""

import warnings
from typing import Any, NamedTuple, Self

import numpy as np

from krrjax.engine.solve import HeldOut
from krrjax.molecules.container import Molecules

# A wild residual is this many times the median residual, and the median deviation of the labels.
_TIMES_RESIDUAL, _TIMES_DEVIATION = 8.0, 10.0
_MOST_NAMED = 5


class OutlierWarning(UserWarning):
    """Some training labels are far from what all the others imply."""


class Scores(NamedTuple):
    """`mae` and its standard error have shape (t,). Each outlier is (row, target, residual)."""

    mae: np.ndarray
    standard_error: np.ndarray
    outliers: list[tuple[int, int, float]]

    @classmethod
    def of(cls, held_out: HeldOut, weights: np.ndarray, labels: np.ndarray, groups: Any) -> Self:
        rows, errors = held_out.rows, np.abs(held_out.residuals)
        own = np.unique(groups[rows], return_inverse=True)[1]
        if own.max(initial=0) < 1:
            unknown = np.full(labels.shape[1], np.nan)
            return cls(errors.mean(axis=0) if len(rows) else unknown, unknown, [])
        # The rows of a group err alike, so the groups are the observations.
        sums = np.array([np.bincount(own, it) for it in (errors - errors.mean(axis=0)).T])
        standard_error = np.sqrt(sums.var(axis=1, ddof=1) * sums.shape[1]) / len(rows)
        # For a row that was not held out, the weight is about in proportion to the residual.
        residuals = (
            weights * errors.sum(axis=0) / np.maximum(abs(weights[rows]).sum(axis=0), 1e-300)
        )
        deviations = np.abs(labels - np.median(labels, axis=0))
        residuals = np.clip(residuals, -deviations, deviations)
        residuals[rows] = held_out.residuals
        limits = [
            _TIMES_RESIDUAL * np.median(errors, axis=0),
            _TIMES_DEVIATION * np.median(deviations, axis=0),
            # One wild label drags its neighbours' residuals along.
            np.abs(residuals).max(axis=0) / 2,
        ]
        # An ordinary label with a wild residual is the model's fault, not the label's.
        suspect = (deviations > limits[1] / 2) & (limits[1] > 0)
        wild = np.argwhere(suspect & (np.abs(residuals) > np.max(limits, axis=0))).tolist()
        outliers = [(row, column, float(residuals[row, column])) for row, column in wild]
        return cls(
            errors.mean(axis=0), standard_error, sorted(outliers, key=lambda it: -abs(it[2]))
        )

    def warn(self, data: Any, labels: np.ndarray) -> None:
        named = [
            f"{data.describe(row) if isinstance(data, Molecules) else f'row {row + 1}'} has the "
            f"label {labels[row, column]:g} and a held-out residual of {residual:.3g}"
            for row, column, residual in self.outliers[:_MOST_NAMED]
        ]
        if named:
            more = f"; and {len(self.outliers) - len(named):,} more" * (
                len(self.outliers) > len(named)
            )
            message = (
                f"Labels far out of line: {'; '.join(named)}{more}. One wrong label can spoil a "
                "whole model, so check them, correct or remove the wrong ones, and train again."
            )
            warnings.warn(message, OutlierWarning, stacklevel=2)
