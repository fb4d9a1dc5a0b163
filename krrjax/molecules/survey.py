"""All that a model asks about a set's bonds, from one pass over its pairs of atoms."""

from collections.abc import Collection
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple, Self

import numpy as np

from krrjax.molecules.connectivity import Contacts, contacts, fingerprints, scrambled
from krrjax.molecules.container import Molecules
from krrjax.molecules.faults import Faults, emptied, geometry_faults
from krrjax.molecules.plausibility import LONGEST_CONTACT, Finding, findings

# So many molecules stay in the processor's cache.
_BATCH = 4096
_SUSPECT_STRETCH = 0.25
# An atom's type is its atomic number times this, plus its number of bonds.
MOST_BONDS = 16


class Bonds(NamedTuple):
    """The b bonds between non-metals.

    Attributes:
        owners: The molecule of each, shape (b,).
        ends: The types of its two atoms, the lesser first, shape (b, 2).
        settings: A hash of those and of their neighbours' types, shape (b,). Model files hold it.
        stretch: Its length over the sum of the covalent radii, shape (b,).
    """

    owners: np.ndarray
    ends: np.ndarray
    settings: np.ndarray
    stretch: np.ndarray

    @classmethod
    def of(cls, molecules: Molecules, bonds: Contacts, first_row: int) -> Self:
        both, atoms = bonds.from_both_ends(), len(molecules.numbers)
        degrees = np.minimum(np.bincount(both.first, minlength=atoms), MOST_BONDS - 1)
        types = molecules.numbers * MOST_BONDS + degrees
        around = np.bincount(both.first, (scrambled(types) >> np.uint64(24))[both.second], atoms)
        colours = scrambled(around + types)
        one, other = types[bonds.first], types[bonds.second]
        ends = np.column_stack([np.minimum(one, other), np.maximum(one, other)])
        owners = molecules.owners()[bonds.first] + first_row
        return cls(owners, ends, colours[bonds.first] + colours[bonds.second], bonds.stretch)

    def where(self, chosen: np.ndarray) -> "Bonds":
        return Bonds._make(part.compress(chosen, axis=0) for part in self)


class Survey(NamedTuple):
    """`graphs` numbers the bond graphs from 0, shape (n,), if that was asked for."""

    unusable: Faults
    findings: list[Finding]
    bonds: Bonds
    graphs: np.ndarray

    @classmethod
    def of(cls, molecules: Molecules, *, graphs: bool = False) -> Self:
        def of_batch(start: int) -> Survey:
            given = molecules[start : start + _BATCH]
            # Coincident atoms are rare, so they are sought only if the contacts show a sign.
            for thorough in (False, True):
                faults = geometry_faults(given, pairs=thorough)
                sound = emptied(given, faults)
                near = contacts(sound, LONGEST_CONTACT)
                if near.stretch.min(initial=1) > _SUSPECT_STRETCH:
                    break
            bonds = near.covalent(sound.numbers)
            return cls(
                {start + row: reason for row, reason in faults.items()},
                [it._replace(row=start + it.row) for it in findings(given, faults, near)],
                Bonds.of(sound, bonds, start),
                fingerprints(sound, bonds) if graphs else np.empty(0),
            )

        with ThreadPoolExecutor(4) as pool:
            parts = list(pool.map(of_batch, range(0, max(len(molecules), 1), _BATCH)))
        return cls(
            {row: reason for part in parts for row, reason in part.unusable.items()},
            [it for part in parts for it in part.findings],
            Bonds._make(map(np.concatenate, zip(*(part.bonds for part in parts), strict=True))),
            np.unique(np.concatenate([part.graphs for part in parts]), return_inverse=True)[1],
        )

    def oddities(self) -> set[str]:
        """The kinds of unusual bonding in the set, such as "unbonded H"."""
        return {it.oddity for it in self.findings} - {""}

    def faults(self, accepted: Collection[str] = ()) -> Faults:
        """The unusable and impossible geometries, and those with an oddity not `accepted`."""
        found = [it for it in reversed(self.findings) if it.oddity not in accepted]
        # A wrong unit is the better reason for atoms that coincide.
        return self.unusable | {it.row: it.reason for it in found}
