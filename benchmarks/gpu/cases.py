"""One measurement each. They need NumPy, JAX and scikit-learn; the peers need PyTorch."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import krrjax
from benchmarks.harness import Result, qm9_split, timed
from benchmarks.speed.inputs import LAMS, SIGMAS, SPECIES, coulomb_triangles
from krrjax.engine.features import dense_features
from krrjax.engine.kernels import Laplacian
from krrjax.engine.runtime import (
    compiled,
    default_device,
    describe_device,
    float64,
    use_tiling,
)

SIGMA, LAM, LAPLACIAN_SIGMA = 2.0, 1e-3, 4000.0


def device(file: str, count: int) -> Result:
    return {"name": f"{describe_device()}, JAX {jax.__version__}"}


def molecules_to_predictions(file: str, count: int, warm_runs: int = 1) -> Result:
    training, test = qm9_split(count, min(10_000, count // 3), file)
    model = krrjax.KernelRidge(sigma=SIGMA, lam=LAM, descriptor=krrjax.MBTR(species=SPECIES))
    y = training.properties["homo"]
    times, predicted = timed(lambda: model.fit(training, y).predict(test), warm_runs)
    mae = np.abs(predicted - test.properties["homo"]).mean()
    checking, residual = timed(lambda: model.residual_, 0)
    note = f"{model.solver_}, residual {residual:.0e} in {checking['first']:.1f} s more"
    return times | _device_peak() | {"note": f"{note}, MAE {mae:.3f} eV"}


def laplacian_kernel(file: str, count: int) -> Result:
    """From a host array to one triangle of tiles on the device, as a fit makes them."""
    X, kernel = _coulomb(file, count), Laplacian(LAPLACIAN_SIGMA)

    @float64()
    def job() -> Any:
        tiles = dense_features(X, np.zeros(X.shape[1])).tiles(kernel.p)
        lower = [[kernel.tile(a, b) for b in tiles[: i + 1]] for i, a in enumerate(tiles)]
        return jax.block_until_ready(lower), tiles

    times, (lower, tiles) = timed(job)
    total = sum(
        np.asarray(tile)[: len(tiles[i].rows), : len(tiles[j].rows)].sum() * (1 + (i != j))
        for i, row in enumerate(lower)
        for j, tile in enumerate(row)
    )
    return times | _device_peak() | {"answer": total / count**2}


@float64()
def laplacian_kernel_in_plain_jax(file: str, count: int) -> Result:
    # With XLA's tuning on the card, this would compile for minutes.
    @compiled
    def kernel(X: jax.Array) -> jax.Array:
        def row(x: jax.Array) -> jax.Array:
            return jnp.exp(-jnp.abs(X - x).sum(axis=1) / LAPLACIAN_SIGMA)

        return jax.lax.map(row, X, batch_size=128)

    X = _coulomb(file, count)
    times, K = timed(lambda: kernel(X).block_until_ready())
    return times | _device_peak() | {"answer": float(K.mean())}


def laplacian_kernel_in_torch(file: str, count: int) -> Result:
    import torch

    X = _coulomb(file, count)

    def job() -> Any:
        rows = _to_torch(X)
        # In strips, because cdist launches one block for each pair, up to a 32-bit limit.
        K = rows.new_empty(count, count)
        for start in range(0, count, 4096):
            K[start : start + 4096] = torch.cdist(rows[start : start + 4096], rows, p=1)
        return float(K.div_(-LAPLACIAN_SIGMA).exp_().mean())

    times, mean = timed(job)
    return times | _torch_peak() | {"answer": mean}


def gaussian_fit(file: str, count: int) -> Result:
    X, y = _mbtr(file, count)
    times, model = timed(lambda: krrjax.KernelRidge("gaussian", SIGMA, LAM, center=False).fit(X, y))
    return times | _device_peak() | {"answer": model.dual_coef_[:200] * LAM}


def gaussian_fit_in_torch(file: str, count: int) -> Result:
    import torch

    X, y = _mbtr(file, count)

    def job() -> np.ndarray:
        rows = _to_torch(X)
        norms = rows.square().sum(dim=1)
        K = (rows @ rows.T).mul_(-2).add_(norms[:, None]).add_(norms[None, :])
        K.clamp_(min=0).mul_(-0.5 / SIGMA**2).exp_().diagonal().fill_(1 + LAM)
        factor = torch.linalg.cholesky(K)
        del K
        return torch.cholesky_solve(_to_torch(y)[:, None], factor)[:, 0].cpu().numpy()

    times, weights = timed(job)
    return times | _torch_peak() | {"answer": weights[:200] * LAM}


def search(file: str, count: int) -> Result:
    training = qm9_split(count, 0, file)[0]
    model = krrjax.KernelRidgeCV("gaussian", SIGMAS["gaussian"], LAMS, descriptor=krrjax.MBTR())
    times, _ = timed(lambda: model.fit(training, training.properties["homo"]), 0)
    return times | _device_peak() | {"note": f"best cell {model.cv_mae_.min():.3f} eV"}


def literature_case(file: str, count: int, solver: str = "auto") -> Result:
    """HOMO from Coulomb triangles with σ = 5120 and λ = 1e-8·n, as in ASkotch and RPCholesky."""
    training, test = qm9_split(count, count // 10, file)
    model = krrjax.KernelRidge("laplacian", 5120.0, 1e-8 * count, solver=solver)
    X = coulomb_triangles(training)
    times, _ = timed(lambda: model.fit(X, training.properties["homo"]), 0)
    mae = np.abs(model.predict(coulomb_triangles(test)) - test.properties["homo"]).mean()
    note = f"{model.solver_}, {model.n_iter_} steps, residual {model.residual_:.0e}"
    return times | _device_peak() | {"note": f"{note}, MAE {mae:.3f} eV"}


def sweep(file: str, count: int, name: str, values: list[int]) -> Result:
    """Warm seconds from molecules to predictions, for each value of one of the engine's sizes."""
    notes = []
    for value in values:
        with use_tiling(**{name: value}):
            notes.append(f"{value}: {molecules_to_predictions(file, count)['warm']:.2f} s")
    return {"note": "; ".join(notes)}


def _coulomb(file: str, count: int) -> np.ndarray:
    return coulomb_triangles(qm9_split(count, 0, file)[0])


def _mbtr(file: str, count: int) -> tuple[np.ndarray, np.ndarray]:
    training = qm9_split(count, 0, file)[0]
    return krrjax.MBTR(species=SPECIES).fit_transform(training), training.properties["homo"]


def _device_peak() -> Result:
    stats = default_device().memory_stats()
    return {"device_gib": stats["peak_bytes_in_use"] / 2**30} if stats else {}


def _to_torch(array: np.ndarray) -> Any:
    import torch

    return torch.from_numpy(array).to("cuda" if torch.cuda.is_available() else "cpu")


def _torch_peak() -> Result:
    import torch

    on_card = torch.cuda.is_available()
    return {"device_gib": torch.cuda.max_memory_allocated() / 2**30} if on_card else {}
