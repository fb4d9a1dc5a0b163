"""A few quasi-Newton steps on GFN2-xTB's energy, to mend a force field's bonds and angles.

Worker processes import this module, so it imports no JAX.
"""

from typing import Any

import numpy as np

from krrjax.molecules.bonds import stretches
from krrjax.molecules.elements import ANGSTROM_PER_BOHR, EV_PER_HARTREE
from krrjax.orbitals.gfn2 import Method, solved

# Models depend on all these numbers: other values are another recipe.
STEPS = 4
# In Å: the farthest that an atom moves in one step, and the move at which it is at rest.
_LONGEST_MOVE, _AT_REST = 0.25, 1e-3
# Forces need a less exact field than orbital energies do.
_ACCURACY = 30.0


def relaxed(numbers: np.ndarray, positions: np.ndarray, charge: int, steps: int = STEPS) -> bytes:
    """The positions in Å after so many steps, as float64. Raises a ValueError if xTB fails."""
    from tblite.exceptions import TBLiteRuntimeError

    calculator, result = solved(numbers, positions, charge, accuracy=_ACCURACY)
    hessian, slope = _model_hessian(numbers, positions), _gradient(result)
    for step in range(steps):
        move = -np.linalg.solve(hessian, slope)
        longest = np.linalg.norm(move.reshape(-1, 3), axis=1).max()
        move *= _LONGEST_MOVE / max(longest, _LONGEST_MOVE)
        positions = positions + move.reshape(-1, 3)
        if longest < _AT_REST or step == steps - 1:
            break
        try:
            calculator.update(positions / ANGSTROM_PER_BOHR)
            result = calculator.singlepoint(result)
        except TBLiteRuntimeError:
            calculator, result = solved(numbers, positions, charge, accuracy=_ACCURACY)
        change, expected = _gradient(result) - slope, hessian @ move
        slope = slope + change
        # The BFGS update, unless the surface curves the wrong way.
        if change @ move > 0.1 * (expected @ move):
            hessian += np.outer(change, change) / (change @ move)
            hessian -= np.outer(expected, expected) / (expected @ move)
    return positions.astype("<f8").tobytes()


def _gradient(result: Any) -> np.ndarray:
    """In eV/Å, shape (3 · atoms,)."""
    return result.get("gradient").ravel() * EV_PER_HARTREE / ANGSTROM_PER_BOHR


def _model_hessian(numbers: np.ndarray, positions: np.ndarray) -> np.ndarray:
    """Springs along bonds and across angles, in eV/Å², so that the first step is nearly right."""
    count = len(numbers)
    others = ~np.eye(count, dtype=bool)
    stretch = stretches(numbers, positions)
    bonded = stretch < 1.3
    across = (bonded @ bonded) & ~bonded & others
    along = 27 * bonded * np.clip(stretch, 0.8, 1.3) ** -5.0 + 4 * across
    sideways = 2.0 * bonded
    offsets = positions[:, None] - positions
    units = offsets / (np.linalg.norm(offsets, axis=2, keepdims=True) + ~others[..., None])
    blocks = -np.einsum("ab,abi,abj->abij", along, units, units)
    blocks -= sideways[..., None, None] * np.eye(3)
    blocks[~others] = 0.05 * np.eye(3) - blocks.sum(axis=1)
    return blocks.transpose(0, 2, 1, 3).reshape(3 * count, -1)


RELAXATION = Method("GFN2-xTB relaxation/1", relaxed)
