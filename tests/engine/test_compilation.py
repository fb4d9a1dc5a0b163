"""What can be known about the GPU path, and about compilation, without a GPU."""

import re
import subprocess
import sys

import jax
import numpy as np
import pytest

import krrjax
from krrjax.engine.runtime import float64, use_tiling


def everything(molecules, sigma=2.0, lam=1e-3, rho=0.02):
    """Reach each compiled function of the fast path."""
    y = molecules.properties["homo"]
    descriptor = krrjax.MBTR((1, 2, 3), rho1=rho, rho2=rho, rho3=3 * rho)
    with use_tiling(search_tile=48, band=16):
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

    everything(sample[:140])
    jax.monitoring.register_event_duration_secs_listener(listen)
    try:
        everything(sample[:140], sigma=3, lam=0.1, rho=0.2)
        everything(sample[:140], sigma=0.5, lam=1e-5, rho=0.01)
        assert compiled == []
        jax.jit(lambda x: x + 1)(np.ones(17))
        assert len(compiled) == 1, "the listener must see a compilation that does happen"
    finally:
        jax.monitoring.unregister_event_duration_listener(listen)


def test_every_compiled_function_lowers_for_cuda_with_full_precision(sample, monkeypatch):
    everything(sample[:140])
    texts = {}

    def lowering(name, function):
        def call(*arguments):
            types = (
                name,
                *(getattr(leaf, "dtype", None) for leaf in jax.tree.leaves(arguments)[:1]),
            )
            if types not in texts:
                texts[types] = (
                    function.trace(*arguments).lower(lowering_platforms=("cuda",)).as_text()
                )
            return function(*arguments)

        return call

    for module_name, module in list(sys.modules.items()):
        if module_name.startswith(("krrjax.engine", "krrjax.descriptors")):
            for name, value in list(vars(module).items()):
                if isinstance(value, jax.stages.Wrapped):
                    monkeypatch.setattr(module, name, lowering(name, value))
    everything(sample[:140])

    reached = {name for name, *_ in texts}
    assert {
        "subtract_minima",
        "subtract_products",
        "update_strip",
        "term_sums",
        "coulomb_batch",
    } <= reached
    assert ("subtract_outer", np.dtype("float32")) in texts
    products = re.findall(r"stablehlo\.dot_general.*", "\n".join(texts.values()))
    assert len(products) > 20
    assert all("precision = [HIGHEST, HIGHEST]" in product for product in products)
    assert not any("lapack_" in text for text in texts.values())


@pytest.mark.parametrize("name", ["subtract_products", "subtract_minima"])
def test_distances_hold_no_array_of_pairs_by_features(name):
    from krrjax.engine import distances

    with float64():
        slabs = [np.zeros((256, 50) if name == "subtract_products" else (50, 256))] * 8
        extra = [256] * (name == "subtract_minima")
        compiled = (
            getattr(distances, name).lower(np.zeros((256, 256)), slabs, slabs, *extra).compile()
        )
    assert compiled.memory_analysis().temp_size_in_bytes < 256 * 256 * 400 * 8 / 40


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
