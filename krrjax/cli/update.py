"""`krrjax update`: a model of a saved model's labels and new ones."""

from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from krrjax.cli.options import (
    Charge,
    DataFile,
    GroupBy,
    Labels,
    MixLevels,
    ModelPath,
    NameColumn,
    Reading,
    SmilesColumn,
    TargetLabels,
    Unit,
    given_paths,
)
from krrjax.cli.train import refuse_to_replace_data, save
from krrjax.support.files import READY_MODEL
from krrjax.support.shell import check_output, note


def update(
    model: ModelPath,
    file: DataFile,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="The new model file to write.")
    ] = None,
    in_place: Annotated[bool, typer.Option("--in-place", help="Replace MODEL instead.")] = False,
    target: TargetLabels = None,
    group_by: GroupBy = None,
    labels: Labels = None,
    unit: Unit = None,
    charge: Charge = None,
    smiles_column: SmilesColumn = None,
    name_column: NameColumn = None,
    mix_levels: MixLevels = False,
) -> None:
    """Add labels to a saved model, and train it again with the same options."""
    if in_place == (output is not None) or (in_place and model == READY_MODEL):
        raise ValueError("Name the new model with -o, or replace your own with --in-place.")
    path = output or model
    check_output(path, given_paths(file, labels, output and model))
    refuse_to_replace_data(path)

    import numpy as np

    from krrjax.cli.inputs import read_checked
    from krrjax.cli.labels import columns_and_groups, label_names, some_targets, with_one_level
    from krrjax.cli.results import report
    from krrjax.models.bundle import ModelBundle
    from krrjax.models.loading import load

    bundle = ModelBundle.of(load(model))
    together = len(bundle.models) == 1 and hasattr(bundle.models[0], "orbital")
    # An orbital model can take new labels for only some of its targets.
    some = some_targets(bundle, target) if together else []
    names = [bundle.headings[at] for at in some] or label_names(bundle, target)
    checked = partial(
        columns_and_groups, targets=names, group_by=group_by, together=together, folds=1
    )
    reading = Reading(labels, unit, charge, smiles_column, name_column)
    molecules = with_one_level(read_checked(file, reading, checked), mix_levels)
    columns, groups = checked(molecules)
    values = np.full((len(molecules), len(bundle.headings)), np.nan)
    values[:, some or slice(None)] = np.column_stack(list(columns.values()))
    fitted = bundle.update(molecules, values, groups).models
    save(fitted, path)
    for one in fitted:
        report(one)
    note(f"Wrote {path}, a model of {len(fitted[0].molecules_):,} molecules")
