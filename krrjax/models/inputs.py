"""Check what users pass to the estimators, with errors that name the molecule or argument."""

from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, clone
from sklearn.utils.validation import validate_data

from krrjax.descriptors.base import Descriptor
from krrjax.descriptors.dscribe import DScribeDescriptor
from krrjax.descriptors.mbtr import MBTR
from krrjax.engine.arrays import finite_matrix
from krrjax.models.geometry import with_recipe
from krrjax.models.training import Training, checked_targets
from krrjax.molecules.checks import as_molecules, holds_molecules, raise_first
from krrjax.molecules.chemistry import Chemistry
from krrjax.molecules.container import Molecules
from krrjax.molecules.domain import Domain
from krrjax.molecules.embedding import FORCE_FIELD
from krrjax.molecules.grouping import held_out_groups
from krrjax.molecules.survey import Survey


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
