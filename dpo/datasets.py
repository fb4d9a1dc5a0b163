"""The paper's 248 polycyclic aromatics and thienoacenes, and its way of splitting them.

The table is by Tuan Hoang Nguyen and co-authors, under the MIT licence.
"""

import csv
import hashlib
import os
from pathlib import Path
from typing import NamedTuple

import numpy as np

from krrjax.support.files import cache_folder

URL = (
    "https://raw.githubusercontent.com/Tuan-H-Nguyen/Machine-Learning-Degree-Pi-Orbital/"
    "bbbad5ae894a6d10a3beb7ab9a71a070b6966e99/sample_DATA/total_dataset.csv"
)
SHA256 = "52562274f30ca01c78b6fe08909da946cec93239b41e5b58338f08f9a908a4ad"
BIN_WIDTH = 0.5  # eV

# The hand-written polynomials hold three more symbols, which the authors keep at zero.
ZERO_SYMBOLS = {"bf": 0.0, "cf": 0.0, "b0": 0.0}

# P7.10 is published with the SMILES of P6.14. This one gives its polynomial and ring count.
_CORRECT_SMILES = {"P7.10": "c1ccc2cc3c(ccc4cc5c(ccc6cc7ccccc7cc65)cc43)cc2c1"}
# The same eight-ring molecule as F8.7.
_DUPLICATE = "F7.14"


class Polyaromatics(NamedTuple):
    """Columns of equal length: the authors' labels and polynomials, and DFT energies in eV."""

    labels: np.ndarray
    smiles: np.ndarray
    polynomials: np.ndarray
    gap: np.ndarray
    ea: np.ndarray
    ip: np.ndarray

    @property
    def energies(self) -> np.ndarray:
        """Gap, EA and IP side by side, of shape (molecules, 3)."""
        return np.column_stack([self.gap, self.ea, self.ip])


def polyaromatics(corrected: bool = False) -> Polyaromatics:
    """The 248 rows as published, or 247 with one wrong SMILES mended and one duplicate dropped.

    Reads `dpo/total_dataset.csv` under `KRRJAX_DATA` if that is set, and otherwise downloads it
    into the cache once.
    """
    with _table_path().open(encoding="utf-8-sig", newline="") as stream:
        rows = list(csv.DictReader(stream))
    if corrected:
        rows = [row for row in rows if row["No"] != _DUPLICATE]
        for row in rows:
            row["smiles"] = _CORRECT_SMILES.get(row["No"], row["smiles"])
    texts = [[row[key].strip() for row in rows] for key in ("No", "smiles", "DPO equation")]
    energies = [[float(row[key]) for row in rows] for key in ("BG", "EA", "IP")]
    return Polyaromatics(*np.array(texts, dtype=object), *np.array(energies))


def stratified_split(gap: np.ndarray, train_size: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Training and test indices. Each 0.5 eV bin of `gap` gives its share.

    As in the authors' program, shares round to the nearest whole number, and random molecules
    from any bin then make up or trim the difference.
    """
    bins = np.floor(np.asarray(gap) / BIN_WIDTH)
    if not 0 < train_size <= len(bins):
        raise ValueError(f"train_size must be from 1 to {len(bins)}, not {train_size}.")
    random = np.random.default_rng(seed)
    chosen = np.zeros(len(bins), dtype=bool)
    for value in np.unique(bins):
        members = np.flatnonzero(bins == value)
        chosen[random.permutation(members)[: round(train_size * len(members) / len(bins))]] = True
    excess = chosen.sum() - train_size
    candidates = np.flatnonzero(chosen if excess > 0 else ~chosen)
    chosen[random.permutation(candidates)[: abs(excess)]] ^= True
    return np.flatnonzero(chosen), np.flatnonzero(~chosen)


def _table_path() -> Path:
    if folder := os.environ.get("KRRJAX_DATA"):
        path = Path(folder) / "dpo" / "total_dataset.csv"
        if hashlib.sha256(path.read_bytes()).hexdigest() != SHA256:
            raise ValueError(f"{path} is not the published table. Get it again from {URL}")
        return path

    import pooch

    try:
        return Path(pooch.retrieve(URL, f"sha256:{SHA256}", "dpo-248.csv", cache_folder()))
    except OSError as error:
        raise OSError(
            f"Could not download {URL} ({type(error).__name__}). Save it as dpo/total_dataset.csv "
            "in a folder of your choice, and set KRRJAX_DATA to that folder."
        ) from error
