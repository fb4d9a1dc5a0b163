"""`krrjax predict`: one CSV row for each molecule of a file of any size."""

from pathlib import Path
from typing import Annotated

import typer

from krrjax.cli.options import (
    Charge,
    Coverage,
    Labels,
    ModelPath,
    NameColumn,
    Queries,
    Reading,
    SmilesColumn,
    given_paths,
)
from krrjax.support.shell import check_output


def predict(
    model: ModelPath,
    words: Queries,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="Write the CSV here, not to the screen.")
    ] = None,
    coverage: Coverage = 0.9,
    labels: Labels = None,
    charge: Charge = None,
    smiles_column: SmilesColumn = None,
    name_column: NameColumn = None,
) -> None:
    """Predict with intervals, one CSV row a molecule.

    Rows are in the order of FILE. A molecule that cannot be predicted keeps its row, with the
    reason in the status column. One that is unlike the training set is marked there too.
    """
    if output:
        check_output(output, given_paths(model, Path(words[0]), labels))

    from krrjax.cli.inputs import batches, open_model, queries
    from krrjax.cli.results import prediction_cells, report_tally
    from krrjax.models.results import prediction_header
    from krrjax.studies.screening import Tally, predict_batch
    from krrjax.support.tables import csv_writer

    file = queries(words)
    reading = Reading(labels, None, charge, smiles_column, name_column)
    bundle, possible = open_model(model, file, reading, coverage)
    found, tally = batches(file, reading, labelled=False), Tally()
    with csv_writer(output, ["name", *prediction_header(bundle.headings), "status"]) as write:
        for batch, unreadable in found:
            result = predict_batch(bundle, batch, unreadable, possible)
            rows = zip(batch.names, prediction_cells(*result[:3]), result.statuses(), strict=True)
            write([name, *cells, status] for name, cells, status in rows)
            tally.add(batch, result.faults, result.extrapolations)
    report_tally(tally)
