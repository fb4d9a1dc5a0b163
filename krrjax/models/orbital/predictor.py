"""A saved orbital model for commands that only predict."""

from typing import Any, Self

from krrjax.models.orbital.fitted import FittedOrbitals
from krrjax.models.results import FittedPredictor
from krrjax.molecules.checks import as_molecules
from krrjax.molecules.container import Molecules


class OrbitalPredictor(FittedPredictor):
    """Unlike `OrbitalModel` it needs no scikit-learn, whose import outlasts a short prediction."""

    def __init__(self, fitted: FittedOrbitals, new_conformers: bool) -> None:
        self.new_conformers = new_conformers
        self.adopt_labels(fitted)

    def only(self, column: int) -> Self:
        """The model of one of its targets."""
        return type(self)(self.fitted_.only(column), self.new_conformers)

    def _queries(self, X: Any) -> Molecules:
        return as_molecules(X)
