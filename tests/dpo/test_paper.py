"""The paper's table, and its results over 20 stratified splits."""

import hashlib
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from rdkit import Chem

import dpo
from benchmarks.dpo.study import TABLE_1, Study
from dpo import datasets
from dpo.ready import fit_ready_model

TABLE = b"No,DPO equation,BG,IP,EA,smiles\nX1,2-a,3.5,5.5,2.0,c1ccc2cc3ccccc3cc2c1\n"


@pytest.fixture(scope="module")
def study(published):
    return Study(published)


@pytest.mark.parametrize("name", ["truncated", "full"])
def test_errors_and_parameters_match_the_paper(study, name):
    assert (study.rmsd(name, 132).mean(axis=0) <= [0.11, 0.075, 0.065]).all()
    assert study.rmsd(name, 26)[:, 0].mean() <= 0.14
    means = study.parameters(name, 132).mean(axis=0)
    assert means[:6] == pytest.approx(TABLE_1[name][:6], abs=0.02)


def test_every_split_reaches_the_least_squares_optimum(study):
    assert study.excess_over_optimum("truncated") < 1e-9


def test_gradient_descent_takes_about_as_many_steps_as_in_the_paper(study):
    assert 38 <= np.median([fit.steps for fit in study.descents("truncated", 0.5)]) <= 48


def test_hand_written_column_fits(published):
    model = dpo.CustomDPO(fixed=datasets.ZERO_SYMBOLS).fit(published.polynomials, published.gap)
    paper = dict(zip(("a", "b", "c", "d", "af", "df"), TABLE_1["full"], strict=False))
    assert model.parameters_ == pytest.approx(paper, abs=0.02)


def test_corrected_table_has_no_duplicate_and_the_right_smiles(published):
    data = datasets.polyaromatics(corrected=True)
    assert len({Chem.CanonSmiles(smiles) for smiles in data.smiles}) == len(data.gap) == 247
    assert dpo.polynomial(data.smiles[141], False) == dpo.parse(published.polynomials[141])


def test_ready_model_is_what_its_command_fits(published):
    shipped, again = dpo.ready_model(), fit_ready_model()
    assert shipped.parameters_ == pytest.approx(again.parameters_, abs=1e-5)
    assert shipped.held_out_mae_ == pytest.approx(again.held_out_mae_, abs=1e-5)
    smiles = published.smiles
    assert {row.status for row in shipped.assess(smiles)} == {"ok"}
    assert shipped.predict(smiles) == pytest.approx(again.predict(smiles), abs=1e-5)


@given(st.integers(1, 200), st.integers(0, 1000))
def test_split_is_a_stratified_partition(size, seed):
    gap = np.random.default_rng(0).uniform(1.5, 5, 200)
    train, test = datasets.stratified_split(gap, size, seed)
    assert (len(train), sorted([*train, *test])) == (size, list(range(200)))
    counts = [np.histogram(part, np.arange(1.5, 5.1, 0.5))[0] for part in (gap[train], gap)]
    # Seven bins are each rounded by up to a half, and that much again may be made up.
    assert np.abs(counts[0] - counts[1] * size / 200).sum() <= 7


@pytest.fixture
def served(tmp_path, monkeypatch):
    """The path of a table that a loopback server offers in place of the published one."""
    server = HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path))
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    monkeypatch.setattr(datasets, "URL", f"http://127.0.0.1:{server.server_port}/table.csv")
    monkeypatch.setattr(datasets, "SHA256", hashlib.sha256(TABLE).hexdigest())
    monkeypatch.delenv("KRRJAX_DATA", raising=False)
    monkeypatch.setenv("KRRJAX_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    yield tmp_path / "table.csv"
    server.shutdown()
    server.server_close()


def test_download_is_checked_and_cached(served):
    with pytest.raises(OSError, match=r"Could not download .* set KRRJAX_DATA"):
        datasets.polyaromatics()
    served.write_bytes(TABLE + b"\n")
    with pytest.raises(ValueError, match="does not match"):
        datasets.polyaromatics()
    served.write_bytes(TABLE)
    assert datasets.polyaromatics().energies.tolist() == [[3.5, 2.0, 5.5]]
    served.unlink()
    assert datasets.polyaromatics().labels.tolist() == ["X1"]


def test_a_changed_local_table_is_refused(tmp_path, monkeypatch):
    (tmp_path / "dpo").mkdir()
    (tmp_path / "dpo" / "total_dataset.csv").write_bytes(TABLE)
    monkeypatch.setenv("KRRJAX_DATA", str(tmp_path))
    with pytest.raises(ValueError, match="not the published table"):
        datasets.polyaromatics()
