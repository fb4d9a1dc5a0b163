"""`krrjax screen`: a histogram of predictions, and a shortlist as a table and as structures."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from krrjax.cli.options import (
    Charge,
    Coverage,
    DataFile,
    Labels,
    ModelPath,
    NameColumn,
    Reading,
    SmilesColumn,
    Unit,
    check_structures_format,
    given_paths,
)
from krrjax.support.shell import check_outputs, check_plot_format, note

if TYPE_CHECKING:
    from krrjax.models.bundle import ModelBundle
    from krrjax.molecules.container import Molecules
    from krrjax.studies.screening import Shortlist


def screen(
    model: ModelPath,
    file: DataFile,
    window: Annotated[
        tuple[float, float] | None,
        typer.Option(metavar="LOW HIGH", help="Keep predictions in this range; inf is no limit."),
    ] = None,
    lowest: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="Keep the N lowest predictions.")
    ] = None,
    highest: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="Keep the N highest predictions.")
    ] = None,
    target: Annotated[
        str | None, typer.Option("--target", "-t", help="Which of the model's targets decides.")
    ] = None,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="Write the CSV here, not to the screen.")
    ] = None,
    structures: Annotated[
        Path | None, typer.Option(help="Write the shortlist's structures to this .xyz file.")
    ] = None,
    plot: Annotated[Path, typer.Option(help="Where to save the histogram.")] = Path(
        "histogram.png"
    ),
    coverage: Coverage = 0.9,
    labels: Labels = None,
    unit: Unit = None,
    charge: Charge = None,
    smiles_column: SmilesColumn = None,
    name_column: NameColumn = None,
) -> None:
    """Draw a histogram of predictions, and shortlist molecules.

    With --window, --lowest and --highest count inside the window. With none of the three, only
    the histogram is made.
    """
    selecting = bool(window or lowest or highest)
    if (output or structures) and not selecting:
        raise ValueError("Say which molecules to keep, with --window, --lowest or --highest.")
    check_structures_format(structures)
    check_plot_format(plot)
    check_outputs(given_paths(output, structures, plot), given_paths(model, file, labels))

    from krrjax.cli.inputs import batches, open_model
    from krrjax.cli.results import amount, report_tally
    from krrjax.molecules.writing import write_xyz
    from krrjax.studies import screening
    from krrjax.support.figures import save_figure

    reading = Reading(labels, unit, charge, smiles_column, name_column)
    bundle, possible = open_model(model, file, reading, coverage)
    bundle.target_index(target)
    result = screening.screen(
        bundle,
        batches(file, reading, labelled=structures is not None),
        target=target,
        window=window,
        lowest=lowest or 0,
        highest=highest or 0,
        coverage=possible,
    )
    if selecting:
        _write_table(output, bundle, result.shortlist)
    if structures:
        write_xyz(structures, _with_predictions(bundle, result.shortlist))
    save_figure(screening.histogram_plot(result), plot)
    report_tally(result.tally)
    edges, predicted = result.histogram.edges, result.tally.total - result.tally.refused
    note(
        f"Predicted {result.target} for {predicted:,} molecules, from about {edges[0]:.3g} to "
        f"{amount(edges[-1], result.unit)}."
    )
    if selecting:
        guesses = int((result.shortlist.status != "ok").sum())
        note(
            f"Shortlisted {len(result.shortlist.rows):,}."
            + f" Extrapolations among them: {guesses:,}." * bool(guesses)
        )
    else:
        note("For a shortlist, add --window, --lowest or --highest.")
    note(f"Wrote {', '.join(map(str, given_paths(output, structures, plot)))}")


def _write_table(path: Path | None, bundle: "ModelBundle", shortlist: "Shortlist") -> None:
    from krrjax.cli.results import prediction_cells
    from krrjax.models.results import prediction_header
    from krrjax.support.tables import csv_writer

    molecules = shortlist.molecules
    header = ["name", *prediction_header(bundle.headings), "position", "smiles", "status"]
    cells = prediction_cells(shortlist.values, shortlist.low, shortlist.high)
    ends = zip((shortlist.rows + 1).tolist(), molecules.smiles, shortlist.status, strict=True)
    rows = zip(molecules.names, cells, ends, strict=True)
    with csv_writer(path, header) as write:
        write([name, *numbers, *rest] for name, numbers, rest in rows)


def _with_predictions(bundle: "ModelBundle", shortlist: "Shortlist") -> "Molecules":
    """Predictions get names of their own, so that they never pass for computed labels."""
    properties, units = dict(shortlist.molecules.properties), dict(shortlist.molecules.units)
    properties["prediction_status"] = shortlist.status
    parts = {"prediction": shortlist.values, "low": shortlist.low, "high": shortlist.high}
    for column, target in enumerate(bundle.headings):
        for part, table in parts.items():
            properties[f"{target}_{part}"] = table[:, column]
            units.pop(f"{target}_{part}", None)
            if unit := bundle.target_units_[column]:
                units[f"{target}_{part}"] = unit
    return replace(shortlist.molecules, properties=properties, units=units)
