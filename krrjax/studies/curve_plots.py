"""Plots of learning curves, and of a search's errors."""

from collections.abc import Mapping, Sequence
from itertools import cycle
from typing import Any

import numpy as np
from matplotlib import ticker
from matplotlib.axes import Axes
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure

from krrjax.studies.curves import SCORES, Curve
from krrjax.studies.points import Search
from krrjax.support.figures import COLOURS, panels, with_unit

MARKERS = "os^Dv<>"


def curve_plot(
    curves: Mapping[str, Curve], unit: str | None = "eV", scores: Sequence[str] = tuple(SCORES)
) -> Figure:
    """A panel for each score against training size. Bars are standard deviations over repeats."""
    figure, axes = panels(len(scores))
    for panel, score in zip(axes, scores, strict=True):
        draw_curves(panel, curves, score, unit)
    handles, labels = axes[0].get_legend_handles_labels()
    figure.legend(handles, labels, loc="outside lower center", ncols=len(scores), frameon=False)
    return figure


def draw_curves(panel: Axes, curves: Mapping[str, Curve], score: str, unit: str | None) -> None:
    """One score of each curve that has points; errors on log-log axes."""
    styles = zip(cycle(COLOURS), cycle(MARKERS))
    for (name, curve), (colour, marker) in zip(curves.items(), styles, strict=False):
        if curve.sizes:
            means, deviations = np.array([curve.score(size, score) for size in curve.sizes]).T
            slope = "" if np.isnan(curve.slope) else f", MAE slope {curve.slope:.2f}"
            label = with_unit(name + slope, None)
            style: dict[str, Any] = {"color": colour, "marker": marker, "markersize": 5}
            panel.errorbar(curve.sizes, means, deviations, capsize=2, label=label, **style)
    sizes = sorted({size for curve in curves.values() for size in curve.sizes})
    ylabel = with_unit(f"Test {SCORES[score]}", None if score == "r2" else unit)
    panel.set(xscale="log", xlabel="Training molecules", ylabel=ylabel)
    ticks = sizes[:: -(-len(sizes) // 7) or 1]
    panel.set_xticks(ticks, [f"{size:,}" for size in ticks])
    if score != "r2":
        panel.set_yscale("log")
        _plain_ticks(panel.yaxis, *panel.get_ylim())
    panel.minorticks_off()
    panel.grid(color="0.9")


def search_plot(searches: Mapping[str, Search], unit: str | None = "eV") -> Figure:
    """A panel of cross-validated errors over σ and λ for each title. A star marks the least.

    `Search.of(model)` gives the search of a fitted model. Cells that failed are grey.
    """
    figure, axes = panels(len(searches))
    figure.set_figwidth(4.8 * len(searches))
    for panel, (title, search) in zip(axes, searches.items(), strict=True):
        rows, columns = np.argsort(search.sigmas), np.argsort(search.lams)
        errors = np.ma.masked_invalid(np.array(search.mae)[np.ix_(rows, columns)].T)
        panel.set(title=with_unit(title, None), facecolor="0.7")
        if not errors.count():
            panel.set(xticks=[], yticks=[], xlabel="Every λ of the search was too small")
            continue
        # Far from the best cell errors explode, and would leave one colour for all the rest.
        low = max(errors.min(), np.finfo(float).tiny)
        high = np.clip(errors.max(), 1.001 * low, 2 * low)
        norm = LogNorm(low, high)
        image = panel.imshow(errors, origin="lower", aspect="auto", cmap="viridis_r", norm=norm)
        row, column = np.unravel_index(errors.argmin(), errors.shape)
        panel.plot(column, row, "*", color="black", markersize=12)
        for axis, values in ((panel.xaxis, search.sigmas), (panel.yaxis, search.lams)):
            step = -(-len(values) // (6 if axis is panel.xaxis else 12))
            labels = [f"{float(f'{value:.2g}'):g}" for value in sorted(values)]
            axis.set_ticks(range(0, len(values), step), labels[::step])
        panel.set(xlabel="Kernel width σ (unit of the features)", ylabel="Ridge λ")
        extend = "max" if errors.max() > high else "neither"
        bar = figure.colorbar(image, label=with_unit("Cross-validated MAE", unit), extend=extend)
        _plain_ticks(bar.ax.yaxis, low, high)
        bar.minorticks_off()
    return figure


def _plain_ticks(axis: Any, low: float, high: float) -> None:
    """Decimal labels on a logarithmic axis, which may span much less than a decade."""
    if high > 4 * low:
        steps = (1, 1.5, 2, 3, 5, 7) if high < 30 * low else (1, 3)
        axis.set_major_locator(ticker.LogLocator(subs=steps))
    else:
        axis.set_major_locator(ticker.MaxNLocator(6, steps=[1, 2, 5, 10]))
    axis.set_major_formatter(ticker.StrMethodFormatter("{x:g}"))
