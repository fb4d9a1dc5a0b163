"""Compile the engine for an H100 on a machine with no card, and count what a fit would transfer.

It needs JAX's CUDA plugin, which `make gpu-check` installs. It measures no time on a card.
"""

import os
import re
import sys
import time
import warnings
from collections.abc import Iterator
from dataclasses import replace
from typing import Any
from unittest.mock import patch

import jax
import numpy as np
from jax.experimental import topologies

import krrjax
from benchmarks.gpu import recorder
from benchmarks.harness import markdown
from krrjax.engine.runtime import core_count, float64, in_parallel

# What XLA needs to know of the card, as its protocol buffer's text.
_H100 = {
    "cuda_compute_capability": "{ major: 9 }",
    "clock_rate_ghz": 1.98,
    "core_count": 132,
    "fpus_per_core": 128,
    "threads_per_warp": 32,
    "threads_per_block_limit": 1024,
    "threads_per_core_limit": 2048,
    "block_dim_limit_x": 2**31 - 1,
    "block_dim_limit_y": 2**16 - 1,
    "block_dim_limit_z": 2**16 - 1,
    "registers_per_block_limit": 2**16,
    "registers_per_core_limit": 2**16,
    "shared_memory_per_block": 48 * 1024,
    "shared_memory_per_block_optin": 227 * 1024,
    "shared_memory_per_core": 228 * 1024,
    "l2_cache_size": 50 * 2**20,
    "device_memory_size": 79 * 2**30,
    "memory_bandwidth": 3352 * 10**9,
}
_MOST_BYTES, _MOST_PROGRAMS = 0.3e9, 20
_QUERIES = 10_000
# Coordinates, indices and padding. One molecule's features alone would be five times this.
_MOST_BYTES_A_QUERY = 4000


def molecules(count: int) -> Any:
    """The QM9 sample over and over, shaken so that no two are copies."""
    sample = krrjax.datasets.qm9_sample()
    repeated = sample[np.arange(count) % len(sample)]
    shifts = np.random.default_rng(count).normal(0, 0.005, repeated.positions.shape)
    return replace(repeated, positions=repeated.positions + shifts)


def counted(count: int, descriptor: Any) -> dict[str, float]:
    """Fit `count` molecules and predict 10,000, without running any program."""
    training, queries = molecules(count), molecules(_QUERIES)
    model = krrjax.KernelRidge(sigma=2.0, lam=1e-3, descriptor=descriptor, solver="cholesky")
    seconds, eager = [], 0
    for _ in range(4):
        with recorder.dry_run():
            start = time.perf_counter()
            model.fit(training, training.properties["homo"]).predict(queries)
            seconds.append(time.perf_counter() - start)
        eager += recorder.counts["eager"]
    found = {**recorder.counts, "programs": len(recorder.used) + eager, "seconds": min(seconds)}
    with recorder.dry_run():
        model.predict(queries)
    return found | {"again": recorder.counts["to the device"]}


def run_the_rest() -> None:
    """Searches and the other solvers steer by their results, so they really run, on few tiles."""
    training = molecules(3 * 2048)
    X, y = krrjax.CoulombMatrix().fit_transform(training)[:, :150], training.properties["homo"]
    krrjax.KernelRidgeCV("gaussian", [30.0], [0.1, 0.3, 1.0]).fit(X, y)
    for solver in ("mixed", "cg"):
        krrjax.KernelRidge("gaussian", 30.0, 0.1, solver=solver).fit(X, y)
    few = training[:3840]
    search = krrjax.KernelRidgeCV(sigmas=[2.0], rhos={"rho3": [0.1]}, learn_weights=True)
    search.fit(few, few.properties["homo"])


def run_the_orbital_model() -> None:
    """One step of each kind, a prediction and a choice of labels, with a gap for both sides."""
    from krrjax.tuning.hamiltonian import stages

    sample = krrjax.datasets.qm9_sample()
    few = sample[sample.sizes <= 16][:40]
    plan = {0: [stages.Move(scales=True)], stages.LAST_PART: [stages.Move(variances=False)]}
    # A card's batched eigensolver is LAPACK here, and two such calls at once deadlock XLA.
    with (
        patch.object(stages, "plan_of", lambda *_, **__: plan),
        patch("os.sched_getaffinity", lambda _: {0}),
    ):
        model = krrjax.OrbitalModel("gap").fit(few, few.properties["gap"])
        model.predict(few)
        krrjax.suggest(model, sample[sample.sizes <= 16][40:60], 2)


