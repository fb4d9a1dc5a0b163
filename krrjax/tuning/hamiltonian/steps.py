"""Gauss-Newton steps on a robust loss. Each is one ridge regression on the energies' slopes.

The same factor also fits `DRAWS` sets of labels that are simulated from the prior. Those fits show
how many weights the labels settle, and what errors they leave possible.
"""

from collections.abc import Iterator
from typing import NamedTuple

import jax
import numpy as np

from krrjax.engine.cholesky import Factor
from krrjax.engine.features import pad_rows
from krrjax.engine.normal import NormalEquations, leverages, solved
from krrjax.engine.runtime import in_parallel, job_workers, tiling
from krrjax.orbitals.blocks import Block
from krrjax.orbitals.correction import Changes, Correction, Functions, Outcome, nothing
from krrjax.tuning.hamiltonian.space import Space, by_family

DRAWS = 32
# The loss is quadratic in a residual, then linear, then logarithmic. Without the linear part, a
# class of molecules that starts far off would be given up. These are in widths, widths and eV.
_LINEAR_FROM, _FADING_FROM, _FADING_EV = 1.7, 3.0, 1.0
# The factor with which normal noise gets roughly its own variance back.
_USUAL_TRUST = 1.2
_ROWS_AT_ONCE = 1024


class Labels(NamedTuple):
    """One target for all n molecules.

    Attributes:
        values: In eV, with xTB's sign; NaN where there is none.
        sources: From 0. Each source has its own constant and noise.
        priors: As in `Correction`.
        shakes: Standard normal noise for the simulated labels, shape (n, DRAWS).
    """

    orbital: str
    values: np.ndarray
    sources: np.ndarray
    priors: list[list[Functions]]
    shakes: np.ndarray


class Settings(NamedTuple):
    """The prior variance of each channel and of the line, and each source's noise in eV²."""

    variances: np.ndarray
    noises: np.ndarray
    softness: float


class Point(NamedTuple):
    """Weights, with an outcome for each block, and all n residuals: NaN outside those blocks."""

    weights: np.ndarray
    correction: Correction
    outcomes: list[Outcome]
    residuals: np.ndarray


class Step(NamedTuple):
    """The regression at `start`, which asks for a `change` of the weights.

    Attributes:
        roots: Each row's factor in it, shape (n,).
        simulated: The weights fitted to each set of simulated labels, shape (size, DRAWS).
        errors: The true weights of each set, less those.
        gain: By how much the loss would fall if the energies were linear in the weights.
    """

    start: Point
    change: np.ndarray
    roots: np.ndarray
    simulated: np.ndarray
    errors: np.ndarray
    factor: Factor
    gain: float


