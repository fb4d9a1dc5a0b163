"""Fit a correction on ever more molecules, so that only the last steps see them all."""

import time
from collections.abc import Callable
from typing import NamedTuple, Self

import jax
import numpy as np

from krrjax.engine.landmarks import Basis
from krrjax.orbitals.blocks import Block
from krrjax.orbitals.correction import Correction, Outcome
from krrjax.orbitals.environments import SCALES
from krrjax.orbitals.hamiltonian import SOFTNESS
from krrjax.tuning.hamiltonian.descent import descend
from krrjax.tuning.hamiltonian.evidence import Scales, likelier
from krrjax.tuning.hamiltonian.landmarks import landmarks_for, sensitivities
from krrjax.tuning.hamiltonian.space import LINE, Lines, Space
from krrjax.tuning.hamiltonian.steps import DRAWS, Labels, Objective, Point, Settings, Step

# The molecules of the stages before the last.
_STAGES = (1024, 4096, 16_384)
LAST_PART = len(_STAGES) + 1
# Up to so many labels: the landmarks of atoms other than hydrogen, and the number of weights.
_ROOM = {
    300: (192, 1024),
    1400: (512, 2048),
    5000: (512, 4096),
    20_000: (1024, 9216),
    60_000: (1280, 13_312),
}
_MOST_ROOM = (1536, 19_456)
# In eV. At first many levels share in the frontier, since xTB may have the wrong one on top.
_ANNEALING = (0.4, 0.25, 0.15, 0.1, SOFTNESS)
# New molecules bring levels that no label has yet pushed out of the way.
_REHEATING = (0.12,)
# With fewer labels, scales that are tuned do no better than the usual ones.
_FEWEST_FOR_SCALES = 40
_MANY = 10_000
LINE_VARIANCE, NOISE = 0.02, 1e-3
# Two levels of theory differ by less than either does from xTB.
_ADAPTING = 0.1


class Start(NamedTuple):
    """The usual variance of each channel and scale of each column, from which tuning departs."""

    variances: np.ndarray
    scales: list[np.ndarray]

    @classmethod
    def usual(cls) -> Self:
        return cls(np.ones(LINE), SCALES)

    @classmethod
    def after(cls, prior: Correction) -> Self:
        scales = [np.asarray(basis.scales) for basis in prior.functions.bases]
        return cls(_ADAPTING * np.concatenate(prior.variances), scales)


class Fit(NamedTuple):
    """A correction, and how it does on the labels.

    Attributes:
        residuals: Shape (n,), in eV.
        rows, errors, added: As `Objective.left_out` gives them, for the molecules of the last part.
        losses: Before and after each step, shape (steps, 2).
        evaluated: The blocks that have labels, with their outcomes.
        seconds: For the stages before the last, and for the last.
    """

    correction: Correction
    residuals: np.ndarray
    rows: np.ndarray
    errors: np.ndarray
    added: np.ndarray
    losses: np.ndarray
    evaluated: list[tuple[Block, Outcome]]
    seconds: np.ndarray


class Move(NamedTuple):
    """One step: its softness, what it tunes besides the weights, and whether it is `blind` to the
    labels of the last part."""

    softness: float = SOFTNESS
    variances: bool = True
    scales: bool = False
    blind: bool = False


def parts_of(order: np.ndarray, count: int) -> np.ndarray:
    """The first stage of each of `count` rows. Those not in `order` tune nothing, and come last."""
    parts = np.full(count, LAST_PART)
    parts[order] = np.searchsorted(_STAGES, np.arange(len(order)), side="right")
    # A stage that is hardly larger than the one before is not worth its steps.
    for stage, size in enumerate(_STAGES):
        if size < len(order) <= 1.4 * size:
            parts[order[size:]] = stage
    return parts


def plan_of(parts: np.ndarray, *, adapting: bool) -> dict[int, list[Move]]:
    """The steps of each stage, for the parts of the labelled rows."""
    counts, last = np.bincount(parts).cumsum(), LAST_PART
    plan: dict[int, list[Move]] = {}
    many = len(parts) > _MANY
    for stage in np.unique(parts[parts < last]).tolist():
        if plan and many and counts[stage] > 0.6 * len(parts):
            break
        # Small sets take more steps to settle, and can afford them.
        repeats = 3 if plan else 10 if counts[stage] < 400 else 5
        moves = [Move(it) for it in (_REHEATING if plan else _ANNEALING[3 * adapting :])]
        plan[stage] = moves + [Move(scales=counts[stage] >= _FEWEST_FOR_SCALES)] * repeats
    # The last part's errors come from its first step, so that step should be the last large gain.
    steps = 1 if many else 2 + (len(parts) < 2000)
    plan[last] = [Move(blind=True)] * many + [Move(variances=False)] * steps
    return plan


