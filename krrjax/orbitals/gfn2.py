"""GFN2-xTB through tblite: a self-consistent solution."""

from collections.abc import Callable
from importlib.util import find_spec
from typing import Any, NamedTuple

import numpy as np

from krrjax.molecules.elements import ANGSTROM_PER_BOHR

HOW_TO_INSTALL = 'The orbital model needs tblite, from the extra xtb: pip install ".[xtb]"'

# Gentler mixing and other starting charges seek the same state; a hotter filling would change it.
_ATTEMPTS: tuple[dict[str, float], ...] = (
    {},
    {"mixer-damping": 0.1, "max-iter": 500, "guess": 1},
    {"mixer-damping": 0.02, "max-iter": 1000},
)


class Method(NamedTuple):
    """A calculation whose results are cached. `name` is part of their keys, and of model files.

    `run` takes atomic numbers, positions in Å and a charge. It raises a ValueError with the
    reason if there is no result.
    """

    name: str
    run: Callable[[np.ndarray, np.ndarray, int], bytes]


def xtb_installed() -> bool:
    return find_spec("tblite") is not None


def solved(
    numbers: np.ndarray, positions: np.ndarray, charge: int, accuracy: float = 1.0
) -> tuple[Any, Any]:
    """tblite's calculator and its result, or a ValueError if no attempt converges."""
    from tblite.exceptions import TBLiteRuntimeError, TBLiteValueError
    from tblite.interface import Calculator

    for settings in _ATTEMPTS:
        try:
            calculator = Calculator(
                "GFN2-xTB", numbers, positions / ANGSTROM_PER_BOHR, charge, logger=lambda _: None
            )
            usual = {"verbosity": 0, "save-integrals": 1, "accuracy": accuracy}
            for name, value in (usual | settings).items():
                calculator.set(name, value)
            return calculator, calculator.singlepoint()
        except (TBLiteRuntimeError, TBLiteValueError) as error:
            failure = " ".join(str(error).split()).rstrip(".")
    raise ValueError(
        f"xTB failed, also with safer settings ({failure}); check its geometry and charge"
    )
