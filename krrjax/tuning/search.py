"""Choose ρ, σ and λ by cross-validation: on a given grid, or on small grids that grow."""

import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple, Self

import numpy as np

from krrjax.descriptors.base import Descriptor
from krrjax.engine.memory import given_back
from krrjax.support.progress import progress
from krrjax.tuning.folds import Splitter
from krrjax.tuning.problem import Choice, Grid, Problem, Widths, seen_rows, unseen_rows
from krrjax.tuning.table import ErrorTable

Advance = Callable[[float], None]

# A grid stops growing at an edge that beats its neighbour by less than this share.
_PLATEAU = 1e-4
_RHO_STEP = 1.5
_RHO_STEPS = 4
_LAM_RANGE = (1e-12, 1e4)
# A fifth of these sizes is a whole number of tiles.
_COARSE_ROWS = 1920
_MOST_ROWS = 3 * _COARSE_ROWS
# The limits within which the final fit can choose λ.
_FEWEST_GROUPS, _MOST_TARGETS = 60, 8


class Axis(NamedTuple):
    """Rising values that may grow by `step` at either end, within `limits`; or a fixed list."""

    values: list[float]
    step: float = 1.0
    limits: tuple[float, float] = (np.inf, 0.0)
    stride: int = 1

    def grown(self, errors: np.ndarray) -> Self:
        """The axis with more values past an edge where its `errors` still fall."""
        if self.step == 1 or not np.isfinite(errors).any():
            return self
        steps = self.step ** np.arange(1, self.stride + 1)
        added = np.empty(0)
        if errors[0] < errors[1:].min() * (1 - _PLATEAU):
            added = self.values[0] / steps
        elif errors[-1] < errors[:-1].min() * (1 - _PLATEAU):
            added = self.values[-1] * steps
        added = added[(added > 0.99 * self.limits[0]) & (added < 1.01 * self.limits[1])]
        return self._replace(values=sorted(self.values + added.tolist()))


