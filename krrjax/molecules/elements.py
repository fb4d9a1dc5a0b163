"""The periodic table, here so that fitting needs no chemistry package."""

from collections.abc import Iterable

import numpy as np

SYMBOLS = tuple(
    """X H He Li Be B C N O F Ne Na Mg Al Si P S Cl Ar K Ca Sc Ti V Cr Mn Fe Co Ni Cu Zn Ga Ge As
    Se Br Kr Rb Sr Y Zr Nb Mo Tc Ru Rh Pd Ag Cd In Sn Sb Te I Xe Cs Ba La Ce Pr Nd Pm Sm Eu Gd Tb
    Dy Ho Er Tm Yb Lu Hf Ta W Re Os Ir Pt Au Hg Tl Pb Bi Po At Rn Fr Ra Ac Th Pa U Np Pu Am Cm Bk
    Cf Es Fm Md No Lr Rf Db Sg Bh Hs Mt Ds Rg Cn Nh Fl Mc Lv Ts Og""".split()  # noqa: SIM905
)
NUMBERS = {symbol: number for number, symbol in enumerate(SYMBOLS) if number}
NOBLE_GASES = tuple(NUMBERS[symbol] for symbol in ("He", "Ne", "Ar", "Kr", "Xe", "Rn"))

_NON_METALS = "H B C N O F Si P S Cl Ge As Se Br Sb Te I At"
# By atomic number.
IS_METAL = np.ones(len(SYMBOLS), bool)
IS_METAL[[0, *NOBLE_GASES, *(NUMBERS[symbol] for symbol in _NON_METALS.split())]] = False

# In Å by atomic number, from Cordero et al. 2008, which ends at Cm. Later elements get 2 Å.
COVALENT_RADII = np.full(len(SYMBOLS), 2.0)
COVALENT_RADII[:97] = """
    0.20 0.31 0.28 1.28 0.96 0.84 0.76 0.71 0.66 0.57 0.58 1.66 1.41 1.21 1.11 1.07 1.05 1.02 1.06
    2.03 1.76 1.70 1.60 1.53 1.39 1.39 1.32 1.26 1.24 1.32 1.22 1.22 1.20 1.19 1.20 1.20 1.16 2.20
    1.95 1.90 1.75 1.64 1.54 1.47 1.46 1.42 1.39 1.45 1.44 1.42 1.39 1.39 1.38 1.39 1.40 2.44 2.15
    2.07 2.04 2.03 2.01 1.99 1.98 1.98 1.96 1.94 1.92 1.92 1.89 1.90 1.87 1.87 1.75 1.70 1.62 1.51
    1.44 1.41 1.36 1.36 1.32 1.45 1.46 1.48 1.40 1.50 1.50 2.60 2.21 2.15 2.06 2.00 1.96 1.90 1.87
    1.80 1.69
""".split()  # noqa: SIM905

# Pauling's, by atomic number, up to Rn. He, Ne and Ar have Allen's, and later elements get 1.2.
ELECTRONEGATIVITY = np.full(len(SYMBOLS), 1.2)
ELECTRONEGATIVITY[1:87] = """
    2.20 4.16 0.98 1.57 2.04 2.55 3.04 3.44 3.98 4.79 0.93 1.31 1.61 1.90 2.19 2.58 3.16 3.24 0.82
    1.00 1.36 1.54 1.63 1.66 1.55 1.83 1.88 1.91 1.90 1.65 1.81 2.01 2.18 2.55 2.96 3.00 0.82 0.95
    1.22 1.33 1.60 2.16 1.90 2.20 2.28 2.20 1.93 1.69 1.78 1.96 2.05 2.10 2.66 2.60 0.79 0.89 1.10
    1.12 1.13 1.14 1.13 1.17 1.20 1.20 1.10 1.22 1.23 1.24 1.25 1.10 1.27 1.30 1.50 2.36 1.90 2.20
    2.20 2.28 2.54 2.00 1.62 1.87 2.02 2.00 2.20 2.20
""".split()  # noqa: SIM905

ANGSTROM_PER_BOHR = 0.529177210903
EV_PER_HARTREE = 27.211386245988


def symbol_list(numbers: Iterable[int]) -> str:
    """Atomic numbers as text for a message: "H, C, O"."""
    return ", ".join(SYMBOLS[number] for number in numbers)
