from pathlib import Path
from types import SimpleNamespace

import jax
import numpy as np
import pytest

import krrjax
from krrjax.cli import device
from krrjax.support.modelfile import read_model_file, write_model_file

DPO_FILES = Path(__file__).parents[1] / "dpo" / "data"


def test_a_data_file_is_described(succeed):
    out = succeed("info label-missing.xyz --unit eV").out
    for fact in ("Molecules    2", "homo: -7.97 to -7.97 eV, 1 missing", "not stated for 2"):
        assert fact in out
    assert "Unusable     4. The first is molecule 2 (brine)" in succeed("info mixed-smiles.csv").out


def test_a_model_is_described_whatever_its_suffix(succeed):
    Path("both.krr").rename("model.bin")
    out = succeed("info model.bin").out
    for model in krrjax.load("model.bin").models:
        assert f"{model.target_names_[0]} (eV), held-out MAE {model.held_out_mae_[0]:.3g} eV" in out
    assert ("150 molecules" in out, "SMILES are refused" in out, "Device" in out) == (True,) * 3


@pytest.mark.parametrize("name", ["format-1.dpo", "format-1-custom.dpo"])
def test_a_dpo_model_needs_no_unit_and_no_error(succeed, refuse, name):
    contents = read_model_file(DPO_FILES / name)
    blanks = [None] * len(contents.settings["targets"])
    contents.settings.update(units=blanks, held_out_mae=blanks)
    write_model_file("m.dpo", contents)
    out = succeed("info m.dpo").out
    assert f"Model        {contents.kind}\n" in out
    assert out.count("(no unit recorded), held-out MAE unknown") == len(blanks)
    assert "with the dpo command" in refuse("predict m.dpo test.xyz")


def test_a_model_of_arrays_is_described_and_cannot_take_molecules(succeed, refuse):
    features = np.random.default_rng(0).normal(size=(20, 3))
    krrjax.KernelRidge(lam=0.1).fit(features, features[:, 0]).save("array.krr")
    assert "an array of 20 rows" in succeed("info array.krr").out
    assert "fitted on molecules" in refuse("predict array.krr test.xyz")


def test_a_damaged_model_is_reported_as_one(refuse):
    Path("cut.krr").write_bytes(Path("both.krr").read_bytes()[:2000])
    assert "cut.krr is damaged" in refuse("info cut.krr")


@pytest.mark.parametrize(
    ("parts", "variables", "reason"),
    [
        ("", {}, "no NVIDIA card found"),
        ("card", {}, "driver is not installed"),
        ("card driver", {}, "no CUDA support"),
        ("card driver plugin", {"JAX_PLATFORMS": "cpu"}, "JAX_PLATFORMS=cpu"),
        ("card driver plugin", {"CUDA_VISIBLE_DEVICES": ""}, "hides every card"),
        ("card driver plugin", {}, "could not start CUDA; check nvidia-smi. Driver too old"),
    ],
)
def test_why_a_gpu_is_not_used(succeed, monkeypatch, tmp_path, parts, variables, reason):
    def no_cuda(platform):
        raise RuntimeError("Driver too old")

    slot = tmp_path / "pci" / "01"
    slot.mkdir(parents=True)
    (slot / "vendor").write_text("0x10de\n" if "card" in parts else "0x8086\n")
    (slot / "class").write_text("0x030200\n")
    plugins = [SimpleNamespace(name="xla_cuda12")] * ("plugin" in parts)
    monkeypatch.setattr(device, "PCI_DEVICES", slot.parent)
    monkeypatch.setattr(device.shutil, "which", lambda name: name if "driver" in parts else None)
    monkeypatch.setattr(device, "entry_points", lambda group: plugins)
    monkeypatch.setattr("krrjax.engine.runtime.on_cpu", lambda: True)
    monkeypatch.setattr(jax, "devices", no_cuda)
    for name in ("JAX_PLATFORMS", "CUDA_VISIBLE_DEVICES"):
        monkeypatch.delenv(name, raising=False)
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    assert reason in succeed("info").out