class Objective(NamedTuple):
    """The loss on some blocks: a robust one of each residual, and a normal prior on the weights."""

    labels: Labels
    blocks: list[Block]
    space: Space
    settings: Settings

    def at(self, weights: np.ndarray) -> Point:
        labels, (variances, noises, softness) = self.labels, self.settings
        functions, lines = self.space.functions(weights), self.space.lines.of(weights)
        correction = Correction(
            labels.orbital, functions, labels.priors, by_family(variances), float(noises[0])
        )

        def outcome(block: Block) -> Outcome:
            return correction.outcome(block, softness, lines[labels.sources[block.rows]])

        outcomes = list(in_parallel(outcome, self.blocks, job_workers()))
        residuals = np.full(len(labels.values), np.nan)
        for block, found in zip(self.blocks, outcomes, strict=True):
            residuals[block.rows] = labels.values[block.rows] - found.energies
        return Point(weights, correction, outcomes, residuals)

    def loss(self, point: Point, widths: np.ndarray) -> float:
        """`widths` are the squared scales of the residuals, for each row."""
        noises = self.settings.noises[self.labels.sources]
        misfits = widths / noises * _robust(point.residuals, widths)[0]
        prior = point.weights**2 @ (1 / self.settings.variances[self.space.owners])
        return float(np.nansum(misfits) + prior)

    def widths(self, point: Point) -> np.ndarray:
        """The noise, or more while the fit is still poor, so that only the wildest labels fade."""
        known, sources = np.isfinite(point.residuals), self.labels.sources
        widths = self.settings.noises.copy()
        for source in np.unique(sources[known]):
            typical = 1.5 * np.median(abs(point.residuals[known & (sources == source)]))
            widths[source] = max(widths[source], typical**2)
        return widths[sources]

    def roots(self, point: Point) -> np.ndarray:
        """The square root of each row's trust over its noise; 0 if it is unused."""
        trust = _robust(point.residuals, self.widths(point))[1]
        return np.nan_to_num(np.sqrt(trust / self.settings.noises[self.labels.sources]))

    def step(self, start: Point, random: np.random.Generator, *, mixed: bool) -> Step:
        roots = self.roots(start)
        targets = np.column_stack([roots * np.nan_to_num(start.residuals), self.labels.shakes])
        equations = NormalEquations(len(start.weights))
        for rows, designs in self.chunks(start, roots, range(len(self.blocks))):
            equations.add(designs, targets[rows])
        ridges = 1 / self.settings.variances[self.space.owners]
        factor = equations.factor(ridges, mixed=mixed)
        true = random.standard_normal((len(ridges), DRAWS)) / np.sqrt(ridges)[:, None]
        right = equations.moments - ridges[:, None] * np.column_stack([start.weights, true])
        change, errors = np.hsplit(solved(factor, right) * np.r_[1, -np.ones(DRAWS)], [1])
        gain = float(change[:, 0] @ right[:, 0])
        return Step(start, change[:, 0], roots, true - errors, errors, factor, gain)

    def promised(self, step: Step, which: list[int], length: float = 1.0) -> np.ndarray:
        """The residuals in some blocks after a step, if the energies were linear in the weights."""
        residuals = step.start.residuals.copy()
        moves = self.moves(step.start, length * step.change[:, None], which)
        for at, moved in zip(which, moves, strict=True):
            residuals[self.blocks[at].rows] -= moved[:, 0]
        return residuals

    def moves(self, point: Point, changes: np.ndarray, which: list[int]) -> list[np.ndarray]:
        """To first order, how the energies of some blocks follow k `changes` of the weights."""
        of_functions = self.space.changes(changes)
        uploaded = Changes(jax.device_put(of_functions.coefficients), 0 * of_functions.line)

        def moved(at: int) -> np.ndarray:
            block, outcome = self.blocks[at], point.outcomes[at]
            line = self.space.line_design(outcome, self.labels.sources[block.rows])
            found = point.correction.moves(block, outcome, uploaded)[0]
            return found + line @ changes[: line.shape[1]]

        return list(in_parallel(moved, which, job_workers()))

    def left_out(self, step: Step, which: list[int], groups: np.ndarray) -> tuple[np.ndarray, ...]:
        """The labelled rows of some blocks, their residuals had their groups been left out of the
        step's regression, and what that would add to their variances."""
        residuals = self.promised(step, which)
        places, designs = zip(*self.chunks(step.start, step.roots, which), strict=True)
        rows = np.concatenate(places)
        used = np.flatnonzero((rows >= 0) & (step.roots[rows] > 0))
        rows, roots = rows[used], step.roots[rows[used]]
        hat = leverages(step.factor, list(designs), used)
        errors, added = np.empty((2, len(rows)))
        for group in np.unique(groups[rows]):
            own = np.flatnonzero(groups[rows] == group)
            values, vectors = np.linalg.eigh(hat[np.ix_(own, own)])
            values = np.clip(values, 0, 1 - 1e-6)
            errors[own] = vectors / (1 - values) @ vectors.T @ (roots * residuals[rows])[own]
            added[own] = vectors**2 @ (values**2 / (1 - values))
        return rows, errors / roots, added / roots**2

    def chunks(
        self, point: Point, roots: np.ndarray, which: range | list[int]
    ) -> Iterator[tuple[np.ndarray, list[jax.Array]]]:
        """The weighted slopes of equally many places, and the row in each place, or −1."""
        places = tiling().molecules
        count = max(_ROWS_AT_ONCE // places, 4) if len(which) > 8 else 4

        def design(at: int) -> jax.Array:
            block, sources = self.blocks[at], self.labels.sources
            found = self.space.design(
                block, point.outcomes[at], sources[block.rows], roots[block.rows]
            )
            return found.block_until_ready()

        for start in range(0, len(which), count):
            own = which[start : start + count]
            rows = np.concatenate([pad_rows(self.blocks[at].rows + 1, places) for at in own])
            designs = list(in_parallel(design, own, job_workers()))
            designs += [nothing(designs[0].shape[1])] * (count - len(own))
            yield pad_rows(rows, count * places) - 1, designs


def _robust(residuals: np.ndarray, widths: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The loss, and its slope in residual² / width: the trust in each label."""
    root = np.sqrt(1 + residuals**2 / widths / _LINEAR_FROM**2)
    far = np.maximum(_FADING_FROM, _FADING_EV / np.sqrt(widths))
    fading = (root - 1) * _LINEAR_FROM / far
    loss = 2 * _LINEAR_FROM * far * np.log1p(fading)
    return _USUAL_TRUST * loss, _USUAL_TRUST / (root * (1 + fading))