def work(parts: np.ndarray) -> float:
    """What `fit_correction` reports in all, for the parts of the labelled rows."""
    plan = plan_of(parts, adapting=False)
    return sum(len(moves) * _cost((parts <= stage).sum()) for stage, moves in plan.items())


def room_for(count: int) -> tuple[int, int]:
    """The landmarks of atoms other than hydrogen, and the weights, for so many labels."""
    return next((room for most, room in _ROOM.items() if count <= most), _MOST_ROOM)


def _cost(count: int) -> float:
    return count * (1 + (room_for(count)[1] / 10_000) ** 2)


def fit_correction(
    labels: Labels,
    blocks: list[Block],
    parts: np.ndarray,
    groups: np.ndarray,
    start: Start,
    random: np.random.Generator,
    *,
    mixed: bool = False,
    advance: Callable[[float], None] = lambda amount: None,
) -> Fit:
    """`parts` comes from `parts_of`, and the rows of one of the `groups` are left out together."""
    known, clock = np.isfinite(labels.values), [time.perf_counter()]
    blocks = [block for block in blocks if known[block.rows].any()]
    plan = plan_of(parts[known], adapting=any(labels.priors))
    blinded = labels._replace(values=np.where(parts < LAST_PART, labels.values, np.nan))
    noises = np.full(labels.sources.max() + 1, NOISE)
    usual = Settings(np.r_[start.variances, LINE_VARIANCE], noises, SOFTNESS)
    settings = Settings(
        usual.variances / 9, 10 * usual.noises, next(iter(plan.values()))[0].softness
    )
    left_out: tuple[np.ndarray, ...] = (np.empty(0, int),) * 3
    scales, losses = Scales.at(start.scales), []
    seen = [block for block in blocks if parts[block.rows[0]] <= min(plan)]
    lines, point = first_point(labels, seen, settings)
    for stage, moves in plan.items():
        seen = [block for block in blocks if parts[block.rows[0]] <= stage]
        count = int(known[parts <= stage].sum())
        clock[1:] = [time.perf_counter()]
        most, size = room_for(count)
        landmarks = landmarks_for(seen, point.correction, scales, most, random)
        for index, move in enumerate(moves):
            settings = settings._replace(softness=move.softness)
            if not index or moves[index - 1].variances:
                bases = list(map(Basis, landmarks, scales.by_column()))
                strengths = settings.variances[:LINE] * sensitivities(point.outcomes)
                space = Space.of(bases, lines, strengths, size)
                objective = Objective(blinded if move.blind else labels, seen, space, settings)
                point = objective.at(space.projected(point.correction.functions, point.weights))
            # The last step's factor must go before the next one takes its memory.
            step: Step | None = None
            step = objective.step(point, random, mixed=mixed)
            if stage == max(plan) and index == moves[0].blind:
                # Later steps start from weights that have seen these labels, and would flatter.
                last = [at for at, it in enumerate(seen) if parts[it.rows[0]] == parts.max()]
                left_out = objective.left_out(step, last, groups) if last else left_out
            point, widths = descend(objective, step), objective.widths(step.start)
            losses.append([objective.loss(it, widths) for it in (step.start, point)])
            scales = scales.likelier(objective, step) if move.scales else scales
            settings = likelier(objective, step, point, usual) if move.variances else settings
            advance(_cost(count))
    assert step
    spreads = np.sqrt(settings.variances[space.channels])[:, None]
    draws = space.changes(step.errors, spreads * random.standard_normal((len(spreads), DRAWS)))
    draws = draws._replace(coefficients=jax.device_put(draws.coefficients))
    rows, errors, added = left_out
    return Fit(
        *(point.correction._replace(draws=draws), point.residuals, rows, errors, added),
        np.array(losses),
        list(zip(seen, point.outcomes, strict=True)),
        np.diff([*clock, time.perf_counter()]),
    )


def first_point(labels: Labels, blocks: list[Block], settings: Settings) -> tuple[Lines, Point]:
    """No correction but the priors', and a constant for each source."""
    correction = Correction.of_priors(labels.orbital, labels.priors)
    outcomes = [correction.outcome(block, settings.softness) for block in blocks]
    rows = np.concatenate([block.rows for block in blocks])
    energies, summaries = (np.concatenate([it[field] for it in outcomes]) for field in (0, 1))
    residuals, known = labels.values[rows] - energies, np.isfinite(labels.values[rows])
    own = (known & (labels.sources[rows] == source) for source in range(len(settings.noises)))
    offsets = np.array([np.median(residuals[it if it.any() else known]) for it in own])
    lines = Lines(summaries[known].mean(axis=0), offsets)
    return lines, Point(np.zeros(lines.size), correction, outcomes, residuals)
