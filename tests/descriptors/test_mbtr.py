import numpy as np
import pytest
from ase import Atoms
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation
from sklearn.metrics.pairwise import euclidean_distances, manhattan_distances

import krrjax
from krrjax.engine.kernel_matrix import distance_matrix
from krrjax.engine.runtime import use_tiling

SPECIES = [1, 6, 7, 8, 9]
pytestmark = pytest.mark.filterwarnings("ignore:Please use atoms.calc")


def dscribe_term(frames, order, grid, rho, decay=0.5, normalization="l2", species=SPECIES):
    weighting = {"function": "exp", "scale": decay, "threshold": 1e-3}
    term = pytest.importorskip("dscribe.descriptors").MBTR(
        species=species,
        geometry={"function": ["atomic_number", "inverse_distance", "cosine"][order - 1]},
        grid=dict(zip(("min", "max", "n"), grid, strict=True), sigma=rho),
        weighting=weighting if order > 1 else None,
        normalization=normalization,
    )
    return term.create(frames)


@pytest.mark.parametrize("rho", [1e-4, 1e-3, 4e-3, 0.018, 0.03, 0.05, 0.1])
@pytest.mark.parametrize(("order", "grid"), [(1, (1, 9, 200)), (2, (0, 1, 200)), (3, (-1, 1, 200))])
def test_the_papers_terms_match_dscribe(sample, order, grid, rho):
    frames = sample[:8].to_ase()
    ours = krrjax.MBTR.paper([order], rho1=rho, rho2=rho, rho3=rho, species=SPECIES)
    expected = dscribe_term(frames, order, grid, rho)
    np.testing.assert_allclose(ours.fit_transform(frames), expected, atol=1e-7)


def test_terms_follow_one_another_in_rising_order(sample):
    molecules = sample[:8]
    whole = krrjax.MBTR.paper((3, 1, 2)).fit_transform(molecules)
    parts = [krrjax.MBTR.paper([order]).fit_transform(molecules) for order in (1, 2, 3)]
    np.testing.assert_array_equal(whole, np.hstack(parts))


def test_large_molecules_of_many_elements_span_calls_and_match_dscribe():
    random = np.random.default_rng(0)
    species = [1, 5, 6, 7, 8, 9, 14, 15, 16, 17, 35, 53]
    lattice = np.indices((6, 5, 4)).reshape(3, -1).T * 1.6
    frames = [
        Atoms(random.choice(species, size), lattice[:size] + random.normal(0, 0.1, (size, 3)))
        for size in (120, 3, 40)
    ]
    for order, grid in ((2, (0, 1.2, 100)), (3, (-1.1, 1.1, 50))):
        ours = krrjax.MBTR([order], decay2=0.7, power=1, scaling="none", species=species)
        expected = dscribe_term(
            frames, order, grid, ours.widths()[f"rho{order}"], 0.7, "none", species
        )
        np.testing.assert_allclose(ours.fit_transform(frames), expected, atol=1e-6)


@given(index=st.integers(0, 5999), seed=st.integers(0, 999))
def test_permutation_rotation_and_translation_change_nothing(sample, index, seed):
    random = np.random.default_rng(seed)
    (atoms,) = sample[index].to_ase()
    moved = atoms[random.permutation(len(atoms))]
    moved.positions = Rotation.random(rng=random).apply(moved.positions) + random.normal(0, 9, 3)
    first, second = (
        krrjax.MBTR(scaling="none").set_params(species=SPECIES).fit_transform([atoms, moved])
    )
    np.testing.assert_allclose(first, second, atol=1e-7)


def test_a_molecule_does_not_depend_on_its_batch(sample):
    descriptor = krrjax.MBTR().fit(sample[:300])
    together = descriptor.transform(sample[:300])
    np.testing.assert_allclose(descriptor.transform(sample[299])[0], together[299], atol=1e-9)
    with use_tiling(pairs=2**9):
        np.testing.assert_allclose(descriptor.transform(sample[:300]), together, atol=1e-9)


def test_an_empty_term_is_zero():
    frames = [Atoms("H2", [[0, 0, 0], [0, 0, 1.1]]), Atoms("H")]
    X = krrjax.MBTR.paper().fit_transform(frames)
    assert np.linalg.norm(X[0, :200]) == pytest.approx(1)
    assert not X[0, 200:].any() and not X[1].any()


def test_each_term_has_unit_spread_over_the_training_set(sample):
    X = krrjax.MBTR(species=SPECIES).fit_transform(sample[:100])
    for term in np.split(X, [15 * 100], axis=1):
        assert term.var(axis=0).sum() == pytest.approx(1)


@pytest.mark.parametrize("descriptor", [krrjax.MBTR(), krrjax.CoulombMatrix()])
@pytest.mark.parametrize("p", [2, 1])
def test_blocks_give_the_distances_of_the_dense_features(sample, descriptor, p):
    molecules = sample[:100]
    X = descriptor.fit_transform(molecules)
    dense = euclidean_distances(X, squared=True) if p == 2 else manhattan_distances(X)
    blocked = distance_matrix(descriptor.features(molecules, p), p)
    np.testing.assert_allclose(blocked, dense, atol=1e-8)


def test_elements_that_no_molecule_has_cost_no_memory(sample):
    molecules = sample[:100]
    few, many = (
        krrjax.KernelRidge(descriptor=krrjax.MBTR(species=species)).fit(molecules, molecules.sizes)
        for species in (SPECIES, range(1, 17))
    )
    assert len({sum(tile.nbytes for tile in it.fitted_.posterior.tiles) for it in (few, many)}) == 1
    np.testing.assert_allclose(many.dual_coef_, few.dual_coef_, atol=1e-8)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"terms": (2, 4)}, "terms must be some of 1, 2 and 3"),
        ({"rho2": 0}, "rho2 must be a finite number above 0"),
        ({"grid3": (1, -1, 50)}, "grid3 must be"),
        ({"scaling": "l2"}, "scaling must be one of"),
        ({"species": ["H", "Qq"]}, "species must be element symbols"),
        ({"species": ["H"]}, "species lacks C, N, O, which the training molecules have"),
    ],
)
def test_bad_settings_are_named(sample, settings, message):
    with pytest.raises(ValueError, match=message):
        krrjax.MBTR(**settings).fit(sample[:3])
