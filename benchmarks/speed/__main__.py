"""Time krrjax and a peer on the same QM9 input, check that they agree, and tabulate."""

import argparse
import sys
import tempfile
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from benchmarks.harness import OUTPUT, Result, figure, hardware, isolated, markdown, publish
from benchmarks.speed import inputs, ours, peers


class Case(NamedTuple):
    job: str
    peer: str
    size: int
    tolerance: float = 1e-6
    rounds: int = 1


CASES = {
    "laplacian_kernel": Case("Laplacian kernel, Coulomb matrices", "qmllib", 8000, rounds=3),
    "mbtr": Case("MBTR, the paper's grid", "DScribe", 8000, 1e-5, rounds=3),
    "gaussian_fit": Case("Gaussian fit, dense MBTR array", "scikit-learn", 12000, rounds=2),
    "gaussian_by_hand": Case("Gaussian fit, dense MBTR array", "SciPy by hand", 12000, rounds=2),
    "search_mbtr": Case("12 σ × 12 λ × 5 folds, MBTR", "himalaya", 4000),
    "search_coulomb": Case("12 σ × 12 λ × 5 folds, Coulomb", "GridSearchCV", 4000, rounds=2),
    "tuned_model": Case("Molecules to tuned model, 9 ρ × 6 σ × 6 λ", "DScribe, GridSearchCV", 4000),
}
GROWTH_SIZES = (3200, 8000, 16000, 32000)
HEADER = (
    "Job", "n", "Warm (s)", "First call (s)", "Peak (GiB)", "Share of ceiling", "Peer",
    "Its time (s)", "Its peak (GiB)", "Ratio", "Ratio, first call", "Ratio, with the cache",
    "Largest difference",
)  # fmt: skip


def take_turns(name: str, folder: str, **arguments: Any) -> list[Result]:
    """Each side's fastest round. Taking turns evens out a machine whose speed drifts.

    Our first round compiles, and its later ones find their programs in the cache.
    """
    settings = {
        "JAX_COMPILATION_CACHE_DIR": str(Path(folder, name)),
        "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
    }
    jobs = [getattr(side, name) for side in (ours, peers)]
    rounds = [
        [isolated(job, environment=settings, folder=folder, **arguments) for job in jobs]
        for _ in range(CASES[name].rounds)
    ]
    sides = zip(*rounds, strict=True)
    mine, theirs = (min(side, key=lambda result: result.get("warm", -1)) for side in sides)
    if "failed" not in mine:
        first, *later = (it[0]["first"] for it in rounds)
        mine = mine | {"first": first, "cached": min(later, default=None)}
    return [mine, theirs]


def difference(mine: Result, theirs: Result) -> float:
    """The largest difference between two answers, on the cells that the peer computed."""
    answer, expected = np.array(mine["answer"])[tuple(theirs.get("cells", ()))], theirs["answer"]
    return float(np.abs((answer if np.ndim(expected) else answer.min()) - expected).max())


def case_row(case: Case, count: int, mine: Result, theirs: Result, ceiling: float) -> list[str]:
    row = [case.job, f"{count:,}"]
    if "failed" in mine:
        row += [mine["failed"], "", "", ""]
    else:
        row += [figure(mine[key]) for key in ("warm", "first", "peak_gib")]
        row += [_share(mine, ceiling)]
    if "failed" in theirs:
        return [*row, case.peer, theirs["failed"], "", "", "", "", ""]
    scaled = f", scaled from {theirs['scaled_from']}" if "scaled_from" in theirs else ""
    row += [case.peer, figure(theirs["warm"]) + scaled, figure(theirs["peak_gib"])]
    if "failed" in mine:
        return [*row, "", "", "", ""]
    ratios = [mine[key] for key in ("warm", "first", "cached")]
    ratios = [f"{figure(theirs['warm'] / it)}×" if it else "" for it in ratios]
    gap = difference(mine, theirs)
    return [*row, *ratios, f"{gap:.0e}" + ("" if gap <= case.tolerance else " DISAGREES")]


def growth_row(count: int, point: Result, ceiling: float) -> list[str]:
    if "failed" in point:
        return [f"{count:,}", point["failed"], "", "", "", "", ""]
    times = [figure(point[key]) for key in ("first", "peak_gib")]
    rest = [figure(point["predict"]), f"{point['residual']:.0e}", f"{point['mae']:.3f}"]
    return [f"{count:,}", *times, _share(point, ceiling), *rest]


def _share(result: Result, ceiling: float) -> str:
    if "operations" not in result:
        return "–"
    return f"{result['operations'] / result['warm'] / ceiling:.0%}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    names = [*CASES, "growth"]
    parser.add_argument("--only", nargs="+", choices=names, default=names)
    parser.add_argument("--shrink", type=int, default=1, help="divide every n by this")
    parser.add_argument("--qm9", help="a compact QM9 file; default: the extra qm9")
    parser.add_argument("--output", type=Path, default=OUTPUT / "speed.md")
    options = parser.parse_args()

    rates = isolated(ours.ceiling)
    ceiling = max(rates["numpy"], rates["xla"])
    sections = [
        f"{hardware()}. Float64 matrix products: NumPy {rates['numpy'] / 1e9:.0f} GFLOP/s "
        f"(BLAS kernel: {rates['blas']}), XLA "
        f"{rates['xla'] / 1e9:.0f} GFLOP/s; the greater is the ceiling."
    ]
    counts = {name: CASES[name].size // options.shrink for name in CASES if name in options.only}
    rows, sound = [], True
    with tempfile.TemporaryDirectory() as folder:
        if counts:
            count = max(counts.values())
            made = isolated(inputs.write_arrays, folder=folder, count=count, file=options.qm9)
            if "failed" in made:
                sys.exit(made["failed"])
        for name, count in counts.items():
            mine, theirs = take_turns(name, folder=folder, count=count, file=options.qm9)
            rows.append(case_row(CASES[name], count, mine, theirs, ceiling))
            sound &= "failed" not in mine and "DISAGREES" not in rows[-1][-1]
            print(*rows[-1], sep=" | ", file=sys.stderr)
    if rows:
        sections.append(markdown(HEADER, rows))
    if "growth" in options.only:
        sizes = [size // options.shrink for size in GROWTH_SIZES]
        points = {size: isolated(ours.growth_point, count=size, file=options.qm9) for size in sizes}
        sound &= not any("failed" in point for point in points.values())
        header = ("n", "Fit (s)", "Peak (GiB)", "Share of ceiling", "Predict n/4 (s)", "Residual")
        growth = [growth_row(size, point, ceiling) for size, point in points.items()]
        sections.append(markdown((*header, "MAE (eV)"), growth))
    publish(options.output, "\n\n".join(sections))
    sys.exit(0 if sound else "A case of ours failed, or disagrees with its peer.")


if __name__ == "__main__":
    main()
