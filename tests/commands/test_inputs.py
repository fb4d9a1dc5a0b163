import re
import shutil
from dataclasses import replace
from pathlib import Path

import pytest

import krrjax
from krrjax.molecules.writing import write_xyz

DATA = Path(__file__).parents[1] / "reading" / "data"
ROWS = "".join(f"{'C' * size}O,{-7 + size / 10}\n" for size in range(1, 8))


def test_skip_refused_lists_what_it_leaves_out(command, succeed):
    Path("set.csv").write_text("smiles,homo\n" + ROWS + "CCN,\nC1CC,-6\nCN,#DIV/0!\n")
    assert command("train set.csv -t homo QUICK -o m.krr").code == 1
    err = succeed("train set.csv -t homo QUICK -o m.krr --skip-refused --unit eV").err
    skipped = re.findall(r"Skipped molecule (\d+) \((\w+)\)", err)
    assert skipped == [("8", "CCN"), ("9", "C1CC"), ("10", "CN")]
    assert "is missing" in err and "cannot be parsed" in err and "Training on 7 molecules" in err
    assert krrjax.load("m.krr").target_units_ == ["eV"]


def test_skip_refused_covers_what_cannot_be_embedded(succeed, sample):
    write_xyz("set.xyz", sample[:7])
    with Path("set.xyz").open("a") as stream:
        stream.write(
            '2\nname=salt homo=-5 units="_JSON {\\"homo\\": \\"eV\\"}"\nNa 0 0 0\nCl 0 0 2.4\n'
        )
    err = succeed("train set.xyz -t homo QUICK --embed --skip-refused -o m.krr").err
    assert "Skipped molecule 8 (salt): bonds to Na" in err and "Skipped 1 of 8" in err


def test_columns_can_be_chosen(succeed, refuse):
    table = "".join(f"m{at},O,{row}\n" for at, row in enumerate(ROWS.split()))
    Path("set.csv").write_text("code,solvent_smiles,solute_smiles,homo\n" + table)
    assert "--smiles-column" in refuse("train set.csv -t homo -o m.krr")
    succeed("train set.csv -t homo QUICK --smiles-column solute_smiles -o m.krr")
    rows = succeed("predict m.krr set.csv --smiles-column solute_smiles --name-column code").rows
    assert [row["name"] for row in rows] == [f"m{at}" for at in range(7)]
    assert len({row["prediction"] for row in rows}) == 7


def test_predict_ignores_the_units_of_labels(succeed, sample):
    write_xyz("a.xyz", sample[:1])
    write_xyz("b.xyz", replace(sample[1:2], units={"homo": "Ha"}))
    Path("both.xyz").write_text(Path("a.xyz").read_text() + Path("b.xyz").read_text())
    assert [row["status"] for row in succeed("predict homo.krr both.xyz").rows] == ["ok", "ok"]


@pytest.mark.parametrize(
    ("name", "cause"), [("bohr.xyz", "Bohr"), ("no-hydrogens.xyz", "hydrogens")]
)
def test_impossible_geometries_get_no_number(succeed, refuse, name, cause):
    shutil.copy(DATA / name, name)
    for row in succeed(f"predict homo.krr {name}").rows:
        assert not row["prediction"] and cause in row["status"]
    assert cause in refuse(f"train {name} -t homo -o m.krr")


def test_training_on_a_folder_of_jobs(command, succeed, outside_data):
    Path("jobs").mkdir()
    for path in (outside_data / "outputs").glob("[gpon]*"):
        shutil.copyfile(path, Path("jobs", path.name))
    line = "train jobs -t homo QUICK --cv 2 -o m.krr"
    assert "did not finish" in command(line).err
    assert "2 levels of theory" in command(f"{line} --skip-refused").err
    assert "Training on 5" in succeed(f"{line} --skip-refused --mix-levels").err
    assert krrjax.load("m.krr").target_units_ == ["eV"]
