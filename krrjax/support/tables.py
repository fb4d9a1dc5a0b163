"""Tables as people and spreadsheets save them: their headings and columns. And writing CSV."""

import csv
import re
import sys
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from itertools import chain, islice
from typing import Any, NamedTuple

import numpy as np

from krrjax.support import cells
from krrjax.support.cells import Row
from krrjax.support.files import PathLike, replacing
from krrjax.support.headings import find_header, smiles_candidates
from krrjax.support.sources import Source, is_collection, sources
from krrjax.support.values import NAME_KEYS, first_key, folded, look_up, not_a_number, parse_numbers

TABLE_SUFFIXES = cells.TEXT_SUFFIXES + cells.BINARY_SUFFIXES

_PLAIN_NUMBER = re.compile(r"-(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?")


class Columns(NamedTuple):
    """The headings that the user chose. Those in `elsewhere` are another table's, and may lack."""

    smiles: str | None = None
    name: str | None = None
    elsewhere: tuple[str | None, ...] = ()

    def among(self, headings: Sequence[str], owner: str) -> "Columns":
        """As `headings` spell them, or an error that lists those."""

        def spelled(wanted: str | None) -> str | None:
            if not wanted or (
                wanted in self.elsewhere and not first_key(headings, [folded(wanted)])
            ):
                return None
            return look_up(wanted, headings, owner, "column")

        return Columns(spelled(self.smiles), spelled(self.name))


AUTOMATIC = Columns()


@dataclass
class Table:
    """Cells as text, without the spaces around them.

    Attributes:
        source: The file, as messages name it.
        header: One distinct heading for each column.
        rows: Each as long as `header`. Rows with nothing in them are left out.
        lines: The line or row of the file on which each row starts, from 1.
        separator: What separated the cells; "" unless the file is text.
        smiles_columns: The headings that may be those of the molecules' SMILES.
        name_column: The heading of the column that names the rows, if there is one.
    """

    source: str
    header: list[str]
    rows: list[list[str]]
    lines: list[int]
    separator: str
    smiles_columns: list[str]
    name_column: str | None

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def smiles_column(self) -> str | None:
        """The heading of the column of SMILES, if there is just one."""
        return self.smiles_columns[0] if len(self.smiles_columns) == 1 else None

    def where(self, row: int) -> str:
        """How messages name a row: "set.csv, line 7"."""
        return f"{self.source}, {'line' if self.separator else 'row'} {self.lines[row]}"

    def find(self, *headings: str) -> str | None:
        """The table's own spelling of the first of `headings` that it has, if any."""
        return first_key(self.header, [folded(heading) for heading in headings])

    def column(self, heading: str) -> list[str]:
        """The cells under `heading`, whatever its letter case."""
        index = self.header.index(look_up(heading, self.header, self.source, "column"))
        return [row[index] for row in self.rows]

    def smiles(self) -> list[str]:
        """The SMILES of each row, "" where the cell is empty."""
        if self.smiles_column is None:
            found = (
                "several columns of SMILES:"
                if self.smiles_columns
                else "no column of SMILES. It has:"
            )
            raise ValueError(
                f"{self.source} has {found} {', '.join(self.smiles_columns or self.header[:40])}. "
                "Choose one with --smiles-column (smiles_column= in Python)."
            )
        return self.column(self.smiles_column)

    def names(self) -> list[str]:
        """A name for each row: from the name column, else its SMILES, else "line 7"."""
        columns = [self.column(key) for key in (self.name_column, self.smiles_column) if key]
        places = [f"line {line}" for line in self.lines]
        return [next(filter(None, choices)) for choices in zip(*columns, places, strict=True)]

    def numbers(self, heading: str, allow_missing: bool = False) -> np.ndarray:
        """A column as finite floats. With `allow_missing`, an empty or "n/a" cell is NaN."""
        cells = self.column(heading)
        parsed, wrong = parse_numbers(cells, self.separator == ";")
        values = np.array(parsed, dtype=float)
        refused = np.isinf(values) if allow_missing else ~np.isfinite(values)
        if faulty := wrong + np.flatnonzero(refused).tolist():
            row = min(faulty)
            raise ValueError(f"{self.where(row)}: {heading} {not_a_number(cells[row])}.")
        return values


