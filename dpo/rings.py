"""A molecule as a tree of fused rings, or the reason why it lies outside the model's domain."""

from collections import Counter
from functools import cache
from typing import Any, NamedTuple

MAX_SMILES_LENGTH = 10_000
MAX_HEAVY_ATOMS = 402  # 100 benzene rings

# SMILES text or an RDKit molecule.
Molecule = Any
# Two atom indices, in the order in which one of the bond's rings runs through them.
Bond = tuple[int, int]

# The first pattern that matches names the fault; {} is the element of the matched atom.
_FAULTS = (
    ("[!#6&!#16]", "contains {}; only C, H and thiophene S are allowed"),
    ("[!+0]", "has a charged atom; only neutral molecules are allowed"),
    ("[#6&!v4,#16&v0,#16&v1]", "is a radical; only closed-shell molecules are allowed"),
    ("[R]!@[R]", "has rings linked by a bond, as in biphenyl; all rings must be fused"),
    ("*!@*", "has a substituent or a chain; only bare ring systems are allowed"),
    ("[#6X4]", "has a saturated carbon; the rings must be fully conjugated"),
    ("[#6&!X3,#16&!X2,#16&!v2]", "has a {} atom that is not bonded as in benzene or thiophene"),
    ("*!-&!=&!:*", "has a bond that is not single, double or aromatic"),
)


class DomainError(ValueError):
    """The model has no answer for this input, and the message says why."""


class RingTree(NamedTuple):
    """Rings that all run the same way round, so neighbours cross a fused bond in opposite senses.

    `owner` gives the ring of each directed bond, and the bond's place along that ring.
    """

    molecule: Molecule
    rings: list[tuple[int, ...]]
    owner: dict[Bond, tuple[int, int]]
    sulfurs: set[int]


def ring_tree(molecule: Molecule) -> RingTree:
    """Raise `DomainError` unless this is a bare, cata-fused system of benzenes and thiophenes."""
    from rdkit import Chem

    molecule = _heavy_atom_graph(molecule)
    if len(Chem.GetMolFrags(molecule)) > 1:
        raise DomainError("has several fragments; give one molecule")
    for smarts, reason in _FAULTS:
        if match := molecule.GetSubstructMatch(_pattern(smarts)):
            raise DomainError(reason.format(molecule.GetAtomWithIdx(match[0]).GetSymbol()))
    rings = list(molecule.GetRingInfo().AtomRings())
    sulfurs = {atom for (atom,) in molecule.GetSubstructMatches(_pattern("[#16]"))}
    _check_rings(rings, sulfurs)
    return RingTree(molecule, rings, _orient(rings), sulfurs)


def bonds_of(ring: tuple[int, ...]) -> list[Bond]:
    """The ring's bonds, in its own order and sense."""
    return list(zip(ring, ring[1:] + ring[:1], strict=True))


def _heavy_atom_graph(molecule: Molecule) -> Molecule:
    """A sanitised copy without hydrogen atoms. The caller's molecule stays as it was."""
    from rdkit import Chem, rdBase

    with rdBase.BlockLogs():
        if isinstance(molecule, str):
            molecule = _from_smiles(molecule.strip())
        elif isinstance(molecule, Chem.Mol):
            molecule = Chem.Mol(molecule)
        else:
            raise DomainError(f"is a {type(molecule).__name__}, not SMILES or an RDKit molecule")
        if molecule.GetNumHeavyAtoms() > MAX_HEAVY_ATOMS:
            raise DomainError(f"has more than the limit of {MAX_HEAVY_ATOMS} heavy atoms")
        try:
            Chem.SanitizeMol(molecule)
        except Chem.MolSanitizeException as error:
            raise DomainError(f"is not a valid molecule ({' '.join(str(error).split())})") from None
        # A lone hydrogen or proton is a fragment, which must not vanish with the others.
        lone = molecule.HasSubstructMatch(_pattern("[#1;!$(*-[!#1])]"))
        if molecule.GetNumAtoms() > molecule.GetNumHeavyAtoms() and not lone:
            molecule = Chem.RemoveAllHs(molecule)
    return molecule


def _from_smiles(smiles: str) -> Molecule:
    from rdkit import Chem

    if not smiles:
        raise DomainError("has an empty SMILES")
    if len(smiles) > MAX_SMILES_LENGTH:
        raise DomainError(f"is longer than the limit of {MAX_SMILES_LENGTH:,} characters")
    # RDKit would read up to the first such character and drop the rest.
    if " " in smiles or not (smiles.isascii() and smiles.isprintable()):
        raise DomainError("is not valid SMILES: it holds a space or a special character")
    molecule = Chem.MolFromSmiles(smiles, sanitize=False)
    if molecule is None:
        raise DomainError("is not valid SMILES")
    return molecule


@cache
def _pattern(smarts: str) -> Molecule:
    from rdkit import Chem

    return Chem.MolFromSmarts(smarts)


def _check_rings(rings: list[tuple[int, ...]], sulfurs: set[int]) -> None:
    for ring in rings:
        size, count = len(ring), len(sulfurs.intersection(ring))
        if (size, count) not in ((6, 0), (5, 1)):
            raise DomainError(
                f"has a ring of {size - count} C and {count} S atoms; "
                "only benzene and thiophene rings are allowed"
            )
    if len(rings) < 2:
        raise DomainError("has fewer than two fused rings")
    memberships = Counter(atom for ring in rings for atom in ring)
    if max(memberships.values()) > 2:
        raise DomainError("is peri-fused, like pyrene; no atom may lie in three rings")
    # In a tree, every ring but the first shares exactly two atoms with the rings before it.
    if memberships.total() - len(memberships) != 2 * (len(rings) - 1):
        raise DomainError("has bridged rings, or rings that close a loop")


def _orient(rings: list[tuple[int, ...]]) -> dict[Bond, tuple[int, int]]:
    """Reverse rings in place until they agree with the first, and index their bonds."""
    sharing: dict[Bond, list[int]] = {}
    for index, ring in enumerate(rings):
        for first, second in bonds_of(ring):
            sharing.setdefault((min(first, second), max(first, second)), []).append(index)
    owner: dict[Bond, tuple[int, int]] = {}
    order = [0]
    for index in order:
        bonds = bonds_of(rings[index])
        if not owner.keys().isdisjoint(bonds):
            rings[index] = rings[index][::-1]
            bonds = bonds_of(rings[index])
        for place, (first, second) in enumerate(bonds):
            owner[first, second] = (index, place)
            if (second, first) not in owner:
                both = sharing[min(first, second), max(first, second)]
                order += [other for other in both if other != index]
    return owner
