"""Reading 130,000 XYZ frames against ASE, grouping them, and reading 1,000 Gaussian logs.

Run `python -m benchmarks reading`. The frames are the packaged QM9 sample, repeated. The logs are
copies of `outputs/gaussian16_opt.out` under `KRRJAX_DATA`, or of the file given with `--log`.
"""

import argparse
import os
import shutil
import time
import tracemalloc
from pathlib import Path
from tempfile import TemporaryDirectory

import ase.io
import joblib
import numpy as np

from benchmarks.harness import write_frames
from krrjax.molecules.connectivity import graph_numbers
from krrjax.molecules.reading import read, read_batches


def compare(path: Path, repeats: int) -> None:
    """The readers take turns, and each keeps its best time.

    ASE gets its extxyz reader: the plain one drops labels and takes quadratic time.
    """
    ours, grouping, theirs = [], [], []
    for _ in range(repeats):
        start = time.perf_counter()
        molecules = read(path)
        ours.append(time.perf_counter() - start)
        start = time.perf_counter()
        graphs = graph_numbers(molecules).max() + 1
        grouping.append(time.perf_counter() - start)
        start = time.perf_counter()
        positions = [atoms.positions for atoms in ase.io.iread(path, format="extxyz")]
        theirs.append(time.perf_counter() - start)
        np.testing.assert_array_equal(molecules.positions, np.concatenate(positions))
    print(f"krrjax, with its checks: {len(molecules):,} frames in {min(ours):.1f} s")
    print(f"Grouping them into {graphs:,} bond graphs: {min(grouping):.2f} s")
    print(f"ASE: {min(theirs):.1f} s, {min(theirs) / min(ours):.2f} × krrjax")


def time_logs(log: Path, folder: Path, copies: int) -> None:
    """One run, so the time includes starting the workers."""
    folder.mkdir()
    for number in range(copies):
        shutil.copyfile(log, folder / f"job{number}.log")
    start = time.perf_counter()
    molecules = read(folder)
    seconds = time.perf_counter() - start
    assert len(molecules) == copies and np.isfinite(molecules.properties["homo"]).all()
    print(
        f"{copies:,} logs of {log.stat().st_size / 1000:.0f} kB on {joblib.cpu_count()} cores: "
        f"{seconds:.1f} s"
    )


def batch_memory(path: Path) -> None:
    tracemalloc.start()
    frames = sum(len(molecules) for molecules, _ in read_batches(path))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    print(f"read_batches: {frames:,} frames, at most {peak / 2**20:.0f} MiB allocated")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--frames", type=int, default=130_000)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--memory", action="store_true", help="trace memory instead of time")
    parser.add_argument("--logs", type=int, default=1000, help="copies of the log; 0 for none")
    parser.add_argument("--log", type=Path, help="a program's output")
    options = parser.parse_args()
    if data := os.environ.get("KRRJAX_DATA"):
        options.log = options.log or Path(data, "outputs", "gaussian16_opt.out")
    with TemporaryDirectory() as folder:
        path = Path(folder) / "frames.xyz"
        write_frames(path, options.frames)
        if options.memory:
            batch_memory(path)
        else:
            compare(path, options.repeats)
            if options.log and options.logs:
                time_logs(options.log, Path(folder) / "jobs", options.logs)
            elif options.logs:
                print("No logs were timed: give --log, or set KRRJAX_DATA.")


if __name__ == "__main__":
    main()
