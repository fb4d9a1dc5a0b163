"""Which row of a table holds its headings, and which of them stands over the SMILES."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import chain, islice

from krrjax.support.cells import SAMPLE_ROWS, SMI_SUFFIXES, Row, smiles_columns
from krrjax.support.sources import Source
from krrjax.support.values import NAME_KEYS, SMILES_KEYS, first_key, folded, parse_numbers

# Spellings of one molecule, of which the first keep its stereochemistry for certain.
_SAME_MOLECULE = (*(key for key in SMILES_KEYS if key.startswith("iso")), *SMILES_KEYS)


def find_header(
    rows: Iterator[Row], source: Source, separator: str, chosen: Sequence[str | None]
) -> tuple[list[str], Iterator[Row]]:
    """The headings, and the rows under them. `chosen` are headings that the user has named."""
    if not (sample := list(islice(rows, SAMPLE_ROWS))):
        raise ValueError(f"{source.name} is empty.")
    known = (*(folded(heading) for heading in chosen if heading), *SMILES_KEYS)
    at = _header_row([cells for _, cells in sample], known)
    header = sample[at][1]
    if not first_key(header, known + NAME_KEYS):
        # With no heading in sight, only a title is left out: no molecule may be lost.
        is_smi = source.suffix in SMI_SUFFIXES
        bare = [row for row in sample[:at] if is_smi or smiles_columns([row])] + sample[at:]
        bare = [row for row in bare if not row[1][0].startswith("#")] or bare
        columns = smiles_columns(bare) or [0] * is_smi
        if columns and (is_smi or columns[0] in smiles_columns([sample[at]]) or _measured(header)):
            return _made_up_header(bare, columns[0], separator), chain(bare, rows)
    return header, chain(sample[at + 1 :], rows)


def smiles_candidates(header: list[str], sample: list[Row]) -> list[str]:
    """The headings that may be those of the molecules' SMILES. More than one is ambiguous."""
    named = [key for key in header if "smiles" in folded(key) or folded(key) in SMILES_KEYS]
    # Beside a plain "smiles", a "solvent_smiles" is no rival.
    if first_key(named, ["smiles"]) or all(folded(key) in SMILES_KEYS for key in named):
        named = list(filter(None, [first_key(named, _SAME_MOLECULE)]))
    return named or [header[index] for index in smiles_columns(sample) if index < len(header)]


def _header_row(rows: list[list[str]], known: Sequence[str]) -> int:
    """The first row with a known heading, else the first that is as full as those below it."""
    for index, cells in enumerate(rows):
        if first_key(cells, known):
            return index
    filled = [sum(map(bool, cells)) for cells in rows]
    usual = Counter(reversed(filled)).most_common(1)[0][0]
    for index, cells in enumerate(rows):
        # pandas leaves the heading of its index empty.
        full = filled[index] + (not cells[0]) >= usual
        if full and (not cells[0].startswith("#") or len(cells) > 1):
            # A row of group titles may stand above the headings.
            named = [bool(first_key(row, NAME_KEYS)) for row in rows[index : index + 2]]
            return index + (named == [False, True] and filled[index + 1] >= usual)
    return 0


def _made_up_header(rows: list[Row], smiles: int, separator: str) -> list[str]:
    """The first other column names the rows, unless it holds fractions: those are a label."""
    header = [""] * (2 if separator == " " else max(len(cells) for _, cells in rows))
    header[min(smiles, len(header) - 1)] = "smiles"
    for index in (index for index, heading in enumerate(header) if not heading):
        if not _measured([" ".join(row[index : index + 1]) for _, row in rows]):
            header[index] = "name"
            break
    return header


def _measured(cells: list[str]) -> bool:
    """Whether half of the cells are numbers, and not all whole ones as in a list of names."""
    values, wrong = parse_numbers(cells, True)
    return 2 * len(wrong) <= len(cells) and any(value % 1 > 0 for value in values)
