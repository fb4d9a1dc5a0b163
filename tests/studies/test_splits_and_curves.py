import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from krrjax.studies.curve_plots import curve_plot, search_plot
from krrjax.studies.curves import Curve, curve_table
from krrjax.studies.points import Point, Search
from krrjax.studies.splits import Splits


def curve_of(errors):
    """A curve from {size: the MAE of each repeat}."""
    return Curve(
        {
            size: {r: Point(size, e, 2 * e, 0.5, 0, 1, 1, {}, None, 0) for r, e in enumerate(maes)}
            for size, maes in errors.items()
        }
    )


@given(st.integers(30, 300), st.integers(0, 9))
def test_without_groups_a_split_is_numpys_permutation(count, repeat):
    order = np.random.default_rng(repeat).permutation(count)
    training, test = Splits(np.arange(count)[::-1], 7).rows(20, repeat)
    assert training.tolist() == order[:20].tolist()
    assert test.tolist() == order[-7:].tolist()


@given(st.lists(st.integers(1, 6), min_size=30, max_size=60), st.integers(0, 9))
def test_training_sets_are_nested_and_share_no_group_with_the_test_set(members, repeat):
    groups = np.random.default_rng(0).permutation(np.repeat(np.arange(len(members)), members))
    splits = Splits(groups, 9)
    small, test = splits.rows(10, repeat)
    large, same_test = splits.rows(splits.capacity, repeat)
    assert small.tolist() == large[:10].tolist()
    assert test.tolist() == same_test.tolist()
    assert not set(groups[large]) & set(groups[test])


@pytest.mark.parametrize(
    ("count", "test_size", "sizes"),
    [
        (130_831, 10_000, [1000, 2000, 4000, 8000, 16_000, 32_000]),
        (42_000, 10_000, [1000, 2000, 4000, 8000, 16_000, 32_000]),
        (2389, 568, [56, 110, 220, 450, 910, 1800]),
        (40, 9, [15, 31]),
    ],
)
def test_default_sizes_are_the_papers_scaled_down(count, test_size, sizes):
    splits = Splits(np.arange(count))
    assert (splits.test_size, splits.sizes()) == (test_size, sizes)


def test_impossible_splits_say_why():
    with pytest.raises(ValueError, match="81 is too large: beside 20 test molecules, 80 are left"):
        Splits(np.arange(100), 20).sizes([40, 81])
    with pytest.raises(ValueError, match="groups of up to 50 leave under 10"):
        Splits(np.arange(60) // 50)
    with pytest.raises(ValueError, match="test size must be a whole number"):
        Splits(np.arange(100), 0.2)


@given(st.floats(-0.8, -0.1), st.integers(150, 10**6))
def test_a_power_law_gives_its_slope_and_its_inverse(slope, needed):
    curve = curve_of({size: [3 * size**slope] for size in (100, 400, 1600)})
    assert curve.slope == pytest.approx(slope)
    assert curve.labels_needed(3 * needed**slope) == pytest.approx(needed)


def test_labels_needed_agrees_with_the_measured_points():
    bent = curve_of({100: [0.4], 200: [0.2], 400: [0.19]})
    assert bent.labels_needed(0.2) == pytest.approx(200)
    assert bent.labels_needed(0.9) == 100
    assert curve_of({100: [0.2], 200: [0.3]}).labels_needed(0.1) == np.inf
    assert curve_of({100: [0.2]}).labels_needed(0.1) == np.inf


def test_the_table_shows_a_spread_only_for_several_repeats():
    curve = curve_of({1000: [0.1, 0.2, 0.3], 2000: [0.00123]})
    header, several, single = curve_table({"A": curve}, "eV")
    assert header[3] == "MAE (eV)"
    assert several[:5] == ["A", "1,000", "3", "0.200 ± 0.100", "0.400 ± 0.200"]
    assert single[2:4] == ["1", "0.00123"]


def test_plots_put_the_figures_where_they_belong():
    errors, _, r2 = curve_plot({"A": curve_of({10: [0.4, 0.2], 20: [0.1]})}, "Ha").axes
    assert (errors.get_xscale(), errors.get_yscale(), r2.get_yscale()) == ("log", "log", "linear")
    assert errors.get_ylabel() == "Test MAE (Ha)"
    np.testing.assert_allclose(errors.lines[0].get_xydata(), [[10, 0.3], [20, 0.1]])
    search = Search([4.0, 1.0], [1e-6, 1e-3, 1.0], [[np.inf, 0.3, 0.1], [0.4, 0.5, 0.6]])
    panel = search_plot({"A": search}).axes[0]
    ((column, row),) = panel.lines[0].get_xydata().astype(int)
    assert panel.get_xticklabels()[column].get_text() == "4"
    assert panel.get_yticklabels()[row].get_text() == "1"


def test_a_search_with_no_cell_left_is_drawn_as_such():
    (panel,) = search_plot({"A": Search([1.0], [1e-12], [[np.inf]])}).axes
    assert "too small" in panel.get_xlabel()
