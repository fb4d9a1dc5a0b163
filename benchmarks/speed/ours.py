"""Our side of each case. `operations` counts the arithmetic that the method needs."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from threadpoolctl import threadpool_info

import krrjax
from benchmarks.harness import Result, qm9_split, timed
from benchmarks.speed.inputs import FOLDS, LAMS, SIGMAS, SPECIES, TUNING_GRID, read_array
from krrjax.engine.features import SLAB, Tile, dense_features
from krrjax.engine.runtime import float64, matmul


def ceiling(sizes: tuple[int, ...] = (512, 1024, 2048)) -> Result:
    """The best float64 matrix product that NumPy and XLA reach here, in operations a second."""

    def best(product: Callable[[Any, Any], Any], convert: Callable[[np.ndarray], Any]) -> float:
        def rate(size: int) -> float:
            a, b = (convert(np.random.default_rng(seed).random((size, size))) for seed in (0, 1))
            return 2 * size**3 / timed(lambda: jax.block_until_ready(product(a, b)), 8)[0]["warm"]

        return max(rate(size) for size in sizes)

    with float64():
        xla = best(jax.jit(matmul), jnp.asarray)
    kernels = {
        it.get("architecture", it["internal_api"])
        for it in threadpool_info()
        if it["user_api"] == "blas"
    }
    return {"xla": xla, "numpy": best(np.matmul, np.asarray), "blas": ", ".join(sorted(kernels))}


def laplacian_kernel(folder: str, count: int, file: str | None) -> Result:
    X, _ = read_array(folder, "coulomb", count)
    times, K = timed(lambda: krrjax.kernel_matrix(X, kernel="laplacian", sigma=4000.0), 3)
    with float64():
        tiles = dense_features(X, np.zeros(X.shape[1])).tiles(1)
    # A minimum and an addition for each feature of each pair.
    return times | {"answer": K[::37, ::41], "operations": 2 * shared_entries(tiles)}


def mbtr(folder: str, count: int, file: str | None) -> Result:
    frames = qm9_split(count, 0, file)[0].to_ase()
    times, X = timed(lambda: krrjax.MBTR.paper(species=SPECIES).fit_transform(frames), 3)
    return times | {"answer": X[::97, ::7]}


def gaussian_fit(folder: str, count: int, file: str | None) -> Result:
    (X, test), (y, _) = read_array(folder, "mbtr", count), read_array(folder, "homo", count)
    times, model = timed(lambda: krrjax.KernelRidge("gaussian", 2.0, 1e-3, center=False).fit(X, y))
    operations = count**3 / 3 + 2 * shared_entries(model.fitted_.posterior.tiles)
    return times | {"answer": model.predict(test), "operations": operations}


gaussian_by_hand = gaussian_fit


def search_mbtr(folder: str, count: int, file: str | None) -> Result:
    return _search(folder, count, "mbtr", "gaussian")


def search_coulomb(folder: str, count: int, file: str | None) -> Result:
    return _search(folder, count, "coulomb", "laplacian")


def tuned_model(folder: str, count: int, file: str | None) -> Result:
    molecules = qm9_split(count, 0, file)[0]
    grid = TUNING_GRID

    def fit(values: int) -> Any:
        model = krrjax.KernelRidgeCV(
            "gaussian",
            grid["sigmas"][: 1 if values == 1 else None],
            grid["lams"],
            rhos={name: grid[name][:values] for name in ("rho2", "rho3")},
            descriptor=krrjax.MBTR.paper(species=SPECIES),
            center=False,
            # The peer's very folds: ours would keep QM9's few duplicates together.
            cv=FOLDS,
        )
        return model.fit(molecules, molecules.properties["homo"])

    times, model = _warm_after(lambda: fit(1), lambda: fit(3))
    return times | {"answer": model.cv_mae_, "operations": 54 * _search_operations(count)}


def growth_point(count: int, file: str | None) -> Result:
    """From molecules to predictions, with fixed settings."""
    training, test = qm9_split(count, count // 4, file)
    model = krrjax.KernelRidge(sigma=2.0, lam=1e-3, descriptor=krrjax.MBTR(species=SPECIES))
    times, _ = timed(lambda: model.fit(training, training.properties["homo"]), 0)
    predicting, predicted = timed(lambda: model.predict(test), 0)
    return times | {
        "predict": predicting["first"],
        "mae": np.abs(predicted - test.properties["homo"]).mean(),
        "residual": model.residual_,
        "solver": model.solver_,
        "operations": count**3 / 3 + 2 * shared_entries(model.fitted_.posterior.tiles),
    }


def _search(folder: str, count: int, name: str, kernel: str) -> Result:
    X, y = (read_array(folder, array, count)[0] for array in (name, "homo"))

    def fit(sigmas: np.ndarray) -> Any:
        return krrjax.KernelRidgeCV(kernel, sigmas, LAMS, center=False).fit(X, y)

    times, model = _warm_after(lambda: fit(SIGMAS[kernel][:1]), lambda: fit(SIGMAS[kernel]))
    return times | {"answer": model.cv_mae_, "operations": 12 * _search_operations(count)}


def _warm_after(small: Callable[[], Any], whole: Callable[[], Any]) -> tuple[Result, Any]:
    """Time a long job once, warm. Compilation is measured on one σ, which has the same shapes."""
    compiling = timed(small)[0]
    times, value = timed(whole, 0)
    return times | {"first": times["warm"] + max(0, compiling["first"] - compiling["warm"])}, value


def _search_operations(count: int) -> float:
    """For one σ: a factor, its inverse, and the five diagonal blocks of their product."""
    return (1 / 3 + 1 / 3 + 0.1) * count**3


def shared_entries(tiles: list[Tile], others: list[Tile] | None = None) -> int:
    """Pairs of rows times the columns that both of their tiles hold. Default: one triangle."""
    return sum(
        len(left.rows) * len(right.rows) * len(left.slabs.keys() & right.slabs.keys()) * SLAB
        for index, left in enumerate(tiles)
        for right in others or tiles[: index + 1]
    )
