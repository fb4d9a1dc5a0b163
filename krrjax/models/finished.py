"""What every fitted model does with queries: admit them, predict, and say which to doubt."""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable
from importlib.metadata import version
from importlib.util import find_spec
from typing import Any, NamedTuple

import numpy as np

from krrjax.models.geometry import with_same_geometry
from krrjax.models.results import Assessment
from krrjax.models.training import Training
from krrjax.molecules.checks import Faults, raise_first
from krrjax.molecules.container import Molecules
from krrjax.molecules.survey import Bonds, Survey
from krrjax.support.progress import progress

CLOSED_GAP = "its predicted gap is at or under zero"
_FAR = "it is farther from the training set than nearly all held-out rows were"
_GAP = re.compile("gap|^[be]_?g$", re.IGNORECASE)


class Found(NamedTuple):
    """For the q `rows` of a batch that could be predicted.

    Attributes:
        values, scales: Shape (q, t). An interval's half-width is a quantile times the scale.
        far: Whether each is out of the calibration's reach, shape (q,).
    """

    rows: np.ndarray
    values: np.ndarray
    scales: np.ndarray
    far: np.ndarray


def package_versions() -> dict[str, str]:
    """Of the packages that embed molecules and run xTB."""
    return {name: version(name) for name in ("rdkit", "tblite") if find_spec(name)}


class Finished(ABC):
    """The base of the immutable records that estimators keep in `fitted_`."""

    training: Training
    calibration: Any
    versions: dict[str, str]

    def assess(self, data: Any, coverage: float | None, *, strict: bool) -> Assessment:
        """If `strict`, the first refused molecule is an error."""
        quantile = np.nan if coverage is None else self.calibration.quantile(coverage)
        values, scales = np.full((2, len(data), len(self.training.targets.names)), np.nan)
        faults, doubts, step = Faults(), Faults(), self.queries_at_once()
        with progress("Predicting", len(data)) as advance:
            for start in range(0, len(data), step):
                batch, refused, odd, unlike = self.admit(data[start : start + step])
                found = self.predict(batch, refused, odd, advance)
                refused = odd | refused
                faults |= {start + index: reason for index, reason in refused.items()}
                if strict:
                    raise_first(data, faults)
                values[start + found.rows], scales[start + found.rows] = found[1:3]
                unlike = dict.fromkeys(found.rows[found.far].tolist(), _FAR) | unlike
                doubts |= {start + row: why for row, why in unlike.items() if row not in refused}
        doubts |= dict.fromkeys(self._closed_gaps(values), CLOSED_GAP)
        widths = quantile * scales
        if self.training.targets.flat:
            values, widths = values[:, 0], widths[:, 0]
        return Assessment(values, values - widths, values + widths, faults, doubts)

    def admit(self, batch: Any) -> tuple[Any, Faults, Faults, Faults]:
        """The data with the model's kind of geometry, and the molecules that are unusable, that
        have a charge or spin that training lacks, and that are unlike the training set."""
        domain = self.training.domain
        if not domain:
            return batch, {}, {}, {}
        survey = Survey.of(batch)
        unsound = survey.faults(self.oddities())
        ready, unembedded = with_same_geometry(domain, batch)
        unlike = self.departures(ready, (survey if ready is batch else Survey.of(ready)).bonds)
        return (
            ready,
            self.element_faults(ready) | unembedded | unsound,
            domain.faults(ready),
            unlike,
        )

    def oddities(self) -> set[str]:
        assert self.training.chemistry
        return self.training.chemistry.oddities

    def departures(self, molecules: Molecules, bonds: Bonds) -> Faults:
        assert self.training.chemistry
        return self.training.chemistry.departures(molecules, bonds)

    @abstractmethod
    def element_faults(self, molecules: Molecules) -> Faults:
        """The molecules that the model's features cannot describe."""

    @abstractmethod
    def predict(
        self, batch: Any, faults: Faults, odd: Faults, advance: Callable[[float], None]
    ) -> Found:
        """All that are in neither `faults` nor `odd`. It adds its own refusals to `faults`."""

    @abstractmethod
    def queries_at_once(self) -> int: ...

    @abstractmethod
    def known_gaps(self) -> list[bool]:
        """For each target, whether it is a gap whatever its name."""

    def _closed_gaps(self, values: np.ndarray) -> list[int]:
        """The rows in which a gap is at or past zero. Its labels may have either sign."""
        named = [bool(_GAP.search(name or "")) for name in self.training.targets.names]
        gaps, labels = np.logical_or(named, self.known_gaps()), self.training.targets.values
        signs = np.where((labels < 0).sum(axis=0) > (labels >= 0).sum(axis=0), -1, 1)
        # Something like a change of the gap has both signs, and may well be zero.
        one_sided = (labels * signs < 0).mean(axis=0) < 0.1
        return np.flatnonzero(((values * signs <= 0) & gaps & one_sided).any(axis=1)).tolist()
