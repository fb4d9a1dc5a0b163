"""A property of a set of molecules, looked up as a user names it and checked for training."""

import numpy as np

from krrjax.molecules.container import Molecules
from krrjax.support.values import look_up, not_a_number, parse_numbers


def property_name(molecules: Molecules, wanted: str) -> str:
    """The key in `molecules.properties` that `wanted` means, whatever its letter case."""
    return look_up(wanted, list(molecules.properties), "The set of molecules", "property")


def label_values(molecules: Molecules, wanted: str) -> np.ndarray:
    """A property as finite floats, shape (n,), or an error naming the first molecule without."""
    name = property_name(molecules, wanted)
    column = molecules.properties[name]
    numeric = column.dtype.kind in "fiub"
    values = np.array(column if numeric else parse_numbers(list(map(str, column)), False)[0], float)
    wrong = np.flatnonzero(~np.isfinite(values))
    if wrong.size:
        cell = column[wrong[0]]
        others = f" ({wrong.size:,} molecules have no usable {name}.)" if wrong.size > 1 else ""
        raise ValueError(
            f"{molecules.describe(wrong[0])}: its {name} "
            f"{not_a_number(str(cell) if cell == cell else '')}. "
            f"Give it a value or remove the molecule.{others}"
        )
    return values
