"""The orbital model's errors on QM9 and OE62, beside plain MBTR and a line through xTB's energy.

    python -m benchmarks.orbital_accuracy --data qm9 --orbitals homo --sizes 1000 4000

Each finished point is kept in benchmarks/output/orbital/, so a run resumes where it stopped, and
the tables show every point that is there. OE62 is read from the folder KRRJAX_DATA.
"""

import argparse
import itertools
import json
import os
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import cache
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np

import krrjax
from benchmarks.harness import OUTPUT, Result, markdown, qm9_split
from krrjax.engine.runtime import describe_device
from krrjax.molecules.container import Molecules
from krrjax.orbitals.xtb import frontier_levels
from krrjax.support.files import replacing

ORBITALS = ("homo", "lumo", "gap")
MODELS = {"line": "xTB line", "mbtr": "MBTR", "orbital": "Orbital model"}
DATA = {"qm9": "QM9", "oe62": "OE62"}
QM9_TEST, OE62_TRAINING, OE62_SPLITS = 10_000, 1900, 5
COST_MOLECULES = {"qm9": 2000, "oe62": 200}


@cache
def oe62() -> Molecules:
    molecules = krrjax.read(Path(os.environ["KRRJAX_DATA"], "oe62", "oe62_gw_chnof.extxyz.gz"))
    homo, lumo = (molecules.properties[f"{side}_gw_eV"] for side in ("homo", "lumo"))
    molecules.properties |= {"homo": homo, "lumo": lumo, "gap": lumo - homo}
    return molecules


def split(data: str, size: int, seed: int) -> tuple[Molecules, Molecules]:
    if data == "qm9":
        return qm9_split(size, QM9_TEST)
    order = np.random.default_rng(seed).permutation(len(oe62()))
    return oe62()[order[:size]], oe62()[order[size:]]


def xtb_energies(molecules: Molecules, orbital: str) -> np.ndarray:
    """xTB's own value in eV, NaN where the calculation fails."""
    levels, _ = frontier_levels(molecules, ("homo", "lumo"))
    energies = np.full(len(molecules), np.nan)
    for row, (homo, lumo) in levels.items():
        energies[row] = {"homo": homo.energies[0], "lumo": lumo.energies[0], "gap": homo.gap}[
            orbital
        ]
    return energies


def measure(data: str, orbital: str, size: int, seed: int, model: str) -> Result:
    """One point. Molecules that xTB fails on are counted, and left out where xTB is used."""
    training, test = split(data, size, seed)
    reference = test.properties[orbital]
    result: Result = {}
    if model != "mbtr":
        known = xtb_energies(training, orbital)
        training = training[np.isfinite(known)]
    if model == "line":
        line = np.polyfit(known[np.isfinite(known)], training.properties[orbital], 1)
        predicted = np.polyval(line, xtb_energies(test, orbital))
    else:
        estimator = krrjax.KernelRidgeCV() if model == "mbtr" else krrjax.OrbitalModel(orbital)
        estimator.fit(training, training.properties[orbital])
        predicted, low, high, _ = estimator.predict_each(test, coverage=0.9)
        result = {
            "coverage": float(((low <= reference) & (reference <= high))[np.isfinite(low)].mean()),
            "held_out_mae": float(estimator.held_out_mae_[0]),
        }
    failed = size - len(training) + int(np.isnan(predicted).sum())
    return result | {"mae": float(np.nanmean(np.abs(predicted - reference))), "failed": failed}


def measure_cost(data: str, size: int) -> Result:
    """Milliseconds a molecule on all cores, after a first call has compiled and started workers."""
    training, test = split(data, size, 0)
    training = training[np.isfinite(xtb_energies(training, "homo"))]
    count = COST_MOLECULES[data]
    result: Result = {"device": describe_device()}
    for name, model in [("mbtr", krrjax.KernelRidgeCV()), ("orbital", krrjax.OrbitalModel())]:
        model.fit(training, training.properties["homo"])
        with tempfile.TemporaryDirectory() as empty, patch.dict(os.environ, KRRJAX_CACHE=empty):
            model.predict_each(test[-count:])
            for label in (name, f"{name} again"):
                start = time.perf_counter()
                model.predict_each(test[:count])
                result[label] = 1000 * (time.perf_counter() - start) / count
    return result


