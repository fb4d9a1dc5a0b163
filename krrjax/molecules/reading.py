"""Molecules from files, whole or in batches."""

from collections.abc import Iterator
from itertools import chain

from krrjax.molecules.checks import Faults, emptied, geometry_faults
from krrjax.molecules.container import Molecules
from krrjax.molecules.embedding import smiles_fault
from krrjax.molecules.formats.assembly import assemble, with_numeric_labels
from krrjax.molecules.formats.discovery import records
from krrjax.molecules.formats.records import Record
from krrjax.molecules.formats.tabular import with_labels
from krrjax.support.files import PathLike
from krrjax.support.progress import progress

BATCH_SIZE = 10_000


def read(
    path: PathLike,
    *,
    labels: PathLike | None = None,
    unit: str | None = None,
    charge: int | None = None,
) -> Molecules:
    """Read a file, folder or archive of structures or SMILES.

    Args:
        path: XYZ, SDF, a table of SMILES, OE62's JSON or a format of ASE, packed or not.
        labels: A table of more labels, joined to the molecules by name.
        unit: The unit of the numeric labels whose file states none. Values are not changed.
        charge: The total charge of every molecule. A file that states another is an error.

    Raises:
        ValueError: For the first molecule that cannot be used, naming its file and place.
    """
    found = _checked(_records(path, labels))
    first = next(found)
    found = chain([first], found)
    if first.from_smiles:
        # Embedding is slow, so a misspelling in the last row should not wait for it.
        found = iter(list(found))
    parts: list[Molecules] = []
    done = 0
    with progress("Reading", None) as advance:
        for batch in _batches(found, BATCH_SIZE):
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


def read_batches(
    path: PathLike,
    *,
    labels: PathLike | None = None,
    unit: str | None = None,
    charge: int | None = None,
    batch_size: int = BATCH_SIZE,
) -> Iterator[tuple[Molecules, Faults]]:
    """`read`, holding at most `batch_size` molecules at a time.

    A molecule that cannot be used keeps its place, name and labels, has no atoms, and has its
    reason in the faults, under its position in the batch. A file that cannot be read at all
    still raises.
    """
    if batch_size < 1:
        raise ValueError(f"batch_size must be at least 1, not {batch_size}.")
    for batch in _batches(_records(path, labels), batch_size):
        molecules, faults = assemble(batch, charge)
        placed = {row: f"{faults[row]} ({batch[row].where})" for row in sorted(faults)}
        yield with_numeric_labels(emptied(molecules, faults), unit), placed


def holds_smiles(path: PathLike) -> bool:
    """Whether reading `path` would embed SMILES. It looks at the start of the file only."""
    return next(records(path)).from_smiles


def _records(path: PathLike, labels: PathLike | None) -> Iterator[Record]:
    first = None
    for record in records(path) if labels is None else with_labels(records(path), labels):
        if not record.fault:
            first = first or record
            if record.embedded != first.embedded:
                made, given = (record, first) if record.embedded else (first, record)
                raise ValueError(
                    f"{made.where} has an embedded geometry and {given.where} a supplied one. "
                    "One set cannot mix them; read them separately."
                )
        yield record


def _checked(found: Iterator[Record]) -> Iterator[Record]:
    for index, record in enumerate(found):
        if fault := record.fault or (record.from_smiles and smiles_fault(record.fields["smiles"])):
            raise _refusal(record, index, fault)
        yield record


def _batches(found: Iterator[Record], size: int) -> Iterator[list[Record]]:
    batch: list[Record] = []
    for record in found:
        batch.append(record)
        if len(batch) == size:
            yield batch
            batch = []
    if batch:
        yield batch


def _refusal(record: Record, index: int, reason: str) -> ValueError:
    return ValueError(f"{record.where}: molecule {index + 1} ({record.name}): {reason}.")
