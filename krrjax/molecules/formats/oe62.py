"""OE62's JSON (Stuke et al. 2020): a pandas frame saved with `orient="split"`."""

import json
from collections.abc import Iterator
from typing import Any

from krrjax.molecules.formats.records import Record
from krrjax.molecules.formats.through_ase import read_through_ase
from krrjax.molecules.formats.xyz import xyz_records
from krrjax.support.sources import Source

_GEOMETRY = "xyz_pbe_relaxed"
# The prefix of a column of orbital energies, and where the frontier orbital is in its lists.
_FRONTIER = {"homo": ("energies_occ_", -1), "lumo": ("energies_unocc_", 0)}
_BASIS_SET_LIMIT = {"cbs_occ_gw": "energies_occ_gw_cbs", "cbs_unocc_gw": "energies_unocc_gw_cbs"}


def read_json(source: Source) -> Iterator[Record]:
    """OE62's rows in the order of the file. Any other JSON is left to ASE."""
    with source.text(by_line=False) as stream:
        text = stream.read()
    try:
        frame = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise ValueError(f"{source.name} is empty, cut short or not JSON: {error}.") from None
    del text
    if not (isinstance(frame, dict) and "columns" in frame):
        yield from read_through_ase(source)
        return
    columns, rows = frame["columns"], frame.get("data")
    if not (isinstance(columns, list) and _GEOMETRY in columns and isinstance(rows, list)):
        raise ValueError(f"{source.name} lacks OE62's column {_GEOMETRY}, which holds geometries.")
    for index, row in enumerate(rows, 1):
        where = f"{source.name}, row {index}"
        if isinstance(row, list) and len(row) == len(columns):
            yield _record(dict(zip(map(str, columns), row, strict=True)), where)
        else:
            yield Record(where, fault=f"it does not have {len(columns)} cells")


def _record(row: dict[str, Any], where: str) -> Record:
    try:
        (record,) = xyz_records(row[_GEOMETRY].splitlines(), where)
    except (ValueError, AttributeError):
        record = Record(where, fault=f"{_GEOMETRY} is not the XYZ text of one molecule")
    fields, units = {}, {}
    for key, value in row.items():
        key = _BASIS_SET_LIMIT.get(key, key)
        value = [value] if key in _BASIS_SET_LIMIT.values() and isinstance(value, float) else value
        for orbital, (prefix, position) in _FRONTIER.items():
            if key.startswith(prefix):
                label = f"{orbital}_{key.removeprefix(prefix)}"
                energy = str(value[position]) if isinstance(value, list) and value else ""
                # PBE is the level that every row has, and the one that the paper learns.
                for name in (orbital, label) if label == f"{orbital}_pbe" else (label,):
                    fields[name], units[name] = energy, "eV"
        if isinstance(value, str | int | float) and not key.startswith(("xyz_", "energies_")):
            fields[key] = str(value).strip()
    record.where, record.fields, record.units, record.neutral = where, fields, units, True
    return record
