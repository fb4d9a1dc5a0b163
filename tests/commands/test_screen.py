import gc
import weakref
from pathlib import Path

import ase.io
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import krrjax
from krrjax.molecules.reading import read_batches
from krrjax.studies.screening import Histogram, histogram_plot, screen


@pytest.fixture(scope="module")
def model(shared_files):
    return krrjax.load(shared_files / "homo.krr")


@given(st.lists(st.lists(st.floats(-1e9, 1e9, allow_subnormal=False)), min_size=1, max_size=4))
def test_a_growing_histogram_counts_as_numpy_does(batches):
    histogram = Histogram()
    for batch in batches:
        histogram.add(np.array(batch))
    values = np.concatenate(batches)
    for shown in (histogram, histogram.coarsened(12)):
        assert shown.counts.sum() == len(values)
        np.testing.assert_array_equal(shown.counts, np.histogram(values, shown.edges)[0])
    assert len(histogram.counts) <= 96


@pytest.mark.parametrize(
    ("options", "ranks"),
    [
        ({"lowest": 3}, [0, 1, 2]),
        ({"highest": 3}, [99, 98, 97]),
        ({"lowest": 1, "highest": 2}, [0, 98, 99]),
        ({"lowest": 70, "highest": 70}, range(100)),
        ({"window": (20, 25)}, range(20, 25)),
        ({"window": (25, 20), "highest": 2}, [24, 23]),
        ({}, []),
    ],
)
def test_batches_give_the_shortlist_of_one_sort(model, shared_files, sample, options, ranks):
    molecules = sample[150:250]
    values = model.predict(molecules)
    order = values.argsort()
    if "window" in options:
        ends = values[order[list(options["window"])]] - 1e-7
        options = {**options, "window": tuple(ends)}
    result = screen(model, read_batches(shared_files / "test.xyz", batch_size=40), **options)
    rows = order[list(ranks)]
    assert result.shortlist.rows.tolist() == rows.tolist()
    assert result.shortlist.molecules.names.tolist() == molecules.names[rows].tolist()
    np.testing.assert_allclose(result.shortlist.values[:, 0], values[rows])
    drawn = [patch.get_data().values.sum() for patch in histogram_plot(result).axes[0].patches]
    assert drawn == ([100, len(rows)] if len(rows) else [100])


def test_ase_frames_are_screened(model, sample):
    frames = sample[150:190].to_ase()
    assert screen(model, frames, lowest=1).shortlist.rows == [model.predict(frames).argmin()]


def test_past_batches_are_let_go(model, sample):
    seen = []

    def batches():
        for _ in range(4):
            batch = sample[150:190]
            seen.append(weakref.ref(batch.positions))
            yield batch, {}
        gc.collect()
        assert [reference() is None for reference in seen[:-1]] == [True] * 3

    assert screen(model, batches(), lowest=2).tally.total == 160


def test_the_table_and_the_structures_hold_the_same_shortlist(succeed, sample):
    outcome = succeed("screen both.krr test.xyz -t LUMO --window -inf 0 --structures best.xyz")
    molecules = sample[150:250]
    lumo = krrjax.load("both.krr").predict(molecules)[:, 1]
    rows = [int(row["position"]) - 1 for row in outcome.rows]
    assert rows == lumo.argsort()[: (lumo <= 0).sum()].tolist() != []
    frames = ase.io.read("best.xyz", ":")
    assert [atoms.info["name"] for atoms in frames] == [row["name"] for row in outcome.rows]
    np.testing.assert_allclose([atoms.info["lumo_prediction"] for atoms in frames], lumo[rows])
    np.testing.assert_allclose(
        [it.info["lumo"] for it in frames], molecules.properties["lumo"][rows]
    )
    np.testing.assert_allclose(frames[0].positions, molecules[rows[0]].positions)
    assert Path("histogram.png").read_bytes().startswith(b"\x89PNG")


def test_an_empty_window_gives_an_empty_table(succeed):
    outcome = succeed("screen homo.krr test.xyz --window 5 6 --structures none.xyz")
    assert (outcome.out.count("\n"), Path("none.xyz").read_text()) == (1, "")
    assert "Shortlisted 0." in outcome.err


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("both.krr test.xyz --lowest 1", "Choose one with --target"),
        ("homo.krr test.xyz --lowest 1 -t gap", "no target 'gap'"),
        ("homo.krr test.xyz -o out.csv", "--window, --lowest or --highest"),
        ("homo.krr test.xyz --lowest 1 --structures out.sdf", "in .xyz"),
        ("homo.krr test.xyz --lowest 1 --structures test.xyz", "also an input"),
        ("homo.krr test.xyz --lowest 1 -o a.xyz --structures a.xyz", "two outputs"),
        ("homo.krr test.xyz --window nan 1", "must be numbers"),
        ("homo.krr atoms-coincide.xyz --lowest 1", "No molecule could be predicted"),
    ],
)
def test_faults_are_one_line(refuse, arguments, message):
    assert message in refuse(f"screen {arguments}")
