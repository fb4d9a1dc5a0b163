import platform
import subprocess
import sys
import tracemalloc
from types import SimpleNamespace

import jax
import numpy as np
import pytest

import krrjax
from krrjax.engine import memory, plan
from krrjax.engine.memory import GIB
from krrjax.engine.runtime import float64, use_tiling


@pytest.fixture
def free(monkeypatch):
    def set_to(gibibytes):
        monkeypatch.setattr(memory, "device_limits", lambda: {"this machine": gibibytes * GIB})

    return set_to


@pytest.mark.parametrize(("gibibytes", "solver"), [(40, "cholesky"), (20, "mixed"), (8, "cg")])
def test_auto_takes_the_first_solver_that_fits(free, gibibytes, solver):
    free(gibibytes)
    assert plan.plan_solve(80_000, GIB, "auto").solver == solver


def test_auto_avoids_float64_factors_on_cards_that_are_slow_at_them(free, monkeypatch):
    free(40)
    monkeypatch.setattr(plan, "on_cpu", lambda: False)
    for kind, solver in [
        ("NVIDIA RTX A3000", "mixed"),
        ("NVIDIA A100-SXM4-80GB", "cholesky"),
        ("NVIDIA H800", "mixed"),
        ("NVIDIA RTX PRO 6000 MIG 1g.24gb", "mixed"),
        ("AMD Instinct MI300X", "cholesky"),
    ]:
        monkeypatch.setattr(
            plan, "default_device", lambda kind=kind: type("", (), {"device_kind": kind})
        )
        assert plan.plan_solve(50_000, GIB, "auto").solver == solver


def test_the_iterative_plan_is_linear_in_the_rows(free):
    free(1000)
    small, large = (plan.plan_solve(count, 0, "cg").matrix_bytes for count in (10**5, 10**6))
    assert large < 10 * small


def test_a_job_that_cannot_fit_is_refused_with_the_figures(free):
    free(4)
    with pytest.raises(
        MemoryError, match=r"80,000 rows with the cholesky.* 2[56]\.\d+ GiB.* 4\.00 GiB"
    ):
        plan.plan_solve(80_000, GIB, "cholesky")
    with pytest.raises(MemoryError, match="cg solver needs about"):
        plan.plan_solve(80_000, 4 * GIB, "auto")


def test_refusals_come_before_any_work(monkeypatch):
    monkeypatch.setattr("krrjax.engine.kernels.distance_tile", None)
    X = np.arange(1e6)[:, None]
    with pytest.raises(MemoryError, match="1,000,000 × 1,000,000 needs about"):
        krrjax.kernel_matrix(X)
    monkeypatch.setenv("KRRJAX_MEMORY_GIB", "2")
    with pytest.raises(MemoryError, match=r"KRRJAX_MEMORY_GIB leaves 2\.00 GiB"):
        krrjax.KernelRidge(solver="cholesky").fit(X[:40_000], X[:40_000, 0])
    with pytest.raises(MemoryError, match="Searching on 20,000 rows needs about"):
        krrjax.KernelRidgeCV("auto", [1], [1]).fit(X[:20_000], X[:20_000, 0])


@pytest.mark.parametrize(
    ("line", "folder", "names"),
    [
        ("0::/job/step", "job", ("memory.max", "memory.current", "inactive_file")),
        (
            "4:memory:/job/step",
            "memory/job",
            ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file"),
        ),
    ],
)
def test_a_parent_control_group_limits_the_job(tmp_path, monkeypatch, line, folder, names):
    (tmp_path / "self").mkdir()
    (tmp_path / "self/cgroup").write_text(f"5:cpu:/other\n{line}\n")
    (tmp_path / "meminfo").write_text(f"MemTotal: 1 kB\nMemAvailable:   {64 * 2**20} kB\n")
    group = tmp_path / folder
    (group / "step").mkdir(parents=True)
    (group / "step" / names[0]).write_text("max\n")
    (group / names[0]).write_text(f"{8 * GIB}\n")
    (group / names[1]).write_text(f"{3 * GIB}\n")
    (group / "memory.stat").write_text(f"anon 5\n{names[2]} {GIB}\n")
    monkeypatch.setattr(memory, "_PROC", tmp_path)
    monkeypatch.setattr(memory, "_CGROUP", tmp_path)
    assert memory.host_limits() == {
        "this machine": 64 * GIB,
        "this container or batch job": 6 * GIB,
    }


@pytest.mark.parametrize(
    ("stats", "unclaimed"),
    [
        ({"bytes_limit": 3 * GIB, "bytes_in_use": GIB}, 80 * GIB),
        ({"bytes_limit": 60 * GIB, "bytes_in_use": GIB, "pool_bytes": 2 * GIB}, GIB),
        (None, 2 * GIB),
    ],
    ids=["its share", "shared with another program", "no statistics"],
)
def test_a_card_is_limited_by_its_own_memory(monkeypatch, stats, unclaimed):
    card = SimpleNamespace(device_kind="small card", memory_stats=lambda: stats)
    monkeypatch.setattr(memory, "on_cpu", lambda: False)
    monkeypatch.setattr(memory, "default_device", lambda: card)
    monkeypatch.setattr(memory, "unclaimed_bytes", lambda device: unclaimed)
    with pytest.raises(MemoryError, match=r"the small card leaves 2\.00 GiB"):
        memory.require(2 * GIB, "This", "")


def test_a_device_that_runs_out_gives_a_memory_error():
    with pytest.raises(MemoryError, match="ran out of memory"), float64():
        raise jax.errors.JaxRuntimeError("RESOURCE_EXHAUSTED: Out of memory")


def test_prediction_holds_little_beyond_its_answers():
    X = np.random.default_rng(0).normal(size=(20_000, 100))
    model = krrjax.KernelRidge(sigma=10.0).fit(X[:64], X[:64, 0])
    with use_tiling(tile=64):
        model.predict(X[:2000])
        tracemalloc.start()
        model.predict(X)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    # The queries take 16 MB, and their kernel matrix would take 10 MB.
    assert peak < 3e6


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="only glibc is asked to give back")
def test_a_large_fit_gives_its_matrix_back():
    script = """
import re, numpy as np, krrjax
from krrjax.engine import memory

def resident():
    return 1024 * int(re.search(r"RssAnon:\\s+(\\d+)", open("/proc/self/status").read())[1])

memory.LARGE_BYTES = 2**24
X = np.random.default_rng(0).normal(size=(8192, 3))
krrjax.KernelRidge(sigma=1.0, lam=0.1).fit(X[:2500], X[:2500, 0])
before = resident()
model = krrjax.KernelRidge(sigma=1.0, lam=0.1).fit(X, X[:, 0])
print((resident() - before) / model.matrix_bytes_)
"""
    kept = subprocess.run([sys.executable, "-c", script], capture_output=True, check=True).stdout
    assert float(kept) < 0.4
