import errno
import re
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import krrjax
from krrjax.cli.recipe import orbital_of
from krrjax.models.bundle import ModelBundle
from krrjax.molecules.writing import write_xyz


def printed_error(outcome):
    return float(re.search(r"held-out MAE (\S+)", outcome.out)[1])


def test_the_model_is_the_one_that_python_fits(succeed, sample):
    outcome = succeed("train train.xyz -t homo QUICK -o new.krr")
    own = krrjax.KernelRidgeCV(
        sigmas=[1000, 4000], lams=[1e-6, 1e-3], descriptor=krrjax.CoulombMatrix()
    ).fit(sample[:150], sample.properties["homo"][:150])
    saved = krrjax.load("new.krr")
    np.testing.assert_allclose(saved.predict(sample[150:250]), own.predict(sample[150:250]))
    assert (saved.target_names_, saved.target_units_) == (["homo"], ["eV"])
    assert printed_error(outcome) == pytest.approx(own.held_out_mae_[0], abs=5e-4)


def test_a_target_in_large_units_does_not_choose_the_settings_of_another(succeed, sample):
    molecules = sample[:150]
    molecules.properties["noise"] = np.random.default_rng(0).normal(0, 1e6, 150)
    write_xyz("noisy.xyz", molecules)
    options = "--model coulomb --sigmas 1000,4000 --lams 1e-6,1000"
    succeed(f"train noisy.xyz -t noise -t homo {options} -o two.krr")
    bundle = krrjax.load("two.krr")
    assert [model.lam_ for model in bundle.models] == [1000, 1e-6]
    assert (bundle.target_names_, bundle.target_units_) == (["noise", "homo"], [None, "eV"])


@pytest.mark.parametrize(
    ("shake", "option"),
    [(0, "--new-conformers"), (0.01, ""), (0.003, "--new-conformers --group-by index")],
)
def test_copies_and_grouped_conformers_do_not_flatter_the_error(succeed, sample, shake, option):
    twice = sample[np.tile(np.arange(75), 2)]
    twice.positions += np.random.default_rng(0).normal(0, shake, twice.positions.shape)
    write_xyz("twice.xyz", twice)
    honest = printed_error(succeed(f"train twice.xyz -t homo QUICK {option} -o m.krr"))
    unseen = krrjax.load("m.krr").predict_each(sample[150:250])
    truth = np.nanmean(np.abs(unseen.values - sample.properties["homo"][150:250]))
    assert honest == pytest.approx(truth, rel=0.35)
    if shake:
        singly = succeed("train twice.xyz -t homo QUICK --new-conformers -o m.krr")
        assert printed_error(singly) < honest / 2


def test_noise_is_called_no_better_than_the_mean_and_a_wild_label_is_named(succeed, sample):
    molecules = sample[:150]
    molecules.properties["noise"] = np.random.default_rng(0).normal(size=150)
    molecules.properties["homo"][6] = -999
    write_xyz("spoiled.xyz", molecules)
    outcome = succeed("train spoiled.xyz -t noise QUICK -o m.krr")
    assert "no better than guessing the mean" in outcome.out and " ± " in outcome.out
    assert "no better" not in succeed("train train.xyz -t gap -o m.krr").out
    named = f"molecule 7 ({molecules.names[6]}) has the label -999 and a held-out residual of -992"
    with pytest.warns(krrjax.OutlierWarning, match=re.escape(named)):
        succeed("train spoiled.xyz -t homo QUICK -o m.krr")


def test_labels_and_their_unit_come_from_a_table(succeed, sample):
    write_xyz("bare.xyz", replace(sample[:150], properties={}))
    rows = zip(sample.names[:150], sample.properties["homo"], strict=False)
    lines = [f"{name};{value}".replace(".", ",") for name, value in rows]
    Path("e.csv").write_text("\n".join(["Name;Energy", *reversed(lines)]))
    succeed("train bare.xyz --labels e.csv --unit Ry -t energy QUICK -o m.krr")
    model = krrjax.load("m.krr")
    assert (model.target_names_, model.target_units_) == (["Energy"], ["Ry"])
    np.testing.assert_allclose(model.dual_coef_, krrjax.load("homo.krr").dual_coef_)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("train.xyz -t hommo -o m.krr", "Did you mean 'homo'?"),
        ("train.xyz -t homo -t HOMO -o m.krr", "same label twice"),
        ("train.xyz -t homo -o absent/m.krr", "does not exist"),
        ("train.xyz -t homo -o train.xyz", "also an input"),
        ("train.xyz -t homo -o test.xyz", "exists and is not a model"),
        ("absent.xyz -t homo -o m.krr", "absent.xyz"),
        ("label-missing.xyz -t homo -o homo.krr", "molecule 2"),
        ("energy-key.xyz -t homo -o m.krr", "at least 5 molecules, and the file has 2"),
        ("train.xyz -t homo --group-by family -o m.krr", "no property 'family'"),
        ("train.xyz -t homo --sigmas 1,big -o m.krr", "--sigmas takes numbers above 0"),
        ("train.xyz -t homo --lams -1 -o m.krr", "--lams takes numbers of 0 or more"),
        ("train.xyz -t homo --model coulomb --rho2 0.1 -o m.krr", "belong to MBTR"),
        ("train.xyz -t homo --model orbital --lams 1 -o m.krr", "tunes itself"),
        ("train.xyz -t index --model orbital -o m.krr", "Give --orbital"),
        ("train.xyz -t homo --orbital homo -o m.krr", "goes with --model orbital"),
        ("train.xyz -t homo --kernel cubic -o m.krr", "'laplacian'"),
        ("train.xyz -t homo", "Missing option '--output'"),
    ],
)
def test_faults_are_found_before_training(refuse, arguments, message):
    assert message in refuse(f"train {arguments}")


