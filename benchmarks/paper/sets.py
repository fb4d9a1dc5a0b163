"""The study's sets, split so that no test molecule had a say in a constant of krrjax."""

import os
from pathlib import Path

import numpy as np

import krrjax
from benchmarks.harness import data_file, qm9_order
from benchmarks.orbital.sets import FILES, QM9_TEST, shuffled
from krrjax.molecules.connectivity import graph_numbers
from krrjax.molecules.container import Molecules
from krrjax.studies.points import Study
from krrjax.studies.splits import Splits

TITLES = {
    "qm9": "QM9",
    "oe62": "Part of OE62",
    "aa": "Amino acids, conformers split freely",
    "aa-systems": "Amino acids, systems held out",
    "pbe": "QM9, the paper's labels",
}
_PBE_FILE = "qm9-pbe/qm9_pbe_1k.extxyz.gz"
# Constants were chosen on the start of the benchmarks' shuffle of QM9, and its end was in view.
_QM9_DEVELOPMENT = 40_000
# No other run has used these seeds.
_FIRST_SEED = 2027


class UnseenTests(Splits):
    """Splits that never test on a molecule for which `seen`, shape (n,), is true."""

    def __init__(self, groups: np.ndarray, test_size: int, seen: np.ndarray) -> None:
        super().__init__(groups, test_size)
        self.seen = seen

    def rows(self, size: int, repeat: int) -> tuple[np.ndarray, np.ndarray]:
        order = self.order(_FIRST_SEED + repeat)
        test = order[~self.seen[order]][-self.test_size :]
        training = order[~np.isin(self.groups[order], self.groups[test])]
        if len(training) < size:
            raise ValueError(
                f"Only {len(training):,} molecules are left to train on, not {size:,}."
            )
        return training[:size], test


def at_hand(name: str) -> bool:
    """All sets but QM9 are files under KRRJAX_DATA."""
    if name == "qm9":
        return True
    file = _PBE_FILE if name == "pbe" else FILES[name.partition("-")[0]][0]
    return bool(os.environ.get("KRRJAX_DATA")) and data_file(file).exists()


def study_of(name: str, test_size: int, folder: Path, *, sample: bool) -> Study:
    """One of `TITLES`, with HOMO energies in eV. `sample` takes the shipped sample for QM9."""
    molecules, seen = _molecules(name, sample)
    systems = molecules.properties["system"] if name == "aa-systems" else None
    y = molecules.properties["homo_eV" if name == "pbe" else "homo"]
    study = Study(
        molecules,
        y,
        test_size=test_size,
        groups=systems,
        split_copies=systems is None,
        folder=folder,
    )
    study.splits = UnseenTests(study.splits.groups, test_size, seen)
    return study


def _molecules(name: str, sample: bool) -> tuple[Molecules, np.ndarray]:
    if name == "qm9":
        molecules = krrjax.datasets.qm9_sample() if sample else krrjax.datasets.qm9()
        order, seen = qm9_order(len(molecules)), np.zeros(len(molecules), bool)
        seen[order[:_QM9_DEVELOPMENT]] = seen[order[-QM9_TEST:]] = not sample
        return molecules, seen
    if name == "pbe":
        molecules = krrjax.read(data_file(_PBE_FILE))
        qm9, seen = _molecules("qm9", sample)
        graphs = graph_numbers(Molecules.concatenate([molecules.bare(), qm9[seen].bare()]))
        return molecules, np.isin(graphs[: len(molecules)], graphs[len(molecules) :])
    molecules, development = shuffled(name.partition("-")[0])
    return molecules, np.arange(len(molecules)) < development
