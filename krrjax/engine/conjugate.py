"""Preconditioned conjugate gradients on float64 products, with checkpoints."""

import contextlib
import hashlib
import time
import zipfile
from collections.abc import Callable
from pathlib import Path

import jax
import numpy as np

from krrjax.engine.pace import Pace
from krrjax.engine.system import System
from krrjax.support.files import cache_folder, replacing

MAX_ITERATIONS = 5000
CHECKPOINT_SECONDS = 30.0
# A solve is given up when this many steps have not improved on its best residual.
_PATIENCE = 300


def conjugate_gradients(
    system: System,
    sides: np.ndarray,
    masks: np.ndarray,
    precondition: Callable[[np.ndarray], np.ndarray],
    tol: float,
    pace: Pace,
) -> tuple[np.ndarray, int]:
    """Solve for each vector of `sides` on the rows that its mask keeps.

    Gives the solutions and the number of steps. The caller checks the true residual.
    """
    checkpoint = _Checkpoint(system, sides)
    solution = checkpoint.load()
    residual = sides.copy()
    if solution.any():
        residual -= system.times(solution, pace.passed) * masks
    # A margin for the drift between the recurrence's residual and the true one.
    goals = 0.8 * tol * np.linalg.norm(sides, axis=1)
    direction, previous, change = np.zeros_like(sides), np.zeros(len(sides)), np.zeros_like(sides)
    best, best_step, step = np.inf, 0, 0
    while step < min(MAX_ITERATIONS, best_step + _PATIENCE):
        excess = _ratio(np.linalg.norm(residual, axis=1), goals)
        if not 1 < excess.max() < np.inf:
            break
        if (missing := np.log10(excess.max())) < best:
            best, best_step = missing, step
        pace.reached(best, step)
        preconditioned = precondition(residual)
        # Polak and Ribière's form, which bears a float32 preconditioner's rounding.
        momentum = _ratio(_dots(preconditioned, change), previous)
        direction = preconditioned + momentum[:, None] * direction
        product = system.times(direction, pace.passed) * masks
        previous = _dots(preconditioned, residual)
        length = _ratio(previous, _dots(direction, product)) * (excess > 1e-3)
        change = -length[:, None] * product
        solution += length[:, None] * direction
        residual += change
        step += 1
        checkpoint.save(solution)
    pace.reached(0, step)
    checkpoint.remove()
    return solution, step


def _dots(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    return np.einsum("ij,ij->i", left, right)


def _ratio(top: np.ndarray, bottom: np.ndarray) -> np.ndarray:
    return np.divide(top, bottom, out=np.zeros_like(top), where=bottom != 0)


class _Checkpoint:
    """The latest solution, in a file that is named after the problem.

    It is only ever a starting point, so a stale or foreign one costs steps and no accuracy.
    """

    def __init__(self, system: System, sides: np.ndarray) -> None:
        # Rounded, because the last bits of a tuned σ differ between runs on a GPU.
        settings = f"{system.kernel.name} {system.kernel.sigma:.5g} {system.lam:.5g}"
        problem = hashlib.sha256(settings.encode() + sides.tobytes())
        self.path: Path = cache_folder() / "checkpoints" / f"{problem.hexdigest()[:32]}.npz"
        self.devices, self.shape = system.devices, sides.shape
        self.in_charge = system.devices.all[0].process_index == jax.process_index()
        self.saved_at = time.monotonic()

    def load(self) -> np.ndarray:
        solution = np.zeros(self.shape)
        unreadable = (OSError, EOFError, KeyError, ValueError, zipfile.BadZipFile)
        with contextlib.suppress(*unreadable), np.load(self.path, allow_pickle=False) as archive:
            solution[:] = np.nan_to_num(archive["solution"])
        # Hosts may share no disk, so all start from what the first one found.
        return self.devices.gather(solution)[0]

    def save(self, solution: np.ndarray) -> None:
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
