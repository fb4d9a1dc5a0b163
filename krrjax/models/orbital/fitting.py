"""From a checked training set to a fitted orbital model, with its errors on held-out molecules."""

import time
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from krrjax.engine import memory
from krrjax.engine.runtime import float64
from krrjax.engine.solve import HeldOut
from krrjax.models.finished import package_versions
from krrjax.models.intervals import BEYOND_REACH, by_groups
from krrjax.models.orbital.fitted import Calibration, Effort, FittedOrbitals, Head
from krrjax.models.orbital.readout import Readout
from krrjax.models.scores import Scores
from krrjax.models.training import Training
from krrjax.molecules.checks import Faults, raise_first
from krrjax.orbitals.blocks import Block, block_bytes, blocks_of
from krrjax.orbitals.correction import Correction
from krrjax.support.progress import progress
from krrjax.tuning.hamiltonian.stages import Fit, Start, fit_correction, parts_of, work
from krrjax.tuning.hamiltonian.steps import DRAWS, Labels

_AXES = 24


class Job(NamedTuple):
    """What to fit.

    Attributes:
        unseen: The rows that tune nothing, and whose errors are reported. None has all rows do
            both, for a handful of labels on top of a prior.
        sources: Each row's source of labels, from 0, if they differ in their level of theory.
    """

    training: Training
    orbitals: tuple[str, ...]
    species: np.ndarray
    unseen: np.ndarray | None
    prior: FittedOrbitals | None = None
    mixed: bool = False
    seed: Any = 0
    sources: np.ndarray | None = None


class _Held(NamedTuple):
    """For all n rows and h heads, in eV: NaN but for the residuals where a row is not reported."""

    errors: np.ndarray
    variances: np.ndarray
    residuals: np.ndarray


@memory.given_back()
@float64()
def fit_orbitals(job: Job) -> FittedOrbitals:
    molecules, targets, groups = job.training[:3]
    count, prior, random = len(molecules), job.prior, np.random.default_rng(job.seed)
    order = random.permutation(
        np.setdiff1d(np.arange(count), [] if job.unseen is None else job.unseen)
    )
    # The first stages need labels for every head.
    order = order[np.argsort(np.isnan(targets.values[order]).sum(axis=1), kind="stable")]
    parts, began = parts_of(order, count), time.perf_counter()
    blocks = _blocks(job, parts)
    xtb_seconds, sides = time.perf_counter() - began, np.zeros((count, 2))
    for block in blocks:
        sides[block.rows] = block.edges
    readout = Readout.of(job.orbitals, targets, sides)
    energies = readout.energies(job.orbitals, targets.values)
    sources = np.zeros(count, int) if job.sources is None else job.sources
    shakes = random.standard_normal((count, DRAWS))
    heads, fits = list[Head](), []
    held = _Held(*np.full((3, count, len(readout.heads)), np.nan))
    alone = np.full_like(energies, np.nan)
    with progress("Fitting", sum(work(parts[np.isfinite(it)]) for it in energies.T)) as advance:
        for at, name in enumerate(readout.heads):
            values = energies[:, at]
            if name == "lumo" and len(readout.heads) < len(job.orbitals):
                values = _with_lone_gaps(job, readout, energies, heads[0].correction, blocks)
            priors = prior.as_priors(name) if prior else [[], []]
            labels = Labels(name, values, sources, priors, shakes)
            fit = _fit_head(job, labels, blocks, parts, random, advance)
            heads.append(_head(fit, count))
            for block, outcome in fit.evaluated if len(fit.rows) else ():
                if np.isin(block.rows, fit.rows).any():
                    held.variances[block.rows, at] = fit.correction.variance(block, outcome)
            held.variances[fit.rows, at] += fit.added
            held.errors[fit.rows, at], held.residuals[:, at] = fit.errors, fit.residuals
            if prior:
                alone[:, at] = energies[:, at] - _energies(
                    Correction.of_priors(name, priors), blocks, count
                )
            fits.append((len(fit.losses), fit.seconds))
            del fit
    # A prior's own molecules would flatter both it and the fit, and other sources do not count.
    counted = (sources == 0) & ~(prior.has_seen(molecules) if prior else np.zeros(count, bool))
    held.errors[np.isnan(energies) | ~counted[:, None]] = np.nan
    calibration, scores = _judged(held, readout.matrix, targets.values, groups)
    scores.warn(molecules, targets.values)
    steps, seconds = (np.sum(it, axis=0).tolist() for it in zip(*fits, strict=True))
    return FittedOrbitals(
        *(job.training, job.orbitals, heads, readout.matrix, job.species, calibration, scores),
        Effort("mixed" if job.mixed else "cholesky", steps, [xtb_seconds, *seconds]),
        package_versions(),
        prior,
        _less_a_constant(_by_target(alone[counted], readout.matrix)) if prior else None,
    )


