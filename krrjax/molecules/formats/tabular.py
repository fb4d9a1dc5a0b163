"""Tables as molecules (a column of SMILES), and as labels for molecules from another file."""

import unicodedata
from collections.abc import Iterable, Iterator

from krrjax.molecules.formats.qm9 import moleculenet_units
from krrjax.molecules.formats.records import Record
from krrjax.support.files import PathLike
from krrjax.support.sources import Source
from krrjax.support.tables import Table, read_table, table_batches
from krrjax.support.values import folded, with_points

_ROWS_AT_ONCE = 10_000


def read_smiles(source: Source) -> Iterator[Record]:
    """One record for each row, even one whose SMILES is empty."""
    units = None
    for table in table_batches(source, _ROWS_AT_ONCE):
        units = moleculenet_units(table) if units is None else units
        rows = zip(table.smiles(), table.names(), _fields(table, table.find("name")), strict=True)
        for index, (smiles, name, fields) in enumerate(rows):
            where = table.where(index)
            yield Record(where, name, (smiles,), fields, units, from_smiles=True, embedded=True)


def with_labels(records: Iterable[Record], path: PathLike) -> Iterator[Record]:
    """Add to each record the row of its name. A column replaces the file's label of that name."""
    table = read_table(path)
    key = table.name_column or table.smiles_column or table.header[0]
    names, rows, units = table.column(key), _fields(table, key), moleculenet_units(table)
    by_name = _rows_by_name(table, names, rows)
    labels = {folded(heading) for heading in rows[0]} - {"smiles", "charge", "multiplicity"}
    blank = {heading: "" for heading in rows[0] if folded(heading) in labels}
    matched, example = False, ""
    for record in records:
        choices = [unicodedata.normalize("NFC", name) for name in (record.name, *record.aliases)]
        choices += [name.casefold() for name in choices]
        row = next((by_name[name] for name in choices if name in by_name), None)
        matched, example = matched or row is not None, example or record.name
        own = {name: text for name, text in record.fields.items() if folded(name) not in labels}
        added = {name: text for name, text in (row or {}).items() if text}
        if record.from_smiles:
            added.pop("smiles", None)
        record.fields = own | blank | added
        record.units = {name: unit for name, unit in record.units.items() if name in own} | units
        yield record
    if not matched:
        raise ValueError(
            f"No name in the column {key!r} of {table.source} (such as {names[0]!r}) is a "
            f"molecule's name (such as {example!r}). Labels are joined by a column 'name'."
        )


def _fields(table: Table, name_column: str | None) -> list[dict[str, str]]:
    columns = {
        "smiles" if key == table.smiles_column else key: with_points(
            table.column(key), table.separator == ";"
        )
        for key in table.header
        if key != name_column or key == table.smiles_column
    }
    return [{key: cells[row] for key, cells in columns.items()} for row in range(len(table))]


def _rows_by_name(
    table: Table, names: list[str], rows: list[dict[str, str]]
) -> dict[str, dict[str, str]]:
    first: dict[str, int] = {}
    for index, name in enumerate(names):
        if name and rows[first.setdefault(name, index)] != rows[index]:
            raise ValueError(
                f"{table.source}, lines {table.lines[first[name]]} and {table.lines[index]} give "
                f"different labels for {name!r}. Keep one, or give the molecules distinct names."
            )
    # Letter case is forgiven where it does not tell two rows apart, as it does CO and Co.
    spellings: dict[str, list[int]] = {}
    for name, index in first.items():
        spellings.setdefault(name.casefold(), []).append(index)
    loose = {name: found[0] for name, found in spellings.items() if len(found) == 1}
    if table.name_column is None and table.smiles_column:
        loose = {}
    return {name: rows[index] for name, index in (loose | first).items()}
