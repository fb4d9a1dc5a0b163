"""Find good ρ, σ and λ with few evaluations, by growing small grids towards their best cell."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, Self

import numpy as np

from krrjax.models.table import ErrorTable, Widths

Advance = Callable[[float], None]

# A grid stops growing at an edge that beats its neighbour by less than this share.
_PLATEAU = 1e-4
_RHO_STEP = 1.5
_RHO_STEPS = 4
_LAM_RANGE = (1e-12, 1e4)
# Two subsets give a noisy trend, so λ is trusted to fall no faster than this power of the size.
_STEEPEST_LAM_TREND = 0.5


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


class Grid(NamedTuple):
    """Errors of shape (widths, sigmas, lams). `final_lam` replaces the best cell's λ, if set."""

    widths: Sequence[Widths]
    sigmas: list[float]
    lams: list[float]
    errors: np.ndarray
    final_lam: float | None = None

    def candidates(self, free_lam: bool) -> list[tuple[Widths, float, float]]:
        """The settings to try for the final fit, in order. A free λ may go on past the grid."""
        ranked = self.ranked()
        widths, sigma, _ = ranked[0]
        first = [] if self.final_lam is None else [(widths, sigma, self.final_lam)]
        larger = max(self.lams) * 10.0 ** np.arange(1, 9 if free_lam else 0)
        return [*first, *ranked, *((widths, sigma, float(lam)) for lam in larger)]

    def ranked(self) -> list[tuple[Widths, float, float]]:
        """The cells that did not fail, best first."""
        order = np.argsort(self.errors, axis=None, kind="stable")[: np.isfinite(self.errors).sum()]
        if not len(order):
            raise ValueError(
                f"K + λI is not positive definite in any cell, up to λ = {max(self.lams):g}. The "
                "likely cause is duplicate rows or too wide a σ. Add larger values to lams."
            )
        cells = zip(*np.unravel_index(order, self.errors.shape), strict=True)
        return [(self.widths[k], self.sigmas[i], self.lams[j]) for k, i, j in cells]

    def safest_lam(self) -> float:
        """The largest λ that is about as good as the best: errors often level off towards 0."""
        errors = self.errors.min(axis=(0, 1))
        return float(np.array(self.lams)[errors <= errors.min() * (1 + 10 * _PLATEAU)].max())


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
            return Grid(widths, sigmas.values, lams.values, errors)
        sigmas, lams = wider


def carry_lam(
    grid: Grid, small: ErrorTable, large: ErrorTable, count: int, advance: Advance
) -> Grid:
    """Follow the fall of the best λ from a small subset to the `grid`'s, on to `count` rows.

    More rows resolve detail that fewer had to smooth over, unless that detail is noise.
    """
    widths, sigma, _ = grid.ranked()[0]
    lines = [table.errors(widths, [sigma], grid.lams, advance)[0] for table in (small, large)]
    logs = np.log(grid.lams)
    before, after = (_least_place(logs, line) for line in lines)
    trend = (before - after) / np.log(len(large.rows) / len(small.rows))
    wanted = after - np.clip(trend, 0, _STEEPEST_LAM_TREND) * np.log(count / len(large.rows))
    nearest = np.where(np.isfinite(lines[1]), np.abs(logs - wanted), np.inf).argmin()
    return grid._replace(final_lam=grid.lams[nearest])


def _least_place(places: np.ndarray, errors: np.ndarray) -> float:
    """Where the errors are least, refined by a parabola through three evenly spaced places."""
    best = int(errors.argmin())
    if not 0 < best < len(errors) - 1 or not np.isfinite(errors[best - 1 : best + 2]).all():
        return float(places[best])
    left, right = errors[[best - 1, best + 1]] - errors[best]
    return float(places[best] + (places[1] - places[0]) * (left - right) / (2 * (left + right)))


def sigma_axis(centre: float, scale: float) -> Axis:
    return Axis([centre / 2, centre, centre * 2], 2.0, (scale / 256, scale * 1024))


def coarse_lams() -> Axis:
    return Axis(np.logspace(-8, -1, 8).tolist(), 10.0, _LAM_RANGE, stride=4)


def fine_lams(centre: float) -> Axis:
    values = centre * 10 ** (np.arange(-4, 4) / 2)
    inside = (values > 0.99 * _LAM_RANGE[0]) & (values < 1.01 * _LAM_RANGE[1])
    return Axis(values[inside].tolist(), 10**0.5, _LAM_RANGE, stride=4)


def tune_widths(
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
