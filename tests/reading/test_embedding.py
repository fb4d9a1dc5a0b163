import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from rdkit import Chem
from scipy.spatial.distance import pdist

from krrjax import Molecules, read
from krrjax.molecules.checks import electronic_states
from krrjax.molecules.embedding import embed_smiles, reembed
from krrjax.molecules.graphs import graph_of_geometry
from krrjax.molecules.reading import holds_smiles, read_batches
from krrjax.molecules.writing import write_xyz

VARIED = [
    "CCO",
    "C[C@H](N)C(=O)O",
    "C/C=C\\C",
    "CC=N",
    "CN1CC1",
    "C1C2CC1C2",
    "O=[N+]([O-])c1cc([N+](=O)[O-])cc([N+](=O)[O-])c1",
    "CS(C)(=O)=O",
    "c1ccsc1",
    "CC(=O)[O-]",
    "C[NH3+]",
    "C[CH2]",
    "[H][H]",
]


def as_supplied(molecules):
    return replace(molecules, geometry="supplied", smiles=np.empty(0))


def test_mixed_smiles_keep_their_rows(inputs):
    path = inputs / "mixed-smiles.csv"
    ((molecules, faults),) = read_batches(path)
    assert molecules.names.tolist() == ["ethanol", "brine", "blank", "unclosed", "spaced", "=1+1"]
    assert molecules.sizes.tolist() == [9, 0, 0, 0, 0, 10]
    reasons = {1: "2 separate fragments", 2: "no SMILES", 3: "cannot be parsed", 4: "a space"}
    assert faults.keys() == reasons.keys()
    assert all(reason in faults[row] for row, reason in reasons.items())
    assert molecules.geometry == "embedded" and holds_smiles(path)
    with pytest.raises(ValueError, match=r"smiles\.csv, line 3: molecule 2 \(brine\)"):
        read(path)


def test_a_table_of_smiles(resaved):
    text = "Set 1\n\nSMILES;Molecule;HOMO;multiplicity\nO;a;-7,125;\nO=O;a;-6;3\n[OH-];b;;\n"
    molecules = read(resaved("a.csv", text))
    assert electronic_states(molecules).tolist() == [[0, 1], [0, 3], [-1, 1]]
    np.testing.assert_array_equal(molecules.properties["HOMO"], [-7.125, -6, np.nan])
    assert molecules.names.tolist() == molecules.properties["Molecule"].tolist() == list("aab")
    assert np.linalg.norm(molecules.positions[1] - molecules.positions[0]) == pytest.approx(
        0.96, abs=0.02
    )


def test_a_charge_that_contradicts_the_smiles(saved):
    with pytest.raises(ValueError, match="SMILES has charge 0, but the file states charge 1"):
        read(saved("a.csv", "smiles,charge\nO,1\n"))


@pytest.mark.parametrize(
    ("smiles", "reason"),
    [
        ("C(C)(C)(C)(C)C", "valence"),
        ("*C", "wildcard"),
        ("CCé", "contains 'é'"),
        ("C" * 101, "305 atoms, and embedding takes 1 to 300"),
        ("C" * 10**5, "longer than 6,000"),
    ],
    ids=range(5),
)
def test_smiles_that_are_refused(smiles, reason, capfd):
    molecules, faults = embed_smiles([smiles, "C"])
    assert molecules.sizes.tolist() == [0, 5] and reason in faults[0]
    assert not capfd.readouterr().err


@given(st.sampled_from(VARIED), st.integers(1, 1000), st.booleans())
def test_spelling_does_not_change_the_geometry(smiles, seed, hydrogens):
    mol = Chem.MolFromSmiles(smiles)
    mol = Chem.AddHs(mol) if hydrogens else mol
    (other,) = Chem.MolToRandomSmilesVect(mol, 1, seed, kekuleSmiles=seed % 2 == 0)
    molecules, faults = embed_smiles([smiles, other])
    assert not faults
    np.testing.assert_array_equal(molecules[0].positions, molecules[1].positions)


def test_stereoisomers_stay_apart():
    molecules, _ = embed_smiles(["F/C=C/F", "F/C=C\\F"])
    trans, cis = (
        np.linalg.norm(np.subtract(*one.positions[one.numbers == 9])) for one in molecules
    )
    assert trans > 3.3 > 3 > cis


def test_a_geometry_is_embedded_as_its_smiles_is():
    molecules, faults = embed_smiles(VARIED)
    shuffle = np.lexsort(
        [np.random.default_rng(0).random(len(molecules.numbers)), molecules.owners()]
    )
    moved = replace(
        as_supplied(molecules),
        numbers=molecules.numbers[shuffle],
        positions=molecules.positions[shuffle][:, [1, 2, 0]] + 5,
        multiplicities=np.empty(0),
    )
    again, more = reembed(moved)
    assert not faults and not more and again.geometry == "embedded"
    np.testing.assert_array_equal(again.positions, molecules.positions)
    assert electronic_states(again)[-4:].tolist() == [[-1, 1], [1, 1], [0, 2], [0, 1]]


