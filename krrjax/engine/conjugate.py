"""Preconditioned conjugate gradients on float64 products, with checkpoints."""

import contextlib
import hashlib
import time
import zipfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from krrjax.engine.cholesky import Vectors
from krrjax.engine.runtime import compiled
from krrjax.engine.system import System
from krrjax.support.events import Listener, Stepped
from krrjax.support.files import cache_folder, replacing

MAX_ITERATIONS = 5000
CHECKPOINT_SECONDS = 30.0
# A solve is given up when this many steps have not improved on its best residual.
_PATIENCE = 300
# Enough to tell that a λ is not the best.
_RANKING_TOLERANCE = 3e-3


class Systems(NamedTuple):
    """What is solved at once: for each λ, t targets on all rows and then on the leading rows.

    Attributes:
        targets: Shape (λ, 2, t, rows).
        kept: The rows of each system, boolean of that shape.
        shifts: λ less the matrix's own, shape (λ, 2, t, 1).
        choosing: The rows whose errors choose λ, boolean of shape (rows,).
    """

    targets: Any
    kept: Any
    shifts: Any
    choosing: Any


class _State(NamedTuple):
    """`misfit` is y − (K + λI)α: the residual on kept rows, and the error on the others."""

    solution: Any
    misfit: Any
    direction: Any
    change: Any
    energy: Any


def conjugate_gradients(
    system: System,
    systems: Systems,
    precondition: Callable[[Vectors], jax.Array],
    tol: float,
    report: Listener,
) -> tuple[np.ndarray, np.ndarray | None, np.ndarray, int]:
    """The solutions, their misfits, each λ's error, and the steps. The caller checks them.

    The misfits are updated from step to step, so they gather the rounding of every step. They
    are None after a start from a checkpoint, whose own rounding may be of any size.
    """
    targets = np.asarray(systems.targets)
    checkpoint, zeros = _Checkpoint(system, targets), np.zeros(targets.shape)
    solution, misfit = checkpoint.load(), targets
    if resumed := solution.any():
        product = system.times(system.upload(solution.reshape(-1, targets.shape[-1])), report)
        misfit = targets - product.reshape(targets.shape) - systems.shifts * solution
    state = jax.device_put(_State(solution, misfit, zeros, zeros, zeros[..., :1]))
    least, least_step, step = np.inf, 0, 0
    while True:
        residual, *measures = _measure(state, systems, system.side)
        relative, errors = jax.device_get(measures)
        errors = np.nan_to_num(errors, nan=np.inf)
        goals = np.where(errors == errors.min(), tol, max(tol, _RANKING_TOLERANCE))
        # A margin for the drift between the recurrence's residual and the true one.
        excess = np.nan_to_num(relative / (0.8 * goals[:, None, None, None]))
        if excess.max() <= 1 or step >= min(MAX_ITERATIONS, least_step + _PATIENCE):
            break
        if excess.max() < least:
            least, least_step = excess.max(), step
        report(Stepped(step, float(least)))
        state, direction = _turn(state, systems, precondition(residual), system.side)
        state = _advance(state, systems, system.times(direction, report), relative > 1e-3 * tol)
        step += 1
        checkpoint.save(state.solution)
    report(Stepped(step, 1.0))
    checkpoint.remove()
    solutions, misfits = jax.device_get((state.solution, state.misfit))
    return solutions, None if resumed else misfits, errors, step


@partial(compiled, static_argnums=2)
def _measure(state: _State, systems: Systems, side: int) -> tuple[Vectors, jax.Array, jax.Array]:
    """The residuals, their relative norms, and each λ's error on the choosing rows."""
    residual, targets = state.misfit * systems.kept, systems.targets * systems.kept
    relative = jnp.sqrt(_ratio(_dots(residual, residual), _dots(targets, targets)))
    errors = jnp.abs(state.misfit[:, 1] * systems.choosing).sum(axis=(1, 2))
    return _cut(residual, side), relative, errors


@partial(compiled, static_argnums=3)
def _turn(
    state: _State, systems: Systems, preconditioned: jax.Array, side: int
) -> tuple[_State, Vectors]:
    preconditioned = preconditioned.reshape(state.misfit.shape) * systems.kept
    # Polak and Ribière's form, which bears a float32 preconditioner's rounding.
    momentum = _ratio(_dots(preconditioned, state.change), state.energy)
    direction = preconditioned + momentum * state.direction
    energy = _dots(preconditioned, state.misfit)
    return state._replace(direction=direction, energy=energy), _cut(direction, side)


@compiled
def _advance(state: _State, systems: Systems, product: jax.Array, moving: jax.Array) -> _State:
    product = product.reshape(state.misfit.shape) + systems.shifts * state.direction
    length = _ratio(state.energy, _dots(state.direction, product)) * moving
    solution, change = state.solution + length * state.direction, -length * product
    return state._replace(solution=solution, misfit=state.misfit + change, change=change)


def _cut(vectors: jax.Array, side: int) -> Vectors:
    return jnp.split(vectors.reshape(-1, vectors.shape[-1]), side, axis=1)


def _dots(left: jax.Array, right: jax.Array) -> jax.Array:
    return (left * right).sum(axis=-1, keepdims=True)


def _ratio(top: jax.Array, bottom: jax.Array) -> jax.Array:
    return jnp.where(bottom != 0, top / bottom, 0)


class _Checkpoint:
    """The latest solution, in a file that is named after the problem.

    It is only ever a starting point, so a stale or foreign one costs steps and no accuracy.
    """

    def __init__(self, system: System, targets: np.ndarray) -> None:
        # Rounded, because the last bits of a tuned σ differ between runs on a GPU.
        settings = f"{system.kernel.name} {system.kernel.sigma:.5g} {system.lam:.5g}"
        problem = hashlib.sha256(settings.encode() + targets.tobytes())
        self.path: Path = cache_folder() / "checkpoints" / f"{problem.hexdigest()[:32]}.npz"
        self.devices, self.shape = system.devices, targets.shape
        self.in_charge = system.devices.all[0].process_index == jax.process_index()
        self.saved_at = time.monotonic()

    def load(self) -> np.ndarray:
        solution = np.zeros(self.shape)
        unreadable = (OSError, EOFError, KeyError, ValueError, zipfile.BadZipFile)
        with contextlib.suppress(*unreadable), np.load(self.path, allow_pickle=False) as archive:
            solution[:] = np.nan_to_num(archive["solution"])
        # Hosts may share no disk, so all start from what the first one found.
        return self.devices.gather(solution)[0]

    def save(self, solution: jax.Array) -> None:
        if self.in_charge and time.monotonic() - self.saved_at >= CHECKPOINT_SECONDS:
            # A full disk must not end a solve that may well finish.
            with contextlib.suppress(OSError):
                self.path.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
                with replacing(self.path) as scratch:
                    np.savez(scratch, solution=solution)
            self.saved_at = time.monotonic()

    def remove(self) -> None:
        if self.in_charge:
            with contextlib.suppress(OSError):
                self.path.unlink()
