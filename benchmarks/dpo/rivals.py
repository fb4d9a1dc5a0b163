"""DPO beside the orbital model and the ready model, on the gaps of three sets of aromatics.

It needs KRRJAX_DATA. Every timed call starts from SMILES, and runs xTB anew.
"""

import argparse
import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

import dpo
import krrjax
from benchmarks.harness import OUTPUT, data_file, empty_cache, hardware, markdown, publish, timed
from dpo.datasets import polyaromatics, stratified_split

TRAINING, TEST = 132, 116
# SMILES, and gaps in eV.
Labelled = tuple[np.ndarray, np.ndarray]


def sets() -> Iterator[tuple[str, Labelled, Labelled]]:
    """Each set's title, its training part and its test part."""
    data = polyaromatics()
    training, test = (
        (data.smiles[it], data.gap[it]) for it in stratified_split(data.gap, TRAINING, 0)
    )
    yield "The paper's 248", training, test
    for title, file in {
        "Cyano aromatics": "fusenes/cyano.csv",
        "COMPAS-1D": "compas/compas-1D_cam-b3lyp_aug-cc-pvdz.csv",
    }.items():
        table = pd.read_csv(data_file(file)).rename(columns=str.casefold)
        table = table.sample(TRAINING + TEST, random_state=1)
        smiles, gaps = table["smiles"].to_numpy(str), table["gap_ev"].to_numpy()
        yield title, (smiles[:TRAINING], gaps[:TRAINING]), (smiles[TRAINING:], gaps[TRAINING:])


def tested(model: Any, training: Labelled, test: Labelled, *, shift: bool) -> list[str]:
    """The RMSD, and the milliseconds for each molecule once the training set has compiled it.

    With `shift`, predictions move by the median error of the training set.
    """
    offset = shift * np.median(training[1] - np.ravel(model.predict(training[0].tolist())))
    times, found = timed(lambda: model.predict(test[0].tolist()), warm_runs=0)
    errors = np.ravel(found) + offset - test[1]
    return [f"{np.sqrt(np.mean(errors**2)):.3f}", f"{1000 * times['first'] / len(errors):.3g}"]


def trained(model: Any, training: Labelled, test: Labelled) -> list[str]:
    try:
        times, _ = timed(lambda: model.fit(training[0].tolist(), training[1]), warm_runs=0)
    except dpo.DomainError:
        return ["refused", "", ""]
    return [*tested(model, training, test, shift=False), f"{times['first']:.2g}"]


def rows(training: Labelled, test: Labelled) -> Iterator[list[str]]:
    """The ready model is left out of a set that it was trained on."""
    ready = krrjax.ready_model().only(2)
    unseen = ~ready.fitted_.has_seen(krrjax.read(pd.DataFrame({"smiles": test[0]})))
    if comparable := unseen.mean() > 0.5:
        test = test[0][unseen], test[1][unseen]
    count = str(len(test[0]))
    yield [count, "DPO, truncated", *trained(dpo.DPO(), training, test)]
    with empty_cache():
        yield [count, "Orbital model", *trained(krrjax.OrbitalModel("gap"), training, test)]
    if comparable:
        with empty_cache():
            yield [count, "Ready model", *tested(ready, training, test, shift=True), ""]


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    warnings.simplefilter("ignore", UserWarning)
    found = [[title, *row] for title, training, test in sets() for row in rows(training, test)]
    header = ["Set", "Tested", "Model", "Gap RMSD (eV)", "Prediction (ms)", "Fit (s)"]
    publish(OUTPUT / "dpo-rivals.md", f"{markdown(header, found)}\n\n{hardware()}")


if __name__ == "__main__":
    main()
