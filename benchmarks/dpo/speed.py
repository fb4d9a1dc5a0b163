"""DPO descriptors against RDKit's parser, a fit against Sympy, and the error on COMPAS-1D.

Run `python -m benchmarks dpo.speed` with `KRRJAX_DATA` set to a folder that holds
`dpo/total_dataset.csv` and `compas/compas-1D_cam-b3lyp_aug-cc-pvdz.csv`. Needs the extra `bench`.
"""

import argparse
import os
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import sympy
from rdkit import Chem
from sklearn.linear_model import LinearRegression

import dpo
from benchmarks.harness import OUTPUT
from dpo.datasets import polyaromatics, stratified_split
from dpo.descriptor import DECAYS, SYMBOLS
from dpo.fitting import Fitter, Optimiser

CHUNK = 100
REPEATS = 7


def timed(work: Callable[[], Any]) -> tuple[float, Any]:
    start = time.perf_counter()
    result = work()
    return time.perf_counter() - start, result


def descriptor_speed(smiles: list[str]) -> Iterator[str]:
    """Each time includes parsing. The three take turns, so a busy spell slows them alike."""
    jobs: dict[str, Callable[[str], Any]] = {
        "RDKit MolFromSmiles": Chem.MolFromSmiles,
        "truncated": partial(dpo.polynomial, truncated=True),
        "full": partial(dpo.polynomial, truncated=False),
    }
    seconds = dict.fromkeys(jobs, 0.0)
    for start in range(0, len(smiles), CHUNK):
        for name, job in jobs.items():
            seconds[name] += timed(partial(list, map(job, smiles[start : start + CHUNK])))[0]
    for name, total in seconds.items():
        ratio = total / seconds["RDKit MolFromSmiles"]
        each = total / len(smiles) * 1e3
        yield f"{name}: {len(smiles):,} molecules, {each:.2f} ms each, {ratio:.2f} × RDKit"


def sympy_fit(expressions: list[Any], gap: np.ndarray, rate: float) -> tuple[np.ndarray, int]:
    """The paper's nine steps, at Sympy's best: one compiled function, and a warm cache."""
    symbols = sympy.symbols(SYMBOLS)
    rows = [[term, *(term.diff(symbol) for symbol in symbols)] for term in expressions]
    evaluate = sympy.lambdify(symbols, rows, modules="math", docstring_limit=0)
    parameters, previous = np.zeros(len(symbols)), np.inf
    for step in range(151):
        table = np.array(evaluate(*parameters.tolist()), dtype=float)
        line = LinearRegression().fit(table[:, :1], gap)
        errors = line.predict(table[:, :1]) - gap
        loss = np.mean(errors**2)
        if abs(previous - loss) < 1e-5:
            return parameters, step
        parameters = parameters - rate * 2 * line.coef_[0] * errors @ table[:, 1:] / len(gap)
        previous = loss
    raise RuntimeError("The Sympy baseline did not converge.")


def fit_speed() -> Iterator[str]:
    """Both sides start from parsed polynomials, so ours includes making its arrays."""
    data = polyaromatics()
    train, _ = stratified_split(data.gap, 132, seed=0)
    polynomials, gap = [dpo.polynomial(smiles) for smiles in data.smiles[train]], data.gap[train]
    expressions = [sympy.sympify(str(polynomial)) for polynomial in polynomials]
    descent = Optimiser("gradient-descent", 0.5)
    jobs: dict[str, Callable[[], Any]] = {
        "Sympy, rate 0.5": partial(sympy_fit, expressions, gap, 0.5),
        "gradient descent, rate 0.5": lambda: Fitter(polynomials, gap, descent).fit(),
        "L-BFGS": lambda: Fitter(polynomials, gap, Optimiser(), DECAYS).fit(),
    }
    first = {name: timed(job) for name, job in jobs.items()}
    (theirs, steps), ours = first["Sympy, rate 0.5"][1], first["gradient descent, rate 0.5"][1]
    difference = np.abs(theirs - [ours.parameters[symbol] for symbol in SYMBOLS]).max()
    yield f"Steps: Sympy {steps}, ours {ours.steps}. Parameters differ by {difference:.1e}."
    warm = np.min([[timed(job)[0] for job in jobs.values()] for _ in range(REPEATS)], axis=0)
    for name, seconds in zip(jobs, warm, strict=True):
        yield (
            f"{name}: first call {first[name][0]:.2f} s, warm {seconds * 1e3:.1f} ms "
            f"(best of {REPEATS}), 1/{warm[0] / seconds:.0f} of Sympy"
        )


def compas_error(table: pd.DataFrame) -> Iterator[str]:
    for name in ("truncated", "full"):
        model = dpo.DPO(truncated=name == "truncated").fit(table["smiles"], table["GAP_eV"])
        yield f"COMPAS-1D gap, {name}: five-fold held-out MAE {model.held_out_mae_[0]:.3f} eV"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--output", type=Path, default=OUTPUT)
    folder = parser.parse_args().output
    if not os.environ.get("KRRJAX_DATA"):
        parser.error("set KRRJAX_DATA to the folder that holds compas/ and dpo/")
    folder.mkdir(parents=True, exist_ok=True)
    data = Path(os.environ["KRRJAX_DATA"])
    compas = pd.read_csv(data / "compas" / "compas-1D_cam-b3lyp_aug-cc-pvdz.csv")
    compas = compas[compas["n_rings"] > 1]
    lines = [*fit_speed(), *descriptor_speed(compas["smiles"].tolist()), *compas_error(compas)]
    print(*lines, sep="\n")
    (folder / "dpo-speed.txt").write_text("\n".join(lines) + "\n", encoding="utf-8")


if __name__ == "__main__":
    main()
