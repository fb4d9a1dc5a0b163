"""What compiles when, and what importing changes. `make gpu-check` covers the GPU's programs."""

import ast
import subprocess
import sys
from graphlib import TopologicalSorter
from pathlib import Path

import chex
import jax
import numpy as np

import krrjax
from krrjax.engine.kernels import Gaussian, Laplacian
from krrjax.engine.runtime import use_tiling


def everything(molecules, sigma=2.0, lam=1e-3, rho=0.02):
    """Reach each compiled function of the fast path."""
    y = molecules.properties["homo"]
    descriptor = krrjax.MBTR((1, 2, 3), rho1=rho, rho2=rho, rho3=3 * rho)
    with use_tiling(tile=48):
        for cv in (3, "loo"):
            model = krrjax.KernelRidgeCV("auto", [sigma], [lam], cv=cv, descriptor=descriptor)
            model.fit(molecules, y).predict_interval(molecules)
    for solver in ("mixed", "cg"):
        krrjax.KernelRidge(
            sigma=1000 * sigma, lam=lam, descriptor=krrjax.CoulombMatrix(), solver=solver
        ).fit(molecules, y)


def test_other_settings_do_not_recompile(sample):
    compiled = []

    def listen(event, duration, **details):
        compiled.extend([details] * event.endswith("backend_compile_duration"))

    # Narrow, middling and wide peaks each have their own program.
    for rho in (0.01, 0.03, 0.1, 0.2, 0.5):
        everything(sample[:140], rho=rho)
    jax.monitoring.register_event_duration_secs_listener(listen)
    try:
        everything(sample[:140], sigma=3, lam=0.1, rho=0.25)
        everything(sample[:140], sigma=0.5, lam=1e-5, rho=0.012)
        assert compiled == []
        jax.jit(lambda x: x + 1)(np.ones(17))
        assert len(compiled) == 1, "the listener must see a compilation that does happen"
    finally:
        jax.monitoring.unregister_event_duration_listener(listen)


def test_a_kernel_is_traced_once_for_its_kind_whatever_its_width():
    chex.clear_trace_counter()
    value = jax.jit(chex.assert_max_traces(lambda it: it.from_distances(1.0, 1.0, 1.0), n=2))
    found = [value(kind(sigma)) for kind in (Gaussian, Laplacian) for sigma in (1.0, 2.0)]
    np.testing.assert_allclose(found, np.exp([-1 / 2, -1 / 8, -1, -1 / 2]), rtol=1e-6)


def test_no_modules_import_each_other_in_a_circle():
    root, imports = Path(krrjax.__file__).parents[1], {}
    for path in root.glob("krrjax/*/**/*.py"):
        names = imports[".".join(path.relative_to(root).with_suffix("").parts)] = set()
        for node in ast.parse(path.read_text(encoding="utf-8")).body:
            if isinstance(node, ast.ImportFrom):
                names |= {node.module, *(f"{node.module}.{one.name}" for one in node.names)}
    order = list(TopologicalSorter(imports).static_order())
    assert order.index("krrjax.engine.solve") < order.index("krrjax.models.fitted")
    layers = [
        "support",
        "engine",
        "molecules",
        "orbitals",
        "descriptors",
        "tuning",
        "models",
        "studies",
        "cli",
    ]
    for module, names in imports.items():
        folders = {name.split(".")[1] for name in names if name.startswith("krrjax.")} & set(layers)
        assert folders <= set(layers[: layers.index(module.split(".")[1]) + 1]), module


def test_importing_and_fitting_leave_the_process_as_it_was():
    script = """
import sys
import krrjax
assert "jax" not in sys.modules
krrjax.KernelRidgeCV, krrjax.MBTR
import jax, threadpoolctl
from jax._src import xla_bridge
assert not xla_bridge.backends_are_initialized()
threads = threadpoolctl.threadpool_info()
molecules = krrjax.datasets.qm9_sample()[:20]
model = krrjax.KernelRidge(descriptor=krrjax.CoulombMatrix()).fit(molecules, molecules.sizes)
assert model.predict(molecules).dtype == "float64" and not jax.config.jax_enable_x64
assert threadpoolctl.threadpool_info() == threads
assert not {"ase", "rdkit", "dscribe", "tblite", "pooch"} & set(sys.modules)
"""
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
