"""A fitted model: its predictions, what it refuses, and its file. Needs no JAX."""

import math
from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from dpo.algebra import Polynomial
from dpo.descriptor import Description, describe
from dpo.parsing import parse
from dpo.rings import MAX_HEAVY_ATOMS, DomainError
from krrjax.support.files import PathLike
from krrjax.support.modelfile import ModelFile, load_model, write_model_file

READY_FILE = Path(__file__).parent / "data" / "ready.dpo"
VALUE = "descriptor value"

_KINDS = {"truncated": "DPO", "full": "DPO", "custom": "DPOCustom"}


class Prediction(NamedTuple):
    """One value for each target, or NaN for each when `status` is "refused"."""

    values: tuple[float, ...]
    status: str  # "ok", "extrapolation" or "refused"
    reason: str  # empty when the status is "ok"


@dataclass(frozen=True)
class Model:
    """Each target is intercept + slope · x, where x is a polynomial's value at `parameters`.

    Attributes:
        descriptor: "truncated", "full", or "custom" for polynomials that the user supplies.
        parameters: The fitted symbols. A DPO symbol that training did not determine counts as 0.
        fixed: Symbols that the user held at a value.
        gaps: For each target, whether only a positive prediction makes sense.
        ranges: The least and greatest training value of each count, and of x.
        motifs: The unusual thiophene fusions that occurred in training.
        training: The estimator's settings and how the fit went, for the record.
    """

    descriptor: str
    parameters: dict[str, float]
    fixed: dict[str, float]
    targets: list[str]
    units: list[str | None]
    intercepts: list[float]
    slopes: list[float]
    held_out_mae: list[float | None]
    gaps: list[bool]
    ranges: dict[str, list[float]]
    motifs: list[str]
    training: dict[str, Any]

    def predict(self, item: Any) -> Prediction:
        """Predict for one molecule, or one polynomial if the model is custom. Never raises."""
        try:
            description = description_of(item, self.descriptor, self.fixed)
            x = self._value(description)
            values = self._on_lines(x)
            self._check(values)
        except DomainError as error:
            return Prediction((math.nan,) * len(self.targets), "refused", str(error))
        novelties = self._novelties(description, x)
        return Prediction(values, "extrapolation" if novelties else "ok", ", ".join(novelties))

    @cached_property
    def refused_length(self) -> float:
        """The fewest rings in line that are refused: there, an acene's gap is no longer positive.

        The polynomial of an acene is a parabola in its length. Past the vertex the trend would
        reverse, so lengths there that training did not reach are refused as well.
        """
        a = self.parameters.get("a", 0.0)
        for bonds in range(int(self.ranges["rings in line"][1]), MAX_HEAVY_ATOMS):
            values = self._on_lines(bonds - a * bonds * (bonds - 1) / 2)
            closed = any(gap and value <= 0 for gap, value in zip(self.gaps, values, strict=True))
            if closed or a * (bonds - 1) > 1:
                return bonds + 1
        return math.inf

    def save(self, path: PathLike) -> None:
        """Write a model file, atomically."""
        write_model_file(path, ModelFile(_KINDS[self.descriptor], asdict(self), {}))

    @classmethod
    def load(cls, path: PathLike) -> "Model":
        """Read a file that `save` wrote."""
        return load_model(path, dict.fromkeys(_KINDS.values(), lambda file: cls(**file.settings)))

    def _value(self, description: Description) -> float:
        unfitted = description.polynomial.symbols - set(self.parameters)
        if self.descriptor == "custom":
            if unfitted:
                raise DomainError(f"holds {', '.join(sorted(unfitted))}, which training never met")
        elif (length := description.counts["rings in line"]) >= self.refused_length:
            raise DomainError(
                f"has {length} rings in line; from {self.refused_length} on, the fitted gap is "
                "not positive or the trend turns back"
            )
        return description.polynomial.evaluate(dict.fromkeys(unfitted, 0.0) | self.parameters)

    def _on_lines(self, x: float) -> tuple[float, ...]:
        return tuple(w0 + w * x for w0, w in zip(self.intercepts, self.slopes, strict=True))

    def _check(self, values: tuple[float, ...]) -> None:
        for target, gap, value in zip(self.targets, self.gaps, values, strict=True):
            if not math.isfinite(value):
                raise DomainError(f"has a fitted {target} that is not finite")
            if gap and value <= 0:
                raise DomainError(f"has a fitted {target} that is not positive")

    def _novelties(self, description: Description, x: float) -> list[str]:
        novelties = []
        for name, value in (description.counts | {VALUE: x}).items():
            low, high = self.ranges[name]
            if not low <= value <= high and not any(math.isclose(value, v) for v in (low, high)):
                novelties.append(f"{name} {value:.3g} (trained on {low:.3g} to {high:.3g})")
        novelties += sorted(description.motifs - set(self.motifs))
        unfitted = description.polynomial.symbols - set(self.parameters)
        return novelties + [f"parameter {symbol} was not fitted" for symbol in sorted(unfitted)]


def description_of(item: Any, descriptor: str, fixed: dict[str, float]) -> Description:
    """Describe a molecule, or read a custom polynomial. A `DomainError` says why it cannot."""
    if descriptor != "custom":
        return describe(item, truncated=descriptor == "truncated")
    try:
        polynomial = item if isinstance(item, Polynomial) else parse(item)
    except ValueError as error:
        raise DomainError(f"is unreadable. {str(error).rstrip('.')}") from None
    return Description(polynomial.substitute(fixed) if fixed else polynomial, {}, set())
