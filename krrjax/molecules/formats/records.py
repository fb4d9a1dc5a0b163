"""`Record`: one molecule as a file states it, before its text is interpreted."""

from array import array
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from krrjax.molecules.checks import MAX_ATOMS

PERIODIC = (
    "it has a periodic cell, and krrjax models isolated molecules; if it is one whole molecule "
    'in a box, remove the cell (or write pbc="F F F" in extended XYZ)'
)


@dataclass(slots=True)
class Record:
    """What every reader yields.

    Attributes:
        where: The file and the place in it, for messages.
        name: The name that the file gives, if any.
        aliases: Other names that a table of labels may use for it.
        fields: Every key and value, as text.
        units: The units of the fields whose layout is known.
        numbers: Atomic numbers.
        positions: x, y and z of each atom in turn, in Å.
        fault: Why the molecule cannot be used, if it cannot.
        neutral: Whether the format implies a charge of 0 when nothing states another.
        as_published: Whether it is from QM9's SDF, whose entries `read` takes as they stand.
        from_smiles: Whether the geometry is still to be made from the SMILES.
        embedded: Whether its geometry is, or will be, one that krrjax made.
    """

    where: str
    name: str = ""
    aliases: tuple[str, ...] = ()
    fields: dict[str, str] = field(default_factory=dict)
    units: Mapping[str, str] = field(default_factory=dict)
    numbers: Sequence[int] = ()
    positions: array = field(default_factory=lambda: array("d"))
    fault: str = ""
    neutral: bool = False
    as_published: bool = False
    from_smiles: bool = False
    embedded: bool = False


def too_large(atoms: int) -> str:
    """The fault of a molecule past the limit."""
    return f"it has {atoms:,} atoms, and a molecule may have 1 to {MAX_ATOMS:,}"
