"""The labels and groups that a command is told to use, checked."""

from dataclasses import replace
from typing import Any

import numpy as np

from krrjax.models.bundle import ModelBundle
from krrjax.molecules.checks import Faults
from krrjax.molecules.container import Molecules
from krrjax.molecules.labels import (
    LEVEL_KEY,
    label_faults,
    level_of_theory,
    property_name,
    raise_unlabelled,
)
from krrjax.support.shell import note
from krrjax.support.values import folded


def some_targets(bundle: ModelBundle, given: list[str] | None) -> list[int]:
    """The columns that --target names, if it names only some of the model's own; else none."""
    known, asked = [it.casefold() for it in bundle.headings], {it.casefold() for it in given or ()}
    return [at for at, name in enumerate(known) if name in asked] if asked < set(known) else []


def label_names(bundle: ModelBundle, given: list[str] | None) -> list[str]:
    """The label in a file for each of the model's targets, from the option --target."""
    names = given or [name for name in bundle.target_names_ if name]
    if len(set(names)) != len(bundle.headings) or len(names) != len(bundle.headings):
        raise ValueError(
            f"The model predicts {', '.join(bundle.headings)}. Give --target once for each, in "
            "that order, with its label in the file."
        )
    known = [name.casefold() for name in bundle.headings]
    if sorted(name.casefold() for name in names) == sorted(known):
        # The model's own names, in whatever order they were typed.
        return bundle.headings
    for name, heading in zip(names, bundle.headings, strict=True):
        if len(names) > 1 and name.casefold() in set(known) - {heading.casefold()}:
            raise ValueError(
                f"--target {name} is in the place of {heading}. Give the labels in the order "
                f"{', '.join(bundle.headings)}."
            )
    return names


def label_columns(
    molecules: Molecules, targets: list[str], together: bool
) -> tuple[dict[str, np.ndarray], Faults]:
    """The values of each target under the file's spelling of its name, and the rows that lack one.

    If they are learned `together`, an empty cell is no fault in a row that has another label.
    """
    found = {property_name(molecules, it): label_faults(molecules, it) for it in targets}
    if len(found) < len(targets):
        raise ValueError("--target names the same label twice. Give each once.")
    labelled: Any = np.isfinite([values for values, _ in found.values()]).any(axis=0) & together
    faults = Faults()
    for name, (_, own) in found.items():
        cells = molecules.properties[name]
        empty = {row for row in own if cells[row] != cells[row] or not str(cells[row]).strip()}
        faults = {
            row: it for row, it in own.items() if not (labelled[row] and row in empty)
        } | faults
    return {name: values for name, (values, _) in found.items()}, faults


def columns_and_groups(
    molecules: Molecules, targets: list[str], group_by: str | None, together: bool, folds: int
) -> tuple[dict[str, np.ndarray], np.ndarray | None]:
    """The columns of `label_columns`, or an error for the first fault; and the groups."""
    columns, faults = label_columns(molecules, targets, together)
    raise_unlabelled(molecules, faults, " or ".join(columns))
    groups = None if group_by is None else group_labels(molecules, group_by)
    count = len(molecules) if groups is None else len(set(groups.tolist()))
    if count < folds:
        what = "molecules" if groups is None else f"values of {group_by}"
        raise ValueError(
            f"Tuning with {folds} folds needs at least {folds} {what}, and the file has {count}. "
            "Give more data, or fewer folds with --cv."
        )
    return columns, groups


def with_one_level(molecules: Molecules, mix: bool) -> Molecules:
    """Refuse several levels of theory, or forget them if they may `mix`."""
    if mix:
        kept = {key: values for key, values in molecules.properties.items() if key != LEVEL_KEY}
        return replace(molecules, properties=kept)
    if level := level_of_theory(molecules):
        note(f"Level of theory: {level}")
    return molecules


def group_labels(molecules: Molecules, column: str) -> np.ndarray:
    """The values of a label, or the names or SMILES, for `groups`. Each molecule needs one."""
    values, faults = group_faults(molecules, column)
    for row in faults:
        raise ValueError(f"{molecules.describe(row)} has no {column} to group by. Give it one.")
    return values


def group_faults(molecules: Molecules, column: str) -> tuple[np.ndarray, Faults]:
    """`group_labels`, with a reason in place of an error."""
    own = {"name": molecules.names, "smiles": molecules.smiles}
    if folded(column) in own.keys() - set(map(folded, molecules.properties)):
        values = own[folded(column)]
    else:
        values = molecules.properties[property_name(molecules, column)]
    blank = [row for row, value in enumerate(values.tolist()) if value != value or value == ""]
    return values, dict.fromkeys(blank, f"it has no {column} to group by")
