"""Each job as users write it in Python and in the shell, with its floor."""

from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

import dpo
import krrjax
from benchmarks.jobs import floors
from benchmarks.jobs.inputs import data_path, model_path
from krrjax.studies.curves import learning_curves
from krrjax.studies.points import Study


class Given:
    """What a job in Python starts from. Its first call loads the model, if it needs one."""

    def __init__(self, kind: str, count: int, model_size: int) -> None:
        self.file, self.model_file = data_path(kind, count), model_path(model_size)
        self.molecules = krrjax.read(self.file) if self.file.suffix == ".xyz" else None
        table = pd.read_csv(self.file) if self.molecules is None else self.molecules.properties
        self.X: Any = self.molecules or list(table["smiles"])
        self.y = np.asarray(table["homo"])

    @cached_property
    def model(self) -> Any:
        return krrjax.load(self.model_file) if self.model_file.exists() else krrjax.ready_model()


class Job(NamedTuple):
    """`sizes` count molecules and `models` an MBTR model's, or 0; the second is ten times as large.

    `floor` gets the result of `python` too. `shell` may name {file} and {model}.
    """

    kind: str
    sizes: tuple[int, ...]
    python: Callable[[Given], Any]
    floor: Callable[[Given, Any], float]
    shell: str = ""
    models: tuple[int, ...] = (0, 0)


def _outside(it: Given, *_: Any) -> float:
    if it.molecules is None:
        return floors.rdkit(it.X) + floors.xtb(krrjax.read(it.X))
    return floors.xtb(it.X)


def _describe(descriptor: Any, kind: str, *sizes: int) -> Job:
    return Job(
        kind,
        sizes,
        lambda it: descriptor().fit_transform(it.X),
        lambda _, X: floors.filling(X.nbytes),
    )


def _train(descriptor: Any, name: str) -> Job:
    return Job(
        "qm9",
        (800, 8000),
        lambda it: krrjax.KernelRidgeCV(descriptor=descriptor()).fit(it.X, it.y),
        lambda _, model: floors.factoring(model),
        f"krrjax train {{file}} -t homo --model {name} -o new.krr",
    )


def _train_orbital(kind: str, prior: str | None, *sizes: int) -> Job:
    return Job(
        kind,
        sizes,
        lambda it: krrjax.OrbitalModel(prior=prior).fit(it.X, it.y),
        lambda it, _: _outside(it) + floors.stepping(len(it.X)),
        "krrjax train {file} -t homo --model orbital -o new.krr" + " --prior ready" * bool(prior),
    )


def _predict(kind: str, *sizes: int, model: int = 0) -> Job:
    return Job(
        kind,
        sizes,
        lambda it: it.model.predict_table(it.X),
        _kernel if model else _outside,
        "krrjax predict {model} {file} -o out.csv",
        (model, model),
    )


def _kernel(it: Given, _: Any) -> float:
    return floors.predicting(it.model, it.X) + _features(it, it.model)


def _features(_: Given, model: Any) -> float:
    return floors.filling(sum(it.nbytes for it in model.fitted_.posterior.tiles))


def _curve(it: Given) -> Any:
    return learning_curves(Study(it.X, it.y), {"MBTR": krrjax.KernelRidgeCV()}, repeats=1)


def _curve_floor(it: Given, curves: Any) -> float:
    fits = (krrjax.KernelRidge().fit(it.X[:n], it.y[:n]) for n in curves["MBTR"].sizes)
    return sum(map(floors.factoring, fits))


JOBS = {
    "Read XYZ": Job(
        "qm9",
        (4000, 40_000),
        lambda it: krrjax.read(it.file),
        lambda it, _: floors.parsing(it.file),
        "krrjax info {file}",
    ),
    "Embed": Job(
        "aromatics",
        (40, 400),
        lambda it: krrjax.read(it.file),
        lambda it, _: floors.rdkit(it.X),
        "krrjax info {file}",
    ),
    "Describe, Coulomb": _describe(krrjax.CoulombMatrix, "qm9", 4000, 40_000),
    "Describe, MBTR": _describe(krrjax.MBTR, "donors", 27, 270),
    "Train, Coulomb": _train(krrjax.CoulombMatrix, "coulomb"),
    "Train, MBTR": _train(krrjax.MBTR, "mbtr"),
    "Train, orbital": _train_orbital("qm9", None, 100, 1000),
    "Train, on the prior": _train_orbital("donors", "ready", 10, 100),
    "Save": Job(
        "qm9",
        (1, 1),
        lambda it: it.model.save(Path("new.krr")),
        lambda it, _: floors.writing(it.model_file),
        models=(3200, 32_000),
    ),
    "Load": Job(
        "qm9",
        (1, 1),
        lambda it: krrjax.load(it.model_file),
        _features,
        models=(3200, 32_000),
    ),
    "Predict one, MBTR": _predict("qm9", 1, model=32_000),
    "Predict one, ready": _predict("aromatics", 1),
    "Predict, MBTR": _predict("qm9", 1000, 10_000, model=32_000),
    "Predict, ready": _predict("qm9", 1000, 10_000),
    "Predict, ready, embedding": _predict("aromatics", 12, 120),
    "Screen": Job(
        "qm9",
        (4000, 40_000),
        lambda it: krrjax.screen(it.model, it.X, highest=100),
        _kernel,
        "krrjax screen {model} {file} --highest 100 -o out.csv",
        (3200, 3200),
    ),
    "Explain, ready": Job(
        "donors",
        (1,),
        lambda it: krrjax.explain(it.model, it.X, "homo"),
        _outside,
        "krrjax explain {model} {file} -t homo",
    ),
    "Suggest 20, ready": Job(
        "qm9",
        (100, 1000),
        lambda it: krrjax.suggest(it.model, it.X, 20),
        _outside,
        "krrjax suggest {model} {file} -o out.csv",
    ),
    "Update, MBTR": Job(
        "qm9",
        (32, 320),
        lambda it: it.model.update(it.X, it.y),
        lambda _, model: floors.factoring(model),
        "krrjax update {model} {file} -o new.krr",
        (320, 3200),
    ),
    "Learning curve, MBTR": Job(
        "qm9",
        (400, 4000),
        _curve,
        _curve_floor,
        "krrjax learning-curve {file} -t homo --model mbtr --repeats 1",
    ),
    "dpo predict": Job(
        "benzenoids",
        (800, 8000),
        lambda it: dpo.ready_model().assess(it.X),
        lambda it, _: floors.rdkit(it.X, embed=False),
        "dpo predict {file} -o out.csv",
    ),
    "dpo fit": Job(
        "benzenoids",
        (800, 8000),
        lambda it: dpo.DPO().fit(it.X, it.y),
        lambda it, _: floors.rdkit(it.X, embed=False),
        "dpo fit {file} --target homo -o new.dpo",
    ),
}
