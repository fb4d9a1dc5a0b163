import numpy as np
import pytest
from sklearn import model_selection as selection
from sklearn.compose import TransformedTargetRegressor
from sklearn.kernel_ridge import KernelRidge as Reference
from sklearn.preprocessing import StandardScaler

import krrjax
from krrjax.engine.runtime import use_tiling
from krrjax.tuning import search

RANDOM = np.random.default_rng(1)
X = RANDOM.normal(size=(173, 6))
Y = np.sin(X[:, 0]) + X[:, 1] ** 2 + 10 + 0.1 * RANDOM.normal(size=len(X))
GROUPS = RANDOM.integers(0, 9, len(X))
SIGMAS, LAMS = [1.5, 4.0], [1e-5, 1e-3, 1e-2, 0.1, 1.0]
FIVE = selection.KFold(5, shuffle=True, random_state=0)


def reference_table(kernel, cv, X=X, y=Y, groups=None, center=False):
    def error(sigma, lam):
        name, gamma = ("rbf", 0.5 / sigma**2) if kernel == "gaussian" else (kernel, 1 / sigma)
        model = Reference(kernel=name, gamma=gamma, alpha=lam)
        if center:
            model = TransformedTargetRegressor(model, transformer=StandardScaler(with_std=False))
        scoring = "neg_mean_absolute_error"
        return -selection.cross_val_score(model, X, y, groups=groups, cv=cv, scoring=scoring).mean()

    return np.array([[error(sigma, lam) for lam in LAMS] for sigma in SIGMAS])


@pytest.mark.parametrize("kernel", ["gaussian", "laplacian"])
@pytest.mark.parametrize("tiles", [{}, {"tile": 48}], ids=["one", "several"])
def test_every_cell_matches_scikit_learn(kernel, tiles):
    with use_tiling(**tiles):
        model = krrjax.KernelRidgeCV(kernel, SIGMAS, LAMS, center=False).fit(X, Y)
    expected = reference_table(kernel, FIVE)
    np.testing.assert_allclose(model.cv_mae_, expected, atol=1e-8)
    i, j = np.unravel_index(expected.argmin(), expected.shape)
    assert (model.sigma_, model.lam_) == (SIGMAS[i], LAMS[j])
    refit = krrjax.KernelRidge(kernel, SIGMAS[i], LAMS[j], center=False).fit(X, Y)
    np.testing.assert_allclose(model.predict(X + 0.1), refit.predict(X + 0.1), atol=1e-10)


@pytest.mark.parametrize(
    ("cv", "groups"),
    [
        (selection.GroupKFold(4), GROUPS),
        (selection.TimeSeriesSplit(3), None),
        (selection.RepeatedKFold(n_splits=3, n_repeats=2, random_state=0), None),
        ([(RANDOM.integers(0, 120, 120), np.arange(100, 173))], None),
        (selection.ShuffleSplit(2, train_size=0.5, test_size=0.2, random_state=0), None),
    ],
)
def test_splitters_with_the_mean_taken_inside_each_fold(cv, groups):
    with use_tiling(tile=48):
        model = krrjax.KernelRidgeCV("gaussian", SIGMAS, LAMS, cv=cv).fit(X, Y, groups=groups)
    expected = reference_table("gaussian", cv, groups=groups, center=True)
    np.testing.assert_allclose(model.cv_mae_, expected, atol=1e-8)


@pytest.mark.parametrize("center", [False, True])
def test_leave_one_out_for_two_targets_matches_refits(center):
    rows, targets = X[:100], np.column_stack([Y, X[:, 3]])[:100]
    with use_tiling(tile=48):
        model = krrjax.KernelRidgeCV("gaussian", [2.0], [1e-3], cv="loo", center=center)
        model.fit(rows, targets)
    errors = []
    for kept, left in selection.LeaveOneOut().split(rows):
        mean = targets[kept].mean(axis=0) * center
        refit = Reference(kernel="rbf", gamma=1 / 8, alpha=1e-3).fit(
            rows[kept], targets[kept] - mean
        )
        errors.append(np.abs(refit.predict(rows[left]) + mean - targets[left]))
    assert model.cv_mae_[0, 0] == pytest.approx(np.mean(errors), abs=1e-8)


