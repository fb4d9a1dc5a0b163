"""Measure the GPU targets, each in a process of its own, within a budget of time."""

import argparse
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from benchmarks.gpu import cases
from benchmarks.harness import OUTPUT, Result, figure, isolated, markdown, publish


class Row(NamedTuple):
    """`limit` is the most seconds that it may take. A peer names the row that it checks."""

    job: str
    function: Callable[..., Result]
    size: int
    limit: float = 60
    arguments: dict[str, Any] | None = None
    peer_of: str | None = None
    environment: dict[str, str] | None = None


def _sweep(job: str, count: int, settings: list[dict[str, int]]) -> Row:
    return Row(f"Sweep: {job}", cases.sweep, count, 50, {"job": job, "settings": settings})


def rows(shrink: int) -> list[Row]:
    """Sweeps come first: one short run then still gives the defaults."""

    def sizes(*values: int) -> list[int]:
        return [max(16, value // shrink // 16 * 16) for value in values]

    literature = "Coulomb, Laplacian, σ = 5120"
    on_cpu = {"JAX_PLATFORMS": "cpu"}
    bands = zip(sizes(2048, 4096, 4096), sizes(256, 256, 512), strict=True)
    searches = [{"search_tile": tile, "band": band} for tile, band in bands]
    return [
        _sweep("fit", 32_000, [{"tile": size} for size in sizes(2048, 4096, 8192)]),
        _sweep("search", 24_000, [*searches, {"lam_chunk": 1}, {"lam_chunk": 4}]),
        _sweep("l1", 16_000, [{"l1_block": size} for size in sizes(512, 4096)]),
        _sweep("mbtr", 16_000, [{"entries": size} for size in sizes(2**20, 2**22)]),
        Row("MBTR, fit and predict", cases.molecules_to_predictions, 32_000),
        Row("Laplacian kernel", cases.laplacian_kernel, 32_000),
        Row("  plain JAX", cases.laplacian_kernel_in_plain_jax, 32_000, peer_of="Laplacian kernel"),
        Row(
            "  PyTorch", cases.laplacian_kernel_in_torch, 32_000, 60, {}, "Laplacian kernel", on_cpu
        ),
        Row("Gaussian fit", cases.gaussian_fit, 32_000),
        Row("  PyTorch", cases.gaussian_fit_in_torch, 32_000, 60, {}, "Gaussian fit", on_cpu),
        Row("Past 32 bits", cases.molecules_to_predictions, 47_000, 60, {"warm_runs": 0}),
        Row("Exact fit and predict", cases.molecules_to_predictions, 110_000, 90),
        Row("12 × 12 × 5-fold search", cases.search, 32_000, 130),
        *(
            Row(f"{literature}: {solver}", cases.literature_case, 100_000, 60, {"solver": solver})
            for solver in ("cholesky", "mixed", "cg")
        ),
        Row(
            f"{literature}: auto in 24 GB",
            cases.literature_case,
            100_000,
            60,
            {"solver": "auto"},
            environment={"KRRJAX_MEMORY_GIB": f"{24e9 / 2**30:.2f}"},
        ),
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
    for row in rows(options.shrink):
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
    header = ("Job", "n", "Warm (s)", "First call (s)", "Device peak (GiB)", "Notes")
    publish(options.output, f"{device['name']}\n\n{markdown(header, lines)}")
    sys.exit(any("failed" in result for result in results.values()) or "DISAGREES" in str(lines))


if __name__ == "__main__":
    main()
