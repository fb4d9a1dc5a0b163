"""A kernel model that knows, from one xTB calculation, which orbital it is predicting."""

import time
from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from krrjax.descriptors.orbital import OrbitalMBTR, OrbitalMolecules
from krrjax.engine.plan import plan_solve
from krrjax.engine.runtime import core_count, float64
from krrjax.models.base import Training
from krrjax.models.folds import make_folds
from krrjax.models.ridge_cv import KernelRidgeCV
from krrjax.models.weighting import seen_rows, unseen_rows
from krrjax.molecules.checks import Faults, as_molecules, raise_first
from krrjax.molecules.container import Molecules
from krrjax.orbitals.levels import SIDES_OF, Ladder, fit_corrections, present_elements
from krrjax.orbitals.single_point import METHOD, Levels
from krrjax.orbitals.xtb import frontier_levels, xtb_faults

# The corrections have about a dozen coefficients an element, which this many labels settle.
_CORRECTION_ROWS = 8000


class OrbitalModel(KernelRidgeCV):
    """Predicts a frontier orbital's energy from GFN2-xTB's orbitals and MBTR weighted by them.

    It corrects xTB's levels by a line in their traits, and learns what is left with a Gaussian
    kernel. It needs the extra `xtb`, and closed-shell molecules.

    Args:
        orbital: What y holds: "homo", "lumo" or "gap", in any unit and with either sign.
        species: Symbols or atomic numbers to accept. Default: those in training. One that
            training lacks gets no correction of its own, and the intervals do not hold for it.
        cv, solver, embed, random_state: As for `KernelRidgeCV`.

    Attributes:
        corrections_: The coefficients that correct the levels, shape (sides, columns).
        label_scale_: From xTB's eV to the unit and sign of y.
        xtb_seconds_: The time for xTB or its cache, which `tuning_seconds_` leaves out.
    """

    kernel, center, tol = "gaussian", True, 1e-5
    descriptor = sigmas = lams = rhos = None

    def __init__(
        self,
        orbital: str = "homo",
        *,
        species: Sequence[int | str] | None = None,
        cv: Any = 5,
        solver: str = "auto",
        embed: bool = False,
        random_state: int | None = 0,
    ) -> None:
        self.orbital = orbital
        self.species = species
        self.cv = cv
        self.solver = solver
        self.embed = embed
        self.random_state = random_state

    def fit(self, X: Any, y: Any, groups: Any = None) -> Self:
        """Fit `Molecules` or a list of `ase.Atoms` to one label each.

        Rows with the same label in `groups`, such as conformers, are always held out together.
        """
        training = self._training(as_molecules(X), y, groups)
        sides, molecules, labels = self._checked(training, groups), training.data, training.targets
        descriptor = OrbitalMBTR(sides, species=self.species)
        descriptor.fit_species(molecules, self.species)
        start = time.perf_counter()
        levels, faults = frontier_levels(molecules, sides)
        raise_first(molecules, faults)
        self.method_, self.xtb_seconds_ = METHOD, time.perf_counter() - start

        training = training._replace(unseen=unseen_rows(training.groups))
        species = descriptor.species_
        self._correct_levels(training, levels, species)
        data = OrbitalMolecules.of(molecules, levels, species, sides, self.corrections_)
        del levels
        remainders = labels._replace(values=labels.values - self._estimates(data))
        training = training._replace(data=data, targets=remainders, descriptor=descriptor)
        correcting_seconds = time.perf_counter() - start - self.xtb_seconds_
        self._tune_and_solve(training, groups)
        self.tuning_seconds_ += correcting_seconds
        return self

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = False
        return tags

    def _checked(self, training: Training, labels: Any) -> tuple[str, ...]:
        """The sides of the gap that are needed. Wrong settings are refused before xTB runs."""
        if not isinstance(self.orbital, str) or self.orbital not in SIDES_OF:
            raise ValueError(f"orbital must be 'homo', 'lumo' or 'gap', not {self.orbital!r}.")
        values = training.targets.values
        if values.shape[1] != 1:
            raise ValueError(
                f"y has {values.shape[1]} columns, but an orbital model learns one. Fit one model "
                "for each orbital: they share the xTB results."
            )
        if not hasattr(self.cv, "__next__"):
            make_folds(self.cv, np.arange(len(values)), values, training.groups, labels, 0)
        if training.groups.max() == 0:
            raise ValueError("All the molecules are copies of one, or in one group. Add others.")
        plan_solve(len(values), 0, self.solver)
        raise_first(training.data, xtb_faults(training.data))
        return SIDES_OF[self.orbital]

    @float64()
    def _correct_levels(
        self, training: Training, levels: dict[int, list[Levels]], species: np.ndarray
    ) -> None:
        rows = seen_rows(training, _CORRECTION_ROWS, self.random_state)
        present = present_elements(training.data[rows], species)
        ladders = [
            Ladder.of([levels[row][index] for row in rows.tolist()], present, side)
            for index, side in enumerate(SIDES_OF[self.orbital])
        ]
        fitted = fit_corrections(ladders, training.targets.values[rows, 0])
        self.corrections_, self.label_scale_ = fitted

    def _learns_weights(self, training: Training) -> bool:
        return True

    def _estimates(self, data: OrbitalMolecules) -> np.ndarray:
        return self.label_scale_ * data.estimates.sum(axis=1, keepdims=True)

    def _baseline(self, data: Any) -> np.ndarray:
        return self.intercept_ + self._estimates(data)

    def _admit(self, molecules: Molecules) -> tuple[Molecules, Faults]:
        assert isinstance(self.descriptor_, OrbitalMBTR)
        if self.method_ != METHOD:
            raise ValueError(f"This model needs the method {self.method_}. Upgrade krrjax.")
        molecules, faults = super()._admit(molecules)
        # An unseen charge or spin is often a missing one, which xTB's own reasons explain better.
        unseen_states = self.domain_.faults(molecules).items() & faults.items()
        sound = np.delete(
            np.arange(len(molecules)), list(faults.keys() - dict(unseen_states).keys())
        )
        faults |= {int(sound[row]): why for row, why in xtb_faults(molecules[sound]).items()}
        rows = np.delete(np.arange(len(molecules)), list(faults)).tolist()
        sides, species = self.descriptor_.sides, self.descriptor_.species_
        found, failed = frontier_levels(molecules[rows], sides)
        levels = {rows[row]: one for row, one in found.items()}
        faults |= {rows[row]: why for row, why in failed.items()}
        return OrbitalMolecules.of(molecules, levels, species, sides, self.corrections_), faults

    def _queries_at_once(self) -> int:
        # xTB takes most of the time, and the progress bar moves once a batch.
        return min(super()._queries_at_once(), 512 * core_count())