@pytest.mark.parametrize("folds", [4, 80], ids=["by Lanczos", "a factor for each λ"])
def test_duplicates_and_two_targets_match_scikit_learn(folds):
    rows = np.vstack([X[:120], X[:40]])
    targets = np.column_stack([Y, X[:, 3]])[np.r_[:120, :40]] + RANDOM.normal(0, 0.01, (160, 2))
    cv = selection.KFold(folds, shuffle=True, random_state=0)
    with use_tiling(tile=48):
        model = krrjax.KernelRidgeCV("gaussian", SIGMAS, LAMS, cv=cv, center=False)
        model.fit(rows, targets)
    expected = reference_table("gaussian", cv, rows, targets)
    np.testing.assert_allclose(model.cv_mae_, expected, atol=1e-8)


def test_a_failed_cell_is_marked_and_never_wins():
    model = krrjax.KernelRidgeCV("gaussian", [1e4], [0.0, 1e-3]).fit(X, Y)
    assert model.cv_mae_[0, 0] == np.inf and np.isfinite(model.cv_mae_[0, 1])
    assert model.lam_ == 1e-3
    with pytest.raises(ValueError, match="not positive definite in any cell, up to λ = 0"):
        krrjax.KernelRidgeCV("gaussian", [1e4], [0.0]).fit(X, Y)


def test_a_cell_that_fails_only_on_all_rows_gives_way_to_the_next():
    rows, targets = np.vstack([X, X[:1]]), np.append(Y, Y[0] + 1)
    split = [(np.arange(100), np.arange(100, 170))]
    model = krrjax.KernelRidgeCV("laplacian", [20.0], [0.0, 30.0], cv=split)
    assert model.fit(X, Y).lam_ == 0
    assert model.fit(rows, targets).lam_ == 30 and model.cv_mae_[0, 0] == np.inf


def test_duplicates_do_not_flatter_the_error():
    once = krrjax.KernelRidgeCV("gaussian", [2.0], [1e-3]).fit(X[:90], Y[:90])
    twice = krrjax.KernelRidgeCV("gaussian", [2.0], [2e-3])
    twice.fit(np.vstack([X[:90]] * 2), np.tile(Y[:90], 2))
    assert twice.cv_mae_[0, 0] > 0.7 * once.cv_mae_[0, 0]
    np.testing.assert_allclose(twice.held_out_mae_, once.held_out_mae_, rtol=1e-6)


@pytest.mark.parametrize("frequency", [0.3, 12.0])
def test_self_tuning_leaves_its_first_range_and_rivals_a_wide_grid(frequency):
    x = np.linspace(0, 3, 150)[:, None]
    y = np.sin(frequency * x[:, 0]) + 0.02 * RANDOM.normal(size=150)
    tuned = krrjax.KernelRidgeCV().fit(x, y)
    wide = krrjax.KernelRidgeCV("auto", np.geomspace(0.01, 100, 14), np.logspace(-10, 1, 12))
    assert tuned.cv_mae_.min() < 1.05 * wide.fit(x, y).cv_mae_.min()
    assert tuned.sigmas_[0] < tuned.sigma_ < tuned.sigmas_[-1]
    assert tuned.cv_mae_.shape == (len(tuned.sigmas_), len(tuned.lams_))


def test_self_tuning_follows_the_scale_of_the_features():
    small, large = (krrjax.KernelRidgeCV().fit(X * scale, Y) for scale in (1, 1e6))
    assert large.sigma_ == pytest.approx(1e6 * small.sigma_)
    assert large.lam_ == pytest.approx(small.lam_)


def test_large_sets_are_tuned_on_a_subset_but_given_grids_on_all(monkeypatch):
    monkeypatch.setattr(search, "_COARSE_ROWS", 120)
    tuned = krrjax.KernelRidgeCV(cv=selection.GroupKFold(3)).fit(X, Y, groups=GROUPS)
    assert (tuned.tuning_rows_, len(tuned.dual_coef_)) == (120, len(X))
    assert krrjax.KernelRidgeCV("auto", [1.0], [1.0]).fit(X, Y).tuning_rows_ == len(X)


