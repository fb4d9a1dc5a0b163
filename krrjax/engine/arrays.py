"""Checks on arrays from users, with errors that name the argument and the row."""

import numpy as np
from numpy.typing import ArrayLike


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
    with np.errstate(invalid="ignore", over="ignore"):
        suspects = np.flatnonzero(~np.isfinite(rows.sum(axis=1)))
    return next((int(row) for row in suspects if not np.isfinite(rows[row]).all()), None)
