"""The layouts of QM9, as published and as MoleculeNet serves it."""

from statistics import median

from krrjax.molecules.elements import EV_PER_HARTREE
from krrjax.molecules.formats.records import Record
from krrjax.support.tables import Table
from krrjax.support.values import folded, parse_numbers

# Spelled apart from any unit that a user gives, because only known layouts are converted.
HARTREE = "Hartree (a known layout)"
KCAL_PER_MOL = "QM9's kcal/mol"
TO_EV = {HARTREE: EV_PER_HARTREE, KCAL_PER_MOL: 4184 / 96485.33212331}

# In the order of the second line of a published file.
_UNITS = {
    **dict.fromkeys(("A", "B", "C"), "GHz"),
    "mu": "D",
    "alpha": "bohr^3",
    **dict.fromkeys(("homo", "lumo", "gap"), HARTREE),
    "r2": "bohr^2",
    **dict.fromkeys(("zpve", "u0", "u298", "h298", "g298"), HARTREE),
    "cv": "cal/(mol K)",
}
_ATOMISATION = dict.fromkeys(("u0_atom", "u298_atom", "h298_atom", "g298_atom"), KCAL_PER_MOL)


def is_qm9_comment(words: list[str]) -> bool:
    """Whether the second line of an XYZ frame is "gdb", an index and QM9's properties."""
    return len(words) == 2 + len(_UNITS) and words[0] == "gdb" and words[1].isdigit()


def fill_qm9(record: Record, words: list[str], trailer: list[list[str]]) -> None:
    """Take the second line, and the SMILES from the three lines that follow the atoms."""
    record.name = f"gdb_{int(words[1])}"
    record.fields = dict(zip(("index", *_UNITS), words[1:], strict=True))
    record.units = _UNITS
    record.neutral = True
    if len(trailer) == 3:
        # The last SMILES describes the relaxed geometry, and the first its starting point.
        record.fields["smiles"] = trailer[1][-1]


def moleculenet_units(table: Table) -> dict[str, str]:
    """The units of the columns if `table` is MoleculeNet's QM9, and none otherwise."""
    known = {folded(key): unit for key, unit in (_UNITS | _ATOMISATION).items()}
    if not all(table.find(key) for key in ("homo", "lumo", "gap", "zpve", "u0", "u298", "g298")):
        return {}
    for key in ("homo", "lumo", "gap"):
        values, _ = parse_numbers(table.column(table.find(key) or key), True)
        # These are under 0.7 in Hartree. Larger ones have been converted already.
        if median([abs(value) for value in values if value == value] or [0]) > 0.7:
            return {}
    return {key: known[folded(key)] for key in table.header if folded(key) in known}
