"""The study of Nguyen et al., repeated: splits, Table 1, learning rates and training sizes.

Run `python -m benchmarks dpo.study`. It prints Markdown tables and writes them with the plots.
"""

import argparse
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from scipy.optimize import least_squares

import dpo
from benchmarks.harness import OUTPUT, markdown
from dpo.datasets import ZERO_SYMBOLS, Polyaromatics, polyaromatics, stratified_split
from dpo.descriptor import DECAYS, SYMBOLS
from dpo.fitting import Fit, Fitter, Optimiser
from krrjax.studies.plots import COLOURS, panels, parity_plot, save_figure

REPEATS = 20
SIZES = (13, 26, 40, 53, 66, 79, 106, 132)
RATES = (0.01, 0.05, 0.1, 0.5, 1.0, 1.25, 1.5)
PROPERTIES = ("Gap", "EA", "IP")
DESCRIPTORS = ("truncated", "full")
TABLE_1 = {
    "truncated": (0.07, -0.13, 0.36, 0.28, 0.41, 0.16, 4.99, -0.76),
    "full": (0.08, -0.12, 0.32, 0.30, 0.40, 0.16, 4.99, -0.77),
}


class Study:
    """Every L-BFGS fit of the study: `fits[descriptor][size][repeat]`, on the published table."""

    def __init__(self, data: Polyaromatics) -> None:
        self.energies = data.energies
        self.polynomials = {
            "truncated": [dpo.polynomial(smiles, truncated=True) for smiles in data.smiles],
            "full": [dpo.polynomial(smiles, truncated=False) for smiles in data.smiles],
            "hand-written": [dpo.parse(text).substitute(ZERO_SYMBOLS) for text in data.polynomials],
        }
        # Smaller training sets come from within the 132, so each repeat keeps its 116 for testing.
        masks = np.zeros((len(SIZES), REPEATS, len(data.gap)), dtype=bool)
        for seed in range(REPEATS):
            train, _ = stratified_split(data.gap, SIZES[-1], seed)
            for index, size in enumerate(SIZES):
                masks[index, seed, train[stratified_split(data.gap[train], size, seed)[0]]] = True
        self.training = masks[-1]
        self.fits: dict[str, dict[int, list[Fit]]] = {}
        for name in self.polynomials:
            fits = self.fitter(name, Optimiser()).fit_many(masks.reshape(-1, len(data.gap)))
            self.fits[name] = {n: fits[i * REPEATS :][:REPEATS] for i, n in enumerate(SIZES)}

    def fitter(self, name: str, optimiser: Optimiser) -> Fitter:
        return Fitter(self.polynomials[name], self.energies, optimiser, DECAYS)

    def descents(self, name: str, rate: float) -> list[Fit]:
        """The paper's gradient descent on each of the full-size splits."""
        return self.fitter(name, Optimiser("gradient-descent", rate)).fit_many(self.training)

    def rmsd(self, name: str, size: int) -> np.ndarray:
        """Test RMSD in eV, of shape (repeats, properties)."""
        errors = np.array([fit.predictions - self.energies for fit in self.fits[name][size]])
        return np.sqrt(np.mean(errors**2, axis=1, where=~self.training[:, :, None]))

    def parameters(self, name: str, size: int) -> np.ndarray:
        """The six parameters and the gap's line, of shape (repeats, 8)."""
        return np.array(
            [
                [*(fit.parameters[symbol] for symbol in SYMBOLS), fit.intercepts[0], fit.slopes[0]]
                for fit in self.fits[name][size]
            ]
        )

    def excess_over_optimum(self, name: str) -> float:
        """The most by which a split's loss exceeds the best of five SciPy fits, as a share."""
        problem = self.fitter(name, Optimiser()).problem
        count = len(self.energies)
        coefficients, exponents = problem.coefficients[:count], problem.exponents[:, :6]

        def residuals(unknowns: np.ndarray, train: np.ndarray) -> np.ndarray:
            x = coefficients[train] @ (unknowns[:6] ** exponents).prod(axis=1)
            return unknowns[6] + unknowns[7] * x - self.energies[train, 0]

        starts = np.random.default_rng(0).normal([0] * 6 + [5, -1], 0.3, (5, 8))
        excesses = []
        for fit, train in zip(self.fits[name][SIZES[-1]], self.training, strict=True):
            solutions = [least_squares(residuals, start, args=(train,)) for start in starts]
            excesses.append(fit.losses[-1] / min(np.mean(s.fun**2) for s in solutions) - 1)
        return max(excesses)

    def small_set_errors(self, decays: Sequence[str], seeds: range) -> list[str]:
        """Mean and worst gap RMSD from 26 molecules, with or without the safeguard on decays."""
        fitter = Fitter(self.polynomials["truncated"], self.energies, Optimiser(), decays)
        gap, rmsd = self.energies[:, 0], []
        for seed in seeds:
            train, test = stratified_split(gap, SIZES[-1], seed)
            chosen = train[stratified_split(gap[train], 26, seed)[0]]
            predicted = fitter.fit(np.isin(np.arange(len(gap)), chosen)).predictions[:, 0]
            rmsd.append(np.sqrt(np.mean((predicted - gap)[test] ** 2)))
        return [f"{np.mean(rmsd):.3f}", f"{max(rmsd):.3f}"]


