"""The commands around the orbital model, and the ready one."""

from pathlib import Path

import numpy as np
import pytest

import krrjax
from krrjax.molecules import embedding
from krrjax.molecules.writing import write_xyz
from krrjax.support.files import READY_MODEL

pytest.importorskip("tblite")


def test_typed_smiles_get_rows_and_a_missing_file_is_not_taken_for_one(succeed, refuse):
    first, second, third = succeed("predict ready Oc1ccccc1 C/C=C/Cl C1CC").rows
    # B3LYP/6-31G(d) gives phenol −5.96 eV.
    assert float(first["homo_prediction"]) == pytest.approx(-5.96, abs=0.1)
    assert (first["name"], second["name"]) == ("Oc1ccccc1", "C/C=C/Cl")
    assert "cannot be parsed" in third["status"]
    assert "absent.csv" in refuse("predict ready absent.csv")
    assert "one file, or SMILES alone" in refuse("predict ready test.xyz CCO")


def test_info_evaluate_and_screen_take_the_ready_model(succeed, refuse, sample):
    assert "B3LYP/6-31G(d)" in succeed("info ready").out
    write_xyz("mixed.xyz", krrjax.Molecules.concatenate([sample[:5], sample[-12:]]))
    outcome = succeed("evaluate ready mixed.xyz")
    assert "trained on 5 of these molecules, which are left out" in outcome.err
    assert "homo, on 12 of 17" in outcome.out
    Path("copy.krr").write_bytes(READY_MODEL.read_bytes())
    assert "homo, on 12 of 17" in succeed("evaluate copy.krr mixed.xyz").out
    assert "lumo, on" not in succeed("evaluate ready mixed.xyz -t HOMO").out
    assert len(succeed("screen ready mixed.xyz -t gap --lowest 3").rows) == 3


def test_explain_puts_a_lone_pair_on_its_atom(succeed, refuse):
    outcome = succeed("explain ready CCSCC -t homo -o why.png")
    assert "xTB's own value" in outcome.out and Path("why.png").stat().st_size > 2000
    found = krrjax.explain(krrjax.ready_model(), "CCSCC", "homo")
    assert found.shares["HOMO"][found.molecule.numbers == 16] > 0.7
    assert found.shares["HOMO"].sum() == pytest.approx(1, abs=1e-4)
    assert found.xtb < found.prediction - 2
    assert all("S" in near.name for near in found.neighbours[:3])
    assert "Choose one with --molecule" in refuse("explain ready test.xyz")
    assert "Only an orbital model" in refuse("explain homo.krr test.xyz --molecule 2")


def test_training_on_a_prior_takes_empty_cells_and_says_what_the_prior_scored(
    succeed, refuse, sample
):
    few = sample[-12:]
    few.properties["lumo"][:3] = few.properties["homo"][3] = np.nan
    write_xyz("few.xyz", few)
    outcome = succeed("train few.xyz -t homo -t lumo -t gap --prior ready -o mine.krr")
    assert outcome.out.count("The prior alone") == 3
    homo, lumo, gap = krrjax.load("mine.krr").predict(few).T
    np.testing.assert_allclose(gap, lumo - homo, atol=1e-12)
    assert "molecule 4" in refuse("train few.xyz -t homo --prior ready -o m.krr")
    assert "goes with --model orbital" in refuse(
        "train few.xyz -t gap --model mbtr --prior ready -o m.krr"
    )
    assert "--prior ready" in succeed("train few.xyz -t gap QUICK -o m.krr").err


def test_suggest_writes_structures_and_update_never_overwrites_unasked(succeed, refuse):
    rows = succeed("suggest both.krr test.xyz -n 4 --structures next.xyz").rows
    assert krrjax.read("next.xyz").names.tolist() == [row["name"] for row in rows]
    assert len(rows) == 4
    assert "-o" in refuse("update both.krr test.xyz")
    assert "also an input" in refuse("update both.krr test.xyz -o both.krr")
    assert "--in-place" in refuse("update ready test.xyz --in-place")
    assert "250 molecules" in succeed("update both.krr test.xyz -o more.krr").err
    assert krrjax.load("more.krr").target_names_ == ["homo", "lumo"]
    succeed("update homo.krr test.xyz --in-place")
    assert len(krrjax.load("homo.krr").molecules_) == 250


def test_only_the_smiles_that_are_used_are_embedded(succeed, refuse, monkeypatch):
    smiles = ["C" * count + "O" for count in range(1, 9)]
    Path("all.smi").write_text("\n".join([*smiles, "C1CC"]))
    calls, embed = [], embedding._embed
    monkeypatch.setattr(embedding, "_embed", lambda *given: calls.append(1) or embed(*given))
    monkeypatch.setattr("krrjax.studies.suggesting.MOST_CANDIDATES", 4)
    succeed("explain ready all.smi --molecule 3 -t homo")
    assert len(calls) == 1
    assert "molecule 9" in refuse("explain ready all.smi --molecule 9")
    rows = succeed("suggest homo.krr all.smi -n 2").rows
    assert len(calls) <= 5
    assert [smiles[int(row["position"]) - 1] for row in rows] == [row["smiles"] for row in rows]
    picks = krrjax.suggest(krrjax.load("homo.krr"), [*smiles, "C1CC"], 2)
    assert (picks + 1).tolist() == [int(row["position"]) for row in rows]
    assert len(calls) <= 9
