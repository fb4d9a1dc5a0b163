"""Errors that hold for new molecules, and predictions that say when they are guesses."""

import warnings
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from ase.build import molecule
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline

import krrjax
from krrjax.molecules.embedding import reembed
from krrjax.molecules.labels import LEVEL_KEY


def quick(**settings):
    return krrjax.KernelRidge(sigma=2.0, lam=1e-3, **settings)


@pytest.fixture(scope="module")
def model(sample):
    return quick().fit(sample[:400], sample[:400].properties["homo"])


def shaken_copies(molecules, copies):
    repeated = molecules[np.tile(np.arange(len(molecules)), copies)]
    moves = np.random.default_rng(0).normal(0, 0.01, repeated.positions.shape)
    return replace(repeated, positions=repeated.positions + moves)


def test_near_copies_flatter_neither_the_error_nor_the_intervals(sample):
    training, test = shaken_copies(sample[:50], 4), shaken_copies(sample[1000:1600], 1)
    model = krrjax.KernelRidgeCV().fit(training, training.properties["homo"])
    values, low, high, _ = model.predict_each(test)
    truth, known = test.properties["homo"], np.isfinite(values)
    assert abs(np.nanmean(abs(values - truth)) - model.held_out_mae_) < 2.5 * model.held_out_mae_se_
    assert ((low <= truth) & (truth <= high))[known].mean() > 0.8
    singly = quick(new_conformers=True).fit(training, training.properties["homo"])
    assert singly.held_out_mae_ < model.held_out_mae_ / 3


