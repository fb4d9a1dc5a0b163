import itertools
import json
from dataclasses import replace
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
from krrjax.engine.runtime import float64
from krrjax.models.orbital.readout import Readout, of_sides
from krrjax.models.training import Targets
from krrjax.molecules.connectivity import graph_numbers
from krrjax.orbitals import xtb as xtb_module
from krrjax.orbitals.blocks import blocks_of
from krrjax.orbitals.single_point import Orbitals
from krrjax.studies.points import Study
from krrjax.tuning.problem import unseen_rows

DATA = Path(__file__).parent / "data"
ALL = ["homo", "lumo", "gap"]


def xtb_values(molecules, orbital):
    found = [Orbitals.unpacked(record) for _, record in xtb_module.xtb_records(molecules, {})]
    return of_sides(orbital, np.array([it.energies[it.filled - 1 :][:2] for it in found], float))


def line_error(training, test, orbital):
    """The error of a straight line through xTB's own value."""
    line = np.polyfit(xtb_values(training, orbital), training.properties[orbital], 1)
    return np.abs(np.polyval(line, xtb_values(test, orbital)) - test.properties[orbital]).mean()


def test_it_beats_the_xtb_line_threefold_and_its_intervals_hold(joint, sample, queries, table):
    reference = table(queries)
    values, low, high, faults = joint.predict_each(queries, coverage=0.8)
    assert not faults
    lines = [line_error(sample[:150], queries, name) for name in ALL]
    assert (np.abs(values - reference).mean(axis=0) < np.array(lines) / 3).all()
    assert 0.65 < ((low < reference) & (reference < high)).mean() < 0.95
    assert (joint.target_names_, joint.target_units_) == (ALL, ["eV"] * 3)


def test_the_gap_is_exactly_lumo_less_homo_with_an_interval_of_its_own(joint, queries):
    values, low, high, _ = joint.predict_each(queries)
    np.testing.assert_allclose(values[:, 2], values[:, 1] - values[:, 0], atol=1e-12)
    widths = (high - low).mean(axis=0)
    assert widths[0] < widths[2] != widths[0] + widths[1]
    np.testing.assert_array_equal(krrjax.ModelBundle([joint])["gap"].predict(queries), values[:, 2])


def test_a_gap_alone_is_learned(sample, queries, xtb):
    training = sample[:150]
    gap = OrbitalModel("gap").fit(training, training.properties["gap"])
    error = np.abs(gap.predict(queries) - queries.properties["gap"]).mean()
    assert error < 0.4 * line_error(training, queries, "gap")


def test_any_unit_and_sign_and_missing_labels_that_the_others_imply(joint, sample, queries, table):
    # An ionisation energy in Hartree, an electron affinity in kJ/mol, and a gap in eV.
    factors = np.array([-1 / 27.211386, -96.485332, 1])
    labels = table(sample[:150]) * factors
    labels[:40, 0] = labels[40:80, 1] = labels[80:120, 2] = np.nan
    other = clone(joint).fit(sample[:150].bare(), labels)
    assert np.abs(other.predict(queries) / factors - joint.predict(queries)).mean() < 0.015


@pytest.mark.parametrize("size", [1, 1 / 27.211386, 96.485332], ids=["eV", "Hartree", "kJ/mol"])
def test_five_labels_show_their_unit(xtb, sample, table, size):
    sides = np.column_stack([xtb_values(sample[:40], name) for name in ALL[:2]])
    for seed in range(100):
        rows = np.random.default_rng(seed).permutation(40)[:5]
        targets = Targets(size * table(sample[rows])[:, :2], False, [None] * 2, [None] * 2)
        matrix = Readout.of(ALL[:2], targets, sides[rows]).matrix
        np.testing.assert_allclose(matrix, size * np.eye(2), rtol=1e-6)


def test_a_target_with_no_held_out_labels_leaves_the_others_their_intervals(xtb, sample, table):
    labels = table(sample[:38])
    labels[::2, 1:] = labels[1::2, ::2] = np.nan
    fitted = OrbitalModel(ALL).fit(sample[:38], labels)
    with pytest.warns(UserWarning, match="Target 3 has too few"):
        low, _ = fitted.predict_interval(sample[:2], 0.5)
    assert np.isfinite(low).tolist() == [[True, True, False]] * 2
    assert len(fitted.only(0).update(sample[38:40], labels[[0, 2], 0]).molecules_) == 21


