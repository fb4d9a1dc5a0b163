"""The parity plot, and the way to save any figure."""

from collections.abc import Mapping

import numpy as np
from matplotlib.figure import Figure

from krrjax.support.figures import COLOURS, panels, save_figure, with_unit

__all__ = ["parity_plot", "save_figure"]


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
