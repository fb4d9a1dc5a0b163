"""The least that a job could take, in seconds: its outside programs, or its arithmetic."""

import tempfile
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.harness import timed
from benchmarks.speed.ours import ceiling, shared_entries
from krrjax.engine.runtime import core_count, float64
from krrjax.models.geometry import with_recipe
from krrjax.molecules.container import Molecules
from krrjax.molecules.embedding import RELAXED, SEED
from krrjax.orbitals.xtb import xtb_failures
from krrjax.support.files import cache_folder
from krrjax.tuning.hamiltonian.stages import parts_of, plan_of, room_for

# Floors that are linear in the count are scaled from so many molecules.
_SAMPLE = 100


def forget_xtb() -> None:
    (cache_folder() / "xtb.sqlite").unlink(missing_ok=True)


def xtb(molecules: Molecules) -> float:
    """The single points on all cores, with the relaxation for molecules from SMILES."""
    forget_xtb()
    if molecules.geometry == "embedded":
        return _once(lambda: xtb_failures(with_recipe(molecules, RELAXED)[0]))
    return _once(lambda: xtb_failures(molecules))


def rdkit(smiles: Any, *, embed: bool = True) -> float:
    """Parsing on one core; or ETKDG and MMFF94 too, shared perfectly among the cores."""
    from rdkit import Chem
    from rdkit.Chem import AllChem

    def run() -> None:
        for text in smiles[:_SAMPLE]:
            mol = Chem.MolFromSmiles(text)
            if embed and AllChem.EmbedMolecule(mol := Chem.AddHs(mol), randomSeed=SEED) >= 0:
                AllChem.MMFFOptimizeMolecule(mol)

    cores = min(core_count(), len(smiles)) if embed else 1
    return _once(run) * max(len(smiles) / _SAMPLE, 1) / cores


def parsing(path: Path) -> float:
    """Splitting an XYZ file, and converting its coordinates."""

    def run() -> Any:
        lines = map(str.split, path.read_text().splitlines())
        return np.array([it[1:] for it in lines if len(it) == 4], float)

    return _once(run)


def filling(size: int) -> float:
    """Writing so many bytes to memory."""
    return timed(lambda: np.ones(size // 8))[0]["warm"]


def writing(path: Path) -> float:
    """Copying a file's bytes."""
    with tempfile.TemporaryDirectory() as folder:
        return _once(lambda: Path(folder, "copy").write_bytes(path.read_bytes()))


def factoring(model: Any) -> float:
    """One triangle of the kernel and one Cholesky factor."""
    tiles = model.fitted_.posterior.tiles
    return (len(model.dual_coef_) ** 3 / 3 + 2 * shared_entries(tiles)) / _rate()


def predicting(model: Any, molecules: Molecules) -> float:
    """The kernel between the queries and the training set."""
    posterior = model.fitted_.posterior
    with float64():
        known = molecules[
            np.delete(np.arange(len(molecules)), list(model.descriptor_.faults(molecules)))
        ]
        queries = model.descriptor_.features(known, posterior.kernel.p).tiles(posterior.kernel.p)
    return 2 * shared_entries(queries, posterior.tiles) / _rate()


def stepping(count: int) -> float:
    """An orbital model's normal equations and their factors, in float32."""
    parts = parts_of(np.arange(count * 4 // 5), count)
    sizes = {stage: int((parts <= stage).sum()) for stage in np.unique(parts).tolist()}
    return sum(
        len(moves) * (size := room_for(sizes[stage])[1]) ** 2 * (sizes[stage] + size / 3)
        for stage, moves in plan_of(parts, adapting=False).items()
    ) / (2 * _rate())


@cache
def _rate() -> float:
    rates = ceiling(sizes=(1024,))
    return max(rates["xla"], rates["numpy"])


def _once(job: Callable[[], Any]) -> float:
    return timed(job, 0)[0]["first"]
