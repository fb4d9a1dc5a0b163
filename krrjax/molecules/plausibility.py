"""Geometries that cannot be right, told from bond lengths and valences.

Some are *impossible*: a wrong unit, a drawing, hydrogens left out. Others have an *oddity*, such
as a broken bond, which is a mistake in most sets and the very subject of a few. A model accepts
the oddities of its training set.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from krrjax.molecules.connectivity import Contacts, contacts
from krrjax.molecules.container import Molecules
from krrjax.molecules.elements import ANGSTROM_PER_BOHR, IS_METAL, NOBLE_GASES, NUMBERS, SYMBOLS
from krrjax.molecules.faults import MAX_ATOMS, Faults, emptied, geometry_faults

# Stretches, as in `Contacts`. N≡N has 0.77, U=O has 0.67, and the same bonds in Bohr over 1.26.
LONGEST_CONTACT = 1.35
_CERTAIN = 1.1
_SHORTEST = 0.68
_SHORTEST_TO_METAL = 0.5
_UNITS = {"Bohr": ANGSTROM_PER_BOHR, "nm": 10.0, "pm": 0.01}
_MOST_BONDS = np.full(len(SYMBOLS), 99)
_MOST_BONDS[[NUMBERS[symbol] for symbol in "HCNOF"]] = 1, 4, 4, 3, 1
# Metals and halides come as free ions.
_MAY_BE_ALONE = IS_METAL.copy()
_MAY_BE_ALONE[[*NOBLE_GASES, *(NUMBERS[symbol] for symbol in ("F", "Cl", "Br", "I"))]] = True
_NO_HYDROGENS = "free valences"


class Finding(NamedTuple):
    """`oddity` names the kind of flaw, and is "" for one that no set can excuse."""

    row: int
    oddity: str
    reason: str


def impossible_geometries(molecules: Molecules, faults: Faults | None = None) -> Faults:
    """The molecules in a wrong unit, drawn flat or without hydrogens, with the likely cause.

    `faults` is `geometry_faults(molecules)`, if that is at hand.
    """
    faults = geometry_faults(molecules) if faults is None else faults
    near = contacts(emptied(molecules, faults), LONGEST_CONTACT)
    return {it.row: it.reason for it in findings(molecules, faults, near) if not it.oddity}


def findings(molecules: Molecules, faults: Faults, near: Contacts) -> list[Finding]:
    """Every flaw. `near` has the contacts of the set once its `faults` are emptied."""
    given, molecules = molecules, emptied(molecules, faults)
    found = list(_flaws(molecules, near))
    misshapen = {it.row for it in found if it.oddity != _NO_HYDROGENS}
    flat = _flat(molecules)
    causes = dict.fromkeys(
        [row for row in misshapen if flat[row]] + _drawn(molecules, np.flatnonzero(flat)),
        "its coordinates are probably a flat drawing; export a 3D structure, or give its SMILES",
    )
    # In nm, some atoms are so close that they count as coinciding.
    causes |= _wrong_units(given, np.array(sorted(misshapen | faults.keys()), int))
    return [Finding(row, "", reason) for row, reason in causes.items()] + [
        # A stated multiplicity shows that somebody has counted the electrons.
        it._replace(oddity="")
        if it.oddity == _NO_HYDROGENS and np.isnan(molecules.multiplicities[it.row])
        else it
        for it in found
        if it.row not in causes
    ]


def _flaws(molecules: Molecules, pairs: Contacts) -> Iterator[Finding]:
    numbers, owners = molecules.numbers, molecules.owners()
    near = pairs.from_both_ends()

    def each(atoms: np.ndarray, oddity: str, reason: str) -> Iterator[Finding]:
        """One finding for each element of each molecule."""
        firsts = np.unique(owners[atoms] * len(SYMBOLS) + numbers[atoms], return_index=True)[1]
        for atom in np.sort(atoms[firsts]).tolist():
            row, symbol = int(owners[atom]), SYMBOLS[numbers[atom]]
            place = f"atom {atom - molecules.offsets[row] + 1} ({symbol})"
            yield Finding(row, f"{oddity} {symbol}", f"{place} {reason}; check its coordinates")

    metallic = IS_METAL[numbers]
    to_metal = metallic[near.first] | metallic[near.second]
    squeezed = near.stretch < np.where(to_metal, _SHORTEST_TO_METAL, _SHORTEST)
    yield from each(near.first[squeezed], "squeezed", "is closer to another than any bond allows")

    partners = np.bincount(near.first, minlength=len(numbers))
    in_dust = (np.bincount(owners, partners, len(molecules)) == 0)[owners]
    needs_bond = ~_MAY_BE_ALONE[numbers] | (in_dust & ~np.isin(numbers, NOBLE_GASES))
    alone = (partners == 0) & needs_bond & (molecules.sizes > 1)[owners]
    yield from each(np.flatnonzero(alone), "unbonded", "is too far from all others for a bond")

    # Bonds to metals and in boranes are shared among more than two atoms.
    certain = (near.stretch < _CERTAIN) & ~to_metal & (numbers[near.second] != 5)
    counted = np.bincount(near.first[certain], minlength=len(numbers))
    crowded = np.flatnonzero(counted > _MOST_BONDS[numbers])
    yield from each(crowded, "overbonded", "has more neighbours than it can bond to")

    if molecules.geometry == "supplied":
        reason = (
            "its hydrogens are probably missing, since its bonds leave free valences; add them, or "
            "state its multiplicity if it really has no more"
        )
        for row in _without_hydrogens(molecules, near):
            yield Finding(row, _NO_HYDROGENS, reason)


def _without_hydrogens(molecules: Molecules, near: Contacts) -> list[int]:
    """Molecules with free valences and no hydrogen on carbon; some files keep those on N and O."""
    numbers, owners = molecules.numbers, molecules.owners()

    def in_molecule_with(atoms: np.ndarray) -> np.ndarray:
        return np.bincount(owners[atoms], minlength=len(molecules))[owners] > 0

    on_carbon = (numbers[near.first] == 1) & (numbers[near.second] == 6)
    suspect = ~in_molecule_with(near.first[on_carbon])
    near = near.where(suspect[near.first])
    first, second, stretch = near.covalent(numbers)
    degrees = np.bincount(first, minlength=len(numbers))
    # The directions of a saturated carbon's bonds nearly cancel: their sum is 0.6 long in C60,
    # and 1 where a hydrogen is missing.
    directions = molecules.positions[second] - molecules.positions[first]
    directions /= np.linalg.norm(directions, axis=1, keepdims=True)
    lopsided = sum(np.bincount(first, axis, len(numbers)) ** 2 for axis in directions.T) > 0.85**2
    free = (numbers == 6) & lopsided & ((degrees == 2) | (degrees == 3))
    # An atom at the end of a chain needs the short bond of CO, a nitrile or a carbonyl.
    neutral = (np.nan_to_num(molecules.charges) == 0)[owners]
    bare = (
        suspect & neutral & ~in_molecule_with(numbers == 1) & ~in_molecule_with(IS_METAL[numbers])
    )
    one, other = numbers[first], numbers[second]
    single = (one == 6) & (stretch > 0.86)
    single |= bare[first] & (one == 7) & (stretch > 0.9)
    single |= bare[first] & (one == 8) & (stretch > np.where(other == 6, 0.925, 1.0))
    free[first[single & (degrees[first] == 1)]] = True
    free |= bare & np.isin(numbers, (6, 7, 8)) & (molecules.sizes == 1)[owners]
    free[near.first[IS_METAL[numbers[near.second]] & (near.stretch < _CERTAIN)]] = False
    return np.unique(owners[free]).tolist()


def _wrong_units(molecules: Molecules, rows: np.ndarray) -> Faults:
    """Those of `rows` that another unit of length would mend."""
    # A stretched diatomic molecule looks just like one in Bohr.
    rows = rows[(molecules.sizes[rows] > 2) & (molecules.sizes[rows] <= MAX_ATOMS)]
    suspects, faults = molecules[rows], {}
    for unit, factor in _UNITS.items() if len(rows) else ():
        scaled = replace(suspects, positions=suspects.positions * factor)
        scaled = emptied(scaled, geometry_faults(scaled))
        bonds = contacts(scaled, LONGEST_CONTACT)
        flawed = {it.row for it in _flaws(scaled, bonds) if it.oddity != _NO_HYDROGENS}
        shortest = np.full(len(rows), np.inf)
        np.minimum.at(shortest, scaled.owners()[bonds.first], bonds.stretch)
        # A molecule with one stretched bond may shrink into something without a flaw.
        for at in set(np.flatnonzero((shortest > 0.72) & (shortest < 1.1)).tolist()) - flawed:
            faults[int(rows[at])] = (
                f"its coordinates are probably in {unit}, not Å; multiply them by {factor:.6g}"
            )
    return faults


def _flat(molecules: Molecules) -> np.ndarray:
    """Whether each molecule has four or more atoms, all at one height, as drawings have."""
    owners, heights = molecules.owners(), molecules.positions[:, 2]
    raised = np.abs(heights - heights[molecules.offsets[owners]]) > 1e-3
    return (np.bincount(owners[raised], minlength=len(molecules)) == 0) & (molecules.sizes > 3)


def _drawn(molecules: Molecules, rows: np.ndarray) -> list[int]:
    """Those flat molecules with a four-bonded carbon, or with one length for unlike bonds."""
    flat = molecules[rows]
    owners, numbers = flat.owners(), flat.numbers
    first, second, _ = contacts(flat, LONGEST_CONTACT).covalent(numbers).from_both_ends()
    degrees = np.bincount(first, minlength=len(numbers))
    drawn = np.bincount(owners[(numbers == 6) & (degrees > 3)], minlength=len(rows)) > 0

    def spread(values: np.ndarray) -> np.ndarray:
        low, high = np.full(len(rows), np.inf), np.full(len(rows), -np.inf)
        np.minimum.at(low, owners[first], values)
        np.maximum.at(high, owners[first], values)
        return high - low

    lengths = np.linalg.norm(flat.positions[first] - flat.positions[second], axis=1)
    drawn |= (spread(lengths) < 1e-3) & (spread(numbers[first] * numbers[second]) > 0)
    return rows[drawn].tolist()