def test_a_missing_label_is_found_before_any_smiles_is_embedded(refuse, monkeypatch):
    monkeypatch.delattr("krrjax.molecules.formats.assembly.embed_smiles")
    Path("set.csv").write_text("smiles,homo\nCCO,-7.1\nCCN,\n")
    assert "molecule 2 (CCN): its homo is missing" in refuse("train set.csv -t homo -o m.krr")


@pytest.mark.parametrize("failing", ["second fit", "save"])
def test_a_late_failure_keeps_finished_models_and_the_earlier_file(command, monkeypatch, failing):
    fit = krrjax.KernelRidgeCV.fit

    def fit_homo_only(model, molecules, *arguments, **options):
        if "lumo" in molecules.properties:
            raise MemoryError("Out of memory.")
        return fit(model, molecules, *arguments, **options)

    def replace_on_a_full_disk(scratch, target):
        if Path(target).name == "homo.krr":
            raise OSError(errno.ENOSPC, "No space left on device")
        return scratch.rename(target)

    if failing == "save":
        monkeypatch.setattr(Path, "replace", replace_on_a_full_disk)
    else:
        monkeypatch.setattr(krrjax.KernelRidgeCV, "fit", fit_homo_only)
    monkeypatch.setattr(tempfile, "tempdir", str(Path.cwd()))
    earlier = Path("homo.krr").read_bytes()
    code, _, err = command("train train.xyz -t homo -t lumo QUICK -o homo.krr")
    assert (code, Path("homo.krr").read_bytes()) == (1, earlier)
    kept = krrjax.load(re.search(r"Kept .* in (\S+)", err)[1])
    assert kept.target_names_ == (["homo", "lumo"] if failing == "save" else ["homo"])


def test_too_few_rows_for_intervals_still_give_a_model_and_predictions(succeed, sample):
    write_xyz("few.xyz", sample[:6])
    assert "no intervals" in succeed("train few.xyz -t homo QUICK -o m.krr").err
    outcome = succeed("predict m.krr few.xyz")
    assert {(row["low"], row["high"], row["status"]) for row in outcome.rows} == {("", "", "ok")}
    values = [float(row["prediction"]) for row in outcome.rows]
    np.testing.assert_allclose(values, krrjax.load("m.krr").predict(sample[:6]))
    assert "Coverage" not in succeed("evaluate m.krr few.xyz").out
    assert len(succeed("screen m.krr few.xyz --lowest 2").rows) == 2


@pytest.mark.parametrize(
    ("name", "orbital"),
    [
        ("homo_gw_eV", "homo"),
        ("E(LUMO)", "lumo"),
        ("eHOMO", "homo"),
        ("homo_pbe0", "homo"),
        ("HOMO-LUMO gap", "gap"),
        ("bandgap", "gap"),
    ],
)
def test_the_orbital_is_read_from_a_clear_name(name, orbital):
    assert orbital_of(name) == orbital


@pytest.mark.parametrize("name", ["HOMO-1", "lumo+2", "homo_lumo", "homologue", "triplet_gap"])
def test_an_unclear_name_needs_the_option(name):
    with pytest.raises(ValueError, match="Give --orbital"):
        orbital_of(name)


def test_a_bundle_gives_its_models_side_by_side_and_names_a_faulty_molecule(shared_files, sample):
    bundle, molecules = krrjax.load(shared_files / "both.krr"), sample[:100]
    assert isinstance(bundle, ModelBundle)
    for column, model in enumerate(bundle.models):
        np.testing.assert_array_equal(
            bundle.predict(molecules)[:, column], model.predict(molecules)
        )
    np.testing.assert_array_equal(
        np.array(bundle.predict_interval(molecules, 0.8))[..., 1],
        bundle.models[1].predict_interval(molecules, 0.8),
    )
    molecules.numbers[molecules.offsets[2]] = 16
    with pytest.raises(ValueError, match=r"molecule 3 .* element S"):
        bundle.predict(molecules)


def test_a_bundle_of_format_1_still_opens(sample):
    bundle = krrjax.load(Path(__file__).parent / "data" / "format-1-bundle.krr")
    labels = np.column_stack([sample.properties[name][:6] for name in bundle.target_names_])
    # Its ridge is so small that it reproduces the labels of its six training molecules.
    np.testing.assert_allclose(bundle.predict(sample[:6]), labels, atol=1e-5)


def test_orbital_models_take_their_orbitals_from_the_names(succeed, sample):
    pytest.importorskip("tblite")
    write_xyz("small.xyz", sample[:20])
    succeed("train small.xyz -t lumo -t homo --model orbital --solver cholesky -o m.krr")
    assert [krrjax.load("m.krr")[name].orbital for name in ("lumo", "homo")] == ["lumo", "homo"]
    assert "OrbitalModel of the lumo, homo" in succeed("info m.krr").out
    assert {row["status"] for row in succeed("predict m.krr small.xyz").rows} == {"ok"}
    assert "Training saw 20" in succeed("evaluate m.krr small.xyz").err
