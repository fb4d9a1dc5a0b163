import contextlib
import csv
import io
import signal
import sys
from pathlib import Path
from typing import NamedTuple

import pytest

from krrjax.cli import main
from krrjax.molecules.writing import write_xyz

# A fixed grid and the Coulomb matrix make the quickest model that still learns.
QUICK = "--model coulomb --sigmas 1000,4000 --lams 1e-6,1e-3"


class Outcome(NamedTuple):
    code: int
    out: str
    err: str

    @property
    def rows(self):
        return list(csv.DictReader(io.StringIO(self.out)))


def run_command(line):
    """Run `krrjax` in this process, and give what the shell would see."""
    out, err = io.StringIO(), io.StringIO()
    handler = signal.getsignal(signal.SIGTERM)
    with pytest.MonkeyPatch.context() as patch, pytest.raises(SystemExit) as stop:
        patch.setattr(sys, "argv", ["krrjax", *line.replace("QUICK", QUICK).split()])
        with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
            main()
    signal.signal(signal.SIGTERM, handler)
    code = stop.value.code
    if isinstance(code, str):
        return Outcome(1, out.getvalue(), f"{err.getvalue()}{code}\n")
    return Outcome(code, out.getvalue(), err.getvalue())


@pytest.fixture(scope="session")
def shared_files(tmp_path_factory, sample):
    """Training and test files, a model of one target and a model of two."""
    folder = tmp_path_factory.mktemp("commands")
    write_xyz(folder / "train.xyz", sample[:150])
    write_xyz(folder / "test.xyz", sample[150:250])
    with contextlib.chdir(folder):
        for line in ("-t homo -o homo.krr", "-t HOMO -t lumo -o both.krr"):
            outcome = run_command(f"train train.xyz QUICK {line}")
            assert outcome.code == 0, outcome.err
    return folder


@pytest.fixture
def command(shared_files, tmp_path, monkeypatch):
    """`run_command`, in a folder with copies of the shared files and of tests/inputs."""
    for path in [*shared_files.iterdir(), *(Path(__file__).parents[1] / "inputs").iterdir()]:
        (tmp_path / path.name).write_bytes(path.read_bytes())
    monkeypatch.chdir(tmp_path)
    return run_command


@pytest.fixture
def succeed(command):
    def run(line):
        outcome = command(line)
        assert outcome.code == 0, outcome.err
        return outcome

    return run


@pytest.fixture
def refuse(command):
    """Gives the error, after checking that it is one line and that no file has changed."""

    def run(line):
        before = {path: path.read_bytes() for path in Path().iterdir()}
        code, out, err = command(line)
        assert code != 0
        assert (out, err.count("\n"), err[:7]) == ("", 1, "error: "), err
        assert {path: path.read_bytes() for path in Path().iterdir()} == before
        return err

    return run
