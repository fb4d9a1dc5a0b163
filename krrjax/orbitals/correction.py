"""A learned correction to xTB's Hamiltonian, with what it predicts for a block of molecules."""

from functools import cache
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np

from krrjax.engine.features import pad_rows
from krrjax.engine.landmarks import LAYER, Basis, add_values, responses, zeros
from krrjax.engine.runtime import compiled, default_device, tiling
from krrjax.orbitals.blocks import Block
from krrjax.orbitals.electrons import places
from krrjax.orbitals.environments import SCALES
from krrjax.orbitals.hamiltonian import HOMO, LUMO, SIZES, SOFTNESS, SUMMARIES, frontier

# The sides of the gap that make up each target, with their signs.
SIGNS = {"homo": {HOMO: 1}, "lumo": {LUMO: 1}, "gap": {HOMO: -1, LUMO: 1}}


class Functions(NamedTuple):
    """The values of all channels as functions of the environments, and the line.

    Attributes:
        bases: For each family.
        coefficients: For each family, shape (landmarks, channels).
        line: The coefficients of the `SUMMARIES`.
    """

    bases: list[Basis]
    coefficients: list[Any]
    line: np.ndarray


class Changes(NamedTuple):
    """k changes of `Functions`: each family's (channels, landmarks, k), and the line's."""

    coefficients: list[Any]
    line: np.ndarray


class Outcome(NamedTuple):
    """For the b molecules of a block: a target in eV, shape (b,), and its slopes.

    Attributes:
        summaries: Its slope in the line, shape (b, summaries).
        slopes: Its slopes in the values, for each of the block's layers.
        shares: By side, each atom's part in the orbital, padded.
    """

    energies: np.ndarray
    summaries: np.ndarray
    slopes: list[list[jax.Array]]
    shares: dict[int, jax.Array]


class Correction(NamedTuple):
    """What was learned for one target.

    Attributes:
        orbital: A key of `SIGNS`. The two sides of a gap share the `functions`.
        priors: For the HOMO and for the LUMO, the functions of earlier fits that these add to.
        variances: Each family's prior variance for each channel, in units of `SIZES` squared.
        noise: The variance of what the model cannot explain, in eV².
        draws: Errors of the functions that the labels leave possible, drawn at random.
    """

    orbital: str
    functions: Functions
    priors: list[list[Functions]]
    variances: list[np.ndarray]
    noise: float
    draws: Changes | None = None

    @classmethod
    def of_priors(cls, orbital: str, priors: list[list[Functions]]) -> Self:
        """With nothing of its own yet."""
        usual = [np.ones(len(it)) for it in SIZES]
        return cls(orbital, Functions([], [], np.zeros(len(SUMMARIES))), priors, usual, 0.0)

    def outcome(self, block: Block, softness: float = SOFTNESS, lines: Any = None) -> Outcome:
        """`lines` may give each molecule a line of its own, shape (b, summaries)."""
        count, total = len(block.rows), None
        own = _values(block, [self.functions])
        lines = np.broadcast_to(
            self.functions.line if lines is None else lines, (count, len(SUMMARIES))
        )
        for side, sign in SIGNS[self.orbital].items():
            # In a gap, the constant must not cancel.
            used = (np.arange(len(SUMMARIES)) > 0) | (sign > 0)
            whole = lines * used + sum(it.line for it in self.priors[side])
            found = frontier(
                block.electrons,
                _values(block, self.priors[side], own),
                pad_rows(whole.astype(np.float32), tiling().molecules),
                np.int32(side),
                np.float32(softness),
            )
            energies, summaries = (np.asarray(it, float)[:count] for it in found[:2])
            slopes = [it[: len(its)] for it, its in zip(found.slopes, block.layers, strict=True)]
            part = Outcome(energies, summaries * used, slopes, {side: found.shares})
            total = part if total is None else _less(part, total)
        assert total
        return total

    def moves(self, block: Block, outcome: Outcome, changes: Changes) -> tuple[np.ndarray, ...]:
        """How the target moves with each change, (b, k), and the variance beyond the landmarks."""
        count, found = len(block.rows), []
        for family, basis in enumerate(self.functions.bases):
            for items, slopes in zip(block.layers[family], outcome.slopes[family], strict=True):
                found.append(
                    (responses(basis, changes.coefficients[family], items, slopes), family)
                )
        moved, beyond = outcome.summaries @ changes.line, np.zeros(count)
        for (response, unexplained), family in found:
            moved += np.asarray(response)[:count]
            beyond += np.asarray(unexplained)[:count] @ self.variances[family]
        return moved, beyond

    def signature(self, block: Block, outcome: Outcome) -> np.ndarray:
        """The mean environment of the heavy atoms, by their weight in the target, (b, columns)."""
        total = nothing(len(SCALES[0]))
        for items, slopes in zip(block.layers[0], outcome.slopes[0], strict=True):
            total = _add_weighted(total, items, slopes)
        return np.asarray(total)[: len(block.rows)]

    def variance(self, block: Block, outcome: Outcome) -> np.ndarray:
        """Of each molecule's error, in eV², shape (b,)."""
        assert self.draws
        moved, beyond = self.moves(block, outcome, self.draws)
        return (moved**2).mean(axis=1) + beyond + self.noise


def on_device(functions: Functions) -> Functions:
    bases, coefficients = jax.device_put((functions.bases, functions.coefficients))
    return Functions(bases, coefficients, functions.line)


def nothing(*shape: int) -> jax.Array:
    """Zeros with a first axis for the places of a block. They are shared, so never donate them."""
    return _shared_zeros((tiling().molecules, *shape), default_device())


@cache
def _shared_zeros(shape: tuple[int, ...], device: Any) -> jax.Array:
    return zeros(shape)


def _values(block: Block, functions: list[Functions], start: Any = None) -> list[list[jax.Array]]:
    """The sum of the functions, and of `start`, in every layer that the size class has."""
    room = places(block.electrons.energies.shape[1])
    start = start or [
        [nothing(LAYER, len(it))] * (n // LAYER) for it, n in zip(SIZES, room, strict=True)
    ]
    values = [list(layers) for layers in start]
    for one in functions:
        for family, (basis, coefficients) in enumerate(zip(*one[:2], strict=True)):
            for at, items in enumerate(block.layers[family]):
                values[family][at] = add_values(values[family][at], basis, coefficients, items)
    return values


def _less(lumo: Outcome, homo: Outcome) -> Outcome:
    slopes = jax.tree.map(_subtract, lumo.slopes, homo.slopes)
    return Outcome(
        lumo.energies - homo.energies,
        lumo.summaries - homo.summaries,
        slopes,
        homo.shares | lumo.shares,
    )


@compiled
def _add_weighted(total: jax.Array, items: jax.Array, slopes: jax.Array) -> jax.Array:
    return total + (items * slopes[..., :1]).sum(axis=1) / SIZES[0][0]


@compiled
def _subtract(left: jax.Array, right: jax.Array) -> jax.Array:
    return jnp.subtract(left, right)
