from itertools import product

import numpy as np
import pytest
from rdkit import Chem

import dpo

TRUE_PARAMETERS = {"a": 0.07, "b": -0.13, "c": 0.36, "d": 0.28, "af": 0.41, "df": 0.16}


def build_chain(turns, first="benzene", last="benzene"):
    """The SMILES of a row of fused rings whose inner rings turn by -1, 0 or +1."""
    molecule = Chem.RWMol()
    bond = [molecule.AddAtom(Chem.Atom(6)) for _ in range(2)]
    molecule.AddBond(*bond, Chem.BondType.AROMATIC)

    def add_ring(start, end, kind):
        elements = [6, 6, 6, 6] if kind == "benzene" else [16, 6, 6]
        path = [start, *(molecule.AddAtom(Chem.Atom(number)) for number in elements), end]
        for index in range(len(path) - 1):
            molecule.AddBond(path[index], path[index + 1], Chem.BondType.AROMATIC)
        return path

    add_ring(*bond, first)
    for turn in turns:
        bond = add_ring(*bond, "benzene")[2 + turn : 4 + turn]
    add_ring(*bond, last)
    for atom in molecule.GetAtoms():
        atom.SetIsAromatic(True)
    Chem.SanitizeMol(molecule)
    return Chem.MolToSmiles(molecule)


@pytest.fixture(scope="session")
def chain():
    return build_chain


@pytest.fixture(scope="session")
def truth():
    return TRUE_PARAMETERS


@pytest.fixture(scope="session")
def made_up():
    """Molecules of 4 to 6 rings, with a gap and an EA that follow the model exactly."""
    shapes = [turns for count in (2, 3, 4) for turns in product((-1, 0, 1), repeat=count)]
    ends = ("benzene", "thiophene")
    smiles = sorted({build_chain(turns, last=last) for turns in shapes for last in ends})
    x = np.array([dpo.polynomial(text).evaluate(TRUE_PARAMETERS) for text in smiles])
    return smiles, np.column_stack([5 - 0.76 * x, 1.2 + 0.4 * x])


@pytest.fixture(scope="session")
def published(outside_data):
    return dpo.datasets.polyaromatics()
