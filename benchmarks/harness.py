"""Run one measurement in a process of its own, and print tables of results."""

import json
import os
import platform
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from importlib import import_module, metadata
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np

import krrjax
from krrjax.molecules.container import Molecules
from krrjax.molecules.writing import xyz_writer

OUTPUT = Path(__file__).parent / "output"

# These would hold the peers to an older instruction set than the processor has.
_BLAS_LIMITS = ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE")

# A child's peak is never under its parent's size, so a small parent starts each command.
_LAUNCHER = """
import resource, subprocess, sys, time
start = time.perf_counter()
subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, check=True)
print(time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""

Result = dict[str, Any]


def isolated(
    function: Callable[..., Result],
    *,
    limit_seconds: float | None = None,
    environment: Mapping[str, str] | None = None,
    **arguments: Any,
) -> Result:
    """`function(**arguments)` in a new process, plus its `peak_gib`; or {"failed": why}."""
    module = sys.modules[function.__module__].__spec__
    assert module is not None, "run benchmarks with python -m"
    with tempfile.TemporaryDirectory() as folder:
        answer = Path(folder, "result.json")
        job = json.dumps([module.name, function.__name__, arguments, str(answer)])
        try:
            process = subprocess.run(
                [sys.executable, "-m", __name__, job],
                cwd=Path(__file__).parents[1],
                env=_native(environment),
                timeout=limit_seconds,
                capture_output=True,
                text=True,
            )
        except subprocess.TimeoutExpired:
            return {"failed": f"not finished after {limit_seconds:.0f} s"}
        if process.returncode < 0:
            return {"failed": f"crashed with signal {-process.returncode}"}
        if process.returncode:
            return {"failed": process.stderr.strip().rpartition("\n")[2][:200]}
        return dict(json.loads(answer.read_text()))


def command(
    words: Sequence[object], folder: Path, environment: Mapping[str, str] | None = None
) -> tuple[float, float]:
    """The seconds and the peak GiB of a program, which must succeed."""
    process = subprocess.run(
        [sys.executable, "-S", "-c", _LAUNCHER, *map(str, words)],
        cwd=folder,
        env=_native(environment),
        capture_output=True,
        text=True,
    )
    if process.returncode:
        raise SystemExit(f"{words} failed: {process.stderr[-500:]}")
    seconds, peak = map(float, process.stdout.split())
    return seconds, _gib(peak)


def _native(environment: Mapping[str, str] | None) -> dict[str, str]:
    whole = {**os.environ, **(environment or {})}
    return {name: it for name, it in whole.items() if name not in _BLAS_LIMITS}


def timed(job: Callable[[], Any], warm_runs: int = 1) -> tuple[Result, Any]:
    """Seconds and memory of the `first` call, seconds of the best `warm` one, and its value."""
    seconds, peaks, value = [], [], None
    for _ in range(1 + warm_runs):
        value = None
        start = time.perf_counter()
        value = job()
        seconds.append(time.perf_counter() - start)
        peaks.append(_peak_gib())
    return {"first": seconds[0], "warm": min(seconds[1:] or seconds), "peak_gib": peaks[0]}, value


@contextmanager
def empty_cache() -> Iterator[None]:
    """So that xTB runs anew."""
    with tempfile.TemporaryDirectory() as empty, patch.dict(os.environ, KRRJAX_CACHE=empty):
        yield


def qm9_split(count: int, test: int, file: str | None = None) -> tuple[Molecules, Molecules]:
    """Training and test molecules from opposite ends of one seeded shuffle of QM9."""
    molecules = krrjax.datasets.load_compact(file) if file else krrjax.datasets.qm9()
    if count + test > len(molecules):
        raise ValueError(
            f"{count + test:,} molecules are needed, and there are {len(molecules):,}."
        )
    order = qm9_order(len(molecules))
    return molecules[order[:count]], molecules[order[len(order) - test :]]


def qm9_order(count: int) -> np.ndarray:
    return np.random.default_rng(0).permutation(count)


def write_frames(path: Path, frames: int) -> None:
    """Frames with three labels each. Units and SMILES are left out, as ASE is slow on them."""
    sample = krrjax.datasets.qm9_sample()
    sample.units.clear()
    sample.smiles[:] = ""
    del sample.properties["index"]
    with xyz_writer(path) as write:
        for start in range(0, frames, len(sample)):
            write(sample[: frames - start])


def data_file(name: str) -> Path:
    return Path(os.environ["KRRJAX_DATA"], name)


def markdown(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join("| " + " | ".join(map(str, line)) + " |" for line in lines)


def figure(value: float) -> str:
    """Three significant digits, without an exponent for large values."""
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def hardware() -> str:
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    names = [line.partition(":")[2].strip() for line in lines if line.startswith("model name")]
    return (
        f"{names[0] if names else platform.machine()}, {os.cpu_count()} cores, "
        f"Python {platform.python_version()}, JAX {metadata.version('jax')}"
    )


def save(path: Path, text: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text + "\n", encoding="utf-8")


def publish(path: Path, text: str) -> None:
    """Print a report and save it."""
    save(path, text)
    print(f"{text}\n\nSaved as {path}")


def _peak_gib() -> float:
    """The peak resident memory of this process; worker processes of a peer are not counted."""
    return _gib(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)


def _gib(peak: float) -> float:
    return peak * (1 if sys.platform == "darwin" else 1024) / 2**30


if __name__ == "__main__":
    module_name, function_name, keywords, answer_file = json.loads(sys.argv[1])
    result = getattr(import_module(module_name), function_name)(**keywords)
    text = json.dumps({"peak_gib": _peak_gib()} | result, default=lambda array: array.tolist())
    Path(answer_file).write_text(text)
