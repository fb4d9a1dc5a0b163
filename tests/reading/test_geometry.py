from dataclasses import replace

import numpy as np
import pytest
from ase import Atoms
from ase.build import molecule
from hypothesis import given
from hypothesis import strategies as st
from rdkit import Chem
from rdkit.Chem import AllChem
from scipy.spatial.transform import Rotation

from krrjax import Molecules, read
from krrjax.molecules.connectivity import graph_numbers
from krrjax.molecules.embedding import embed_smiles
from krrjax.molecules.plausibility import impossible_geometries
from krrjax.molecules.reading import read_batches
from krrjax.molecules.survey import Survey
from krrjax.molecules.writing import write_xyz


def supplied(smiles):
    return replace(embed_smiles(smiles)[0], geometry="supplied", multiplicities=np.empty(0))


@pytest.mark.parametrize(
    ("name", "cause"), [("bohr.xyz", "probably in Bohr"), ("no-hydrogens.xyz", "hydrogens")]
)
def test_impossible_files_are_refused_with_the_cause(data, name, cause):
    ((molecules, faults),) = read_batches(data / name)
    assert len(faults) == len(molecules) and all(cause in it for it in faults.values())
    with pytest.raises(ValueError, match=cause):
        read(data / name)


@pytest.mark.parametrize(("unit", "factor"), [("Bohr", 1.8897), ("nm", 0.1), ("pm", 100)])
def test_every_wrong_unit_is_named(sample, unit, factor):
    molecules = sample[:300]
    faults = impossible_geometries(replace(molecules, positions=molecules.positions * factor))
    assert len(faults) == 300 and all(f"in {unit}," in reason for reason in faults.values())


@pytest.mark.parametrize("smiles", ["CCO", "c1ccccc1", "Fc1c(F)c(F)c(F)c(F)c1F", "NC(=O)C=C"])
@pytest.mark.parametrize("bond", [1.5, 1.0, 0.825])
def test_a_drawing_saved_as_xyz(saved, smiles, bond):
    mol = Chem.AddHs(Chem.MolFromSmiles(smiles))
    AllChem.Compute2DCoords(mol, bondLength=bond)
    with pytest.raises(ValueError, match="flat drawing"):
        read(saved("a.xyz", Chem.MolToXYZBlock(mol)))


def test_hydrogens_that_are_left_out():
    whole = supplied(["C", "CO", "NN", "OO", "NC(N)=O", "CC(=O)O", "c1ccncc1", "ClC(Cl)Cl"])
    heavy = whole.numbers > 1
    bare = Molecules(
        whole.numbers[heavy], whole.positions[heavy], np.bincount(whole.owners()[heavy])
    )
    assert sorted(impossible_geometries(bare)) == list(range(8))
    acid = whole[5].to_ase()[0]
    del acid[4:7]
    assert "hydrogens" in impossible_geometries(Molecules.from_ase([acid]))[0]


def test_ordinary_molecules_pass(sample):
    names = [
        "C60",
        "CO2",
        "CO",
        "N2",
        "H2",
        "F2",
        "O3",
        "NCCN",
        "CF4",
        "C2F4",
        "SO2",
        "C6H6",
        "LiF",
    ]
    built = Molecules.from_ase([molecule(name) for name in [*names, "N2O", "NO2"]])
    for molecules in (built, sample, supplied(["Fc1c(F)c(F)c(F)c(F)c1F", "[O-]C(=O)C([O-])=O"])):
        assert Survey.of(molecules).faults() == {}


@pytest.mark.parametrize(
    "name", ["oe62/oe62_gw_chnof.extxyz.gz", "hopv/hopv15.extxyz.gz", "aa/aa_like.extxyz.gz"]
)
def test_published_sets_pass(outside_data, name):
    assert Survey.of(read(outside_data / name)).faults() == {}