def spreads(values: np.ndarray) -> list[str]:
    return [f"{column.mean():.3f} ± {column.std(ddof=1):.3f}" for column in values.T]


def report(study: Study, descents: dict[str, dict[float, list[Fit]]]) -> str:
    full_size = SIZES[-1]
    pairs = zip(study.polynomials["full"], study.polynomials["hand-written"], strict=True)
    differing = [row for row, (ours, theirs) in enumerate(pairs, 1) if ours != theirs]
    parameters: list[list[object]] = []
    for name in study.polynomials:
        means = study.parameters(name, full_size).mean(axis=0)
        parameters.append([name, *(f"{mean:.3f}" for mean in means)])
        if name in TABLE_1:
            parameters.append([f"{name}, paper", *TABLE_1[name]])
    sections = {
        "Rows whose full polynomial differs from the published one": str(differing),
        "Test RMSD (eV)": markdown(
            ["Descriptor", *PROPERTIES],
            ([name, *spreads(study.rmsd(name, full_size))] for name in study.polynomials),
        ),
        "Table 1": markdown(["Descriptor", *SYMBOLS, "w0", "w"], parameters),
        "Largest relative excess of the L-BFGS loss over SciPy's least squares": markdown(
            DESCRIPTORS, [[f"{study.excess_over_optimum(name):.1e}" for name in DESCRIPTORS]]
        ),
        "Gradient descent: splits that converge, and their median steps": markdown(
            ["Rate", *map(str, RATES)],
            ([name, *map(convergence, descents[name].values())] for name in DESCRIPTORS),
        ),
        "Test RMSD (eV) by training size, and L-BFGS fits that converge": markdown(
            ["Descriptor", "Size", *PROPERTIES, "Converged, median steps", "A decay held at 0"],
            (
                [
                    name,
                    size,
                    *spreads(study.rmsd(name, size)),
                    convergence(fits),
                    sum(bool(fit.held) for fit in fits),
                ]
                for name in DESCRIPTORS
                for size, fits in study.fits[name].items()
            ),
        ),
        "Truncated gap RMSD (eV) from 26 molecules, by safeguard on decays": markdown(
            ["Splits", "Mean with", "Worst with", "Mean without", "Worst without"],
            (
                [title, *study.small_set_errors(DECAYS, seeds), *study.small_set_errors((), seeds)]
                for title, seeds in (("these 20", range(REPEATS)), ("400 more", range(1000, 1400)))
            ),
        ),
    }
    return "\n".join(f"## {title}\n\n{body}\n" for title, body in sections.items())


def convergence(fits: list[Fit]) -> str:
    steps = [fit.steps for fit in fits if fit.converged]
    return f"{len(steps)}, {np.median(steps):g}" if steps else "0"


