"""Molecules that are already in Python: SMILES, RDKit molecules and DataFrames."""

from collections.abc import Iterator
from numbers import Real
from typing import Any

import numpy as np

from krrjax.molecules.formats.records import Record
from krrjax.molecules.formats.sdf import take_atoms
from krrjax.molecules.formats.tabular import ROWS_AT_ONCE, smiles_records
from krrjax.support.tables import Columns, frame_batches
from krrjax.support.values import parse_numbers, plain_smiles


def holds_objects(data: Any) -> bool:
    """Whether `data` has SMILES or RDKit molecules. Numbers, even as text, are features."""
    if _is_frame(data):
        return any(holds_objects(column) for _, column in data.items())
    first = next((item for item in _items(data) if not _is_missing(item)), None)
    return _is_rdkit(first) or (isinstance(first, str) and bool(parse_numbers([first], False)[1]))


def object_records(data: Any, columns: Columns) -> Iterator[Record]:
    """One record for each row or item, even a missing one."""
    if _is_frame(data):
        return _frame_records(data, columns)
    items = list(_items(data))
    for index, item in enumerate(items, 1):
        if not (isinstance(item, str) or _is_rdkit(item) or _is_missing(item)):
            raise ValueError(
                f"Item {index} is neither a SMILES nor an RDKit molecule: {item!r:.60}."
            )
    return _item_records(items)


def _item_records(items: list[Any]) -> Iterator[Record]:
    """RDKit molecules keep their coordinates if all have them in 3D, with their hydrogens."""
    from rdkit import Chem

    supplied = all(_is_missing(item) or _has_geometry(item) for item in items)
    for index, item in enumerate(items, 1):
        record = Record(f"item {index}", from_smiles=not supplied, embedded=not supplied)
        if _is_rdkit(item):
            own = item.GetPropsAsDict(autoConvertStrings=False)
            record.fields = {key: str(it) for key, it in own.items() if isinstance(it, str | Real)}
            smiles = Chem.MolToSmiles(Chem.RemoveHs(item, sanitize=False))
            record.name = item.GetProp("_Name") if item.HasProp("_Name") else ""
        else:
            smiles = plain_smiles(item.strip()) if isinstance(item, str) else ""
        record.fields = {key: it for key, it in record.fields.items() if key.lower() != "smiles"}
        record.fields["smiles"], record.name = smiles, record.name or smiles
        if _is_missing(item):
            record.fault = "it is missing, as when RDKit cannot read a molecule"
        elif supplied:
            record.neutral = True
            take_atoms(record, Chem.Mol(item), marked_2d=False)
        yield record


def _frame_records(frame: Any, columns: Columns) -> Iterator[Record]:
    """A column of RDKit molecules, as PandasTools makes, comes before any of SMILES."""
    held = [key for key, column in frame.items() if any(map(_is_rdkit, column.dropna().head(1)))]
    held = [key for key in held if columns.smiles in (None, str(key))]
    if len(held) != 1:
        yield from smiles_records(frame_batches(frame, "the DataFrame", ROWS_AT_ONCE, columns))
        return
    structures = list(_item_records(list(frame[held[0]])))
    frame = frame.copy()
    frame[held[0]] = [record.fields["smiles"] for record in structures]
    tables = frame_batches(
        frame, "the DataFrame", ROWS_AT_ONCE, columns._replace(smiles=str(held[0]))
    )
    for row, record in zip(smiles_records(tables), structures, strict=True):
        record.where, record.name, record.units = row.where, row.name, row.units
        record.fields |= row.fields
        yield record


def _items(data: Any) -> Any:
    """The items of a list, a Series or one column of an array; none for anything else."""
    if isinstance(data, str) or _is_rdkit(data):
        return [data]
    if isinstance(data, list | tuple) or type(data).__name__.endswith("MolSupplier"):
        return data
    if getattr(getattr(data, "dtype", None), "kind", "f") in "OUT" and data.shape[1:] in ((), (1,)):
        return np.asarray(data, dtype=object).ravel()
    return []


def _is_frame(data: Any) -> bool:
    return hasattr(data, "columns") and hasattr(data, "iloc")


def _is_rdkit(item: Any) -> bool:
    return hasattr(item, "GetNumConformers")


def _is_missing(item: Any) -> bool:
    if isinstance(item, str):
        return not item.strip()
    return (
        item is None
        or type(item).__name__ == "NAType"
        or (isinstance(item, float) and item != item)
    )


def _has_geometry(item: Any) -> bool:
    from rdkit import Chem

    if not (_is_rdkit(item) and item.GetNumConformers() and item.GetConformer().Is3D()):
        return False
    mol = Chem.Mol(item)
    mol.UpdatePropertyCache(strict=False)
    return not any(atom.GetTotalNumHs() for atom in mol.GetAtoms())
