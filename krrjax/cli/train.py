"""`krrjax train`: tune one model for each target, and save them in one file."""

import os
import tempfile
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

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
)
from krrjax.cli.recipe import KernelName, ModelName, Orbital, Recipe, Solver, number_list
from krrjax.support.shell import check_output, note

if TYPE_CHECKING:
    import numpy as np

    from krrjax.molecules.container import Molecules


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
        ModelName,
        typer.Option("--model", "--descriptor", case_sensitive=False, help="The kind of model."),
    ] = ModelName.MBTR,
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

    Prints the held-out error. Each target is tuned on its own.
    """
    check_output(output, given_paths(file, labels))
    _refuse_to_replace_data(output)
    widths = {"rho2": number_list("--rho2", rho2), "rho3": number_list("--rho3", rho3)}
    recipe = Recipe(
        model=model,
        kernel=kernel,
        sigmas=number_list("--sigmas", sigmas),
        lams=number_list("--lams", lams, or_zero=True),
        rhos={name: values for name, values in widths.items() if values},
        cv=cv,
        solver=solver,
        embed=embed,
        new_conformers=new_conformers,
    )
    estimators = recipe.estimators(target, orbital or [])

    from krrjax.cli.inputs import has_intervals, read_checked, with_one_level
    from krrjax.cli.skipping import read_usable
    from krrjax.engine.runtime import describe_device
    from krrjax.models.bundle import ModelBundle
    from krrjax.models.inputs import training_molecules
    from krrjax.molecules.labels import LEVEL_KEY

    reading = Reading(labels, unit, charge, smiles_column, name_column)
    if skip_refused:
        molecules = read_usable(file, reading, target, group_by, recipe)
    else:
        molecules = read_checked(file, reading, lambda table: _columns(table, target, group_by, cv))
    molecules = with_one_level(molecules, mix_levels)
    columns, groups = _columns(molecules, target, group_by, cv)
    note(f"Training on {len(molecules):,} molecules. Device: {describe_device()}")
    molecules = training_molecules(molecules, embed=embed)[0]
    level = {key: it for key, it in molecules.properties.items() if key == LEVEL_KEY}
    fitted: list[Any] = []
    try:
        for estimator, (name, values) in zip(estimators, columns.items(), strict=True):
            # The model takes its target's name and unit from the one label that is left.
            labelled = replace(molecules, properties={name: values} | level)
            fitted.append(estimator.fit(labelled, values, groups=groups))
        _save(fitted, output)
    except Exception:
        if fitted:
            _rescue(fitted)
        raise
    for one, values in zip(fitted, columns.values(), strict=True):
        _report(one, values)
    has_intervals(ModelBundle(fitted), 0.9)
    if unitless := [name for name in columns if name not in molecules.units]:
        note(f"No unit is recorded for {', '.join(unitless)}; --unit gives one.")
    note(f"Wrote {output}")


def _refuse_to_replace_data(output: Path) -> None:
    """A slip of the shell's completion must not put a model in the place of a data file."""
    from krrjax.cli.info import is_model_file

    if output.is_file() and output.stat().st_size and not is_model_file(output):
        raise ValueError(f"{output} exists and is not a model. Remove it, or choose another name.")


def _columns(
    molecules: "Molecules", targets: list[str], group_by: str | None, folds: int
) -> "tuple[dict[str, np.ndarray], np.ndarray | None]":
    """The values of each target under the file's spelling of its name, and the groups."""
    from krrjax.cli.inputs import group_labels
    from krrjax.molecules.labels import label_values, property_name

    columns = {property_name(molecules, name): label_values(molecules, name) for name in targets}
    if len(columns) < len(targets):
        raise ValueError("--target names the same label twice. Give each once.")
    groups = None if group_by is None else group_labels(molecules, group_by)
    count = len(molecules) if groups is None else len(set(groups.tolist()))
    if count < folds:
        what = "molecules" if groups is None else f"values of {group_by}"
        raise ValueError(
            f"Tuning with {folds} folds needs at least {folds} {what}, and the file has {count}. "
            "Give more data, or fewer folds with --cv."
        )
    return columns, groups


def _save(fitted: list[Any], path: Path) -> None:
    from krrjax.models.bundle import ModelBundle

    (fitted[0] if len(fitted) == 1 else ModelBundle(fitted)).save(path)


def _rescue(fitted: list[Any]) -> None:
    """Keep finished models after a late failure, without touching an earlier output file."""
    try:
        descriptor, name = tempfile.mkstemp(".krr", "krrjax-")
    except OSError:
        return
    os.close(descriptor)
    try:
        _save(fitted, Path(name))
    except (ValueError, MemoryError, OSError):
        Path(name).unlink()
        return
    note(
        f"Kept the finished model of {', '.join(one.target_names_[0] for one in fitted)} in {name}"
    )


def _report(model: Any, values: "np.ndarray") -> None:
    from krrjax.cli.results import amount

    (name,), (unit,), (error,) = model.target_names_, model.target_units_, model.held_out_mae_
    trivial, (spread,) = abs(values - values.mean()).mean(), model.held_out_mae_se_
    print(
        f"{name}: held-out MAE {amount(error, unit)} ± {amount(spread, None, 2)} "
        f"(guessing the mean: {amount(trivial, unit)})"
    )
    if error + spread >= trivial:
        print("  That is no better than guessing the mean. Check the labels, or add molecules.")
    chosen = {"sigma": model.sigma_, "lam": model.lam_, **getattr(model, "rho_", {})}
    settings = ", ".join(f"{key} {value:.3g}" for key, value in chosen.items())
    orbital = f"{model.orbital} orbital, " if hasattr(model, "orbital") else ""
    print(f"  {orbital}{model.kernel_} kernel, {settings}, {model.solver_} solver", flush=True)