def read_table(path: PathLike, columns: Columns = AUTOMATIC) -> Table:
    """Read a table, which may be compressed or the only one in an archive."""
    tables = [
        table
        for source in sources(path)
        if source.suffix in TABLE_SUFFIXES or not is_collection(path)
        for table in table_batches(source, None, columns)
    ]
    if len(tables) != 1:
        raise ValueError(f"{path} holds {len(tables)} tables. Give the path of one CSV file.")
    return tables[0]


def table_batches(source: Source, size: int | None, columns: Columns) -> Iterator[Table]:
    """The table in `source`, `size` rows at a time (None for all at once)."""
    if source.suffix == ".parquet":
        yield from frame_batches(cells.binary_frame(source), source.name, size, columns)
    elif source.suffix in cells.BINARY_SUFFIXES:
        filled = (row for row in cells.frame_rows(cells.binary_frame(source)) if any(row[1]))
        yield from _batches(
            source.name, "", *find_header(filled, source, "", columns[:2]), size, columns
        )
    else:
        with source.text() as stream:
            separator, rows = cells.text_rows(stream, source)
            header, rows = find_header(rows, source, separator, columns[:2])
            yield from _batches(source.name, separator, header, rows, size, columns)


def frame_batches(frame: Any, name: str, size: int | None, columns: Columns) -> Iterator[Table]:
    """A DataFrame as a table. An index that has a name counts as a column."""
    if levels := [level for level in frame.index.names if level and level not in frame.columns]:
        frame = frame.reset_index(levels)
    header = [str(heading).strip() for heading in frame.columns]
    return _batches(name, "", header, cells.frame_rows(frame), size, columns)


def _batches(
    name: str,
    separator: str,
    header: list[str],
    rows: Iterator[Row],
    size: int | None,
    columns: Columns,
) -> Iterator[Table]:
    header = [heading or f"column {index}" for index, heading in enumerate(header, 1)]
    for heading, count in Counter(header).items():
        if count > 1:
            raise ValueError(f"{name} has {count} columns named {heading!r}. Rename all but one.")
    if not (sample := list(islice(rows, cells.SAMPLE_ROWS))):
        raise ValueError(f"{name} has a header and no rows.")
    chosen = columns.among(header, name)
    smiles = [chosen.smiles] if chosen.smiles else smiles_candidates(header, sample)
    names = chosen.name or first_key((key for key in header if [key] != smiles), NAME_KEYS)
    blank = Table(name, header, [], [], separator, smiles, names)
    rows = _fitted(chain(sample, rows), blank)
    while batch := list(islice(rows, size)):
        yield replace(blank, rows=[row for _, row in batch], lines=[line for line, _ in batch])


def _fitted(rows: Iterable[Row], table: Table) -> Iterator[Row]:
    width = len(table.header)
    for number, row in rows:
        if table.separator == " ":
            # The last column, usually the name, takes the rest of the line.
            row = [*row[: width - 1], " ".join(row[width - 1 :])]
        if any(row[width:]):
            raise ValueError(
                f"{table.source}, line {number} has {len(row)} cells, and the header has {width}. "
                "Put quotes around a cell that holds the separator, such as a decimal comma."
            )
        if any(row) or len(row) == width:
            yield number, row[:width] + [""] * (width - len(row))


@contextmanager
def csv_writer(
    path: PathLike | None, header: Sequence[str]
) -> Iterator[Callable[[Iterable[Sequence[Any]]], None]]:
    """Yield `write(rows)`, to standard output or to a file that appears only when complete.

    NaN and None become empty cells. Text that a spreadsheet would run as a formula gets a
    leading apostrophe; numbers, even negative ones given as text, are written as they are.
    """
    with ExitStack() as stack:
        stream: Any = sys.stdout
        if path is not None:
            scratch = stack.enter_context(replacing(path))
            stream = stack.enter_context(
                scratch.open("w", encoding="utf-8", errors="backslashreplace", newline="")
            )
        writer = csv.writer(stream, lineterminator="\n")

        def write(rows: Iterable[Sequence[Any]]) -> None:
            writer.writerows([_inert(value) for value in row] for row in rows)

        write([header])
        yield write
        stream.flush()


def _inert(value: Any) -> Any:
    if not isinstance(value, str):
        return "" if value is None or value != value else value
    # A bare carriage return would end the row. Where ";" or a tab is the list separator, a
    # spreadsheet starts a new cell after one.
    text = re.sub(r"\r\n?", "\n", value)
    if _PLAIN_NUMBER.fullmatch(text):
        return text
    return re.sub(r"""(^|[;\t\n])(?=[\s"]*[-=+@])""", r"\1'", text)