def faults(program: recorder.Program, card: Any) -> Iterator[str]:
    from krrjax.engine.plan import scratch_bytes

    def on_card(leaf: Any) -> Any:
        there = jax.sharding.SingleDeviceSharding(card)
        return leaf.update(sharding=there) if isinstance(leaf, jax.ShapeDtypeStruct) else leaf

    try:
        traced = program.function.trace(*jax.tree.map(on_card, program.arguments))
        lowered = traced.lower(lowering_platforms=("cuda",))
        with jax.default_device(card):
            compiled = lowered.compile()
    except Exception as error:
        yield f"does not compile: {error}"
        return
    products, text = re.findall(r"dot_general.*", lowered.as_text()), compiled.as_text()
    if any("precision = [HIGHEST, HIGHEST]" not in product for product in products):
        yield "has a product that may be rounded to TF32"
    # XLA rightly turns a product with a single vector into a plain sum.
    of_matrices = [it for it in products if re.search(r"-> tensor<(?!1x)\d+x(?!1x)\d+x", it)]
    if re.search(r" dot\(", text) or (of_matrices and "__cublas" not in text):
        yield "has a product that is not a cuBLAS call"
    sides = [
        it.shape[0]
        for it in jax.tree.leaves(program.results)
        if it.ndim == 2 and it.shape[0] == it.shape[1]
    ]
    scratch = compiled.memory_analysis().temp_size_in_bytes
    if scratch > (allowed := scratch_bytes(max([2048, *sides]))):
        yield f"takes {scratch / 1e6:,.0f} MB of scratch; the planner allows {allowed / 1e6:,.0f}"


def main() -> None:
    recorder.install()
    # Stand-ins make nonsense of the predictions.
    warnings.simplefilter("ignore", UserWarning)
    os.environ["KRRJAX_MEMORY_GIB"] = "59"
    with patch("krrjax.engine.memory._card_bytes", lambda device: float("inf")):
        found = {count: counted(count, krrjax.MBTR()) for count in (32_000, 110_000)}
        counted(32_000, krrjax.CoulombMatrix())
        run_the_rest()
        run_the_orbital_model()
    header = ("n", "Programs", "Dispatches", "To the host (GB)", "To the device (GB)")
    rows = [
        [f"{count:,}", it["programs"], f"{it['dispatches']:,}"]
        + [f"{it[name] / 1e9:.3f}" for name in ("to the host", "to the device", "again")]
        + [f"{it['seconds']:.2f}"]
        for count, it in found.items()
    ]
    print(markdown((*header, "By a second predict (GB)", "Host (s)"), rows), flush=True)

    small, large = found.values()
    problems = [
        message
        for wrong, message in [
            (
                small["to the host"] + small["to the device"] > _MOST_BYTES,
                "too much is transferred",
            ),
            (small["programs"] > _MOST_PROGRAMS, "there are too many programs"),
            (
                large["again"] > _MOST_BYTES_A_QUERY * _QUERIES,
                "predict uploads too much",
            ),
        ]
        if wrong
    ]
    device = " ".join(f"{name}: {value}" for name, value in _H100.items())
    target = (
        f'gpu_device_info {{ {device} }} platform_name: "CUDA" device_description_str: "H100" '
        "runtime_version { major: 13 } dnn_version_info { major: 9 minor: 7 }"
    )
    card = topologies.get_topology_desc(platform="cuda", target_config=target, topology="1x1x1")

    def check(program: recorder.Program) -> list[str]:
        return [f"{program.function.__name__} {it}" for it in faults(program, card.devices[0])]

    with float64():
        for lines in in_parallel(check, recorder.programs.values(), core_count()):
            problems += lines
    print(f"\n{len(recorder.programs)} programs were compiled for an H100.")
    sys.exit("\n".join(problems) or 0)


if __name__ == "__main__":
    main()
