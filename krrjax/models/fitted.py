"""A fitted kernel model as one immutable record: how it is made, and how it predicts."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np

from krrjax.descriptors.base import Descriptor
from krrjax.engine.posterior import Posterior
from krrjax.engine.solve import Solver
from krrjax.models.baselines import Baseline
from krrjax.models.finished import Finished, Found, package_versions
from krrjax.models.intervals import Calibration
from krrjax.models.scores import Scores
from krrjax.models.training import Training
from krrjax.molecules.checks import Faults
from krrjax.molecules.container import Molecules
from krrjax.tuning.problem import Choice, Problem


class Solve(NamedTuple):
    """How the weights were found. `residual` is None where rounding was too small to matter."""

    solver: str
    matrix_bytes: int
    iterations: int
    residual: float | None


class Tuning(NamedTuple):
    """The grid of a search, with its errors on so many rows, and the time that it all took."""

    sigmas: np.ndarray
    lams: np.ndarray
    errors: np.ndarray
    rows: int
    seconds: float
    fit_seconds: float


@dataclass(frozen=True)
class Fitted(Finished):
    """A prediction is the baseline plus the posterior's mean at the descriptor's features.

    Attributes:
        training: Its `data` is None for an array, whose rows the posterior holds.
        posterior: Has the weights of the t targets, and then those of the calibration.
        versions: Of the packages that embed molecules and run xTB, at the time of fitting.
    """

    training: Training
    descriptor: Descriptor
    baseline: Baseline
    posterior: Posterior
    calibration: Calibration
    scores: Scores
    solve: Solve
    versions: dict[str, str]
    tuning: Tuning | None = None

    @classmethod
    def of(
        cls,
        training: Training,
        baseline: Baseline,
        problem: Problem,
        choice: Choice,
        solver: Solver,
    ) -> Self:
        """Fit all rows. The problem's targets are the labels less the `baseline`."""
        mean = problem.targets.mean(axis=0) * problem.center
        posterior, held_out, plan, residual, steps = solver.solve(
            problem.described_by(choice.descriptor).features,
            problem.targets - mean,
            problem.groups,
            choice.kernel,
            choice.lam,
            unseen=choice.unseen,
            refine_lam=choice.refine_lam,
        )
        calibration = Calibration.fit(posterior, held_out, problem.groups)
        scores = Scores.of(held_out, posterior.weights, training.targets.values, problem.groups)
        scores.warn(training.data, training.targets.values)
        return cls(
            training if training.domain else training._replace(data=None),
            choice.descriptor,
            replace(baseline, intercept=baseline.intercept + mean),
            replace(posterior, weights=np.hstack([posterior.weights, calibration.weights])),
            calibration,
            scores,
            Solve(plan.solver, plan.matrix_bytes, steps, residual),
            package_versions(),
        )

    def element_faults(self, molecules: Molecules) -> Faults:
        return self.descriptor.faults(molecules)

    def predict(
        self, batch: Any, faults: Faults, odd: Faults, advance: Callable[[float], None]
    ) -> Found:
        batch = self.baseline.prepare(batch, faults, odd)
        rows = np.delete(np.arange(len(batch)), list(odd | faults))
        if not len(rows):
            none = np.empty((0, len(self.scores.mae)))
            return Found(rows, none, none, np.empty(0, bool))
        batch = batch[rows] if len(rows) < len(batch) else batch
        queries = self.descriptor.features(batch, self.posterior.kernel.p)
        sums, similarity = self.posterior.mean_and_similarity(queries, advance)
        sums, nearby = np.hsplit(sums, 2)
        scales = self.calibration.scales(similarity, nearby)
        far = self.calibration.out_of_reach(similarity)
        return Found(rows, sums + self.baseline.predict(batch), scales, far)

    def queries_at_once(self) -> int:
        return self.baseline.queries_at_once()

    def known_gaps(self) -> list[bool]:
        return [len(getattr(self.baseline, "sides", ())) == 2]
