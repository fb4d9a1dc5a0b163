"""Tables as molecules: one for each row of a column of SMILES."""

from collections.abc import Iterable, Iterator, Sequence

from krrjax.molecules.formats.qm9 import moleculenet_units
from krrjax.molecules.formats.records import Record
from krrjax.support.tables import Table
from krrjax.support.values import folded, with_points

ROWS_AT_ONCE = 10_000


def smiles_records(tables: Iterable[Table]) -> Iterator[Record]:
    """One record for each row of a table's batches, even one whose SMILES is empty."""
    units = None
    for table in tables:
        units = moleculenet_units(table) if units is None else units
        # A column such as "molecule" stays a label too, since conformers may be grouped by it.
        plain_name = table.name_column if table.name_column == table.find("name") else None
        rows = zip(table.smiles(), table.names(), row_fields(table, plain_name), strict=True)
        for index, (smiles, name, fields) in enumerate(rows):
            where = table.where(index)
            yield Record(where, name, (smiles,), fields, units, from_smiles=True, embedded=True)


def row_fields(table: Table, without: str | None) -> list[dict[str, str]]:
    """Each row by heading, with decimal points, and with the molecule's SMILES as "smiles"."""
    columns: dict[str, Sequence[str]] = {}
    for heading in table.header:
        key = f"other {heading}" if folded(heading) == "smiles" else heading
        if heading == table.smiles_column:
            columns["smiles"] = table.column(heading)
        elif heading != without:
            columns[key] = with_points(table.column(heading), table.separator == ";")
    return [{key: cells[row] for key, cells in columns.items()} for row in range(len(table))]
