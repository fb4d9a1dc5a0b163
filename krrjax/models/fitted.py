"""A fitted model as one immutable record: how it is made from settings, and how it predicts."""

import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from importlib.metadata import version
from importlib.util import find_spec
from typing import Any, NamedTuple, Self

import numpy as np

from krrjax.descriptors.base import Descriptor
from krrjax.engine.posterior import Posterior
from krrjax.engine.solve import Solver
from krrjax.models.baselines import Baseline
from krrjax.models.inputs import Training
from krrjax.models.intervals import Calibration
from krrjax.models.results import Assessment
from krrjax.models.scores import Scores
from krrjax.molecules.checks import Faults, raise_first
from krrjax.molecules.survey import Survey
from krrjax.support.progress import progress
from krrjax.tuning.problem import Choice, Problem

CLOSED_GAP = "its predicted gap is at or under zero"
_FAR = "it is farther from the training set than nearly all held-out rows were"
_GAP = re.compile("gap|^[be]_?g$", re.IGNORECASE)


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
class Fitted:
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
            {name: version(name) for name in ("rdkit", "tblite") if find_spec(name)},
        )

    def assess(self, data: Any, coverage: float | None, *, strict: bool) -> Assessment:
        """If `strict`, the first refused molecule is an error."""
        quantile = np.nan if coverage is None else self.calibration.quantile(coverage)
        values, scales = np.full((2, len(data), len(self.scores.mae)), np.nan)
        faults, doubts, step = Faults(), Faults(), self.baseline.queries_at_once()
        with progress("Predicting", len(data)) as advance:
            for start in range(0, len(data), step):
                batch, refused, unlike = self._admit(data[start : start + step])
                faults |= {start + index: reason for index, reason in refused.items()}
                if strict:
                    raise_first(data, faults)
                if len(rows := np.delete(np.arange(len(batch)), list(refused))):
                    found = self._predict(batch[rows] if refused else batch, advance)
                    values[start + rows], scales[start + rows], far = found
                    unlike = dict.fromkeys(rows[far].tolist(), _FAR) | unlike
                doubts |= {start + row: why for row, why in unlike.items() if row not in refused}
        doubts |= dict.fromkeys(self._closed_gaps(values), CLOSED_GAP)
        widths = quantile * scales
        if self.training.targets.flat:
            values, widths = values[:, 0], widths[:, 0]
        return Assessment(values, values - widths, values + widths, faults, doubts)

    def _admit(self, batch: Any) -> tuple[Any, Faults, Faults]:
        """The data as the descriptor takes them, the molecules to refuse, and those to doubt."""
        domain, chemistry = self.training.domain, self.training.chemistry
        if not (domain and chemistry):
            return batch, {}, {}
        survey = Survey.of(batch)
        unsound = survey.faults(chemistry.oddities)
        ready, unembedded = domain.with_same_geometry(batch)
        unlike = chemistry.departures(ready, (survey if ready is batch else Survey.of(ready)).bonds)
        faults, unseen_states = (
            self.descriptor.faults(ready) | unembedded | unsound,
            domain.faults(ready),
        )
        ready, failed = self.baseline.prepare(ready, faults, unseen_states)
        return ready, unseen_states | failed | faults, unlike

    def _predict(self, batch: Any, advance: Callable[[float], None]) -> tuple[np.ndarray, ...]:
        queries = self.descriptor.features(batch, self.posterior.kernel.p)
        sums, similarity = self.posterior.mean_and_similarity(queries, advance)
        sums, nearby = np.hsplit(sums, 2)
        scales = self.calibration.scales(similarity, nearby)
        return (
            sums + self.baseline.predict(batch),
            scales,
            self.calibration.out_of_reach(similarity),
        )

    def _closed_gaps(self, values: np.ndarray) -> list[int]:
        """The rows in which a gap is at or past zero. Its labels may have either sign."""
        gaps = [bool(_GAP.search(name or "")) for name in self.training.targets.names]
        gaps[0] |= len(getattr(self.baseline, "sides", ())) == 2
        labels = self.training.targets.values
        signs = np.where((labels < 0).mean(axis=0) > 0.5, -1, 1)
        # Something like a change of the gap has both signs, and may well be zero.
        one_sided = (labels * signs < 0).mean(axis=0) < 0.1
        return np.flatnonzero(((values * signs <= 0) & gaps & one_sided).any(axis=1)).tolist()
