"""The data, splits and models with which the study of Stuke et al. (2019) is repeated."""

import os
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import krrjax
from krrjax.molecules.container import Molecules
from krrjax.studies.curves import SEARCH_LIMIT, Curve, learning_curves
from krrjax.studies.points import Point, Study, with_fixed_rho

MODELS = {
    "coulomb": "Coulomb matrix",
    "paper": "MBTR.paper()",
    "mbtr": "MBTR()",
    "orbital": "Orbital model",
}
OE62_FILE = "oe62/oe62_gw_chnof.extxyz.gz"
OE62_TARGET = "homo_gw_eV"
# The search for ρ is saved as a point, which needs a few molecules to be scored on.
_SEARCH_TEST = 10


class Plan(NamedTuple):
    """The size of the test set, and the repeats at each training size."""

    test_size: int
    repeats: dict[int, int]


class Protocol(NamedTuple):
    qm9: Plan
    oe62: Plan
    appendix_sizes: tuple[int, ...]
    screening_size: int
    explored: int


_SIZES = (1000, 2000, 4000, 8000, 16_000, 32_000)
_OE62_SIZES = (250, 500, 1000, 2000)
PROTOCOLS = {
    "reduced": Protocol(
        Plan(10_000, {size: 10 if size <= 2000 else 1 for size in _SIZES}),
        Plan(389, dict.fromkeys(_OE62_SIZES, 3)),
        _SIZES[:3],
        8000,
        1000,
    ),
    "full": Protocol(
        Plan(10_000, dict.fromkeys(_SIZES, 10)),
        Plan(389, dict.fromkeys(_OE62_SIZES, 10)),
        _SIZES,
        32_000,
        3000,
    ),
    "smoke": Protocol(Plan(60, {60: 2, 120: 1}), Plan(20, {30: 2, 60: 1}), (60, 120), 120, 80),
}


