"""`krrjax train`: tune one model for each target, and save them in one file."""

import os
import tempfile
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer

import krrjax
from krrjax.cli.options import (
    Charge,
    DataFile,
    GroupBy,
    Labels,
    MixLevels,
    NameColumn,
    NewConformers,
    Reading,
    SmilesColumn,
    Unit,
    given_paths,
    model_path,
)
from krrjax.cli.recipe import (
    KernelName,
    ModelName,
    Orbital,
    Recipe,
    Solver,
    names_an_orbital,
    number_list,
)
from krrjax.support.shell import check_output, note

_FEW = 500


def _grid(what: str) -> Any:
    return typer.Option(metavar="A,B,...", help=f"{what} to try, in place of tuning.")


def train(
    file: DataFile,
    target: Annotated[
        list[str],
        typer.Option(
            "--target", "-t", metavar="LABEL", help="A label to learn. Repeat it for several."
        ),
    ],
    output: Annotated[Path, typer.Option("--output", "-o", help="The model file to write.")],
    model: Annotated[
        ModelName | None,
        typer.Option(
            "--model",
            "--descriptor",
            case_sensitive=False,
            help="The kind of model. Default: mbtr, or orbital with --prior.",
        ),
    ] = None,
    prior: Annotated[
        Path | None,
        typer.Option(
            metavar="MODEL", parser=model_path, help="Adapt this orbital model, or the ready one."
        ),
    ] = None,
    relax: Annotated[
        bool, typer.Option(help="For --model orbital: let xTB relax geometries from SMILES.")
    ] = True,
    embed: Annotated[
        bool,
        typer.Option("--embed", help="Train on force-field geometries, to predict from SMILES."),
    ] = False,
    group_by: GroupBy = None,
    new_conformers: NewConformers = False,
    labels: Labels = None,
    unit: Unit = None,
    charge: Charge = None,
    smiles_column: SmilesColumn = None,
    name_column: NameColumn = None,
    mix_levels: MixLevels = False,
    skip_refused: Annotated[
        bool,
        typer.Option("--skip-refused", help="Leave out the molecules that cannot be used."),
    ] = False,
    orbital: Annotated[
        list[Orbital] | None,
        typer.Option(
            case_sensitive=False,
            help="For --model orbital, once for each target, unless their names say it.",
        ),
    ] = None,
    kernel: Annotated[
        KernelName, typer.Option(case_sensitive=False, help="auto suits the descriptor.")
    ] = KernelName.AUTO,
    sigmas: Annotated[str | None, _grid("Kernel widths")] = None,
    lams: Annotated[str | None, _grid("Ridges")] = None,
    rho2: Annotated[str | None, _grid("MBTR's distance broadenings")] = None,
    rho3: Annotated[str | None, _grid("MBTR's angle broadenings")] = None,
    cv: Annotated[int, typer.Option(min=2, help="Folds of cross-validation.")] = 5,
    solver: Annotated[
        Solver, typer.Option(case_sensitive=False, help="auto suits the memory and the device.")
    ] = Solver.AUTO,
) -> None:
    """Tune and train a model, and save it.

    Prints the held-out error. Each target is tuned on its own, but an orbital model learns HOMO,
    LUMO and gap together.
    """
    check_output(output, given_paths(file, labels, prior))
    refuse_to_replace_data(output)
    widths = {"rho2": number_list("--rho2", rho2), "rho3": number_list("--rho3", rho3)}
    recipe = Recipe(
        model=model or (ModelName.ORBITAL if prior else ModelName.MBTR),
        kernel=kernel,
        sigmas=number_list("--sigmas", sigmas),
        lams=number_list("--lams", lams, or_zero=True),
        rhos={name: values for name, values in widths.items() if values},
        cv=cv,
        solver=solver,
        embed=embed,
        new_conformers=new_conformers,
        relax=relax,
        prior=prior and krrjax.load(prior),
    )
    estimators = recipe.estimators(target, orbital or [])

    import numpy as np

    from krrjax.cli.inputs import has_intervals, read_checked
    from krrjax.cli.labels import columns_and_groups, with_one_level
    from krrjax.cli.results import report
    from krrjax.cli.skipping import read_usable
    from krrjax.engine.runtime import describe_device
    from krrjax.models.bundle import ModelBundle
    from krrjax.models.inputs import training_molecules
    from krrjax.molecules.labels import LEVEL_KEY

    reading = Reading(labels, unit, charge, smiles_column, name_column)
    together = len(estimators) < len(target)
    checked = partial(
        columns_and_groups, targets=target, group_by=group_by, together=together, folds=cv
    )
    if skip_refused:
        molecules = read_usable(file, reading, target, group_by, recipe, together)
    else:
        molecules = read_checked(file, reading, checked)
    molecules = with_one_level(molecules, mix_levels)
    columns, groups = checked(molecules)
    note(f"Training on {len(molecules):,} molecules. Device: {describe_device()}")
    if not prior and len(molecules) <= _FEW and all(map(names_an_orbital, target)):
        note("For so few orbital energies, --prior ready usually gives a far lower error.")
    molecules = training_molecules(molecules, embed=embed, recipe=recipe.embedding)[0]
    level = {key: it for key, it in molecules.properties.items() if key == LEVEL_KEY}
    fitted: list[Any] = []
    try:
        for estimator, places in estimators:
            own = dict(list(columns.items())[at] for at in places)
            # The model takes its targets' names and units from the labels that are left.
            labelled = replace(molecules, properties=own | level)
            values = np.column_stack(list(own.values()))
            fitted.append(estimator.fit(labelled, values if together else values[:, 0], groups))
        save(fitted, output)
    except Exception:
        if fitted:
            _rescue(fitted)
        raise
    for one in fitted:
        report(one)
    has_intervals(ModelBundle(fitted), 0.9)
    if unitless := [name for name in columns if name not in molecules.units]:
        note(f"No unit is recorded for {', '.join(unitless)}; --unit gives one.")
    note(f"Wrote {output}")


def refuse_to_replace_data(output: Path) -> None:
    """A slip of the shell's completion must not put a model in the place of a data file."""
    from krrjax.cli.info import is_model_file

    if output.is_file() and output.stat().st_size and not is_model_file(output):
        raise ValueError(f"{output} exists and is not a model. Remove it, or choose another name.")


def save(fitted: list[Any], path: Path) -> None:
    from krrjax.models.bundle import ModelBundle

    (fitted[0] if len(fitted[0].target_names_) == len(fitted) == 1 else ModelBundle(fitted)).save(
        path
    )


def _rescue(fitted: list[Any]) -> None:
    """Keep finished models after a late failure, without touching an earlier output file."""
    try:
        descriptor, name = tempfile.mkstemp(".krr", "krrjax-")
    except OSError:
        return
    os.close(descriptor)
    try:
        save(fitted, Path(name))
    except (ValueError, MemoryError, OSError):
        Path(name).unlink()
        return
    targets = ", ".join(it for one in fitted for it in one.headings)
    note(f"Kept the finished model of {targets} in {name}")
