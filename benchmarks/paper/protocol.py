"""The sizes, repeats and models with which the study of Stuke et al. (2019) is repeated."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import krrjax
from benchmarks.paper.sets import at_hand, study_of
from krrjax.molecules.container import Molecules
from krrjax.studies.curves import SEARCH_LIMIT, Curve, learning_curves
from krrjax.studies.points import Point, Study, with_fixed_rho

MODELS = {
    "coulomb": "Coulomb matrix",
    "paper": "MBTR.paper()",
    "mbtr": "MBTR()",
    "orbital": "Orbital model",
}
# The search for ρ is saved as a point, which needs a few molecules to be scored on.
_SEARCH_TEST = 10


class Plan(NamedTuple):
    """The size of the test set, and the repeats at each training size."""

    test_size: int
    repeats: dict[int, int]


class Protocol(NamedTuple):
    plans: dict[str, Plan]
    appendix_sizes: tuple[int, ...]
    screening_size: int
    explored: int


_SIZES = (1000, 2000, 4000, 8000, 16_000, 32_000)


def _outside_plans(repeats: int) -> dict[str, Plan]:
    """For the sets under KRRJAX_DATA. Amino acids repeat more, as their test sets are small."""
    amino_acids = Plan(25, dict.fromkeys((35, 70, 140), max(5, repeats)))
    return {
        "oe62": Plan(389, dict.fromkeys((250, 500, 1000, 2000), repeats)),
        "aa": amino_acids,
        "aa-systems": amino_acids,
        "pbe": Plan(200, dict.fromkeys((200, 400, 800), repeats)),
    }


_REDUCED = Plan(10_000, {size: 3 if size <= 8000 else 1 for size in _SIZES})
_FULL = Plan(10_000, dict.fromkeys(_SIZES, 10))
_TINY = dict.fromkeys(_outside_plans(1), Plan(10, {50: 2, 70: 1}))
PROTOCOLS = {
    "reduced": Protocol({"qm9": _REDUCED, **_outside_plans(3)}, _SIZES[:3], 8000, 1000),
    "full": Protocol({"qm9": _FULL, **_outside_plans(10)}, _SIZES, 32_000, 3000),
    "smoke": Protocol({"qm9": Plan(60, {60: 2, 120: 1}), **_TINY}, (60, 120), 120, 80),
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
    _studies: dict[str, Study] = field(default_factory=dict)

    @property
    def protocol(self) -> Protocol:
        return PROTOCOLS[self.name]

    @property
    def sets(self) -> list[str]:
        return [name for name in self.protocol.plans if at_hand(name)]

    def study(self, name: str) -> Study:
        if name not in self._studies:
            test_size, folder = self.protocol.plans[name].test_size, self.folder / "points"
            self._studies[name] = study_of(name, test_size, folder, sample=self.name == "smoke")
        return self._studies[name]

    def curves(self, name: str, keys: list[str]) -> dict[str, Curve]:
        """The learning curves of some of `MODELS`, on one of `sets`."""
        models = {MODELS[key]: self.model(name, key) for key in keys}
        return self._run(self.study(name), models, self.protocol.plans[name].repeats)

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
            models[title] = model = self.model("qm9", key)
            if model is not None:
                model.set_params(kernel=kernel)
            if model is not None and terms:
                model.descriptor.set_params(terms=terms)
                widths = model.descriptor.widths()
                model.rhos = {name: one for name, one in model.rhos.items() if name in widths}
        return self._run(self.study("qm9"), models, dict.fromkeys(self.protocol.appendix_sizes, 1))

    def screening(self) -> tuple[Any, np.ndarray, np.ndarray, Path] | None:
        """The model, its training rows, QM9's C7H10O2 isomers, and where results are saved."""
        study, model = self.study("qm9"), self.model("qm9", "mbtr")
        if model is None:
            return None
        isomer = _has_formula(study.molecules, {6: 7, 1: 10, 8: 2})
        order, _ = study.splits.rows(study.splits.capacity, 0)
        training = order[~isomer[order]][: self.protocol.screening_size]
        isomers = np.flatnonzero(isomer)
        path = study.path(model, training, isomers)
        assert path is not None
        return model, training, isomers, path

    def model(self, name: str, key: str) -> Any:
        """One of `MODELS`; None if it waits for a search of ρ that is not saved."""
        model = untuned(key)
        if self.name == "full" and key == "paper":
            grid = np.logspace(-4, -1, 10).tolist()
            return model.set_params(rhos={"rho2": grid, "rho3": grid})
        # The small sets have no molecules to spare for a search, so their models tune themselves.
        if self.name == "full" or key in ("coulomb", "orbital") or name not in ("qm9", "oe62"):
            return model
        search = self.rho_search(name, key)
        return search and with_fixed_rho(model, search.rho)

    def rho_search(self, name: str, key: str) -> Point | None:
        """3 × 3 values of ρ round the defaults, on molecules that no repeat tests on.

        A self-tuning fit gives σ and the range of λ. With those stated, the search takes every
        molecule, where self-tuning would take a subset too small to tell the values apart.
        """
        model = untuned(key).set_params(rhos={})
        study, plan = self.study(name), self.protocol.plans[name]
        spare, _ = study.splits.rows(study.splits.capacity, 0)
        for repeat in range(max(plan.repeats.values())):
            spare = spare[~np.isin(spare, study.splits.rows(min(plan.repeats), repeat)[1])]
        training = spare[:-_SEARCH_TEST][: min(SEARCH_LIMIT, max(plan.repeats))]
        obtain = study.saved if self.saved_only else study.measure
        tuned = obtain(model, training, spare[-_SEARCH_TEST:])
        if tuned is None or tuned.search is None:
            return None
        rhos = {term: [rho / 1.5, rho, rho * 1.5] for term, rho in tuned.rho.items()}
        model.set_params(rhos=rhos, sigmas=[tuned.sigma], lams=tuned.search.lams)
        return obtain(model, training, spare[-_SEARCH_TEST:])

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
        if not counts:
            return {name: Curve() for name in models}
        ready = {name: model for name, model in models.items() if model is not None}
        found = learning_curves(
            study, ready, counts, counts, saved_only=self.saved_only, on_point=announce
        )
        return {name: found.get(name, Curve()) for name in models}


def untuned(key: str) -> Any:
    if key == "orbital":
        return krrjax.OrbitalModel(orbital="homo")
    descriptors = {"coulomb": krrjax.CoulombMatrix, "paper": krrjax.MBTR.paper, "mbtr": krrjax.MBTR}
    return krrjax.KernelRidgeCV(descriptor=descriptors[key]())


def _has_formula(molecules: Molecules, counts: dict[int, int]) -> np.ndarray:
    matches, owners = molecules.sizes == sum(counts.values()), molecules.owners()
    for number, count in counts.items():
        matches &= np.bincount(owners, molecules.numbers == number) == count
    return matches
