"""Learning curves by the protocol of Stuke et al. (2019)."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from krrjax.engine.arrays import check_positive
from krrjax.models.base import KernelModel
from krrjax.studies.points import Point, Study, with_fixed_rho
from krrjax.studies.splits import whole_number
from krrjax.support.files import PathLike
from krrjax.support.tables import csv_writer

# The paper searches ρ up to this training size.
SEARCH_LIMIT = 4000
SCORES = {"mae": "MAE", "rmse": "RMSE", "r2": "R²"}


class Spread(NamedTuple):
    """The mean over repeats, and their standard deviation: NaN for one repeat."""

    mean: float
    deviation: float

    def __str__(self) -> str:
        places = 3 if abs(self.mean) >= 0.05 or not self.mean else 2 - _exponent(self.mean)
        mean = f"{self.mean:.{places}f}"
        return mean if np.isnan(self.deviation) else f"{mean} ± {self.deviation:.{places}f}"


@dataclass
class Curve:
    """One model's points, as `points[size][repeat]`."""

    points: dict[int, dict[int, Point]] = field(default_factory=dict)

    @property
    def sizes(self) -> list[int]:
        return sorted(self.points)

    def score(self, size: int, name: str = "mae") -> Spread:
        """The score "mae", "rmse" or "r2" at one training size."""
        values = [getattr(point, name) for point in self.points[size].values()]
        deviation = np.std(values, ddof=1) if len(values) > 1 else np.nan
        return Spread(float(np.mean(values)), float(deviation))

    @property
    def slope(self) -> float:
        """b in MAE ∝ sizeᵇ, fitted to the logarithms. NaN without two sizes with an error."""
        errors = self._errors()
        if len(errors) < 2 or not errors.all():
            return np.nan
        return float(np.polyfit(np.log(self.sizes), np.log(errors), 1)[0])

    def labels_needed(self, mae: float) -> float:
        """The training size that reaches `mae`; infinite if the error does not fall.

        It is read off the curve where that gets there, and never under the smallest size. Past
        the largest size it is an extrapolation along `slope`.
        """
        check_positive("The wanted error", mae)
        sizes, errors = self.sizes, self._errors()
        if errors[0] <= mae:
            return float(sizes[0])
        last = next((i for i, error in enumerate(errors[1:]) if error <= mae), len(sizes) - 1)
        slope = self.slope
        with np.errstate(over="ignore", divide="ignore"):
            if last < len(sizes) - 1:
                slope = np.log(errors[last + 1] / errors[last]) / np.log(
                    sizes[last + 1] / sizes[last]
                )
            return float(sizes[last] * (mae / errors[last]) ** (1 / slope)) if slope < 0 else np.inf

    def _errors(self) -> np.ndarray:
        return np.array([self.score(size).mean for size in self.sizes])


def learning_curves(
    study: Study,
    models: Mapping[str, KernelModel],
    sizes: Iterable[int] | None = None,
    repeats: int | Mapping[int, int] = 10,
    *,
    saved_only: bool = False,
    on_point: Callable[[str, int, Point], object] = lambda name, repeat, point: None,
) -> dict[str, Curve]:
    """A curve for each model, all on the same splits.

    A model searches as it is set to up to 4,000 molecules. Above that it keeps the ρ of the
    size before, and tunes σ and λ alone.

    Args:
        sizes: Default: 1,000 to 32,000, scaled down for a small set.
        repeats: The number of splits, for all sizes or by size.
        saved_only: Fit nothing, and leave out the points that are not saved.
        on_point: Called with the model's name, the repeat and each finished point.
    """
    checked = study.splits.sizes(sizes)
    by_size = repeats if isinstance(repeats, Mapping) else dict.fromkeys(checked, repeats)
    counts = {size: whole_number("The repeats", by_size.get(size), 1) for size in checked}
    obtain = study.saved if saved_only else study.measure
    curves = {name: Curve() for name in models}
    # Repeats come last, so that a run which is cut short has whole curves.
    for repeat in range(max(counts.values())):
        rhos: dict[str, dict[str, float]] = {name: {} for name in models}
        for size in (size for size in checked if repeat < counts[size]):
            training, test = study.splits.rows(size, repeat)
            for name, model in models.items():
                fixed = rhos[name] if size > SEARCH_LIMIT else {}
                if point := obtain(with_fixed_rho(model, fixed), training, test):
                    rhos[name] = point.rho
                    curves[name].points.setdefault(size, {})[repeat] = point
                    on_point(name, repeat, point)
    return curves


def curve_table(curves: Mapping[str, Curve], unit: str | None) -> list[list[str]]:
    """A header, then a row of text for each model and size."""
    suffix = f" ({unit})" if unit else ""
    rows = [["Model", "Training", "Repeats", f"MAE{suffix}", f"RMSE{suffix}", "R²"]]
    for name, curve in curves.items():
        for size in curve.sizes:
            scores = (str(curve.score(size, score)) for score in SCORES)
            rows.append([name, f"{size:,}", str(len(curve.points[size])), *scores])
    return rows


def _exponent(value: float) -> int:
    return int(np.floor(np.log10(abs(value))))


def write_points(path: PathLike, curves: Mapping[str, Curve]) -> None:
    """Write a CSV row for each point, with its scores and the settings that it chose."""
    fields = ("size", *SCORES, "refused", "sigma", "lam")
    rhos = ("rho1", "rho2", "rho3")
    with csv_writer(path, ["model", "repeat", *fields, *rhos]) as write:
        write(
            [name, repeat, *(getattr(point, key) for key in fields), *map(point.rho.get, rhos)]
            for name, curve in curves.items()
            for size in curve.sizes
            for repeat, point in curve.points[size].items()
        )
