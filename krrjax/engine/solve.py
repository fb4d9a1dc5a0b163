"""Find the weights α = (K + λI)⁻¹y with the solver that fits, and hold out some rows."""

import contextlib
from typing import Any, NamedTuple

import numpy as np

from krrjax.engine import memory
from krrjax.engine.direct import Solved, solve_directly
from krrjax.engine.features import SLAB, Features
from krrjax.engine.holdout import HELD_OUT_ROWS, Holdout, Neighbours
from krrjax.engine.iterative import solve_iteratively
from krrjax.engine.kernels import Kernel
from krrjax.engine.plan import Plan, plan_solve
from krrjax.engine.posterior import Posterior
from krrjax.engine.runtime import factor_tile_rows, float64
from krrjax.engine.system import SolverError, System
from krrjax.support.events import Job, reporting

_MOST_RESTARTS = 2


class HeldOut(NamedTuple):
    """How the model does on c training rows when they and their groups are left out.

    Attributes:
        rows: Their indices, shape (c,). They are the last rows of the posterior's tiles.
        residuals: Target less prediction, shape (c, t).
        similarity: Each one's greatest kernel value with a row left in, shape (c,).
    """

    rows: np.ndarray
    residuals: np.ndarray
    similarity: np.ndarray


class Solution(NamedTuple):
    """`residual` is None where rounding is too small to matter; the posterior gives it then."""

    posterior: Posterior
    held_out: HeldOut
    plan: Plan
    residual: float | None
    iterations: int


class Solver(NamedTuple):
    """One of `plan.SOLVERS`, and the relative residual that the weights must reach."""

    name: str = "auto"
    tol: float = 1e-5

    @float64()
    def plan(self, features: Features) -> Plan:
        """The plan for these features, before any is computed."""
        size = factor_tile_rows(len(features))
        # The rows that are held out and those that lead are sorted apart, which fills a few tiles.
        widest = features.tile_bytes(size, np.arange(min(size, len(features))))
        extra = widest * min(len(features) // size, 1 + HELD_OUT_ROWS // size)
        return plan_solve(len(features), features.tile_bytes(size) + extra, self.name)

    @memory.given_back()
    @float64()
    def solve(
        self,
        features: Features,
        targets: np.ndarray,
        groups: np.ndarray,
        kernel: Kernel,
        lam: float,
        *,
        unseen: np.ndarray | None = None,
        refine_lam: bool = False,
    ) -> Solution:
        """Fit targets of shape (n, t).

        Args:
            groups: Numbers from 0 for the rows that are held out together.
            unseen: If tuning left some rows alone, only those may report errors.
            refine_lam: Whether to score the λ around `lam` on other rows, and take the best.
        """
        plan, size = self.plan(features), factor_tile_rows(len(features))
        direct = plan.solver == "cholesky"
        holdout = Holdout.of(groups, unseen, choose=refine_lam, together=not direct)
        rest = np.random.default_rng(0).permutation(np.flatnonzero(holdout.folds < 0))
        # The float64 column of `mixed` only works if its rows stand for the whole set.
        lead, rest = np.split(rest, [size * (plan.solver == "mixed")])
        order = rest[:0]
        for rows in (lead, rest, holdout.choosing, holdout.reporting):
            order = np.concatenate([order, features.packed_rows(size, rows, len(order))])
        tiles = features.tiles(kernel.p, order, size)
        system = System(tiles, kernel, lam, shared=not direct)
        y, near = system.padded(targets), Neighbours(system, holdout)
        found = self._weights(system, features, y, holdout, plan, near.see)
        # A guess from a subset can be so far off that the best λ lies beyond those in reach.
        with contextlib.suppress(SolverError):
            for _ in range(_MOST_RESTARTS):
                if _falls_at_an_edge(found.scores):
                    system = System(tiles, kernel, found.lam, shared=not direct)
                    found = self._weights(system, features, y, holdout, plan, None)
        rows = order[len(order) - len(holdout.reporting) :]
        held_out = HeldOut(rows, system.columns(found.errors)[rows], near.similarity()[rows])
        posterior = Posterior(kernel, float(found.lam), tiles, system.columns(found.weights))
        return Solution(posterior, held_out, plan, found.residual, found.iterations)

    def _weights(
        self, system: System, features: Features, y: Any, holdout: Holdout, plan: Plan, watch: Any
    ) -> Solved:
        if plan.solver == "cg":
            # Features are counted too, as a cap from the environment stays when memory fills.
            held = plan.matrix_bytes + sum(tile.nbytes for tile in system.tiles)
            system.cache_room = 0.8 * (memory.free_bytes() - held)
        columns = SLAB * float(np.mean([len(tile.slabs) for tile in system.tiles]))
        cache = system.cache_room * len(system.copies)
        job = Job(plan.solver, system.side, system.size, columns, plan.rank, cache, self.tol)
        with reporting(job) as report:
            if plan.solver == "cholesky":
                return solve_directly(system, y, holdout, self.tol, report, watch)
            return solve_iteratively(system, features, y, holdout, plan, self.tol, report, watch)


def _falls_at_an_edge(scores: np.ndarray) -> bool:
    """Whether the first or the last λ beats all others by enough to repay another solve."""
    scores = scores[np.isfinite(scores)]
    return any(len(it) > 1 and it[0] < 0.98 * it[1:].min() for it in (scores, scores[::-1]))