def test_a_molecule_with_one_label_still_teaches(xtb, sample, queries, table):
    labels = table(sample[:150])
    labels[30:90, 1:] = labels[90:, :2] = np.nan
    errors = [
        np.abs(
            OrbitalModel(ALL, species="HCNOF").fit(sample[:count], labels[:count]).predict(queries)
            - table(queries)
        )
        for count in (30, 150)
    ]
    assert (errors[1].mean(axis=0) < 0.85 * errors[0].mean(axis=0)).all()


def test_a_gap_that_is_another_quantity_is_learned_apart(sample, table, xtb):
    labels = table(sample[:20]) * [1, 1, 0.8]
    with pytest.warns(UserWarning, match="not LUMO − HOMO"):
        fitted = OrbitalModel(ALL).fit(sample[:20], labels)
    assert np.abs(fitted.predict(sample[:20]) - labels).mean() < 0.2


def test_wild_labels_are_named_and_spoil_nothing(model, sample, queries):
    labels = sample[:150].properties["homo"].copy()
    labels[[3, 50, 77, 120]] = -999, 0, labels[77] / 27.2, labels[120] - 2
    with pytest.warns(krrjax.OutlierWarning, match="molecule 4 "):
        spoiled = clone(model).fit(sample[:150], labels)
    errors = [np.abs(it.predict(queries) - queries.properties["homo"]) for it in (spoiled, model)]
    assert errors[0].mean() < 1.25 * errors[1].mean()


def test_labels_that_set_the_intervals_tune_nothing(model, sample):
    training = sample[:150]
    unseen = unseen_rows(graph_numbers(training), 5)
    labels = training.properties["homo"].copy()
    labels[unseen] += np.random.default_rng(0).normal(size=len(unseen))
    spoiled = clone(model).fit(replace(training, properties={"homo": labels}), labels)
    assert (spoiled.sigma_, spoiled.lam_) == pytest.approx((model.sigma_, model.lam_), rel=1e-3)
    assert len(spoiled.calibration_.scores[0]) == len(unseen)
    assert spoiled.held_out_mae_ > 0.5


def cubane():
    corners = np.array(list(itertools.product([-1, 1], repeat=3)))
    return Atoms("C8H8", np.vstack([0.783 * corners, 1.413 * corners]))


@pytest.mark.parametrize(
    ("moved", "start", "end"),
    [("hydrogen", 1.0, 1.2), ("half", 1.7, 2.35)],
    ids=["degenerate levels cross", "a bond fades"],
)
def test_predictions_are_continuous_in_the_coordinates(joint, built, moved, start, end):
    def at(distance):
        atoms = built("CH4" if moved == "hydrogen" else "C2H6")
        others = [1] if moved == "hydrogen" else [1, 5, 6, 7]
        atoms.set_distance(0, 1, distance, fix=0, indices=others)
        return atoms

    molecules = Molecules.from_ase([at(it) for it in np.linspace(start, end, 200)])
    energies = np.empty((200, 2))
    with float64():
        for block in blocks_of(molecules, {}):
            for side, head in enumerate(joint.fitted_.heads):
                energies[block.rows, side] = head.correction.outcome(block).energies
    # A jump would stand out among the second differences.
    assert np.ptp(energies, axis=0).min() > 0.05
    assert np.abs(np.diff(energies, 2, axis=0)).max() < 4e-3


@settings(max_examples=3)
@given(seed=st.integers(0, 2**32 - 1))
def test_degenerate_orbitals_in_any_orientation_and_atom_order(joint, built, seed):
    random = np.random.default_rng(seed)
    frames = [built(name) for name in ("C6H6", "CH4", "C2H2", "C60")] + [cubane()]
    turned = [atoms[random.permutation(len(atoms))] for atoms in frames]
    for atoms in turned:
        atoms.positions = Rotation.random(None, random).apply(atoms.positions) + random.normal(
            size=3
        )
    values = joint.predict(frames + turned)
    np.testing.assert_allclose(values[5:], values[:5], atol=1e-3)


def test_faulty_molecules_get_reasons_and_the_rest_their_values(model, built):
    coincident = Atoms("H2", np.zeros((2, 3)))
    frames = [built("CH3"), built("C6H6"), built("O2"), coincident, built("SH2"), built("H2O")]
    values, _, _, faults = model.predict_each(frames)
    reasons = {0: "open shell", 2: "open shell", 3: "coincide", 4: "element S"}
    assert faults.keys() == reasons.keys()
    assert all(reason in faults[row] for row, reason in reasons.items())
    assert np.isnan(values[list(reasons)]).all()
    np.testing.assert_allclose(values[[1, 5]], model.predict([frames[1], frames[5]]), atol=1e-5)
    assert np.isnan(model.predict_each(frames[:1]).values).all()
    with pytest.raises(ValueError, match=r"molecule 1 \(CH3\): it is an open shell"):
        model.predict(frames)


