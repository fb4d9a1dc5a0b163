"""Baselines: the part of a prediction that the kernel does not have to learn."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from krrjax.descriptors.orbital import OrbitalMolecules
from krrjax.engine.runtime import core_count, tiling
from krrjax.molecules.checks import Faults
from krrjax.molecules.container import Molecules
from krrjax.orbitals.single_point import METHOD
from krrjax.orbitals.xtb import frontier_levels, xtb_faults


@dataclass(frozen=True)
class Baseline:
    """A constant for each target, shape (t,): the training mean, or zero."""

    intercept: np.ndarray

    def predict(self, data: Any) -> np.ndarray:
        """Broadcasts to shape (q, t)."""
        return self.intercept

    def prepare(
        self, molecules: Molecules, faults: Faults, odd: Faults
    ) -> tuple[Molecules, Faults]:
        """The molecules as `predict` and the descriptor take them, and its own refusals.

        Those in `faults` are unusable, and those in `odd` have a charge or spin that is refused.
        """
        return molecules, {}

    def queries_at_once(self) -> int:
        return 16 * tiling().tile


@dataclass(frozen=True)
class XtbBaseline(Baseline):
    """The constant, plus xTB's corrected levels times `label_scale`.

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

    def prepare(
        self, molecules: Molecules, faults: Faults, odd: Faults
    ) -> tuple[Molecules, Faults]:
        if self.method != METHOD:
            raise ValueError(f"This model needs the method {self.method}. Upgrade krrjax.")
        # An unseen charge or spin is often a missing one, which xTB's own reasons explain better.
        sound = np.delete(np.arange(len(molecules)), list(faults)).tolist()
        own = {sound[row]: why for row, why in xtb_faults(molecules[sound]).items()}
        rows = [row for row in sound if row not in own and row not in odd]
        found, failed = frontier_levels(molecules[rows], self.sides)
        levels = {rows[row]: one for row, one in found.items()}
        data = OrbitalMolecules.of(molecules, levels, self.species, self.sides, self.corrections)
        return data, own | {rows[row]: why for row, why in failed.items()}

    def queries_at_once(self) -> int:
        # xTB takes most of the time, and the progress bar moves once a batch.
        return min(super().queries_at_once(), 512 * core_count())
