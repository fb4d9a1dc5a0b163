"""The orbital model's errors beside two baselines, with the time and memory of its fits.

    python -m benchmarks orbital --only "QM9, HOMO, 1,000" HOPV15

Each row runs in a process of its own, with xTB's results already in the cache. A finished row is
kept in benchmarks/output/orbital/, so a run resumes. All sets but QM9 need KRRJAX_DATA.
"""

import argparse
import json
import re
import time
import warnings
from typing import Any, NamedTuple

import numpy as np

import krrjax
from benchmarks.harness import (
    OUTPUT,
    Result,
    empty_cache,
    hardware,
    isolated,
    markdown,
    publish,
    save,
)
from benchmarks.orbital.baselines import baselines
from benchmarks.orbital.sets import split, usable
from krrjax.molecules.embedding import FORCE_FIELD, RELAXED
from krrjax.orbitals.xtb import xtb_failures

FOLDER = OUTPUT / "orbital"
_TIMED = 4000


class Row(NamedTuple):
    """`recipe` makes the geometries from SMILES; 0 takes those of the set."""

    title: str
    data: str
    orbital: str
    size: int
    splits: int = 1
    recipe: int = 0

    @property
    def name(self) -> str:
        orbital = self.orbital if self.orbital == "gap" else self.orbital.upper()
        return f"{self.title}, {orbital}, {self.size:,}"


ROWS = [
    *(Row("QM9", "qm9", "homo", size) for size in (1000, 4000, 32_000, 110_000)),
    *(Row("QM9", "qm9", "lumo", size) for size in (4000, 32_000)),
    Row("QM9 from SMILES", "qm9", "homo", 1000, recipe=RELAXED),
    Row("QM9 from SMILES, not relaxed", "qm9", "homo", 1000, recipe=FORCE_FIELD),
    Row("OE62 part", "oe62", "homo", 1900, 5),
    Row("HOPV15", "hopv", "homo", 200, 5),
    Row("HOPV15 from SMILES", "hopv", "homo", 200, 5, RELAXED),
    Row("HOPV15 from SMILES, not relaxed", "hopv", "homo", 200, 5, FORCE_FIELD),
    Row("Amino acids", "aa", "homo", 174, 5),
    Row("248 aromatics from SMILES", "dpo", "gap", 132, 20, RELAXED),
]


def measure(fields: list[Any]) -> Result:
    row, runs = Row(*fields), []
    warnings.simplefilter("ignore", UserWarning)
    for seed in range(row.splits):
        given = split(row.data, row.size, seed)
        # Embedding costs more than the fit, so these rows test on the first 2,000.
        given = (given[0], given[1][:2000] if row.recipe else given[1])
        training, test = (usable(it, row.recipe) for it in given)
        # The amino acids are conformers, split freely as in the KRR paper.
        options = {"relax": row.recipe == RELAXED, "new_conformers": row.data == "aa"}
        species = np.union1d(training.numbers, test.numbers).tolist()
        model = krrjax.OrbitalModel(row.orbital, species=species, **options)
        start = time.perf_counter()
        model.fit(training, training.properties[row.orbital])
        seconds, found = time.perf_counter() - start, model.assess(test)
        truth = test.properties[row.orbital]
        predictions = baselines(training, test, row.orbital) | {"model": found.values}
        # The DPO paper reports the root of the mean square.
        power = 2 if row.data == "dpo" else 1
        errors = {
            key: np.mean(abs(it - truth) ** power) ** (1 / power) for key, it in predictions.items()
        }
        runs.append({
            **errors,
            "own": model.held_out_mae_[0],
            "covered": np.mean((found.low <= truth) & (truth <= found.high)),
            "failed": sum(map(len, given)) - len(training) - len(test) + len(found.faults),
            "seconds": seconds,
        })  # fmt: skip
    result: Result = {key: [run[key] for run in runs] for key in runs[0]}
    if row.data == "qm9" and not row.recipe:
        model.save(FOLDER / f"{row.orbital}-{row.size}.krr")
    return result


def measure_cost(file: str) -> Result:
    """Milliseconds for each molecule on all cores, after a first call has compiled."""
    model, test, found = krrjax.load(file), split("qm9", 0, 0)[1], {}
    for name, job in {"xTB": xtb_failures, "predict": model.assess}.items():
        with empty_cache():
            job(test[-600:])
            start = time.perf_counter()
            job(test[:_TIMED])
            found[name] = 1000 * (time.perf_counter() - start) / _TIMED
    return found


def kept(name: str, wanted: bool, function: Any, **arguments: Any) -> Result | None:
    """An earlier run's result, or else a new one if it is `wanted`."""
    path = FOLDER / f"{re.sub(r'[^a-z0-9]+', '-', name.casefold())}.json"
    if wanted and not path.exists():
        FOLDER.mkdir(parents=True, exist_ok=True)
        result = isolated(function, **arguments)
        print(name, result, flush=True)
        if "peak_gib" in result:
            save(path, json.dumps(result))
    return json.loads(path.read_text()) if path.exists() else None


def cells(result: Result) -> list[str]:
    def error(key: str, style: str) -> str:
        values = result.get(key)
        spread = f" ± {np.std(values, ddof=1):{style}}" if values and len(values) > 1 else ""
        return f"{np.mean(values):{style}}{spread}" if values else "not measured"

    return [
        *(error("line", ".3f"), error("tanimoto", ".3f"), f"**{error('model', '.4f')}**"),
        *(f"{np.mean(result['own']):.3f}", f"{np.mean(result['covered']):.1%}"),
        str(max(result["failed"])),
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument(
        "--only", nargs="*", default=[""], help="starts of the rows' names, or Cost"
    )
    only = tuple(parser.parse_args().only)
    results = {row: kept(row.name, row.name.startswith(only), measure, fields=row) for row in ROWS}
    header = ["Data, target, labels", "xTB line", "Tanimoto", "Orbital model", "Its own MAE"]
    header += ["In 90% interval", "Failed"]
    tables = [markdown(header, [[row.name, *cells(it)] for row, it in results.items() if it])]
    fits = [
        [f"{row.size:,}", f"{it['seconds'][0]:.0f}", f"{it['peak_gib']:.1f}"]
        for row, it in results.items()
        if it and row.name.startswith("QM9, HOMO")
    ]
    tables.append(markdown(["Labels", "Fit, with compiling (s)", "Peak memory (GiB)"], fits))
    costs = []
    for size in (4000, 110_000):
        file = FOLDER / f"homo-{size}.krr"
        wanted = "Cost".startswith(only) and file.exists()
        if cost := kept(f"cost {size}", wanted, measure_cost, file=str(file)):
            times = (cost["xTB"], cost["predict"], cost["predict"] / cost["xTB"])
            costs.append([f"{size:,}", *(f"{it:.2f}" for it in times)])
    tables.append(
        markdown(["Labels", "xTB alone (ms)", "Prediction with xTB (ms)", "Ratio"], costs)
    )
    publish(FOLDER / "report.md", "\n\n".join([*tables, hardware()]))


if __name__ == "__main__":
    main()
