import numpy as np
import pytest
from ase import Atoms
from ase.build import molecule
from scipy.spatial.distance import pdist
from sklearn.base import clone
from sklearn.model_selection import KFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import parametrize_with_checks

import krrjax
from krrjax.engine.triangle import Triangle


@pytest.fixture(scope="module")
def training(sample):
    return sample[:120], sample[:120].properties["homo"]


@pytest.fixture(scope="module")
def model(training):
    return krrjax.KernelRidge(sigma=2.0, lam=1e-3).fit(*training)


@parametrize_with_checks([krrjax.KernelRidge(), krrjax.KernelRidgeCV(cv=2)])
def test_scikit_learn_conventions(estimator, check):
    check(estimator)


def test_molecules_atoms_and_a_pipeline_give_one_model(model, training, sample):
    molecules, y = training
    expected = model.predict(sample[200:220])
    from_atoms = clone(model).fit(molecules.to_ase(), list(y))
    np.testing.assert_allclose(from_atoms.predict(sample[200:220].to_ase()), expected, atol=1e-9)
    pipeline = make_pipeline(krrjax.MBTR(), clone(model)).fit(molecules, y)
    np.testing.assert_allclose(pipeline.predict(sample[200:220]), expected, atol=1e-8)


def test_scikit_learn_can_split_molecules(training):
    descriptor = krrjax.CoulombMatrix(species=[1, 6, 7, 8, 9])
    folds = KFold(3, shuffle=True, random_state=0)
    single = krrjax.KernelRidge(sigma=2000.0, lam=1e-3, descriptor=descriptor)
    scores = cross_val_score(single, *training, cv=folds, scoring="neg_mean_absolute_error")
    search = krrjax.KernelRidgeCV("auto", [2000.0], [1e-3], cv=3, descriptor=descriptor)
    assert search.fit(*training).cv_mae_[0, 0] == pytest.approx(-scores.mean(), abs=1e-9)
    assert search.kernel_ == "laplacian"


def test_a_prediction_does_not_depend_on_its_batch(model, sample):
    queries = sample[200:600]
    together = model.predict_each(queries)
    for index in (0, 7, 399):
        alone = model.predict_each(queries[index])
        assert alone.values[0] == pytest.approx(together.values[index], abs=1e-9)
        assert alone.high[0] == pytest.approx(together.high[index], abs=1e-9)


def test_a_grid_of_rho_adds_leading_axes_and_reuses_distances(training, monkeypatch):
    calls, real = [], Triangle.of
    monkeypatch.setattr(Triangle, "of", lambda *a: calls.append(1) or real(*a))
    rhos = {"rho3": [0.05, 0.1, 0.3], "rho2": [0.01, 0.04]}
    settings = {"sigmas": [1.0, 2.0], "lams": [1e-3], "center": False}
    search = krrjax.KernelRidgeCV(**settings, rhos=rhos, descriptor=krrjax.MBTR()).fit(*training)
    assert search.cv_mae_.shape == (3, 2, 2, 1) and len(calls) == 3 + 2
    X = krrjax.MBTR(rho3=0.3, rho2=0.01).fit_transform(training[0])
    expected = krrjax.KernelRidgeCV(**settings).fit(X, training[1]).cv_mae_
    np.testing.assert_allclose(search.cv_mae_[2, 0], expected, atol=1e-8)
    i, j, *_ = np.unravel_index(search.cv_mae_.argmin(), search.cv_mae_.shape)
    assert search.rho_ == {"rho3": rhos["rho3"][i], "rho2": rhos["rho2"][j]}
    assert search.descriptor.rho2 == krrjax.MBTR().rho2, "the user's descriptor is left alone"


def test_self_tuning_moves_a_poor_rho(training):
    poor = krrjax.MBTR(terms=[2], rho2=0.3)
    tuned, fixed = (
        krrjax.KernelRidgeCV(descriptor=poor, rhos=rhos, learn_weights=False).fit(*training)
        for rhos in (None, {})
    )
    assert tuned.rho_["rho2"] < fixed.rho_["rho2"] == 0.3
    assert tuned.cv_mae_.min() < fixed.cv_mae_.min()


@pytest.mark.filterwarnings("ignore:Please use atoms.calc")
def test_a_dscribe_descriptor_fits_saves_and_must_be_global(training, sample, tmp_path):
    SOAP = pytest.importorskip("dscribe.descriptors").SOAP
    settings = {"species": [1, 6, 7, 8, 9], "r_cut": 4.0, "n_max": 2, "l_max": 1, "sigma": 0.4}
    soap = SOAP(**settings, average="inner")
    (molecules, y), queries = training, sample[200:210]
    model = clone(krrjax.KernelRidge(sigma=20.0, lam=1e-3, descriptor=soap)).fit(molecules, y)
    expected = krrjax.KernelRidge(sigma=20.0, lam=1e-3).fit(soap.create(molecules.to_ase()), y)
    expected = expected.predict(soap.create(queries.to_ase()))
    np.testing.assert_allclose(model.predict(queries), expected, atol=1e-8)
    model.save(tmp_path / "soap.krr")
    np.testing.assert_allclose(
        krrjax.load(tmp_path / "soap.krr").predict(queries), expected, atol=1e-8
    )
    with pytest.raises(ValueError, match="one vector for a molecule"):
        krrjax.KernelRidge(descriptor=SOAP(**settings)).fit(molecules, y)