def test_a_study_accepts_an_element_that_training_lacks(model, sample, queries, built, tmp_path):
    molecules = Molecules.concatenate([sample[:150], Molecules.from_ase([built("SH2")])])
    study = Study(molecules, np.append(sample[:150].properties["homo"], -7.0))
    study.fit(OrbitalModel(), np.arange(150)).save(tmp_path / "wide.krr")
    wide = krrjax.load(tmp_path / "wide.krr")
    (row,) = wide.predict_table([built("SH2")]).itertuples()
    # B3LYP has about −7.2 eV.
    assert -8.2 < row.prediction < -6.2
    assert row.status == "extrapolation: it has the element S, which training lacks"
    np.testing.assert_allclose(wide.predict(queries), model.predict(queries), atol=2e-3)


@pytest.mark.usefixtures("xtb")
def test_cation_complexes_are_learned_with_their_charge():
    def complex_at(distance, **info):
        places = [[0, 0, -distance], [0, 0, 0], [0.78, 0, 0.6], [-0.78, 0, 0.6]]
        return Atoms("CaOH2", places, info=info)

    def energies(frames):
        return 1.2 * xtb_values(Molecules.from_ase(frames), "homo") + 1

    frames = [complex_at(r, charge=charge) for r in np.linspace(2.1, 2.8, 12) for charge in (0, 2)]
    model = OrbitalModel().fit(frames, energies(frames))
    queries = [complex_at(2.33, charge=0), complex_at(2.33, charge=2)]
    np.testing.assert_allclose(model.predict(queries), energies(queries), atol=0.05)
    assert "no stated charge" in model.predict_each([complex_at(2.33)], None).faults[0]


@pytest.mark.parametrize(
    ("settings", "columns", "message"),
    [
        ({"orbital": "somo"}, 1, "orbital must be 'homo', 'lumo' or 'gap', not 'somo'"),
        ({}, 2, "y has 2 columns, but orbital='homo'"),
        ({"orbital": ["gap", "gap"]}, 2, "names one twice"),
        ({"prior": "mine"}, 1, "prior must be 'ready' or one fitted"),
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


def test_a_d_block_complex_is_learned_and_turns_freely(xtb):
    def complex_at(distance):
        arms = np.array([[1, 1, 1], [1, -1, -1], [-1, 1, -1], [-1, -1, 1]]) / 3**0.5
        places = [[0, 0, 0], *(distance * arms), *((distance + 1.14) * arms)]
        return Atoms("NiC4O4", places, info={"charge": 0})

    frames = [complex_at(it) for it in np.linspace(1.75, 1.95, 13)]
    labels = xtb_values(Molecules.from_ase(frames), "homo") + 3 * np.linspace(1.75, 1.95, 13) ** 2
    with pytest.warns(UserWarning, match="conformers"):
        fitted = OrbitalModel().fit(frames[:6] + frames[7:], np.delete(labels, 6))
    turned = frames[6][::-1]
    turned.rotate(50, (1, 2, 3))
    values = fitted.predict([frames[6], turned])
    assert values[0] == pytest.approx(labels[6], abs=0.03)
    assert values[1] == pytest.approx(values[0], abs=1e-3)


def test_a_saved_model_loads_without_xtb(model, queries, tmp_path, monkeypatch):
    model.save(tmp_path / "homo.krr")
    with monkeypatch.context() as patch:
        patch.setenv("KRRJAX_CACHE", str(tmp_path))
        patch.setattr(xtb_module, "xtb_installed", lambda: False)
        loaded = krrjax.load(tmp_path / "homo.krr")
    assert loaded.get_params() == model.get_params()
    np.testing.assert_allclose(loaded.predict_interval(queries), model.predict_interval(queries))


def test_a_file_of_the_first_release_opens_and_predicts_as_it_did(built, tmp_path):
    krrjax.load(DATA / "format-1.krr").save(tmp_path / "again.krr")
    model = krrjax.load(tmp_path / "again.krr")
    assert model.orbital == "gap"
    pytest.importorskip("tblite")
    expected = json.loads((DATA / "format-1.json").read_text())
    found = model.predict_each([built(name) for name in expected], coverage=0.8)
    np.testing.assert_allclose(np.transpose(found[:3]), list(expected.values()), atol=2e-3)