def _blocks(job: Job, parts: np.ndarray) -> list[Block]:
    molecules, faults = job.training.data, Faults()
    what = f"The orbital model of {len(molecules):,} molecules"
    memory.require(block_bytes(molecules), what, "Train on fewer, or leave out the largest.")
    blocks = list(blocks_of(molecules, faults, parts))
    raise_first(molecules, faults)
    return blocks


def _fit_head(
    job: Job,
    labels: Labels,
    blocks: list[Block],
    parts: np.ndarray,
    random: np.random.Generator,
    advance: Callable[[float], None],
) -> Fit:
    start = Start.usual()
    if job.prior:
        heads = {it.correction.orbital: it.correction for it in job.prior.heads}
        start = Start.after(heads.get(labels.orbital) or next(iter(heads.values())))
    return fit_correction(
        labels, blocks, parts, job.training.groups, start, random, mixed=job.mixed, advance=advance
    )


def _energies(correction: Correction, blocks: list[Block], count: int) -> np.ndarray:
    energies = np.full(count, np.nan)
    for block in blocks:
        energies[block.rows] = correction.outcome(block).energies
    return energies


def _with_lone_gaps(
    job: Job, readout: Readout, energies: np.ndarray, homo: Correction, blocks: list[Block]
) -> np.ndarray:
    """The LUMO's labels. Where there is only a gap, the predicted HOMO completes it."""
    lone = np.isnan(energies).all(axis=1)
    guesses = _energies(homo, [it for it in blocks if lone[it.rows].any()], len(lone))
    known = np.column_stack([np.where(lone, guesses, energies[:, 0]), energies[:, 1]])
    return readout.completed(job.orbitals, job.training.targets.values, known)[:, 1]


def _head(fit: Fit, count: int) -> Head:
    landmarks, scales = map(np.asarray, fit.correction.functions.bases[0])
    scaled = (landmarks - landmarks.mean(axis=0)) * scales
    axes = scales[:, None] * np.linalg.svd(scaled, full_matrices=False)[2][:_AXES].T
    signatures = np.full((count, _AXES), np.nan, np.float32)
    for block, outcome in fit.evaluated:
        signatures[block.rows] = fit.correction.signature(block, outcome) @ axes
    signatures[np.isnan(fit.residuals)] = np.nan
    return Head(fit.correction, axes, signatures)


def _by_target(values: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    """values @ matrix, in which NaN spreads only to the targets that use that head."""
    return np.where(np.isnan(values) @ (matrix != 0), np.nan, np.nan_to_num(values) @ matrix)


def _less_a_constant(errors: np.ndarray) -> np.ndarray:
    columns = [it[np.isfinite(it)] for it in errors.T]
    return np.array([abs(it - np.median(it)).mean() if len(it) > 1 else np.nan for it in columns])


def _judged(
    held: _Held, matrix: np.ndarray, labels: np.ndarray, groups: np.ndarray
) -> tuple[Calibration, Scores]:
    errors, residuals = _by_target(held.errors, matrix), _by_target(held.residuals, matrix)
    deviations = np.sqrt(_by_target(held.variances, matrix**2))
    ratios, reach, parts = [], [], []
    for at, (error, deviation) in enumerate(zip(errors.T, deviations.T, strict=True)):
        rows = np.flatnonzero(np.isfinite(error))
        ratios.append(by_groups(np.sort(abs(error[rows]) / deviation[rows]), groups[rows]))
        # The margin stands in for the tail that a few rows do not show.
        share, margin = 1 - BEYOND_REACH / len(matrix), 1 + 10 / max(len(rows), 1)
        reach.append(margin * np.quantile(deviation[rows], share) if len(rows) else 1e300)
        known = np.isfinite(labels[:, at])
        own = np.where(known, labels[:, at], np.median(labels[known, at]) if known.any() else 0)
        held_out = HeldOut(rows, error[rows, None], np.empty(0))
        parts.append(Scores.of(held_out, np.nan_to_num(residuals[:, [at]]), own[:, None], groups))
    outliers = [(row, at, it) for at, part in enumerate(parts) for row, _, it in part.outliers]
    mae, spread = (np.concatenate([part[field] for part in parts]) for field in (0, 1))
    return Calibration(ratios, np.array(reach), np.zeros(len(reach))), Scores(mae, spread, outliers)
