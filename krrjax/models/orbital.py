"""A kernel model that knows, from one xTB calculation, which orbital it is predicting."""

import time
from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from krrjax.descriptors.orbital import OrbitalMBTR, OrbitalMolecules
from krrjax.engine.plan import plan_solve
from krrjax.engine.runtime import float64
from krrjax.engine.solve import Solver
from krrjax.models.base import KernelModel, problem_of
from krrjax.models.baselines import XtbBaseline
from krrjax.models.inputs import Training, checked_training
from krrjax.models.ridge_cv import tuned
from krrjax.molecules.checks import raise_first
from krrjax.orbitals.levels import SIDES_OF, LevelSet, fit_corrections, present_elements
from krrjax.orbitals.single_point import METHOD
from krrjax.orbitals.xtb import frontier_levels, xtb_faults
from krrjax.tuning.folds import Splitter
from krrjax.tuning.problem import seen_rows, unseen_rows
from krrjax.tuning.search import Search
from krrjax.tuning.weights import MarginalLikelihood

# The corrections have about a dozen coefficients an element, which this many labels settle.
_CORRECTION_ROWS = 8000


class OrbitalModel(KernelModel):
    """Predicts a frontier orbital's energy from GFN2-xTB's orbitals and MBTR weighted by them.

    It corrects xTB's levels by a line in their traits, and learns what is left with a Gaussian
    kernel. It needs the extra `xtb`, and closed-shell molecules.

    Args:
        orbital: What y holds: "homo", "lumo" or "gap", in any unit and with either sign.
        species: Symbols or atomic numbers to accept. Default: those in training. One that
            training lacks gets no correction of its own, and the intervals do not hold for it.
        cv, solver, embed, new_conformers, random_state: As for `KernelRidgeCV`.

    Attributes:
        corrections_: The coefficients that correct the levels, shape (sides, columns).
        label_scale_: From xTB's eV to the unit and sign of y.
        xtb_seconds_: The time for xTB or its cache, which `tuning_seconds_` leaves out.
    """

    def __init__(
        self,
        orbital: str = "homo",
        *,
        species: Sequence[int | str] | None = None,
        cv: Any = 5,
        solver: str = "auto",
        embed: bool = False,
        new_conformers: bool = False,
        random_state: int | None = 0,
    ) -> None:
        self.orbital = orbital
        self.species = species
        self.cv = cv
        self.solver = solver
        self.embed = embed
        self.new_conformers = new_conformers
        self.random_state = random_state

    @float64()
    def fit(self, X: Any, y: Any, groups: Any = None) -> Self:
        """Fit molecules to one label each.

        Rows with the same label in `groups` are always held out together.
        """
        training = checked_training(self, X, y, groups, arrays=False)
        molecules, labels, seed = training.data, training.targets.values, self.random_state
        splitter = Splitter(self.cv, labels, training.groups, groups, seed)
        sides = self._checked_sides(training)
        descriptor = OrbitalMBTR(sides, species=self.species)
        descriptor.fit_species(molecules, self.species)
        start = time.perf_counter()
        levels, faults = frontier_levels(molecules, sides)
        raise_first(molecules, faults)
        began, species, unseen = (
            time.perf_counter(),
            descriptor.species_,
            unseen_rows(training.groups),
        )

        rows = seen_rows(len(labels), unseen, _CORRECTION_ROWS, seed)
        present = present_elements(molecules[rows], species)
        level_sets = [
            LevelSet.of([levels[row][index] for row in rows.tolist()], present, side)
            for index, side in enumerate(sides)
        ]
        corrections, scale = fit_corrections(level_sets, labels[rows, 0])
        baseline = XtbBaseline(
            np.zeros(1), sides, species, corrections, scale, METHOD, began - start
        )
        data = OrbitalMolecules.of(molecules, levels, species, sides, corrections)
        del levels, level_sets

        training = training._replace(data=data)
        problem = problem_of(training, descriptor, "gaussian", center=True)
        problem = problem._replace(targets=labels - baseline.predict(data), unseen=unseen)
        solver = Solver(self.solver)
        solver.plan(problem.features)
        search = Search(splitter, start=MarginalLikelihood(seed).tune(problem))
        return self.adopt(tuned(training, baseline, problem, search, solver, began))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = False
        return tags

    def _checked_sides(self, training: Training) -> tuple[str, ...]:
        """The sides of the gap that are needed. Wrong settings are refused before xTB runs."""
        if not isinstance(self.orbital, str) or self.orbital not in SIDES_OF:
            raise ValueError(f"orbital must be 'homo', 'lumo' or 'gap', not {self.orbital!r}.")
        values = training.targets.values
        if values.shape[1] != 1:
            raise ValueError(
                f"y has {values.shape[1]} columns, but an orbital model learns one. Fit one model "
                "for each orbital: they share the xTB results."
            )
        if training.groups.max() == 0:
            raise ValueError("All the molecules are copies of one, or in one group. Add others.")
        plan_solve(len(values), 0, self.solver)
        raise_first(training.data, xtb_faults(training.data))
        return SIDES_OF[self.orbital]
