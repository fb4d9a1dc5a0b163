"""Every other format that ASE reads, such as FHI-aims geometries, databases and trajectories."""

import re
import shutil
from array import array
from collections.abc import Iterator
from numbers import Real
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from krrjax.molecules.elements import ANGSTROM_PER_BOHR
from krrjax.molecules.formats.outputs import Output, parse_output, program_of
from krrjax.molecules.formats.qm9 import HARTREE
from krrjax.molecules.formats.records import PERIODIC, Record
from krrjax.molecules.formats.structures import read_coord
from krrjax.molecules.formats.xyz import xyz_records
from krrjax.support.sources import Source
from krrjax.support.values import parse_float

# ASE leaves the charge and the multiplicity of a Gaussian input behind.
_GAUSSIAN_STATE = r"(?m)^\s*?\n *([-+]?\d+)[ ,\t]+(\d+)[-\d ,\t]*\n *\w"
_VARIABLE = re.compile(r"(?m)^ *([A-Za-z]\w*)[ \t=,]+([-+]?\d*\.\d*(?:[eE][-+]?\d+)?) *\n")
_UNITS = "_units"
_SCHNETPACK_UNITS = {"Ha": HARTREE, "Hartree": HARTREE}


def read_through_ase(source: Source) -> Iterator[Record]:
    """One record for each structure that ASE finds."""
    from ase.io.formats import UnknownFileTypeError, filetype, ioformats

    # ASE's readers want a real, unpacked file, and tell some formats by its name.
    with TemporaryDirectory() as folder:
        copy = Path(folder) / source.path.name.removesuffix(".next_step")
        with source.binary() as stream, copy.open("wb") as target:
            shutil.copyfileobj(stream, target)
        if not copy.stat().st_size:
            return
        text = Source.of_file(copy, source.name)
        try:
            form = ioformats[filetype(str(copy))]
        except (UnknownFileTypeError, KeyError):
            if program := program_of(text):
                yield parse_output(Output.of(text, program))
                return
            raise ValueError(
                f"{source.name} is in no format that krrjax knows. It reads .xyz, .sdf, .mol2, "
                "tables of SMILES, program outputs, OE62's .json and the formats of ASE."
            ) from None
        if form.name == "turbomole":
            yield from read_coord(text)
            return
        if form.name in ("xyz", "extxyz"):
            with text.text() as lines:
                yield from xyz_records(lines, source.name)
            return
        stated = {}
        if not form.isbinary and form.name != "db":
            with text.text(by_line=False) as lines:
                content = lines.read()
            if form.name == "gaussian-in" and (state := re.search(_GAUSSIAN_STATE, content)):
                stated = {"charge": state[1], "multiplicity": state[2]}
                content = content[: state.end(2)] + _with_values(content[state.end(2) :] + "\n")
            copy.write_text(content, encoding="utf-8")
        for index, atoms in enumerate(_structures(copy, form.name, source.name), 1):
            yield _record(atoms, f"{source.name}, frame {index}", stated)


def _with_values(text: str) -> str:
    """The atoms of a Gaussian input, with the values of its variables put in their places."""
    values = dict(_VARIABLE.findall(text))
    atoms = re.split(r"(?i)\n *(?:variables:?|constants:?)? *\n", text, maxsplit=1)[0]

    def value(found: re.Match[str]) -> str:
        if found[2] not in values:
            return found[0]
        return repr(parse_float(values[found[2]]) * (-1 if found[1] == "-" else 1))

    return re.sub(r"(?<=\S[ ,\t]) *([-+]?)([A-Za-z]\w*)", value, atoms) + "\n\n"


def _rows(path: Path, form: str) -> Iterator[Any]:
    """The rows of a database, with their keys and single values in `info`."""
    from ase.db import connect

    database: Any = connect(str(path), type=form)
    # SchNetPack states the units.
    units = database.metadata.get("_property_unit_dict", {})
    units = {key: _SCHNETPACK_UNITS.get(unit, str(unit)) for key, unit in units.items()}
    in_bohr = str(database.metadata.get("_distance_unit")).lower() == "bohr"
    for row in database.select():
        atoms = row.toatoms()
        atoms.positions *= ANGSTROM_PER_BOHR if in_bohr else 1
        data = {key: np.ravel(np.asarray(it, object)) for key, it in row.data.items()}
        atoms.info |= {key: it[0] for key, it in data.items() if it.size == 1}
        atoms.info |= row.key_value_pairs | {_UNITS: units}
        yield atoms


def _structures(path: Path, form: str, name: str) -> Iterator[Any]:
    from ase.io import iread

    try:
        if form in ("db", "json"):
            yield from _rows(path, form)
        else:
            yield from iread(str(path), ":", form, parallel=False, do_not_split_by_at_sign=True)
    except Exception as error:  # ASE's parsers raise whatever a damaged file happens to cause.
        raise ValueError(
            f"{name} cannot be read in ASE's format {form!r} ({type(error).__name__}: {error})."
        ) from error


def _record(atoms: Any, where: str, stated: dict[str, str]) -> Record:
    results = getattr(atoms.calc, "results", {})
    energies = {key: results[key] for key in ("energy", "free_energy") if key in results}
    values = energies | atoms.info
    for key in ("initial_charges", "initial_magmoms"):
        if atoms.has(key):
            values[key] = atoms.arrays[key].sum().round()
    fields = {key: str(value) for key, value in values.items() if isinstance(value, Real | str)}
    embedded = fields.get("geometry") == "embedded" and bool(fields.pop("geometry"))
    return Record(
        where,
        fields=stated | fields,
        units=dict.fromkeys(energies.keys() - atoms.info.keys(), "eV") | atoms.info.get(_UNITS, {}),
        numbers=atoms.numbers.tolist(),
        positions=array("d", atoms.positions.tobytes()),
        fault=PERIODIC if atoms.pbc.any() else "",
        embedded=embedded,
    )