class Search(NamedTuple):
    """With both `sigmas` and `lams`, every cell on all rows. Else it tunes what is left out.

    Attributes:
        rhos: The values to try for some of the descriptor's widths. None tunes them all, if there
            is no other grid.
        start: An earlier tuner's choice, to search around.
    """

    splitter: Splitter
    sigmas: list[float] | None = None
    lams: list[float] | None = None
    rhos: Mapping[str, list[float]] | None = None
    start: Choice | None = None

    @given_back()
    def tune(self, problem: Problem) -> Choice:
        if self.start:
            problem = problem.described_by(self.start.descriptor)._replace(unseen=self.start.unseen)
        count, rhos = len(problem.groups), self.rhos or {}
        widths = [dict(zip(rhos, it, strict=True)) for it in itertools.product(*rhos.values())]
        # The final fit holds out random groups, which cannot stand in for the user's own splits.
        plain = not isinstance(self.splitter.cv, list) and problem.targets.shape[1] <= _MOST_TARGETS
        refine = plain and not self.lams and _can_spare_rows(problem, _COARSE_ROWS)
        if refine and problem.unseen is None:
            problem = problem._replace(unseen=unseen_rows(problem.groups))
        if self.sigmas and self.lams:
            with progress("Searching", len(widths) * len(self.sigmas)) as advance:
                table = self._table(problem, count)
                grid = grow(table, widths, Axis(self.sigmas), Axis(self.lams), advance)
        else:
            with progress("Tuning", None) as advance:
                grid = self._adapt(problem, widths, advance)
        choice = _best_choice(problem, problem.descriptor, grid)
        choice = choice._replace(unseen=problem.unseen, refine_lam=refine)
        # More rows resolve detail that fewer had to smooth over, so they want a smaller λ.
        return choice._replace(lam=choice.lam * (grid.rows / count) ** 0.5) if refine else choice

    def after_failure(self, problem: Problem, failed: Choice) -> Choice | None:
        """The next best choice: all rows can be worse conditioned than a fold."""
        assert failed.grid
        grid = failed.grid
        grid = grid._replace(errors=np.where(np.array(grid.lams) > failed.lam, grid.errors, np.inf))
        if np.isfinite(grid.errors).any():
            best = _best_choice(problem, failed.descriptor, grid)
            return best._replace(unseen=failed.unseen)
        if self.lams or failed.lam > _LAM_RANGE[1]:
            return None
        return failed._replace(lam=10 * max(failed.lam, *grid.lams), refine_lam=False, grid=grid)

    def _table(self, problem: Problem, most: int) -> ErrorTable:
        unseen = problem.unseen if _can_spare_rows(problem, most) else None
        rows = seen_rows(len(problem.groups), unseen, most, self.splitter.seed)
        return ErrorTable(
            problem, self.splitter, rows, 1 + sum(map(len, (self.rhos or {}).values()))
        )

    def _adapt(self, problem: Problem, widths: Sequence[Widths], advance: Advance) -> Grid:
        """A coarse grid, then each free ρ in turn, then a fine grid on more rows."""
        sigmas, lams = (values and Axis(values) for values in (self.sigmas, self.lams))
        middle = {name: sorted(it)[len(it) // 2] for name, it in (self.rhos or {}).items()}
        free = problem.descriptor.widths() if self.rhos is None and not (sigmas or lams) else {}
        table = self._table(problem, _COARSE_ROWS)
        scale = table.typical_distance(free or middle)
        if self.start:
            sigma, lam = self.start.kernel.sigma, self.start.lam
        else:
            coarse_lams = Axis(np.logspace(-8, -1, 8).tolist(), 10.0, _LAM_RANGE, stride=4)
            first = sigmas or _sigma_axis(2 * scale, scale)
            coarse = grow(table, [free or middle], first, lams or coarse_lams, advance)
            sigma, lam = coarse.best()[1], _safest_lam(coarse)
        if free:
            best, sigma = _tune_widths(table, free, sigma, lam, advance)
            widths = [best]
        larger = min(_MOST_ROWS, len(problem.groups) // 5 // _COARSE_ROWS * _COARSE_ROWS)
        table = self._table(problem, larger) if larger > _COARSE_ROWS else table
        return grow(
            table, widths, sigmas or _sigma_axis(sigma, scale), lams or _fine_lams(lam), advance
        )


def grow(
    table: ErrorTable, widths: Sequence[Widths], sigmas: Axis, lams: Axis, advance: Advance
) -> Grid:
    """Fill a grid, and extend it until its best cell is on no edge that could move."""
    while True:
        errors = np.array(
            [table.errors(one, sigmas.values, lams.values, advance) for one in widths]
        )
        wider = sigmas.grown(errors.min(axis=(0, 2))), lams.grown(errors.min(axis=(0, 1)))
        if wider == (sigmas, lams):
            return Grid(widths, sigmas.values, lams.values, errors, table.count)
        sigmas, lams = wider


def _can_spare_rows(problem: Problem, used: int) -> bool:
    return len(problem.groups) >= 2 * used and problem.groups.max() >= _FEWEST_GROUPS


def _best_choice(problem: Problem, descriptor: Descriptor, grid: Grid) -> Choice:
    widths, sigma, lam = grid.best()
    return Choice(descriptor.retuned(problem.data, widths), problem.kernel(sigma), lam, grid=grid)


def _safest_lam(grid: Grid) -> float:
    """The largest λ that is about as good as the best: errors often level off towards 0."""
    errors = grid.errors.min(axis=(0, 1))
    return float(np.array(grid.lams)[errors <= errors.min() * (1 + 10 * _PLATEAU)].max())


def _sigma_axis(centre: float, scale: float) -> Axis:
    return Axis([centre / 2, centre, centre * 2], 2.0, (scale / 256, scale * 1024))


def _fine_lams(centre: float) -> Axis:
    values = centre * 10 ** (np.arange(-4, 4) / 2)
    inside = (values > 0.99 * _LAM_RANGE[0]) & (values < 1.01 * _LAM_RANGE[1])
    return Axis(values[inside].tolist(), 10**0.5, _LAM_RANGE, stride=4)


def _tune_widths(
    table: ErrorTable, widths: Widths, sigma: float, lam: float, advance: Advance
) -> tuple[Widths, float]:
    """Move each ρ in turn while the error falls. σ follows the scale of the distances."""
    ratio = sigma / table.typical_distance(widths)
    lams = (lam * 10 ** (np.arange(-2, 2) / 1.5)).tolist()
    least = table.errors(widths, [sigma], lams, advance).min()
    for name, initial in dict(widths).items():
        for step in (_RHO_STEP, 1 / _RHO_STEP):
            for _ in range(_RHO_STEPS):
                trial = {**widths, name: widths[name] * step}
                trial_sigma = ratio * table.typical_distance(trial)
                error = table.errors(trial, [trial_sigma], lams, advance).min()
                if error >= least:
                    break
                widths, sigma, least = trial, trial_sigma, error
            if widths[name] != initial:
                break
    return widths, sigma
