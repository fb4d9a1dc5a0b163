"""A molecule as a tree of fused rings, or the reason why it lies outside the model's domain."""

from collections import Counter, deque
from functools import cache
from itertools import chain
from typing import Any, NamedTuple

from krrjax.support.values import plain_smiles

MAX_SMILES_LENGTH = 10_000
MAX_HEAVY_ATOMS = 402  # 100 benzene rings

# SMILES text or an RDKit molecule.
Molecule = Any
# Two atom indices, in the order in which one of the bond's rings runs through them.
Bond = tuple[int, int]

_INSTEAD = " (try `krrjax predict ready`)"
# The first pattern that matches names the fault; {} is the element of the matched atom.
_FAULTS = (
    ("[!#6&!#16]", "contains {}; only C, H and thiophene S are allowed" + _INSTEAD),
    ("[!+0]", "has a charged atom; only neutral molecules are allowed"),
    ("[#6&!v4,#16&v0,#16&v1]", "is a radical; only closed-shell molecules are allowed"),
    ("[R]!@[R]", "has rings linked by a bond, as in biphenyl; all rings must be fused" + _INSTEAD),
    ("*!@*", "has a substituent or a chain; only bare ring systems are allowed" + _INSTEAD),
    ("[#6X4]", "has a saturated carbon; the rings must be fully conjugated"),
    ("[#6&!X3,#16&!X2,#16&!v2]", "has a {} atom that is not bonded as in benzene or thiophene"),
    ("*!-&!=&!:*", "has a bond that is not single, double or aromatic"),
)
# All of those in two searches, one over atoms and one over bonds.
_ANY_FAULT = ("[!#6&!#16,!+0,#6&!v4,#6&!X3,#16&!v2,#16&!X2]", "*!@,!-&!=&!:*")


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
    rings = list(molecule.GetRingInfo().AtomRings())
    # Euler's formula clears most molecules faster than a search for fragments does.
    whole = len(rings) == molecule.GetNumBonds() - molecule.GetNumAtoms() + 1
    if not whole and len(Chem.GetMolFrags(molecule)) > 1:
        raise DomainError("has several fragments; give one molecule")
    if any(molecule.HasSubstructMatch(_pattern(smarts)) for smarts in _ANY_FAULT):
        for smarts, reason in _FAULTS:
            if match := molecule.GetSubstructMatch(_pattern(smarts)):
                raise DomainError(reason.format(molecule.GetAtomWithIdx(match[0]).GetSymbol()))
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
            # The checks read a Kekulé structure, so perceiving aromaticity would be wasted time.
            Chem.SanitizeMol(
                molecule,
                Chem.SANITIZE_CLEANUP
                | Chem.SANITIZE_PROPERTIES
                | Chem.SANITIZE_SYMMRINGS
                | Chem.SANITIZE_KEKULIZE,
            )
        except Chem.MolSanitizeException as error:
            raise DomainError(f"is not a valid molecule ({' '.join(str(error).split())})") from None
        # A lone hydrogen or proton is a fragment, which must not vanish with the others.
        hydrogens = molecule.GetNumAtoms() > molecule.GetNumHeavyAtoms()
        if hydrogens and not molecule.HasSubstructMatch(_pattern("[#1;!$([+0D1]-[!#1])]")):
            molecule = Chem.RemoveAllHs(molecule)
    return molecule


def _from_smiles(smiles: str) -> Molecule:
    from rdkit import Chem

    smiles = plain_smiles(smiles)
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
                f"only benzene and thiophene rings are allowed{_INSTEAD}"
            )
    if len(rings) < 2:
        raise DomainError("has fewer than two fused rings")
    memberships = Counter(chain.from_iterable(rings))
    if max(memberships.values()) > 2:
        raise DomainError("is peri-fused, like pyrene; no atom may lie in three rings" + _INSTEAD)
    # In a tree, every ring but the first shares exactly two atoms with the rings before it.
    if memberships.total() - len(memberships) != 2 * (len(rings) - 1):
        raise DomainError("has bridged rings, or rings that close a loop")


def _orient(rings: list[tuple[int, ...]]) -> dict[Bond, tuple[int, int]]:
    """Reverse rings in place until they agree with the first, and index their bonds."""
    owner: dict[Bond, tuple[int, int]] = {}
    placed: set[int] = set()
    waiting = deque(range(len(rings)))
    while waiting:
        index = waiting.popleft()
        # Only a ring that touches those already placed can tell which way round to run.
        if placed and placed.isdisjoint(rings[index]):
            waiting.append(index)
            continue
        bonds = bonds_of(rings[index])
        if not owner.keys().isdisjoint(bonds):
            rings[index] = rings[index][::-1]
            bonds = bonds_of(rings[index])
        for place, bond in enumerate(bonds):
            owner[bond] = (index, place)
        placed.update(rings[index])
    return owner
