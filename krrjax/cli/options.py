"""Arguments and options that several commands share.

Pass the reading options on as `read(file, labels=labels, unit=unit, charge=charge)`.
"""

from pathlib import Path
from typing import Annotated

import typer

DataFile = Annotated[
    Path,
    typer.Argument(metavar="FILE", help="Structures or SMILES: a file, a folder or an archive."),
]
ModelPath = Annotated[Path, typer.Argument(metavar="MODEL", help="A file from `krrjax train`.")]
Labels = Annotated[
    Path | None,
    typer.Option(help="A table of labels, joined to FILE by name."),
]
Unit = Annotated[
    str | None,
    typer.Option(help="The labels' unit, where FILE states none. Nothing is converted."),
]
Charge = Annotated[
    int | None,
    typer.Option(help="The total charge of every molecule."),
]
GroupBy = Annotated[
    str | None,
    typer.Option(
        metavar="COLUMN",
        help="Hold out molecules together, such as conformers, if they agree in this column.",
    ),
]
Coverage = Annotated[
    float, typer.Option(help="The probability that an interval holds the true value.")
]


def given_paths(*paths: Path | None) -> list[Path]:
    """The paths that the user named, for `check_output`."""
    return [path for path in paths if path is not None]
