import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist
from sklearn.metrics.pairwise import laplacian_kernel, rbf_kernel

import krrjax
from krrjax.engine import distances, packing
from krrjax.engine.features import dense_features
from krrjax.engine.runtime import GPU_TILING, float64, use_tiling


def reference(X, Y, kernel, sigma):
    if kernel == "gaussian":
        return rbf_kernel(X, Y, gamma=0.5 / sigma**2)
    return laplacian_kernel(X, Y, gamma=1 / sigma)


@pytest.mark.parametrize("kernel", ["gaussian", "laplacian"])
@given(
    rows=st.integers(1, 128),
    queries=st.integers(1, 64),
    columns=st.integers(1, 160),
    sigma=st.floats(1, 100),
    seed=st.integers(0, 99),
)
def test_any_shape_and_pattern_of_zeros_matches_scikit_learn(
    kernel, rows, queries, columns, sigma, seed
):
    random = np.random.default_rng(seed)
    both = random.normal(size=(rows + queries, columns))
    both *= (random.random((len(both), 4)) < 0.5).repeat(50, axis=1)[:, :columns]
    X, Y = both[:rows], both[rows:]
    K = krrjax.kernel_matrix(X, kernel=kernel, sigma=sigma)
    np.testing.assert_allclose(K, reference(X, X, kernel, sigma), atol=1e-12)
    assert np.array_equal(K, K.T) and np.all(K.diagonal() == 1)
    across = krrjax.kernel_matrix(Y, X, kernel=kernel, sigma=sigma)
    np.testing.assert_allclose(across, reference(Y, X, kernel, sigma), atol=1e-12)


def test_l1_tiles_of_several_blocks_match():
    X = np.random.default_rng(0).normal(size=(100, 70))
    with use_tiling(l1_block=16):
        K = krrjax.kernel_matrix(X, kernel="laplacian", sigma=30)
    np.testing.assert_allclose(K, reference(X, X, "laplacian", 30), atol=1e-13)


def test_a_large_offset_costs_no_digits():
    X = np.random.default_rng(0).normal(size=(100, 5)) + 1e8
    expected = np.exp(-cdist(X, X, "sqeuclidean") / 2)
    np.testing.assert_allclose(krrjax.kernel_matrix(X), expected, atol=1e-12)
    expected = np.exp(-cdist(X, X, "cityblock"))
    np.testing.assert_allclose(krrjax.kernel_matrix(X, kernel="laplacian"), expected, atol=1e-12)


@pytest.mark.parametrize("kernel", ["gaussian", "laplacian"])
def test_the_sizes_and_loops_of_a_card_give_the_same_kernel(kernel):
    X = np.random.default_rng(0).normal(size=(70, 260))
    expected = krrjax.kernel_matrix(X, kernel=kernel, sigma=100.0)
    with use_tiling(slabs=GPU_TILING.slabs, l1_block=GPU_TILING.l1_block):
        np.testing.assert_allclose(krrjax.kernel_matrix(X, kernel=kernel, sigma=100.0), expected)


def test_empty_columns_are_neither_stored_nor_change_a_distance():
    X = np.zeros((128, 500))
    X[::2, :50], X[1::2, 400:450] = 1, 2
    with float64():
        first, second = dense_features(X, np.zeros(500)).tiles(2)
        between = np.asarray(distances.distance_tile(first, second, 2))
    assert first.nbytes + second.nbytes == X.nbytes / 10
    assert np.all(between == 50 * 1 + 50 * 4)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"X": [[1.0], [np.nan]]}, "X has a NaN or infinite value in row 2"),
        ({"X": [[1.0]], "Y": [[np.inf]]}, "Y has a NaN or infinite value in row 1"),
        ({"X": [[1.0]], "Y": [[1.0, 2.0]]}, "X has 1 columns, but Y has 2"),
        ({"X": np.empty((0, 3))}, "X must be a non-empty array"),
        ({"X": [[1.0]], "sigma": 0}, "sigma must be a finite number above 0"),
        ({"X": [[1.0]], "kernel": "rbf"}, "kernel must be 'gaussian' or 'laplacian'"),
        ({"X": [[1e200], [-1e200]]}, "too large for float64"),
    ],
)
def test_bad_input_is_named(arguments, message):
    with pytest.raises(ValueError, match=message):
        krrjax.kernel_matrix(**arguments)


@given(
    count=st.integers(0, 90),
    size=st.integers(1, 30),
    start=st.integers(0, 30),
    seed=st.integers(0, 99),
)
def test_packing_uses_every_row_once(count, size, start, seed):
    occupied = np.random.default_rng(seed).random((count, 6)) < [0, 0.1, 0.3, 0.5, 0.9, 1]
    assert sorted(packing.packed(occupied, size, start)) == list(range(count))


def test_packing_beats_sorting_on_real_molecules(sample):
    features = krrjax.MBTR(scaling="none").fit(sample).features(sample, 2)
    assert features.tile_bytes(512, features.packed_rows(512)) < features.tile_bytes(512)
