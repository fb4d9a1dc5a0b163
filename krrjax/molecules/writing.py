"""Molecules as extended XYZ, in a form that `read` and ASE both read back."""

import json
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from krrjax.molecules.container import RECIPE_KEY, Molecules
from krrjax.molecules.elements import SYMBOLS
from krrjax.molecules.faults import geometry_faults, raise_first
from krrjax.molecules.formats.xyz import JSON_MARK
from krrjax.support.files import PathLike, replacing

_OWN_KEYS = ("name", "smiles", "charge", "multiplicity", "geometry", RECIPE_KEY, "units")
_RESERVED = (*_OWN_KEYS, "properties", "lattice", "pbc", "stress", "virial")
# ASE would make numbers or booleans of such text, and a line break would end the comment.
_MISREAD = re.compile(
    r"(?:[\s,]|[-+\d._e]|nan|inf(?:inity)?|true|false|t|f)*+\Z|_JSON |.*[^ -~]", re.I | re.S
)


def write_xyz(path: PathLike, molecules: Molecules) -> None:
    """Write one extended XYZ file, which appears only when it is complete."""
    with xyz_writer(path) as write:
        write(molecules)


@contextmanager
def xyz_writer(path: PathLike) -> Iterator[Callable[[Molecules], None]]:
    """Yield `write(molecules)`, which appends to a file that appears only when it is complete.

    A label that has the name of one of the format's own keys gets a trailing underscore.
    """
    with replacing(path) as scratch, scratch.open("w", encoding="utf-8", newline="\n") as stream:
        yield lambda molecules: stream.writelines(_frames(molecules))


def _frames(molecules: Molecules) -> Iterator[str]:
    raise_first(molecules, geometry_faults(molecules))
    keys = {
        name: " ".join(name.split()) + "_" * (name.lower() in _RESERVED)
        for name in molecules.properties
    }
    columns = {
        "name": molecules.names.tolist(),
        "smiles": molecules.smiles.tolist(),
        "charge": [value if value != value else round(value) for value in molecules.charges],
        "multiplicity": [it if it != it else round(it) for it in molecules.multiplicities],
        **{_quoted(keys[name]): column.tolist() for name, column in molecules.properties.items()},
    }
    common = ['pbc="F F F"']
    if molecules.geometry == "embedded":
        common.append(f"geometry=embedded {RECIPE_KEY}={molecules.recipe}")
    if units := {keys[name]: unit for name, unit in molecules.units.items() if name in keys}:
        common.append(f"units={_quoted(JSON_MARK + json.dumps(units))}")
    for index, size in enumerate(molecules.sizes.tolist()):
        values = ((key, column[index]) for key, column in columns.items())
        pairs = [f"{key}={_value(it)}" for key, it in values if it == it and it != ""]
        yield f"{size}\nProperties=species:S:1:pos:R:3 {' '.join(pairs + common)}\n"
        span = slice(*molecules.offsets[index : index + 2])
        atoms = zip(molecules.numbers[span], molecules.positions[span].tolist(), strict=True)
        for number, (x, y, z) in atoms:
            yield f"{SYMBOLS[number]:<2} {x:15.10f} {y:15.10f} {z:15.10f}\n"


def _value(value: Any) -> str:
    if not isinstance(value, str):
        return repr(int(value) if isinstance(value, bool) else value)
    return _quoted(JSON_MARK + json.dumps(value) if _MISREAD.match(value) else value)


def _quoted(text: str) -> str:
    if re.fullmatch(r"[\w.+-]+", text):
        return text
    return '"' + text.replace("\\", "\\\\").replace('"', '\\"') + '"'
