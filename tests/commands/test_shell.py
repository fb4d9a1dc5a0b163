import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

import krrjax

ROOT = Path(__file__).parents[2]
WRITE_A_NAME = """
from krrjax.support.shell import run
from krrjax.support.tables import csv_writer

def app(**options):
    with csv_writer(None, ["name"]) as write:
        write([["\\u03b2-pinene"]])

run(app)
"""


def python(code, stdout=subprocess.PIPE, **variables):
    return subprocess.run(
        [sys.executable, "-c", code],
        stdout=stdout,
        stderr=subprocess.PIPE,
        env=os.environ | variables,
        cwd=ROOT,
    )


def test_help_imports_nothing_heavy():
    done = python(
        "import contextlib, sys\n"
        "from krrjax.cli import main\n"
        "for command in ([], ['train'], ['predict'], ['evaluate'], ['screen'], ['info']):\n"
        "    sys.argv[1:] = [*command, '--help']\n"
        "    with contextlib.suppress(SystemExit): main()\n"
        "sys.exit(' '.join({'numpy', 'jax', 'sklearn', 'rdkit'} & set(sys.modules)) or 0)"
    )
    assert (done.returncode, done.stderr, done.stdout.count(b"Usage:")) == (0, b"", 6)


def test_csv_is_utf8_under_an_ascii_locale():
    done = python(WRITE_A_NAME, LC_ALL="C", PYTHONUTF8="0", PYTHONCOERCECLOCALE="0")
    assert (done.returncode, done.stdout.decode().split()) == (0, ["name", "β-pinene"])


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")
def test_a_full_disk_under_standard_output_is_one_line():
    with Path("/dev/full").open("w") as full:
        done = python(WRITE_A_NAME, full, PYTHONUNBUFFERED="")
    assert (done.returncode, done.stderr) == (1, b"error: No space left on device\n")


def test_a_misspelt_option_is_one_line(refuse):
    assert "--output" in refuse("predict homo.krr test.xyz --outptu x.csv")


def test_the_tutorial_goes_from_a_file_to_a_shortlist(succeed, tmp_path, monkeypatch):
    (tmp_path / "empty").mkdir()
    monkeypatch.chdir(tmp_path / "empty")
    page, names, outcomes = (ROOT / "docs" / "tutorial.md").read_text(encoding="utf-8"), {}, []
    for language, block in re.findall(r"```(python|sh)\n(.*?)```", page, re.S):
        if language == "python":
            exec(block, names)
        else:
            outcomes += [succeed(line.removeprefix("krrjax")) for line in block.splitlines()]
    shortlist = krrjax.read("shortlist.xyz")
    predicted = shortlist.properties["homo_prediction"]
    assert -6.1 <= predicted.min() <= predicted.max() <= -5.5
    assert Path("shortlist.csv").read_text().count("\n") == len(shortlist) + 1
    assert [row["status"][:7] for row in outcomes[-7].rows] == ["ok", "extrapo", "refused"]
    assert [row["status"][:7] for row in outcomes[-6].rows] == ["ok", "ok", "refused"]
    assert len(krrjax.load("better.krr").molecules_) == 18
    assert len(outcomes[-1].rows) == 3
