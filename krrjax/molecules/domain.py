"""What geometric descriptors cannot see: charge, spin, and where the coordinates came from."""

from dataclasses import dataclass
from typing import Self

from krrjax.molecules.checks import Faults, electronic_states
from krrjax.molecules.container import Geometry, Molecules
from krrjax.molecules.labels import level_of_theory


@dataclass(frozen=True)
class Domain:
    """The kind of geometry and the pairs (charge, spin multiplicity) that a model was fitted on.

    `recipe` is the version of the embedding that made the geometries, if one did. `level` is
    the labels' level of theory, if their files stated it.
    """

    geometry: Geometry
    states: list[list[int]]
    recipe: int
    level: str | None

    @classmethod
    def of(cls, molecules: Molecules) -> Self:
        states = {tuple(state) for state in electronic_states(molecules).tolist()}
        listed = [list(state) for state in sorted(states)]
        return cls(molecules.geometry, listed, molecules.recipe, level_of_theory(molecules))

    def with_same_geometry(self, molecules: Molecules) -> tuple[Molecules, Faults]:
        """The molecules with the kind of coordinates that training had."""
        if self.geometry == "supplied":
            if molecules.geometry == "supplied":
                return molecules, {}
            raise ValueError(
                "This model was trained on supplied geometries, and those that a force field "
                "makes from SMILES differ too much. Give it geometries like its training set's, "
                "or train with --embed (embed=True in Python) to embed the training set too."
            )
        from krrjax.molecules.embedding import reembed

        return reembed(molecules, self.recipe)

    def faults(self, molecules: Molecules) -> Faults:
        known = " or ".join(describe_state(*state) for state in self.states)
        return {
            index: f"it has {describe_state(*state)}, but training saw only {known}"
            for index, state in enumerate(electronic_states(molecules).tolist())
            if state not in self.states
        }


def describe_state(charge: int, multiplicity: int) -> str:
    radical = " (a radical)" if multiplicity > 1 else ""
    return f"charge {f'{charge:+d}' if charge else 0} with multiplicity {multiplicity}{radical}"
