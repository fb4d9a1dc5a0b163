"""The charge and spin that a file or an `ase.Atoms` states, under any of their usual names."""

import math
from functools import lru_cache
from typing import Any

from krrjax.support.values import SMILES_KEYS, first_key, parse_float

# The last two are sums over atoms, which a total that the file states overrules.
_ROLES = {
    "smiles": SMILES_KEYS,
    "charge": ("charge", "total_charge", "net_charge", "formal_charge", "chrg"),
    "charge_beside": ("charge_beside",),
    "multiplicity": ("multiplicity", "spin_multiplicity", "mult"),
    "spin": ("spin",),
    "unpaired": ("unpaired", "uhf"),
    "initial_charges": ("initial_charges",),
    "initial_magmoms": ("initial_magmoms",),
}


@lru_cache(maxsize=256)
def _role_keys(keys: tuple[str, ...]) -> list[tuple[str, str]]:
    found = ((role, first_key(keys, spellings)) for role, spellings in _ROLES.items())
    return [(role, key) for role, key in found if key]


def take_roles(fields: dict[str, Any]) -> dict[str, str]:
    """Remove the fields that describe the molecule and are no labels."""
    found = _role_keys(tuple(key for key in fields if isinstance(key, str)))
    return {role: text for role, key in found if (text := str(fields.pop(key)))}


def _whole(roles: dict[str, str], role: str, step: float = 1) -> float | None:
    if role not in roles:
        return None
    try:
        value = parse_float(roles[role])
    except ValueError:
        value = math.inf
    if math.isnan(value):
        return None
    if abs(value) > 1000 or abs(value - step * round(value / step)) > 0.01:
        raise ValueError(f"its {role} is {roles[role][:30]!r}, which is not a small whole number")
    return step * round(value / step)


def stated_charge(
    roles: dict[str, str], of_smiles: float, given: int | None, neutral: bool
) -> float:
    stated = _whole(roles, "charge")
    claims = {
        "its SMILES has charge": of_smiles if of_smiles == of_smiles else None,
        "the file states charge": _whole(roles, "initial_charges") if stated is None else stated,
        "the file beside it states": _whole(roles, "charge_beside"),
        "the charge given for the whole set is": given,
    }
    made = {claim: value for claim, value in claims.items() if value is not None}
    if len(set(made.values())) > 1:
        raise ValueError(", but ".join(f"{claim} {value:g}" for claim, value in made.items()))
    return next(iter(made.values()), 0 if neutral else math.nan)


def stated_multiplicity(roles: dict[str, str], electrons: float) -> float | None:
    if electrons < 0:
        raise ValueError("its charge is more than it has protons")
    multiplicity = _whole(roles, "multiplicity")
    if multiplicity is None and (spin := _whole(roles, "spin", 0.5)) is not None:
        # "spin" is 2S + 1 in some programs, and 2S or S in others. Parity tells which.
        multiplicity = 2 * spin + 1 if spin % 1 else spin + (spin + electrons + 1) % 2
    # No unpaired electrons is what programs write by default, so it states nothing.
    if multiplicity is None and (
        unpaired := _whole(roles, "unpaired") or _whole(roles, "initial_magmoms")
    ):
        multiplicity = abs(unpaired) + 1
    if multiplicity is not None and (multiplicity < 1 or (multiplicity + electrons) % 2 == 0):
        raise ValueError(
            f"{electrons:g} electrons cannot have multiplicity {multiplicity:g}; check its "
            "charge and its hydrogens"
        )
    return multiplicity
