"""Predictions as the columns of a table, and figures as text."""

import math

import numpy as np

from krrjax.studies.screening import Tally
from krrjax.support.shell import note


def prediction_cells(values: np.ndarray, low: np.ndarray, high: np.ndarray) -> list[list[float]]:
    """Rows to go under `prediction_header`. Nine digits keep the meV of a total energy."""
    table = np.stack([values, low, high], axis=2).reshape(len(values), 3 * values.shape[1])
    return [[float(f"{value:.9g}") for value in row] for row in table.tolist()]


def report_tally(tally: Tally) -> None:
    if tally.refused:
        note(
            f"Refused {tally.refused:,} of {tally.total:,} molecules. The first is "
            f"{tally.first_reason}."
        )
    if tally.extrapolations:
        note(
            f"Extrapolated for {tally.extrapolations:,} of {tally.total:,} molecules, which are "
            "unlike the training set. Their intervals promise nothing."
        )


def amount(value: float | None, unit: str | None, digits: int = 3) -> str:
    """A figure with its unit: "0.118 eV", or "unknown"."""
    if value is None or math.isnan(value):
        return "unknown"
    return f"{value:.{digits}g} {unit or ''}".strip()
