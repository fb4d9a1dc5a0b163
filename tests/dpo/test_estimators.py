import json
from pathlib import Path

import jax
import numpy as np
import pandas as pd
import pytest
from rdkit import Chem
from scipy.optimize import least_squares
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning, NotFittedError
from sklearn.model_selection import GridSearchCV, KFold

import dpo
from dpo.fitting import Fitter, Optimiser
from krrjax.support.modelfile import read_model_file

DATA = Path(__file__).parent / "data"
PENTACENE = "c1ccc2cc3cc4cc5ccccc5cc4cc3cc2c1"


@pytest.fixture(scope="module")
def fitted(made_up):
    return dpo.DPO().fit(*made_up, targets=["gap", "ea"], units="eV")


def noisy(values):
    return values + np.random.default_rng(0).normal(0, 0.05, len(values))


def test_recovers_known_parameters_and_lines(fitted, made_up, truth):
    assert fitted.converged_
    assert fitted.parameters_ == pytest.approx(truth, abs=1e-5)
    assert fitted.intercepts_ == pytest.approx([5, 1.2], abs=1e-5)
    assert fitted.slopes_ == pytest.approx([-0.76, 0.4], abs=1e-5)
    assert fitted.predict(made_up[0]) == pytest.approx(made_up[1], abs=1e-5)
    assert not jax.config.jax_enable_x64


@pytest.mark.parametrize("scale", [1, 1e-4, 8065.5])
def test_reaches_scipys_optimum_in_any_unit(made_up, truth, scale):
    smiles, gap = made_up[0], noisy(made_up[1][:, 0])
    polynomials = [dpo.polynomial(text) for text in smiles]

    def residuals(unknowns):
        values = dict(zip(truth, unknowns, strict=False))
        return unknowns[6] + unknowns[7] * np.array([p.evaluate(values) for p in polynomials]) - gap

    best = least_squares(residuals, [*truth.values(), 5, -0.76], xtol=1e-12, ftol=1e-12)
    model = dpo.DPO(cv=None).fit(smiles, gap * scale)
    assert list(model.parameters_.values()) == pytest.approx(best.x[:6], abs=1e-4)
    assert model.loss_history_[-1] == pytest.approx(np.mean(best.fun**2) * scale**2, rel=1e-8)


def test_gradient_descent_follows_the_papers_steps():
    base, feature = np.array([1.0, 2, 3, 4, 2]), np.array([1.0, 0, 2, 1, 3])
    y = np.array([3.1, 2.9, 1.2, 0.9, 1.7])
    parameter, losses = 0.0, [np.inf]
    while True:
        x = base + feature * parameter
        slope, intercept = np.polyfit(x, y, 1)
        errors = intercept + slope * x - y
        losses.append(np.mean(errors**2))
        if abs(losses[-1] - losses[-2]) < 1e-5:
            break
        parameter -= 0.2 * np.mean(2 * errors * slope * feature)
    texts = [f"{n} + {m}*p" for n, m in zip(base, feature, strict=True)]
    model = dpo.CustomDPO(optimiser="gradient-descent", learning_rate=0.2).fit(texts, y)
    assert model.loss_history_ == pytest.approx(losses[1:])
    assert (model.parameters_["p"], model.n_iter_) == (pytest.approx(parameter), len(losses) - 2)


@pytest.mark.parametrize(("rate", "steps"), [(0.01, "150"), (1e-6, "1"), (1e6, r"\d")])
def test_a_run_that_does_not_converge_says_so(made_up, rate, steps):
    with pytest.warns(ConvergenceWarning, match=f"did not converge: after {steps} steps"):
        model = dpo.DPO(optimiser="gradient-descent", learning_rate=rate).fit(*made_up)
    assert not model.converged_


@pytest.mark.parametrize(
    "form", ["{n} + {m}*p*q", "{n}*p + {m}*q", "{n} + {m}*p**2", "{m} - {n}*p"]
)
def test_custom_fits_that_stall_at_zeros_still_reach_the_optimum(form):
    n, m = np.random.default_rng(1).integers(1, 9, (2, 30))
    texts = [form.format(n=i, m=j) for i, j in zip(n, m, strict=True)]
    y = 20 - n - 0.4 * m
    assert dpo.CustomDPO().fit(texts, y).predict(texts) == pytest.approx(y, abs=1e-4)


def test_fixed_and_unknown_symbols():
    texts = [f"{n} + {n % 3}*p + {n % 2}*k" for n in range(8)]
    y = [1 + n + n % 3 * 0.5 + n % 2 * 2 for n in range(8)]
    model = dpo.CustomDPO(fixed={"k": 2}).fit(texts, y)
    assert model.parameters_ == pytest.approx({"p": 0.5})
    with pytest.raises(ValueError, match=r"Molecule 2 \('z'\) holds z, which training never met"):
        model.predict(["k", "z"])


@pytest.mark.parametrize(("noise", "held"), [(1.0, ["d"]), (0.0, [])])
def test_a_decay_past_one_is_kept_only_if_the_data_insist(noise, held):
    polynomials = [dpo.parse(f"{n} + {n == 3:d}*d/100") for n in range(20)]
    y = np.arange(20) + 0.03 * (np.arange(20) == 3) + noise * np.tile([-0.05, 0.05], 10)
    fit = Fitter(polynomials, y, Optimiser(), decays=["d"]).fit()
    assert (fit.held, fit.parameters["d"]) == (held, pytest.approx(0 if held else 3, rel=1e-2))


