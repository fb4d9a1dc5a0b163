"""XYZ and extended XYZ.

ASE's reader stops at a blank line, hides `energy`, and refuses atomic numbers, Fortran
exponents and QM9's closing lines, so this one is the project's own.
"""

import json
import re
from array import array
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import chain
from operator import itemgetter

from krrjax.molecules.faults import MAX_ATOMS, wrong_size
from krrjax.molecules.formats.qm9 import fill_qm9, is_qm9_comment
from krrjax.molecules.formats.records import ELEMENTS, PERIODIC, Record
from krrjax.support.sources import Source
from krrjax.support.values import first_key, parse_float

JSON_MARK = "_JSON "

_QUOTED = r'"(?:[^"\\]|\\.)*+"'
_PAIR = re.compile(
    rf"""(?<![^\s,;])({_QUOTED}|[^\s=",;]++)\s*+=(?:\s++(?![^\s="]++=))?"""
    rf"""({_QUOTED}|(?:'[^']*+'|\{{[^{{}}]*+\}}|\[[^\[\]]*+\])(?!\S)|[^\s;]*+)"""
)
# As people write them in a comment: "Charge: -2 Multiplicity: 1", or just "-2 1".
_IN_WORDS = re.compile(
    r"(?<![\w-])((?:total |net )?charge|chrg|mult(?:iplicity)?)(?:\s*:\s*|\s+)"
    r"([-+−]?\d+)(?:\.0*)?(?![^\s,;|)])",
    re.IGNORECASE,
)
# A quick test that spares most comments the slow pattern above.
_MAY_BE_IN_WORDS = re.compile(r"(?:charge|chrg|mult|multiplicity)[\s:]")
_BARE_STATE = re.compile(r"\s*([-+]?[0-4])[\s,]+([1-7])\s*")
_QM9_TRAILER = 3


@dataclass(slots=True)
class _Frame:
    """An atom count and the lines up to the next one, split into words, without blank ones."""

    line: int
    count: int
    comment: str = ""
    rows: list[list[str]] = field(default_factory=list)
    lines: list[int] = field(default_factory=list)


class _LineError(Exception):
    """Arguments: the line, and what is wrong there."""


def read_xyz(source: Source) -> Iterator[Record]:
    """The frames of a file."""
    with source.text() as stream:
        yield from xyz_records(stream, source.name)


def xyz_records(lines: Iterable[str], name: str) -> Iterator[Record]:
    """One record for each frame. A damaged frame has a fault, and does not hide later ones."""
    for index, frame in enumerate(_frames(lines, name), 1):
        record, line = Record(""), frame.line
        try:
            _fill(record, frame)
        except _LineError as error:
            line, record.fault = error.args
        record.where = f"{name}, frame {index}, line {line}"
        yield record


def _frames(lines: Iterable[str], name: str) -> Iterator[_Frame]:
    frame, started = None, False
    numbered = enumerate(lines, 1)
    for number, line in numbered:
        words = line.split()
        if len(words) == 1 and words[0].isdecimal() and len(words[0]) < 19:
            if frame:
                yield frame
            frame, started = _Frame(number, int(words[0]), next(numbered, (0, ""))[1]), True
        elif not words:
            continue
        elif frame:
            frame.rows.append(words)
            frame.lines.append(number)
            # One line too many already proves a fault, so the rest need not be held.
            if len(frame.rows) > MAX_ATOMS + _QM9_TRAILER:
                yield frame
                frame = None
        elif not started:
            raise ValueError(
                f"{name}, line {number}: an XYZ file starts with the number of atoms, "
                f"not {line.strip()[:40]!r}."
            )
    if frame:
        yield frame


def _fill(record: Record, frame: _Frame) -> None:
    count, end = frame.count, frame.count
    words = frame.comment.split()
    layout = "species:S:1:pos:R:3"
    if is_qm9_comment(words):
        fill_qm9(record, words, frame.rows[count:])
        end += _QM9_TRAILER
    elif "=" in frame.comment:
        layout = _take_pairs(record, frame) or layout
    elif words:
        record.fields["comment"] = title = frame.comment.strip()
        record.aliases = (title,)
    _take_state(record, frame.comment)
    if count > MAX_ATOMS:
        raise _LineError(frame.line, wrong_size(count))
    if len(frame.rows) < count:
        raise _LineError(
            frame.lines[-1] if frame.lines else frame.line,
            f"it is cut short, with {len(frame.rows)} of the {count} atoms that line "
            f"{frame.line} announces",
        )
    if len(frame.rows) > end:
        raise _LineError(
            frame.lines[end],
            f"{' '.join(frame.rows[end])[:40]!r} follows the {count} atoms that line {frame.line} "
            "announces; correct the count or remove the line",
        )
    columns = _columns(layout)
    if "pos" not in columns or not {"species", "z"} & columns.keys():
        raise _LineError(frame.line + 1, f"Properties={layout[:60]} lacks species or pos")
    _take_atoms(record, frame, columns.get("species", columns.get("z", 0)), columns["pos"])
    if len(columns) > 2:
        _take_totals(record, frame, columns)


