"""What the estimators ask of a descriptor."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from sklearn.base import BaseEstimator, TransformerMixin

from krrjax.engine.features import Features, dense_centre, dense_features, side_by_side
from krrjax.molecules.checks import Faults, as_molecules, valid_molecules
from krrjax.molecules.container import Molecules
from krrjax.molecules.domain import checked_species, element_faults


class Columns(NamedTuple):
    """Features that are zero outside some rows: indices of shape (r,), values of shape (r, c)."""

    rows: np.ndarray
    values: np.ndarray

    def variance(self, count: int) -> float:
        """The mean squared distance of all `count` rows from their mean."""
        mean_square = np.einsum("ij,ij->", self.values, self.values) / count
        variance = mean_square - ((self.values.sum(axis=0) / count) ** 2).sum()
        return float(variance) if variance > 1e-12 * mean_square else 0.0


# The features that share one weight.
Group = list[Columns]


class Descriptor(TransformerMixin, BaseEstimator, ABC):
    """A scikit-learn transformer from molecules to features.

    `transform` gives a dense array for users. The estimators call `features`, which gives the
    same distances without the zeros.
    """

    default_kernel: ClassVar[str] = "gaussian"

    species_: np.ndarray

    def fit(self, X: Any, y: Any = None) -> Self:
        """Learn what depends on the training molecules, such as their elements."""
        return self.fit_checked(valid_molecules(X))

    def fit_transform(self, X: Any, y: Any = None) -> np.ndarray:
        """`fit` and `transform`, but SMILES are embedded only once."""
        molecules = as_molecules(X)
        return self.fit(molecules).transform(molecules)

    @abstractmethod
    def fit_checked(self, data: Any) -> Self:
        """`fit`, for data that have passed their checks."""

    @abstractmethod
    def transform(self, X: Any) -> np.ndarray:
        """Dense features of shape (n, d)."""

    @abstractmethod
    def parts(self, data: Any, p: int) -> dict[str, Features]:
        """The features in parts whose distances Σ|x − x′|ᵖ add up.

        A part that depends on a width is named after that parameter, and on no other width.
        """

    def features(self, data: Any, p: int) -> Features:
        return side_by_side(list(self.parts(data, p).values()))

    def widths(self) -> dict[str, float]:
        """The parameters ρ that a search may vary, with their values."""
        return {}

    def retuned(self, data: Any, widths: Mapping[str, float]) -> Self:
        """The descriptor fitted to the same `data` with other widths. This one is not changed."""
        return self

    def faults(self, molecules: Molecules) -> Faults:
        """The molecules with an element that the descriptor was not fitted for."""
        return element_faults(molecules, self.species_)

    def fit_species(self, molecules: Molecules, species: Sequence[Any] | None) -> None:
        """Take the elements that were given, or else those of the molecules."""
        self.species_ = checked_species(molecules, species)


class GivenFeatures(Descriptor):
    """Stands in for a descriptor when the data are an array of features already."""

    def fit_checked(self, data: np.ndarray) -> Self:
        self.centre_ = dense_centre(data)
        return self

    def transform(self, X: Any) -> np.ndarray:
        return np.asarray(X)

    def parts(self, data: np.ndarray, p: int) -> dict[str, Features]:
        return {"array": dense_features(data, self.centre_)}
