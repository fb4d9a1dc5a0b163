"""The plots of a comparison of data sets."""

from collections.abc import Mapping
from itertools import cycle

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from krrjax.molecules.elements import SYMBOLS
from krrjax.studies.curve_plots import MARKERS
from krrjax.studies.diversity import Comparison
from krrjax.support.figures import COLOURS, panels, with_unit

_BINS = 50


def composition_plot(comparison: Comparison, target: str = "Label") -> Figure:
    """Molecule sizes, elements and, where there are any, labels: the paper's Figures 2 and 3."""
    profiles, colours = comparison.profiles, _colours(comparison)
    labels = {name: one.labels for name, one in profiles.items() if one.labels is not None}
    figure, axes = panels(3 if labels else 2)
    sizes = {name: profile.sizes for name, profile in profiles.items()}
    largest = max(values.max() for values in sizes.values())
    step = -(-largest // (2 * _BINS))
    _histograms(axes[0], sizes, colours, np.arange(0.5, largest + step, step))
    axes[0].set(xlabel="Atoms in a molecule, with H", ylabel="Molecules (%)")

    numbers = sorted({number for profile in profiles.values() for number in profile.elements})
    width = 0.8 / len(profiles)
    for index, (name, profile) in enumerate(profiles.items()):
        places = np.arange(len(numbers)) - 0.4 + (index + 0.5) * width
        shares = [100 * profile.elements.get(number, 0) for number in numbers]
        axes[1].bar(places, shares, width, color=colours[name], log=True)
    rarest = min(share for profile in profiles.values() for share in profile.elements.values())
    axes[1].set_xticks(range(len(numbers)), [SYMBOLS[number] for number in numbers])
    axes[1].set(xlabel="Element", ylabel="Molecules that have it (%)")
    axes[1].set_ylim(min(5, 30 * rarest), 130)
    axes[1].yaxis.set_major_formatter("{x:g}")

    if labels:
        _histograms(axes[2], labels, colours, _edges(labels))
        axes[2].set(xlabel=with_unit(target, comparison.unit), ylabel="Molecules (%)")
    return _with_legend(figure, colours)


def distance_plot(comparison: Comparison) -> Figure:
    """t-SNE maps above distances within each set, by descriptor: the paper's Figures 4 and 5."""
    profiles, colours = comparison.profiles, _colours(comparison)
    titles = list(next(iter(profiles.values())).maps)
    figure, axes = panels(len(titles), rows=2)
    for title, above, below in zip(titles, axes, axes[len(titles) :], strict=False):
        for (name, profile), marker in zip(profiles.items(), cycle(MARKERS)):
            x, y = profile.maps[title].T
            above.scatter(x, y, 9, marker=marker, color=colours[name], alpha=0.6, linewidths=0)
        above.set(title=title, xticks=[], yticks=[])
        above.set(xlabel="t-SNE 1 (no unit)", ylabel="t-SNE 2 (no unit)")
        distances = {name: profile.distances[title] for name, profile in profiles.items()}
        _histograms(below, distances, colours, _edges(distances))
        below.set(xlabel="Euclidean distance (unit of the features)")
        below.set(ylabel="Pairs within a set (%)")
    return _with_legend(figure, colours)


def _colours(comparison: Comparison) -> dict[str, str]:
    return dict(zip(comparison.profiles, cycle(COLOURS)))


def _edges(values: Mapping[str, np.ndarray]) -> np.ndarray:
    ends = [end for one in values.values() for end in (one.min(), one.max())]
    return np.histogram_bin_edges(ends, _BINS)


def _histograms(
    panel: Axes, values: Mapping[str, np.ndarray], colours: dict[str, str], edges: np.ndarray
) -> None:
    for name, one in values.items():
        shares = 100 * np.histogram(one, edges)[0] / len(one)
        panel.stairs(shares, edges, color=colours[name], fill=True, alpha=0.25)
        panel.stairs(shares, edges, color=colours[name], linewidth=1.3)


def _with_legend(figure: Figure, colours: dict[str, str]) -> Figure:
    handles = [Patch(color=colour) for colour in colours.values()]
    labels = [with_unit(name, None) for name in colours]
    figure.legend(handles, labels, loc="outside lower center", ncols=4, frameon=False)
    return figure