def test_bonds_from_dft_geometries_are_those_of_qm9(sample):
    def skeleton(mol):
        mol = Chem.RemoveHs(mol)
        for bond in mol.GetBonds():
            bond.SetBondType(Chem.BondType.SINGLE)
            bond.SetIsAromatic(False)
        hydrogens = sorted(atom.GetTotalNumHs() for atom in mol.GetAtoms())
        return hydrogens, sorted(Chem.GetDistanceMatrix(mol).sum(axis=0))

    for one in sample[:60]:
        found = graph_of_geometry(one.numbers, one.positions, 0, "")
        assert skeleton(found) == skeleton(Chem.MolFromSmiles(one.smiles[0]))


def test_reembedding_keeps_order_names_and_labels(sample):
    pair = Molecules([8, 1, 1] * 2, np.array([[0, 0, 0], [0, 0, 1], [1, 0, 0]] * 2), [6])
    pair.positions[3:] += 5
    molecules = Molecules.concatenate([sample[:2], pair, sample[2]])
    molecules.smiles[3] = "C"
    made, faults = reembed(molecules)
    assert list(faults) == [2] and "2 separate fragments" in faults[2]
    assert made.sizes.tolist() == [*sample.sizes[:2], 0, sample.sizes[2]]
    assert made.names.tolist() == molecules.names.tolist() and made.units == molecules.units
    np.testing.assert_equal(made.properties, molecules.properties)
    np.testing.assert_array_equal(made[:2].positions, embed_smiles(sample.smiles[:2])[0].positions)


def test_all_cores_from_a_script_with_no_main_guard(saved):
    script = """
import sys
from krrjax.molecules.embedding import embed_smiles
many, faults = embed_smiles(["CO", "", "N"] * 40)
assert (many[-3:].positions == embed_smiles(["OC", "N"])[0].positions).all()
print(len(many), len(faults), "jax" in sys.modules)
"""
    done = subprocess.run([sys.executable, saved("a.py", script)], capture_output=True, text=True)
    assert done.stdout == "120 40 False\n", done.stderr


def test_an_open_double_bond_is_trans(data):
    for one in read(data / "unmarked-double-bond.smi"):
        mol = graph_of_geometry(one.numbers, one.positions, 0, "")
        marks = [bond.GetStereo() for bond in mol.GetBonds() if bond.GetStereo()]
        assert marks in ([Chem.BondStereo.STEREOE], [Chem.BondStereo.STEREOTRANS])


@pytest.mark.parametrize(
    ("unmarked", "marked"),
    [
        ("c1ccccc1N=Nc1ccccc1", "c1ccccc1/N=N/c1ccccc1"),
        ("C/C=C\\C=CC", "C/C=C\\C=C\\C"),
        ("CC=C(C)CC", "C/C=C(\\C)CC"),
        ("C/C=C(/C)C=CC(/C)=C/F", "C/C=C(/C)\\C=C\\C(\\C)=C\\F"),
    ],
)
def test_only_open_double_bonds_are_chosen(unmarked, marked):
    molecules, _ = embed_smiles([unmarked, marked])
    np.testing.assert_array_equal(molecules[0].positions, molecules[1].positions)


def test_five_and_six_neighbours_keep_apart(data):
    for one in read(data / "hypervalent.smi"):
        assert pdist(one.positions[one.numbers == 9]).min() > 2.1


def test_an_impossible_embedding_is_refused(monkeypatch):
    monkeypatch.setattr("krrjax.molecules.embedding.with_open_choices_made", lambda mol: mol)
    monkeypatch.setattr("krrjax.molecules.force_field._hypervalent_angles", lambda mol: {})
    assert "impossible geometry" in embed_smiles(["F[P-](F)(F)(F)(F)F"])[1][0]


def test_selenium(data):
    molecules = read(data / "selenium.smi")
    assert molecules.sizes.tolist() == [9, 13]
    for one in molecules:
        distances = np.linalg.norm(one.positions - one.positions[one.numbers == 34], axis=1)
        assert np.sort(distances)[1:3] == pytest.approx(1.83, abs=0.06)


def test_the_first_recipe_can_be_had_from_any_other(tmp_path):
    smiles = ["c1ccccc1N=Nc1ccccc1"]
    first, newest = embed_smiles(smiles, recipe=1)[0], embed_smiles(smiles)[0]
    # The cis form that 0.2.0 gave, which its saved models expect.
    assert pdist(first.positions).max() < 9.5 < pdist(newest.positions).max()
    write_xyz(tmp_path / "a.xyz", newest)
    for same in (newest, read(tmp_path / "a.xyz"), Molecules.from_ase(newest.to_ase())):
        assert same.recipe == 2 and not same.properties
        np.testing.assert_array_equal(reembed(same, recipe=1)[0].positions, first.positions)
    assert reembed(newest)[0] is newest
    assert Molecules.concatenate([first, newest]).recipe == 0
