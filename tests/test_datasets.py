import numpy as np
import pytest

from krrjax.molecules import datasets
from krrjax.molecules.survey import Survey


def test_the_sample_has_qm9s_energies_in_electronvolts(sample):
    homo, lumo, gap = (sample.properties[name] for name in ("homo", "lumo", "gap"))
    assert len(sample) == len(set(sample.names)) == 6000
    assert sample.units == {"homo": "eV", "lumo": "eV", "gap": "eV"}
    assert (homo.mean(), homo.std()) == pytest.approx((-6.54, 0.598), abs=0.02)
    np.testing.assert_allclose(lumo - homo, gap, atol=0.003)


def test_qm9_is_whole_cached_and_the_source_of_the_sample(sample, monkeypatch, tmp_path):
    pytest.importorskip("qm9pack")
    monkeypatch.setenv("KRRJAX_CACHE", str(tmp_path))
    (tmp_path / "qm9.npz").write_bytes(b"PK\x03\x04 cut short")
    first = datasets.qm9()
    monkeypatch.setattr(datasets, "_parse_qm9pack", None)
    second = datasets.qm9()
    assert len(second) == 130_831 and np.all(np.diff(second.properties["index"]) > 0)
    assert second.properties["homo"][0] == pytest.approx(-10.55, abs=0.005)
    assert np.array_equal(first.positions, second.positions)
    assert np.array_equal(datasets.draw_sample(second).positions, sample.positions)
    assert Survey.of(second).faults() == {}


def test_subsets_and_ase_keep_atoms_with_their_labels(sample):
    chosen = sample[[5, -1, 2]]
    again = type(sample).from_ase(chosen.to_ase())
    assert list(again.names) == [sample.names[index] for index in (5, 5999, 2)]
    assert np.array_equal(again[1].positions, sample.positions[-sample.sizes[-1] :])
    assert np.array_equal(again.properties["homo"], sample.properties["homo"][[5, -1, 2]])
    assert len(sample[sample.sizes > 25]) == np.count_nonzero(sample.sizes > 25)