@pytest.mark.parametrize("count", [1, 6])
def test_conformers_of_a_few_molecules_are_learned_and_others_are_guesses(sample, count):
    training = shaken_copies(sample[:count], 120 // count)
    # One frame of a trajectory has a bond so long that its graph differs.
    training.positions[training.sizes[0] - 1] += 0.25
    y = training.positions[training.offsets[:-1], 0]
    with pytest.warns(UserWarning, match="conformers of only a few molecules"):
        model = krrjax.KernelRidgeCV().fit(training, y)
    assert "ok" not in set(model.predict_table(sample[10:40])["status"])


def test_the_standard_error_is_that_of_a_mean():
    X = np.random.default_rng(0).normal(size=(900, 2))
    y = np.random.default_rng(1).normal(size=900)
    model = krrjax.KernelRidge(lam=1e9).fit(X, y)
    assert model.held_out_mae_se_[0] == pytest.approx(abs(y - y.mean()).std(ddof=1) / 30, rel=1e-3)


@pytest.mark.parametrize("name", ["CH4", "N2", "HF", "C60"])
def test_a_molecule_unlike_the_training_set_keeps_its_numbers_and_is_not_ok(model, name):
    (row,) = model.predict_table([molecule(name)]).itertuples()
    assert row.status.startswith("extrapolation: it has") and row.low < row.prediction < row.high
    with pytest.warns(krrjax.ExtrapolationWarning, match="1 of 1 predictions"):
        assert model.predict([molecule(name)])[0] == row.prediction


def test_few_molecules_like_the_training_set_are_flagged(model, sample):
    statuses = model.predict_table(sample[2000:4000])["status"]
    assert 0 < statuses.str.startswith("extrapolation").mean() <= 0.03


def test_force_field_geometries_in_a_file_are_not_ok_for_a_model_of_dft_ones(model, sample):
    made, faults = reembed(sample[500:700])
    disguised = replace(made[np.delete(np.arange(200), list(faults))], geometry="supplied")
    statuses = model.predict_table(disguised)["status"]
    assert "ok" not in set(statuses) and statuses.str.contains("bond lengths").mean() > 0.9


def test_a_gap_model_of_small_molecules_does_not_vouch_for_fused_aromatics(sample):
    model = quick(embed=True).fit(sample[:60], sample[:60].properties["gap"])
    table = model.predict_table(["c1ccc2ccccc2c1", "c1ccc2cc3ccccc3cc2c1"])
    assert table["status"].str.startswith("extrapolation").all()


def test_an_interval_grows_with_the_distance_from_the_training_rows():
    X = np.random.default_rng(0).normal(size=(300, 3))
    model = krrjax.KernelRidge(sigma=3.0).fit(X, np.sin(X[:, 0]))
    table = model.predict_table(np.outer([0, 8, 16, 32], [1, 0, 0]))
    assert (np.diff(table["high"] - table["low"]) > 0).all()
    assert list(table["status"] == "ok") == [True, False, False, False]


def test_a_gap_at_or_under_zero_is_never_ok(sample):
    molecules = sample[:200]
    molecules.properties["gap"] -= np.quantile(molecules.properties["gap"], 0.05)
    molecules.properties["homo"] -= np.quantile(molecules.properties["homo"], 0.95)
    molecules.properties["gap change"] = np.linspace(-1, 1, 200)
    molecules.properties["lumo"] = np.zeros(200)
    gap, homo, lumo = (
        quick().fit(molecules, molecules.properties[it]) for it in ("gap", "homo", "lumo")
    )
    table = gap.predict_table(molecules)
    np.testing.assert_array_equal(table["status"].str.contains("zero"), table["prediction"] <= 0)
    bundle = krrjax.ModelBundle([homo, lumo])
    table = bundle.predict_table(molecules)
    np.testing.assert_array_equal(
        table["status"].str.contains("zero"), table["homo_prediction"] >= 0
    )
    assert bundle["LUMO"] is lumo and table["status"].str.contains("zero").any()
    change = quick().fit(molecules, molecules.properties["gap change"])
    assert set(change.predict_table(molecules)["status"]) == {"ok"}


@pytest.mark.parametrize("label", [0, -999])
@pytest.mark.parametrize("count", [200, 2500], ids=["all held out", "some held out"])
def test_a_wild_label_is_named_with_its_residual(sample, label, count):
    molecules, model = sample[:count], quick(descriptor=krrjax.MBTR(terms=[2]))
    y = molecules.properties["homo"].copy()
    with warnings.catch_warnings(action="error", category=krrjax.OutlierWarning):
        never_held_out = model.fit(molecules, y).calibration_.weights[:, 0] == 0
    row = int(never_held_out.argmax())
    y[row] = label
    with pytest.warns(krrjax.OutlierWarning, match=f"molecule {row + 1} .* label {label} and"):
        named, _, residual = model.fit(molecules, y).outliers_[0]
    assert named == row and residual == pytest.approx(label + 6.5, rel=0.3)


def test_geometries_built_in_python_are_checked_as_files_are(model, sample):
    in_bohr = replace(sample[:20], positions=sample[:20].positions * 1.8897)
    assert model.predict_table(in_bohr)["status"].str.match("refused: .* Bohr").all()
    with pytest.raises(ValueError, match=r"molecule 1 .* Bohr"):
        quick().fit(in_bohr, in_bohr.sizes)


def test_the_level_of_theory_is_kept_and_a_mixture_is_refused(sample, tmp_path):
    molecules = sample[:20]
    molecules.properties[LEVEL_KEY] = np.array(["B3LYP/6-31G"] * 20, object)
    quick().fit(molecules, molecules.sizes).save(tmp_path / "m.krr")
    assert krrjax.load(tmp_path / "m.krr").domain_.level == "B3LYP/6-31G"
    molecules.properties[LEVEL_KEY][3] = "PBE/def2-SVP"
    with pytest.raises(ValueError, match="2 levels of theory"):
        quick().fit(molecules, molecules.sizes)


def test_smiles_and_frames_work_in_scikit_learn():
    smiles = [f"{'C' * length}{end}" for length in range(1, 7) for end in ("O", "N")]
    y, model = np.arange(12.0), quick(descriptor=krrjax.MBTR(species=["H", "C", "N", "O"]))
    expected = cross_val_score(model, smiles, y, cv=2)
    piped = make_pipeline(model.descriptor, quick())
    np.testing.assert_allclose(
        cross_val_score(piped, pd.DataFrame({"smiles": smiles}), y, cv=2), expected
    )
