"""Baselines: the part of a prediction that the kernel does not have to learn."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from krrjax.descriptors.orbital import OrbitalMolecules
from krrjax.engine.runtime import core_count, tiling
from krrjax.molecules.checks import Faults
from krrjax.molecules.container import Molecules
from krrjax.orbitals.levels import LEVELS, unpacked_levels
from krrjax.orbitals.xtb import with_xtb_refusals, xtb_records


@dataclass(frozen=True)
class Baseline:
    """A constant for each target, shape (t,): the training mean, or zero."""

    intercept: np.ndarray

    def predict(self, data: Any) -> np.ndarray:
        """Broadcasts to shape (q, t)."""
        return self.intercept

    def prepare(self, data: Any, faults: Faults, odd: Faults) -> Any:
        """The data as `predict` and the descriptor take them. It adds its refusals to `faults`."""
        return data

    def queries_at_once(self) -> int:
        return 16 * tiling().tile


@dataclass(frozen=True)
class XtbBaseline(Baseline):
    """The constant, plus xTB's corrected levels times `label_scale`, in a file of format 1.

    Attributes:
        sides: "homo", "lumo" or both.
        corrections: The coefficients that correct the levels, shape (sides, columns).
        seconds: What xTB, or its cache, took for the training set.
    """

    sides: tuple[str, ...]
    species: np.ndarray
    corrections: np.ndarray
    label_scale: float
    method: str
    seconds: float

    def predict(self, data: OrbitalMolecules) -> np.ndarray:
        return self.intercept + self.label_scale * data.estimates.sum(axis=1, keepdims=True)

    def prepare(self, data: Molecules, faults: Faults, odd: Faults) -> Molecules:
        if self.method != LEVELS.name:
            raise ValueError(f"This model needs the method {self.method}. Upgrade krrjax.")
        left_out = with_xtb_refusals(data, faults, odd)
        records = xtb_records(data, left_out, LEVELS)
        levels = {row: unpacked_levels(record, self.sides) for row, record in records}
        faults |= {row: reason for row, reason in left_out.items() if row not in odd}
        return OrbitalMolecules.of(data, levels, self.species, self.sides, self.corrections)

    def queries_at_once(self) -> int:
        # xTB takes most of the time, and the progress bar moves once a batch.
        return min(super().queries_at_once(), 512 * core_count())