def water(**info):
    return Atoms("OH2", [[0, 0, 0], [0.96, 0, 0], [-0.24, 0.93, 0]], info=info)


FAULTY = [
    (Atoms("OH2", [[0, 0, 0], [1, 0, 0], [1, 0, 0]]), "atoms 2 and 3 coincide"),
    (Atoms("OH", [[0, 0, 0], [np.nan, 0, 0]]), "atom 2 has a NaN or infinite coordinate"),
    (Atoms(), "it has 0 atoms"),
    (Atoms("H1002", np.arange(3006).reshape(-1, 3)), "it has 1,002 atoms"),
    (molecule("SH2"), "it has the element S, which training never saw"),
    (water(charge=2), r"it has charge \+2 with multiplicity 1, but training saw only charge 0"),
    (water(multiplicity=3), "it has charge 0 with multiplicity 3"),
    (Atoms("OH", [[0, 0, 0], [1, 0, 0]]), r"it has charge 0 with multiplicity 2 \(a radical\)"),
]


@pytest.mark.parametrize(("atoms", "reason"), FAULTY)
def test_a_faulty_molecule_is_named_or_keeps_its_place(model, atoms, reason):
    with pytest.raises(ValueError, match=f"molecule 2: {reason}"):
        model.predict([water(), atoms])
    found = model.predict_each([water(), atoms, water()])
    assert list(found.faults) == [1] and np.isnan(found.values[1])
    np.testing.assert_allclose(found.values[[0, 2]], model.predict([water()])[0], atol=1e-9)


def test_an_atomic_number_of_no_element_is_a_fault(model):
    unknown = krrjax.Molecules([8, 200], [[0, 0, 0], [1, 0, 0]], [2])
    assert "no chemical element" in model.predict_each(unknown).faults[0]


def test_bad_training_input_is_named(training):
    molecules, y = training
    boxed = water()
    boxed.cell, boxed.pbc = [9, 9, 9], True
    for X, labels, message in [
        (molecules, y[:-1], r"y has shape \(119,\), but X has 120 rows"),
        (
            molecules,
            np.where(np.arange(120) == 4, np.nan, y),
            r"NaN or infinite for molecule 5 \(gdb",
        ),
        (molecules[:0], [], "empty"),
        ([water(), boxed], [1, 2], "molecule 2 has a periodic cell"),
        ([[1.0], [np.inf]], [1, 2], "X has a NaN or infinite value in row 2"),
    ]:
        with pytest.raises(ValueError, match=message):
            krrjax.KernelRidge().fit(X, labels)
    for settings in ({"sigma": 0}, {"sigma": np.inf}, {"lam": -1}, {"descriptor": "mbtr"}):
        with pytest.raises(ValueError, match=f"{next(iter(settings))} must be"):
            krrjax.KernelRidge(**settings).fit(molecules, y)


def test_the_kind_of_geometry_must_match_training(model, sample):
    from krrjax.molecules.embedding import embed_smiles

    ethanol, _ = embed_smiles(["CCO", "OCC"])
    with pytest.raises(ValueError, match=r"trained on supplied geometries.*--embed"):
        model.predict(ethanol)
    few = sample[:20]
    embedded = krrjax.KernelRidge(sigma=2.0, embed=True).fit(few, few.properties["homo"])
    first, second = embedded.predict(ethanol)
    assert first == pytest.approx(second, abs=1e-9)
    assert embedded.predict([molecule("CH3CH2OH")])[0] == pytest.approx(first, abs=1e-9)


def test_atoms_state_charge_and_spin_under_the_names_that_files_use(model):
    methyl = molecule("CH3")
    methyl.set_initial_magnetic_moments([0, 0, 0, 0])
    for atoms, reason in [
        (water(Total_Charge=2), r"charge \+2"),
        (water(spin=3), "multiplicity 3"),
        (water(multiplicity=2), "10 electrons cannot have multiplicity 2"),
        (methyl, "a radical"),
    ]:
        with pytest.raises(ValueError, match=f"molecule 1: .*{reason}"):
            model.predict([atoms])


def test_the_default_width_suits_the_features(training):
    model = krrjax.KernelRidge(descriptor=krrjax.CoulombMatrix()).fit(*training)
    distances = pdist(krrjax.CoulombMatrix().fit_transform(training[0]), "cityblock")
    assert model.sigma_ == pytest.approx(np.median(distances))


@pytest.mark.filterwarnings("ignore:Please use atoms.calc")
def test_a_molecule_too_large_for_dscribe_keeps_its_place(training):
    matrix = pytest.importorskip("dscribe.descriptors").CoulombMatrix(29)
    model = krrjax.KernelRidge(descriptor=matrix).fit(*training)
    found = model.predict_each([molecule("C60"), water()])
    assert "n_atoms_max=29" in found.faults[0] and np.isfinite(found.values[1])
