"""What a model accepts: elements, charges, spins, and a kind of coordinates."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, Self

import numpy as np

from krrjax.molecules.checks import Faults, electronic_states
from krrjax.molecules.container import Geometry, Molecules
from krrjax.molecules.elements import NUMBERS, symbol_list
from krrjax.molecules.labels import level_of_theory


@dataclass(frozen=True)
class Domain:
    """The kind of geometry and the pairs (charge, spin multiplicity) that a model was fitted on.

    `recipe` is the version of the embedding that made the geometries, if one did. `level` is
    the labels' level of theory, if their files stated it. A model of "either" geometry
    takes supplied ones as they are, and embeds SMILES.
    """

    geometry: Geometry | Literal["either"]
    states: list[list[int]]
    recipe: int
    level: str | None

    @classmethod
    def of(cls, molecules: Molecules) -> Self:
        states = {tuple(state) for state in electronic_states(molecules).tolist()}
        listed = [list(state) for state in sorted(states)]
        return cls(molecules.geometry, listed, molecules.recipe, level_of_theory(molecules))

    @property
    def ready(self) -> bool:
        """Whether it is the ready model's, whose labels are not the user's."""
        return self.geometry == "either"

    def faults(self, molecules: Molecules) -> Faults:
        known = " or ".join(describe_state(*state) for state in self.states)
        return {
            index: f"it has {describe_state(*state)}, but training saw only {known}"
            for index, state in enumerate(electronic_states(molecules).tolist())
            if state not in self.states
        }


def checked_species(molecules: Molecules, species: Sequence[Any] | None) -> np.ndarray:
    """The atomic numbers of the parameter `species`, or else those of the molecules."""
    if species is None:
        return np.unique(molecules.numbers)
    numbers = [NUMBERS.get(element, element) for element in species]
    if not numbers or not set(numbers) <= set(NUMBERS.values()):
        raise ValueError(f"species must be element symbols or atomic numbers: {species!r}.")
    if len(missing := np.setdiff1d(molecules.numbers, numbers)):
        raise ValueError(
            f"species lacks {symbol_list(missing)}, which the training molecules have. "
            "List every element that the model is to accept."
        )
    return np.unique(numbers)


def element_faults(molecules: Molecules, species: np.ndarray) -> Faults:
    """The molecules with an element that is not among the atomic numbers `species`."""
    absent = np.setdiff1d(list(NUMBERS.values()), species)
    unknown = np.flatnonzero(np.isin(molecules.numbers, absent))
    pairs = zip(molecules.owners()[unknown], molecules.numbers[unknown], strict=True)
    return {
        int(owner): f"it has the element {symbol_list([number])}, which training never saw "
        f"(only {symbol_list(species)}); train on molecules that have it"
        for owner, number in pairs
    }


def describe_state(charge: int, multiplicity: int) -> str:
    radical = " (a radical)" if multiplicity > 1 else ""
    return f"charge {f'{charge:+d}' if charge else 0} with multiplicity {multiplicity}{radical}"
