"""The mathematics of the fit, against finite differences and dense NumPy."""

import numpy as np
import pytest

from krrjax.engine.landmarks import Basis
from krrjax.engine.runtime import float64
from krrjax.orbitals.blocks import blocks_of
from krrjax.orbitals.environments import GROUPS, SCALES
from krrjax.tuning.hamiltonian.descent import attempts, descend
from krrjax.tuning.hamiltonian.evidence import Scales, scale_slopes
from krrjax.tuning.hamiltonian.landmarks import landmarks_for, sensitivities
from krrjax.tuning.hamiltonian.space import LINE, Space
from krrjax.tuning.hamiltonian.stages import Start, first_point, fit_correction, parts_of
from krrjax.tuning.hamiltonian.steps import DRAWS, Labels, Objective, Settings

COUNT, SIZE = 100, 1024


@pytest.fixture(autouse=True)
def in_float64():
    with float64():
        yield


def labels_of(molecules, orbital):
    shakes = np.random.default_rng(0).normal(size=(len(molecules), DRAWS))
    sources = np.zeros(len(molecules), int)
    return Labels(orbital, molecules.properties[orbital], sources, [[], []], shakes)


def objective_of(molecules, orbital, landmarks=192, narrower=1):
    blocks, labels = list(blocks_of(molecules, {})), labels_of(molecules, orbital)
    settings = Settings(np.r_[np.full(LINE, 0.3), 0.02], np.array([0.004]), 0.2)
    lines, point = first_point(labels, blocks, settings)
    random = np.random.default_rng(0)
    found = landmarks_for(blocks, point.correction, Scales.at(SCALES), landmarks, random)
    space = Space.of(
        list(map(Basis, found, [narrower * it for it in SCALES])),
        lines,
        sensitivities(point.outcomes),
        SIZE,
    )
    objective = Objective(labels, blocks, space, settings)
    point = objective.at(np.zeros(SIZE))
    for _ in range(2):
        point = descend(objective, objective.step(point, random, mixed=False))
    return objective, point


def dense_design(objective, point):
    design = np.zeros((COUNT, SIZE))
    for rows, blocks in objective.chunks(point, np.ones(COUNT), range(len(objective.blocks))):
        design[rows[rows >= 0]] = np.vstack(blocks)[rows >= 0]
    return design


@pytest.mark.parametrize("orbital", ["homo", "lumo", "gap"])
def test_slopes_are_those_of_the_energies(xtb, sample, orbital):
    objective, point = objective_of(sample[:COUNT], orbital)
    direction = 0.005 * np.random.default_rng(1).normal(size=SIZE)
    behind, ahead = (objective.at(point.weights + it * direction).residuals for it in (-1, 1))
    expected = dense_design(objective, point) @ direction
    assert expected.std() > 1e-3
    np.testing.assert_allclose((behind - ahead) / 2, expected, atol=0.02 * expected.std())


@pytest.mark.parametrize("mixed", [False, True])
def test_a_step_is_a_ridge_regression_and_leaves_groups_out_exactly(xtb, sample, mixed):
    objective, point = objective_of(sample[:COUNT], "homo")
    step = objective.step(point, np.random.default_rng(0), mixed=mixed)
    design, groups = dense_design(objective, point), np.arange(COUNT) // 3
    kernel = design * objective.settings.variances[objective.space.owners] @ design.T
    targets, noisy = point.residuals + design @ point.weights, kernel + np.diag(step.roots**-2)
    fitted = kernel @ np.linalg.solve(noisy, targets)
    np.testing.assert_allclose(design @ (point.weights + step.change), fitted, atol=1e-3)
    rows, errors, _ = objective.left_out(step, list(range(len(objective.blocks))), groups)
    assert sorted(rows) == list(range(COUNT))
    for row, error in list(zip(rows, errors, strict=True))[::9]:
        rest = np.flatnonzero(groups != groups[row])
        expected = kernel[row, rest] @ np.linalg.solve(noisy[np.ix_(rest, rest)], targets[rest])
        assert error == pytest.approx(targets[row] - expected, abs=3e-3)
    variances = np.diag(kernel - kernel @ np.linalg.solve(noisy, kernel))
    assert ((design @ step.errors) ** 2).mean() == pytest.approx(variances.mean(), rel=0.15)


def test_the_scales_slope_is_that_of_the_marginal_likelihood(xtb, sample):
    # With this few landmarks nearly every feature that matters has a weight.
    objective, point = objective_of(sample[:COUNT], "homo", landmarks=40, narrower=0.25)
    step = objective.step(point, np.random.default_rng(0), mixed=False)
    space, ones = objective.space, objective.settings.variances
    targets = point.residuals + dense_design(objective, point) @ point.weights

    def loss(logs):
        bases = [Basis(it.landmarks, np.float32(it.scales * np.exp(logs))) for it in space.bases]
        other = Space.of(bases, space.lines, sensitivities(point.outcomes), SIZE)
        design = dense_design(objective._replace(space=other), point)
        noisy = design * ones[other.owners] @ design.T + np.diag(step.roots**-2)
        return (targets @ np.linalg.solve(noisy, targets) + np.linalg.slogdet(noisy)[1]) / 2

    slopes = scale_slopes(objective, step)
    assert list(map(len, slopes)) == list(map(len, GROUPS))
    expected = (loss(0.05) - loss(-0.05)) / 0.1
    assert abs(expected) > 5
    assert sum(it.sum() for it in slopes) == pytest.approx(expected, rel=0.25)


def test_every_step_lowers_the_loss_and_a_bad_one_is_refused(xtb, sample):
    molecules, parts = sample[:COUNT], parts_of(np.arange(80), COUNT)
    blocks, random = list(blocks_of(molecules, {}, parts)), np.random.default_rng(0)
    labels = labels_of(molecules, "lumo")
    fit = fit_correction(labels, blocks, parts, np.arange(COUNT), Start.usual(), random)
    assert (fit.losses[:, 1] <= fit.losses[:, 0]).all()
    assert fit.losses[0, 1] < fit.losses[0, 0] / 2
    objective, point = objective_of(molecules, "lumo")
    step = objective.step(point, random, mixed=False)
    assert descend(objective, step._replace(change=-step.change)) is point


def test_rows_that_a_long_step_fails_are_mended(xtb, sample):
    objective, point = objective_of(sample[:COUNT], "homo")
    sharp = objective.settings._replace(noises=np.array([1e-4]), softness=0.03)
    objective = objective._replace(settings=sharp)
    step = objective.step(objective.at(point.weights), np.random.default_rng(0), mixed=False)
    promised = objective.promised(step, list(range(len(objective.blocks))), 3)
    first, *mended = (abs(it.residuals - promised).max() for it in attempts(objective, step, 3))
    assert min(mended) < 0.7 * first


def test_a_label_half_an_ev_off_still_pulls_and_a_wild_one_does_not(xtb, sample):
    objective, point = objective_of(sample[:COUNT], "homo")
    objective = objective._replace(settings=objective.settings._replace(noises=np.array([4e-4])))
    point = point._replace(residuals=np.r_[0.02, 0.5, 100, np.zeros(COUNT - 3)])
    usual, far, wild = (objective.roots(point) ** 2 * point.residuals)[:3]
    assert far > usual > 10 * wild
    widths, nudge = objective.widths(point), 1e-6 * (np.arange(COUNT) == 1)
    moved = objective.loss(point._replace(residuals=point.residuals + nudge), widths)
    assert (moved - objective.loss(point, widths)) / 2e-6 == pytest.approx(far, rel=1e-3)
