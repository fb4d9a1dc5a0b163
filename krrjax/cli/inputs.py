"""Open a command's inputs, with every check that can be made before the slow steps."""

import time
import warnings
from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import chain
from pathlib import Path

import numpy as np

from krrjax.cli.options import Reading
from krrjax.models.bundle import ModelBundle
from krrjax.models.loading import load
from krrjax.molecules.checks import Faults
from krrjax.molecules.container import Molecules
from krrjax.molecules.labels import LEVEL_KEY, level_of_theory, property_name
from krrjax.molecules.reading import all_records, holds_smiles, read, read_batches
from krrjax.support.shell import note
from krrjax.support.tables import Columns
from krrjax.support.values import folded

_SECONDS_BETWEEN_COUNTS = 15


def open_model(
    path: Path, file: Path, reading: Reading, coverage: float
) -> tuple[ModelBundle, float | None]:
    """The model that will predict for `file`, and the coverage, or None if it has no intervals."""
    if not 0 < coverage < 1:
        raise ValueError(f"--coverage must lie between 0 and 1, as 0.9 does, not {coverage:g}.")
    bundle = ModelBundle.of(load(path))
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
    file: Path, reading: Reading, labelled: bool = True
) -> Iterator[tuple[Molecules, Faults]]:
    """`read_batches`, with a count now and then. A file that cannot be read fails at once."""
    found = read_batches(file, **reading._asdict(), labelled=labelled)
    return _counted(chain([next(found)], found))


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


def with_one_level(molecules: Molecules, mix: bool) -> Molecules:
    """Refuse several levels of theory, or forget them if they may `mix`."""
    if mix:
        kept = {key: values for key, values in molecules.properties.items() if key != LEVEL_KEY}
        return replace(molecules, properties=kept)
    if level := level_of_theory(molecules):
        note(f"Level of theory: {level}")
    return molecules


def group_labels(molecules: Molecules, column: str) -> np.ndarray:
    """The values of a label, or the names or SMILES, for `groups`. Each molecule needs one."""
    values, faults = group_faults(molecules, column)
    for row in faults:
        raise ValueError(f"{molecules.describe(row)} has no {column} to group by. Give it one.")
    return values


def group_faults(molecules: Molecules, column: str) -> tuple[np.ndarray, Faults]:
    """`group_labels`, with a reason in place of an error."""
    own = {"name": molecules.names, "smiles": molecules.smiles}
    if folded(column) in own.keys() - set(map(folded, molecules.properties)):
        values = own[folded(column)]
    else:
        values = molecules.properties[property_name(molecules, column)]
    blank = [row for row, value in enumerate(values.tolist()) if value != value or value == ""]
    return values, dict.fromkeys(blank, f"it has no {column} to group by")


def _counted(found: Iterator[tuple[Molecules, Faults]]) -> Iterator[tuple[Molecules, Faults]]:
    done, told = 0, time.monotonic()
    for batch, faults in found:
        if done and time.monotonic() - told > _SECONDS_BETWEEN_COUNTS:
            note(f"{done:,} molecules so far")
            told = time.monotonic()
        yield batch, faults
        done += len(batch)


def _holds_smiles(file: Path, reading: Reading) -> bool:
    # Looking would use up a pipe, and would parse all of a JSON file.
    if file.is_fifo() or ".json" in file.suffixes:
        return False
    return holds_smiles(file, _columns(reading))


def _columns(reading: Reading) -> Columns:
    return Columns(reading.smiles_column, reading.name_column)


def _without_atoms(count: int) -> Molecules:
    return Molecules(np.empty(0), np.empty((0, 3)), np.zeros(count), geometry="embedded")