@dataclass
class Reproduction:
    """One protocol's results. With `saved_only` nothing is fitted, and the rest is left out.

    `sizes` and `most_repeats` pick some of the protocol's points, and change none of them.
    """

    name: str
    folder: Path
    saved_only: bool
    sizes: list[int] | None = None
    most_repeats: int | None = None

    @property
    def protocol(self) -> Protocol:
        return PROTOCOLS[self.name]

    @cached_property
    def qm9(self) -> Study:
        smoke = self.name == "smoke"
        molecules = krrjax.datasets.qm9_sample() if smoke else krrjax.datasets.qm9()
        return self._study(molecules, "homo", self.protocol.qm9)

    @cached_property
    def oe62(self) -> Study | None:
        """None without the folder of outside data."""
        if not os.environ.get("KRRJAX_DATA"):
            return None
        molecules = krrjax.read(Path(os.environ["KRRJAX_DATA"]) / OE62_FILE, unit="eV")
        molecules = molecules[:200] if self.name == "smoke" else molecules
        return self._study(molecules, OE62_TARGET, self.protocol.oe62)

    def curves(self, study: Study, keys: list[str]) -> dict[str, Curve]:
        """The learning curves of some of `MODELS`, on `qm9` or `oe62`."""
        models = {MODELS[key]: self.model(study, key) for key in keys}
        return self._run(study, models, self._plan(study).repeats)

    def appendix(self) -> dict[str, Curve]:
        """Both kernels on both descriptors, and the paper's MBTR with three choices of terms."""
        models = {}
        for title, key, kernel, terms in [
            ("Coulomb matrix, Laplacian", "coulomb", "auto", None),
            ("Coulomb matrix, Gaussian", "coulomb", "gaussian", None),
            ("MBTR [2], Gaussian", "paper", "auto", (2,)),
            ("MBTR [2, 3], Gaussian", "paper", "auto", (2, 3)),
            ("MBTR [1, 2, 3], Gaussian", "paper", "auto", (1, 2, 3)),
            ("MBTR [2, 3], Laplacian", "paper", "laplacian", (2, 3)),
        ]:
            models[title] = model = self.model(self.qm9, key)
            if model is not None:
                model.set_params(kernel=kernel)
            if model is not None and terms:
                model.descriptor.set_params(terms=terms)
                widths = model.descriptor.widths()
                model.rhos = {name: one for name, one in model.rhos.items() if name in widths}
        return self._run(self.qm9, models, dict.fromkeys(self.protocol.appendix_sizes, 1))

    def screening(self) -> tuple[Any, np.ndarray, np.ndarray, Path] | None:
        """The model, its training rows, QM9's C7H10O2 isomers, and where results are saved."""
        study, model = self.qm9, self.model(self.qm9, "mbtr")
        if model is None:
            return None
        isomer = _has_formula(study.molecules, {6: 7, 1: 10, 8: 2})
        order, _ = study.splits.rows(study.splits.capacity, 0)
        training = order[~isomer[order]][: self.protocol.screening_size]
        isomers = np.flatnonzero(isomer)
        path = study.path(model, training, isomers)
        assert path is not None
        return model, training, isomers, path

    def model(self, study: Study, key: str) -> Any:
        """One of `MODELS`; None if it waits for a search of ρ that is not saved."""
        model = _untuned(key)
        if self.name == "full" and key == "paper":
            grid = np.logspace(-4, -1, 10).tolist()
            return model.set_params(rhos={"rho2": grid, "rho3": grid})
        if self.name == "full" or key in ("coulomb", "orbital"):
            return model
        search = self.rho_search(study, key)
        return search and with_fixed_rho(model, search.rho)

    def rho_search(self, study: Study, key: str) -> Point | None:
        """3 × 3 values of ρ round the defaults, on molecules that no repeat tests on.

        A self-tuning fit gives σ and the range of λ. With those stated, the search takes every
        molecule, where self-tuning would take a subset too small to tell the values apart.
        """
        model, plan = _untuned(key).set_params(rhos={}), self._plan(study)
        spare, _ = study.splits.rows(study.splits.capacity, 0)
        for repeat in range(max(plan.repeats.values())):
            spare = spare[~np.isin(spare, study.splits.rows(min(plan.repeats), repeat)[1])]
        training = spare[:-_SEARCH_TEST][: min(SEARCH_LIMIT, max(plan.repeats))]
        obtain = study.saved if self.saved_only else study.measure
        tuned = obtain(model, training, spare[-_SEARCH_TEST:])
        if tuned is None or tuned.search is None:
            return None
        rhos = {name: [rho / 1.5, rho, rho * 1.5] for name, rho in tuned.rho.items()}
        model.set_params(rhos=rhos, sigmas=[tuned.sigma], lams=tuned.search.lams)
        return obtain(model, training, spare[-_SEARCH_TEST:])

    def _plan(self, study: Study) -> Plan:
        return self.protocol.qm9 if study is self.qm9 else self.protocol.oe62

    def _study(self, molecules: Molecules, target: str, plan: Plan) -> Study:
        y, folder = molecules.properties[target], self.folder / "points"
        return Study(molecules, y, test_size=plan.test_size, split_copies=True, folder=folder)

    def _run(
        self, study: Study, models: dict[str, Any], repeats: dict[int, int]
    ) -> dict[str, Curve]:
        def announce(name: str, repeat: int, point: Point) -> None:
            if not self.saved_only:
                where = f"{name}, {point.size:,} molecules, repeat {repeat + 1}"
                print(f"{where}: MAE {point.mae:.4f} eV in {point.seconds:.0f} s", flush=True)

        counts = {
            size: min(count, self.most_repeats or count)
            for size, count in repeats.items()
            if self.sizes is None or size in self.sizes
        }
        ready = {name: model for name, model in models.items() if model is not None}
        found = learning_curves(
            study, ready, counts, counts, saved_only=self.saved_only, on_point=announce
        )
        return {name: found.get(name, Curve()) for name in models}


def _untuned(key: str) -> Any:
    if key == "orbital":
        return krrjax.OrbitalModel(orbital="homo")
    descriptors = {"coulomb": krrjax.CoulombMatrix, "paper": krrjax.MBTR.paper, "mbtr": krrjax.MBTR}
    return krrjax.KernelRidgeCV(descriptor=descriptors[key]())


def _has_formula(molecules: Molecules, counts: dict[int, int]) -> np.ndarray:
    matches, owners = molecules.sizes == sum(counts.values()), molecules.owners()
    for number, count in counts.items():
        matches &= np.bincount(owners, molecules.numbers == number) == count
    return matches
