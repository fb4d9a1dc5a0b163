"""Which reader a file gets, and what its molecules are called."""

import re
from collections import deque
from collections.abc import Callable, Iterator
from itertools import chain, islice
from pathlib import PurePath

from krrjax.molecules.formats.oe62 import read_json
from krrjax.molecules.formats.outputs import OUTPUT_SUFFIXES, Output, parse_output, program_of
from krrjax.molecules.formats.records import Record
from krrjax.molecules.formats.sdf import read_sdf
from krrjax.molecules.formats.structures import read_coord, read_mol2, read_pdb
from krrjax.molecules.formats.tabular import ROWS_AT_ONCE, smiles_records
from krrjax.molecules.formats.through_ase import read_through_ase
from krrjax.molecules.formats.xyz import read_xyz
from krrjax.support.sources import Source
from krrjax.support.tables import TABLE_SUFFIXES, Columns, table_batches
from krrjax.support.values import NAME_KEYS, first_key

# Programs give every job's structure one of these names. Each is preferred to those after it.
FIXED_NAMES = (
    *("xtbopt.xyz", "xtbopt.coord", "xtbopt.sdf", "xtbopt.mol", "xtbopt.pdb", "xtbopt.log"),
    *("geometry.in.next_step", "coord", "geometry.in"),
)

_READERS: dict[str, Callable[[Source], Iterator[Record]]] = {
    **dict.fromkeys((".xyz", ".extxyz"), read_xyz),
    **dict.fromkeys((".sdf", ".sd", ".mol"), read_sdf),
    **dict.fromkeys((".pdb", ".ent"), read_pdb),
    **dict.fromkeys((".coord", ".tmol"), read_coord),
    ".mol2": read_mol2,
    ".json": read_json,
}


def file_records(source: Source, path: PurePath, columns: Columns) -> Iterator[Record]:
    """The molecules of one file, each with a name. `path` is its place in the folder being read."""
    return named(_unnamed(source, columns), source.name, path, columns)


def _unnamed(source: Source, columns: Columns) -> Iterator[Record]:
    name = source.path.name.lower()
    if source.suffix in TABLE_SUFFIXES:
        return smiles_records(table_batches(source, ROWS_AT_ONCE, columns))
    if name == "xtbopt.log":
        return iter(deque(read_xyz(source), maxlen=1))
    if source.suffix in OUTPUT_SUFFIXES and (program := program_of(source)):
        return iter([parse_output(Output.of(source, program))])
    return _READERS.get(".coord" if name == "coord" else source.suffix, read_through_ase)(source)


def file_name(path: PurePath) -> str:
    """The name of a file's only molecule: the file's, or the folder's if all jobs' are alike."""
    if path.name.lower() in FIXED_NAMES and path.parent.name:
        return path.parent.as_posix()
    return path.with_suffix("").as_posix()


def named(
    found: Iterator[Record], where: str, path: PurePath, columns: Columns
) -> Iterator[Record]:
    """The records of the file at `path`, with the names that they lack made up."""
    head = list(islice(found, 2))
    if not head:
        raise ValueError(f"{where} is empty or in an unknown format: it holds no molecule.")
    own_name = file_name(path)
    for index, record in enumerate(chain(head, found), 1):
        if (columns.name or columns.smiles) and not (record.from_smiles or record.fault):
            _take_chosen(record, columns)
        key = None if record.name else first_key(record.fields, NAME_KEYS)
        if key:
            # A key such as "molecule" stays a label too, since conformers may be grouped by it.
            record.name = record.fields.pop(key) if key.lower() == "name" else record.fields[key]
        if len(head) == 1:
            record.name = record.name or own_name
            record.aliases = (own_name, path.as_posix(), path.stem, path.name, *record.aliases)
        elif not record.name:
            # A comment of one word is a name. A longer one is more often a program's remark.
            word = re.fullmatch(r"(?![-+]?\d*\.\d)\S+", record.fields.get("comment", ""))
            record.name = record.fields.pop("comment") if word else f"{own_name}_{index}"
            record.numbered = not word
        yield record


def _take_chosen(record: Record, columns: Columns) -> None:
    """In a file of structures, the chosen columns are keys or data items."""
    chosen = columns.among(list(record.fields), record.where)
    if chosen.name:
        record.name = record.fields[chosen.name]
    if chosen.smiles:
        smiles = record.fields.pop(chosen.smiles)
        record.fields.pop(first_key(record.fields, ["smiles"]) or "smiles", None)
        record.fields["smiles"] = smiles
