"""Records to `Molecules`: charge and spin, embedding, checks, and labels as numbers."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from itertools import chain

import numpy as np

from krrjax.molecules.checks import Faults, geometry_faults
from krrjax.molecules.container import Molecules
from krrjax.molecules.embedding import embed_smiles
from krrjax.molecules.formats.qm9 import TO_EV
from krrjax.molecules.formats.records import Record
from krrjax.molecules.formats.values import SMILES_KEYS, first_key, parse_float, parse_numbers

# The last two are sums over atoms, which a total that the file states overrules.
_ROLES = {
    "smiles": SMILES_KEYS,
    "charge": ("charge", "total_charge", "net_charge", "formal_charge", "chrg"),
    "multiplicity": ("multiplicity", "spin_multiplicity", "mult"),
    "spin": ("spin",),
    "initial_charges": ("initial_charges",),
    "initial_magmoms": ("initial_magmoms",),
}


def assemble(records: Sequence[Record], charge: int | None) -> tuple[Molecules, Faults]:
    """The molecules with their labels still as text, and why some cannot be used."""
    stated = [_take_roles(record.fields) for record in records]
    smiles = [roles.get("smiles", "") for roles in stated]
    faults = {row: record.fault for row, record in enumerate(records) if record.fault}
    if any(record.from_smiles for record in records):
        molecules, found = embed_smiles(smiles)
    else:
        molecules = Molecules(
            numbers=np.fromiter(chain.from_iterable(record.numbers for record in records), int),
            positions=np.frombuffer(
                bytearray().join(record.positions for record in records)
            ).reshape(-1, 3),
            sizes=np.array([len(record.numbers) for record in records]),
            smiles=np.array(smiles, dtype=object),
            geometry="embedded" if any(record.embedded for record in records) else "supplied",
        )
        found = geometry_faults(molecules)
    faults = found | faults
    protons = np.bincount(molecules.owners(), molecules.numbers, len(molecules)).tolist()
    for row, (record, roles) in enumerate(zip(records, stated, strict=True)):
        if row in faults:
            continue
        try:
            total = _charge(roles, molecules.charges[row], charge, record.neutral)
            multiplicity = _multiplicity(roles, protons[row] - (total if total == total else 0))
        except ValueError as error:
            faults[row] = str(error)
            continue
        molecules.charges[row] = total
        if multiplicity is not None:
            molecules.multiplicities[row] = multiplicity
    keys = dict.fromkeys(key for record in records for key in record.fields)
    molecules = replace(
        molecules,
        names=np.array([record.name for record in records], dtype=object),
        properties={
            key: np.array([record.fields.get(key, "") for record in records], dtype=object)
            for key in keys
        },
        units=_units(records),
    )
    return molecules, faults


def with_numeric_labels(molecules: Molecules, unit: str | None) -> Molecules:
    """Turn each label that is all numbers into floats, in eV if its layout is known."""
    properties, units = {}, {}
    for key, texts in molecules.properties.items():
        if key.startswith("column ") and not any(texts):
            continue
        values, wrong = parse_numbers(texts.tolist(), False)
        stated = molecules.units.get(key)
        properties[key] = np.array(values) * TO_EV.get(stated or "", 1.0)
        if wrong and stated not in TO_EV:
            properties[key] = texts
        elif shown := "eV" if stated in TO_EV else stated or unit:
            units[key] = shown
    return replace(molecules, properties=properties, units=units)


@lru_cache(maxsize=256)
def _role_keys(keys: tuple[str, ...]) -> list[tuple[str, str]]:
    found = ((role, first_key(keys, spellings)) for role, spellings in _ROLES.items())
    return [(role, key) for role, key in found if key]


def _take_roles(fields: dict[str, str]) -> dict[str, str]:
    """Remove the fields that describe the molecule and are no labels."""
    return {role: text for role, key in _role_keys(tuple(fields)) if (text := fields.pop(key))}


def _whole(roles: dict[str, str], role: str, step: float = 1) -> float | None:
    if role not in roles:
        return None
    try:
        value = parse_float(roles[role])
    except ValueError:
        value = math.inf
    if math.isnan(value):
        return None
    if abs(value) > 1000 or abs(value - step * round(value / step)) > 0.01:
        raise ValueError(f"its {role} is {roles[role][:30]!r}, which is not a small whole number")
    return step * round(value / step)


def _charge(roles: dict[str, str], of_smiles: float, given: int | None, neutral: bool) -> float:
    stated = _whole(roles, "charge")
    claims = {
        "its SMILES has charge": of_smiles if of_smiles == of_smiles else None,
        "the file states charge": _whole(roles, "initial_charges") if stated is None else stated,
        "the charge given for the whole set is": given,
    }
    made = {claim: value for claim, value in claims.items() if value is not None}
    if len(set(made.values())) > 1:
        raise ValueError(", but ".join(f"{claim} {value:g}" for claim, value in made.items()))
    return next(iter(made.values()), 0 if neutral else math.nan)


def _multiplicity(roles: dict[str, str], electrons: float) -> float | None:
    if electrons < 0:
        raise ValueError("its charge is more than it has protons")
    multiplicity = _whole(roles, "multiplicity")
    if multiplicity is None and (spin := _whole(roles, "spin", 0.5)) is not None:
        # "spin" is 2S + 1 in some programs, and 2S or S in others. Parity tells which.
        multiplicity = 2 * spin + 1 if spin % 1 else spin + (spin + electrons + 1) % 2
    if multiplicity is None and (unpaired := _whole(roles, "initial_magmoms")):
        multiplicity = abs(unpaired) + 1
    if multiplicity is not None and (multiplicity < 1 or (multiplicity + electrons) % 2 == 0):
        raise ValueError(
            f"{electrons:g} electrons cannot have multiplicity {multiplicity:g}; check its "
            "charge and its hydrogens"
        )
    return multiplicity


def _units(records: Sequence[Record]) -> dict[str, str]:
    first: dict[str, Record] = {}
    for record in records:
        for key, text in record.fields.items():
            earlier = first.setdefault(key, record) if text else record
            if earlier.units.get(key) != record.units.get(key):
                found = [
                    f"{it.units.get(key, 'no unit')} in {it.where}" for it in (earlier, record)
                ]
                raise ValueError(f"{key} has {found[0]} and {found[1]}. Read them separately.")
    units = {key: unit for record in records for key, unit in record.units.items()}
    units |= {key: record.units.get(key, "") for key, record in first.items()}
    return {key: unit for key, unit in units.items() if unit}
