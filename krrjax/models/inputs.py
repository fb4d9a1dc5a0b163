"""Check what users pass to the estimators, with errors that name the molecule or argument."""

from typing import Any, NamedTuple

import numpy as np
from sklearn.base import BaseEstimator, clone
from sklearn.utils.validation import validate_data

from krrjax.descriptors.base import Descriptor
from krrjax.descriptors.dscribe import DScribeDescriptor
from krrjax.descriptors.mbtr import MBTR
from krrjax.engine.arrays import finite_matrix, first_bad_row
from krrjax.models.geometry import with_recipe
from krrjax.molecules.checks import as_molecules, holds_molecules, raise_first
from krrjax.molecules.chemistry import Chemistry
from krrjax.molecules.container import Molecules
from krrjax.molecules.domain import Domain
from krrjax.molecules.embedding import FORCE_FIELD
from krrjax.molecules.grouping import held_out_groups
from krrjax.molecules.survey import Survey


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


def checked_training(
    model: Any, X: Any, y: Any, labels: Any, *, arrays: bool, recipe: int = 0, gaps: bool = False
) -> Training:
    """The start of every fit. X may be an array of features only if `arrays`.

    `recipe` is as for `training_molecules`, and `gaps` as for `checked_targets`.
    """
    # A fit that fails must not leave new settings beside old weights.
    for name in [name for name in vars(model) if name.endswith("_") and name[0] != "_"]:
        delattr(model, name)
    if arrays and not holds_molecules(X):
        array = checked_array(model, X, fitting=True)
        return Training(array, checked_targets(y, array), held_out_groups(array, labels))
    data, survey = training_molecules(X, embed=model.embed, recipe=recipe)
    groups = held_out_groups(data, labels, None if model.new_conformers else survey.graphs)
    return Training(
        data,
        checked_targets(y, data, gaps=gaps),
        groups,
        Domain.of(data),
        Chemistry.of(data, survey),
    )


def checked_array(model: BaseEstimator, X: Any, *, fitting: bool) -> np.ndarray:
    if holds_molecules(X):
        raise ValueError("This model was fitted on an array of features, not on molecules.")
    array = validate_data(model, X, reset=fitting, dtype="numeric", ensure_all_finite=False)
    return finite_matrix("X", array)


def training_molecules(X: Any, *, embed: bool, recipe: int = 0) -> tuple[Molecules, Survey]:
    """Embedded geometries are made by `recipe`; with 0, those of any one recipe will do."""
    # A copy, because saving needs these very coordinates later.
    molecules = as_molecules(X)[:]
    if not len(molecules):
        raise ValueError("The set of molecules is empty.")
    survey = Survey.of(molecules, graphs=True)
    raise_first(molecules, survey.faults(survey.oddities()))
    own = molecules.recipe if molecules.geometry == "embedded" else 0
    recipe = recipe or own or FORCE_FIELD
    if (embed or molecules.geometry == "embedded") and own != recipe:
        embedded, faults = with_recipe(molecules, recipe)
        raise_first(molecules, faults)
        return embedded, Survey.of(embedded, graphs=True)
    return molecules, survey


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
