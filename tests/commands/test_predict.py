import errno
import re
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics

import krrjax
from krrjax.cli import inputs
from krrjax.molecules.reading import read_batches
from krrjax.molecules.writing import write_xyz

WATER = "3\nname={}\nO 0 0 0.119\nH 0 0.763 -0.477\nH 0 -0.763 -0.477\n"


def numbers(rows, *columns):
    return np.array([[float(row[column]) for row in rows] for column in columns])


def test_rows_are_the_librarys_in_the_order_of_the_input(succeed, sample, monkeypatch):
    monkeypatch.setattr(inputs, "read_batches", partial(read_batches, batch_size=33))
    outcome, molecules = succeed("predict homo.krr test.xyz"), sample[150:250]
    model = krrjax.load("homo.krr")
    assert outcome.out.splitlines()[0] == "name,prediction,low,high,status"
    assert [row["name"] for row in outcome.rows] == molecules.names.tolist()
    expected = [model.predict(molecules), *model.predict_interval(molecules, 0.9)]
    np.testing.assert_allclose(numbers(outcome.rows, "prediction", "low", "high"), expected)
    assert succeed("predict homo.krr test.xyz -o out.csv").out == ""
    assert Path("out.csv").read_text() == outcome.out


def test_each_of_several_targets_has_its_columns(succeed, sample):
    rows = succeed("predict both.krr test.xyz --coverage 0.5").rows
    found = krrjax.load("both.krr").predict_each(sample[150:250], 0.5)
    for part, expected in zip(("prediction", "low", "high"), found, strict=False):
        np.testing.assert_allclose(numbers(rows, f"homo_{part}", f"lumo_{part}").T, expected)


def test_a_molecule_that_cannot_be_predicted_keeps_its_row(succeed):
    frames = [
        WATER.format("sulfane").replace("O", "S"),
        WATER.format("cation charge=1"),
        "2\nname=hydroxyl\nO 0 0 0\nH 0 0 0.97\n",
        WATER.format("water"),
        Path("atoms-coincide.xyz").read_text(),
    ]
    Path("odd.xyz").write_text("".join(frames))
    outcome = succeed("predict homo.krr odd.xyz")
    reasons = ["element S", "charge +1", "a radical", "extrapolation", "coincide"]
    for row, reason in zip(outcome.rows, reasons, strict=True):
        assert reason in row["status"]
        assert bool(row["prediction"]) == (reason == "extrapolation")
    assert "Refused 4 of 5 molecules. The first is molecule 1 (sulfane)" in outcome.err
    assert "charge -2" in succeed("predict homo.krr odd.xyz --charge -2").rows[3]["status"]


def test_extrapolations_are_counted_marked_and_the_same_in_python(succeed, sample):
    water = replace(
        sample[:1],
        numbers=[8, 1, 1],
        positions=[[0, 0, 0], [0.96, 0, 0], [-0.24, 0.93, 0]],
        sizes=[3],
    )
    write_xyz("mixed.xyz", krrjax.Molecules.concatenate([sample[:3], water]))
    outcome = succeed("predict homo.krr mixed.xyz -o rows.csv")
    table = krrjax.load("homo.krr").predict_table(krrjax.read("mixed.xyz"))
    pd.testing.assert_frame_equal(pd.read_csv("rows.csv"), table, check_dtype=False)
    assert [status.split(":")[0] for status in table["status"]] == ["ok"] * 3 + ["extrapolation"]
    screened = succeed("screen homo.krr mixed.xyz --lowest 4")
    assert sorted(row["status"] for row in screened.rows) == sorted(table["status"])
    for told in (outcome, screened, succeed("evaluate homo.krr mixed.xyz")):
        assert "Extrapolated for 1 of 4 molecules" in told.err


