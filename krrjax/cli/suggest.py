"""`krrjax suggest`: the molecules to compute next."""

from pathlib import Path
from typing import Annotated

import typer

from krrjax.cli.options import (
    Charge,
    DataFile,
    ModelPath,
    NameColumn,
    SmilesColumn,
    check_structures_format,
    given_paths,
)
from krrjax.support.shell import check_outputs, note


def suggest(
    model: ModelPath,
    file: DataFile,
    count: Annotated[int, typer.Option("--count", "-n", min=1, help="How many to pick.")] = 20,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="Write the CSV here, not to the screen.")
    ] = None,
    structures: Annotated[
        Path | None, typer.Option(help="Write their structures to this .xyz file.")
    ] = None,
    charge: Charge = None,
    smiles_column: SmilesColumn = None,
    name_column: NameColumn = None,
) -> None:
    """Pick the candidates whose labels would help the model most.

    Each pick is the one that, beside those before it, most lowers the variance over all of FILE.
    """
    check_structures_format(structures)
    check_outputs(given_paths(output, structures), given_paths(model, file))

    from dataclasses import replace

    from krrjax.models.loading import load_predictor
    from krrjax.molecules.reading import read_some
    from krrjax.molecules.writing import write_xyz
    from krrjax.studies import suggesting
    from krrjax.support.tables import Columns, csv_writer

    bundle = load_predictor(model)
    columns = Columns(smiles_column, name_column)
    candidates, faults, pool, total = read_some(file, suggesting.pool_of, charge, columns)
    if faults:
        note(f"{len(faults):,} cannot be read. The first: {faults[min(faults)]}.")
    if total > len(pool):
        note(f"Choosing among a random {len(pool):,} of {total:,}.")
    rows = suggesting.suggest(bundle, candidates, count)
    chosen = candidates[rows]
    with csv_writer(output, ["name", "position", "smiles"]) as write:
        write(map(list, zip(chosen.names, (pool[rows] + 1).tolist(), chosen.smiles, strict=True)))
    if structures:
        # What the user computes from these is a supplied geometry, whatever it started from.
        made = suggesting.geometries_for(bundle, chosen)[0]
        write_xyz(structures, replace(made, geometry="supplied"))
    if written := given_paths(output, structures):
        note(f"Wrote {', '.join(map(str, written))}")
