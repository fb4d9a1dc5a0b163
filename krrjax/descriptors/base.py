"""What the estimators ask of a descriptor."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import BaseEstimator, TransformerMixin

from krrjax.engine.features import Features, side_by_side
from krrjax.molecules.checks import Faults
from krrjax.molecules.container import Molecules
from krrjax.molecules.elements import NUMBERS, symbol_list


class Descriptor(TransformerMixin, BaseEstimator, ABC):
    """A scikit-learn transformer from molecules to features.

    `transform` gives a dense array for users. The estimators call `features`, which gives the
    same distances without the zeros.
    """

    default_kernel: ClassVar[str] = "gaussian"

    species_: np.ndarray

    @abstractmethod
    def fit(self, X: Any, y: Any = None) -> Self:
        """Learn what depends on the training molecules, such as their elements."""

    @abstractmethod
    def transform(self, X: Any) -> np.ndarray:
        """Dense features of shape (n, d)."""

    @abstractmethod
    def parts(self, molecules: Molecules, kernel: str) -> dict[str, Features]:
        """The features in parts whose distances add up.

        A part that depends on a width is named after that parameter, and on no other width.
        """

    def widths(self) -> dict[str, float]:
        """The parameters ρ that a search may vary, with their values."""
        return {}

    def features(self, molecules: Molecules, kernel: str) -> Features:
        return side_by_side(list(self.parts(molecules, kernel).values()))

    def faults(self, molecules: Molecules) -> Faults:
        """The molecules with an element that the descriptor was not fitted for."""
        unknown = np.flatnonzero(~np.isin(molecules.numbers, self.species_))
        known = symbol_list(self.species_)
        return {
            int(owner): f"it has the element {symbol_list([number])}, which training never saw "
            f"(only {known}); train on molecules that have it"
            for owner, number in zip(
                molecules.owners()[unknown], molecules.numbers[unknown], strict=True
            )
        }

    def fit_species(self, molecules: Molecules, species: Sequence[Any] | None) -> None:
        """Take the elements that were given, or else those of the molecules."""
        if species is None:
            self.species_ = np.unique(molecules.numbers)
            return
        numbers = [NUMBERS.get(element, element) for element in species]
        if not numbers or not set(numbers) <= set(NUMBERS.values()):
            raise ValueError(f"species must be element symbols or atomic numbers: {species!r}.")
        self.species_ = np.unique(numbers)
        if len(missing := np.setdiff1d(molecules.numbers, self.species_)):
            raise ValueError(
                f"species lacks {symbol_list(missing)}, which the training molecules have. "
                "List every element that the model is to accept."
            )
