"""Relax an embedded molecule with a force field, keeping its conjugated links flat.

Left alone, MMFF94 twists two thiophenes by 37° where DFT has them nearly in one plane, and the
frontier orbitals depend on that angle more than on anything else.
"""

from typing import Any

import numpy as np

from krrjax.molecules.elements import COVALENT_RADII, ELECTRONEGATIVITY, IS_METAL, NUMBERS

_STEPS = 1000
# MMFF lacks these. The lighter element of the same group stands in, with its bonds held longer.
_STAND_INS = {
    NUMBERS[symbol]: NUMBERS[stand_in]
    for stand_in, symbols in {"S": "Se Te", "P": "As Sb", "Si": "Ge Sn"}.items()
    for symbol in symbols.split()
}
# A single bond outside rings, between two atoms that each have a double or an aromatic bond.
_LINK = "[$(*=,:*);!X4;!D1]-&!@[$(*=,:*);!X4;!D1]"
# In kcal/mol for a degree squared: weak enough for crowded links to twist.
_FLATTENING = 0.005
# For a degree squared and for an Å squared: these two are meant to win.
_BENDING, _HOLDING = 10.0, 2000.0
# Two atoms clash when they are closer than this share of their van der Waals radii.
_CLASH = 0.8

Torsion = tuple[int, int, int, int]


def relaxed_freely(mol: Any) -> np.ndarray:
    """Positions in Å by MMFF94, or else UFF, with no restraint."""
    from rdkit import Chem
    from rdkit.Chem import rdForceFieldHelpers as fields

    mol = Chem.Mol(mol)
    if fields.MMFFHasAllMoleculeParams(mol):
        fields.MMFFOptimizeMolecule(mol, maxIters=_STEPS)
    else:
        fields.UFFOptimizeMolecule(_for_uff(mol), maxIters=_STEPS)
    return mol.GetConformer().GetPositions()


def relaxed_flat(mol: Any) -> np.ndarray:
    """Positions in Å by MMFF94s, or else UFF, from a flat start and with weak flat restraints."""
    from rdkit import Chem
    from rdkit.Chem import rdForceFieldHelpers as fields

    mol = Chem.Mol(mol)
    links = {torsion: _flatten(mol, torsion) for torsion in _links(mol)}
    numbers = np.array([atom.GetAtomicNum() for atom in mol.GetAtoms()])
    lighter = np.array([_STAND_INS.get(number, number) for number in numbers.tolist()])
    # Both force fields know only iodine with one bond, and would give any other 180°.
    lighter[(numbers == NUMBERS["I"]) & (Chem.GetAdjacencyMatrix(mol).sum(0) > 1)] = NUMBERS["S"]
    corners = _hypervalent_angles(mol)
    for atom in np.flatnonzero(lighter != numbers).tolist():
        mol.GetAtomWithIdx(atom).SetAtomicNum(int(lighter[atom]))
    # Typing for MMFF changes a molecule's aromaticity, so UFF needs one that it has not seen.
    typed = Chem.Mol(mol)
    if (types := fields.MMFFGetMoleculeProperties(typed, "MMFF94s")) is not None:
        field, name = fields.MMFFGetMoleculeForceField(typed, types), "MMFF"
    else:
        for one in mol.GetAtoms():
            # UFF has no hypervalent sulfur, and RDKit takes boron in a ring for linear.
            if "D" in str(one.GetHybridization()) and one.GetAtomicNum() == NUMBERS["S"]:
                one.SetHybridization(Chem.HybridizationType.SP3)
            elif one.GetDegree() < 3 and one.GetAtomicNum() == NUMBERS["B"]:
                one.SetHybridization(Chem.HybridizationType.SP2)
        field, name = fields.UFFGetMoleculeForceField(_for_uff(mol)), "UFF"
    for corner, angle in corners.items():
        getattr(field, f"{name}AddAngleConstraint")(*corner, False, angle, angle, _BENDING)
    for torsion, angle in links.items():
        getattr(field, f"{name}AddTorsionConstraint")(*torsion, False, angle, angle, _FLATTENING)
    field.Minimize(_STEPS)
    if (growth := COVALENT_RADII[numbers] - COVALENT_RADII[lighter]).any():
        for a, b in np.argwhere(np.triu(Chem.GetAdjacencyMatrix(mol))).tolist():
            if longer := growth[a] + growth[b]:
                hold = getattr(field, f"{name}AddDistanceConstraint")
                hold(a, b, True, longer, longer, _HOLDING)
        field.Minimize(_STEPS)
    return np.reshape(field.Positions(), (-1, 3))


