"""A fitted orbital model as one immutable record, and how it predicts."""

import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np

from krrjax.engine.runtime import core_count, float64
from krrjax.models.finished import Finished, Found
from krrjax.models.intervals import conformal_quantile
from krrjax.models.scores import Scores
from krrjax.models.training import Targets, Training
from krrjax.molecules.checks import Faults
from krrjax.molecules.connectivity import graph_numbers
from krrjax.molecules.container import Molecules
from krrjax.molecules.domain import element_faults
from krrjax.molecules.elements import symbol_list
from krrjax.molecules.survey import Bonds
from krrjax.orbitals.blocks import Block, blocks_of
from krrjax.orbitals.correction import SIGNS, Correction, Functions
from krrjax.orbitals.hamiltonian import HOMO, LUMO
from krrjax.orbitals.xtb import with_xtb_refusals


class Calibration(NamedTuple):
    """An interval's half-width is a quantile of `scores` times the posterior's deviation.

    Attributes:
        scores: For each target, the held-out |residuals| over their deviations, rising.
        reach: The deviation of each target that few held-out molecules exceed, shape (t,).
        embedding: The deviation that a geometry from SMILES adds, shape (t,). It is zero if the
            held-out molecules had the same kind of geometry as the queries.
    """

    scores: list[np.ndarray]
    reach: np.ndarray
    embedding: np.ndarray

    def quantile(self, coverage: float) -> np.ndarray:
        """NaN for a target with too few held-out labels, unless all have too few."""
        conformal_quantile(max(self.scores, key=len), coverage)
        found = np.full(len(self.scores), np.nan)
        for at, scores in enumerate(self.scores):
            try:
                found[at] = conformal_quantile(scores, coverage)
            except ValueError:
                message = f"Target {at + 1} has too few held-out labels for these intervals."
                warnings.warn(message, stacklevel=1)
        return found


class Head(NamedTuple):
    """A correction, and where each training molecule's orbital lies among the environments.

    Attributes:
        axes: From a `Correction.signature` to a few numbers, shape (columns, k).
        signatures: Those of the training molecules, shape (n, k); NaN for one with no label.
    """

    correction: Correction
    axes: np.ndarray
    signatures: np.ndarray


class Effort(NamedTuple):
    """How the fit went. `seconds` are for xTB or its cache, for tuning, and for the last stage."""

    solver: str
    steps: int
    seconds: list[float]


@dataclass(frozen=True)
class FittedOrbitals(Finished):
    """The targets are the heads' energies times `readout`, of shape (heads, t).

    Attributes:
        orbitals: What each target is: "homo", "lumo" or "gap".
        species: The atomic numbers that it accepts.
        prior: The model that it adapts, if any.
        prior_mae: The error of the prior alone on the labels, less one constant, shape (t,).
    """

    training: Training
    orbitals: tuple[str, ...]
    heads: list[Head]
    readout: np.ndarray
    species: np.ndarray
    calibration: Calibration
    scores: Scores
    effort: Effort
    versions: dict[str, str]
    prior: "FittedOrbitals | None" = None
    prior_mae: np.ndarray | None = None

    def lineage(self) -> list["FittedOrbitals"]:
        """This model, its prior, and so on."""
        return [self, *(self.prior.lineage() if self.prior else [])]

    def has_seen(self, molecules: Molecules) -> np.ndarray:
        """Whether this model, or a prior of it, was trained on each molecule or a conformer."""
        seen = [it.training.data.bare() for it in self.lineage()]
        graphs = graph_numbers(Molecules.concatenate([molecules.bare(), *seen]))
        return np.isin(graphs[: len(molecules)], graphs[len(molecules) :])

    def as_priors(self, orbital: str) -> list[list[Functions]]:
        """`Correction.priors` for a fit of that orbital on top of this model."""
        heads = {it.correction.orbital: it.correction for it in self.heads}
        priors: list[list[Functions]] = [[], []]
        if orbital == "gap" and orbital in heads:
            own = heads["gap"].functions
            # The gap's one constant is on the LUMO's side.
            sides = [own._replace(line=np.r_[0, own.line[1:]]), own]
            return [[*it, side] for it, side in zip(heads["gap"].priors, sides, strict=True)]
        for side in SIGNS[orbital]:
            if (head := heads.get({HOMO: "homo", LUMO: "lumo"}[side])) is None:
                raise ValueError(
                    f"The prior has learned the {' and '.join(heads)}, and not the {orbital}. "
                    "Choose another prior, or none."
                )
            priors[side] = [*head.priors[side], head.functions]
        return priors

    def only(self, column: int) -> Self:
        """The model of one target."""
        values, _, names, units = self.training.targets
        own = slice(column, column + 1)
        used = np.flatnonzero(self.readout[:, column])
        outliers = [(row, 0, it) for row, at, it in self.scores.outliers if at == column]
        return replace(
            self,
            training=self.training._replace(
                targets=Targets(values[:, own], True, names[own], units[own])
            ),
            orbitals=self.orbitals[own],
            heads=[self.heads[at] for at in used],
            readout=self.readout[used, own],
            calibration=Calibration._make(it[own] for it in self.calibration),
            scores=Scores(self.scores.mae[own], self.scores.standard_error[own], outliers),
            prior_mae=None if self.prior_mae is None else self.prior_mae[own],
        )

    def oddities(self) -> set[str]:
        return super().oddities() | (self.prior.oddities() if self.prior else set())

    def departures(self, molecules: Molecules, bonds: Bonds) -> Faults:
        """A molecule that is like the prior's training set is no stranger."""
        found = super().departures(molecules, bonds)
        new = np.isin(molecules.numbers, np.setdiff1d(self.species, self.training.data.numbers))
        for row, number in zip(molecules.owners()[new], molecules.numbers[new], strict=True):
            found[int(row)] = f"it has the element {symbol_list([number])}, which training lacks"
        if self.prior is None:
            return found
        strangers = self.prior.departures(molecules, bonds) | self.prior.element_faults(molecules)
        return {row: reason for row, reason in found.items() if row in strangers}

    def element_faults(self, molecules: Molecules) -> Faults:
        return element_faults(molecules, self.species)

    def blocks(self, batch: Molecules, faults: Faults, odd: Faults) -> Iterator[Block]:
        """Of the molecules that `admit` lets in. It adds xTB's refusals to `faults`."""
        left_out = with_xtb_refusals(batch, faults, odd)
        yield from blocks_of(batch, left_out)
        faults |= {row: reason for row, reason in left_out.items() if row not in odd}

    @float64()
    def predict(
        self, batch: Any, faults: Faults, odd: Faults, advance: Callable[[float], None]
    ) -> Found:
        energies, variances = np.full((2, len(batch), len(self.heads)), np.nan)
        for block in self.blocks(batch, faults, odd):
            for at, (correction, *_) in enumerate(self.heads):
                outcome = correction.outcome(block)
                energies[block.rows, at] = outcome.energies
                variances[block.rows, at] = correction.variance(block, outcome)
            advance(len(block.rows))
        rows = np.delete(np.arange(len(batch)), list(odd | faults))
        scales = np.sqrt(variances[rows] @ self.readout**2)
        far = (scales > self.calibration.reach).any(axis=1)
        scales = np.hypot(scales, self.calibration.embedding * (batch.geometry == "embedded"))
        return Found(rows, energies[rows] @ self.readout, scales, far)

    def queries_at_once(self) -> int:
        # Workers idle at the end of each batch, and its last blocks are seldom full.
        return 2048 * core_count()

    def known_gaps(self) -> list[bool]:
        return [it == "gap" for it in self.orbitals]
