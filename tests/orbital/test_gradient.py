import jax
import numpy as np
import pytest
from scipy.stats import multivariate_normal

import krrjax
from krrjax import MBTR, CoulombMatrix, KernelRidgeCV
from krrjax.descriptors.base import Columns
from krrjax.engine.runtime import float64
from krrjax.tuning.likelihood import negative_log_likelihood, tune_weights
from krrjax.tuning.problem import unseen_rows


@float64()
def test_the_loss_and_its_slope_are_those_of_a_normal_distribution():
    random = np.random.default_rng(0)
    root, y, change = random.normal(size=(9, 12)), random.normal(size=9), random.normal(size=(9, 9))
    matrix, change = root @ root.T, 1e-6 * (change + change.T)

    def reference(matrix):
        best_scale = y @ np.linalg.solve(matrix, y) / 9
        return -multivariate_normal(cov=best_scale * matrix).logpdf(y)

    value, slope = jax.jit(jax.value_and_grad(negative_log_likelihood))(matrix, y[:, None], 9)
    assert value == pytest.approx(reference(matrix) - 4.5 * (1 + np.log(2 * np.pi / 9)))
    difference = (reference(matrix + change) - reference(matrix - change)) / 2
    assert (slope * change).sum() == pytest.approx(difference, rel=1e-5)


def test_it_finds_the_features_that_matter_and_the_noise():
    random = np.random.default_rng(0)
    rows, x = np.arange(150), random.normal(size=(150, 4))
    groups = [[Columns(rows, x[:, [column]])] for column in range(4)]
    lams = []
    for noise in (0.02, 0.3):
        y = np.sin(2 * x[:, :1]) + noise * random.normal(size=(150, 1))
        tuned = tune_weights(groups, y, lambda amount: None)
        assert tuned.weights[0] > 3 * tuned.weights[1:].max()
        lams.append(tuned.lam)
    assert lams[1] > 30 * lams[0]


def test_rows_left_out_of_a_group_count_as_zeros():
    random = np.random.default_rng(1)
    rows, x = np.arange(150), random.normal(size=(150, 3))
    x[20:, 2] = 0
    y, first = x.sum(axis=1, keepdims=True) ** 2, [Columns(rows, x[:, :2])]
    dense, sparse = (
        tune_weights([first, [Columns(rows[:count], x[:count, 2:])]], y, lambda amount: None)
        for count in (150, 20)
    )
    np.testing.assert_allclose(sparse.weights, dense.weights, rtol=1e-2)


def test_constant_labels_leave_the_weights_alone():
    group = [Columns(np.arange(5), np.eye(5))]
    assert tune_weights([group], np.ones((5, 1)), lambda amount: None).weights == [1]


def test_unseen_rows_are_whole_groups_and_leave_enough_to_tune_on():
    groups = np.arange(400) // 4
    unseen = unseen_rows(groups)
    assert len(unseen) == 100
    assert len(np.unique(groups[unseen])) == 25
    for giant in range(6):
        assert len(unseen_rows(np.sort([*range(6), *[giant] * 94]))) <= 5


def test_mbtr_weights_multiply_the_blocks_that_they_name(built):
    water = [built("H2O")]
    plain, weighted = (
        MBTR(scaling="none", weights=weights).fit_transform(water)[0]
        for weights in (None, {"H-O": 2, "k3": 3, "H-O-H": 5})
    )
    # Pairs: HH, HO, OO. Triples: H and then O at the centre, with those pairs as ends.
    factors = np.repeat([1, 2, 1, 3, 3, 3, 5, 3, 3], [100] * 3 + [50] * 6)
    np.testing.assert_allclose(weighted, factors * plain)


@pytest.mark.parametrize(
    ("weights", "message"),
    [({"O-H": 1}, "the key 'O-H'"), ({"k2": -1}, "weight of k2 must be"), ([1], "must be a dict")],
)
def test_wrong_mbtr_weights(built, weights, message):
    with pytest.raises(ValueError, match=message):
        MBTR(weights=weights).fit([built("H2O")])


def test_learned_weights_help_a_label_that_one_block_decides(sample, tmp_path):
    molecules = sample[:400]
    molecules = molecules[[9 not in one.numbers for one in molecules]][:220]

    def label(one):
        carbons, oxygens = (one.positions[one.numbers == number] for number in (6, 8))
        return np.exp(-np.linalg.norm(carbons[:, None] - oxygens, axis=2)).sum()

    y = np.array([label(one) for one in molecules])
    learned, plain = (
        KernelRidgeCV(descriptor=MBTR(terms=(2,)), rhos={}, learn_weights=choice).fit(
            molecules[:150], y[:150]
        )
        for choice in (True, False)
    )
    weights = learned.descriptor_.weights
    assert max(weights, key=weights.get) == "C-O"
    errors = [np.abs(one.predict(molecules[150:]) - y[150:]).mean() for one in (learned, plain)]
    assert errors[0] < 0.5 * errors[1]
    learned.save(tmp_path / "model.krr")
    loaded = krrjax.load(tmp_path / "model.krr")
    np.testing.assert_allclose(loaded.predict(molecules[150:]), learned.predict(molecules[150:]))


def test_weights_are_learned_only_for_mbtr(sample):
    with pytest.raises(
        ValueError, match="learn_weights=True needs the Gaussian kernel and an MBTR"
    ):
        KernelRidgeCV(descriptor=CoulombMatrix(), learn_weights=True).fit(sample[:9], np.ones(9))
