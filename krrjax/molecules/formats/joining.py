"""A table of labels, joined to the molecules of another file. A join is exact or an error."""

import unicodedata
import warnings
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import chain

import numpy as np

from krrjax.molecules.connectivity import graph_numbers
from krrjax.molecules.faults import emptied, geometry_faults
from krrjax.molecules.formats.qm9 import moleculenet_units
from krrjax.molecules.formats.records import Record, in_batches, supplied_molecules
from krrjax.molecules.formats.tabular import ROWS_AT_ONCE, row_fields
from krrjax.molecules.graphs import canonical_smiles
from krrjax.support.tables import Table
from krrjax.support.values import SMILES_KEYS, first_key, folded, parse_numbers

_CHOOSE = "--name-column (name_column= in Python)"


def with_labels(records: Iterator[Record], table: Table) -> Iterator[Record]:
    """Add to each record its row of `table`. A column replaces the file's label of that name."""
    first = next(records)
    join = _Join(table, _key_column(table, first))
    for batch in in_batches(chain([first], records), ROWS_AT_ONCE):
        _check_same_molecules([pair for it in batch for pair in join.add_row(it)], table)
        # Before the last batch goes out, so that a small file gives nothing if its join is wrong.
        if len(batch) < ROWS_AT_ONCE:
            join.check_complete(first)
            yield from batch
            return
        yield from batch
    join.check_complete(first)


def _key_column(table: Table, first: Record) -> str:
    """The column of names. A column of numbers is none, unless a heading or the user says so."""
    if table.name_column:
        return table.name_column
    texts = [
        key
        for key in table.header
        if key not in table.smiles_columns
        and 2 * len(parse_numbers(table.column(key), True)[1]) > len(table)
    ]
    if table.smiles_column and (_smiles(first) or not texts):
        return table.smiles_column
    if len(texts) != 1:
        raise ValueError(
            f"It is not clear which column of {table.source} names the molecules. It has: "
            f"{', '.join(table.header[:40])}. Choose one with {_CHOOSE}."
        )
    return texts[0]


class _Join:
    """The rows of a table by their key, and the first molecule that took each."""

    def __init__(self, table: Table, key: str) -> None:
        self.table, self.key = table, key
        self.names, self.rows = table.column(key), row_fields(table, key)
        self.units = moleculenet_units(table)
        self.labels = set(map(folded, self.rows[0])) - {"smiles", "charge", "multiplicity"}
        self.blank = {heading: "" for heading in self.rows[0] if folded(heading) in self.labels}
        self.by_smiles = key == table.smiles_column
        self.takers: dict[int, Record] = {}
        self.numbered: Record | None = None
        self.numbered_without_row = False
        self.index: dict[str, int] = {}
        for row, name in enumerate(self.names):
            earlier = self.index.setdefault(canonical_smiles(name) if self.by_smiles else name, row)
            if name and any(self.rows[earlier][it] != self.rows[row][it] for it in self._compared):
                raise ValueError(
                    f"{table.source}, lines {table.lines[earlier]} and {table.lines[row]} give "
                    f"different labels for {name!r}. Keep one, or give them distinct names."
                )
        self.index.pop("", None)
        self.any_case: dict[str, list[int]] = defaultdict(list)
        for name, row in self.index.items():
            self.any_case[name.casefold()].append(row)

    @property
    def _compared(self) -> Iterable[str]:
        return self.rows[0].keys() - ({"smiles"} if self.by_smiles else set())

    def add_row(self, record: Record) -> Iterator[tuple[Record, Record, int]]:
        """Give `record` its labels. Yields it with the row's first taker, if there is another."""
        row = self._row_of(record)
        if record.numbered and (
            row is None or self.names[row].casefold() == record.name.casefold()
        ):
            self.numbered_without_row |= row is None
            self.numbered = self.numbered or (None if row is None else record)
        own = {key: text for key, text in record.fields.items() if folded(key) not in self.labels}
        added = {} if row is None else {key: text for key, text in self.rows[row].items() if text}
        if record.from_smiles:
            added.pop("smiles", None)
        record.fields = own | self.blank | added
        record.units = {key: unit for key, unit in record.units.items() if key in own} | self.units
        if row is None:
            record.remark = f"no row of {self.table.source} has it in the column {self.key!r}"
        elif row in self.takers:
            yield self.takers[row], record, row
        else:
            # Reading takes the SMILES out of the fields later.
            smiles = {"smiles": _smiles(record)}
            self.takers[row] = replace(record, fields=smiles)

    def _row_of(self, record: Record) -> int | None:
        names = [unicodedata.normalize("NFC", name) for name in (record.name, *record.aliases)]
        if self.by_smiles:
            names = [canonical_smiles(name) for name in filter(None, [_smiles(record)])] or [
                canonical_smiles(name) for name in names
            ]
        if found := [self.index[name] for name in names if name in self.index]:
            return found[0]
        # Letter case is forgiven, except where it tells molecules apart: CO and Co, or in SMILES.
        loose = [] if self.by_smiles else [name for name in names if name != _smiles(record)]
        spellings = (self.any_case.get(name.casefold(), []) for name in loose)
        return next((rows[0] for rows in spellings if len(rows) == 1), None)

    def check_complete(self, example: Record) -> None:
        source = self.table.source
        if not self.takers:
            raise ValueError(
                f"No name in the column {self.key!r} of {source} (such as {self.names[0]!r}) is a "
                f"molecule's name (such as {example.name!r}). Choose the column with {_CHOOSE}."
            )
        unused = [self.names[row] for row in self.index.values() if row not in self.takers]
        if self.numbered and (unused or self.numbered_without_row):
            raise ValueError(
                f"{self.numbered.where} has no name, and {self.numbered.name!r} is only its number "
                f"from 1. The rows of {source} do not match these numbers one to one, so they may "
                "be shifted. Give each frame a name, or the table one row for each frame."
            )
        if unused:
            warnings.warn(
                f"No molecule matches {unused[0]!r} in {source} ({len(unused):,} unmatched).",
                stacklevel=2,
            )


def _smiles(record: Record) -> str:
    return record.fields.get(first_key(record.fields, SMILES_KEYS) or "smiles", "")


def _check_same_molecules(shared: list[tuple[Record, Record, int]], table: Table) -> None:
    """Only conformers or copies may share a row."""
    shared = [(one, other, row) for one, other, row in shared if not (one.fault or other.fault)]
    both = [record for pair in shared for record in pair[:2]]
    if any(record.from_smiles for record in both):
        kinds = np.array([canonical_smiles(_smiles(record)) for record in both])
    else:
        molecules = supplied_molecules(both)
        kinds = graph_numbers(emptied(molecules, geometry_faults(molecules)))
    for at in np.flatnonzero(kinds[::2] != kinds[1::2]):
        one, other, row = shared[at]
        raise ValueError(
            f"{table.where(row)} fits two different molecules: {one.name} ({one.where}) and "
            f"{other.name} ({other.where}). Give each a row, under a name of its own."
        )
