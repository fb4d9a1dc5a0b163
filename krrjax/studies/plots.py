"""Plots, drawn without pyplot so that they need no screen and change no global setting."""

from collections.abc import Mapping

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from krrjax.files import PathLike, replacing

# Okabe and Ito's palette, which readers with colour blindness can tell apart.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")


def panels(count: int, rows: int = 1) -> tuple[Figure, list[Axes]]:
    """A figure with `rows` rows of `count` panels."""
    figure = Figure(figsize=(4.2 * count, 4.0 * rows), layout="constrained")
    return figure, list(figure.subplots(rows, count, squeeze=False).flat)


def save_figure(figure: Figure, path: PathLike) -> None:
    """Write atomically, in the format that the suffix names."""
    with replacing(path) as scratch:
        figure.savefig(scratch, dpi=130, format=scratch.suffix[1:] or "png")


def with_unit(text: str, unit: str | None) -> str:
    """An axis label. Dollar signs in users' text stay text, and start no formula."""
    return (f"{text} ({unit})" if unit else text).replace("$", r"\$")


def parity_plot(
    results: Mapping[str, tuple[np.ndarray, np.ndarray]], unit: str | None = "eV"
) -> Figure:
    """One panel for each title in `results`, whose values are (reference, predicted)."""
    figure, axes = panels(len(results))
    for index, (title, (reference, predicted)) in enumerate(results.items()):
        panel = axes[index]
        ends = [min(reference.min(), predicted.min()), max(reference.max(), predicted.max())]
        panel.plot(ends, ends, color="0.4", linewidth=0.8)
        colour = COLOURS[index % len(COLOURS)]
        panel.scatter(reference, predicted, s=10, alpha=0.5, linewidths=0, color=colour)
        error = f"MAE {np.abs(predicted - reference).mean():.3g} {unit or ''}"
        panel.text(0.04, 0.96, with_unit(error, None), transform=panel.transAxes, va="top")
        panel.set(
            title=with_unit(title, None),
            xlabel=with_unit("Reference", unit),
            ylabel=with_unit("Predicted", unit),
            aspect="equal",
        )
    return figure
