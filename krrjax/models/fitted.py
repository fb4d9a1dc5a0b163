"""A fitted model as one immutable record: how it is made from settings, and how it predicts."""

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
from krrjax.models.domain import Domain
from krrjax.models.inputs import Training
from krrjax.models.intervals import Calibration
from krrjax.molecules.checks import Faults, geometry_faults, raise_first
from krrjax.molecules.container import Molecules
from krrjax.support.progress import progress
from krrjax.tuning.problem import Choice, Problem


class Predictions(NamedTuple):
    """Values and interval ends, shaped like y and NaN for each molecule in `faults`."""

    values: np.ndarray
    low: np.ndarray
    high: np.ndarray
    faults: Faults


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
        domain: None for a model of arrays.
        versions: Of the packages that embed molecules and run xTB, at the time of fitting.
    """

    training: Training
    descriptor: Descriptor
    baseline: Baseline
    posterior: Posterior
    calibration: Calibration
    domain: Domain | None
    held_out_mae: np.ndarray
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
        calibration, errors = (
            Calibration.fit(posterior, held_out, problem.groups),
            held_out.residuals,
        )
        domain = Domain.of(training.data) if isinstance(training.data, Molecules) else None
        return cls(
            training if domain else training._replace(data=None),
            choice.descriptor,
            replace(baseline, intercept=baseline.intercept + mean),
            replace(posterior, weights=np.hstack([posterior.weights, calibration.weights])),
            calibration,
            domain,
            np.abs(errors).mean(axis=0) if len(errors) else np.full(len(mean), np.nan),
            Solve(plan.solver, plan.matrix_bytes, steps, residual),
            {name: version(name) for name in ("rdkit", "tblite") if find_spec(name)},
        )

    def predict(self, data: Any, coverage: float | None, *, strict: bool) -> Predictions:
        """If `strict`, the first refused molecule is an error."""
        if strict and not len(data):
            raise ValueError("The set of molecules is empty.")
        quantile = np.nan if coverage is None else self.calibration.quantile(coverage)
        values, scales = np.full((2, len(data), len(self.held_out_mae)), np.nan)
        faults: Faults = {}
        step = self.baseline.queries_at_once()
        with progress("Predicting", len(data)) as advance:
            for start in range(0, len(data), step):
                batch, refused = self._admit(data[start : start + step])
                faults |= {start + index: reason for index, reason in refused.items()}
                if strict:
                    raise_first(data, faults)
                if len(rows := np.delete(np.arange(len(batch)), list(refused))):
                    found = self._sound(batch[rows] if refused else batch, advance)
                    values[start + rows], scales[start + rows] = found
        widths = quantile * scales
        if self.training.targets.flat:
            values, widths = values[:, 0], widths[:, 0]
        return Predictions(values, values - widths, values + widths, faults)

    def _admit(self, batch: Any) -> tuple[Any, Faults]:
        """The data as the descriptor takes them, and the molecules that must be refused."""
        if self.domain is None:
            return batch, {}
        unsound = geometry_faults(batch)
        batch, unembedded = self.domain.with_same_geometry(batch)
        faults = self.descriptor.faults(batch) | unembedded | unsound
        unseen_states = self.domain.faults(batch)
        batch, failed = self.baseline.prepare(batch, faults, unseen_states)
        return batch, unseen_states | failed | faults

    def _sound(self, batch: Any, advance: Callable[[float], None]) -> tuple[np.ndarray, np.ndarray]:
        queries = self.descriptor.features(batch, self.posterior.kernel.p)
        sums, similarity = self.posterior.mean_and_similarity(queries, advance)
        sums, excess = np.hsplit(sums, 2)
        return sums + self.baseline.predict(batch), self.calibration.scales(similarity, excess)
