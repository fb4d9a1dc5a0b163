"""Molecules from files and DataFrames, whole or in batches."""

import os
from collections.abc import Callable, Iterator
from itertools import chain
from typing import Any

import numpy as np

from krrjax.molecules.container import Molecules
from krrjax.molecules.embedding import smiles_fault
from krrjax.molecules.faults import Faults, emptied, geometry_faults
from krrjax.molecules.formats.assembly import assemble, with_numeric_labels
from krrjax.molecules.formats.folders import holds_tables, records
from krrjax.molecules.formats.joining import with_labels
from krrjax.molecules.formats.objects import holds_objects, object_records
from krrjax.molecules.formats.records import Record, in_batches
from krrjax.support.progress import progress
from krrjax.support.tables import AUTOMATIC, Columns, frame_batches, read_table

BATCH_SIZE = 10_000


def read(
    path: Any,
    *,
    labels: Any = None,
    unit: str | None = None,
    charge: int | None = None,
    smiles_column: str | None = None,
    name_column: str | None = None,
) -> Molecules:
    """Read structures, program outputs or SMILES.

    Args:
        path: A file, folder or archive; or a DataFrame, or a list of SMILES or RDKit molecules.
        labels: A table of more labels, as a file or a DataFrame, joined to the molecules by name.
        unit: The unit of the numeric labels whose file states none. Values are not changed.
        charge: The total charge of every molecule. A file that states another is an error.
        smiles_column: The heading of the SMILES, where several columns could be meant.
        name_column: The heading of the names, in `path`, in `labels` or in both.

    Raises:
        ValueError: For the first molecule that cannot be used, naming its file and place.
    """
    found = _checked(all_records(path, labels, Columns(smiles_column, name_column)))
    first = next(found)
    found = chain([first], found)
    if first.from_smiles:
        # Embedding is slow, so a misspelling in the last row should not wait for it.
        found = iter(list(found))
    parts: list[Molecules] = []
    done = 0
    with progress("Reading", None) as advance:
        for batch in in_batches(found, BATCH_SIZE):
            molecules, faults = assemble(batch, charge)
            # QM9's SDF is read whole, and a bad geometry in it is refused when it is used.
            misshapen = geometry_faults(molecules) if faults else {}
            if refused := faults.keys() - {row for row in misshapen if batch[row].as_published}:
                row = min(refused)
                raise _refusal(batch[row], done + row, faults[row])
            parts.append(molecules)
            done += len(batch)
            advance(len(batch))
    return with_numeric_labels(Molecules.concatenate(parts), unit)


def read_each(path: Any, *, unit: str | None = None, **options: Any) -> tuple[Molecules, Faults]:
    """`read`, with a reason in place of an error for a molecule that cannot be used.

    Such a molecule keeps its place, name and labels, and has no atoms.
    """
    parts: list[Molecules] = []
    faults: Faults = {}
    for molecules, found in _text_batches(path, BATCH_SIZE, **options):
        faults |= {BATCH_SIZE * len(parts) + row: reason for row, reason in found.items()}
        parts.append(molecules)
    return with_numeric_labels(Molecules.concatenate(parts), unit), faults


def read_batches(
    path: Any, *, unit: str | None = None, batch_size: int = BATCH_SIZE, **options: Any
) -> Iterator[tuple[Molecules, Faults]]:
    """`read_each`, holding at most `batch_size` molecules at a time.

    The faults are by position in the batch. A file that cannot be read at all still raises. It
    takes the options of `read`, and `labelled=False` to leave the labels out unchecked.
    """
    if batch_size < 1:
        raise ValueError(f"batch_size must be at least 1, not {batch_size}.")
    for molecules, faults in _text_batches(path, batch_size, **options):
        yield with_numeric_labels(molecules, unit), faults


def read_some(
    path: Any, choose: Callable[[int], Any], charge: int | None = None, columns: Columns = AUTOMATIC
) -> tuple[Molecules, Faults, np.ndarray, int]:
    """`read_each` without labels, for the positions that `choose` picks from the count of all.

    No other SMILES is embedded. It gives those positions and that count too.
    """
    found = list(all_records(path, None, columns))
    rows = np.asarray(choose(len(found)))
    molecules, faults = _assembled([found[row] for row in rows], charge, False)
    return molecules, faults, rows, len(found)


def _text_batches(
    path: Any,
    size: int,
    *,
    labels: Any = None,
    charge: int | None = None,
    smiles_column: str | None = None,
    name_column: str | None = None,
    labelled: bool = True,
) -> Iterator[tuple[Molecules, Faults]]:
    for batch in in_batches(all_records(path, labels, Columns(smiles_column, name_column)), size):
        yield _assembled(batch, charge, labelled)


def _assembled(batch: list[Record], charge: int | None, labelled: bool) -> tuple[Molecules, Faults]:
    molecules, faults = assemble(batch, charge, labelled)
    placed = {row: f"{faults[row]} ({batch[row].where})" for row in sorted(faults)}
    return emptied(molecules, placed), placed


def holds_smiles(path: Any, columns: Columns = AUTOMATIC) -> bool:
    """Whether reading `path` would embed SMILES. It looks at the start of the file only."""
    columns = columns._replace(elsewhere=columns[:2])
    return holds_tables(path) and next(records(path, columns)).from_smiles


def all_records(path: Any, labels: Any, columns: Columns) -> Iterator[Record]:
    """Every molecule as its file states it, with its row of `labels`."""
    table = None
    if labels is not None:
        # A chosen column may be in either file, and must be in one.
        either = columns._replace(elsewhere=columns[:2])
        if _is_path(labels):
            table = read_table(labels, either)
        else:
            (table,) = frame_batches(labels, "the DataFrame of labels", None, either)
        columns = columns._replace(
            elsewhere=tuple(it for it in columns[:2] if it and table.find(it))
        )
    if not (_is_path(path) or holds_objects(path)):
        raise ValueError(
            f"This {type(path).__name__} is no path, and holds no SMILES or molecules."
        )
    found = records(path, columns) if _is_path(path) else object_records(path, columns)
    first = None
    for record in found if table is None else with_labels(found, table):
        if not record.fault:
            first = first or record
            if record.embedded != first.embedded:
                made, given = (record, first) if record.embedded else (first, record)
                raise ValueError(
                    f"{made.where} has an embedded geometry and {given.where} a supplied one. "
                    "One set cannot mix them; read them separately."
                )
        yield record


def _is_path(value: Any) -> bool:
    return isinstance(value, str | os.PathLike)


def _checked(found: Iterator[Record]) -> Iterator[Record]:
    for index, record in enumerate(found):
        if fault := record.fault or (record.from_smiles and smiles_fault(record.fields["smiles"])):
            raise _refusal(record, index, fault)
        yield record


def _refusal(record: Record, index: int, reason: str) -> ValueError:
    return ValueError(f"{record.where}: molecule {index + 1} ({record.name}): {reason}.")
