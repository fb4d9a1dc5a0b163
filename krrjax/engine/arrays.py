"""Checks on arrays and numbers from users, with errors that name the argument and the row."""

from numbers import Real

import numpy as np
from numpy.typing import ArrayLike

from krrjax.engine.runtime import by_rows


def finite_matrix(name: str, values: ArrayLike) -> np.ndarray:
    """`values` as a real, finite, non-empty array of shape (n, d)."""
    array = np.asarray(values)
    if array.ndim != 2 or not array.size or array.dtype.kind not in "fiub":
        raise ValueError(
            f"{name} must be a non-empty array of real numbers with shape (rows, features), but "
            f"has shape {array.shape} and type {array.dtype}."
        )
    if (row := first_bad_row(array)) is not None:
        raise ValueError(f"{name} has a NaN or infinite value in row {row + 1} (index {row}).")
    return array


def first_bad_row(array: np.ndarray) -> int | None:
    """The first row with a NaN or an infinity, found without a temporary of the array's size."""
    rows = array.reshape(len(array), -1)
    sums = by_rows(np.errstate(invalid="ignore", over="ignore")(lambda part: part.sum(1)), rows)
    suspects = np.flatnonzero(~np.isfinite(sums))
    return next((int(row) for row in suspects if not np.isfinite(rows[row]).all()), None)


def check_positive(name: str, value: object, *, or_zero: bool = False) -> float:
    """`value` as a float, if it is finite and above zero (or zero, where that is allowed)."""
    number = float(value) if isinstance(value, Real) else np.nan
    if not (np.isfinite(number) and (number > 0 or (or_zero and number == 0))):
        bound = "0 or more" if or_zero else "above 0"
        raise ValueError(f"{name} must be a finite number {bound}, not {value}.")
    return number
