"""The ready model on molecules that it has never seen: alone, as a prior, and choosing labels.

    python -m benchmarks ready --only alone adapted

Finished parts are kept in benchmarks/output/ready/, so a run resumes. It needs KRRJAX_DATA.
"""

import argparse
import warnings
from collections.abc import Iterator
from functools import cache
from typing import Any

import numpy as np
import pandas as pd

import krrjax
from benchmarks.harness import OUTPUT, data_file, markdown, publish
from benchmarks.orbital.sets import energies, from_smiles, split, usable, with_energies
from benchmarks.ready import sets
from krrjax.molecules.container import Molecules
from krrjax.molecules.elements import SYMBOLS
from krrjax.molecules.embedding import RELAXED

DRAWS, CYANO, CANDIDATES = 5, 200, 200
TITLES = {"hopv": "HOPV15", "oe62": "OE62 part", "pbe": "QM9, PBE", "cyano": "Cyano aromatics"}
ready = cache(krrjax.ready_model)


def unseen(molecules: Molecules) -> Molecules:
    return molecules[~ready().fitted_.has_seen(molecules)]


@cache
def cyano() -> Molecules:
    """A random part, since relaxing all 926 takes minutes."""
    table = pd.read_csv(data_file("fusenes/cyano.csv")).sample(CYANO, random_state=0)
    return usable(
        from_smiles(table["smiles"].to_numpy(), *(-table[["ip_eV", "ea_eV"]].to_numpy().T)), RELAXED
    )


@cache
def pool_and_test(name: str) -> tuple[Molecules, Molecules]:
    """The molecules that labels are drawn from, and a fixed test set that the prior never saw."""
    if name == "pbe":
        given = krrjax.read(data_file("qm9-pbe/qm9_pbe_1k.extxyz.gz"))
        given = with_energies(given, given.properties["homo_eV"], np.full(len(given), np.nan))
        pool, test = unseen(given)[200:], unseen(given)[:200]
    elif name == "cyano":
        pool, test = cyano()[75:], cyano()[:75]
    else:
        pool, test = split(name, {"hopv": 200, "oe62": 1900}[name], 0)
    return pool, unseen(test)


def drawn(name: str, size: int, seed: int, among: int | None = None) -> np.ndarray:
    return np.random.default_rng(seed).permutation(len(pool_and_test(name)[0][:among]))[:size]


def error(name: str, rows: np.ndarray, orbital: str = "homo", *, prior: bool = True) -> float:
    pool, test = pool_and_test(name)
    species = np.union1d(pool.numbers, test.numbers).tolist()
    model = krrjax.OrbitalModel(orbital, species=species, prior=ready() if prior else None)
    found = model.fit(pool[rows], pool[rows].properties[orbital]).assess(test, None, strict=True)
    return float(abs(found.values - test.properties[orbital]).mean())


def alone() -> str:
    def row(title: str, errors: np.ndarray, ok: np.ndarray, halves: np.ndarray) -> list[str]:
        covered = (abs(errors) <= halves)[ok].mean(axis=0)
        maes = [f"{it:.3f}" for it in abs(errors).mean(axis=0)]
        return [
            title,
            str(len(errors)),
            *maes,
            f"{ok.mean():.0%}",
            " / ".join(f"{it:.0%}" for it in covered),
        ]

    rows = []
    for title, molecules, shifted in [
        (
            "The project's B3LYP set: new ring systems, supplied geometries",
            sets.own()["test"],
            False,
        ),
        ("PubChemQC from SMILES", unseen(sets.pubchem("test")), True),
        ("Cyano aromatics from SMILES", unseen(cyano()), True),
    ]:
        found = ready().assess(molecules)
        errors, kept = energies(molecules) - found.values, np.isfinite(found.values[:, 0])
        if shifted:
            # PubChemQC's offset comes from other molecules of it.
            others = sets.pubchem("calibration") if title.startswith("Pub") else molecules
            offsets = np.nanmedian(energies(others) - ready().assess(others).values, axis=0)[:2]
            errors -= [*offsets, offsets[1] - offsets[0]]
            title += f", shifted by {offsets[0]:+.2f} / {offsets[1]:+.2f}"
        columns = (errors, found.statuses() == "ok", found.high - found.values)
        parts = _parts(molecules, by_element=not shifted) if not title.startswith("Cy") else ()
        for name, chosen in [(title, kept), *parts]:
            rows.append(row(name, *(it[chosen & kept] for it in columns)))
    return markdown(["No labels", "Molecules", "HOMO", "LUMO", "Gap", "ok", "Covered, of ok"], rows)


def _parts(molecules: Molecules, *, by_element: bool) -> Iterator[tuple[str, np.ndarray]]:
    if not by_element:
        for least, most in ((1, 35), (36, 50), (51, 200)):
            yield (
                f"– {least} to {most} atoms",
                (least <= molecules.sizes) & (molecules.sizes <= most),
            )
        return
    for charge in np.unique(molecules.charges):
        yield f"– charge {charge:+.0f}".replace("+0", "0"), molecules.charges == charge
    for number in np.setdiff1d(molecules.numbers, [1, 6]):
        has = np.bincount(molecules.owners(), molecules.numbers == number) > 0
        yield f"– with {SYMBOLS[number]}", has


def adapted() -> str:
    rows = []
    for name, size in [("hopv", 20), ("hopv", 100), ("oe62", 100), ("pbe", 50)]:
        cells = ["–"] * 2
        for at, orbital in enumerate(["homo", "lumo"][: 1 + (name != "pbe")]):
            errors = [error(name, drawn(name, size, seed), orbital) for seed in range(DRAWS)]
            cells[at] = f"{np.mean(errors):.3f} ± {np.std(errors, ddof=1):.3f}"
        rows.append([TITLES[name], size, *cells])
    return markdown(["With the prior", "Labels", "HOMO", "LUMO"], rows)


def against_scratch() -> str:
    rows = []
    for name, size in [
        ("pbe", 20),
        ("pbe", 100),
        ("pbe", 750),
        ("oe62", 20),
        ("oe62", 300),
        ("oe62", 1900),
    ]:
        errors = [error(name, drawn(name, size, 0), prior=it) for it in (False, True)]
        rows.append([TITLES[name], f"{size:,}", *(f"{it:.4f}" for it in errors)])
    return markdown(["HOMO", "Labels", "From scratch", "With the prior"], rows)


def suggested() -> str:
    rows, gains = [], []
    for name, title in TITLES.items():
        picks = krrjax.suggest(ready().only(0), pool_and_test(name)[0][:CANDIDATES], 20)
        chosen = error(name, picks)
        random = [error(name, drawn(name, 20, seed, CANDIDATES)) for seed in range(DRAWS)]
        gains.append(1 - chosen / np.mean(random))
        spread = f"{np.mean(random):.3f} ± {np.std(random, ddof=1):.3f}"
        rows.append([title, spread, f"{chosen:.3f}", f"{gains[-1]:.0%}"])
    rows.append(["Mean", "", "", f"{np.mean(gains):.0%}"])
    return markdown(["HOMO, 20 labels", "Random", "Suggested", "Gain"], rows)


def main() -> None:
    parts: dict[str, Any] = {it.__name__: it for it in (alone, adapted, against_scratch, suggested)}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--only", nargs="+", choices=parts, default=list(parts))
    warnings.simplefilter("ignore", UserWarning)
    for name in parser.parse_args().only:
        if (path := OUTPUT / "ready" / f"{name}.md").exists():
            print(path.read_text("utf-8"))
        else:
            publish(path, parts[name]())


if __name__ == "__main__":
    main()
