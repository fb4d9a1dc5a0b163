"""The inputs that both sides of each case get. Arrays are made once and read from files."""

from pathlib import Path

import numpy as np
from sklearn.model_selection import KFold

import krrjax
from benchmarks.harness import Result, qm9_split
from krrjax.molecules.container import Molecules

FOLDS = KFold(5, shuffle=True, random_state=0)
TEST_ROWS = 200
SPECIES = [1, 6, 7, 8, 9]

LAMS = np.logspace(-7, -1, 12)
SIGMAS = {"gaussian": np.geomspace(0.5, 16, 12), "laplacian": np.geomspace(250, 32000, 12)}
TUNING_GRID = {
    "rho2": [0.01, 0.02, 0.04],
    "rho3": [0.045, 0.09, 0.18],
    "sigmas": np.geomspace(0.25, 8, 6).tolist(),
    "lams": np.logspace(-6, -1, 6).tolist(),
}


def write_arrays(folder: str, count: int, file: str | None) -> Result:
    """Features and labels of `count` training molecules, then `TEST_ROWS` more."""
    molecules = Molecules.concatenate(qm9_split(count, TEST_ROWS, file))
    np.save(Path(folder, "homo.npy"), molecules.properties["homo"])
    np.save(Path(folder, "mbtr.npy"), krrjax.MBTR(species=SPECIES).fit_transform(molecules))
    np.save(Path(folder, "coulomb.npy"), coulomb_triangles(molecules))
    return {}


def coulomb_triangles(molecules: Molecules) -> np.ndarray:
    """One triangle of each matrix, (n, 435): qmllib's own layout, which halves a peer's work."""
    squares = krrjax.CoulombMatrix(29).fit_transform(molecules).reshape(-1, 29, 29)
    i, j = np.tril_indices(29)
    return np.ascontiguousarray(squares[:, i, j])


def read_array(folder: str, name: str, count: int) -> tuple[np.ndarray, np.ndarray]:
    """The first `count` rows, and the test rows."""
    path = Path(folder, f"{name}.npy")
    mapped = np.load(path, mmap_mode="r")
    # Read, not copied from the map, whose pages would count as memory a second time.
    head = np.fromfile(path, count=count * mapped[0].size, offset=mapped.offset)
    return head.reshape(count, *mapped.shape[1:]), np.array(mapped[-TEST_ROWS:])


def gamma(kernel: str, sigma: float) -> float:
    return 0.5 / sigma**2 if kernel == "gaussian" else 1 / sigma
