"""`Job`: what a quantum-chemistry program found for one molecule."""

from array import array
from dataclasses import dataclass, field

from krrjax.molecules.formats.records import Record
from krrjax.molecules.labels import LEVEL_KEY

NOT_FINISHED = "the job did not finish; look at the end of its output, and run it again"
NO_SCF = "the job's SCF did not converge; run it again with safer settings"
NOT_OPTIMISED = "the job's geometry optimisation did not converge; continue it from its last step"
NO_GEOMETRY = "the output holds no geometry"

# Two programs' names for one method.
_SYNONYMS = {"PBE1PBE": "PBE0", "PBEPBE": "PBE", "RHF": "HF", "UHF": "HF", "BP": "BP86"}


@dataclass
class Job:
    """Empty where the output does not say.

    Attributes:
        numbers: Atomic numbers.
        positions: x, y and z of each atom in turn at the last geometry, in Å.
        occupied, empty: Orbital energies of both spins, in eV.
        level: The level of theory, from `level_name`.
        failure: Why the results cannot be trusted.
    """

    numbers: list[int] = field(default_factory=list)
    positions: list[float] = field(default_factory=list)
    charge: str = ""
    multiplicity: str = ""
    occupied: list[float] = field(default_factory=list)
    empty: list[float] = field(default_factory=list)
    level: str = ""
    failure: str = ""

    def record(self, where: str) -> Record:
        if self.failure or not self.numbers:
            return Record(where, fault=self.failure or NO_GEOMETRY)
        energies = {"homo": max(self.occupied, default=None), "lumo": min(self.empty, default=None)}
        if self.occupied and self.empty:
            energies["gap"] = min(self.empty) - max(self.occupied)
        labels = {key: str(value) for key, value in energies.items() if value is not None}
        stated = {"charge": self.charge, "multiplicity": self.multiplicity, LEVEL_KEY: self.level}
        return Record(
            where,
            fields=labels | {key: text for key, text in stated.items() if text},
            units=dict.fromkeys(labels, "eV"),
            numbers=self.numbers,
            positions=array("d", self.positions),
        )


def level_name(method: str, basis: str, solvent: str) -> str:
    """As in "B3LYP/6-31G(D) in water", spelled alike for all programs."""
    method = _SYNONYMS.get(method.upper(), method.upper())
    basis = basis.upper().replace("**", "(D,P)").replace("*", "(D)")
    return "/".join(filter(None, [method, basis])) + (f" in {solvent.lower()}" if solvent else "")
