import numpy as np
import pytest
from scipy.spatial.transform import Rotation

import krrjax
from krrjax.molecules.grouping import held_out_groups


def noisy(count, seed):
    random = np.random.default_rng(seed)
    X = random.normal(size=(count, 3))
    return X, np.sin(X[:, 0]) + random.normal(size=count) * np.where(X[:, 1] > 0, 0.3, 0.05)


@pytest.fixture(scope="module")
def model():
    return krrjax.KernelRidge(sigma=1.5, lam=0.1).fit(*noisy(1500, 0))


@pytest.mark.parametrize("coverage", [0.5, 0.9])
def test_intervals_cover_as_promised(model, coverage):
    X, y = noisy(2000, 1)
    low, high = model.predict_interval(X, coverage)
    assert ((low < y) & (y < high)).mean() == pytest.approx(coverage, abs=0.035)


def test_intervals_widen_where_errors_are_large_and_far_from_training(model):
    quiet, loud, far = np.diff(model.predict_interval([[0, -1, 0], [0, 1, 0], [9, -9, 9]]), axis=0)[
        0
    ]
    assert 2 * quiet < loud < far


def test_the_held_out_error_is_the_error_on_new_rows(model):
    X, y = noisy(2000, 1)
    assert model.held_out_mae_[0] == pytest.approx(np.abs(model.predict(X) - y).mean(), rel=0.1)


def test_too_few_rows_for_a_coverage_is_an_error_not_a_guess():
    X, y = noisy(8, 0)
    model = krrjax.KernelRidge().fit(X, y)
    with pytest.raises(ValueError, match="need 9 held-out rows, and this model has 8"):
        model.predict_interval(X)
    with pytest.raises(ValueError, match="coverage must lie between 0 and 1"):
        model.predict_interval(X, 90)


def test_copies_in_any_orientation_and_labelled_groups_stay_together(sample):
    frames = sample[:200].to_ase()
    copies = [atoms[::-1] for atoms in frames]
    for atoms in copies:
        atoms.positions = Rotation.random(rng=0).apply(atoms.positions).round(4)
    both = krrjax.Molecules.from_ase(frames + copies)
    groups = held_out_groups(both)
    assert np.array_equal(groups[:200], groups[200:]) and len(set(groups)) == 200
    labels = [f"name {index}" for index in range(400)]
    labels[201] = labels[0]
    groups = held_out_groups(both, labels)
    assert len(set(groups[[0, 1, 200, 201]])) == 1 and len(set(groups)) == 199


def test_a_group_counts_as_one_observation():
    X, y = noisy(160, 0)
    model = krrjax.KernelRidge(sigma=1.5, lam=0.1).fit(X, y, groups=np.arange(160) // 20)
    with pytest.raises(ValueError, match="this model has 8; a group counts as one"):
        model.predict_interval(X)
