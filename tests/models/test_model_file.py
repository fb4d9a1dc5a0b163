import json
import os
from importlib import metadata
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.base import clone
from sklearn.model_selection import KFold, PredefinedSplit, RepeatedKFold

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


@pytest.mark.parametrize("name", ["array", "coulomb", "mbtr", "embed", "gap", "dscribe", "weights"])
@pytest.mark.filterwarnings("ignore:Please use atoms.calc")
def test_files_of_released_formats_still_predict_the_same(name, sample, tmp_path):
    """These files and their answers are never made again: later releases must open them."""
    if name in ("gap", "dscribe"):
        pytest.importorskip("tblite" if name == "gap" else name)
    answers = [json.loads(path.read_text()) for path in RELEASED.glob("format1*.json")]
    expected = next(found[name] for found in answers if name in found)
    queries = np.linspace(-1, 1, 12).reshape(4, 3) if name == "array" else sample[100:104]
    model = krrjax.load(RELEASED / f"format1-{name}.krr")
    model.save(tmp_path / "again.krr")
    for one in (model, krrjax.load(tmp_path / "again.krr")):
        np.testing.assert_allclose(one.predict_each(queries)[:3], expected, rtol=0, atol=1e-8)
        assert one.residual_ < 1e-5


def test_a_released_model_keeps_its_way_of_embedding():
    """Today's recipe makes this double bond trans, and the model was trained with another."""
    found = krrjax.load(RELEASED / "format1-embed.krr").predict(["CN=NC"])
    assert found[0] == pytest.approx(-6.49893878, abs=1e-7)


def test_a_file_holds_what_training_again_needs(saved, sample):
    loaded, molecules = krrjax.load(saved[1]), sample[:100]
    data, targets, groups, *_ = loaded.fitted_.training
    np.testing.assert_array_equal(targets.values[:, 0], molecules.properties["lumo"])
    np.testing.assert_array_equal(groups, saved[0].fitted_.training.groups)
    for name in ("names", "smiles", "charges", "multiplicities", "positions"):
        np.testing.assert_array_equal(getattr(data, name), getattr(molecules, name))
    assert loaded.fitted_.versions["rdkit"] == metadata.version("rdkit")


@pytest.mark.parametrize(
    "settings",
    [
        {"cv": KFold(3, shuffle=True, random_state=np.random.RandomState(1))},
        {"cv": RepeatedKFold(n_splits=2, n_repeats=2, random_state=3)},
        {"cv": PredefinedSplit(np.arange(40) % 2)},
        {"random_state": np.random.RandomState(2)},
    ],
)
def test_a_loaded_model_fits_again_as_the_saved_one_would(settings, tmp_path):
    X = np.random.default_rng(0).normal(size=(40, 3))
    model = krrjax.KernelRidgeCV("auto", [1.0], [0.1], **settings).fit(X, X[:, 0])
    model.save(tmp_path / "model.krr")
    again = krrjax.load(tmp_path / "model.krr").fit(X, X[:, 1])
    np.testing.assert_allclose(again.cv_mae_, clone(model).fit(X, X[:, 1]).cv_mae_)


def test_a_subclass_loads_as_the_estimator_that_it_extends(tmp_path):
    class Mine(krrjax.KernelRidge):
        def __init__(self, width=2.0):
            super().__init__(sigma=width)
            self.width = width

    X = np.random.default_rng(0).normal(size=(20, 3))
    model = Mine().fit(X, X[:, 0])
    model.save(tmp_path / "model.krr")
    loaded = krrjax.load(tmp_path / "model.krr")
    assert type(loaded) is krrjax.KernelRidge and loaded.sigma == 2
    np.testing.assert_allclose(loaded.predict(X), model.predict(X))


def test_a_bad_setting_of_the_machine_is_not_called_damage(saved, monkeypatch):
    monkeypatch.setenv("KRRJAX_MEMORY_GIB", "16G")
    with pytest.raises(ValueError, match="KRRJAX_MEMORY_GIB must be a number"):
        krrjax.load(saved[1])


@pytest.mark.parametrize("spoil", [lambda array: array[None], lambda array: array * np.nan])
def test_every_array_is_checked(saved, spoil, tmp_path):
    file = modelfile.read_model_file(saved[1])
    may_be_unknown = {"labels", "molecules.charges", "molecules.multiplicities"}
    for name, array in file.arrays.items():
        spoiled = np.asarray(spoil(array))
        if spoiled.shape != array.shape or name not in may_be_unknown:
            modelfile.write_model_file(
                tmp_path / "m.krr", file._replace(arrays=file.arrays | {name: spoiled})
            )
            with pytest.raises(ValueError, match="is damaged"):
                krrjax.load(tmp_path / "m.krr")


def test_a_file_that_unpacks_to_far_more_than_its_size_is_refused(saved, tmp_path):
    np.savez_compressed(tmp_path / "m.npz", **np.load(saved[1]), more=np.zeros(10**6))
    with pytest.raises(ValueError, match="is damaged"):
        krrjax.load(tmp_path / "m.npz")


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
