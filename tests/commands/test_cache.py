"""What one run keeps for the next."""

import os
import subprocess
import sys

import numpy as np
import pytest

import krrjax
from krrjax.engine import kept
from krrjax.engine.features import Features
from krrjax.support import caches

COUNTING = """
import sys, jax.monitoring
from krrjax.cli import main
jax.monitoring.register_event_listener(lambda event, **_: print(event, file=sys.stderr))
try:
    main()
finally:
    print(sorted({"sklearn", "pandas"} & set(sys.modules)), file=sys.stderr)
"""


def run(folder, *words):
    environment = {k: it for k, it in os.environ.items() if not k.startswith("JAX_COMPILATION")}
    environment["KRRJAX_CACHE"] = str(folder)
    words = [sys.executable, "-c", COUNTING, *words]
    return subprocess.run(words, env=environment, capture_output=True, text=True, check=True)


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """The cache is on, except that JAX's own settings stay as they are."""
    monkeypatch.setenv("KRRJAX_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr("jax.config.update", lambda *_: None)
    monkeypatch.setattr(caches, "_folders", {})
    monkeypatch.setattr(kept, "FEWEST_BYTES", 0)
    krrjax.enable_cache()
    return caches.kept_folder("features")


def test_a_second_run_compiles_nothing_and_needs_no_scikit_learn(tmp_path):
    pytest.importorskip("tblite")
    first, second = (run(tmp_path, "predict", "ready", "c1ccsc1") for _ in range(2))
    assert "cache_misses" in first.stderr
    assert "cache_misses" not in second.stderr and "cache_hits" in second.stderr
    assert second.stdout == first.stdout and ",ok" in second.stdout
    assert second.stderr.endswith("[]\n")
    assert [it.stat().st_mode & 0o777 for it in tmp_path.iterdir() if it.is_dir()] == [0o700] * 2


@pytest.mark.parametrize("descriptor", [krrjax.MBTR, krrjax.CoulombMatrix])
def test_kept_features_give_the_same_answers_and_damage_costs_only_time(
    folder, sample, tmp_path, monkeypatch, descriptor
):
    training, queries, path = sample[:150], sample[:200], tmp_path / "model.krr"
    krrjax.KernelRidge(descriptor=descriptor()).fit(training, training.sizes).save(path)
    calls, tiles = [], Features.tiles
    monkeypatch.setattr(Features, "tiles", lambda *a, **k: calls.append(1) or tiles(*a, **k))

    def predicted():
        return np.array(krrjax.load(path).predict_each(queries)[:3])

    expected, (file,) = predicted(), folder.iterdir()
    np.testing.assert_array_equal(predicted(), expected)
    assert len(calls) == 1
    sound = file.read_bytes()
    for damaged in (b"", sound[:-9], sound[:99_999] + b"x" + sound[100_000:], bytes(len(sound))):
        file.write_bytes(damaged)
        np.testing.assert_array_equal(predicted(), expected)
        assert file.read_bytes() == sound
    assert len(calls) == 5


def test_another_model_of_the_same_molecules_gets_its_own_features(folder, sample, tmp_path):
    training = sample[:150]
    for options in ({}, {"rho2": 0.05}, {"species": [1, 6, 7, 8, 9, 16]}):
        model = krrjax.KernelRidge(sigma=2.0, descriptor=krrjax.MBTR([2], **options))
        model.fit(training, training.properties["homo"]).save(tmp_path / "model.krr")
        loaded = krrjax.load(tmp_path / "model.krr")
        np.testing.assert_allclose(loaded.predict(training), model.predict(training), atol=1e-7)
    assert len(list(folder.iterdir())) == 3


def test_the_longest_unused_files_make_room(folder, monkeypatch):
    monkeypatch.setitem(caches.MOST_BYTES, "features", 35)
    for name, used in {"a": 3, "b": 1, "c": 4, "d": 2}.items():
        (folder / name).write_bytes(bytes(10))
        os.utime(folder / name, (used, used))
    caches.make_room("features", 10)
    assert sorted(it.name for it in folder.iterdir()) == ["a", "c"]
    assert not caches.make_room("features", 30, [folder / "a"])
    assert caches.make_room("features", 20, [folder / "a"])
    assert [it.name for it in folder.iterdir()] == ["a"]


def test_folders_that_others_can_write_to_are_not_used(folder, tmp_path, monkeypatch):
    caches.kept_folder("programs").chmod(0o777)
    krrjax.enable_cache()
    assert caches.kept_folder("programs") is None
    (tmp_path / "file").touch()
    monkeypatch.setenv("KRRJAX_CACHE", str(tmp_path / "file"))
    krrjax.enable_cache()
    assert caches.kept_folder("features") is None