def test_duplicates_do_not_flatter_the_held_out_error(made_up):
    smiles, gap = made_up[0][::5], noisy(made_up[1][::5, 0])
    once, thrice = (dpo.DPO().fit(smiles * n, np.tile(gap, n)) for n in (1, 3))
    assert thrice.held_out_mae_ == pytest.approx(once.held_out_mae_, rel=0.05)
    assert once.held_out_mae_[0] > np.abs(once.predict(smiles) - gap).mean()


@pytest.mark.filterwarnings("ignore::dpo.ExtrapolationWarning")
def test_works_with_scikit_learn_and_pandas(made_up):
    table = pd.DataFrame({"smiles": made_up[0], "gap": made_up[1][:, 0]})
    folds = KFold(2, shuffle=True, random_state=0)
    search = GridSearchCV(dpo.DPO(cv=None), {"truncated": [False, True]}, cv=folds)
    model = search.fit(table[["smiles"]], table["gap"]).best_estimator_
    assert (model.truncated, model.targets_) == (True, ["gap"])
    assert model.predict([Chem.MolFromSmiles(PENTACENE)]).shape == (1,)
    assert model.predict([]).shape == (0,)
    with pytest.raises(NotFittedError):
        clone(model).predict([PENTACENE])


@pytest.mark.parametrize(
    ("settings", "change", "message"),
    [
        ({}, lambda X, y: (X, y[1:]), "one row for each"),
        ({}, lambda X, y: ([], []), "not be empty"),
        ({}, lambda X, y: (X, [np.nan, *y[1:]]), "Molecule 1 .* has no finite target"),
        ({}, lambda X, y: ([X[0], "c1ccccc1", *X[2:]], y), "Molecule 2 .* fewer than two"),
        ({}, lambda X, y: (X[:2], y[:2]), "needs at least"),
        ({}, lambda X, y: (X, y * 0), "nothing to fit"),
        ({"optimiser": "adam"}, lambda X, y: (X, y), "optimiser must be"),
        ({"learning_rate": 0}, lambda X, y: (X, y), "learning_rate must be a positive"),
        ({"max_steps": 0}, lambda X, y: (X, y), "max_steps must be"),
        ({"cv": 1}, lambda X, y: (X, y), "cv must be"),
    ],
)
def test_bad_training_input(made_up, settings, change, message):
    with pytest.raises(ValueError, match=message):
        dpo.DPO(**settings).fit(*change(made_up[0], made_up[1][:, 0]))


def test_too_many_symbols():
    with pytest.raises(ValueError, match="limits are 64"):
        dpo.CustomDPO().fit([f"{n} + p{n % 65}" for n in range(70)], np.arange(70))


@pytest.mark.parametrize("rings", [12, 13, 20, 26, 40])
def test_long_acenes_are_refused_even_where_the_gap_turns_positive(chain, made_up, rings):
    unnamed = dpo.DPO(cv=None).fit(made_up[0], made_up[1][:, 0])
    for model in (dpo.ready_model(), unnamed):
        for end in ("benzene", "thiophene"):
            with pytest.raises(dpo.DomainError, match=f"{rings} rings in line"):
                model.predict([chain([0] * (rings - 2), last=end)])


def test_no_gap_is_ever_zero_or_less(chain):
    bent = [[0] * n + [1, -1] + [0] * n for n in range(9)]
    rows = dpo.ready_model().assess(chain(turns) for turns in bent)
    assert any("gap that is not positive" in row.reason for row in rows)
    assert all(row.values[0] > 0 for row in rows if row.status != "refused")


def test_a_negative_property_is_predicted_up_to_the_turning_point(chain, made_up):
    model = dpo.DPO(cv=None).fit(made_up[0], -made_up[1][:, 1], targets="lumo")
    before, after = model.assess([chain([0] * 12), chain([0] * 18)])
    assert (before.values[0] < 0, after.status) == (True, "refused")


@pytest.mark.parametrize(
    ("smiles", "reason"),
    [
        ("c1ccc2ccccc2c1", "rings 2 .trained on 4 to 8"),
        ("c1cc2c(s1)c1ccsc1c1ccsc21", "thiophenes 3"),
        ("c1ccc2cc3cc4cscc4cc3cc2c1", "3,4-bond"),
        ("c1ccc2cc3c(cc2c1)sc1ccsc13", "fused to each other"),
    ],
)
def test_extrapolation_is_marked(smiles, reason):
    with pytest.warns(dpo.ExtrapolationWarning, match=f"1 of 2 .* Molecule 2 .*{reason}"):
        assert np.isfinite(dpo.ready_model().predict([PENTACENE, smiles])).all()


def test_model_file_round_trip(fitted, made_up, tmp_path):
    fitted.save(tmp_path / "model.dpo")
    loaded = dpo.load(tmp_path / "model.dpo")
    assert np.array_equal(loaded.predict(made_up[0]), fitted.predict(made_up[0]))
    assert loaded.get_params() == fitted.get_params()
    kind, settings, *_ = read_model_file(tmp_path / "model.dpo")
    assert (kind, settings["targets"], settings["units"]) == ("DPO", ["gap", "ea"], ["eV", "eV"])
    assert settings["held_out_mae"] == fitted.held_out_mae_.tolist()
    (tmp_path / "cut.dpo").write_bytes((tmp_path / "model.dpo").read_bytes()[:900])
    with pytest.raises(ValueError, match="damaged"):
        dpo.load(tmp_path / "cut.dpo")


@pytest.mark.parametrize("name", ["format-1.dpo", "format-1-custom.dpo"])
def test_files_of_earlier_releases_still_open(name):
    item, values = json.loads((DATA / "format-1.json").read_text())[name]
    assert dpo.load(DATA / name).predict([item])[0] == pytest.approx(values)
