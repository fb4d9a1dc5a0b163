import json
import os
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.model_selection import KFold

import krrjax
from krrjax.support import modelfile
from krrjax.support.files import replacing

RELEASED = Path(__file__).parent / "released"


@pytest.fixture(scope="module")
def saved(sample, tmp_path_factory):
    molecules = sample[:100]
    descriptor = krrjax.MBTR((1, 2), rho2=0.03, grid2=(0.1, 1.3, 60), power=0.8)
    model = krrjax.KernelRidgeCV(
        "auto", [2.0], np.array([1e-3]), cv=KFold(3), descriptor=descriptor
    )
    model.fit(molecules, np.column_stack([molecules.properties["lumo"], molecules.sizes]))
    path = tmp_path_factory.mktemp("models") / "model.krr"
    model.save(path)
    return model, path


def test_a_loaded_model_is_whole(saved, sample):
    model, path = saved
    loaded = krrjax.load(path)
    for ours, theirs in zip(
        *(one.predict_each(sample[:150])[:3] for one in (model, loaded)), strict=True
    ):
        np.testing.assert_allclose(theirs, ours, atol=1e-9)
    assert loaded.descriptor_.get_params() == model.descriptor_.get_params()
    assert (loaded.target_names_, loaded.target_units_) == (["lumo", None], ["eV", None])
    assert (loaded.residual_, loaded.solver_) == (model.residual_, "cholesky")
    np.testing.assert_array_equal(loaded.held_out_mae_, model.held_out_mae_)
    np.testing.assert_array_equal(loaded.cv_mae_, model.cv_mae_)
    assert max(array.size for array in np.load(path).values()) < 100 * 100


@pytest.mark.parametrize("solver", ["cholesky", "mixed", "cg"])
@pytest.mark.parametrize("kernel", ["gaussian", "laplacian"])
def test_a_tuned_model_of_arrays_survives_a_change_to_the_array(kernel, solver, tmp_path):
    X = np.random.default_rng(0).normal(5, 1, (100, 60))
    queries = X[:5] + 0.3
    model = krrjax.KernelRidgeCV(kernel, solver=solver, cv=2).fit(X, X[:, 0])
    expected = model.predict_interval(queries)
    X[:] = 0
    model.save(tmp_path / "first.krr")
    krrjax.load(tmp_path / "first.krr").save(tmp_path / "second.krr")
    loaded = krrjax.load(tmp_path / "second.krr")
    np.testing.assert_allclose(loaded.predict_interval(queries), expected, atol=1e-7)


@given(place=st.floats(0, 1, exclude_max=True), cut=st.booleans())
def test_damage_anywhere_is_an_error_or_harmless(saved, place, cut):
    _, path = saved
    data = bytearray(path.read_bytes())
    position = int(place * len(data))
    data[position] ^= 0x55
    damaged = path.with_name("damaged.krr")
    damaged.write_bytes(data[:position] if cut else data)
    try:
        contents = modelfile.read_model_file(damaged)
    except ValueError as error:
        assert "damaged.krr is damaged or is not a model file" in str(error)
    else:
        np.testing.assert_equal(contents, modelfile.read_model_file(path))


def test_a_newer_format_asks_for_an_upgrade(saved, tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(modelfile, "FORMAT_VERSION", modelfile.FORMAT_VERSION + 1)
        saved[0].save(tmp_path / "future.krr")
    with pytest.raises(ValueError, match="Upgrade krrjax"):
        krrjax.load(tmp_path / "future.krr")


def test_pickled_arrays_are_not_loaded(tmp_path):
    header = {"format_version": 1, "kind": "KernelRidge", "settings": {}, "arrays": ["rows"]}
    np.savez(tmp_path / "m.npz", header=json.dumps(header).encode(), rows=np.array([{}]))
    with pytest.raises(ValueError, match="damaged or is not a model file"):
        modelfile.read_model_file(tmp_path / "m.npz")


def test_a_failed_save_leaves_the_earlier_file_whole(saved, tmp_path, monkeypatch):
    def full_disk(descriptor):
        raise OSError(28, "No space left on device")

    (tmp_path / "model.krr").write_text("earlier")
    monkeypatch.setattr("os.fsync", full_disk)
    with pytest.raises(OSError, match="No space"):
        saved[0].save(tmp_path / "model.krr")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["earlier"]


@pytest.mark.parametrize("name", ["array", "coulomb", "mbtr"])
def test_files_of_released_formats_still_predict_the_same(name, sample):
    """These files and their answers are never made again: later releases must open them."""
    expected = json.loads((RELEASED / "format1.json").read_text())[name]
    queries = np.linspace(-1, 1, 12).reshape(4, 3) if name == "array" else sample[100:104]
    found = krrjax.load(RELEASED / f"format1-{name}.krr").predict_each(queries)
    np.testing.assert_allclose(found[:3], expected, atol=1e-6)


def test_sets_and_ranges_among_the_settings_are_saved(sample, tmp_path):
    descriptor = krrjax.CoulombMatrix(species={"H", "C", "N", "O", "F"})
    model = krrjax.KernelRidgeCV("auto", range(1000, 2001, 1000), [0.1], descriptor=descriptor)
    model.fit(sample[:100], sample[:100].sizes).save(tmp_path / "model.krr")
    assert krrjax.load(tmp_path / "model.krr").sigmas == [1000, 2000]


def test_standard_output_is_added_to_and_not_replaced(capfd):
    os.write(1, b"earlier\n")
    with replacing("/dev/stdout") as path:
        path.write_text("later\n")
    assert capfd.readouterr().out == "earlier\nlater\n"
