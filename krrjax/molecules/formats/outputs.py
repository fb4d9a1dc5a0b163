"""Outputs of Gaussian, ORCA, Psi4, Q-Chem, NWChem, GAMESS and the other programs of cclib."""

import io
import logging
import re
import warnings
from collections.abc import Iterator
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from krrjax.molecules.formats.fchk import fchk_job
from krrjax.molecules.formats.job import NO_SCF, NOT_FINISHED, NOT_OPTIMISED, Job, level_name
from krrjax.molecules.formats.orca import orca_job
from krrjax.molecules.formats.records import Record
from krrjax.support.sources import Source

OUTPUT_SUFFIXES = (
    *(".log", ".out", ".output", ".dat", ".g09", ".g16", ".nwo", ".nwout", ".qcout", ".gamess"),
    *(".gms", ".adfout", ".fchk"),
)

# A program names itself in its banner, though a queue's messages may come first.
_BANNER_LINES = 500
_NO_CLOSING_LINE = ("GAMESSDAT", "Molcas", "Psi3")
# cclib calls a file a success if any of its jobs ended well. These are the marks of a job's start
# or failure, and of its good end.
_SEVERAL_JOBS = {
    "Gaussian": (
        ("Link1:  Proceeding", "Initial command:", "Error termination"),
        "Normal termination",
    ),
    "QChem": (("Welcome to Q-Chem", "Q-Chem fatal error"), "Total job time:"),
}
# These programs can end normally after an SCF that did not converge.
_UNCONVERGED = {
    "Gaussian": (r"criterion not met\.?\s+SCF Done:", "SCF Done:"),
    "GAMESS": ("SCF IS UNCONVERGED", "DENSITY CONVERGED|ENERGY CONVERGED|DIIS CONVERGED"),
    "QChem": ("Convergence failure|SCF failed to converge", "Convergence criterion met"),
}
# Blocks that we do not need and cclib 1.8 fails on: the infinite rotational constant of a linear
# molecule, and a basis whose name has a space.
_HIDDEN = {"Gaussian": " Rotational constants (GHZ):", "NWChem": ' Summary of "'}
_NWCHEM_BASIS = re.compile(r'Summary of "ao basis" ->.*\n(?:.*\n){3}((?: \S.*\n)+)')


class Output(NamedTuple):
    """An output file as plain data, which another process can parse."""

    name: str
    program: str
    content: bytes

    @classmethod
    def of(cls, source: Source, program: str) -> "Output":
        with source.binary(by_line=True) as stream:
            return cls(source.name, program, stream.read())


def program_of(source: Source) -> str | None:
    """The name of cclib's parser for this file, or None if it is no program's output."""
    from cclib.io.ccio import guess_filetype

    if source.suffix == ".fchk":
        return "FChk"
    with source.binary() as stream:
        head = _text(stream.read(200 * _BANNER_LINES))
    parser: Any = guess_filetype(islice(head.splitlines(), _BANNER_LINES))
    return parser and parser.__name__


def parse_output(output: Output) -> Record:
    """One molecule at its last geometry, or the reason why the job cannot be used."""
    text = _text(output.content)
    own = {"ORCA": orca_job, "FChk": fchk_job}.get(output.program)
    job = own(text) if own else _cclib_job(output.program, text)
    return job.record(output.name)


def _text(content: bytes) -> str:
    """Titles and paths in an output come in the cluster's encoding, and are never used."""
    return io.TextIOWrapper(io.BytesIO(content), "utf-8-sig", "replace").read()


def _cclib_job(program: str, text: str) -> Job:
    from cclib.io import ccio

    if failure := _failure_in_text(program, text):
        return Job(failure=failure)
    shown = text.replace(_HIDDEN[program], " ") if program in _HIDDEN else text
    parser = getattr(ccio, program)(io.StringIO(shown), loglevel=logging.CRITICAL + 1)
    if program == "NWChem":
        # cclib expects this from the hidden block, only to name the basis functions.
        parser.shells = {"type": "spherical"}
    try:
        with warnings.catch_warnings(action="ignore"):
            data = parser.parse()
    except Exception as error:  # cclib raises whatever a damaged file happens to cause.
        reason = f"{type(error).__name__}: {error}".strip(": ")
        return Job(
            failure=f"cclib cannot read this {program} output ({reason}); it may be cut short"
        )
    if not (data.metadata.get("success") or program in _NO_CLOSING_LINE):
        return Job(failure=NOT_FINISHED)
    # Gaussian ends such a job with an error, and prints the same table for a mere force.
    optimised = len(getattr(data, "geovalues", ())) > 1
    if not getattr(data, "optdone", not optimised) and program != "Gaussian":
        return Job(failure=NOT_OPTIMISED)
    numbers, steps = getattr(data, "atomnos", []), getattr(data, "atomcoords", [])
    if not len(steps) or np.shape(steps[-1]) != (len(numbers), 3):
        return Job()
    if program == "NWChem":
        data.metadata["basis_set"] = _nwchem_basis(text)
    job = Job(
        numbers=np.asarray(numbers).tolist(),
        positions=np.ravel(steps[-1]).tolist(),
        charge=str(getattr(data, "charge", "")),
        multiplicity=str(getattr(data, "mult", "")),
        level=_level(data.metadata),
    )
    for energies, filled in _spins(data):
        job.occupied += energies[:filled][np.isfinite(energies[:filled])].tolist()
        job.empty += energies[filled:][np.isfinite(energies[filled:])].tolist()
    return job


def _failure_in_text(program: str, text: str) -> str:
    if program in _UNCONVERGED:
        failed, converged = (_last_end(pattern, text) for pattern in _UNCONVERGED[program])
        if failed and failed >= converged:
            return NO_SCF
    if program == "Gaussian" and text.rfind("Number of steps exceeded") > text.rfind("Normal term"):
        return NOT_OPTIMISED
    if program in _SEVERAL_JOBS:
        starts, end = _SEVERAL_JOBS[program]
        if max(map(text.rfind, starts)) >= text.rfind(end):
            return NOT_FINISHED
    return ""


def _last_end(pattern: str, text: str) -> int:
    return max((found.end() for found in re.finditer(pattern, text)), default=0)


def _spins(data: Any) -> Iterator[tuple[np.ndarray, int]]:
    """The orbital energies of each spin in eV, and how many of them are occupied."""
    levels, homos = getattr(data, "moenergies", []), list(getattr(data, "homos", []))
    if len(levels) == 1 and homos:
        # A restricted open shell has one set of orbitals, filled up to its last unpaired electron.
        homos = [max(homos)]
    for energies, homo in zip(levels, homos, strict=False):
        yield np.asarray(energies, float), homo + 1


def _nwchem_basis(text: str) -> str:
    """The names in the last summary of the orbital basis, which has a row for each element."""
    rows = ["", *_NWCHEM_BASIS.findall(text)][-1]
    return " + ".join(sorted(set(re.findall(r"(?m)^ \S+ +(\S+(?: \S+)*)", rows))))


def _level(metadata: dict[str, Any]) -> str:
    last_method = ["", *metadata.get("methods", [])][-1]
    method = metadata.get("functional", "DFT") if last_method == "DFT" else last_method
    solvent = metadata.get("solvent_name") or ("a solvent" if "solvent_model" in metadata else "")
    return level_name(str(method), str(metadata.get("basis_set", "")), solvent)
