"""Measure the GPU targets, each in a process of its own, within a budget of time."""

import argparse
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from benchmarks.gpu import cases
from benchmarks.harness import OUTPUT, Result, figure, isolated, markdown, publish, save


class Row(NamedTuple):
    """`limit` is the most seconds that it may take. A peer names the row that it checks."""

    job: str
    function: Callable[..., Result]
    size: int
    limit: float
    arguments: dict[str, Any] | None = None
    peer_of: str | None = None
    environment: dict[str, str] | None = None


def targets() -> list[Row]:
    """Their limits add up to the default budget."""
    literature, on_cpu = "Coulomb, Laplacian, σ = 5120", {"JAX_PLATFORMS": "cpu"}
    small_card = {"KRRJAX_MEMORY_GIB": f"{24e9 / 2**30:.2f}"}
    return [
        Row("MBTR, fit and predict", cases.molecules_to_predictions, 32_000, 40),
        Row("Laplacian kernel", cases.laplacian_kernel, 32_000, 20),
        Row("  plain JAX", cases.laplacian_kernel_in_plain_jax, 32_000, 20, {}, "Laplacian kernel"),
        Row(
            "  PyTorch", cases.laplacian_kernel_in_torch, 32_000, 30, {}, "Laplacian kernel", on_cpu
        ),
        Row("Gaussian fit", cases.gaussian_fit, 32_000, 35),
        Row("  PyTorch", cases.gaussian_fit_in_torch, 32_000, 30, {}, "Gaussian fit", on_cpu),
        Row("12 × 12 × 5-fold search", cases.search, 32_000, 95),
        Row("Exact fit and predict", cases.molecules_to_predictions, 110_000, 60),
        *(
            Row(f"{literature}: {solver}", cases.literature_case, 100_000, 35, {"solver": solver})
            for solver in ("cholesky", "mixed", "cg")
        ),
        Row(
            f"{literature}: auto in 24 GB", cases.literature_case, 100_000, 35, {}, None, small_card
        ),
    ]


def sweeps(shrink: int) -> list[Row]:
    """The sizes around the defaults of `GPU_TILING`."""
    sizes = {"tile": (4096, 8192, 16384), "pairs": (2**19, 2**20, 2**21)}
    shrunk = {
        name: [max(256, size // shrink // 256 * 256) for size in sizes[name]] for name in sizes
    }
    return [
        Row(f"Sweep of {name}", cases.sweep, 32_000, 120, {"name": name, "values": values})
        for name, values in shrunk.items()
    ]


def cells(row: Row, result: Result, ours: Result) -> list[str]:
    if "failed" in result:
        return ["", "", "", result["failed"]]
    note = result.get("note", "")
    if row.peer_of and "answer" in ours:
        gap = np.abs(np.subtract(result["answer"], ours["answer"])).max()
        verdict = "agrees to" if gap < 1e-6 else "DISAGREES by"
        note = f"ours is {figure(result['warm'] / ours['warm'])}× as fast; {verdict} {gap:.0e}"
    # A job that ran once has only a time with compilation.
    warm = result.get("warm") if result.get("warm") != result.get("first") else None
    values = (warm, result.get("first"), result.get("device_gib"))
    return [*("–" if value is None else figure(value) for value in values), note]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("qm9", help="the compact QM9 file that `make qm9.npz` writes")
    parser.add_argument("--only", default="", help="run the jobs whose name holds this text")
    parser.add_argument("--sweeps", action="store_true", help="in place of the targets")
    parser.add_argument("--seconds", type=float, default=470, help="the budget for all jobs")
    parser.add_argument("--shrink", type=int, default=1, help="divide every n, to rehearse")
    parser.add_argument("--output", type=Path, default=OUTPUT / "gpu.md")
    options = parser.parse_args()
    deadline, file = time.monotonic() + options.seconds, str(Path(options.qm9).resolve())

    device = isolated(cases.device, file=file, count=0)
    if "failed" in device or (device["name"].startswith("CPU") and options.shrink == 1):
        sys.exit(device.get("failed", "JAX sees no GPU. To rehearse on the CPU, add --shrink 64."))
    results: dict[str, Result] = {}
    lines = []
    header = ("Job", "n", "Warm (s)", "First call (s)", "Device peak (GiB)", "Notes")
    for row in sweeps(options.shrink) if options.sweeps else targets():
        if options.only not in (row.peer_of or row.job):
            continue
        count, left = row.size // options.shrink, deadline - time.monotonic()
        result: Result = {"failed": "not run: out of time; use --only"}
        if left > 5:
            result = isolated(
                row.function,
                limit_seconds=left if options.only or options.shrink > 1 else min(row.limit, left),
                environment=row.environment,
                file=file,
                count=count,
                **(row.arguments or {}),
            )
        results[row.job] = result
        ours = results.get(row.peer_of or "", {})
        lines.append([row.job, f"{count:,}", *cells(row, result, ours)])
        print(*lines[-1], sep=" | ", file=sys.stderr)
        save(options.output, f"{device['name']}\n\n{markdown(header, lines)}")
    publish(options.output, f"{device['name']}\n\n{markdown(header, lines)}")
    sys.exit(any("failed" in result for result in results.values()) or "DISAGREES" in str(lines))


if __name__ == "__main__":
    main()
