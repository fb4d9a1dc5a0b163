"""Check what users pass to the estimators, with errors that name the molecule or argument."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import BaseEstimator, clone
from sklearn.utils.validation import validate_data

from krrjax.descriptors.base import Descriptor
from krrjax.descriptors.dscribe import DScribeDescriptor
from krrjax.descriptors.mbtr import MBTR
from krrjax.engine.arrays import finite_matrix, first_bad_row
from krrjax.molecules.checks import holds_molecules, raise_first, valid_molecules
from krrjax.molecules.container import Molecules


class Targets(NamedTuple):
    """Values of shape (n, t), with a name and a unit for each column where they are known."""

    values: np.ndarray
    flat: bool
    names: list[str | None]
    units: list[str | None]


class Training(NamedTuple):
    """A checked training set. Rows that share a number in `groups` are held out together."""

    data: Any
    targets: Targets
    groups: np.ndarray


def checked_array(model: BaseEstimator, X: Any, *, fitting: bool) -> np.ndarray:
    if holds_molecules(X):
        raise ValueError("This model was fitted on an array of features, not on molecules.")
    array = validate_data(model, X, reset=fitting, dtype="numeric", ensure_all_finite=False)
    return finite_matrix("X", array)


def training_molecules(X: Any, *, embed: bool) -> Molecules:
    molecules = valid_molecules(X)
    if (embed and molecules.geometry == "supplied") or not molecules.recipe:
        from krrjax.molecules.embedding import reembed

        embedded, faults = reembed(molecules)
        raise_first(molecules, faults)
        return embedded
    # A copy, because saving needs these very coordinates later.
    return replace(
        molecules, positions=molecules.positions.copy(), numbers=molecules.numbers.copy()
    )


def new_descriptor(setting: Any) -> Descriptor:
    """An unfitted descriptor of our own kind for the parameter `descriptor`."""
    if setting is None:
        return MBTR()
    if isinstance(setting, Descriptor):
        return clone(setting)
    if hasattr(setting, "get_number_of_features") and not isinstance(setting, type):
        return DScribeDescriptor(setting)
    raise ValueError(
        f"descriptor must be MBTR(), CoulombMatrix() or a DScribe descriptor, not {setting!r}."
    )


def checked_targets(y: Any, data: Molecules | np.ndarray) -> Targets:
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
    if (row := first_bad_row(values)) is not None:
        where = data.describe(row) if isinstance(data, Molecules) else f"row {row + 1}"
        raise ValueError(f"y is NaN or infinite for {where}. Give it a label, or leave it out.")
    columns = values.reshape(len(data), -1)
    properties, units = (data.properties, data.units) if isinstance(data, Molecules) else ({}, {})
    # A target that is one of the molecules' properties brings its name and unit along.
    names = [
        next((name for name, known in properties.items() if np.array_equal(known, column)), None)
        for column in columns.T
    ]
    return Targets(columns, values.ndim == 1, names, [units.get(name or "") for name in names])
