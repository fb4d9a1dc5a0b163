"""PDB, Tripos MOL2 and Turbomole's coord.

ASE reads no MOL2. It drops the charges of the other two, takes a protein's CA for calcium and a
placeholder for a cell, and takes `$coord angs` for Bohr.
"""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import chain

from krrjax.molecules.elements import ANGSTROM_PER_BOHR
from krrjax.molecules.formats.records import ELEMENTS, PERIODIC, Record
from krrjax.support.sources import Source
from krrjax.support.values import parse_float

_PDB_CHARGE = re.compile(r"(\d)([-+])|([-+])(\d)")
# An acid's k oxygens of MOL2's type O.co2 carry the charge of this number minus k.
_NEUTRAL_OXYGENS = {"C": 1, "P": 1, "S": 2}


def read_pdb(source: Source) -> Iterator[Record]:
    """One record for each model."""
    with source.text() as stream:
        atoms: list[str] = []
        index, periodic = 1, False
        for line in chain(stream, ["END"]):
            line = line.lstrip()
            if line.startswith("CRYST1"):
                # A cell of 1 Å is the format's way of saying that there is none.
                periodic = any(not re.fullmatch(r"[01]\.?0*", it) for it in line.split()[1:4])
            elif line.startswith(("ATOM", "HETATM")):
                atoms.append(line.rstrip().ljust(80))
            elif line.startswith(("END", "MODEL")) and atoms:
                record = _pdb_record(atoms, f"{source.name}, frame {index}")
                record.fault = PERIODIC if periodic else record.fault
                yield record
                atoms, index = [], index + 1


def _pdb_record(lines: list[str], where: str) -> Record:
    # Of an atom's alternative places, the first counts.
    place = next((line[16] for line in lines if line[16] != " "), " ")
    lines = [line for line in lines if line[16] in (" ", place)]
    record = _record(where, ([_pdb_element(it), it[30:38], it[38:46], it[46:54]] for it in lines))
    if charges := [found for line in lines if (found := _PDB_CHARGE.fullmatch(line[78:80]))]:
        total = sum(int(it[2] + it[1]) if it[1] else int(it[0]) for it in charges)
        record.fields["initial_charges"] = str(total)
    return record


def _pdb_element(line: str) -> str:
    """Without its own column, the element is the name's first two places: " CA " is carbon."""
    if line[76:78].strip().isalpha():
        return line[76:78].strip()
    name = line[12:16]
    letters = re.sub("[^A-Za-z]", "", name)
    long_hydrogen = name[0] == "H" and len(name.strip()) > 2
    two = name[:2].isalpha() and name[:2].capitalize() in ELEMENTS and not long_hydrogen
    return letters[: 1 + two]


def read_mol2(source: Source) -> Iterator[Record]:
    """One record for each molecule."""
    with source.text() as stream:
        sections: dict[str, list[list[str]]] = {}
        rows: list[list[str]] = []
        index = 1
        for line in chain(stream, ["@<TRIPOS>MOLECULE"]):
            if line.strip().upper().startswith("@<TRIPOS>"):
                title = line.strip()[9:].upper()
                if title == "MOLECULE" and sections:
                    yield _mol2_record(sections, f"{source.name}, entry {index}")
                    sections, index = {}, index + 1
                rows = sections[title] = []
            elif line.strip() and not line.lstrip().startswith("#"):
                rows.append(line.split())


def _mol2_record(sections: dict[str, list[list[str]]], where: str) -> Record:
    atoms, head = sections.get("ATOM", []), sections.get("MOLECULE", [])
    types = {row[0]: "".join(row[5:6]) for row in atoms}
    record = _record(where, ([types[row[0]].partition(".")[0], *row[2:5]] for row in atoms))
    is_counts = [all(word.isdecimal() for word in row) for row in head[:2]]
    if True in is_counts:
        at = 1 if is_counts[-1] and len(is_counts) > 1 else 0
        record.name = " ".join(head[0]).strip("*") if at else ""
        if int(head[at][0]) != len(atoms):
            record.fault = f"it has {len(atoms)} of the {head[at][0]} atoms that it announces"
    try:
        partial = [parse_float(row[8]) for row in atoms if len(row) > 8]
    except ValueError:
        return Record(where, record.name, fault="one of its partial charges is not a number")
    total = sum(partial) if any(partial) else _charge_of_types(types, sections.get("BOND", []))
    # Partial charges are rounded, so their sum is only near the total.
    if abs(total) > 0.1:
        record.fields["initial_charges"] = str(round(total, 1) if abs(total) < 1000 else total)
    return record


def _charge_of_types(types: dict[str, str], bonds: list[list[str]]) -> int:
    ends = [pair for row in bonds if len(row) > 2 for pair in (row[1:3], row[2:0:-1])]
    acids = Counter(centre for centre, other in ends if types.get(other) == "O.co2")
    neutral = {atom: _NEUTRAL_OXYGENS.get(types.get(atom, "")[:1], 1) for atom in acids}
    anions = sum(max(count - neutral[atom], 0) for atom, count in acids.items())
    return sum(kind in ("N.4", "C.cat") for kind in types.values()) - anions


def read_coord(source: Source) -> Iterator[Record]:
    """The one molecule of a Turbomole or xtb file, in Bohr unless it says `angs`."""
    with source.text(by_line=False) as stream:
        text = re.sub("#.*", "", stream.read().lower())
    groups = {it[1]: it[2] for it in re.finditer(r"\$(\w+)([^$]*)", text)}
    if "coord" not in groups:
        return
    options, *lines = groups["coord"].split("\n")
    rows = [[*words[3:4], *words[:3]] for words in map(str.split, lines) if words]
    record = _record(source.name, rows, 1 if "ang" in options else ANGSTROM_PER_BOHR)
    stated = dict(re.findall(r"(\w+)\s*=\s*(\S+)", groups.get("eht", "")))
    for key, group, role in (("charge", "chrg", "charge"), ("unpaired", "spin", "unpaired")):
        if value := stated.get(key) or groups.get(group, "").strip():
            record.fields[role] = value
    if groups.get("periodic", "0").strip() != "0":
        record.fault = PERIODIC
    yield record


def _record(where: str, atoms: Iterable[list[str]], angstrom: float = 1) -> Record:
    """From an element and x, y, z for each atom, as text."""
    record, numbers = Record(where), []
    for place, row in enumerate(atoms, 1):
        try:
            symbol, x, y, z = row
            numbers.append(ELEMENTS[symbol.capitalize()])
            record.positions.extend([angstrom * parse_float(value) for value in (x, y, z)])
        except (KeyError, ValueError):
            found = " ".join(" ".join(row).split())[:60]
            return Record(where, fault=f"atom {place}, {found!r}, is not an element and x, y, z")
    record.numbers = numbers
    return record
