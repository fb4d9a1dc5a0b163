"""Bonds, bond orders and formal charges from coordinates.

RDKit's DetermineBonds joins the bridgeheads of cages such as bicyclo[1.1.1]pentane, and its
search for bond orders grows exponentially with nitro groups and the like. Here they are the
solution of a small integer program: the Lewis structure with the fewest charges and radicals.
"""

from typing import Any, NamedTuple

import numpy as np

from krrjax.molecules.elements import COVALENT_RADII, NUMBERS, SYMBOLS

MAX_PERCEPTION_SECONDS = 10

# Bond lengths as multiples of the sum of covalent radii.
_CERTAIN_BOND = 1.12
_LONGEST_BOND = 1.25


class _State(NamedTuple):
    valence: int
    charge: int = 0
    unpaired: int = 0
    cost: float = 0.0


def _states(valence: int, anion: float, cation: float, *expanded: int) -> list[_State]:
    """An atom with a lone pair: neutral, a radical, or an ion at the given cost."""
    return [
        _State(valence),
        _State(valence - 1, -1, 0, anion),
        _State(valence + 1, 1, 0, cation),
        _State(valence - 1, 0, 1, 4),
        *(_State(more, cost=0.05 * more) for more in expanded),
    ]


_CARBON = [_State(4), _State(3, -1, 0, 2), _State(3, 1, 0, 2), _State(3, 0, 1, 3.9)]
_CARBON += [_State(2, 0, 2, 8)]
_STATES = {
    NUMBERS[symbol]: states
    for symbols, states in {
        "H": [_State(1), _State(0, 0, 1, 4), _State(0, -1, 0, 2)],
        "B": [_State(3), _State(4, -1, 0, 1)],
        "C Si Ge Sn": _CARBON,
        "N": _states(3, 1.3, 1),
        "O": _states(2, 1, 1.5),
        "F": _states(1, 1, 5),
        "P As Sb": _states(3, 1.5, 1, 5),
        "S Se Te": _states(2, 1.1, 1.3, 4, 6),
        "Cl Br I": _states(1, 1, 2, 3, 5, 7),
    }.items()
    for symbol in symbols.split()
}


def perceived_smiles(numbers: np.ndarray, positions: np.ndarray, charge: int) -> str:
    """The SMILES, with stereochemistry, of atoms at `positions` (Å) with this total charge."""
    from rdkit import Chem

    if unknown := sorted(set(numbers.tolist()) - _STATES.keys()):
        raise ValueError(f"bonds to {SYMBOLS[unknown[0]]} cannot be told from a geometry")
    pairs, lengths = _bonded_pairs(numbers, positions)
    orders, states = _lewis_structure(numbers, pairs, lengths, charge)
    mol: Any = Chem.RWMol()
    for number, state in zip(numbers.tolist(), states, strict=True):
        atom = Chem.Atom(number)
        atom.SetNoImplicit(True)
        atom.SetFormalCharge(state.charge)
        atom.SetNumRadicalElectrons(state.unpaired)
        mol.AddAtom(atom)
    for (first, second), order in zip(pairs.tolist(), orders, strict=True):
        mol.AddBond(first, second, Chem.BondType.values[order])
    if (parts := len(Chem.GetMolFrags(mol))) > 1:
        raise ValueError(f"its atoms form {parts} separate fragments, which cannot be embedded")
    conformer = Chem.Conformer(len(numbers))
    conformer.SetPositions(np.ascontiguousarray(positions))
    mol.AddConformer(conformer)
    Chem.SanitizeMol(mol)
    Chem.AssignStereochemistryFrom3D(mol)
    return Chem.MolToSmiles(Chem.RemoveHs(mol))


def stretches(numbers: np.ndarray, positions: np.ndarray) -> np.ndarray:
    """Distances over sums of covalent radii, shape (atoms, atoms), infinite on the diagonal."""
    radii = COVALENT_RADII[numbers]
    stretch = np.linalg.norm(positions[:, None] - positions, axis=2) / (radii[:, None] + radii)
    np.fill_diagonal(stretch, np.inf)
    return stretch


def _bonded_pairs(numbers: np.ndarray, positions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Pairs of atoms, shape (bonds, 2), and their lengths over the sum of covalent radii."""
    stretch = stretches(numbers, positions)
    certain = stretch < _CERTAIN_BOND
    # A long bond does not count where it would be the diagonal of a four-membered ring.
    diagonal = certain.astype(float) @ certain >= 2
    bonded = np.triu(certain | ((stretch < _LONGEST_BOND) & ~diagonal))
    return np.argwhere(bonded), stretch[bonded]


def _lewis_structure(
    numbers: np.ndarray, pairs: np.ndarray, lengths: np.ndarray, charge: int
) -> tuple[list[int], list[_State]]:
    """The order of each bond and the state of each atom."""
    from scipy.optimize import milp

    atoms, bonds = len(numbers), len(pairs)
    degrees = np.bincount(pairs.ravel(), minlength=atoms)
    choices = [
        (atom, state)
        for atom, number in enumerate(numbers.tolist())
        for state in _STATES[number]
        if state.valence >= degrees[atom]
    ]
    # Unknowns: each bond's order, and whether each choice is taken. Rows: each atom's bonds add
    # up to its valence, each atom takes one choice, and the charges add up to the total.
    rows = np.zeros((2 * atoms + 1, bonds + len(choices)))
    rows[pairs.T, np.arange(bonds)] = 1
    for column, (atom, state) in enumerate(choices, bonds):
        rows[[atom, atoms + atom, -1], column] = -state.valence, 1, state.charge
    totals = np.concatenate([np.zeros(atoms), np.ones(atoms), [charge]])
    # Between equal structures, the shorter bonds get the higher orders.
    costs = np.concatenate([0.1 * lengths, [state.cost for _, state in choices]])
    result = milp(
        costs,
        constraints=(rows, totals, totals),
        integrality=1,
        bounds=([1] * bonds + [0] * len(choices), [3] * bonds + [1] * len(choices)),
        options={"time_limit": MAX_PERCEPTION_SECONDS},
    )
    if not result.success:
        raise ValueError(
            f"no bond orders fit its geometry with charge {charge}; check that, or give its SMILES"
        )
    solution = result.x.round().astype(int).tolist()
    taken = zip(choices, solution[bonds:], strict=True)
    return solution[:bonds], [state for (_, state), chosen in taken if chosen]
