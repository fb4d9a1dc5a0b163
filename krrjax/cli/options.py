"""Arguments and options that several commands share.

A command gathers its reading options in a `Reading`, whose fields are the keywords of `read`.
"""

from pathlib import Path
from typing import Annotated, NamedTuple, TypeAlias

import typer

from krrjax.support import shell
from krrjax.support.files import READY_MODEL


def model_path(text: str) -> Path:
    """A file that is itself called ready is reached as ./ready."""
    return READY_MODEL if text == "ready" else Path(text)


DataFile = Annotated[
    Path,
    typer.Argument(
        metavar="FILE", help="Structures, program outputs or SMILES: a file, folder or archive."
    ),
]
Queries = Annotated[
    list[str],
    typer.Argument(metavar="FILE", help="As for train; or SMILES, typed in place of a file."),
]
ModelPath = Annotated[
    Path,
    typer.Argument(
        metavar="MODEL", parser=model_path, help="A file from `krrjax train`, or the word ready."
    ),
]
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
SmilesColumn: TypeAlias = shell.SmilesColumn
NameColumn: TypeAlias = shell.NameColumn
MixLevels = Annotated[
    bool, typer.Option("--mix-levels", help="Accept outputs of several levels of theory.")
]
NewConformers = Annotated[
    bool,
    typer.Option(
        "--new-conformers",
        help="The job is new conformers of known molecules, so hold conformers out singly.",
    ),
]
GroupBy = Annotated[
    str | None,
    typer.Option(
        metavar="COLUMN",
        help="Hold out molecules together if they agree in this column.",
    ),
]
TargetLabels = Annotated[
    list[str] | None,
    typer.Option(
        "--target",
        "-t",
        metavar="LABEL",
        help="The label in FILE, if its name is not the model's. Give one for each target.",
    ),
]
Coverage = Annotated[
    float, typer.Option(help="The probability that an interval holds the true value.")
]


class Reading(NamedTuple):
    labels: Path | None
    unit: str | None
    charge: int | None
    smiles_column: str | None
    name_column: str | None


def given_paths(*paths: Path | None) -> list[Path]:
    """The paths that the user named, for `check_output`."""
    return [path for path in paths if path is not None]


def check_structures_format(structures: Path | None) -> None:
    if structures and structures.suffix.lower() not in (".xyz", ".extxyz"):
        raise ValueError(f"Structures are written as extended XYZ. End {structures} in .xyz.")