@pytest.fixture
def small_subsets(monkeypatch):
    for name, rows in {"_COARSE_ROWS": 120, "_MOST_ROWS": 360}.items():
        monkeypatch.setattr(search, name, rows)


@pytest.mark.usefixtures("small_subsets")
@pytest.mark.parametrize("solver", ["cholesky", "mixed", "cg"])
@pytest.mark.parametrize("noise", [0.02, 0.3])
def test_a_large_set_gets_the_lam_that_suits_all_its_rows(solver, noise):
    random = np.random.default_rng(0)
    x = random.uniform(-1, 1, size=(4000, 4))
    y = np.abs(x).sum(axis=1) + noise * random.normal(size=len(x))
    train, test = slice(1500), slice(1500, None)
    tuned = krrjax.KernelRidgeCV(solver=solver).fit(x[train], y[train])

    def predictions(lam):
        model = Reference(kernel="rbf", gamma=0.5 / tuned.sigma_**2, alpha=lam)
        return model.fit(x[train], y[train] - y[train].mean()).predict(x[test]) + y[train].mean()

    np.testing.assert_allclose(tuned.predict(x[test]), predictions(tuned.lam_), atol=1e-3)
    errors = [abs(predictions(tuned.lam_ * 3.0**k) - y[test]).mean() for k in range(-4, 5)]
    assert errors[4] < 1.03 * min(errors)
    assert tuned.held_out_mae_[0] == pytest.approx(errors[4], rel=0.2)


@pytest.mark.usefixtures("small_subsets")
def test_the_rows_that_report_the_error_have_no_say_in_the_settings():
    x = np.random.default_rng(0).uniform(-1, 1, size=(1000, 4))
    y = np.abs(x).sum(axis=1)
    first = krrjax.KernelRidgeCV().fit(x, y)
    reporting = first.calibration_.weights[:, 0] != 0
    second = krrjax.KernelRidgeCV().fit(x, y + 1e-3 * reporting)
    assert 200 < reporting.sum() < 300
    np.testing.assert_array_equal(second.cv_mae_, first.cv_mae_)


@pytest.mark.usefixtures("small_subsets")
def test_the_users_own_splits_decide_lam_and_few_groups_suffice():
    x = np.random.default_rng(0).uniform(-1, 1, size=(600, 4))
    y, groups = np.abs(x).sum(axis=1), np.arange(600) % 6
    tuned = krrjax.KernelRidgeCV(cv=selection.PredefinedSplit(groups)).fit(x, y)
    assert tuned.lam_ == tuned.lams_[tuned.cv_mae_.min(axis=0).argmin()]
    assert krrjax.KernelRidgeCV().fit(x, y, groups).score(x, y) > 0.9


@pytest.mark.usefixtures("small_subsets")
def test_lam_rises_past_a_grid_that_only_suits_the_subset():
    x = np.random.default_rng(1).uniform(-1, 1, size=(4000, 4))
    y = (np.abs(x) ** 3).sum(axis=1)
    tuned = krrjax.KernelRidgeCV(tol=1e-9).fit(x[:3000], y[:3000])
    assert tuned.lam_ > tuned.lams_.max() and tuned.residual_ <= 1e-9
    assert tuned.score(x[3000:], y[3000:]) > 0.99


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"sigmas": [1, -1]}, "Each of sigmas must be a finite number above 0, not -1"),
        ({"lams": [np.nan]}, "Each of lams must be a finite number 0 or more"),
        ({"sigmas": []}, "sigmas must be a list of one or more"),
        ({"cv": 1}, "cv must be 2 or more folds"),
        ({"cv": 500}, "cv=500 needs that many distinct rows"),
        ({"rhos": {"rho2": [0.1]}}, "only MBTR has widths"),
        ({"solver": "lu"}, "solver must be one of"),
    ],
)
def test_bad_settings_are_named(settings, message):
    with pytest.raises(ValueError, match=message):
        krrjax.KernelRidgeCV(**settings).fit(X, Y)
