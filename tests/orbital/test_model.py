import json
from pathlib import Path

import numpy as np
import pytest
from ase import Atoms
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation
from sklearn.base import clone

import krrjax
from krrjax import Molecules, OrbitalModel
from krrjax.molecules.connectivity import graph_numbers
from krrjax.orbitals import xtb as xtb_module
from krrjax.orbitals.xtb import frontier_levels
from krrjax.studies.points import Study
from krrjax.tuning.problem import unseen_rows

DATA = Path(__file__).parent / "data"


def line_error(training, test, orbital):
    """The error of a straight line through xTB's own value."""

    def energies(molecules):
        found = frontier_levels(molecules, ["homo"])[0].values()
        return [homo.gap if orbital == "gap" else homo.energies[0] for (homo,) in found]

    line = np.polyfit(energies(training), training.properties[orbital], 1)
    return np.abs(np.polyval(line, energies(test)) - test.properties[orbital]).mean()


@pytest.fixture(scope="module")
def queries(sample, model):
    later = sample[150:270]
    return later[[set(one.numbers) <= set(model.descriptor_.species_) for one in later]]


def test_it_halves_the_error_of_the_xtb_line_and_its_intervals_hold(model, sample, queries):
    reference = queries.properties["homo"]
    values, low, high, faults = model.predict_each(queries, coverage=0.8)
    assert not faults
    assert np.abs(values - reference).mean() < 0.5 * line_error(sample[:150], queries, "homo")
    assert 0.65 < ((low < reference) & (reference < high)).mean() < 0.95
    assert (model.target_names_, model.target_units_) == (["homo"], ["eV"])


def test_the_gap_uses_both_sides(model, sample, queries):
    training = sample[:150]
    gap = OrbitalModel("gap").fit(training, training.properties["gap"])
    error = np.abs(gap.predict(queries) - queries.properties["gap"]).mean()
    assert error < 0.6 * line_error(training, queries, "gap")


def test_unit_and_sign_of_the_labels_do_not_matter(model, sample, queries):
    training = sample[:150]
    hartree = clone(model).fit(training, -training.properties["homo"] / 27.2)
    np.testing.assert_allclose(-27.2 * hartree.predict(queries), model.predict(queries), atol=2e-3)


def test_labels_that_set_the_intervals_have_no_part_in_what_is_learned(model, sample):
    training = sample[:150]
    unseen = unseen_rows(graph_numbers(training))
    labels = training.properties["homo"].copy()
    labels[unseen] += np.random.default_rng(0).normal(size=len(unseen))
    spoiled = clone(model).fit(training, labels)
    np.testing.assert_allclose(spoiled.corrections_, model.corrections_)
    assert spoiled.descriptor_.weights == pytest.approx(model.descriptor_.weights)
    assert len(spoiled.calibration_.scores) == len(unseen)
    assert spoiled.held_out_mae_ > 0.5


@settings(max_examples=8)
@given(seed=st.integers(0, 2**32 - 1))
def test_degenerate_orbitals_in_any_orientation_and_atom_order(model, built, seed):
    random = np.random.default_rng(seed)
    frames = [built(name) for name in ("C6H6", "CH4", "C2H2", "C3H6_D3h")]
    turned = [atoms[random.permutation(len(atoms))] for atoms in frames]
    for atoms in turned:
        atoms.positions = Rotation.random(None, random).apply(atoms.positions) + random.normal(
            size=3
        )
    values = model.predict(frames + turned)
    np.testing.assert_allclose(values[4:], values[:4], atol=1e-4)


def test_faulty_molecules_get_reasons_and_the_rest_their_values(model, built):
    coincident = Atoms("H2", np.zeros((2, 3)))
    frames = [built("CH3"), built("C6H6"), built("O2"), coincident, built("SH2"), built("H2O")]
    values, _, _, faults = model.predict_each(frames)
    reasons = {0: "open shell", 2: "open shell", 3: "coincide", 4: "element S"}
    assert faults.keys() == reasons.keys()
    assert all(reason in faults[row] for row, reason in reasons.items())
    assert np.isnan(values[list(reasons)]).all()
    np.testing.assert_allclose(values[[1, 5]], model.predict([frames[1], frames[5]]), atol=1e-9)
    assert np.isnan(model.predict_each(frames[:1]).values).all()
    with pytest.raises(ValueError, match=r"molecule 1 \(CH3\): it is an open shell"):
        model.predict(frames)


