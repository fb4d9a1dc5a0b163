"""`Record`: one molecule as a file states it, before its text is interpreted."""

from array import array
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain, islice

import numpy as np

from krrjax.molecules.container import Molecules
from krrjax.molecules.elements import NUMBERS

ELEMENTS = NUMBERS | {str(number): number for number in NUMBERS.values()} | {"D": 1, "T": 1}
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
        numbered: Whether its name is made up from its place in the file.
        remark: Why it has no labels, if a table of them lacks it.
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
    numbered: bool = False
    remark: str = ""


def in_batches(records: Iterator[Record], size: int) -> Iterator[list[Record]]:
    while batch := list(islice(records, size)):
        yield batch


def supplied_molecules(records: Sequence[Record]) -> Molecules:
    """The atoms of the records, and nothing else."""
    positions = np.frombuffer(bytearray().join(record.positions for record in records))
    return Molecules(
        numbers=np.fromiter(chain.from_iterable(record.numbers for record in records), int),
        positions=positions.reshape(-1, 3),
        sizes=np.array([len(record.numbers) for record in records]),
    )
