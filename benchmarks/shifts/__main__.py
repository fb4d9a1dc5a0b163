"""Do the predictions that stay `ok` keep their coverage when the molecules change?

It needs `KRRJAX_DATA`, and the extras `qm9` and `xtb`: `python -m benchmarks shifts`.
"""

import argparse
import os
import sys
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

import krrjax
from benchmarks.harness import OUTPUT, markdown, publish
from krrjax.molecules.container import Molecules
from krrjax.molecules.embedding import embed_smiles, reembed


class Case(NamedTuple):
    """Each test set is named, and says whether it is drawn like the training set."""

    training: Molecules
    target: str
    tests: list[tuple[str, Molecules, bool]]
    species: list[str] | None = None


def _sound(made: tuple[Molecules, dict[int, str]]) -> Molecules:
    return made[0][np.delete(np.arange(len(made[0])), list(made[1]))]


def _aromatics(path: Path, count: int, random: np.random.Generator) -> Molecules:
    table = (
        pd.read_csv(path)
        .rename(columns=str.casefold)
        .rename(columns={"bg": "gap", "gap_ev": "gap"})
    )
    table = table.iloc[random.permutation(len(table))[:count]]
    molecules, faults = embed_smiles(table["smiles"].tolist())
    return _sound((replace(molecules, properties={"gap": table["gap"].to_numpy()}), faults))


def cases(seed: int) -> Iterator[Case]:
    data, random = Path(os.environ["KRRJAX_DATA"]), np.random.default_rng(seed)

    def shuffled(molecules: Molecules) -> Molecules:
        return molecules[random.permutation(len(molecules))]

    qm9 = shuffled(krrjax.datasets.qm9())
    training, test = qm9[:3000], qm9[-2000:]
    by_force_field = replace(_sound(reembed(test[:1000])), geometry="supplied")
    tests = [("QM9", test, True), ("DFT to force-field geometries", by_force_field, False)]
    yield Case(training, "homo", tests)

    small, large = qm9[qm9.sizes <= 16][:2000], qm9[qm9.sizes > 16][:1000]
    yield Case(small, "homo", [("Small to large, by atoms", large, False)])

    plain = _aromatics(data / "dpo/total_dataset.csv", 248, random)
    hydrocarbons = plain[np.array(["s" not in text.casefold() for text in plain.smiles])]
    yield Case(
        _sound(reembed(training[:1000])), "gap", [("QM9 to fused aromatics", hydrocarbons, False)]
    )

    cyano = _aromatics(data / "fusenes/cyano.csv", 100, random)
    yield Case(plain, "gap", [("Plain to cyano aromatics", cyano, False)], ["H", "C", "N", "S"])

    hopv = krrjax.read(data / "hopv/hopv15.extxyz.gz")
    hopv = shuffled(hopv[hopv.sizes <= 85])
    hopv.properties["homo"] = next(
        it for key, it in hopv.properties.items() if "homo" in key.casefold()
    )
    yield Case(hopv, "homo", [("HOPV15 to QM9", test[:1000], False)])

    oe62 = shuffled(krrjax.read(data / "oe62/oe62_gw_chnof.extxyz.gz"))
    oe62.properties["homo"] = oe62.properties["homo_gw_eV"]
    # One split is too small to tell a coverage to 2%, so three are pooled.
    for split in (oe62, shuffled(oe62), shuffled(oe62)):
        yield Case(split[:1500], "homo", [("OE62", split[1500:], True)])


def scored(table: pd.DataFrame, alike: bool) -> list[str]:
    truth = table["truth"]
    predicted, ok = table["prediction"].notna(), table["status"] == "ok"
    covered = (table["low"] <= truth) & (truth <= table["high"])
    flagged, coverage = 1 - ok[predicted].mean(), covered[ok].mean()
    met = flagged <= 0.03 and 0.88 <= coverage <= 0.92 if alike else not coverage < 0.8
    shares = [flagged, coverage, covered[predicted].mean()]
    cells = ["–" if np.isnan(share) else f"{share:.1%}" for share in shares]
    return [f"{predicted.sum():,}", *cells, "yes" if met else "NO"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0, help="of the draws of molecules")
    parser.add_argument("--models", nargs="+", default=["MBTR", "orbital"])
    options, tables = parser.parse_args(), defaultdict(list)
    for training, target, tests, species in cases(options.seed):
        models = {
            "MBTR": krrjax.KernelRidgeCV(descriptor=krrjax.MBTR(species=species)),
            "orbital": krrjax.OrbitalModel(target, species=species),
        }
        for kind in options.models:
            model = models[kind].fit(training, training.properties[target])
            for name, test, alike in tests:
                table = model.predict_table(test).assign(truth=test.properties[target])
                tables[name, kind, f"{len(training):,}", alike].append(table)
    rows = [
        [*key[:3], *scored(pd.concat(it, ignore_index=True), key[3])] for key, it in tables.items()
    ]
    header = (
        "Test",
        "Model",
        "Labels",
        "Predicted",
        "Flagged",
        "Covered, of ok",
        "Covered, of all",
    )
    publish(OUTPUT / "shifts.md", markdown((*header, "Met"), rows))
    sys.exit(any(row[-1] == "NO" for row in rows))


if __name__ == "__main__":
    main()
