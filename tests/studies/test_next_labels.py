"""`suggest` and `update`, for each kind of model."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from sklearn.base import clone
from sklearn.metrics.pairwise import laplacian_kernel

import krrjax


def coulomb():
    descriptor = krrjax.CoulombMatrix(29, species=list("HCNOF"))
    return krrjax.KernelRidge(sigma=3000.0, lam=1e-2, descriptor=descriptor)


def test_suggestions_are_the_greedy_choice_of_a_dense_gaussian_process(sample):
    training, candidates = sample[:30], sample[30:110]
    model = coulomb().fit(training, training.properties["homo"])
    kernel = laplacian_kernel(model.descriptor_.transform(sample[:110]), gamma=1 / 3000)

    def variance_left(known):
        noisy = kernel[np.ix_(known, known)] + 1e-2 * np.eye(len(known))
        return 80 - np.trace(kernel[30:, known] @ np.linalg.solve(noisy, kernel[known, 30:]))

    known = list(range(30))
    for _ in range(4):
        known.append(
            min(set(range(30, 110)) - set(known), key=lambda it: variance_left([*known, it]))
        )
    assert (krrjax.suggest(model, candidates, 4) + 30).tolist() == known[30:]


def test_labelled_refused_and_repeated_candidates_are_never_suggested(sample):
    model = coulomb().fit(sample[:30], sample[:30].properties["homo"])
    candidates = krrjax.Molecules.concatenate(
        [sample[[0, 1, 40, 40, 41]].bare(), krrjax.read(["CS"]).bare()]
    )
    assert {min(it, 3) if it != 4 else 4 for it in krrjax.suggest(model, candidates, 2)} in (
        {2, 4},
        {3, 4},
    )
    with pytest.raises(ValueError, match=r"only 2 of the 6 candidates.*element S"):
        krrjax.suggest(model, candidates, 3)


def test_an_orbital_model_asks_for_the_chemistry_that_it_lacks(sample):
    pytest.importorskip("tblite")
    small = sample[sample.sizes <= 18]
    has_nitrogen = np.bincount(small.owners(), small.numbers == 7) > 0
    plain, others = small[~has_nitrogen], small[has_nitrogen]
    model = krrjax.OrbitalModel(species=list("HCNOF")).fit(
        plain[:35], plain[:35].properties["homo"]
    )
    assert (krrjax.suggest(model, [plain[35:55], others[:20]], 5) >= 20).sum() >= 4


@pytest.mark.parametrize("kind", ["coulomb", "tuned", "orbital"])
def test_an_update_is_a_fit_on_all_the_labels(sample, kind, tmp_path):
    if kind == "orbital":
        pytest.importorskip("tblite")
    model = {
        "coulomb": coulomb(),
        "tuned": krrjax.KernelRidgeCV(descriptor=coulomb().descriptor),
        "orbital": krrjax.OrbitalModel(species=list("HCNOF")),
    }[kind]
    small = sample[sample.sizes <= 18]
    old, more, test = small[:20], small[20:36], small[40:50]
    model.fit(old, old.properties["homo"]).save(tmp_path / "old.krr")
    before = model.predict(test)
    new = krrjax.load(tmp_path / "old.krr").update(more, more.properties["homo"])
    whole = clone(model).fit(small[:36], small[:36].properties["homo"])
    np.testing.assert_allclose(new.predict(test), whole.predict(test), atol=1e-6)
    assert (new.target_names_, new.target_units_) == (["homo"], ["eV"])
    assert model.update(more, more.properties["homo"]) is not model
    np.testing.assert_array_equal(model.predict(test), before)


def test_an_update_of_arrays_keeps_the_old_groups():
    random = np.random.default_rng(0)
    X, y, groups = random.normal(size=(60, 3)), random.normal(size=(60, 2)), np.arange(60) // 4
    new = krrjax.KernelRidge().fit(X[:40], y[:40], groups[:40]).update(X[40:], y[40:], groups[40:])
    np.testing.assert_allclose(new.predict(X), krrjax.KernelRidge().fit(X, y).predict(X), atol=1e-6)
    assert np.bincount(new.fitted_.training.groups).tolist() == [4] * 15


def test_an_update_refuses_labels_that_do_not_belong(sample):
    def at(level, molecules):
        levels = {"level_of_theory": np.full(len(molecules), level, object)}
        return replace(molecules, properties=molecules.properties | levels)

    model, more = (
        coulomb().fit(at("PBE", sample[:20]), sample[:20].properties["homo"]),
        sample[20:25],
    )
    labels = more.properties["homo"]
    with pytest.raises(ValueError, match="2 levels of theory"):
        model.update(at("B3LYP", more), labels)
    with pytest.raises(ValueError, match="in Hartree, but the model has homo in eV"):
        model.update(replace(more, units={"homo": "Hartree"}), labels)
    with pytest.raises(
        ValueError, match=r"about -0.2\d+ .no unit stated., and the model's about -6"
    ):
        model.update(more, labels / 27.2)
    with pytest.raises(ValueError, match="y has 2 columns"):
        model.update(more, np.ones((5, 2)))
    released = krrjax.load(Path(__file__).parents[1] / "commands/data/format-1-bundle.krr")
    with pytest.raises(ValueError, match="files hold no labels"):
        released.update(more, np.ones((5, len(released.headings))))