def plot_convergence(descents: dict[str, dict[float, list[Fit]]]) -> Figure:
    figure, axes = panels(len(DESCRIPTORS))
    for panel, name in zip(axes, DESCRIPTORS, strict=True):
        # The highest rates oscillate, and would hide the others if drawn last.
        for colour, rate in zip(COLOURS[::-1], RATES[::-1], strict=True):
            rmsd = np.sqrt(descents[name][rate][0].losses)
            panel.plot(rmsd, color=colour, label=str(rate), linewidth=0.7 if rate > 1 else 1.6)
        panel.set(title=f"{name.capitalize()}, first split", xlabel="Step")
    axes[0].set_ylabel("Training RMSD of the gap (eV)")
    figure.legend(*axes[0].get_legend_handles_labels(), loc="outside right center", title="Rate")
    return figure


def plot_correlations(study: Study) -> Figure:
    figure, axes = panels(len(PROPERTIES), rows=len(DESCRIPTORS))
    train = study.training[0]
    for index, panel in enumerate(axes):
        row, column = divmod(index, len(PROPERTIES))
        fit = study.fits[DESCRIPTORS[row]][SIZES[-1]][0]
        x, y = fit.values[train], study.energies[train, column]
        ends = np.array([x.min(), x.max()])
        panel.plot(ends, fit.intercepts[column] + fit.slopes[column] * ends, color="0.4")
        panel.scatter(x, y, s=12, alpha=0.7, linewidths=0, color=COLOURS[column])
        panel.set(
            title=f"Training set, R² = {np.corrcoef(x, y)[0, 1] ** 2:.3f}",
            xlabel=f"{DESCRIPTORS[row].capitalize()} DPO",
            ylabel=f"{PROPERTIES[column]} (eV)",
        )
    return figure


def plot_parity(study: Study, name: str) -> Figure:
    test = ~study.training[0]
    predicted = study.fits[name][SIZES[-1]][0].predictions
    return parity_plot(
        {
            f"{title}, {name} DPO": (study.energies[test, column], predicted[test, column])
            for column, title in enumerate(PROPERTIES)
        }
    )


def plot_errors(study: Study) -> Figure:
    figure, axes = panels(len(PROPERTIES))
    for index, name in enumerate(DESCRIPTORS):
        rmsd = np.array([study.rmsd(name, size) for size in SIZES])
        for column, panel in enumerate(axes):
            mean, spread = rmsd[..., column].mean(axis=1), rmsd[..., column].std(axis=1, ddof=1)
            sizes = np.array(SIZES) + 1.5 * index  # side by side, so that both bars show
            panel.errorbar(sizes, mean, spread, fmt="o-", color=COLOURS[index], label=name, ms=4)
            panel.set(title=PROPERTIES[column], xlabel="Training molecules")
    axes[0].set_ylabel("Test RMSD (eV), mean ± standard deviation")
    axes[0].legend()
    return figure


def plot_parameters(study: Study) -> Figure:
    figure, axes = panels(len(DESCRIPTORS))
    for panel, name in zip(axes, DESCRIPTORS, strict=True):
        means = np.array([study.parameters(name, size).mean(axis=0) for size in SIZES])
        for column, symbol in enumerate(SYMBOLS):
            panel.plot(SIZES, means[:, column], "o-", color=COLOURS[column], label=symbol, ms=4)
            panel.plot(SIZES[-1] + 8, TABLE_1[name][column], "*", color=COLOURS[column], ms=9)
        panel.set(title=f"{name.capitalize()} (stars: the paper)", xlabel="Training molecules")
    axes[0].set_ylabel("Mean parameter")
    figure.legend(*axes[0].get_legend_handles_labels(), loc="outside right center")
    return figure


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--output", type=Path, default=OUTPUT)
    folder = parser.parse_args().output
    folder.mkdir(parents=True, exist_ok=True)
    study = Study(polyaromatics())
    descents = {name: {rate: study.descents(name, rate) for rate in RATES} for name in DESCRIPTORS}
    text = report(study, descents)
    print(text)
    (folder / "dpo-study.md").write_text(text, encoding="utf-8")
    figures = {
        "convergence": plot_convergence(descents),
        "correlations": plot_correlations(study),
        "errors": plot_errors(study),
        "parameters": plot_parameters(study),
        **{f"parity-{name}": plot_parity(study, name) for name in DESCRIPTORS},
    }
    for name, figure in figures.items():
        save_figure(figure, folder / f"dpo-{name}.png")


if __name__ == "__main__":
    main()
