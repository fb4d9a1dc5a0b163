"""Rows of cells as text, from a text file, a workbook, a Parquet file or a DataFrame."""

import csv
import io
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from typing import Any

from krrjax.support.sources import Source
from krrjax.support.values import NAME_KEYS, SMILES_KEYS, first_key, plain_smiles

TEXT_SUFFIXES = (".csv", ".tsv", ".tab", ".smi", ".smiles", ".cxsmiles", ".txt")
BINARY_SUFFIXES = (".xlsx", ".xlsm", ".xls", ".ods", ".parquet")
SMI_SUFFIXES = (".smi", ".smiles", ".cxsmiles")
SAMPLE_ROWS = 100

_SMILES = re.compile(r"(?=.*[A-Za-z])(\[[^\]]+\]|Br|Cl|[BCNOPSFIbcnops]|[-=#$:/\\().%\d*])+")

# The line or row on which it starts, from 1, and its cells without the spaces around them.
Row = tuple[int, list[str]]


def smiles_columns(rows: list[Row]) -> list[int]:
    """The columns in which at least half of the cells could be SMILES."""
    hits = Counter(at for _, row in rows for at, cell in enumerate(row) if _SMILES.fullmatch(cell))
    return sorted(index for index, count in hits.items() if 2 * count >= len(rows))


def text_rows(lines: Iterator[str], source: Source) -> tuple[str, Iterator[Row]]:
    """The separator, and the rows that hold anything."""
    sample = list(islice(lines, SAMPLE_ROWS))

    def plausibility(separator: str) -> tuple[bool, ...]:
        """Larger for one that reveals known headings, then for one that splits evenly."""
        rows = list(_split(sample, separator, None))
        widths = Counter(len(cells) for _, cells in rows)
        width, count = max(widths.items(), key=lambda pair: pair[1], default=(0, 0))
        if source.suffix in SMI_SUFFIXES and separator == "\t" and width == 1:
            return (False,)
        cells = [cell for _, row in rows for cell in row]
        known = [bool(first_key(cells, keys)) for keys in (SMILES_KEYS, NAME_KEYS)]
        splits = width > 1 and 2 * count >= len(rows)
        return *known, splits and bool(smiles_columns(rows)), splits, separator == " "

    separator = max("\t;,|" if source.suffix in (".csv", ".tsv") else "\t;,| ", key=plausibility)
    return separator, _split(chain(sample, lines), separator, source.name)


def _split(lines: Iterable[str], separator: str, name: str | None) -> Iterator[Row]:
    """Without a `name` for errors, bad quoting passes."""
    lines = (
        line if line.strip() and not line.startswith(("```", "sep=")) else "\n" for line in lines
    )
    lines = map(_normal, lines)
    if separator == " ":
        for number, line in enumerate(lines, 1):
            if line.strip() and not line.startswith("#"):
                yield number, line.split()
        return
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=bool(name))
    number = 1
    try:
        for row in reader:
            cells = [cell.strip().strip("\0") for cell in row]
            # In a table of one column, "" in quotes is how an empty cell is written.
            if any(cells) or row == [""]:
                yield number, cells
            number = reader.line_num + 1
    except csv.Error as error:
        if name:
            raise ValueError(f"{name}, line {number}: {error}. Check its quotes.") from None


def binary_frame(source: Source) -> Any:
    """A Parquet file as a DataFrame, or the sheet of a workbook as one that has no header."""
    import pandas as pd

    with source.binary() as stream:
        content = io.BytesIO(stream.read())
    try:
        if source.suffix == ".parquet":
            return pd.read_parquet(content)
        sheets = pd.read_excel(content, None, header=None, dtype=object, na_filter=False)
    except ImportError:
        raise
    except Exception as error:  # Each engine has its own errors for a damaged file.
        kind = "a Parquet file" if source.suffix == ".parquet" else "a workbook"
        raise ValueError(f"{source.name} cannot be read as {kind} ({error}).") from error
    filled = {name: sheet for name, sheet in sheets.items() if sheet.size}
    headed = {
        name: sheet
        for name, sheet in filled.items()
        if first_key(map(str, sheet.head(SAMPLE_ROWS).to_numpy().flat), SMILES_KEYS + NAME_KEYS)
    }
    if len(tables := headed or filled) > 1:
        raise ValueError(
            f"{source.name} has tables on the sheets {', '.join(map(str, tables))}. Save the one "
            "that you mean as a file of its own."
        )
    return next(iter(tables.values()), pd.DataFrame())


def frame_rows(frame: Any) -> Iterator[Row]:
    """Every row of a DataFrame. Numbers keep all their digits, and missing cells are empty."""
    rows = frame.astype(object).where(frame.notna(), "").itertuples(index=False, name=None)
    for number, row in enumerate(rows, 1):
        yield number, [_normal(str(cell)).strip() for cell in row]


def _normal(text: str) -> str:
    return plain_smiles(unicodedata.normalize("NFC", text))
