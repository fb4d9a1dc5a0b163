"""The few entries of a formatted checkpoint file that make a molecule.

cclib 1.8 fails on many of these files, and drops their method.
"""

import re

from krrjax.molecules.elements import ANGSTROM_PER_BOHR, EV_PER_HARTREE
from krrjax.molecules.formats.job import Job, level_name


def fchk_job(text: str) -> Job:
    """The current geometry and its orbitals. The file does not say whether its job converged."""
    try:
        numbers, nuclei = _entry("Atomic numbers", text), _entry("Nuclear charges", text)
        places = _entry("Current cartesian coordinates", text)
        alpha = _entry("Alpha Orbital Energies", text)
        (charge,), (multiplicity,) = _entry("Charge", text), _entry("Multiplicity", text)
        spins = [("alpha", alpha)]
        # A restricted open shell has one set of orbitals, filled up to its last unpaired electron.
        if "\nBeta Orbital Energies" in text:
            spins.append(("beta", _entry("Beta Orbital Energies", text)))
        filled = [int(_entry(f"Number of {spin} electrons", text)[0]) for spin, _ in spins]
    except ValueError as error:
        return Job(failure=f"this checkpoint file cannot be read ({error}); it may be cut short")
    job = Job(charge=f"{charge:g}", multiplicity=f"{multiplicity:g}")
    # A ghost atom has basis functions and no nucleus.
    for atom in (at for at, nucleus in enumerate(nuclei[: len(numbers)]) if nucleus):
        job.numbers.append(int(numbers[atom]))
        job.positions += [x * ANGSTROM_PER_BOHR for x in places[3 * atom : 3 * atom + 3]]
    for (_, energies), count in zip(spins, filled, strict=True):
        job.occupied += [energy * EV_PER_HARTREE for energy in energies[:count]]
        job.empty += [energy * EV_PER_HARTREE for energy in energies[count:]]
    # The second line has the kind of job, the method after R, U or RO, and the basis.
    _, method, basis, *_ = *text.split("\n", 2)[1].split(), "", "", ""
    job.level = level_name(
        re.sub("^(RO|U)" if multiplicity > 1 else "^[RU]", "", method), basis, ""
    )
    return job


def _entry(title: str, text: str) -> list[float]:
    found = re.search(rf"\n{title} +[IR] +(?:N= *(\d+))?([-+.\dE\s]*)\n(?=[A-Za-z]|\Z)", text)
    values = found[2].split() if found else []
    if not found or len(values) != int(found[1] or 1):
        raise ValueError(f"it has no complete entry {title!r}")
    return list(map(float, values))
