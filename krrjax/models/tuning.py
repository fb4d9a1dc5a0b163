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
    """Errors of shape (widths, sigmas, lams)."""

    widths: Sequence[Widths]
    sigmas: list[float]
    lams: list[float]
    errors: np.ndarray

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
