"""Tables of text (CSV, TSV, .smi) as people and spreadsheets save them, and writing CSV."""

import csv
import re
import sys
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from itertools import chain, islice
from typing import Any

import numpy as np

from krrjax.support.files import PathLike, replacing
from krrjax.support.sources import Source, is_collection, sources
from krrjax.support.values import (
    NAME_KEYS,
    SMILES_KEYS,
    first_key,
    folded,
    look_up,
    not_a_number,
    parse_numbers,
)

TABLE_SUFFIXES = (".csv", ".tsv", ".tab", ".smi", ".smiles", ".txt")
WORKBOOK_SUFFIXES = (".xlsx", ".xls", ".ods")

_SAMPLE_LINES = 100
_SEPARATORS = ("\t", ";", ",", "|", " ")
_SMILES = re.compile(r"(?=.*[A-Za-z])(\[[^\]]+\]|Br|Cl|[BCNOPSFIbcnops]|[-=#$:/\\().%\d*])+")
_PLAIN_NUMBER = re.compile(r"-(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?")

Row = tuple[int, list[str]]


@dataclass
class Table:
    """Cells as text, without the spaces around them.

    Attributes:
        source: The file, as messages name it.
        header: One distinct heading for each column.
        rows: Each as long as `header`. Rows with nothing in them are left out.
        lines: The line of the file on which each row starts, from 1.
        separator: What separated the cells.
        smiles_column: The heading of the column of SMILES, if there is one.
    """

    source: str
    header: list[str]
    rows: list[list[str]]
    lines: list[int]
    separator: str
    smiles_column: str | None

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def name_column(self) -> str | None:
        """The heading of the column that names the rows, if there is one."""
        return first_key((key for key in self.header if key != self.smiles_column), NAME_KEYS)

    def where(self, row: int) -> str:
        """How messages name a row: "set.csv, line 7"."""
        return f"{self.source}, line {self.lines[row]}"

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
            raise ValueError(
                f"{self.source} has no column of SMILES. It has: {', '.join(self.header[:40])}. "
                "Give one the heading 'smiles'."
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


def read_table(path: PathLike) -> Table:
    """Read a CSV, TSV or .smi file, which may be compressed or the one table in an archive."""
    tables = [
        table
        for source in sources(path)
        if source.suffix in TABLE_SUFFIXES or not is_collection(path)
        for table in table_batches(source, None)
    ]
    if len(tables) != 1:
        raise ValueError(f"{path} holds {len(tables)} tables. Give the path of one CSV file.")
    return tables[0]


def table_batches(source: Source, batch_size: int | None) -> Iterator[Table]:
    """The table in `source`, `batch_size` rows at a time (None for all at once)."""
    if source.suffix in WORKBOOK_SUFFIXES:
        raise ValueError(f'{source.name} is a workbook. Save the sheet as "CSV UTF-8".')
    with source.text() as stream:
        sample = list(islice(stream, _SAMPLE_LINES))
        separator, header, start, smiles = _layout(sample, source)
        lines = chain(sample[start:], stream)
        rows = _fitted(_rows(lines, separator, start, len(header), source.name), header, source)
        empty = True
        while batch := list(islice(rows, batch_size)):
            empty = False
            numbers, cells = zip(*batch, strict=True)
            yield Table(source.name, header, list(cells), list(numbers), separator, smiles)
        if empty:
            raise ValueError(f"{source.name} has a header and no rows.")


def _rows(
    lines: Iterable[str], separator: str, skipped: int, width: int, name: str | None
) -> Iterator[Row]:
    """Rows with their line numbers. Without a `name` for errors, bad quoting passes."""
    lines = (unicodedata.normalize("NFC", line) if line.strip() else "\n" for line in lines)
    lines = ("\n" if line.startswith("```") else line for line in lines)
    if separator == " ":
        for number, line in enumerate(lines, skipped + 1):
            if line.strip() and not line.startswith("#"):
                yield number, line.strip().split(None, width - 1)
        return
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=bool(name))
    number = skipped + 1
    try:
        for row in reader:
            cells = [cell.strip().strip("\0") for cell in row]
            # In a table of one column, "" in quotes is how an empty cell is written.
            if any(cells) or (width == 1 and row == [""]):
                yield number, cells
            number = skipped + reader.line_num + 1
    except csv.Error as error:
        if name:
            raise ValueError(f"{name}, line {number}: {error}. Check its quotes.") from None


