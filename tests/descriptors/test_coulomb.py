import itertools

import numpy as np
import pytest
from ase import Atoms
from ase.build import molecule
from scipy.spatial.transform import Rotation

import krrjax

CORNERS = np.array(list(itertools.product([-1, 1], repeat=3)))
CUBANE = Atoms("C8H8", np.vstack([0.78 * CORNERS, 1.41 * CORNERS]))
RING = np.array([[np.cos(angle), np.sin(angle), 0] for angle in np.arange(6) * np.pi / 3])
BENZENE = Atoms("C6H6", np.vstack([1.39 * RING, 2.48 * RING]))
SYMMETRIC = [CUBANE, BENZENE, *map(molecule, ["C6H6", "C2H6", "CH3COCH3", "CH4", "C60", "CO2"])]


def scrambled(atoms, random):
    moved = atoms[random.permutation(len(atoms))]
    moved.positions = Rotation.random(rng=random).apply(moved.positions) + random.normal(0, 9, 3)
    return moved


@pytest.mark.parametrize("atoms", SYMMETRIC, ids=lambda atoms: atoms.get_chemical_formula())
def test_symmetric_molecules_have_one_matrix(atoms):
    random = np.random.default_rng(0)
    X = krrjax.CoulombMatrix().fit_transform(
        [atoms] + [scrambled(atoms, random) for _ in range(20)]
    )
    assert np.ptp(X, axis=0).max() < 1e-9


def test_real_molecules_have_one_matrix(sample):
    random = np.random.default_rng(0)
    frames = sample[:1500].to_ase()
    descriptor = krrjax.CoulombMatrix().fit(frames)
    moved = descriptor.transform([scrambled(atoms, random) for atoms in frames])
    np.testing.assert_allclose(moved, descriptor.transform(frames), atol=1e-9)


@pytest.mark.filterwarnings("ignore:Please use atoms.calc")
def test_molecules_without_ties_match_dscribe(sample):
    frames = sample[:300].to_ase()
    expected = pytest.importorskip("dscribe.descriptors").CoulombMatrix(29).create(frames)
    norms = np.linalg.norm(expected.reshape(-1, 29, 29), axis=2)
    untied = ((-np.diff(norms) > 1e-6) | (norms[:, 1:] == 0)).all(axis=1)
    assert untied.sum() > 280
    ours = krrjax.CoulombMatrix(29).fit_transform(frames)
    np.testing.assert_allclose(ours[untied], expected[untied], atol=1e-9)


def test_the_entries_of_hydrogen_fluoride():
    X = krrjax.CoulombMatrix().fit_transform([Atoms("HF", [[0, 0, 0], [0, 0, 0.9]])])
    np.testing.assert_allclose(X, [[0.5 * 9**2.4, 10, 10, 0.5]])


def test_a_model_takes_a_larger_molecule_as_if_padded(sample):
    small, y = sample[:100], sample[:100].properties["homo"]
    large = [molecule("C60"), *sample[100:103].to_ase()]
    model = krrjax.KernelRidge(sigma=4e4, descriptor=krrjax.CoulombMatrix()).fit(small, y)
    padded = krrjax.CoulombMatrix(60).fit(small)
    expected = krrjax.KernelRidge("laplacian", 4e4).fit(padded.transform(small), y)
    np.testing.assert_allclose(
        model.predict(large), expected.predict(padded.transform(large)), atol=1e-9
    )
    with pytest.raises(ValueError, match=r"molecule 1: it has more than n_atoms_max=\d+ atoms"):
        krrjax.CoulombMatrix().fit(small).transform(large)
