"""Geometries from SMILES, and the recipe that a model keeps."""

import warnings
from dataclasses import replace

import numpy as np
import pytest

import krrjax
from krrjax.models.geometry import with_recipe
from krrjax.molecules.bonds import stretches
from krrjax.molecules.embedding import FORCE_FIELD, RELAXED, embed_smiles
from krrjax.orbitals import relaxation
from krrjax.orbitals.gfn2 import solved

SMILES = ["CO", "CCO", "CN", "CCN", "CC=O", "CC#N", "C=CC", "COC", "NC=O", "OC=O", "CCC", "C1CO1"]


def twist(molecule, element):
    """The dihedral, in degrees, between two atoms of an element across the link of two rings."""
    atoms = molecule.to_ase()[0]
    first, last = np.flatnonzero(atoms.symbols == element)
    bonded = stretches(atoms.numbers, atoms.positions) < 1.2
    ((a, b),) = np.argwhere(bonded[first][:, None] & bonded & bonded[last])
    return atoms.get_dihedral(first, a, b, last)


@pytest.mark.parametrize(
    ("element", "letter"), [("S", "s"), ("Se", "[se]"), ("Te", "[te]"), ("O", "o")]
)
def test_linked_five_membered_rings_are_flat_and_anti(element, letter):
    molecule, faults = embed_smiles([f"c1cc{letter}c1-c1ccc{letter}1"])
    assert not faults
    assert twist(molecule, element) == pytest.approx(180, abs=15)


def test_biphenyl_stays_twisted():
    molecule = embed_smiles(["c1ccccc1-c1ccccc1"])[0]
    carbons = molecule.positions[molecule.numbers == 6]
    assert np.linalg.svd(carbons - carbons.mean(axis=0))[1][2] > 0.8


@pytest.mark.parametrize(
    ("smiles", "centre", "length", "angles"),
    [
        ("c1cc[se]c1", 34, 1.86, [88]),
        ("c1cc[te]c1", 52, 2.05, [82]),
        ("CB(C)C", 5, 1.58, [120] * 3),
        ("C[Si](C)(C)C", 14, 1.88, [109] * 6),
        ("c1ccpcc1", 15, 1.73, [101]),
        ("C[As](C)C", 33, 1.97, [96] * 3),
        ("ClI(Cl)c1ccccc1", 53, 2.35, [90, 90, 180]),
        ("FS(F)(F)F", 16, 1.6, [90] * 4 + [102, 180]),
        ("FP(F)(F)(F)F", 15, 1.56, [90] * 6 + [120] * 3 + [180]),
        ("CS(F)(F)(F)(F)F", 16, 1.63, [90] * 12 + [180] * 3),
    ],
)
def test_other_elements_get_their_known_shapes(xtb, smiles, centre, length, angles):
    def arms(molecule):
        (at,) = np.flatnonzero(molecule.numbers == centre)
        bonded = stretches(molecule.numbers, molecule.positions)[at] < 1.2
        return (molecule.positions - molecule.positions[at])[bonded]

    start = embed_smiles([smiles])[0]
    units = arms(start) / np.linalg.norm(arms(start), axis=1, keepdims=True)
    cosines = (units @ units.T)[np.triu_indices(len(units), 1)]
    np.testing.assert_allclose(np.sort(np.degrees(np.arccos(cosines))), angles, atol=10)
    relaxed, faults = with_recipe(start, RELAXED)
    assert not faults
    assert np.linalg.norm(arms(relaxed), axis=1).mean() == pytest.approx(length, abs=0.08)


def test_relaxing_removes_most_of_the_strain_and_keeps_each_place(xtb):
    start = embed_smiles(["O=Cc1ccc(N)s1", "C[CH2]", "no smiles"])[0]
    relaxed, faults = with_recipe(start, RELAXED)
    numbers, places = start[0].numbers, start[0].positions
    at_rest = np.frombuffer(relaxation.relaxed(numbers, places, 0, 60)).reshape(-1, 3)
    first, after, least = (
        solved(numbers, it, 0)[1].get("energy") for it in (places, relaxed[0].positions, at_rest)
    )
    assert 0 < after - least < (first - least) / 5
    assert "open shell" in faults[1] and "space" in faults[2]
    assert with_recipe(relaxed[0], RELAXED)[0].positions.tolist() == relaxed[0].positions.tolist()


@pytest.mark.parametrize(("relax", "recipe"), [(True, RELAXED), (False, FORCE_FIELD)])
def test_a_model_keeps_its_recipe(xtb, relax, recipe, tmp_path):
    labels = np.random.default_rng(0).normal(-7, 0.3, len(SMILES))
    krrjax.OrbitalModel(relax=relax).fit(SMILES, labels).save(tmp_path / "m.krr")
    model, typed = krrjax.load(tmp_path / "m.krr"), embed_smiles(["CCC=O"])[0]
    assert model.domain_.recipe == model.molecules_.recipe == recipe
    values = [model.predict(with_recipe(typed, it)[0]) for it in (1, FORCE_FIELD, RELAXED)]
    np.testing.assert_allclose(values, [model.predict(["O=CCC"])] * 3, atol=1e-6)
    other = krrjax.KernelRidge(descriptor=krrjax.CoulombMatrix()).fit(SMILES, labels)
    both = krrjax.ModelBundle([model, other]).predict(typed)
    np.testing.assert_allclose(both[0], [values[0][0], other.predict(typed)[0]], atol=1e-6)


@pytest.mark.parametrize("stretch", [1.0, 1.1])
def test_another_rdkit_is_reported_only_if_molecules_have_moved(stretch, tmp_path):
    molecules = embed_smiles(SMILES)[0]
    molecules = replace(molecules, positions=stretch * molecules.positions)
    model = krrjax.KernelRidge(descriptor=krrjax.CoulombMatrix()).fit(molecules, molecules.sizes)
    model.adopt(replace(model.fitted_, versions={"rdkit": "2019.1"})).save(tmp_path / "m.krr")
    with warnings.catch_warnings(record=True, action="always") as caught:
        krrjax.load(tmp_path / "m.krr")
    assert ["trained with RDKit 2019.1" in str(it.message) for it in caught] == [True] * (
        stretch > 1
    )
