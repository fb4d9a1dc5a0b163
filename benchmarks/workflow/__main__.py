"""What embedding costs, a prediction's memory, the quality of intervals, and learned weights.

Run `python -m benchmarks workflow geometry memory intervals weights`, or any of the four.
"""

import argparse
import sys
import time
from dataclasses import replace
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

import krrjax
from benchmarks.harness import command, qm9_split, write_frames
from krrjax.molecules.embedding import embed_smiles, reembed

MEMORY_TRAINING_SIZE = 150
MEMORY_LIMIT = 1.5
DISTINCT_FRAMES = 5000


def tuned_models() -> dict[str, Any]:
    return {
        "MBTR": krrjax.KernelRidgeCV(descriptor=krrjax.MBTR()),
        "Coulomb matrix": krrjax.KernelRidgeCV(descriptor=krrjax.CoulombMatrix()),
    }


def geometry(train: int, test: int) -> None:
    """The HOMO error of each route, all on the molecules that can take every route."""
    sample = krrjax.datasets.qm9_sample()
    if train + test > len(sample):
        raise SystemExit(f"The sample has {len(sample):,} molecules for --train and --test.")
    dft = sample[np.r_[:train, len(sample) - test : len(sample)]]
    embedded, faults = reembed(dft)
    from_smiles, unreadable = embed_smiles(dft.smiles[train:].tolist())
    training = np.delete(np.arange(train), [row for row in faults if row < train])
    lost = {row - train for row in faults if row >= train} | unreadable.keys()
    held_out = np.delete(np.arange(test), list(lost))
    print(
        f"Embedded {len(training):,} of {train:,} to train, {len(held_out):,} of {test:,} to test"
    )
    homo = dft.properties["homo"]
    tests = {"DFT": dft[train:], "embedded": embedded[train:], "SMILES": from_smiles}
    routes = {"DFT": (dft, ["DFT", "SMILES"]), "embedded": (embedded, ["embedded", "SMILES"])}
    for name, model in tuned_models().items():
        for trained_on, (molecules, tested_on) in routes.items():
            model.fit(molecules[training], homo[training])
            for kind in tested_on:
                # Relabelling the geometry gets a mix past the model, which would not allow it.
                queries = replace(tests[kind][held_out], geometry=molecules.geometry)
                errors = np.abs(model.assess(queries, None).values - homo[train:][held_out])
                mix = "" if tests[kind].geometry == molecules.geometry else " (not allowed)"
                print(
                    f"{name}, trained on {trained_on}, tested on {kind}{mix}: MAE "
                    f"{np.nanmean(errors):.3f} eV, {np.isnan(errors).sum()} refused",
                    flush=True,
                )


def memory(frames: list[int]) -> None:
    """The peak resident memory of the whole command, each size in a process of its own."""
    peaks = []
    with TemporaryDirectory() as name:
        data, model, table = (Path(name) / file for file in ("set.xyz", "m.krr", "out.csv"))
        write_frames(data, MEMORY_TRAINING_SIZE)
        _peak_bytes("train", data, "--target", "homo", "--model", "coulomb", "-o", model)
        for count in frames:
            _write_copies(data, count)
            start = time.perf_counter()
            peaks.append(_peak_bytes("predict", model, data, "-o", table))
            seconds = time.perf_counter() - start
            with table.open() as rows:
                predicted = sum(row.endswith(",ok\n") for row in rows)
            print(
                f"{count:,} molecules, {predicted:,} predicted: {peaks[-1] / 2**20:.0f} MiB, "
                f"{seconds:.0f} s with compilation",
                flush=True,
            )
    print(f"Ratio of the peaks: {peaks[-1] / peaks[0]:.2f}")
    if peaks[-1] > MEMORY_LIMIT * peaks[0]:
        raise SystemExit(f"That is over the limit of {MEMORY_LIMIT}.")


def _write_copies(path: Path, frames: int) -> None:
    """Copying text is much quicker than formatting a million frames."""
    write_frames(path, DISTINCT_FRAMES)
    text = path.read_bytes()
    write_frames(path, frames % DISTINCT_FRAMES)
    with path.open("ab") as stream:
        stream.writelines([text] * (frames // DISTINCT_FRAMES))


def _peak_bytes(*arguments: object) -> float:
    return command([Path(sys.executable).with_name("krrjax"), *arguments], Path.cwd())[1] * 2**30


def intervals(train: int, test: int) -> None:
    """Coverage should be 88 to 92%, and the widest fifth 1.5 times as wrong as the narrowest."""
    training, held_out = qm9_split(train, test)
    for name, model in tuned_models().items():
        found = model.fit(training, training.properties["homo"]).assess(held_out, 0.9)
        rows = np.delete(np.arange(test), list(found.faults))
        errors = np.abs(found.values - held_out.properties["homo"])[rows]
        reach = (found.high - found.values)[rows]
        narrowest, *_, widest = (part.mean() for part in np.array_split(errors[reach.argsort()], 5))
        print(
            f"{name}, {len(rows):,} of {test:,} molecules: MAE {errors.mean():.3f} eV, coverage "
            f"{(errors <= reach).mean():.1%}, widest fifth {widest:.3f} eV, narrowest "
            f"{narrowest:.3f} eV, ratio {widest / narrowest:.2f}",
            flush=True,
        )


def weights() -> None:
    """What `learn_weights` gains, on the last 2,000 molecules of the packaged sample."""
    sample = krrjax.datasets.qm9_sample()
    homo = sample.properties["homo"]
    for size, learn in product((1000, 4000), (False, True)):
        model = krrjax.KernelRidgeCV(learn_weights=learn).fit(sample[:size], homo[:size])
        error = np.abs(model.assess(sample[-2000:], None).values - homo[-2000:]).mean()
        print(f"{size:,} molecules, learn_weights={learn}: MAE {error:.3f} eV", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="+", choices=["geometry", "memory", "intervals", "weights"])
    parser.add_argument("--train", type=int, default=5000)
    parser.add_argument("--test", type=int, help="1,000 for geometry and 10,000 for intervals")
    parser.add_argument("--frames", type=int, nargs=2, default=[100_000, 1_000_000])
    options = parser.parse_args()
    if "memory" in options.parts:
        memory(options.frames)
    if "geometry" in options.parts:
        geometry(options.train, options.test or 1000)
    if "intervals" in options.parts:
        intervals(options.train, options.test or 10_000)
    if "weights" in options.parts:
        weights()


if __name__ == "__main__":
    main()