def kept(folder: Path, function: Callable[..., Result], **point: Any) -> None:
    """Measure a point unless an earlier run has."""
    path = folder / f"{'-'.join(map(str, [function.__name__, *point.values()]))}.json"
    if not path.exists():
        result = point | function(**point)
        with replacing(path) as scratch:
            scratch.write_text(json.dumps(result))
        print(result, flush=True)


def accuracy_rows(points: list[Result]) -> Iterator[list[str]]:
    """One row for each set, orbital and size; several splits give a mean and standard deviation."""
    for data, orbital in itertools.product(DATA, ORBITALS):
        here = [one for one in points if (one["data"], one["orbital"]) == (data, orbital)]
        for size in sorted({one["size"] for one in here}):
            runs = {
                model: [one for one in here if (one["size"], one["model"]) == (size, model)]
                for model in MODELS
            }
            ours = runs["orbital"]
            yield [
                *(DATA[data], orbital.upper().replace("GAP", "gap"), f"{size:,}"),
                *(cell(runs[model], "mae", ".3f", spread=True) for model in MODELS),
                *(cell(ours, "held_out_mae", ".3f"), cell(ours, "coverage", ".1%")),
                cell(ours, "failed", "g"),
            ]


def cell(runs: list[Result], key: str, style: str, *, spread: bool = False) -> str:
    values = [run[key] for run in runs]
    if not values:
        return "not measured"
    deviation = f" ± {np.std(values, ddof=1):{style}}" if spread and len(values) > 1 else ""
    return f"{np.mean(values):{style}}{deviation}"


def print_tables(folder: Path) -> None:
    def points(pattern: str) -> list[Result]:
        return [json.loads(path.read_text()) for path in sorted(folder.glob(pattern))]

    header = ["Data", "Target", "Training", *MODELS.values()]
    header += ["Its own estimate", "In 90% interval", "xTB failures"]
    print(markdown(header, accuracy_rows(points("measure-*.json"))), end="\n\n")
    costs = [
        [DATA[one["data"]], f"{one['size']:,}", one["device"]]
        + [f"{one[key]:.1f}" for key in ("mbtr", "orbital", "orbital again")]
        for one in points("measure_cost-*.json")
    ]
    if costs:
        header = ["Data", "Training", "Device", "MBTR ms", "Orbital, with xTB ms", "xTB cached ms"]
        print(markdown(header, costs))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--data", nargs="*", choices=DATA, default=list(DATA))
    parser.add_argument("--orbitals", nargs="*", choices=ORBITALS, default=ORBITALS)
    parser.add_argument("--models", nargs="*", choices=MODELS, default=list(MODELS))
    parser.add_argument("--sizes", nargs="+", type=int, default=[1000, 4000, 32_000], help="of QM9")
    parser.add_argument("--cost", action="store_true", help="time predictions too")
    parser.add_argument("--output", type=Path, default=OUTPUT / "orbital")
    options = parser.parse_args()
    if "oe62" in options.data and not os.environ.get("KRRJAX_DATA"):
        parser.error("OE62 needs KRRJAX_DATA, the folder of outside data; or give --data qm9.")
    folder = options.output
    folder.mkdir(parents=True, exist_ok=True)
    for data in options.data:
        sizes, splits = (options.sizes, 1) if data == "qm9" else ([OE62_TRAINING], OE62_SPLITS)
        grid = itertools.product(options.orbitals, sizes, range(splits), options.models)
        for orbital, size, seed, model in grid:
            kept(folder, measure, data=data, orbital=orbital, size=size, seed=seed, model=model)
        for size in sizes if options.cost else []:
            kept(folder, measure_cost, data=data, size=size)
    print_tables(folder)


if __name__ == "__main__":
    main()
