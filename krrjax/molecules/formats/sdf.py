"""SDF and MOL files, through RDKit with its clean-up off so that no atom or molecule is lost."""

import re
from array import array
from collections.abc import Iterator
from typing import Any

import numpy as np

from krrjax.molecules.elements import COVALENT_RADII
from krrjax.molecules.faults import MAX_ATOMS, wrong_size
from krrjax.molecules.formats.records import Record
from krrjax.support.sources import Source

_MAX_RECORD_LINES = 100 * MAX_ATOMS
_COUNTS = re.compile(r"[ \d]{6}.*V[23]000\s*$", re.IGNORECASE)
_ATOM = re.compile(r"\s*(-?\d+\.\d+)\s+(-?\d+\.\d+)\s+(-?\d+\.\d+)\s+([A-Za-z]+)([-\d\s]*)")
_TAG = re.compile(r">[^<]*<(.+)>")
# The elements for which a free valence means a hydrogen that is not drawn.
_ORGANIC = frozenset({5, 6, 7, 8, 14, 15, 16})
_AS_SMILES = "or give the molecules as SMILES"


def read_sdf(source: Source) -> Iterator[Record]:
    """One record for each entry, with its title as the name and its data items as fields."""
    with source.text() as stream:
        lines: list[str] = []
        index, start = 1, 1
        for number, line in enumerate(stream, 1):
            if line.startswith("$$$$"):
                yield _record(lines, f"{source.name}, entry {index}, line {start}")
                lines, index, start = [], index + 1, number + 1
            elif len(lines) < _MAX_RECORD_LINES:
                lines.append(line.rstrip("\n"))
            else:
                raise ValueError(
                    f"{source.name}, line {start}: an entry runs past {_MAX_RECORD_LINES:,} "
                    f"lines without $$$$. A molecule may have up to {MAX_ATOMS:,} atoms."
                )
        if any(line.strip() for line in lines):
            yield _record(lines, f"{source.name}, entry {index}, line {start}")


def _record(lines: list[str], where: str) -> Record:
    from rdkit import Chem, rdBase

    # The counts line is the fourth, unless blank lines were added or a blank title was trimmed.
    counts = next((at for at, line in enumerate(lines) if _COUNTS.match(line)), 3)
    title = next((line.strip() for line in lines[: max(counts - 2, 0)] if line.strip()), "")
    record = Record(where, name=title, neutral=True)
    ends = [at for at, line in enumerate(lines) if line.startswith("M  END")]
    if len(ends) != 1:
        record.fault = (
            "it holds several molecules; end each with a line $$$$"
            if ends
            else "it is cut short, with no line 'M  END'"
        )
        return record
    record.fields = _data_items(lines[ends[0] + 1 :])
    record.as_published = title.startswith("gdb_")
    table = [_aligned(line) for line in lines[counts : ends[0] + 1] if line.strip()]
    table[:1] = [line.upper() for line in table[:1]]
    with rdBase.BlockLogs():
        block = "\n".join(["", "", "", *table, ""])
        mol = Chem.MolFromMolBlock(block, sanitize=False, removeHs=False)
        if mol is None or not mol.GetNumAtoms():
            record.fault = "its table of atoms and bonds is empty or cannot be read"
        elif mol.GetNumAtoms() > MAX_ATOMS:
            record.fault = wrong_size(mol.GetNumAtoms())
        else:
            take_atoms(record, mol, any(line[20:22] == "2D" for line in lines[:counts][-2:]))
    return record


def _aligned(line: str) -> str:
    """An atom line in the fixed columns that RDKit needs, if it has slipped out of them."""
    if line[5:26:10] == "..." or not (atom := _ATOM.fullmatch(line.rstrip())):
        return line
    *coordinates, symbol, flags = atom.groups()
    rest = "".join(f"{flag:>3}" for flag in flags.split())[1:]
    return "".join(f"{float(value):10.4f}" for value in coordinates) + f" {symbol:<3}{rest}"


def _data_items(lines: list[str]) -> dict[str, str]:
    items: dict[str, list[str]] = {}
    value: list[str] = []
    for line in lines:
        if tag := _TAG.match(line):
            value = items[tag[1].strip()] = []
        elif line.strip():
            value.append(line.strip())
    return {key: " ".join(value) for key, value in items.items()}


def take_atoms(record: Record, mol: Any, marked_2d: bool) -> None:
    """Give `record` the atoms, the charge and the spin of an RDKit molecule with coordinates."""
    mol.UpdatePropertyCache(strict=False)
    atoms = [mol.GetAtomWithIdx(index) for index in range(mol.GetNumAtoms())]
    positions = mol.GetConformer().GetPositions()
    record.numbers = [atom.GetAtomicNum() for atom in atoms]
    record.positions = array("d", positions.tobytes())
    if len(atoms) > 1 and np.ptp(positions[:, 2]) < 1e-4 and (marked_2d or _drawn(mol, positions)):
        record.fault = f"its coordinates are a 2D drawing; export 3D structures, {_AS_SMILES}"
        return
    # The bonds of QM9's SDF were guessed from complete, neutral molecules, and some are wrong.
    if record.as_published and 1 in record.numbers:
        return
    if missing := sum(atom.GetTotalNumHs() for atom in atoms if atom.GetAtomicNum() in _ORGANIC):
        record.fault = (
            f"its bonds leave room for {missing} more hydrogen atoms; export it with all its "
            f"hydrogens and with charges and radicals marked, {_AS_SMILES}"
        )
    if charge := sum(atom.GetFormalCharge() for atom in atoms):
        record.fields["initial_charges"] = str(charge)
    if unpaired := sum(atom.GetNumRadicalElectrons() for atom in atoms):
        record.fields["initial_magmoms"] = str(unpaired)


def _drawn(mol: Any, positions: np.ndarray) -> bool:
    """Whether flat coordinates cannot be a planar molecule's: by a bond length, or sp3 carbon."""
    for bond in mol.GetBonds():
        ends = bond.GetBeginAtom(), bond.GetEndAtom()
        length = np.linalg.norm(positions[ends[0].GetIdx()] - positions[ends[1].GetIdx()])
        if not 0.72 < length / sum(COVALENT_RADII[atom.GetAtomicNum()] for atom in ends) < 1.25:
            return True
    return any(atom.GetAtomicNum() == 6 and atom.GetDegree() == 4 for atom in mol.GetAtoms())
