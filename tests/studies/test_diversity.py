from dataclasses import replace

import numpy as np
import pytest
from scipy.spatial.distance import cdist, pdist

import krrjax
from krrjax.molecules.container import Molecules
from krrjax.studies.descriptor_plots import coulomb_plot, mbtr_plot
from krrjax.studies.diversity import compare

WATER = Molecules([1, 8, 1], [[1, 0, 0], [0, 0, 0], [-0.5, 0.75**0.5, 0]], [3])


@pytest.fixture(scope="module")
def sets(sample):
    unlabelled = replace(sample[sample.sizes > 24][:12], properties={}, units={})
    return {"small": sample[sample.sizes < 11][:30], "large": unlabelled}


@pytest.fixture(scope="module")
def comparison(sets):
    return compare(sets, "HOMO", sample=12)


def test_distances_match_scipys_on_whole_matrices(sets, comparison):
    for name, profile in comparison.profiles.items():
        expected = pdist(krrjax.CoulombMatrix().fit_transform(sets[name][profile.sample]))
        np.testing.assert_allclose(profile.distances["Coulomb matrix"], expected, rtol=1e-7)


def test_the_map_keeps_unlike_sets_apart(comparison):
    small, large = (profile.maps["Coulomb matrix"] for profile in comparison.profiles.values())
    assert np.median(cdist(small, large)) > max(np.median(pdist(small)), np.median(pdist(large)))


def test_the_table_covers_whole_sets_and_allows_one_without_labels(sets, comparison):
    rows = {name: cells for name, *cells in comparison.table()}
    assert rows["Molecules"] == ["30", "12"]
    assert rows["Label max (eV)"] == [f"{sets['small'].properties['homo'].max():.4g}", ""]
    with_oxygen = np.mean([8 in molecule.numbers for molecule in sets["small"]])
    assert comparison.profiles["small"].elements[8] == pytest.approx(with_oxygen)


def test_sets_that_cannot_be_compared_are_named(sample):
    other = replace(sample[:5], units={"homo": "Ha"})
    with pytest.raises(ValueError, match="different units: a in eV, b in Ha"):
        compare({"a": sample[:5], "b": other}, "homo")
    with pytest.raises(ValueError, match=r"a: .* no property 'hmo'"):
        compare({"a": sample[:5]}, "hmo")
    with pytest.raises(ValueError, match="b has under 3 molecules"):
        compare({"a": sample[:5], "b": sample[:1]})


def test_descriptor_plots_label_rows_and_peaks_rightly():
    labels = coulomb_plot(WATER).axes[0].get_xticklabels()
    assert [label.get_text() for label in labels] == ["O", "H", "H"]
    peaks = {
        line.get_label(): line.get_xdata()[line.get_ydata().argmax()]
        for panel in mbtr_plot(WATER).axes
        for line in panel.lines
    }
    expected = {"H–O": 1.0, "H–H": 3**-0.5, "H–O–H": -0.5, "H–H–O": 0.75**0.5}
    assert peaks == pytest.approx(expected, abs=0.01)
    with pytest.raises(ValueError, match="Give one molecule"):
        coulomb_plot([WATER, WATER])
