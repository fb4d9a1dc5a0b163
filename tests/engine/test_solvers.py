import subprocess
import sys
from contextlib import nullcontext
from types import SimpleNamespace

import numpy as np
import pytest
from sklearn.gaussian_process import GaussianProcessRegressor, kernels
from sklearn.kernel_ridge import KernelRidge as Reference

import krrjax
from krrjax.engine import conjugate, holdout
from krrjax.engine.features import dense_features
from krrjax.engine.kernels import Gaussian, Laplacian, Linear, Matern32
from krrjax.engine.solve import Solver
from krrjax.engine.system import SolverError
from krrjax.support import events, progress
from krrjax.support.files import cache_folder

RANDOM = np.random.default_rng(0)
X, QUERIES = RANDOM.normal(size=(2, 250, 8))
Y = np.column_stack([np.sin(X[:, 0]) + 5, X[:, 1] * X[:, 2]])


def reference(kernel, sigma, lam):
    if kernel == "gaussian":
        return Reference(kernel="rbf", gamma=0.5 / sigma**2, alpha=lam)
    return Reference(kernel="laplacian", gamma=1 / sigma, alpha=lam)


@pytest.mark.parametrize("kernel", ["gaussian", "laplacian"])
@pytest.mark.parametrize("count", [1, 63, 64, 65, 250])
def test_cholesky_matches_scikit_learn_at_any_size(kernel, count):
    model = krrjax.KernelRidge(kernel, 3.0, 1e-4, center=False).fit(X[:count], Y[:count])
    expected = reference(kernel, 3.0, 1e-4).fit(X[:count], Y[:count])
    np.testing.assert_allclose(model.predict(QUERIES), expected.predict(QUERIES), atol=1e-8)
    assert model.solver_ == "cholesky"


@pytest.mark.parametrize("kernel", ["gaussian", "laplacian"])
@pytest.mark.parametrize("solver", ["mixed", "cg"])
def test_other_solvers_give_the_exact_model(kernel, solver):
    model = krrjax.KernelRidge(kernel, 6.0, 1e-7, center=False, solver=solver, tol=1e-9).fit(X, Y)
    expected = reference(kernel, 6.0, 1e-7).fit(X, Y).predict(QUERIES)
    np.testing.assert_allclose(model.predict(QUERIES), expected, atol=1e-6)
    assert model.solver_ == solver and model.n_iter_ > 0


def test_mixed_converges_where_float32_alone_cannot_factor():
    K = krrjax.kernel_matrix(X, sigma=30.0) + 1e-8 * np.eye(len(X))
    assert np.linalg.eigvalsh(K.astype(np.float32).astype(float)).min() < 0
    exact, mixed = (
        krrjax.KernelRidge(sigma=30.0, lam=1e-8, solver=solver).fit(X, Y).predict(QUERIES)
        for solver in ("cholesky", "mixed")
    )
    np.testing.assert_allclose(mixed, exact, atol=1e-4)


@pytest.mark.parametrize("solver", ["cholesky", "mixed", "cg"])
def test_the_reported_residual_is_the_true_one(solver):
    model = krrjax.KernelRidge("laplacian", 20.0, 1e-3, solver=solver, tol=1e-3).fit(X, Y)
    K = krrjax.kernel_matrix(X, kernel="laplacian", sigma=20.0) + 1e-3 * np.eye(len(X))
    sides = Y - Y.mean(axis=0)
    true = np.linalg.norm(sides - K @ model.dual_coef_, axis=0) / np.linalg.norm(sides, axis=0)
    assert model.residual_ == pytest.approx(true.max(), rel=1e-3, abs=1e-13)
    assert 0 < model.residual_ <= 1e-3


def test_a_wild_checkpoint_cannot_fake_a_small_residual(monkeypatch):
    wild = np.random.default_rng(1).normal
    monkeypatch.setattr(conjugate._Checkpoint, "load", lambda self: 1e14 * wild(size=self.shape))
    with pytest.raises(SolverError, match="reached a relative residual"):
        krrjax.KernelRidge("laplacian", 20.0, 1e-3, solver="mixed", tol=1e-3).fit(X, Y)


