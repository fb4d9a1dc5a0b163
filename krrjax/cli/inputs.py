"""Open a command's inputs, with every check that can be made before the slow steps."""

import os
import re
import string
import time
import warnings
from collections.abc import Callable, Iterator
from itertools import chain
from pathlib import Path

import numpy as np

from krrjax.cli.options import Reading
from krrjax.models.bundle import ModelBundle
from krrjax.models.loading import load_predictor
from krrjax.molecules.checks import Faults
from krrjax.molecules.container import Molecules
from krrjax.molecules.reading import all_records, holds_smiles, read, read_batches, read_some
from krrjax.support.shell import note
from krrjax.support.tables import Columns

_SECONDS_BETWEEN_COUNTS = 15

# A file, or typed SMILES.
Source = Path | list[str]


def queries(words: list[str]) -> Source:
    """One file, or else SMILES that were typed."""
    path = Path(words[0])
    if len(words) == 1 and (os.path.lexists(path) or _looks_like_a_path(words[0])):
        return path
    if files := [word for word in words if _looks_like_a_path(word)]:
        raise ValueError(f"Give one file, or SMILES alone. {files[0]} looks like a file.")
    return words


def _looks_like_a_path(word: str) -> bool:
    # Of a SMILES' letters outside brackets, only these can be lower case.
    return bool(
        set(re.sub(r"\[.*?\]", "", word)) & (set(string.ascii_lowercase + "_~") - set("bcnopslr"))
    )


def open_model(
    path: Path, file: Source, reading: Reading, coverage: float
) -> tuple[ModelBundle, float | None]:
    """The model that will predict for `file`, and the coverage, or None if it has no intervals."""
    if not 0 < coverage < 1:
        raise ValueError(f"--coverage must lie between 0 and 1, as 0.9 does, not {coverage:g}.")
    bundle = load_predictor(path)
    if _holds_smiles(file, reading):
        # A model that refuses SMILES says so here, and not after embedding thousands of them.
        bundle.with_same_geometry(_without_atoms(0))
    return bundle, coverage if has_intervals(bundle, coverage) else None


def has_intervals(bundle: ModelBundle, coverage: float) -> bool:
    """Whether enough rows were held out for that coverage. If not, the user is told."""
    try:
        for model in bundle.models:
            model.calibration_.quantile(coverage)
    except ValueError as error:
        note(f"Predictions have no intervals. {error}")
        return False
    return True


def batches(
    file: Source, reading: Reading, labelled: bool = True
) -> Iterator[tuple[Molecules, Faults]]:
    """`read_batches`, with a count now and then. A file that cannot be read fails at once."""
    found = read_batches(file, **reading._asdict(), labelled=labelled)
    return _counted(chain([next(found)], found))


def one_molecule(file: Source, reading: Reading, number: int | None) -> Molecules:
    """The only molecule of a file, or that of this `number`, from 1."""

    def choose(count: int) -> list[int]:
        if (number or 1) > count or (number is None and count > 1):
            raise ValueError(f"There are {count:,} molecules. Choose one with --molecule.")
        return [(number or 1) - 1]

    columns = Columns(reading.smiles_column, reading.name_column)
    molecule, faults, *_ = read_some(file, choose, reading.charge, columns)
    if faults:
        raise ValueError(f"{molecule.describe(0, first=number or 1)}: {faults[0]}.")
    return molecule


def read_checked(
    file: Path,
    reading: Reading,
    check: Callable[[Molecules], object],
) -> Molecules:
    """`read`, but `check` sees the labels of a table of SMILES before any is embedded."""
    if _holds_smiles(file, reading):
        # `read` gives the warnings.
        with warnings.catch_warnings(action="ignore"):
            rows = list(all_records(file, reading.labels, _columns(reading)))
        keys = dict.fromkeys(key for row in rows for key in row.fields)
        cells = {key: np.array([row.fields.get(key, "") for row in rows], object) for key in keys}
        table = _without_atoms(len(rows))
        table.names[:] = [row.name for row in rows]
        table.remarks[:] = [row.remark for row in rows]
        table.properties = cells
        check(table)
    return read(file, **reading._asdict())


def _counted(found: Iterator[tuple[Molecules, Faults]]) -> Iterator[tuple[Molecules, Faults]]:
    done, told = 0, time.monotonic()
    for batch, faults in found:
        if done and time.monotonic() - told > _SECONDS_BETWEEN_COUNTS:
            note(f"{done:,} molecules so far")
            told = time.monotonic()
        yield batch, faults
        done += len(batch)


def _holds_smiles(file: Source, reading: Reading) -> bool:
    if isinstance(file, list):
        return True
    # Looking would use up a pipe, and would parse all of a JSON file.
    if file.is_fifo() or ".json" in file.suffixes:
        return False
    return holds_smiles(file, _columns(reading))


def _columns(reading: Reading) -> Columns:
    return Columns(reading.smiles_column, reading.name_column)


def _without_atoms(count: int) -> Molecules:
    return Molecules(np.empty(0), np.empty((0, 3)), np.zeros(count), geometry="embedded")
