"""A checked training set, and its labels."""

from typing import Any, NamedTuple

import numpy as np

from krrjax.engine.arrays import first_bad_row
from krrjax.molecules.chemistry import Chemistry
from krrjax.molecules.container import Molecules
from krrjax.molecules.domain import Domain


class Targets(NamedTuple):
    """Values of shape (n, t), with a name and a unit for each column where they are known."""

    values: np.ndarray
    flat: bool
    names: list[str | None]
    units: list[str | None]


class Training(NamedTuple):
    """A checked training set. Rows that share a number in `groups` are held out together.

    `domain` and `chemistry` are None for an array.
    """

    data: Any
    targets: Targets
    groups: np.ndarray
    domain: Domain | None = None
    chemistry: Chemistry | None = None


def checked_targets(y: Any, data: Molecules | np.ndarray, *, gaps: bool = False) -> Targets:
    """With `gaps`, a row that has some labels may lack others, as NaN."""
    if y is None:
        raise ValueError("fit requires y to be passed, but the target y is None.")
    given = np.asarray(y)
    if given.dtype.kind == "c":
        raise ValueError("Complex data not supported in y.")
    try:
        values = given.astype(float)
    except (TypeError, ValueError) as error:
        raise ValueError(f"y must hold numbers: {error}.") from error
    if values.ndim not in (1, 2) or len(values) != len(data) or not values.size:
        raise ValueError(
            f"y has shape {values.shape}, but X has {len(data):,} rows; give one value, or one "
            "row of values, for each."
        )
    columns = values.reshape(len(data), -1)
    lacking = gaps & np.isnan(columns) & ~np.isnan(columns).all(axis=1, keepdims=True)
    if (row := first_bad_row(np.where(lacking, 0, columns))) is not None:
        where = data.describe(row) if isinstance(data, Molecules) else f"row {row + 1}"
        raise ValueError(f"y is NaN or infinite for {where}. Give it a label, or leave it out.")
    properties, units = (data.properties, data.units) if isinstance(data, Molecules) else ({}, {})
    # A target that is one of the molecules' properties brings its name and unit along.
    names = [
        next((name for name, known in properties.items() if _same(known, column)), None)
        for column in columns.T
    ]
    return Targets(columns, values.ndim == 1, names, [units.get(name or "") for name in names])


def _same(known: np.ndarray, column: np.ndarray) -> bool:
    return np.array_equal(known, column, equal_nan=known.dtype.kind == "f")
