"""The few blocks of an ORCA output that make a molecule. cclib 1.8 fails on those of ORCA 6."""

import re

from krrjax.molecules.elements import EV_PER_HARTREE, NUMBERS
from krrjax.molecules.formats.job import NO_SCF, NOT_FINISHED, NOT_OPTIMISED, Job, level_name

_ATOM = re.compile(r"(?m)^ *([A-Za-z]+)\S* +(-?\d+\.\d+) +(-?\d+\.\d+) +(-?\d+\.\d+) *$")
_ORBITAL = re.compile(r"(?m)^ *\d+ +(\d\.\d+) +(-?\d+\.\d+) +-?\d+\.\d+")
# Rows of numbers, and the titles that stand between those of the two spins.
_ORBITAL_BLOCK = re.compile(r"(?:(?: *\d+ +\d\.\d+ .*|.*SPIN .*|.* OCC .*|\*Only.*|[- ]*)\n)*")
_METHOD = re.compile(
    r"(?:RI-|DLPNO-)?(?:[RU]?HF(?:-3C)?|MP2|CCSD.*|AM1|PM3|LDA|BP(?:86)?|(?:GFN\d-)?XTB\d?"
    r"|\S*(?:LYP|PBE|TPSS|SCAN|B97|B95|PW|P86|M06|MN15)\S*)"
)


def orca_job(text: str) -> Job:
    """The last geometry and the orbitals that belong to it."""
    text = "\n".join(map(str.rstrip, text.split("\n")))
    job = Job(failure=_failure(text))
    start = text.rfind("CARTESIAN COORDINATES (ANGSTROEM)")
    if start < 0:
        return job
    for symbol, *place in _ATOM.findall(text[start:].partition("\n\n")[0]):
        job.numbers.append(NUMBERS.get(symbol.capitalize(), 0))
        job.positions += map(float, place)
    job.charge = _last(r"Total Charge +Charge +\.+ +(-?\d+)", text)
    job.multiplicity = _last(r"Multiplicity +Mult +\.+ +(\d+)", text)
    _, found, rest = text[start:].rpartition("\nORBITAL ENERGIES\n")
    if found and (block := _ORBITAL_BLOCK.match(rest)):
        for occupation, energy in _ORBITAL.findall(block[0]):
            side = job.occupied if float(occupation) >= 0.5 else job.empty
            side.append(float(energy) * EV_PER_HARTREE)
    typed = "\n".join(re.findall(r"(?m)^\| *\d+> *([^#\n]*)", text)).upper()
    keywords = " ".join(re.findall(r"(?m)^!(.*)", typed)).split()
    methods = [word for word in keywords if _METHOD.fullmatch(word)]
    method = methods[-1] if methods else _last(r"\bFUNCTIONAL +(\S+)", typed)
    solvent = _last(r"(?:\b(?:CPCM|SMD|ALPB)\(|SMDSOLVENT +\")([^)\"]+)", typed)
    job.level = level_name(method, _last(r"utilizes the basis: *(\S+)", text), solvent)
    return job


def _failure(text: str) -> str:
    if text.rfind("SCF NOT CONVERGED") > text.rfind("SCF CONVERGED"):
        return NO_SCF
    if "ORCA TERMINATED NORMALLY" not in text:
        return NOT_FINISHED
    if text.rfind("GEOMETRY OPTIMIZATION CYCLE") > text.rfind("THE OPTIMIZATION HAS CONVERGED"):
        return NOT_OPTIMISED
    return ""


def _last(pattern: str, text: str) -> str:
    return ["", *re.findall(pattern, text)][-1]