@pytest.mark.parametrize("solver", ["cholesky", "mixed", "cg"])
def test_a_missed_tolerance_raises(solver, monkeypatch):
    monkeypatch.setattr(conjugate, "MAX_ITERATIONS", 5)
    with pytest.raises(
        SolverError, match=f"{solver} solver reached a relative residual of .*1e-17"
    ):
        krrjax.KernelRidge(sigma=3.0, solver=solver, tol=1e-17).fit(X, Y)


@pytest.mark.parametrize("solver", ["cholesky", "mixed", "cg"])
def test_contradicting_duplicates_without_a_ridge_name_the_cause(solver):
    model = krrjax.KernelRidge(sigma=3.0, lam=0, solver=solver)
    with pytest.raises(ValueError, match=r"λ = 0 is too small.*duplicate rows"):
        model.fit(np.vstack([X[:60], X[:60]]), np.arange(120.0))
    with pytest.raises(ValueError, match="not fitted"):
        model.predict(X)


@pytest.mark.parametrize("solver", ["cholesky", "mixed", "cg"])
def test_held_out_residuals_are_those_of_a_refit(solver, monkeypatch):
    monkeypatch.setattr("krrjax.engine.holdout.HELD_OUT_ROWS", 100)
    groups = np.minimum(np.arange(len(X)), 100 + np.arange(len(X)) // 3)
    groups = np.unique(groups, return_inverse=True)[1]
    features = dense_features(X, np.zeros(8))
    found = Solver(solver, 1e-9).solve(features, Y, groups, Gaussian(3.0), 1e-2).held_out
    K = krrjax.kernel_matrix(X, sigma=3.0)
    for place, row in list(enumerate(found.rows))[::7]:
        kept = groups != groups[row] if solver == "cholesky" else ~np.isin(range(250), found.rows)
        refit = reference("gaussian", 3.0, 1e-2).fit(X[kept], Y[kept]).predict(X[[row]])[0]
        np.testing.assert_allclose(found.residuals[place], Y[row] - refit, atol=1e-6)
        assert found.similarity[place] == pytest.approx(K[row, kept].max())


@pytest.mark.parametrize(
    ("kernel", "peer"),
    [
        (Gaussian(3.0), kernels.RBF(3.0)),
        (Matern32(3.0), kernels.Matern(3.0, nu=1.5)),
        (Linear(2.0), 0.25 * kernels.DotProduct(1e-150)),
        (Laplacian(9.0), kernels.PairwiseKernel(1 / 9, metric="laplacian")),
    ],
)
def test_the_posterior_is_that_of_a_gaussian_process(kernel, peer):
    rows, queries = (dense_features(part, np.zeros(8)) for part in (X, QUERIES))
    posterior = Solver().solve(rows, Y[:, :1], np.arange(len(X)), kernel, 0.01).posterior
    process = GaussianProcessRegressor(peer, alpha=0.01, optimizer=None).fit(X, Y[:, 0])
    mean, deviation = process.predict(QUERIES, return_std=True)
    np.testing.assert_allclose(posterior.mean(queries)[:, 0], mean, atol=1e-8)
    np.testing.assert_allclose(posterior.variance(queries), deviation**2, atol=1e-8)


def test_only_whole_groups_are_held_out():
    groups = np.arange(9000) // 9
    rows = holdout.rows_to_hold_out(groups, 2000)
    assert 2000 <= len(rows) < 2009
    assert set(np.bincount(groups[rows])) == {0, 9}


KILLED_SOLVE = """
import itertools, os, signal, sys
import numpy as np
import krrjax
from krrjax.engine import conjugate, system

real, calls = system.System.times, itertools.count()

def times(*arguments):
    if next(calls) == int(sys.argv[2]):
        os.kill(os.getpid(), signal.SIGKILL)
    return real(*arguments)

system.System.times, conjugate.CHECKPOINT_SECONDS = times, 0
krrjax.KernelRidge("laplacian", 20.0, 1e-6, solver="cg", tol=1e-8).fit(**np.load(sys.argv[1]))
"""


def test_a_killed_solve_resumes_from_its_checkpoint(tmp_path):
    model = krrjax.KernelRidge("laplacian", 20.0, 1e-6, solver="cg", tol=1e-8)
    expected, steps = model.fit(X, Y).dual_coef_, model.n_iter_
    np.savez(tmp_path / "data.npz", X=X, y=Y)
    command = [sys.executable, "-c", KILLED_SOLVE, tmp_path / "data.npz", str(steps - 3)]
    assert subprocess.run(command, timeout=120).returncode == -9
    assert len(list(cache_folder().glob("checkpoints/*.npz"))) == 1
    np.testing.assert_allclose(model.fit(X, Y).dual_coef_, expected, atol=1e-4)
    assert model.n_iter_ < steps / 3
    assert not list(cache_folder().glob("checkpoints/*"))


@pytest.mark.parametrize(
    ("solver", "title"),
    [
        ("cholesky", "Factorising"),
        ("mixed", "Fitting with the mixed solver"),
        ("cg", "Fitting with the cg solver"),
    ],
)
def test_a_long_fit_estimates_its_time_in_a_log(solver, title, monkeypatch, capsys):
    krrjax.KernelRidge(solver=solver).fit(X, Y)
    assert capsys.readouterr().err == ""
    monkeypatch.setattr(progress, "FIRST_ESTIMATE_SECONDS", 0)
    monkeypatch.setattr(progress, "LONG_SECONDS", 0)
    krrjax.KernelRidge(solver=solver).fit(X, Y)
    assert f"{title}: " in (lines := capsys.readouterr().err) and "min left" in lines


@pytest.mark.parametrize("solver", ["cholesky", "mixed", "cg"])
def test_the_bar_of_a_fit_moves_in_steps_and_ends_full(solver, monkeypatch):
    changes = []
    monkeypatch.setattr(events, "progress", lambda *_: nullcontext(changes.append))
    krrjax.KernelRidge("laplacian", 20.0, 1e-3, solver=solver).fit(X, Y)
    shares = np.cumsum(changes)
    assert shares[-1] == pytest.approx(1) and 0 < shares[len(shares) // 2 - 1] < 0.95


def test_a_bar_keeps_its_estimate_when_work_is_added(monkeypatch, capsys):
    clock = iter([0, 60, 60])
    monkeypatch.setattr(progress, "time", SimpleNamespace(monotonic=lambda: next(clock)))
    monkeypatch.setattr("sys.stderr.isatty", lambda: True)
    monkeypatch.setenv("TERM", "xterm")
    with progress.progress("Fitting", 1) as advance:
        advance(1)
        advance(-0.75)
    assert "0:03:00" in capsys.readouterr().err


def test_a_terminal_gets_a_bar(monkeypatch, capsys):
    monkeypatch.setattr(progress, "QUIET_SECONDS", 0)
    monkeypatch.setattr("sys.stderr.isatty", lambda: True)
    monkeypatch.setenv("TERM", "xterm")
    krrjax.KernelRidge().fit(X, Y)
    printed = capsys.readouterr()
    assert "Factorising" in printed.err and printed.out == ""


@pytest.mark.parametrize("kernel", ["gaussian", "laplacian"])
def test_full_sized_tiles_match_scikit_learn(kernel):
    rows = np.random.default_rng(1).normal(size=(2201, 8))
    model = krrjax.KernelRidge(kernel, 3.0, 1e-3, center=False).fit(rows, np.sin(rows[:, 0]))
    expected = reference(kernel, 3.0, 1e-3).fit(rows, np.sin(rows[:, 0])).predict(QUERIES)
    np.testing.assert_allclose(model.predict(QUERIES), expected, atol=1e-8)