def test_a_study_accepts_an_element_that_training_lacks(model, sample, queries, built, tmp_path):
    molecules = Molecules.concatenate([sample[:150], Molecules.from_ase([built("SH2")])])
    study = Study(molecules, np.append(sample[:150].properties["homo"], -7.0))
    study.fit(OrbitalModel(), np.arange(150)).save(tmp_path / "wide.krr")
    wide = krrjax.load(tmp_path / "wide.krr")
    assert -9 < wide.predict([built("SH2")])[0] < -5
    np.testing.assert_allclose(wide.predict(queries), model.predict(queries), atol=2e-3)


@pytest.mark.usefixtures("xtb")
def test_cation_complexes_are_learned_with_their_charge():
    def complex_at(distance, **info):
        places = [[0, 0, -distance], [0, 0, 0], [0.78, 0, 0.6], [-0.78, 0, 0.6]]
        return Atoms("CaOH2", places, info=info)

    def energies(frames):
        found = frontier_levels(Molecules.from_ase(frames), ["homo"])[0]
        return np.array([1.2 * homo.energies[0] + 1 for (homo,) in found.values()])

    frames = [complex_at(r, charge=charge) for r in np.linspace(2.1, 2.8, 12) for charge in (0, 2)]
    model = OrbitalModel().fit(frames, energies(frames))
    queries = [complex_at(2.33, charge=0), complex_at(2.33, charge=2)]
    np.testing.assert_allclose(model.predict(queries), energies(queries), atol=0.05)
    assert "no stated charge" in model.predict_each([complex_at(2.33)], None).faults[0]


@pytest.mark.parametrize(
    ("settings", "columns", "message"),
    [
        ({"orbital": "somo"}, 1, "orbital must be 'homo', 'lumo' or 'gap', not 'somo'"),
        ({}, 2, "y has 2 columns, but an orbital model learns one"),
        ({"cv": 1}, 1, "cv must be 2 or more folds"),
        ({"solver": "lu"}, 1, "solver must be"),
        ({"species": ["Xx"]}, 1, "species must be element symbols"),
        ({"species": ["H"]}, 1, "species lacks C, N"),
    ],
)
def test_wrong_settings_are_refused_before_xtb(sample, monkeypatch, settings, columns, message):
    monkeypatch.setattr(xtb_module, "xtb_installed", lambda: False)
    with pytest.raises(ValueError, match=message):
        OrbitalModel(**settings).fit(sample[-20:], np.ones((20, columns)))


def test_training_names_the_molecule_that_it_cannot_use(sample, built):
    with pytest.raises(ValueError, match=r"molecule 7 \(CH3\): it is an open shell"):
        OrbitalModel().fit([*sample[:6].to_ase(), built("CH3")], np.arange(7))
    with pytest.raises(ValueError, match="Expected Molecules"):
        OrbitalModel().fit(np.eye(7), np.arange(7))


@pytest.mark.parametrize("key", [slice(3, 9, 2), [8, 2, 2], -1, np.arange(150) % 50 == 1, []])
def test_orbitals_follow_subsets(model, key):
    everything, subset = model.molecules_, model.molecules_[key]
    rows = np.atleast_1d(np.arange(150)[key])
    shares = np.split(everything.shares, everything.offsets[1:-1])
    np.testing.assert_array_equal(
        subset.shares.ravel(), [x for row in rows for x in shares[row].flat]
    )
    np.testing.assert_array_equal(subset.summaries, everything.summaries[rows])
    np.testing.assert_array_equal(subset.estimates, everything.estimates[rows])


def test_a_saved_model_loads_without_xtb(model, queries, tmp_path, monkeypatch):
    model.save(tmp_path / "homo.krr")
    with monkeypatch.context() as patch:
        patch.setenv("KRRJAX_CACHE", str(tmp_path))
        patch.setattr(xtb_module, "xtb_installed", lambda: False)
        loaded = krrjax.load(tmp_path / "homo.krr")
    assert loaded.get_params() == model.get_params()
    np.testing.assert_allclose(loaded.predict_interval(queries), model.predict_interval(queries))


def test_a_file_of_the_first_release_opens_and_predicts_as_it_did(built):
    model = krrjax.load(DATA / "format-1.krr")
    assert model.orbital == "gap"
    pytest.importorskip("tblite")
    expected = json.loads((DATA / "format-1.json").read_text())
    found = model.predict_each([built(name) for name in expected], coverage=0.8)
    np.testing.assert_allclose(np.transpose(found[:3]), list(expected.values()), atol=2e-3)
