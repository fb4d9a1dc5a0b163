"""The solvers side by side, a set past float64's memory, and chemistry with many elements."""

import argparse
import io
import os
import tempfile
import time
from contextlib import redirect_stderr
from dataclasses import replace
from pathlib import Path

import numpy as np

import krrjax
from benchmarks.harness import (
    OUTPUT,
    Result,
    figure,
    hardware,
    isolated,
    markdown,
    publish,
    qm9_split,
    timed,
)
from krrjax.molecules.container import Molecules
from krrjax.molecules.elements import NUMBERS

# For each rare element: what it replaces, and the share of molecules that get it.
SUBSTITUTIONS = {
    "S": ("O", 0.25),
    "Cl": ("H", 0.14),
    "Br": ("H", 0.07),
    "P": ("N", 0.05),
    "Si": ("C", 0.03),
    "I": ("H", 0.02),
    "B": ("C", 0.02),
    "Se": ("O", 0.01),
    "Te": ("O", 0.003),
    "As": ("N", 0.002),
    "Li": ("H", 0.001),
}
LARGEST_ATOMS = 174


class StampedLog(io.StringIO):
    """Puts the seconds since it was made before each line, to show how early estimates come."""

    def __init__(self) -> None:
        super().__init__()
        self._start = time.perf_counter()

    def write(self, text: str) -> int:
        stamp = f"{time.perf_counter() - self._start:5.0f} s  " if text.strip() else ""
        return super().write(stamp + text)


