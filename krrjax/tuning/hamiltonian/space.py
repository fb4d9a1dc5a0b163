"""The weights θ that a fit solves for, and the functions that they stand for.

A weight is the coefficient of one feature of the kernel in one channel, or a part of the line.
Most features of a weak channel hardly move any energy, so only the strongest pairs get a weight.
"""

from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np

from krrjax.engine.features import pad_rows
from krrjax.engine.landmarks import Basis, add_design, add_values
from krrjax.engine.runtime import compiled, tiling
from krrjax.orbitals.blocks import Block
from krrjax.orbitals.correction import Changes, Functions, Outcome, nothing, on_device
from krrjax.orbitals.hamiltonian import SIZES, SUMMARIES

# All families' channels are numbered end to end, and the line comes after them.
LINE = sum(map(len, SIZES))
_FAMILY_ENDS = np.cumsum([len(it) for it in SIZES])
# The constant may move this much more than the line's other coefficients.
_CONSTANT = 5.0


def by_family(values: np.ndarray) -> list[np.ndarray]:
    """One value for each channel, cut into families."""
    return np.split(values[:LINE], _FAMILY_ENDS[:-1])


class Lines(NamedTuple):
    """One line, with a constant of its own for each source of labels. Predictions use source 0.

    Attributes:
        centre: The mean of each summary. Weights act on the departures from it.
        offsets: Each source's constant where all weights are zero.
    """

    centre: np.ndarray
    offsets: np.ndarray

    @property
    def size(self) -> int:
        return len(SUMMARIES) + len(self.offsets) - 1

    def maps(self) -> np.ndarray:
        """From the weights to each source's line, shape (sources, summaries, size)."""
        maps = np.tile(np.eye(len(SUMMARIES), self.size), (len(self.offsets), 1, 1))
        maps[:, 0, : len(SUMMARIES)] = [_CONSTANT, *-self.centre[1:]]
        maps[1:, 0, len(SUMMARIES) :] = _CONSTANT * np.eye(len(self.offsets) - 1)
        return maps

    def of(self, weights: np.ndarray) -> np.ndarray:
        """Shape (sources, summaries)."""
        return self.maps() @ weights[: self.size] + np.outer(
            self.offsets, np.eye(len(SUMMARIES))[0]
        )


class Space(NamedTuple):
    """Room for the weights: first the line's, and then the pairs of channel and feature in `kept`.

    Attributes:
        kept: Places among all pairs, which run by family, then by channel, then by feature.
        channels: The channel of every pair.
    """

    bases: list[Basis]
    whitenings: list[np.ndarray]
    lines: Lines
    kept: np.ndarray
    channels: np.ndarray
    on_device: tuple[list[jax.Array], jax.Array]

    @classmethod
    def of(cls, bases: list[Basis], lines: Lines, strengths: np.ndarray, size: int) -> Self:
        """`strengths` is the variance that each channel would add to an energy."""
        bases = jax.device_put(bases)
        whitenings, shares = map(list, zip(*(basis.whitening() for basis in bases), strict=True))
        pairs = zip(by_family(strengths), shares, strict=True)
        merits = np.concatenate([np.outer(*pair).ravel() for pair in pairs])
        kept = np.argsort(-merits, kind="stable")[: size - lines.size].astype(np.int32)
        channels = np.repeat(
            np.arange(LINE), np.repeat(list(map(len, shares)), list(map(len, SIZES)))
        )
        uploaded = jax.device_put(([it.astype(np.float32) for it in whitenings], kept))
        return cls(bases, whitenings, lines, kept, channels, uploaded)

    @property
    def owners(self) -> np.ndarray:
        """The channel of each weight."""
        return np.concatenate([np.full(self.lines.size, LINE), self.channels[self.kept]])

    def changes(self, weights: np.ndarray, others: np.ndarray | None = None) -> Changes:
        """For k sets of weights, (size, k). Pairs that are not kept get `others`, or zero."""
        every = (
            np.zeros((len(self.channels), weights.shape[1])) if others is None else others.copy()
        )
        every[self.kept] = weights[self.lines.size :]
        coefficients = []
        for whitening, sizes in zip(self.whitenings, SIZES, strict=True):
            own, every = np.split(every, [len(sizes) * len(whitening)])
            found = np.tensordot(whitening, own.reshape(len(sizes), len(whitening), -1), (1, 1))
            coefficients.append(np.ascontiguousarray(found.swapaxes(0, 1), np.float32))
        return Changes(coefficients, self.lines.maps()[0] @ weights[: self.lines.size])

    def functions(self, weights: np.ndarray) -> Functions:
        coefficients = [it[..., 0].T.copy() for it in self.changes(weights[:, None]).coefficients]
        return on_device(Functions(self.bases, coefficients, self.lines.of(weights)[0]))

    def projected(self, earlier: Functions, weights: np.ndarray) -> np.ndarray:
        """The weights that come closest to an earlier space's functions and `weights`."""
        every = [np.zeros(len(self.channels))] * (not earlier.bases)
        for basis, whitening, *old in zip(self.bases, self.whitenings, *earlier[:2], strict=False):
            values = np.asarray(add_values(np.float32(0), *old, basis.landmarks), float)
            every.append((values.T @ whitening).ravel())
        return np.concatenate([weights[: self.lines.size], np.concatenate(every)[self.kept]])

    def line_design(self, outcome: Outcome, sources: np.ndarray) -> np.ndarray:
        """The energies' slopes in the line's weights."""
        return np.einsum("bs,bsw->bw", outcome.summaries, self.lines.maps()[sources])

    def design(self, block: Block, outcome: Outcome, sources: np.ndarray, factors: Any) -> Any:
        """The energies' slopes in all weights, each row times its factor, shape (places, size)."""
        whitenings, kept = self.on_device
        parts = []
        for family, (basis, whitening) in enumerate(zip(self.bases, whitenings, strict=True)):
            total = nothing(len(SIZES[family]), len(whitening))
            for items, slopes in zip(block.layers[family], outcome.slopes[family], strict=True):
                total = add_design(total, basis, whitening, items, slopes)
            parts.append(total)
        own = (self.line_design(outcome, sources), factors)
        return _gathered(
            parts, kept, *(pad_rows(it.astype(np.float32), tiling().molecules) for it in own)
        )


@compiled
def _gathered(parts: list[jax.Array], kept: jax.Array, line: Any, factors: Any) -> jax.Array:
    every = jnp.hstack([it.reshape(len(it), -1) for it in parts])
    return jnp.hstack([line, every.at[:, kept].get(mode="promise_in_bounds")]) * factors[:, None]
