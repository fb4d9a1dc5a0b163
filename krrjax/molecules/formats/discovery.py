"""Which reader a file gets, which files of a folder count, and what their molecules are called."""

import re
from collections.abc import Callable, Iterator
from itertools import chain, islice
from pathlib import Path, PurePath

from krrjax.molecules.formats.oe62 import read_json
from krrjax.molecules.formats.records import Record
from krrjax.molecules.formats.sdf import read_sdf
from krrjax.molecules.formats.tabular import read_smiles
from krrjax.molecules.formats.through_ase import read_through_ase
from krrjax.molecules.formats.xyz import read_xyz
from krrjax.support.files import PathLike
from krrjax.support.sources import Source, is_collection, sources
from krrjax.support.tables import TABLE_SUFFIXES, WORKBOOK_SUFFIXES
from krrjax.support.values import NAME_KEYS, first_key

_READERS: dict[str, Callable[[Source], Iterator[Record]]] = {
    **dict.fromkeys((".xyz", ".extxyz"), read_xyz),
    **dict.fromkeys((".sdf", ".sd", ".mol"), read_sdf),
    **dict.fromkeys(TABLE_SUFFIXES + WORKBOOK_SUFFIXES, read_smiles),
    ".json": read_json,
}
# A folder is read as the first kind that it holds, so that the inputs, logs and tables beside
# its structures do not become molecules.
_KINDS = (
    (".xyz", ".extxyz", ".sdf", ".sd", ".mol", ".pdb", ".traj", ".in", ".gen", ".cif"),
    (".log", ".out", ".db"),
    (".gjf", ".com"),
    (".json",),
    (".csv", ".tsv", ".smi", ".smiles"),
)


def records(path: PathLike) -> Iterator[Record]:
    """Every molecule under `path`, in order, each with a name."""
    if not is_collection(path):
        source = next(sources(path))
        yield from _named(source, source.path)
        return
    for suffixes in _KINDS:
        found = False
        for source in sources(path):
            if source.suffix in suffixes and source.path.name.lower() != "control.in":
                found = True
                inner = _below_top(source.path, Path(path))
                try:
                    yield from _named(source, inner)
                except ValueError as error:
                    reason = str(error).removeprefix(source.name).rstrip(".")
                    yield Record(source.name, _file_name(inner), fault=f"the file{reason}")
        if found:
            return
    raise ValueError(f"{path} holds no file of molecules, such as .xyz, .sdf or .csv.")


def _below_top(inner: PurePath, collection: Path) -> PurePath:
    """Without the folder that packing set/ into set.zip adds, so that both give the same names."""
    top, *rest = inner.parts
    packed = rest and collection.name.startswith(f"{top}.") and collection.is_file()
    return PurePath(*rest) if packed else inner


def _file_name(path: PurePath) -> str:
    """FHI-aims calls every structure geometry.in, so there the folder is the name."""
    if path.name.lower() == "geometry.in" and path.parent.name:
        return path.parent.as_posix()
    return path.with_suffix("").as_posix()


def _named(source: Source, path: PurePath) -> Iterator[Record]:
    found = _READERS.get(source.suffix, read_through_ase)(source)
    head = list(islice(found, 2))
    if not head:
        raise ValueError(f"{source.name} is empty: it holds no molecule.")
    file_name = _file_name(path)
    for index, record in enumerate(chain(head, found), 1):
        key = None if record.name else first_key(record.fields, NAME_KEYS)
        if key:
            # A key such as "molecule" stays a label too, since conformers may be grouped by it.
            record.name = record.fields.pop(key) if key.lower() == "name" else record.fields[key]
        if len(head) == 1:
            record.name = record.name or file_name
            record.aliases = (file_name, path.as_posix(), path.stem, path.name, *record.aliases)
        elif not record.name:
            # A comment of one word is a name. A longer one is more often a program's remark.
            word = re.fullmatch(r"(?![-+]?\d*\.\d)\S+", record.fields.get("comment", ""))
            record.name = record.fields.pop("comment") if word else f"{file_name}_{index}"
        yield record
