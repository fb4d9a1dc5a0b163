"""Arguments and options that several commands share.

Pass the reading options on as `read(file, labels=labels, unit=unit, charge=charge)`.
"""

from pathlib import Path
from typing import Annotated

import typer

READING = "Reading"

DataFile = Annotated[
    Path,
    typer.Argument(metavar="FILE", help="Structures or SMILES: a file, a folder or an archive."),
]
ModelPath = Annotated[Path, typer.Argument(metavar="MODEL", help="A file from `krrjax train`.")]
Labels = Annotated[
    Path | None,
    typer.Option(help="A table of labels, joined to FILE by name.", rich_help_panel=READING),
]
Unit = Annotated[
    str | None,
    typer.Option(
        help="The labels' unit, where FILE states none. Nothing is converted.",
        rich_help_panel=READING,
    ),
]
Charge = Annotated[
    int | None,
    typer.Option(help="The total charge of every molecule.", rich_help_panel=READING),
]
GroupBy = Annotated[
    str | None,
    typer.Option(
        metavar="COLUMN",
        help="Hold out molecules together, such as conformers, if they agree in this column.",
    ),
]


def given_paths(*paths: Path | None) -> list[Path]:
    """The inputs that the user named, for `check_output`."""
    return [path for path in paths if path is not None]
