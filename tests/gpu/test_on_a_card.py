"""Run by `make gpu-test`. With KRRJAX_REHEARSE=1 they run on the CPU, at small sizes."""

import os
import subprocess
import sys

import jax
import numpy as np
import pytest
from sklearn.kernel_ridge import KernelRidge as Reference
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.model_selection import KFold, cross_val_score

import krrjax
from krrjax.engine import memory
from krrjax.engine.runtime import float64

REHEARSAL = bool(os.environ.get("KRRJAX_REHEARSE"))
COUNT = 250 if REHEARSAL else 4500
# 46,341² is the first square past 2³¹.
LARGE = 470 if REHEARSAL else 47_000

pytestmark = pytest.mark.gpu


@pytest.fixture(scope="module")
def data():
    if jax.default_backend() != "gpu" and not REHEARSAL:
        pytest.skip("JAX sees no GPU")
    molecules = krrjax.datasets.qm9_sample()
    return molecules[:COUNT], molecules[:COUNT].properties["homo"], molecules[-200:]


@pytest.mark.parametrize(
    "descriptor", [krrjax.MBTR.paper(rho3=1e-3), krrjax.MBTR(), krrjax.CoulombMatrix()]
)
def test_descriptors_match_the_cpu(data, descriptor):
    on_card = descriptor.fit_transform(data[2])
    with jax.default_device(jax.devices("cpu")[0]):
        np.testing.assert_allclose(on_card, descriptor.fit_transform(data[2]), atol=1e-7)
    assert on_card.any()


@pytest.mark.parametrize("solver", ["cholesky", "mixed", "cg"])
@pytest.mark.parametrize(("kernel", "sigma"), [("gaussian", 100.0), ("laplacian", 4000.0)])
def test_solvers_match_scikit_learn(data, solver, kernel, sigma):
    molecules, y, queries = data
    X, Q = (krrjax.CoulombMatrix(29).fit_transform(part) for part in (molecules, queries))
    model = krrjax.KernelRidge(kernel, sigma, 1e-3, center=False, solver=solver, tol=1e-10)
    name, gamma = ("rbf", 0.5 / sigma**2) if kernel == "gaussian" else (kernel, 1 / sigma)
    expected = Reference(kernel=name, gamma=gamma, alpha=1e-3).fit(X, y).predict(Q)
    np.testing.assert_allclose(model.fit(X, y).predict(Q), expected, atol=1e-6)


def test_the_search_matches_scikit_learn(data):
    X, y = krrjax.MBTR().fit_transform(data[0]), data[1]
    search = krrjax.KernelRidgeCV("gaussian", [2.0], [1e-5, 1e-2], center=False).fit(X, y)
    K, folds = rbf_kernel(X, gamma=1 / 8), KFold(5, shuffle=True, random_state=0)
    for lam, error in zip(search.lams_, search.cv_mae_[0], strict=True):
        reference = Reference(kernel="precomputed", alpha=lam)
        scores = cross_val_score(reference, K, y, cv=folds, scoring="neg_mean_absolute_error")
        assert error == pytest.approx(-scores.mean(), abs=1e-6)


def test_a_model_from_the_card_predicts_the_same_on_a_cpu(data, tmp_path):
    molecules, y, queries = data
    model = krrjax.KernelRidgeCV(descriptor=krrjax.MBTR()).fit(molecules[:180], y[:180])
    model.save(tmp_path / "model.krr")
    script = (
        "import sys, krrjax, numpy; queries = krrjax.datasets.qm9_sample()[-200:]; "
        "numpy.save(sys.argv[2], krrjax.load(sys.argv[1]).predict_interval(queries))"
    )
    command = [sys.executable, "-c", script, tmp_path / "model.krr", tmp_path / "cpu.npy"]
    subprocess.run(command, env=os.environ | {"JAX_PLATFORMS": "cpu"}, check=True)
    on_cpu = np.load(tmp_path / "cpu.npy")
    np.testing.assert_allclose(on_cpu, model.predict_interval(queries), atol=1e-6)


@pytest.mark.parametrize("solver", ["cholesky", "mixed"])
def test_self_tuning_ends_in_the_exact_model_of_its_settings(data, solver):
    molecules, y, queries = data
    model = krrjax.KernelRidgeCV(descriptor=krrjax.CoulombMatrix(29), solver=solver).fit(
        molecules, y
    )
    X, Q = (model.descriptor_.transform(part) for part in (molecules, queries))
    reference = Reference(kernel="laplacian", gamma=1 / model.sigma_, alpha=model.lam_)
    expected = reference.fit(X, y - y.mean()).predict(Q) + y.mean()
    np.testing.assert_allclose(model.predict(queries), expected, atol=1e-4)


@pytest.mark.skipif(REHEARSAL, reason="main memory would be asked for")
def test_a_card_that_runs_out_gives_a_memory_error(data):
    with pytest.raises(MemoryError, match="ran out of memory"), float64():
        jax.numpy.ones(2**37).block_until_ready()


def test_past_the_32_bit_boundary(data):
    if memory.free_bytes() < 8 * LARGE**2:
        pytest.skip("the card is too small")
    X = np.random.default_rng(0).normal(size=(LARGE, 6))
    y, last = np.sin(X[:, 0]), np.arange(LARGE - 100, LARGE)
    split = [(np.arange(LARGE - 400, LARGE - 100), last)]
    model = krrjax.KernelRidgeCV("gaussian", [1.0], [1e-2], cv=split, center=False).fit(X, y)
    rows = rbf_kernel(X[last], X, gamma=0.5)
    weights = model.dual_coef_
    np.testing.assert_allclose(rows @ weights + 1e-2 * weights[last], y[last], atol=1e-8)
    assert model.residual_ < 1e-9
    reference = Reference(kernel="rbf", gamma=0.5, alpha=1e-2)
    score = cross_val_score(reference, X, y, cv=split, scoring="neg_mean_absolute_error")[0]
    assert model.cv_mae_[0, 0] == pytest.approx(-score, abs=1e-6)
