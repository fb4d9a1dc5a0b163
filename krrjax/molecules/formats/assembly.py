"""Records to `Molecules`: charge and spin, embedding, checks, and labels as numbers."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import chain

import numpy as np

from krrjax.molecules.checks import Faults, geometry_faults
from krrjax.molecules.container import Molecules
from krrjax.molecules.embedding import embed_smiles
from krrjax.molecules.formats.qm9 import TO_EV
from krrjax.molecules.formats.records import Record
from krrjax.molecules.states import stated_charge, stated_multiplicity, take_roles
from krrjax.support.values import parse_numbers


def assemble(records: Sequence[Record], charge: int | None) -> tuple[Molecules, Faults]:
    """The molecules with their labels still as text, and why some cannot be used."""
    stated = [take_roles(record.fields) for record in records]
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
            total = stated_charge(roles, molecules.charges[row], charge, record.neutral)
            multiplicity = stated_multiplicity(
                roles, protons[row] - (total if total == total else 0)
            )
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
