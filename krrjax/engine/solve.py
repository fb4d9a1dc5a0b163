"""Find the weights α = (K + λI)⁻¹y, prove them by their residual, and hold out some rows."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from krrjax.engine import cholesky, memory
from krrjax.engine.conjugate import conjugate_gradients
from krrjax.engine.devices import Devices
from krrjax.engine.features import Features, Tile
from krrjax.engine.holdout import HELD_OUT_ROWS, HeldOut, Tail, rows_to_hold_out
from krrjax.engine.kernels import Kernel
from krrjax.engine.nystrom import Nystrom
from krrjax.engine.pace import Pace
from krrjax.engine.plan import Plan, plan_solve
from krrjax.engine.runtime import factor_tile_rows, float64
from krrjax.engine.system import SolverError, System
from krrjax.support.progress import progress


class Solution(NamedTuple):
    """Weights of shape (n, t).

    `residual` is the largest ‖y − (K + λI)α‖ / ‖y‖ over the targets. It is None where rounding
    is too small to matter, and `true_residual` then gives it on demand.
    """

    weights: np.ndarray
    tiles: list[Tile]
    plan: Plan
    residual: float | None
    iterations: int
    held_out: HeldOut


@float64()
def plan_fit(features: Features, solver: str) -> Plan:
    """The plan for these features, before any is computed."""
    size = factor_tile_rows(len(features))
    # The rows that are held out and those that lead are sorted apart, which fills a few tiles.
    widest = features.tile_bytes(size, np.arange(min(size, len(features))))
    extra = widest * min(len(features) // size, 1 + HELD_OUT_ROWS // size)
    sorted_bytes = features.tile_bytes(size)
    return plan_solve(len(features), sorted_bytes + extra, solver)


@float64()
def solve(
    features: Features,
    targets: np.ndarray,
    groups: np.ndarray,
    kernel: Kernel,
    lam: float,
    solver: str,
    tol: float,
) -> Solution:
    """Fit targets of shape (n, t). `groups` numbers from 0 the rows that are held out together."""
    plan = plan_fit(features, solver)
    direct = plan.solver == "cholesky"
    count, size = len(features), factor_tile_rows(len(features))
    last = rows_to_hold_out(groups, HELD_OUT_ROWS if direct else min(HELD_OUT_ROWS, count // 5))
    rest = np.random.default_rng(0).permutation(np.setdiff1d(np.arange(count), last))
    # The float64 column of `mixed` only works if its rows stand for the whole set.
    sections = [*np.split(rest, [size * (plan.solver == "mixed")]), last]
    starts = (0, 0, len(rest))
    order = np.concatenate(
        [features.packed_rows(size, *part) for part in zip(sections, starts, strict=True)]
    )
    tiles = features.held_tiles(order, size, kernel.name)
    system = System(tiles, kernel, lam, Devices(shared=not direct))
    sides, groups = system.vectors(targets), groups[order]
    residual: float | None
    if direct:
        tail, iterations = Tail(system, len(last), groups), 0
        weights, residuals, residual = _solve_directly(system, sides, tail, tol)
    else:
        # Without a factor, the last rows can only be left out all together.
        groups[len(rest) :] = -1
        tail = Tail(system, len(last), groups)
        summary = [kernel.sigma, lam, count, np.abs(sides.cumsum(axis=1)).sum()]
        system.devices.require_same(summary, "training rows or settings")
        # A second model, without those rows, shares every product with the first.
        masks = np.ones((2, *sides.shape))
        masks[1, :, len(rest) :] = 0
        masks, sides = masks.reshape(-1, sides.shape[1]), np.vstack([sides, sides])
        system.cache_room = _cache_room(system, plan)
        with progress(f"Fitting with the {plan.solver} solver", 1) as advance:
            setup = _setup_passes(system, plan)
            pace = Pace(advance, plan.solver, setup, system.repeat_work(), tol)
            precondition = _preconditioner(system, features, plan, masks, pace)
            weights, iterations = conjugate_gradients(
                system, sides * masks, masks, precondition, tol, pace
            )
            del precondition
            misfit = sides - system.times(weights, pace.passed, tail.see)
        relative = _relative(misfit * masks, sides * masks)
        _check_residual(system, plan.solver, relative.max(), tol)
        weights, residual = np.split(weights, 2)[0], float(np.split(relative, 2)[0].max())
        residuals = np.split(misfit, 2)[1][:, tail.span].T
    held_out = tail.held_out(residuals)
    return Solution(system.columns(weights), tiles, plan, residual, iterations, held_out)


@float64()
def true_residual(
    tiles: list[Tile], kernel: Kernel, lam: float, targets: np.ndarray, weights: np.ndarray
) -> float:
    """The largest ‖y − (K + λI)α‖ / ‖y‖ over the columns, from kernel tiles made afresh."""
    system = System(tiles, kernel, lam, Devices(shared=False))
    sides = system.vectors(targets)
    return float(_relative(_misfit(system, sides, system.vectors(weights)), sides).max())


def _solve_directly(
    system: System, sides: np.ndarray, tail: Tail, tol: float
) -> tuple[np.ndarray, np.ndarray, float | None]:
    with progress("Factorising", 1) as advance:
        factor = cholesky.factorise(system, advance, tail.see)
    if factor is None:
        raise SolverError(f"K + λI is not positive definite. {_ill_conditioned(system)}")
    weights = cholesky.solve(system, factor, sides, np.ones_like(sides))
    # Cholesky's residual is about ε·‖K‖·‖α‖, and ‖K‖ ≤ n. Checking it makes every tile again,
    # so that waits to be asked for unless it could come anywhere near the tolerance.
    rounding = np.finfo(float).eps * (len(system.order) + system.lam) * _relative(weights, sides)
    residual = None
    if not 100 * rounding.max() < tol:
        residual = float(_relative(_misfit(system, sides, weights), sides).max())
        _check_residual(system, "cholesky", residual, tol)
    return weights, tail.residuals(factor, weights), residual


def _misfit(system: System, sides: np.ndarray, weights: np.ndarray) -> np.ndarray:
    with progress("Checking the residual", 1) as advance:
        return sides - system.times(weights, advance)


def _relative(vectors: np.ndarray, sides: np.ndarray) -> np.ndarray:
    lengths = np.linalg.norm(sides, axis=1)
    return np.linalg.norm(vectors, axis=1) / np.where(lengths > 0, lengths, 1)


def _check_residual(system: System, solver: str, residual: float, tol: float) -> None:
    if not residual <= tol:
        raise SolverError(
            f"The {solver} solver reached a relative residual of {residual:.1e}, not "
            f"tol={tol:g}. {_ill_conditioned(system)}"
        )


def _cache_room(system: System, plan: Plan) -> float:
    """Bytes left for kernel tiles beside the features and the preconditioner."""
    if plan.solver == "mixed":
        return 0.0
    # Measured first, because a cap from the environment does not shrink as memory fills.
    held = sum(slab.nbytes for tile in system.tiles for slab in tile.slabs.values())
    return 0.8 * (memory.free_bytes() - plan.matrix_bytes - held)


def _setup_passes(system: System, plan: Plan) -> float:
    """Roughly what the preconditioner costs to make, in passes over K."""
    if plan.solver == "mixed":
        return float(cholesky.column_work(system, mixed=True).sum())
    columns = plan.rank / system.size
    return (2 * columns + 4 * columns**2 / system.tile_work()) / system.side


def _preconditioner(
    system: System, features: Features, plan: Plan, masks: np.ndarray, pace: Pace
) -> Callable[[np.ndarray], np.ndarray]:
    if plan.solver == "cg":
        return Nystrom(system, features, plan.rank, masks, pace.prepared)
    for shift in (0.0, *np.logspace(-8, -1, 8)):
        factor = cholesky.factorise(system, pace.prepared, mixed=True, shift=shift)
        if factor is not None:
            return partial(cholesky.solve, system, factor, mask=masks)
        pace.restart()
    raise SolverError(f"K + λI is not positive definite. {_ill_conditioned(system)}")


def _ill_conditioned(system: System) -> str:
    return (
        f"λ = {system.lam:g} is too small for these data: the likely cause is duplicate rows, or "
        f"a σ ({system.kernel.sigma:g}) so wide that rows look alike. Raise lam or lower sigma."
    )
