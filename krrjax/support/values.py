"""Numbers and headings as people and programs spell them."""

import math
import re
import unicodedata
from collections.abc import Iterable, Sequence
from difflib import get_close_matches
from functools import lru_cache

# In order of preference, spelled as `folded` gives them.
NAME_KEYS = (
    *("name", "mol_id", "molecule", "molecule_name", "mol_name", "compound", "refcode_csd"),
    *("refcode", "molecule_id", "compound_id", "id", "identifier", "file", "filename"),
    *("cmpdname", "compound_name", "csd_code", "file_name"),
)
SMILES_KEYS = (
    *("smiles", "isomeric_smiles", "isomericsmiles", "canonical_smiles", "canonicalsmiles"),
    *("smile", "smi", "isosmiles", "connectivitysmiles"),
)

_MISSING = frozenset({"", "nan", "na", "n/a", "#n/a", "none", "null", "-"})
_SPELLINGS = str.maketrans({"−": "-", "–": "-", "d": "e", "D": "e", "_": "?"})
_DECIMAL_COMMA = re.compile(r"[-+−–]?\d*,\d+([eE][-+]?\d+)?")
# Polymers, variable attachments and repeats are not among them: they change the molecule.
_REMARKS = re.compile(
    r" \|(?![^|]*\b(?:Sg|m|LN|RG):)(?=[($]|r[|,]|(?:[&o^]\d+|[acfrtCH]|ctu|w[UD]?|lp|atomProp):)"
    r"[^|\s]*\|"
)
_THOUSANDS = re.compile(r"[-+−–]?[1-9]\d{0,2},\d{3}")


def plain_smiles(text: str) -> str:
    """Text without the CXSMILES remarks, as in "CC(O)CN |&1:1|", that leave a molecule as it is."""
    return _REMARKS.sub("", text) if "|" in text else text


@lru_cache(maxsize=4096)
def folded(heading: str) -> str:
    """A heading without its letter case, and with "_" for spaces and hyphens."""
    return re.sub(r"[\s_-]+", "_", unicodedata.normalize("NFKC", heading).strip().casefold())


def first_key(headings: Iterable[str], keys: Sequence[str]) -> str | None:
    """The heading that spells the earliest of `keys`."""
    found = {folded(heading): heading for heading in reversed(list(headings))}
    return next((found[key] for key in keys if key in found), None)


def look_up(wanted: str, headings: Sequence[str], owner: str, noun: str) -> str:
    """The heading that `wanted` means, whatever its letter case, or an error that lists them."""
    if wanted in headings:
        return wanted
    matches = [heading for heading in headings if folded(heading) == folded(wanted)]
    if len(matches) == 1:
        return matches[0]
    if matches:
        raise ValueError(f"{owner} has both {matches[0]!r} and {matches[1]!r}. Name one exactly.")
    by_key = {folded(heading): heading for heading in headings}
    close = [key for key in by_key if folded(wanted) in key]
    close = close or get_close_matches(folded(wanted), by_key, 1)
    hint = f" Did you mean {by_key[close[0]]!r}?" if close else ""
    listed = ", ".join(headings[:40]) + (", ..." if len(headings) > 40 else "")
    raise ValueError(f"{owner} has no {noun} {wanted!r}. It has: {listed or 'none'}.{hint}")


def parse_float(text: str) -> float:
    """`float`, which also takes Fortran's 1D-6, Mathematica's 1*^-6 and the typographic minus."""
    return float(unicodedata.normalize("NFKC", text).replace("*^", "e").translate(_SPELLINGS))


def with_points(texts: Sequence[str], comma_is_decimal: bool) -> Sequence[str]:
    """A column with its decimal commas as points.

    "1,234" has two readings. It counts as a decimal only if `comma_is_decimal` or another cell
    such as "1,5" settles it, and no cell has a decimal point.
    """
    commas = [text for text in texts if "," in text and _DECIMAL_COMMA.fullmatch(text)]
    settled = comma_is_decimal or not all(_THOUSANDS.fullmatch(text) for text in commas)
    if commas and settled and not any(re.fullmatch(r"\W?\d*\.\d+", text) for text in texts):
        return [
            text.replace(",", ".") if _DECIMAL_COMMA.fullmatch(text) else text for text in texts
        ]
    return texts


def parse_numbers(texts: Sequence[str], comma_is_decimal: bool) -> tuple[list[float], list[int]]:
    """The values of a column (NaN where missing), and the positions of cells that are no number."""
    values, wrong = [], []
    for index, text in enumerate(with_points(texts, comma_is_decimal)):
        try:
            values.append(parse_float(text) if "_" in text else float(text))
        except ValueError:
            try:
                values.append(math.nan if text.lower() in _MISSING else parse_float(text))
            except ValueError:
                values.append(math.nan)
                wrong.append(index)
    return values, wrong


def not_a_number(text: str) -> str:
    """The end of a message about a cell that should have been a finite number."""
    if text.lower() in _MISSING:
        return "is missing" + (f" ({text!r})" if text else "")
    advice = "; write every number with a decimal point and no other mark" if "," in text else ""
    return f"is {text[:60]!r}, which is not a finite number{advice}"
