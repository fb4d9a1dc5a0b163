"""The `cholesky` solver: one float64 factor gives the weights, held-out errors and the best λ."""

from typing import NamedTuple

import jax
import numpy as np

from krrjax.engine.cholesky import Factor
from krrjax.engine.crossval import Folds, leaving_out, shifted_errors
from krrjax.engine.holdout import Holdout
from krrjax.engine.lanczos import shifted_solutions
from krrjax.engine.system import System, Watcher, download, relative_norms
from krrjax.support.events import Listener

# The multiples of the factor's own λ that are scored, and a residual that ranks them well.
_TRIAL_LAMS = 10 ** (np.arange(-4, 4) / 3)
_RANKING_TOLERANCE = 1e-3


class Solved(NamedTuple):
    """Vectors of shape (t, rows) in the system's order, for the λ that was chosen.

    Attributes:
        errors: Target less prediction, on the reporting rows when their fold is left out.
        residual: The largest ‖y − (K + λI)α‖ / ‖y‖, or None if rounding is too small to matter.
        scores: The errors of the rising λ that were tried, if any were.
    """

    lam: float
    weights: np.ndarray
    errors: np.ndarray
    residual: float | None
    iterations: int = 0
    scores: np.ndarray = np.empty(0)


def solve_directly(
    system: System, y: np.ndarray, holdout: Holdout, tol: float, report: Listener, watch: Watcher
) -> Solved:
    """Fit the vectors y, of shape (t, rows)."""
    count, labels = len(system.order), system.padded(holdout.folds + 1) - 1
    tail = system.side - min(int((holdout.folds < 0).sum()), count - 1) // system.size
    factor = system.factor(report, watch)
    blocks = factor and factor.trailing(tail).held_out(labels[-tail * system.size :])
    if factor is None or blocks is None:
        raise system.failure()
    lam, first_reporting = system.lam, holdout.folds[holdout.choosing].max(initial=-1) + 1
    scores = np.empty(0)
    if first_reporting:
        choosing = np.where(labels < first_reporting, labels, -1)
        folds, means = Folds(choosing, 1.0 * (choosing >= 0)), np.zeros((first_reporting, len(y)))
        shifts = lam * (_TRIAL_LAMS - 1)
        scores = shifted_errors(factor, blocks, folds, y.T, means, shifts, _RANKING_TOLERANCE)
        lam += shifts[np.nanargmin(scores)]
    if lam == system.lam:
        solved, errors, missed = factor.solve(system.upload(y)), np.zeros_like(y), 0.0
        errors[:, -tail * system.size :] = download(blocks.solve(solved[-tail:]))
        weights = download(solved)
    else:
        out = labels == np.r_[-2, first_reporting : labels.max() + 1][:, None]
        weights, errors, missed = _at_other_lam(system, factor, blocks, y, out, lam, tol)
    del factor, blocks
    # Checking the residual makes every tile again, so that waits to be asked for unless it could
    # come anywhere near the tolerance.
    if system.rounding(weights, y) + missed < tol:
        return Solved(lam, weights, errors, None, 0, scores)
    system = System(system.tiles, system.kernel, lam)
    residual = true_residual(system, y, weights, report)
    system.require("cholesky", residual, tol)
    return Solved(lam, weights, errors, residual, 0, scores)


def true_residual(system: System, y: np.ndarray, weights: np.ndarray, report: Listener) -> float:
    """The largest ‖y − (K + λI)α‖ / ‖y‖ over the vectors, from kernel tiles made afresh."""
    product = np.asarray(system.times(system.upload(weights), report))
    return float(relative_norms(y - product, y).max())


def _at_other_lam(
    system: System,
    factor: Factor,
    blocks: Factor,
    y: np.ndarray,
    out: np.ndarray,
    lam: float,
    tol: float,
) -> tuple[np.ndarray, np.ndarray, float]:
    """Weights, held-out errors and Lanczos' residual. The first row of `out` leaves out nothing."""
    each = out.repeat(len(y), axis=0)
    solutions, (residual,) = shifted_solutions(
        leaving_out(factor, blocks, each).apply,
        system.upload(np.tile(y, (len(out), 1))),
        jax.device_put(~each),
        np.array([[lam - system.lam]]),
        tol / 10,
    )
    found = np.asarray(solutions).reshape(len(out), *y.shape)
    return found[0].copy(), ((y - found) * out[:, None]).sum(axis=0), residual
