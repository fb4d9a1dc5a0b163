"""The peer's side of each case, on all cores. Slow searches run a few cells, and are scaled.

`cells` says where in our table of errors the peer's `answer` belongs.
"""

import os
import warnings
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
from scipy.linalg import cho_factor, cho_solve
from scipy.linalg.blas import dsyrk
from sklearn.kernel_ridge import KernelRidge
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.model_selection import GridSearchCV

from benchmarks.harness import Result, qm9_split, timed
from benchmarks.speed.inputs import FOLDS, LAMS, SIGMAS, SPECIES, TUNING_GRID, gamma, read_array

CORES = os.cpu_count() or 1


def laplacian_kernel(folder: str, count: int, file: str | None) -> Result:
    from qmllib.kernels import laplacian_kernel_symmetric

    X, _ = read_array(folder, "coulomb", count)
    times, K = timed(lambda: laplacian_kernel_symmetric(X, 4000.0), 3)
    return times | {"answer": K[::37, ::41]}


def mbtr(folder: str, count: int, file: str | None) -> Result:
    frames = qm9_split(count, 0, file)[0].to_ase()
    times, X = timed(lambda: _dscribe_mbtr(frames, 0.02, 0.09), 0)
    return times | {"answer": X[::97, ::7]}


def gaussian_fit(folder: str, count: int, file: str | None) -> Result:
    (X, test), (y, _) = read_array(folder, "mbtr", count), read_array(folder, "homo", count)
    model = KernelRidge(kernel="rbf", gamma=gamma("gaussian", 2.0), alpha=1e-3)
    times, _ = timed(lambda: model.fit(X, y))
    return times | {"answer": model.predict(test)}


def gaussian_by_hand(folder: str, count: int, file: str | None) -> Result:
    """One triangle of the kernel, made and factored in place, with no check and no error bar."""
    (X, test), (y, _) = read_array(folder, "mbtr", count), read_array(folder, "homo", count)
    scale = gamma("gaussian", 2.0)

    def fit() -> np.ndarray:
        K = dsyrk(2 * scale, X.T, trans=1)
        halves = K.diagonal() / 2

        def finish(start: int) -> None:
            columns = slice(start, start + 16)
            part = K[: columns.stop, columns]
            part -= halves[: columns.stop, None] + halves[columns]
            np.exp(part, out=part)

        with ThreadPoolExecutor(CORES) as pool:
            list(pool.map(finish, range(0, count, 16)))
        K[np.diag_indices(count)] += 1e-3
        return cho_solve(cho_factor(K, overwrite_a=True, check_finite=False), y, check_finite=False)

    times, weights = timed(fit)
    return times | {"answer": rbf_kernel(test, X, gamma=scale) @ weights}


def search_mbtr(folder: str, count: int, file: str | None) -> Result:
    from himalaya.kernel_ridge import solve_multiple_kernel_ridge_random_search

    X, y = (read_array(folder, name, count)[0] for name in ("mbtr", "homo"))
    K = rbf_kernel(X, gamma=gamma("gaussian", SIGMAS["gaussian"][4]))

    def negative_mae(true: np.ndarray, predicted: np.ndarray) -> np.ndarray:
        return -np.abs(predicted - true).mean(axis=-2)

    def search() -> Any:
        # The routine behind its KernelRidgeCV, without that class's refit.
        return solve_multiple_kernel_ridge_random_search(
            K[None],
            y[:, None],
            n_iter=np.ones((1, 1)),
            alphas=LAMS,
            score_func=negative_mae,
            cv=FOLDS,
            return_weights=None,
            diagonalize_method="eigh",
            progress_bar=False,
        )[2]

    times, scores = timed(search, 0)
    # It gives only the best λ's score.
    return _scaled(times["warm"] * 12, "1 σ of 12") | {"answer": -scores.max(), "cells": [4]}


def search_coulomb(folder: str, count: int, file: str | None) -> Result:
    X, y = (read_array(folder, name, count)[0] for name in ("coulomb", "homo"))
    seconds, errors = _grid_search(X, y, "laplacian", SIGMAS["laplacian"][6], LAMS[[6, 9]])
    return _scaled(seconds * 72, "2 cells of 144") | {"answer": errors, "cells": [6, [6, 9]]}


def tuned_model(folder: str, count: int, file: str | None) -> Result:
    molecules, grid = qm9_split(count, 0, file)[0], TUNING_GRID
    frames = molecules.to_ase()
    describing, X = timed(lambda: _dscribe_mbtr(frames, grid["rho2"][1], grid["rho3"][1]), 0)
    y, lams = molecules.properties["homo"], np.array(grid["lams"])[[3, 4]]
    seconds, errors = _grid_search(X, y, "gaussian", grid["sigmas"][2], lams)
    # Each term needs describing once for each of its three widths, not nine times.
    total = 3 * describing["warm"] + seconds * 162
    return _scaled(total, "2 cells of 324") | {"answer": errors, "cells": [1, 1, 2, [3, 4]]}


def _scaled(seconds: float, measured: str) -> Result:
    return {"warm": seconds, "scaled_from": measured}


def _grid_search(
    X: np.ndarray, y: np.ndarray, kernel: str, sigma: float, lams: np.ndarray
) -> tuple[float, np.ndarray]:
    """Seconds and errors for some cells, with one process a core and its start-up left out."""
    name = "rbf" if kernel == "gaussian" else kernel
    search = GridSearchCV(
        KernelRidge(kernel=name, gamma=gamma(kernel, sigma)),
        {"alpha": lams},
        scoring="neg_mean_absolute_error",
        cv=FOLDS,
        n_jobs=CORES,
        refit=False,
    )
    search.fit(X[:50], y[:50])
    times, _ = timed(lambda: search.fit(X, y), 0)
    return times["warm"], -search.cv_results_["mean_test_score"]


def _dscribe_mbtr(frames: list[Any], rho2: float, rho3: float) -> np.ndarray:
    from dscribe.descriptors import MBTR

    warnings.simplefilter("ignore", FutureWarning)
    terms = [
        MBTR(
            species=SPECIES,
            geometry={"function": function},
            grid={"min": low, "max": 1, "n": 200, "sigma": rho},
            weighting={"function": "exp", "scale": 0.5, "threshold": 1e-3},
            normalization="l2",
        )
        for function, low, rho in (("inverse_distance", 0, rho2), ("cosine", -1, rho3))
    ]
    return np.hstack([term.create(frames, n_jobs=CORES) for term in terms])
