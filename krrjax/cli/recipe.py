"""From the options of `krrjax train` to estimators, refusing options that do not go together."""

import math
import re
from dataclasses import dataclass
from enum import StrEnum
from typing import Any

import krrjax


class ModelName(StrEnum):
    MBTR = "mbtr"
    MBTR_PAPER = "mbtr-paper"
    COULOMB = "coulomb"
    ORBITAL = "orbital"


class KernelName(StrEnum):
    AUTO = "auto"
    GAUSSIAN = "gaussian"
    LAPLACIAN = "laplacian"


class Solver(StrEnum):
    AUTO = "auto"
    CHOLESKY = "cholesky"
    MIXED = "mixed"
    CG = "cg"


class Orbital(StrEnum):
    HOMO = "homo"
    LUMO = "lumo"
    GAP = "gap"


_ORBITAL_WORD = re.compile(r"(?<![a-z])(?:e|eps|band)?(homo|lumo|gap)(?![a-z])")
# HOMO-1 and LUMO+2 are other orbitals, and a singlet-triplet gap is no difference of two.
_OTHER_LEVEL = re.compile(r"(homo|lumo)[\W_]*(minus|plus|m|p)?[\W_]*\d|singlet|triplet")


@dataclass(frozen=True)
class Recipe:
    """The options that shape a model. A grid that is None or empty is tuned."""

    model: ModelName
    kernel: KernelName
    sigmas: list[float] | None
    lams: list[float] | None
    rhos: dict[str, list[float]]
    cv: int
    solver: Solver
    embed: bool
    new_conformers: bool = False
    relax: bool = True
    prior: Any = None

    def estimators(
        self, targets: list[str], orbitals: list[Orbital]
    ) -> list[tuple[Any, list[int]]]:
        """Unfitted estimators, each with the positions of the targets that it learns."""
        shared: dict[str, Any] = {
            "cv": self.cv,
            "solver": self.solver.value,
            "embed": self.embed,
            "new_conformers": self.new_conformers,
        }
        if self.model == ModelName.ORBITAL:
            if self.kernel != KernelName.AUTO or self.sigmas or self.lams or self.rhos:
                raise ValueError(
                    "--model orbital tunes itself. Leave out --kernel, --sigmas, --lams, --rho2 "
                    "and --rho3."
                )
            if orbitals and len(orbitals) != len(targets):
                raise ValueError("Give --orbital once for each --target, in the same order.")
            chosen = orbitals or [orbital_of(target) for target in targets]
            shared |= {"relax": self.relax, "prior": self.prior}
            names = [one.value for one in chosen]
            if 1 < len(names) == len(set(names)):
                return [(krrjax.OrbitalModel(names, **shared), list(range(len(names))))]
            return [(krrjax.OrbitalModel(name, **shared), [at]) for at, name in enumerate(names)]
        if orbitals or self.prior or not self.relax:
            raise ValueError("Each of --orbital, --prior and --no-relax goes with --model orbital.")
        if self.rhos and self.model == ModelName.COULOMB:
            raise ValueError("--rho2 and --rho3 belong to MBTR, not to --model coulomb.")
        descriptor = {
            ModelName.MBTR: krrjax.MBTR,
            ModelName.MBTR_PAPER: krrjax.MBTR.paper,
            ModelName.COULOMB: krrjax.CoulombMatrix,
        }[self.model]
        grid = {"sigmas": self.sigmas, "lams": self.lams, "rhos": self.rhos or None}
        return [
            (
                krrjax.KernelRidgeCV(self.kernel.value, descriptor=descriptor(), **grid, **shared),
                [at],
            )
            for at in range(len(targets))
        ]

    @property
    def embedding(self) -> int:
        """The recipe for geometries from SMILES, or 0 for any."""
        from krrjax.molecules.embedding import FORCE_FIELD, RELAXED

        return 0 if self.model != ModelName.ORBITAL else RELAXED if self.relax else FORCE_FIELD


def names_an_orbital(target: str) -> bool:
    return bool(_ORBITAL_WORD.search(target.casefold())) and not _OTHER_LEVEL.search(
        target.casefold()
    )


def orbital_of(target: str) -> Orbital:
    """The orbital that a name such as "E_HOMO (eV)" or "homo_lumo_gap" leaves no doubt about."""
    words = set(_ORBITAL_WORD.findall(target.casefold()))
    if words == {"homo", "lumo", "gap"}:
        words = {"gap"}
    if len(words) != 1 or _OTHER_LEVEL.search(target.casefold()):
        raise ValueError(
            f"The name {target!r} does not say which orbital it is. Give --orbital homo, lumo or "
            "gap, once for each --target."
        )
    return Orbital(words.pop())


def number_list(option: str, text: str | None, *, or_zero: bool = False) -> list[float] | None:
    """The values of an option such as `--lams 1e-6,1e-3`."""
    if text is None:
        return None
    try:
        values = [float(word) for word in text.replace(",", " ").split()]
    except ValueError:
        values = []
    if not values or not all(0 < it < math.inf or (or_zero and it == 0) for it in values):
        bound = "of 0 or more" if or_zero else "above 0"
        raise ValueError(f"{option} takes numbers {bound}, such as 0.01,0.1,1, not {text!r}.")
    return values