def test_smiles_and_structures_agree_under_an_embedded_model(succeed, sample):
    write_xyz("small.xyz", sample[:30])
    succeed("train small.xyz -t homo -t lumo QUICK --embed -o m.krr")
    rows = succeed("predict m.krr mixed-smiles.csv").rows
    names = ["ethanol", "brine", "blank", "unclosed", "spaced", "'=1+1"]
    assert [row["name"] for row in rows] == names
    assert [row["status"].startswith("refused") for row in rows] == [0, 1, 1, 1, 1, 0]
    assert len({row["status"] for row in rows[1:5]}) == 4
    Path("water.xyz").write_text(WATER.format("water"))
    Path("water.smi").write_text("[H]O[H] water\n")
    assert succeed("predict m.krr water.xyz").out == succeed("predict m.krr water.smi").out
    succeed("screen m.krr water.xyz -t homo --lowest 1 --structures kept.xyz")
    np.testing.assert_allclose(krrjax.read("kept.xyz").positions[0], [0, 0, 0.119])


def test_a_model_of_supplied_geometries_refuses_smiles_before_embedding(refuse, monkeypatch):
    monkeypatch.delattr("krrjax.molecules.formats.assembly.embed_smiles")
    assert "train with --embed" in refuse("predict homo.krr mixed-smiles.csv")


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("predict test.xyz homo.krr", "test.xyz is damaged or is not a model file"),
        ("predict homo.krr absent.xyz", "absent.xyz"),
        ("predict homo.krr test.xyz -o homo.krr", "also an input"),
        ("predict homo.krr test.xyz --coverage 90", "as 0.9 does"),
        ("evaluate homo.krr label-missing.xyz", "molecule 2"),
        ("evaluate homo.krr energy-key.xyz --unit Hartree", "the model predicts eV"),
        ("evaluate both.krr test.xyz -t index", "once for each"),
        ("evaluate both.krr test.xyz -t gap -t homo", "homo is in the place of lumo"),
        ("evaluate homo.krr test.xyz --plot test.csv", "Cannot draw"),
    ],
)
def test_faults_are_one_line(refuse, line, message):
    assert message in refuse(line)


@pytest.mark.parametrize(
    ("failure", "code"), [(KeyboardInterrupt(), 130), (OSError(errno.ENOSPC, "Disk full"), 1)]
)
def test_a_failure_midway_leaves_the_earlier_output_whole(command, monkeypatch, failure, code):
    def one_batch(*arguments, **options):
        yield next(read_batches(*arguments, **options))
        raise failure

    monkeypatch.setattr(inputs, "read_batches", one_batch)
    Path("out.csv").write_text("earlier")
    before = set(Path().iterdir())
    assert command("predict homo.krr test.xyz -o out.csv").code == code
    assert (Path("out.csv").read_text(), set(Path().iterdir())) == ("earlier", before)


def test_evaluate_agrees_with_scikit_learn(succeed, sample):
    molecules = sample[150:250]
    molecules.charges[0] = 2
    write_xyz("set.xyz", molecules)
    outcome, usable = succeed("evaluate both.krr set.xyz -t lumo -t homo"), molecules[1:]
    expected = []
    for model in krrjax.load("both.krr").models:
        truth, found = usable.properties[model.target_names_[0]], model.predict_each(usable)
        scores = (metrics.mean_absolute_error, metrics.root_mean_squared_error, metrics.r2_score)
        expected += [score(truth, found.values) for score in scores]
        expected.append(100 * np.mean((found.low <= truth) & (truth <= found.high)))
    printed = re.findall(r"^  \S+ +([-\d.]+)", outcome.out, re.M)
    np.testing.assert_allclose(np.array(printed, float), expected, rtol=1e-3, atol=1e-4)
    assert "lumo, on 99 of 100 molecules" in outcome.out
    assert ("Refused 1 of 100" in outcome.err, "Training saw" in outcome.err) == (True, False)
    assert Path("parity.png").read_bytes().startswith(b"\x89PNG")


def test_evaluate_says_when_training_saw_the_molecules(succeed, sample):
    write_xyz("overlap.xyz", sample[140:240])
    assert "Training saw 10 of these" in succeed("evaluate homo.krr overlap.xyz").err
