"""Every other format that ASE reads, such as FHI-aims geometries, PDB and trajectories."""

import re
import shutil
from array import array
from collections.abc import Iterator
from numbers import Real
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from krrjax.molecules.formats.records import PERIODIC, Record
from krrjax.molecules.formats.xyz import xyz_records
from krrjax.support.sources import Source

# These formats state a charge and a multiplicity that ASE leaves behind.
_STATES = {
    "gaussian-in": r"(?m)^\s*?\n *([-+]?\d+)[ ,\t]+(\d+)[-\d ,\t]*\n *\w",
    "gaussian-out": r"Charge = *(-?\d+) Multiplicity = *(\d+)",
    "orca-output": r"Total Charge +Charge +\.+ +(-?\d+)\s+Multiplicity +Mult +\.+ +(\d+)",
}


def read_through_ase(source: Source) -> Iterator[Record]:
    """One record for each structure that ASE finds."""
    from ase.io.formats import UnknownFileTypeError, filetype, ioformats

    # ASE's readers want a real, unpacked file, and tell some formats by its name.
    with TemporaryDirectory() as folder:
        copy = Path(folder) / source.path.name
        with source.binary() as stream, copy.open("wb") as target:
            shutil.copyfileobj(stream, target)
        if not copy.stat().st_size:
            return
        try:
            form = ioformats[filetype(str(copy))]
        except (UnknownFileTypeError, KeyError):
            raise ValueError(
                f"{source.name} is in no format that krrjax knows. It reads .xyz, .sdf, tables "
                "of SMILES (.csv, .tsv, .smi), OE62's .json and the formats of ASE."
            ) from None
        text = Source.of_file(copy, source.name)
        if form.name in ("xyz", "extxyz"):
            with text.text() as lines:
                yield from xyz_records(lines, source.name)
            return
        stated = {}
        if not form.isbinary and form.name != "db":
            with text.text(by_line=False) as lines:
                content = lines.read()
            copy.write_text(content, encoding="utf-8")
            if form.name in _STATES and (state := re.search(_STATES[form.name], content)):
                stated = {"charge": state[1], "multiplicity": state[2]}
        for index, atoms in enumerate(_structures(copy, form.name, source.name), 1):
            yield _record(atoms, f"{source.name}, frame {index}", stated)


def _structures(path: Path, form: str, name: str) -> Iterator[Any]:
    from ase.io import iread

    try:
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
        units=dict.fromkeys(energies.keys() - atoms.info.keys(), "eV"),
        numbers=atoms.numbers.tolist(),
        positions=array("d", atoms.positions.tobytes()),
        fault=PERIODIC if atoms.pbc.any() else "",
        embedded=embedded,
    )
