"""The `mixed` and `cg` solvers: conjugate gradients with a float32 or a partial factor."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np

from krrjax.engine.cholesky import Vectors
from krrjax.engine.conjugate import Systems, conjugate_gradients
from krrjax.engine.direct import Solved
from krrjax.engine.features import Features
from krrjax.engine.holdout import Holdout
from krrjax.engine.lanczos import shifted_solutions
from krrjax.engine.nystrom import Nystrom
from krrjax.engine.plan import Plan
from krrjax.engine.system import System, Watcher, joined, relative_norms
from krrjax.support.events import Listener, Restarted

# The multiples of the system's own λ that are tried. Far ones would take many more steps.
_TRIAL_LAMS = 10 ** (np.arange(-2, 2) / 2)


def solve_iteratively(
    system: System,
    features: Features,
    y: np.ndarray,
    holdout: Holdout,
    plan: Plan,
    tol: float,
    report: Listener,
    watch: Watcher,
) -> Solved:
    """Fit the vectors y, of shape (t, rows).

    For each trial λ, a second model lacks the held-out rows. All share every product with K.
    """
    summary = [system.kernel.sigma, system.lam, len(features), np.abs(y.cumsum(axis=1)).sum()]
    system.devices.require_same(summary, "training rows or settings")
    lams = system.lam * (_TRIAL_LAMS if len(holdout.choosing) else np.ones(1))
    shape = len(lams), 2, *y.shape
    leading = ~system.padded(holdout.folds >= 0)
    kept = np.broadcast_to(np.stack([np.ones_like(leading), leading])[:, None], shape)
    choosing = system.padded(np.isin(np.arange(len(features)), holdout.choosing))
    shifts = np.broadcast_to((lams - system.lam)[:, None, None, None], (*shape[:3], 1))
    systems = jax.device_put(Systems(np.broadcast_to(y, shape), kept, shifts, choosing))
    mixed = plan.solver == "mixed"
    precondition = (
        _float32_factor(system, systems, tol, report, watch)
        if mixed
        else Nystrom(system, features, plan.rank, leading, shape[:3], report)
    )
    solutions, found, scores, steps = conjugate_gradients(
        system, systems, precondition, tol, report
    )
    del precondition
    best = scores.argmin()
    weights = solutions[best].reshape(-1, y.shape[1])
    # After a step or two, a fresh product would cost a pass over K and give the same misfits.
    if mixed and found is not None and steps * system.rounding(solutions[best], y) <= tol / 10:
        misfits = found[best]
    else:
        product = np.asarray(system.times(system.upload(weights), report, watch))
        misfits = y - (product + (lams[best] - system.lam) * weights).reshape(shape[1:])
    for tiles in system.cache.values():
        tiles.clear()
    residuals = relative_norms(misfits * kept[0], y * kept[0])
    system.require(plan.solver, residuals.max(), tol)
    return Solved(lams[best], weights[: len(y)], misfits[1], residuals[0].max(), steps, scores)


def _float32_factor(
    system: System, systems: Systems, tol: float, report: Listener, watch: Watcher
) -> Callable[[Vectors], jax.Array]:
    for shift in (0.0, *np.logspace(-8, -1, 8)):
        if factor := system.factor(report, watch, shift):
            break
        report(Restarted())
    else:
        raise system.failure()
    kept = systems.kept.reshape(-1, system.side * system.size)
    masks, shifts = jnp.split(kept, system.side, axis=1), np.asarray(systems.shifts).reshape(1, -1)

    def inverse(vectors: Vectors) -> Vectors:
        # The leading rows of a factor are the factor of the leading rows.
        return factor.back_substitute(list(map(jnp.multiply, factor.whiten(vectors), masks)))

    if not shifts.any():
        return lambda vectors: joined(inverse(vectors))
    return lambda vectors: shifted_solutions(inverse, vectors, kept, shifts, tol / 10)[0][0]