def tune(count: int, descriptor: str) -> Result:
    training, test = qm9_split(count, min(10_000, count // 4))
    model = krrjax.KernelRidgeCV(descriptor=getattr(krrjax, descriptor)())
    with redirect_stderr(StampedLog()) as log:
        times, _ = timed(lambda: model.fit(training, training.properties["homo"]), 0)
    settings = {"sigma": model.sigma_, "lam": model.lam_}
    return times | {
        "log": log.getvalue(),
        "settings": settings,
        "descriptor": model.descriptor_.get_params(),
        "tuning": model.tuning_seconds_,
        "tuning_rows": model.tuning_rows_,
        "solver": model.solver_,
        "steps": model.n_iter_,
        "residual": model.residual_,
        "mae": np.abs(model.predict(test) - test.properties["homo"]).mean(),
    }


def solve(count: int, descriptor: str, tuned: Result, solver: str) -> Result:
    training, test = qm9_split(count, min(2000, count // 4))
    built = getattr(krrjax, descriptor)(**tuned["descriptor"])
    model = krrjax.KernelRidge(**tuned["settings"], descriptor=built, solver=solver)
    times, _ = timed(lambda: model.fit(training, training.properties["homo"]), 0)
    figures = {"matrix": model.matrix_bytes_, "steps": model.n_iter_, "residual": model.residual_}
    return times | figures | {"predicted": model.predict(test)}


def refit(count: int, tuned: Result, factor: float) -> Result:
    training, test = qm9_split(count, min(10_000, count // 4))
    sigma, lam = tuned["settings"].values()
    model = krrjax.KernelRidge(
        "auto", sigma, lam * factor, descriptor=krrjax.MBTR(**tuned["descriptor"])
    )
    predicted = model.fit(training, training.properties["homo"]).predict(test)
    return {"mae": np.abs(predicted - test.properties["homo"]).mean()}


def synthetic_set(count: int, substitute: bool) -> Molecules:
    """OE62 geometries, shaken apart from their copies, for cost only: the labels mean nothing."""
    path = Path(os.environ["KRRJAX_DATA"], "oe62", "oe62_gw_chnof.extxyz.gz")
    source, random = krrjax.read(path), np.random.default_rng(0)
    frames = source[random.integers(len(source), size=count)].to_ase()
    halves = source[source.sizes >= LARGEST_ATOMS // 2].to_ase()
    for index in range(8):
        half = halves[index % len(halves)][: LARGEST_ATOMS // 2]
        other = half.copy()
        other.translate([np.ptp(half.positions[:, 0]) + 1.5, 0, 0])
        frames[index] = half + other
    molecules = Molecules.from_ase(frames)
    shaken = molecules.positions + random.normal(0, 0.02, molecules.positions.shape)
    numbers = molecules.numbers.copy()
    for symbol, (replaced, share) in SUBSTITUTIONS.items() if substitute else ():
        for row in random.choice(count, max(1, round(share * count)), replace=False):
            atoms = np.arange(*molecules.offsets[row : row + 2])
            fitting = atoms[numbers[atoms] == NUMBERS[replaced]]
            sites = fitting if len(fitting) else atoms
            numbers[random.choice(sites, random.integers(1, 3))] = NUMBERS[symbol]
    return replace(molecules, positions=shaken, numbers=numbers)


def train_synthetic(count: int, substitute: bool) -> Result:
    molecules = synthetic_set(count, substitute)
    y = molecules.properties["homo_gw_eV"]
    model = krrjax.KernelRidgeCV(descriptor=krrjax.MBTR())
    times, _ = timed(lambda: model.fit(molecules, y), 0)
    elements = len(model.descriptor_.species_)
    with tempfile.TemporaryDirectory() as folder:
        model.save(path := Path(folder, "model.krr"))
        file_mib = path.stat().st_size / 2**20
    return times | {"elements": elements, "fit": model.fit_seconds_, "file_mib": file_mib}


def refusal(count: int) -> Result:
    qm9 = krrjax.datasets.qm9()
    molecules = qm9[np.arange(count) % len(qm9)]

    def attempt() -> str:
        try:
            krrjax.KernelRidgeCV().fit(molecules, molecules.properties["homo"])
        except MemoryError as error:
            return str(error)
        return "NOT REFUSED"

    times, message = timed(attempt, 0)
    return times | {"message": message}


def _need(result: Result) -> Result:
    if "failed" in result:
        raise SystemExit(result["failed"])
    return result


def solvers_report(shrink: int) -> str:
    count, rows = 16_000 // shrink, []
    for descriptor in ("MBTR", "CoulombMatrix"):
        tuned = _need(isolated(tune, count=count, descriptor=descriptor))
        name = "{}, σ = {sigma:.3g}, λ = {lam:.0e}".format(descriptor, **tuned["settings"])
        results = {
            solver: _need(
                isolated(solve, count=count, descriptor=descriptor, tuned=tuned, solver=solver)
            )
            for solver in ("cholesky", "mixed", "cg")
        }
        exact = results["cholesky"]
        for solver, result in results.items():
            gap = np.abs(np.subtract(result["predicted"], exact["predicted"])).max()
            share = f"{result['matrix'] / exact['matrix']:.0%}"
            costs = [figure(result["first"]), result["steps"], share, figure(result["peak_gib"])]
            rows.append([name, solver, *costs, f"{result['residual']:.0e}", f"{gap:.0e}"])
    header = ("Model", "Solver", "Fit (s)", "Steps", "Matrix memory", "Peak (GiB)", "Residual")
    return f"n = {count:,}\n\n" + markdown((*header, "Largest difference (eV)"), rows)


def large_report(shrink: int) -> str:
    found = _need(isolated(tune, count=80_000 // shrink, descriptor="MBTR"))
    return (
        f"n = {80_000 // shrink:,}: {found['solver']}, {found['first']:.0f} s in all, of which "
        f"{found['tuning']:.0f} s tuning on {found['tuning_rows']:,} rows ({found['settings']}); "
        f"{found['steps']} steps, residual {found['residual']:.1e}, peak {found['peak_gib']:.1f} "
        f"GiB, test MAE {found['mae']:.4f} eV\n\n{found['log']}"
    )


def lam_report(shrink: int) -> str:
    """How near self-tuning comes to the best λ for its σ, by refitting on either side of it."""
    rows = []
    for count in (size // shrink for size in (8000, 16_000, 32_000)):
        tuned = _need(isolated(tune, count=count, descriptor="MBTR"))
        errors = {0: tuned["mae"]}
        # Step by factors of two until the least error lies between two greater ones.
        while (
            steps := {(best := min(errors, key=errors.__getitem__)) - 1, best + 1} - errors.keys()
        ):
            step = min(steps)
            errors[step] = _need(isolated(refit, count=count, tuned=tuned, factor=2.0**step))["mae"]
        lam, times = tuned["settings"]["lam"], [figure(tuned[key]) for key in ("tuning", "first")]
        found = [f"{lam:.1e}", f"{errors[0]:.4f}", f"{lam * 2.0**best:.1e}", f"{errors[best]:.4f}"]
        rows.append([f"{count:,}", *times, *found, f"{errors[0] / errors[best] - 1:.1%}"])
    header = ("n", "Search (s)", "In all (s)", "λ", "MAE (eV)", "Best λ", "Its MAE (eV)", "Loss")
    return markdown(header, rows)


def elements_report(shrink: int) -> str:
    few, many = (
        _need(isolated(train_synthetic, count=8000 // shrink, substitute=substitute))
        for substitute in (False, True)
    )
    keys = ("first", "fit", "peak_gib", "file_mib")
    rows = [[result["elements"], *(figure(result[key]) for key in keys)] for result in (few, many)]
    rows.append(["Ratio", *(f"{many[key] / few[key]:.2f}×" for key in keys)])
    header = ("Elements", "Tune and fit (s)", "Fit alone (s)", "Peak (GiB)", "Model file (MiB)")
    return markdown(header, rows)


def refusal_report(shrink: int) -> str:
    limit = {"KRRJAX_MEMORY_GIB": str(2 / shrink)}
    found = _need(isolated(refusal, environment=limit, count=260_000 // shrink))
    return f"Answered after {found['first']:.1f} s: {found['message']}"


def main() -> None:
    parts = {
        "solvers": solvers_report,
        "lam": lam_report,
        "elements": elements_report,
        "refusal": refusal_report,
        "large": large_report,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=parts, default=list(parts))
    parser.add_argument("--shrink", type=int, default=1, help="divide every n by this")
    options = parser.parse_args()
    for name in options.only:
        publish(OUTPUT / f"scale-{name}.md", f"{hardware()}\n\n{parts[name](options.shrink)}")


if __name__ == "__main__":
    main()
