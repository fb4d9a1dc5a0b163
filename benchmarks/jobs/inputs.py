"""The files that the jobs work on, made once."""

from pathlib import Path

import numpy as np
import pandas as pd

import krrjax
from benchmarks.harness import OUTPUT, Result, data_file, qm9_split
from benchmarks.orbital.sets import shuffled
from krrjax.molecules.container import Molecules
from krrjax.molecules.writing import write_xyz

FOLDER = OUTPUT / "jobs"
TITLES = {"qm9": "QM9", "donors": "donors", "aromatics": "SMILES", "benzenoids": "SMILES"}
_TABLES = {
    "aromatics": "compas/compas-2D_single_hetero.csv",
    "benzenoids": "compas/compas-1D_cam-b3lyp_aug-cc-pvdz.csv",
}


def data_path(kind: str, count: int) -> Path:
    return FOLDER / f"{kind}-{count}.{'csv' if kind in _TABLES else 'xyz'}"


def model_path(count: int) -> Path:
    return FOLDER / f"mbtr-{count}.krr"


def make(kind: str, count: int, model_size: int) -> Result:
    """Molecules with the label homo, and a tuned MBTR model of other QM9 molecules."""
    FOLDER.mkdir(parents=True, exist_ok=True)
    if not (path := data_path(kind, count)).exists():
        if kind in _TABLES:
            _table(kind, count).to_csv(path, index=False)
        else:
            write_xyz(path, _structures(kind, count))
    if model_size and not model_path(model_size).exists():
        training = qm9_split(model_size, 0)[0]
        krrjax.KernelRidgeCV().fit(training, training.properties["homo"]).save(
            model_path(model_size)
        )
    return {}


def _structures(kind: str, count: int) -> Molecules:
    if kind == "qm9":
        return qm9_split(60_000 + count, 0)[0][-count:]
    return shuffled("hopv")[0][-count:]


def _table(kind: str, count: int) -> pd.DataFrame:
    table = pd.read_csv(data_file(_TABLES[kind])).rename(columns=str.casefold)
    table = table[table["smiles"].str.len() > len("c1ccccc1")]
    if count == 1:
        # One of 30 atoms. These SMILES spell out their hydrogens.
        table = table[table["smiles"].str.count("[A-Za-z]") == 30]
    homo = next(name for name in table if name.startswith("homo"))
    rows = np.random.default_rng(1).permutation(len(table))[:count]
    return pd.DataFrame({"smiles": table["smiles"], "homo": table[homo]}).iloc[rows]
