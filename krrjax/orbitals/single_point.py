"""One GFN2-xTB calculation, as a record of bytes that can be cached.

Worker processes import this module, so it imports no JAX.
"""

from typing import Any, NamedTuple, Self

import numpy as np

from krrjax.molecules.elements import EV_PER_HARTREE
from krrjax.orbitals.gfn2 import Method, solved

# Of the two electrons in an orbital.
_MOST_SMEARED = 0.5


class Orbitals(NamedTuple):
    """The b orbitals of a closed shell, from the lowest up.

    Attributes:
        energies: In eV, shape (b,).
        occupations: From 0 to 1, shape (b,).
        atoms, momenta: The atom and the angular momentum of each basis function, shape (b,).
        vectors: The orbitals as columns, in Löwdin's orthogonal basis, shape (b, b).
        overlap: Of the original basis functions, shape (b, b).
        charges: Mulliken's, in e, shape (atoms,).
    """

    energies: np.ndarray
    occupations: np.ndarray
    atoms: np.ndarray
    momenta: np.ndarray
    vectors: np.ndarray
    overlap: np.ndarray
    charges: np.ndarray

    @property
    def filled(self) -> int:
        return round(float(self.occupations.sum()))

    @classmethod
    def of(cls, calculator: Any, result: Any) -> Self:
        """From tblite's objects. Raises a ValueError unless they show a closed shell."""
        occupations = result.get("orbital-occupations")
        filled = round(occupations.sum() / 2)
        if not 0 < filled < len(occupations):
            kind = "empty" if filled else "occupied"
            raise ValueError(f"it has no {kind} valence orbital in xTB's basis")
        if occupations[filled] > _MOST_SMEARED:
            raise ValueError(
                "xTB finds its highest orbitals partly filled, so it is an open shell, as O2 is; "
                "the orbital model needs closed shells"
            )
        shells, overlap = calculator.get("orbital-map"), result.get("overlap-matrix")
        values, vectors = np.linalg.eigh(overlap)
        return cls(
            result.get("orbital-energies") * EV_PER_HARTREE,
            occupations / 2,
            calculator.get("shell-map")[shells],
            calculator.get("angular-momenta")[shells],
            (vectors * np.sqrt(values)) @ (vectors.T @ result.get("orbital-coefficients")),
            overlap,
            result.get("charges"),
        )

    @classmethod
    def unpacked(cls, record: bytes) -> Self:
        flat = np.frombuffer(record, "<f4")
        size = int(flat[0])
        middle, end = 1 + 4 * size, 1 + 4 * size + 2 * size**2
        rows, squares = flat[1:middle].reshape(4, size), flat[middle:end].reshape(2, size, size)
        return cls._make([*rows, *squares, flat[end:]])


def single_point(numbers: np.ndarray, positions: np.ndarray, charge: int) -> bytes:
    """The record that `Orbitals.unpacked` reads, for positions in Å."""
    orbitals = Orbitals.of(*solved(numbers, positions, charge))
    fields = [np.array([len(orbitals.energies)]), *(field.ravel() for field in orbitals)]
    return np.concatenate(fields, dtype="<f4").tobytes()


ORBITALS = Method("GFN2-xTB/2", single_point)