def test_ferrocene_passes():
    angles = np.arange(5) * 2 * np.pi / 5
    rings = [
        np.column_stack([radius * np.cos(angles), radius * np.sin(angles), np.full(5, height)])
        for radius in (1.21, 2.29)
        for height in (1.65, -1.65)
    ]
    atoms = Atoms("C10H10Fe", np.vstack([*rings, [0, 0, 0]]))
    assert Survey.of(Molecules.from_ase([atoms])).faults() == {}


def test_a_stretched_bond_passes_if_training_had_one():
    frames = [molecule("CH3OH"), molecule("H2O"), molecule("H2"), molecule("CH4")]
    frames[0].set_distance(1, 3, 1.9, fix=0)
    frames[1].set_distance(0, 1, 1.7, fix=0)
    frames[2].set_distance(0, 1, 1.4)
    frames[3].set_distance(0, 1, 0.5, fix=0)
    molecules = Molecules.from_ase(frames)
    assert impossible_geometries(molecules) == {}
    assert "atom 4 (H) is too far" in Survey.of(molecules).faults()[0]
    assert Survey.of(molecules[0]).oddities() == {"unbonded H"}
    assert list(Survey.of(molecules).faults(["unbonded H"])) == [3]


def test_a_stated_multiplicity_lets_a_carbene_be_read(tmp_path):
    carbene = Molecules([6, 9, 9], [[0, 0, 0], [1.03, 0.8, 0], [-1.03, 0.8, 0]], [3])
    assert "state its multiplicity" in impossible_geometries(carbene)[0]
    write_xyz(tmp_path / "a.xyz", replace(carbene, multiplicities=[1]))
    molecules = read(tmp_path / "a.xyz")
    assert Survey.of(molecules).faults(Survey.of(molecules).oddities()) == {}


@given(st.integers(0, 2**32 - 1))
def test_moved_and_reordered_copies_share_a_graph(sample, seed):
    random = np.random.default_rng(seed)
    molecules = sample[random.permutation(len(sample))[:30]]
    order = np.lexsort([random.random(len(molecules.numbers)), molecules.owners()])
    moved = Rotation.random(rng=random).apply(molecules.positions[order])
    moved += random.uniform(-0.01, 0.01, moved.shape)
    copies = replace(molecules, numbers=molecules.numbers[order], positions=moved)
    numbers = graph_numbers(Molecules.concatenate([molecules, copies]))
    assert numbers[:30].tolist() == numbers[30:].tolist() and len(set(numbers)) == 30


def test_isomers_differ_and_stereoisomers_do_not():
    distinct = [
        "C1CCC2CCCCC2C1",
        "C1CCC(C1)C1CCCC1",
        "CCO",
        "COC",
        "CC=O",
        "C=CO",
        "[H][H]",
        "[He]",
    ]
    distinct += ["CCCCCCCC(C)CCCCCCCC", "CCCCCCC(C)CCCCCCCCC", "C/C=C/C"]
    molecules = embed_smiles([*distinct, "C/C=C\\C"])[0]
    numbers = graph_numbers(molecules)
    assert len(set(numbers)) == len(distinct) and numbers[-1] == numbers[-2]
    assert graph_numbers(molecules[:0]).shape == (0,)


def test_graphs_agree_with_the_smiles_of_qm9(sample):
    def skeleton(smiles):
        """Without bond orders and charges, in which two resonance forms differ."""
        mol = Chem.AddHs(Chem.MolFromSmiles(smiles))
        for bond in mol.GetBonds():
            bond.SetBondType(Chem.BondType.SINGLE)
        for atom in mol.GetAtoms():
            atom.SetFormalCharge(0)
        return Chem.MolToSmiles(mol, isomericSmiles=False)

    molecules = sample[:3000]
    pairs = set(zip(graph_numbers(molecules), map(skeleton, molecules.smiles), strict=True))
    assert len(pairs) == len({number for number, _ in pairs}) == len({text for _, text in pairs})
