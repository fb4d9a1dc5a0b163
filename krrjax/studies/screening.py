"""Screen any number of molecules: a histogram of all predictions, and a shortlist."""

import math
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from krrjax.models.bundle import ModelBundle
from krrjax.models.results import Assessment, Predictor
from krrjax.molecules.checks import Faults, as_molecules, holds_molecules
from krrjax.molecules.container import Molecules

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MOST_BINS = 96


class Histogram:
    """Counts of values whose range is not known beforehand.

    Bins start at zero and their width is a power of two, so pairs of them merge exactly.
    """

    def __init__(self) -> None:
        self.width = 2.0**-20
        self._counts: Counter[int] = Counter()

    @property
    def edges(self) -> np.ndarray:
        """Shape (bins + 1,). A bin holds its lower edge."""
        return self.width * (min(self._counts, default=0) + np.arange(len(self.counts) + 1.0))

    @property
    def counts(self) -> np.ndarray:
        bins = range(min(self._counts, default=0), max(self._counts, default=0) + 1)
        return np.array([self._counts[number] for number in bins])

    def add(self, values: np.ndarray) -> None:
        self._counts.update(map(int, np.floor(values / self.width).tolist()))
        while self._counts and max(self._counts) - min(self._counts) >= _MOST_BINS:
            self._merge_pairs()

    def coarsened(self, bins: int) -> "Histogram":
        """A copy with at most that many bins, which must be 2 or more."""
        copy = Histogram()
        copy.width, copy._counts = self.width, self._counts.copy()
        while len(copy.counts) > bins:
            copy._merge_pairs()
        return copy

    def _merge_pairs(self) -> None:
        merged: Counter[int] = Counter()
        for number, count in self._counts.items():
            merged[number // 2] += count
        self.width, self._counts = 2 * self.width, merged


@dataclass
class Tally:
    """How many molecules were seen and refused, why the first was, and how many are guesses."""

    total: int = 0
    refused: int = 0
    first_reason: str = ""
    extrapolations: int = 0

    def add(self, batch: Molecules, faults: Faults, extrapolations: Collection[int] = ()) -> None:
        self.extrapolations += len(extrapolations)
        if faults and not self.refused:
            row = min(faults)
            name = f" ({batch.names[row]})" if batch.names[row] else ""
            self.first_reason = f"molecule {self.total + row + 1:,}{name}: {faults[row]}"
        self.total += len(batch)
        self.refused += len(faults)


class Shortlist(NamedTuple):
    """k molecules, their positions in the input from 0, results (k, t) and statuses (k,)."""

    molecules: Molecules
    rows: np.ndarray
    values: np.ndarray
    low: np.ndarray
    high: np.ndarray
    status: np.ndarray

    def take(self, chosen: np.ndarray) -> "Shortlist":
        return Shortlist._make(part[chosen] for part in self)


@dataclass
class Screening:
    """What `screen` found. `column` is the screened target's place among the model's."""

    target: str
    unit: str | None
    column: int
    window: tuple[float, float] | None
    shortlist: Shortlist
    histogram: Histogram = field(repr=False)
    tally: Tally


def screen(
    model: Predictor,
    molecules: Any,
    *,
    target: str | None = None,
    window: tuple[float, float] | None = None,
    lowest: int = 0,
    highest: int = 0,
    coverage: float | None = 0.9,
) -> Screening:
    """Predict for every molecule, holding only one batch and the shortlist at a time.

    The shortlist is in rising order, or falling if only `highest` is given. Among equal
    predictions the earlier molecule wins. With no window and no count, it is empty.

    Args:
        molecules: `Molecules`, a list of `ase.Atoms`, or the batches of `read_batches`.
        target: The target to screen by, if the model has several.
        window: Keep predictions between these two ends, which count as inside.
        lowest: Keep this many of the lowest predictions, within the window if there is one.
        highest: Likewise the highest.
        coverage: Of the shortlist's intervals; None leaves them NaN.
    """
    bundle = ModelBundle.of(model)
    column = bundle.target_index(target)
    if lowest < 0 or highest < 0:
        raise ValueError(f"lowest and highest must be 0 or more, not {lowest} and {highest}.")
    if window is not None:
        if math.isnan(window[0]) or math.isnan(window[1]):
            raise ValueError("The ends of the window must be numbers; inf leaves one end open.")
        window = (min(window), max(window))
    least, most = window or (-math.inf, math.inf)
    histogram, tally = Histogram(), Tally()
    parts: list[Shortlist] = []
    batches: Any = [(as_molecules(molecules), {})] if holds_molecules(molecules) else molecules
    for batch, faults in batches:
        found = predict_batch(bundle, batch, faults, coverage)
        values = found.values[:, column]
        histogram.add(np.delete(values, list(found.faults)))
        inside = (least <= values) & (values <= most) & bool(window or lowest or highest)
        rows = tally.total + np.arange(len(batch))
        if inside.any() or not parts:
            whole = Shortlist(batch, rows, *found[:3], found.statuses())
            parts.append(whole.take(np.flatnonzero(inside)))
        if lowest or highest:
            parts = [_extremes(_joined(parts), column, lowest, highest)]
        tally.add(batch, found.faults, found.extrapolations)
    if tally.refused == tally.total:
        reason = tally.first_reason or "the set is empty"
        raise ValueError(f"No molecule could be predicted: {reason}.")
    kept = _joined(parts)
    sign = -1 if highest and not lowest else 1
    shortlist = kept.take(np.argsort(sign * kept.values[:, column], kind="stable"))
    name, unit = bundle.headings[column], bundle.target_units_[column]
    return Screening(name, unit, column, window, shortlist, histogram, tally)


def predict_batch(
    bundle: ModelBundle, batch: Molecules, faults: Faults, coverage: float | None
) -> Assessment:
    """Predict for a batch of `read_batches`. The reader's reason for a fault comes first."""
    found = bundle.assess(batch, coverage)
    doubts = {row: reason for row, reason in found.extrapolations.items() if row not in faults}
    return found._replace(faults=found.faults | faults, extrapolations=doubts)


def histogram_plot(result: Screening) -> "Figure":
    """All predictions, with the shortlist drawn over them."""
    from matplotlib.ticker import MaxNLocator

    from krrjax.support.figures import COLOURS, panels, with_unit

    predicted = result.tally.total - result.tally.refused
    shown = result.histogram.coarsened(max(12, round(2 * math.sqrt(predicted))))
    edges, chosen = shown.edges, result.shortlist.values[:, result.column]
    figure, (panel,) = panels(1)
    figure.set_figwidth(6.4)
    panel.stairs(shown.counts, edges, fill=True, color=COLOURS[5], label=f"All: {predicted:,}")
    if len(chosen):
        counts = np.histogram(chosen, edges)[0]
        panel.stairs(
            counts, edges, fill=True, color=COLOURS[1], label=f"Shortlist: {len(chosen):,}"
        )
        # A few extremes among a million make bars too low to see.
        marks = chosen[:: -(-len(chosen) // 1000)]
        below = np.full(len(marks), -0.025 * shown.counts.max())
        panel.plot(marks, below, "|", color=COLOURS[1], markersize=6)
    if ends := [end for end in result.window or () if edges[0] <= end <= edges[-1]]:
        panel.vlines(ends, 0, shown.counts.max(), "0.2", "dashed", linewidth=0.9, label="Window")
    panel.set(xlabel=with_unit(f"Predicted {result.target}", result.unit), ylabel="Molecules")
    panel.yaxis.set_major_locator(MaxNLocator(integer=True, steps=[1, 2, 5, 10]))
    figure.legend(loc="outside upper center", ncols=3, frameon=False)
    return figure


def _extremes(candidates: Shortlist, column: int, lowest: int, highest: int) -> Shortlist:
    values = candidates.values[:, column]
    rising, falling = (np.argsort(sign * values, kind="stable") for sign in (1, -1))
    return candidates.take(np.union1d(rising[:lowest], falling[:highest]))


def _joined(parts: list[Shortlist]) -> Shortlist:
    sets, *arrays = zip(*parts, strict=True)
    # A label that is text in some batch has no unit there, which must not end a long run.
    units = {name: unit for one in sets for name, unit in one.units.items()}
    for one in sets:
        for name in one.properties:
            if one.units.get(name) != units.get(name):
                units.pop(name, None)
    molecules = Molecules.concatenate([replace(one, units=units) for one in sets])
    return Shortlist(molecules, *map(np.concatenate, arrays))