def _take_pairs(record: Record, frame: _Frame) -> str | None:
    """Store the key=value pairs of the comment, and return the layout of the atom lines."""
    structure = {}
    for key, value in _PAIR.findall(frame.comment):
        key, value = _unquoted(key), _unquoted(value)
        if key.lower() in ("properties", "lattice", "pbc"):
            structure[key.lower()] = value
        elif (key, value) == ("geometry", "embedded"):
            record.embedded = True
        elif value.startswith(JSON_MARK):
            _take_json(record, key, value, frame.line + 1)
        elif record.fields.setdefault(key, value) != value:
            raise _LineError(frame.line + 1, f"{key} is given twice, with different values")
    has_cell = "lattice" in structure and re.search("[1-9]", structure["lattice"])
    if not {*"Tt1"}.isdisjoint(structure.get("pbc", "T" if has_cell else "F")):
        raise _LineError(frame.line + 1, PERIODIC)
    return structure.get("properties")


def _take_state(record: Record, comment: str) -> None:
    """A charge and a multiplicity that are not under their usual keys."""
    fields, stated = record.fields, {}
    if bare := _BARE_STATE.fullmatch(comment):
        stated = {"charge": bare[1], "multiplicity": bare[2]}
    elif _MAY_BE_IN_WORDS.search(lower := comment.lower()):
        stated = dict(_IN_WORDS.findall(re.sub(_QUOTED, "", lower)))
    # tmQM's names for the charge and the spin.
    if (q := fields.get("q")) and re.fullmatch(r"[-+]?\d", q) and not first_key(fields, ["charge"]):
        stated["charge"] = fields.pop("q")
    if "CSD_code" in fields and fields.get("S", "").isdecimal():
        stated["multiplicity"] = str(2 * int(fields.pop("S")[:3]) + 1)
    if stated:
        record.fields = fields | {key: it for key, it in stated.items() if key not in fields}


def _unquoted(text: str) -> str:
    if len(text) > 1 and text[0] == text[-1] and text[0] in "\"'":
        # Other backslashes stay: in a SMILES they mark the side of a double bond.
        return re.sub(r'\\(["\\])', r"\1", text[1:-1]) if "\\" in text else text[1:-1]
    return text.rstrip(",")


def _take_json(record: Record, key: str, text: str, line: int) -> None:
    try:
        value = json.loads(text.removeprefix(JSON_MARK))
    except (ValueError, RecursionError):
        raise _LineError(line, f"the value of {key} is not valid JSON") from None
    if key == "units" and isinstance(value, dict):
        record.units = {label: str(unit) for label, unit in value.items()}
    elif isinstance(value, str | int | float):
        record.fields[key] = str(value)


@lru_cache(maxsize=32)
def _columns(layout: str) -> dict[str, int]:
    """Where each per-atom quantity of a `Properties` value starts."""
    starts, start = {}, 0
    for name, width in re.findall(r"(?:^|:)([^:]+):[A-Za-z]:([0-9]{1,6})", layout):
        starts[name.lower().replace("positions", "pos")] = start
        start += int(width)
    return starts


def _take_atoms(record: Record, frame: _Frame, element: int, x: int) -> None:
    rows = frame.rows[: frame.count]
    try:
        numbers = [ELEMENTS[row[element]] for row in rows]
        positions = list(map(float, chain.from_iterable(map(itemgetter(x, x + 1, x + 2), rows))))
    except (LookupError, ValueError):
        numbers, positions = [], []
        for row, line in zip(rows, frame.lines, strict=False):
            try:
                # Decimal commas cannot be mistaken here: no coordinate has a thousands mark.
                positions += [parse_float(row[x + axis].replace(",", ".")) for axis in range(3)]
                numbers.append(_element(row[element], line))
            except (IndexError, ValueError):
                found = " ".join(row)[:60]
                raise _LineError(line, f"{found!r} is not an element and x, y, z") from None
    record.numbers, record.positions = numbers, array("d", positions)


def _element(word: str, line: int) -> int:
    """Also in any letter case, and with a running number as in "C12"."""
    symbol = word if word.isdigit() else word.rstrip("0123456789").capitalize()
    if symbol not in ELEMENTS:
        raise _LineError(line, f"{word[:20]!r} is no chemical element")
    return ELEMENTS[symbol]


def _take_totals(record: Record, frame: _Frame, columns: dict[str, int]) -> None:
    """Charge and spin from the per-atom columns that ASE writes, unless the comment has them."""
    for key in ("initial_charges", "initial_magmoms"):
        if key in columns:
            try:
                total = round(sum(parse_float(row[columns[key]]) for row in frame.rows))
            except (IndexError, ValueError, OverflowError):
                raise _LineError(frame.line + 1, f"not every atom has a number for {key}") from None
            record.fields[key] = str(total)
