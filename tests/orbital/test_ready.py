"""The ready model, alone and as a prior."""

import pickle
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from sklearn.base import clone

import krrjax
from krrjax import OrbitalModel
from krrjax.molecules.elements import NUMBERS
from krrjax.studies.points import Study
from krrjax.support.files import READY_MODEL

ELEMENTS = "H B C N O F Si P S Cl As Se Br Te I"


@pytest.fixture(scope="module")
def ready(xtb):
    return krrjax.ready_model()


@pytest.fixture(scope="module")
def strangers(ready, sample):
    """QM9 molecules that the ready model never saw, with labels of a made-up level of theory."""
    later = sample[-200:]
    later = later[~ready.fitted_.has_seen(later)]
    nitrogens = np.bincount(later.owners(), later.numbers == 7)
    labels = 1.1 * later.properties["homo"] + 0.1 * (nitrogens > 0) - 0.7
    return replace(later, properties={"ip": -labels / 27.211386}, units={})


def test_it_is_small_and_has_the_promised_elements_and_charges(ready):
    assert READY_MODEL.stat().st_size <= 20e6
    assert ready.fitted_.species.tolist() == [NUMBERS[it] for it in ELEMENTS.split()]
    assert ready.domain_.states == [[-1, 1], [0, 1], [1, 1]]
    assert (ready.target_names_, ready.target_units_) == (["homo", "lumo", "gap"], ["eV"] * 3)


def test_it_agrees_with_qm9_from_geometries_and_from_smiles_with_wider_intervals(
    ready, sample, table
):
    later = sample[-40:]
    later = later[~ready.fitted_.has_seen(later)]
    supplied, embedded = ready.predict_each(later), ready.predict_each(later.smiles.tolist())
    # QM9 has a larger basis set.
    assert (np.abs(supplied.values - table(later)).mean(axis=0) < [0.08, 0.12, 0.12]).all()
    assert np.nanmean(np.abs(embedded.values - table(later))[:, 0]) < 0.2
    assert np.nanmean(embedded.high - embedded.low) > np.mean(supplied.high - supplied.low)


def test_dyes_get_numbers_or_reasons(ready):
    from krrjax.molecules.reading import read_each

    table = ready.predict_table(read_each(Path(__file__).parents[1] / "inputs" / "dyes.csv")[0])
    table = table.set_index("name")
    assert len(table) == 20 and table["gap_prediction"].notna().sum() >= 17
    assert "fragments" in table["status"]["methylene_blue_Cl"]
    assert "open shell" in table["status"]["TEMPO"]
    assert table["gap_prediction"].min() > 0
    # B3LYP/6-31G(d) gives pentacene 2.2 eV.
    assert table["gap_prediction"]["pentacene"] == pytest.approx(2.2, abs=0.15)


@pytest.mark.parametrize(("count", "gain"), [(5, 2), (20, 1.5)])
def test_a_few_labels_adapt_it_in_any_unit(strangers, count, gain):
    few, test = strangers[:count], strangers[100:]
    errors = []
    for prior in (None, "ready"):
        model = OrbitalModel(prior=prior, species=list("HCNOF")).fit(few, few.properties["ip"])
        errors.append(np.abs(model.predict(test) - test.properties["ip"]).mean())
    assert errors[1] < min(errors[0] / gain, 0.12 / 27.2)
    assert 0 < model.prior_mae_[0] < 0.2 / 27.2


def test_an_adapted_model_saves_whole_and_can_be_a_prior(ready, strangers, tmp_path):
    few, test = strangers[:10], strangers[100:120]
    model = OrbitalModel(prior=ready).fit(few, few.properties["ip"])
    model.save(tmp_path / "mine.krr")
    loaded = krrjax.load(tmp_path / "mine.krr")
    for copy in (
        loaded,
        pickle.loads(pickle.dumps(model)),
        clone(loaded).fit(few, few.properties["ip"]),
    ):
        np.testing.assert_allclose(copy.predict(test), model.predict(test), atol=1e-5)
    second = OrbitalModel(prior=loaded).fit(test, test.properties["ip"])
    assert second.prior_mae_[0] < 0.12 / 27.2
    with pytest.raises(ValueError, match="has learned the homo, and not the lumo"):
        OrbitalModel("lumo", prior=loaded).fit(test, test.properties["ip"])


def test_the_priors_molecules_never_count_towards_an_error(ready, strangers):
    known = ready.molecules_[ready.molecules_.sizes <= 14][-12:]
    molecules = krrjax.Molecules.concatenate([strangers[:10].bare(), known.bare()])
    labels = ready.predict(molecules)[:, 0] + np.r_[np.zeros(10), np.resize([-0.3, 0.3], 12)]
    model = OrbitalModel(prior=ready).fit(molecules, labels)
    assert len(model.calibration_.scores[0]) == 10
    assert model.prior_mae_[0] < 1e-3


def test_a_study_tests_only_on_molecules_that_the_prior_never_saw(ready, sample, tmp_path):
    study = Study(sample[:30], sample[:30].properties["homo"], folder=tmp_path)
    rows = np.arange(8), np.arange(8, 30)
    with pytest.raises(ValueError, match="trained on every test molecule"):
        study.measure(OrbitalModel(prior=ready), *rows)
    priors = [OrbitalModel().fit(it, it.properties["homo"]) for it in (sample[:6], sample[6:12])]
    assert len({study.path(OrbitalModel(prior=it), *rows) for it in priors}) == 2


def test_it_learns_an_element_that_the_prior_lacks(ready):
    smiles = "[GeH4] C[GeH3] C[GeH2]C CC[GeH3] C=C[GeH3] O[GeH3] N[GeH3] C[GeH](C)C CCC[GeH3]"
    germanes = krrjax.read(smiles.split())
    assert "element Ge" in ready.predict_table(germanes)["status"][0]
    # Made-up labels: each is its silane's, moved by a constant.
    labels = ready.predict(smiles.replace("Ge", "Si").split())[:, 0] + 0.3
    model = OrbitalModel(prior="ready").fit(germanes[:-1], labels[:-1])
    assert model.predict(germanes[-1])[0] == pytest.approx(labels[-1], abs=0.15)
    assert np.isfinite(model.predict(["CCBr"])).all()
