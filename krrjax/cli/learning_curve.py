"""`krrjax learning-curve`: how the error falls with the number of labels."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from krrjax.cli import options
from krrjax.cli.recipe import KernelName, ModelName, Orbital, Recipe, Solver
from krrjax.support.shell import check_output, note

if TYPE_CHECKING:
    from krrjax.studies.curves import Curve

OutputFolder = Annotated[Path, typer.Option("--output", "-o", help="The folder to write to.")]


TITLES = {
    ModelName.COULOMB: "Coulomb matrix",
    ModelName.MBTR: "MBTR",
    ModelName.MBTR_PAPER: "MBTR.paper",
    ModelName.ORBITAL: "Orbital model",
}


def learning_curve(
    file: options.DataFile,
    target: Annotated[str, typer.Option("--target", "-t", help="The label to learn.")],
    model: Annotated[
        list[ModelName] | None,
        typer.Option(
            help="Repeat it to compare models.",
            case_sensitive=False,
            show_default="coulomb and mbtr",
        ),
    ] = None,
    orbital: Annotated[
        Orbital | None,
        typer.Option(
            help="For --model orbital, unless the target's name says it.", case_sensitive=False
        ),
    ] = None,
    size: Annotated[
        list[int] | None,
        typer.Option(help="A training size; repeat it.", show_default="1,000 to 32,000, or less"),
    ] = None,
    test_size: Annotated[
        int | None, typer.Option(help="Test molecules.", show_default="10,000, or less")
    ] = None,
    repeats: Annotated[int, typer.Option(min=1, help="Reshuffled splits.")] = 10,
    wanted_mae: Annotated[
        float | None,
        typer.Option(help="Estimate the labels for this error.", show_default="0.1 for eV"),
    ] = None,
    output: OutputFolder = Path("learning-curve"),
    group_by: options.GroupBy = None,
    new_conformers: options.NewConformers = False,
    labels: options.Labels = None,
    unit: options.Unit = None,
    charge: options.Charge = None,
    smiles_column: options.SmilesColumn = None,
    name_column: options.NameColumn = None,
    mix_levels: options.MixLevels = False,
) -> None:
    """Measure test errors at growing training sizes. A rerun resumes from the saved points."""
    names = model or [ModelName.COULOMB, ModelName.MBTR]
    if orbital and ModelName.ORBITAL not in names:
        raise ValueError("--orbital goes with --model orbital.")
    models = {TITLES[name]: _estimator(name, target, orbital) for name in names}
    if wanted_mae is not None and not 0 < wanted_mae < math.inf:
        raise ValueError(f"--wanted-mae must be a number above 0, not {wanted_mae}.")
    inputs = options.given_paths(file, labels)
    table, plot, search = outputs(output, ["points.csv", "curves.png", "search.png"], inputs)

    from krrjax.cli.inputs import read_checked
    from krrjax.cli.labels import group_labels, with_one_level
    from krrjax.molecules.container import Molecules
    from krrjax.molecules.labels import label_values, property_name
    from krrjax.studies.curve_plots import curve_plot, search_plot
    from krrjax.studies.curves import curve_table, learning_curves, write_points
    from krrjax.studies.points import Point, Study
    from krrjax.support.figures import save_figure

    def columns(molecules: Molecules) -> tuple[Any, Any]:
        groups = None if group_by is None else group_labels(molecules, group_by)
        return label_values(molecules, target), groups

    reading = options.Reading(labels, unit, charge, smiles_column, name_column)
    molecules = with_one_level(read_checked(file, reading, columns), mix_levels)
    y, groups = columns(molecules)
    study = Study(
        molecules,
        y,
        test_size=test_size,
        groups=groups,
        new_conformers=new_conformers,
        folder=output / "points",
    )
    unit = molecules.units.get(property_name(molecules, target))
    sizes = study.splits.sizes(size or None)
    note(f"Each repeat tests on {study.splits.test_size:,} of {len(molecules):,} molecules.")

    def announce(name: str, repeat: int, point: Point) -> None:
        where = f"Repeat {repeat + 1}/{repeats}, {name}, {point.size:,} molecules"
        note(f"{where}: MAE {point.mae:.3g}")

    curves = learning_curves(study, models, sizes, repeats, on_point=announce)
    print_table(curve_table(curves, unit))
    if wanted_mae is None and unit == "eV":
        wanted_mae = 0.1
    for name, curve in curves.items():
        if remarks := _remarks(curve, wanted_mae, unit):
            typer.echo(f"{name}: {'; '.join(remarks)}.")
    write_points(table, curves)
    save_figure(curve_plot(curves, unit), plot)
    last = {name: curve.points[sizes[-1]][0].search for name, curve in curves.items()}
    titled = {f"{name}, {sizes[-1]:,} molecules": one for name, one in last.items() if one}
    save_figure(search_plot(titled, unit), search)
    note(f"Wrote {table}, {plot} and {search}")


def outputs(folder: Path, names: Sequence[str], inputs: Sequence[Path]) -> list[Path]:
    """Paths in `folder`, checked before any long work. The folder is made if need be."""
    for source in inputs:
        source.stat()
        if folder.resolve().is_relative_to(source.resolve()):
            raise ValueError(f"{folder} is, or lies in, the input {source}. Give another --output.")
    if folder.is_file():
        raise ValueError(f"{folder} is a file. Give --output the name of a folder.")
    folder.mkdir(parents=True, exist_ok=True)
    for name in names:
        check_output(folder / name, inputs)
    return [folder / name for name in names]


def print_table(rows: list[list[str]]) -> None:
    from rich.console import Console
    from rich.table import Column, Table

    table = Table(*(Column(heading, overflow="fold") for heading in rows[0]), box=None)
    for row in rows[1:]:
        table.add_row(*row)
    Console(markup=False, emoji=False).print(table)


def _estimator(name: ModelName, target: str, orbital: Orbital | None) -> Any:
    recipe = Recipe(name, KernelName.AUTO, None, None, {}, cv=5, solver=Solver.AUTO, embed=False)
    orbitals = [orbital] if orbital and name == ModelName.ORBITAL else []
    return recipe.estimators([target], orbitals)[0][0]


def _remarks(curve: "Curve", wanted: float | None, unit: str | None) -> list[str]:
    remarks = [] if math.isnan(curve.slope) else [f"slope {curve.slope:.2f}"]
    if wanted is not None:
        needed = curve.labels_needed(wanted)
        goal = f"an MAE of {wanted:g} {unit or ''}".strip()
        if needed <= curve.sizes[0]:
            remarks.append(f"{curve.sizes[0]:,} labels already reach {goal}")
        elif needed > 1e9:
            remarks.append(f"these points do not lead to {goal}")
        else:
            guess = " (extrapolated)" if needed > curve.sizes[-1] else ""
            remarks.append(f"{goal} needs about {float(f'{needed:.2g}'):,.0f} labels{guess}")
    if refused := sum(point.refused for one in curve.points.values() for point in one.values()):
        remarks.append(f"{refused:,} refused test predictions were scored as the training mean")
    return remarks
