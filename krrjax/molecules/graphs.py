"""One canonical RDKit molecule, with hydrogens, from a SMILES or from coordinates."""

import contextlib
import re
from collections.abc import Iterable
from typing import Any

import numpy as np

from krrjax.molecules.bonds import perceived_smiles
from krrjax.support.values import plain_smiles

MAX_EMBEDDED_ATOMS = 300

_MAX_SMILES_LENGTH = 20 * MAX_EMBEDDED_ATOMS


def graph_of_smiles(smiles: str) -> Any:
    """The molecule of a SMILES, or a `ValueError` that says why it is not one molecule."""
    from rdkit import Chem

    text = plain_smiles(smiles.strip())
    shown = f"the SMILES {text[:60]!r}"
    if not text:
        raise ValueError("it has no SMILES")
    if len(text) > _MAX_SMILES_LENGTH:
        raise ValueError(f"its SMILES is longer than {_MAX_SMILES_LENGTH:,} characters")
    # RDKit would read up to such a character, and take the rest for a name.
    if stray := next((mark for mark in text if not "!" <= mark <= "~"), None):
        raise ValueError(f"{shown} contains {'a space' if stray.isspace() else repr(stray)}")
    mol = Chem.MolFromSmiles(text, sanitize=False)
    if mol is None:
        raise ValueError(f"{shown} cannot be parsed; check its symbols, rings and brackets")
    _check_size(mol.GetNumAtoms())
    if (parts := len(Chem.GetMolFrags(mol))) > 1:
        raise ValueError(f"{shown} has {parts} separate fragments; give one molecule, not a salt")
    if (clean := Chem.MolFromSmiles(text)) is None:
        problems = [problem.Message() for problem in Chem.DetectChemistryProblems(mol)]
        detail = " ".join(" ".join(problems[:1]).split())
        raise ValueError(f"{shown} is not a valid molecule ({detail})")
    return _canonical(clean)


def graph_of_geometry(
    numbers: np.ndarray, positions: np.ndarray, charge: float, smiles: str
) -> Any:
    """The molecule of `smiles` if it has these atoms and this charge (NaN for any), else the one
    whose bonds the positions (Å) show."""
    _check_size(len(numbers))
    stated = charge_of_smiles(smiles, numbers)
    if stated is not None and (np.isnan(charge) or charge == stated):
        return graph_of_smiles(smiles)
    return graph_of_smiles(perceived_smiles(numbers, positions, int(np.nan_to_num(charge))))


def charge_of_smiles(smiles: str, numbers: Iterable[int]) -> int | None:
    """The charge of a SMILES, or None unless it is one molecule with just these atoms."""
    from rdkit import Chem, rdBase

    with contextlib.suppress(ValueError), rdBase.BlockLogs():
        mol = graph_of_smiles(smiles)
        if sorted(atom.GetAtomicNum() for atom in mol.GetAtoms()) == sorted(numbers):
            return Chem.GetFormalCharge(mol)
    return None


def canonical_smiles(smiles: str) -> str:
    """One spelling for all those of a molecule. Text that is no SMILES stays as it is."""
    from rdkit import Chem, rdBase

    if len(smiles) > _MAX_SMILES_LENGTH or not re.fullmatch("[!-~]+", smiles):
        return smiles
    with rdBase.BlockLogs():
        mol = Chem.MolFromSmiles(smiles)
    return smiles if mol is None else Chem.MolToSmiles(mol)


def with_open_choices_made(mol: Any) -> Any:
    """The molecule with its usual shape wherever the SMILES leaves one open.

    RDKit would draw cis or trans by chance, and has no shape for an unmarked atom with five or
    six neighbours.
    """
    from rdkit import Chem

    mol = Chem.RemoveHs(mol)
    ranks = list(Chem.CanonicalRankAtoms(mol, breakTies=False))
    changed = False
    for found in Chem.FindPotentialStereo(Chem.Mol(mol)):
        is_open = found.specified != Chem.StereoSpecified.Specified
        if is_open and found.type == Chem.StereoType.Bond_Double:
            bond = mol.GetBondWithIdx(found.centeredOn)
            ends = bond.GetBeginAtomIdx(), bond.GetEndAtomIdx()
            largest = [_largest_branch(mol, *pair, ranks) for pair in (ends, ends[::-1])]
            if not bond.IsInRing() and None not in largest:
                bond.SetStereoAtoms(*largest)
                bond.SetStereo(Chem.BondStereo.STEREOTRANS)
                changed = True
    if changed:
        Chem.SetDoubleBondNeighborDirections(mol)
    mol = _canonical(mol)
    shapes = {5: Chem.ChiralType.CHI_TRIGONALBIPYRAMIDAL, 6: Chem.ChiralType.CHI_OCTAHEDRAL}
    for atom in mol.GetAtoms():
        if atom.GetDegree() in shapes and atom.GetChiralTag() == Chem.ChiralType.CHI_UNSPECIFIED:
            atom.SetChiralTag(shapes[atom.GetDegree()])
            atom.SetUnsignedProp("_chiralPermutation", 1)
    return mol


def _largest_branch(mol: Any, end: int, other_end: int, ranks: list[int]) -> int | None:
    """The neighbour of one end of a double bond that leads to the most atoms."""
    from rdkit import Chem

    distances = Chem.GetDistanceMatrix(mol)
    neighbours = {atom.GetIdx() for atom in mol.GetAtomWithIdx(end).GetNeighbors()} - {other_end}
    sizes = {at: (distances[at] < distances[end]).sum() for at in neighbours}
    return max(neighbours, key=lambda at: (sizes[at], ranks[at]), default=None)


def _check_size(atoms: int) -> None:
    if not 0 < atoms <= MAX_EMBEDDED_ATOMS:
        raise ValueError(f"it has {atoms:,} atoms, and embedding takes 1 to {MAX_EMBEDDED_ATOMS}")


def _canonical(mol: Any) -> Any:
    """Rebuilt from its canonical SMILES, without what cannot change an orbital energy."""
    from rdkit import Chem

    for index in range(mol.GetNumAtoms()):
        atom = mol.GetAtomWithIdx(index)
        if not atom.GetAtomicNum():
            raise ValueError("its SMILES has a wildcard atom (*)")
        atom.SetAtomMapNum(0)
        atom.SetIsotope(0)
        # Coordinates fix the side of an amine's lone pair and of an imine's hydrogen. A SMILES
        # seldom does, and both flip, so neither counts as stereochemistry.
        if atom.GetAtomicNum() == 7 and atom.GetTotalDegree() == 3:
            atom.SetChiralTag(Chem.ChiralType.CHI_UNSPECIFIED)
    removal = Chem.RemoveHsParameters()
    removal.removeDefiningBondStereo = True
    mol = Chem.RemoveHs(mol, removal)
    # The first pass drops the marks of centres that the changes above made symmetric.
    for _ in range(2):
        mol = Chem.MolFromSmiles(Chem.MolToSmiles(mol))
        if mol is None:
            raise ValueError("RDKit cannot read back its own SMILES for it")
    mol = Chem.AddHs(mol)
    _check_size(mol.GetNumAtoms())
    return mol