def _fitted(rows: Iterable[Row], header: list[str], source: Source) -> Iterator[Row]:
    width = len(header)
    for number, cells in rows:
        if any(cells[width:]):
            raise ValueError(
                f"{source.name}, line {number} has {len(cells)} cells, and the header has {width}. "
                "Put quotes around a cell that holds the separator, such as a decimal comma."
            )
        yield number, cells[:width] + [""] * (width - len(cells))


def _layout(sample: list[str], source: Source) -> tuple[str, list[str], int, str | None]:
    """The separator, the headings, the lines above the first row, and the SMILES heading."""
    readings = {key: list(_rows(sample, key, 0, 0, None)) for key in _SEPARATORS}
    readings = {key: rows for key, rows in readings.items() if rows}
    if not readings:
        raise ValueError(f"{source.name} is empty.")
    separator = max(readings, key=lambda key: _plausibility(readings[key], key, source.suffix))
    rows = readings[separator]
    at = _header_row(rows)
    (line, header), body = rows[at], [cells for _, cells in rows[at + 1 :]]
    if not first_key(header, SMILES_KEYS + NAME_KEYS):
        bare = [row for row in rows if not row[1][0].startswith("#")] or rows
        columns = _smiles_columns([cells for _, cells in bare])
        if source.suffix in (".smi", ".smiles") and not columns:
            columns = [0]
        # With no heading in sight, the first line is taken for a molecule: none may be lost.
        if columns and _lacks_header(header, body, columns[0], source.suffix):
            width = 2 if separator == " " else max(len(cells) for _, cells in bare)
            titles = iter(["name", *[""] * width])
            header = ["smiles" if index == columns[0] else next(titles) for index in range(width)]
            return separator, _distinct(header, source), bare[0][0] - 1, "smiles"
    start = line + sum(cell.count("\n") for cell in header)
    header = _distinct(header, source)
    smiles = first_key(header, SMILES_KEYS)
    if smiles is None:
        named = [key for key in header if "smiles" in folded(key)]
        alike = [header[index] for index in _smiles_columns(body) if index < len(header)]
        smiles = next(iter(named or (alike if len(alike) == 1 else [])), None)
    return separator, header, start, smiles


def _plausibility(rows: list[Row], separator: str, suffix: str) -> tuple[bool, ...]:
    """Larger for the separator that reveals known headings, then for one that splits evenly."""
    header = rows[_header_row(rows)][1]
    width, count = Counter(len(cells) for _, cells in rows).most_common(1)[0]
    splits = width > 1 and 2 * count >= len(rows)
    if separator == " " and suffix in (".csv", ".tsv"):
        return (False,)
    if separator == "\t" and suffix in (".smi", ".smiles") and len(header) == 1:
        return (False,)
    known = bool(first_key(header, SMILES_KEYS)), bool(first_key(header, NAME_KEYS))
    leads = bool(_smiles_columns([cells for _, cells in rows]))
    return *known, len(header) > 1 and leads, splits, separator == " "


def _header_row(rows: list[Row]) -> int:
    """The first row with a SMILES heading, else the first that is as full as those below it."""
    for index, (_, cells) in enumerate(rows):
        if first_key(cells, SMILES_KEYS):
            return index
    filled = [sum(map(bool, cells)) for _, cells in rows]
    usual = Counter(reversed(filled)).most_common(1)[0][0]
    for index, (_, cells) in enumerate(rows):
        # pandas leaves the heading of its index empty.
        full = filled[index] + (not cells[0]) >= usual
        if full and (not cells[0].startswith("#") or len(cells) > 1):
            # A row of group titles may stand above the headings.
            named = [bool(first_key(row, NAME_KEYS)) for _, row in rows[index : index + 2]]
            return index + (named == [False, True] and filled[index + 1] >= usual)
    return 0


def _smiles_columns(rows: list[list[str]]) -> list[int]:
    """The columns in which most cells could be SMILES."""
    hits = Counter(at for row in rows for at, cell in enumerate(row) if _SMILES.fullmatch(cell))
    return sorted(index for index, count in hits.items() if 2 * count >= len(rows))


def _lacks_header(first: list[str], body: list[list[str]], column: int, suffix: str) -> bool:
    if suffix in (".smi", ".smiles") or not body:
        return True
    return column < len(first) and bool(_SMILES.fullmatch(first[column]))


def _distinct(header: list[str], source: Source) -> list[str]:
    header = [heading or f"column {index}" for index, heading in enumerate(header, 1)]
    heading, count = Counter(header).most_common(1)[0]
    if count > 1:
        raise ValueError(
            f"{source.name} has {count} columns named {heading!r}. Rename all but one."
        )
    return header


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
