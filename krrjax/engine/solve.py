"""Find the weights α = (K + λI)⁻¹y, prove them by their residual, and hold out some rows."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from krrjax.engine import cholesky, memory
from krrjax.engine.conjugate import conjugate_gradients
from krrjax.engine.devices import Devices
from krrjax.engine.features import Features, Tile, pad_rows
from krrjax.engine.kernels import Kernel
from krrjax.engine.nystrom import Nystrom
from krrjax.engine.plan import Plan, plan_solve
from krrjax.engine.runtime import float64, tile_rows
from krrjax.engine.system import SolverError, System
from krrjax.progress import progress

HELD_OUT_ROWS = 2048


class HeldOut(NamedTuple):
    """How the model does on c training rows when they and their groups are left out.

    Attributes:
        rows: Their indices, shape (c,).
        residuals: Target less prediction, shape (c, t).
        similarity: Each one's greatest kernel value with a row left in, shape (c,).
    """

    rows: np.ndarray
    residuals: np.ndarray
    similarity: np.ndarray


class Solution(NamedTuple):
    """Weights of shape (n, t); `residual` is the largest ‖y − (K + λI)α‖ / ‖y‖ over targets."""

    weights: np.ndarray
    tiles: list[Tile]
    plan: Plan
    residual: float
    iterations: int
    held_out: HeldOut


def rows_to_hold_out(groups: np.ndarray, wanted: int) -> np.ndarray:
    """Whole groups in seeded random order, about `wanted` rows in all."""
    sizes = np.bincount(groups)
    order = np.random.default_rng(0).permutation(len(sizes))
    order = order[sizes[order] <= 2 * HELD_OUT_ROWS]
    chosen = order[np.cumsum(sizes[order]) - sizes[order] < wanted]
    return np.flatnonzero(np.isin(groups, chosen))


@float64()
def plan_fit(features: Features, solver: str) -> Plan:
    """The plan for these features, before any is computed."""
    size = tile_rows(len(features))
    # The rows that are held out and those that lead are sorted apart, which fills a few tiles.
    widest = features.tile_bytes(np.arange(min(size, len(features))), size)
    extra = widest * min(len(features) // size, 1 + HELD_OUT_ROWS // size)
    sorted_bytes = features.tile_bytes(features.sorted_rows(), size)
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
    count, size = len(features), tile_rows(len(features))
    tail = rows_to_hold_out(groups, HELD_OUT_ROWS if direct else min(HELD_OUT_ROWS, count // 5))
    rest = np.random.default_rng(0).permutation(np.setdiff1d(np.arange(count), tail))
    # The float64 column of `mixed` only works if its rows stand for the whole set.
    sections = [*np.split(rest, [size * (plan.solver == "mixed")]), tail]
    order = np.concatenate([features.sorted_rows(rows) for rows in sections])
    tiles = features.held_tiles(order, size, kernel.name)
    system = System(tiles, kernel, lam, Devices(shared=not direct))
    tail_span = slice(count - len(tail), count)
    groups = pad_rows(groups[order], system.side * size)
    sides = system.vectors(targets)
    masks = np.ones_like(sides)

    if direct:
        weights, residuals = _solve_directly(system, sides, groups, tail_span)
        iterations = 0
    else:
        # A second model, without the last rows, shares every product with the first.
        _check_same_problem(system, sides)
        masks = np.vstack([masks, masks * (np.arange(masks.shape[1]) < tail_span.start)])
        sides = np.vstack([sides, sides])
        groups[tail_span] = -1
        precondition = _preconditioner(system, features, plan, masks)
        weights, iterations = conjugate_gradients(system, sides * masks, masks, precondition, tol)
        del precondition

    with progress("Checking the residual", 1) as advance:
        product, similarity = system.times(weights, advance, groups)
    misfit = sides - product
    lengths = np.linalg.norm(sides * masks, axis=1)
    relative = np.linalg.norm(misfit * masks, axis=1) / np.where(lengths > 0, lengths, 1)
    if not relative.max() <= tol:
        raise SolverError(
            f"The {plan.solver} solver reached a relative residual of {relative.max():.1e}, not "
            f"tol={tol:g}. {_ill_conditioned(system)}"
        )
    target_count = targets.shape[1]
    if not direct:
        residuals = misfit[target_count:, tail_span].T
    held_out = HeldOut(order[tail_span], residuals, similarity[tail_span])
    residual = float(relative[:target_count].max())
    weights = system.columns(weights[:target_count])
    return Solution(weights, tiles, plan, residual, iterations, held_out)


def _solve_directly(
    system: System, sides: np.ndarray, groups: np.ndarray, tail: slice
) -> tuple[np.ndarray, np.ndarray]:
    """The weights and, with A = (K + λI)⁻¹, each last group's residuals (A_II)⁻¹α_I."""
    with progress("Factorising", 1) as advance:
        factor = cholesky.factorise(system, advance)
    if factor is None:
        raise SolverError(f"K + λI is not positive definite. {_ill_conditioned(system)}")
    weights = cholesky.solve(system, factor, sides, np.ones_like(sides))
    first = min(tail.start // system.size, system.side - 1)
    skipped = first * system.size
    inverse = cholesky.trailing_inverse(factor, first)[tail.start - skipped : tail.stop - skipped]
    own = weights[:, tail].T
    residuals = own / np.einsum("ij,ij->i", inverse, inverse)[:, None]
    labels, sizes = np.unique(groups[tail], return_counts=True)
    for label in labels[sizes > 1]:
        members = groups[tail] == label
        block = inverse[members]
        residuals[members] = np.linalg.solve(block @ block.T, own[members])
    return weights, residuals


def _preconditioner(
    system: System, features: Features, plan: Plan, masks: np.ndarray
) -> Callable[[np.ndarray], np.ndarray]:
    if plan.solver == "cg":
        # Measured first, because a cap from the environment does not shrink as memory fills.
        held = sum(slab.nbytes for tile in system.tiles for slab in tile.slabs.values())
        system.cache_room = 0.8 * (memory.free_bytes() - plan.matrix_bytes - held)
        with progress("Preconditioning", 1) as advance:
            return Nystrom(system, features, plan.rank, masks, advance)
    for shift in (0.0, *np.logspace(-8, -1, 8)):
        with progress("Factorising in float32", 1) as advance:
            factor = cholesky.factorise(system, advance, mixed=True, shift=shift)
        if factor is not None:
            return partial(cholesky.solve, system, factor, mask=masks)
    raise SolverError(f"K + λI is not positive definite. {_ill_conditioned(system)}")


def _check_same_problem(system: System, sides: np.ndarray) -> None:
    summary = [system.kernel.sigma, system.lam, sides.size, np.abs(sides.cumsum(axis=1)).sum()]
    everyones = system.devices.gather(np.array(summary))
    if not np.allclose(everyones, everyones[0], rtol=1e-6, atol=0):
        raise ValueError("The processes were given different data or settings; each needs all.")


def _ill_conditioned(system: System) -> str:
    return (
        f"λ = {system.lam:g} is too small for these data: the likely cause is duplicate rows, or "
        f"a σ ({system.kernel.sigma:g}) so wide that rows look alike. Raise lam or lower sigma."
    )
