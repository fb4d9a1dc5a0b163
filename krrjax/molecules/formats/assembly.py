"""Records to `Molecules`: charge and spin, embedding, checks, and labels as numbers."""

import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from krrjax.molecules.container import RECIPE_KEY, Molecules, common_recipe
from krrjax.molecules.embedding import embed_smiles
from krrjax.molecules.faults import Faults, geometry_faults
from krrjax.molecules.formats.qm9 import TO_EV
from krrjax.molecules.formats.records import Record, supplied_molecules
from krrjax.molecules.graphs import charge_of_smiles
from krrjax.molecules.plausibility import impossible_geometries
from krrjax.molecules.states import stated_charge, stated_multiplicity, take_roles
from krrjax.support.values import parse_numbers

# RDKit is asked only about a SMILES that may carry a charge.
_CHARGED_ATOM = re.compile(r"([-+]+)(\d*)(?::\d+)?\]")


def assemble(
    records: Sequence[Record], charge: int | None, labelled: bool = True
) -> tuple[Molecules, Faults]:
    """The molecules with their labels, if any, still as text, and why some cannot be used."""
    stated = [take_roles(record.fields) for record in records]
    smiles = [roles.get("smiles", "") for roles in stated]
    faults = {row: record.fault for row, record in enumerate(records) if record.fault}
    if any(record.from_smiles for record in records):
        molecules, found = embed_smiles(smiles)
    else:
        molecules = supplied_molecules(records)
        molecules.smiles[:] = smiles
        if made := [record for record in records if record.embedded]:
            molecules.geometry = "embedded"
            molecules.recipe = common_recipe([it.fields.pop(RECIPE_KEY, 1) for it in made])
        found = geometry_faults(molecules)
    faults = _take_states(molecules, records, stated, charge, found | faults) | found | faults
    if molecules.geometry == "supplied":
        # The cause says more than what follows from it, such as an odd number of electrons.
        causes = impossible_geometries(molecules, found)
        faults |= {row: cause for row, cause in causes.items() if not records[row].fault}
    keys = dict.fromkeys(key for record in records if labelled for key in record.fields)
    molecules = replace(
        molecules,
        names=np.array([record.name for record in records], dtype=object),
        remarks=np.array([record.remark for record in records], dtype=object),
        properties={
            key: np.array([record.fields.get(key, "") for record in records], dtype=object)
            for key in keys
        },
        units=_units(records) if labelled else {},
    )
    return molecules, faults


def _take_states(
    molecules: Molecules,
    records: Sequence[Record],
    stated: list[dict[str, str]],
    charge: int | None,
    unusable: Faults,
) -> Faults:
    """Fill in the charges and multiplicities, and give the contradictions."""
    faults = {}
    protons = np.bincount(molecules.owners(), molecules.numbers, len(molecules)).tolist()
    for row, (record, roles) in enumerate(zip(records, stated, strict=True)):
        if row in unusable or not (roles or record.neutral or charge is not None):
            continue
        of_smiles = molecules.charges[row] if record.from_smiles else _ion_charge(record, roles)
        try:
            total = stated_charge(roles, of_smiles, charge, record.neutral)
            multiplicity = stated_multiplicity(
                roles, protons[row] - (total if total == total else 0)
            )
        except ValueError as error:
            faults[row] = str(error)
            continue
        molecules.charges[row] = total
        if multiplicity is not None:
            molecules.multiplicities[row] = multiplicity
    return faults


def _ion_charge(record: Record, roles: dict[str, str]) -> float:
    """The charge of a structure's SMILES, if that is an ion with these atoms; else NaN.

    A charge that the file states comes first, since the SMILES may be that of the parent.
    """
    marks = _CHARGED_ATOM.findall(roles.get("smiles", ""))
    total = sum(int(signs[0] + (size[:3] or str(len(signs)))) for signs, size in marks)
    if not total or roles.keys() & {"charge", "initial_charges", "charge_beside"}:
        return np.nan
    return charge_of_smiles(roles["smiles"], record.numbers) or np.nan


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
