"""A property of a set of molecules, looked up as a user names it and checked for training."""

import re

import numpy as np

from krrjax.molecules.container import Molecules
from krrjax.molecules.faults import Faults
from krrjax.support.values import look_up, not_a_number, parse_numbers

LEVEL_KEY = "level_of_theory"


def property_name(molecules: Molecules, wanted: str) -> str:
    """The key in `molecules.properties` that `wanted` means, whatever its letter case."""
    return look_up(wanted, list(molecules.properties), "The set of molecules", "property")


def label_values(molecules: Molecules, wanted: str) -> np.ndarray:
    """A property as finite floats, shape (n,), or an error naming the first molecule without."""
    values, faults = label_faults(molecules, wanted)
    raise_unlabelled(molecules, faults, property_name(molecules, wanted))
    return values


def raise_unlabelled(molecules: Molecules, faults: Faults, name: str) -> None:
    if faults:
        first = min(faults)
        others = f" ({len(faults):,} molecules have no usable {name}.)" if len(faults) > 1 else ""
        raise ValueError(
            f"{molecules.describe(first)}: {faults[first]}. "
            f"Give it a value or remove the molecule.{others}"
        )


def label_faults(molecules: Molecules, wanted: str) -> tuple[np.ndarray, Faults]:
    """A property as floats, shape (n,), and the reason for each value that is not finite."""
    name = property_name(molecules, wanted)
    column = molecules.properties[name]
    numeric = column.dtype.kind in "fiub"
    values = np.array(column if numeric else parse_numbers(list(map(str, column)), False)[0], float)
    faults = {}
    for row in np.flatnonzero(~np.isfinite(values)).tolist():
        cell, remark = column[row], molecules.remarks[row]
        faults[row] = f"its {name} {not_a_number(str(cell) if cell == cell else '')}"
        faults[row] += f": {remark}" if remark else ""
    return values, faults


def level_of_theory(molecules: Molecules) -> str | None:
    """The one level of theory that the molecules' files state, if any. A mixture is an error."""
    rows: dict[str, list[int]] = {}
    levels = molecules.properties.get(LEVEL_KEY, np.empty(0)).tolist()
    for row, level in enumerate(levels):
        if isinstance(level, str) and level:
            # Programs differ in their hyphens, as in def2-SVP and Def2SVP.
            rows.setdefault(re.sub(r"[-_ ]", "", level.casefold()), []).append(row)
    if len(rows) > 1:
        found = "; ".join(
            f"{len(same):,} at {levels[same[0]]}, such as {molecules.describe(same[0])}"
            for same in sorted(rows.values(), key=len, reverse=True)[:5]
        )
        raise ValueError(
            f"The molecules were computed at {len(rows)} levels of theory, whose orbital energies "
            f"can differ by an eV or more: {found}. Keep one level, or pass --mix-levels (in "
            f"Python, delete the property {LEVEL_KEY!r})."
        )
    return next((levels[same[0]] for same in rows.values()), None)