def _for_uff(mol: Any) -> Any:
    from rdkit.Chem import rdForceFieldHelpers

    if not rdForceFieldHelpers.UFFHasAllMoleculeParams(mol):
        raise ValueError("neither MMFF94 nor UFF has parameters for all its atoms")
    return mol


def _hypervalent_angles(mol: Any) -> dict[tuple[int, int, int], float]:
    """The angles in degrees of each T shape, seesaw, trigonal bipyramid and octahedron."""
    angles, places = {}, mol.GetConformer().GetPositions()
    for atom in mol.GetAtoms():
        centre, around = atom.GetIdx(), [it.GetIdx() for it in atom.GetNeighbors()]
        has_lone_pairs = len(around) in (3, 4) and str(atom.GetHybridization()) == "SP3D"
        if len(around) not in (5, 6) and (IS_METAL[atom.GetAtomicNum()] or not has_lone_pairs):
            continue
        arms = places[around] - places[centre]
        arms /= np.linalg.norm(arms, axis=1, keepdims=True)
        cosines = arms @ arms.T
        if len(around) == 6:
            ideal = np.where(cosines == cosines.min(axis=1, keepdims=True), 180.0, 90.0)
        else:
            # The axis goes to the most electronegative pair, and then to the widest.
            pull = ELECTRONEGATIVITY[[it.GetAtomicNum() for it in atom.GetNeighbors()]]
            merit = np.triu(10 * has_lone_pairs * (pull[:, None] + pull) + 2 - cosines, 1)
            axial = np.isin(range(len(around)), np.unravel_index(merit.argmax(), merit.shape))
            ideal = np.choose(axial[:, None] * 1 + axial, [120 - 18 * has_lone_pairs, 90, 180])
        for i, j in zip(*np.triu_indices(len(around), 1), strict=True):
            # A force field's slope is undefined at exactly 180°.
            angles[around[i], centre, around[j]] = min(float(ideal[i, j]), 179.0)
    return angles


def _links(mol: Any) -> list[Torsion]:
    """Each conjugated link, between the heaviest neighbour at either end.

    Two six-membered rings are left out: their hydrogens keep them twisted, as in biphenyl.
    """
    from rdkit import Chem

    def heaviest(end: int, other: int) -> int:
        around = [it for it in mol.GetAtomWithIdx(end).GetNeighbors() if it.GetIdx() != other]
        return max(around, key=lambda it: (it.GetAtomicNum(), it.GetDegree())).GetIdx()

    return [
        (heaviest(a, b), a, b, heaviest(b, a))
        for a, b in mol.GetSubstructMatches(Chem.MolFromSmarts(_LINK))
        if not all(mol.GetAtomWithIdx(end).IsInRingSize(6) for end in (a, b))
        # The ends of an allene or an azide are in line, and have no torsion.
        and all(str(mol.GetAtomWithIdx(end).GetHybridization()) != "SP" for end in (a, b))
    ]


def _flatten(mol: Any, torsion: Torsion) -> float:
    """Turn a link to anti, or to syn if that clashes less, and give the angle in degrees."""
    from rdkit import Chem
    from rdkit.Chem import rdMolTransforms

    conformer, steps = mol.GetConformer(), Chem.GetDistanceMatrix(mol)
    near = steps[torsion[1]] < steps[torsion[2]]
    table = Chem.GetPeriodicTable()
    radii = np.array([table.GetRvdw(atom.GetAtomicNum()) for atom in mol.GetAtoms()])
    limits = _CLASH * (radii[near, None] + radii[~near]) * (steps[near][:, ~near] > 3)

    def clash(angle: float) -> float:
        rdMolTransforms.SetDihedralDeg(conformer, *torsion, angle)
        places = conformer.GetPositions()
        distances = np.linalg.norm(places[near, None] - places[~near], axis=2)
        return float((np.maximum(limits - distances, 0) ** 2).sum())

    angle = 0.0 if clash(0.0) + 0.05 < clash(180.0) else 180.0
    # Exactly flat is a saddle point, from which a crowded link could not twist.
    rdMolTransforms.SetDihedralDeg(conformer, *torsion, angle - 5)
    return angle
