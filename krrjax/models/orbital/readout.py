"""From labels in any unit and with either sign to energies in eV with xTB's sign, and back."""

import warnings
from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from krrjax.models.training import Targets
from krrjax.molecules.elements import EV_PER_HARTREE
from krrjax.orbitals.correction import SIGNS

_IN_ONE_EV = {
    **{"ev": 1.0, "mev": 1000.0, "hartree": 1 / EV_PER_HARTREE, "kcal/mol": 23.060548},
    **{"kj/mol": 96.485332, "cm-1": 8065.5439},
}
# DFT's and GW's values over xTB's, roughly: in their spread, and in their size.
_USUAL_SPREAD = {"homo": 1.0, "lumo": 0.7, "gap": 0.8}
_USUAL_SIZE = {"homo": 0.7, "gap": 1.5}
# In eV. Labels that were rounded to 0.001 Hartree still agree.
_SAME_GAP = 0.05


def checked_orbitals(orbital: Any) -> tuple[str, ...]:
    """The parameter `orbital`, as one name for each column of y."""
    names = (orbital,) if isinstance(orbital, str) else orbital
    if not (isinstance(names, list | tuple) and names and all(str(it) in SIGNS for it in names)):
        raise ValueError(
            f"orbital must be 'homo', 'lumo' or 'gap', not {orbital!r}. A list of them learns "
            "several together."
        )
    if len(set(names)) < len(names):
        raise ValueError(f"orbital names one twice: {orbital!r}. Fit a model for each.")
    return tuple(map(str, names))


def of_sides(orbital: str, sides: np.ndarray) -> Any:
    """A target, from the HOMO and the LUMO in the last axis."""
    return sum(sign * sides[..., side] for side, sign in SIGNS[orbital].items())


class Readout(NamedTuple):
    """The t targets are the energies of the h corrections, `heads`, times `matrix`, (h, t)."""

    heads: tuple[str, ...]
    matrix: np.ndarray

    @classmethod
    def of(cls, orbitals: Sequence[str], targets: Targets, sides: np.ndarray) -> Self:
        """`sides` is a first guess of each molecule's HOMO and LUMO in eV, shape (n, 2)."""
        labels, scales = dict(zip(orbitals, targets.values.T, strict=True)), dict[str, float]()
        for name in sorted(orbitals, key=["homo", "gap", "lumo"].index):
            unit = targets.units[orbitals.index(name)]
            if np.isfinite(labels[name]).any():
                scales[name] = _scale(name, labels[name], of_sides(name, sides), unit, scales)
        factors = _gap_factors(labels, scales) if len(orbitals) == len(SIGNS) else None
        heads = tuple(it for it in SIGNS if it in orbitals and (it != "gap" or factors is None))
        columns = [[scales[it] * (it == name) for it in heads] for name in orbitals]
        if factors is not None:
            columns[orbitals.index("gap")] = list(factors * [scales[it] for it in heads])
        return cls(heads, np.array(columns).T)

    def energies(self, orbitals: Sequence[str], labels: np.ndarray) -> np.ndarray:
        """Each head's labels in eV, shape (n, h). A gap and one side give the other side."""
        own = [orbitals.index(it) for it in self.heads]
        energies = labels[:, own] / self.matrix[range(len(own)), own]
        return self.completed(orbitals, labels, energies)

    def completed(self, orbitals: Sequence[str], labels: Any, energies: np.ndarray) -> np.ndarray:
        if len(self.heads) == len(orbitals):
            return energies
        gaps, factors = labels[:, (at := orbitals.index("gap"))], self.matrix[:, at]
        implied = (gaps[:, None] - (energies * factors)[:, ::-1]) / factors
        return np.where(np.isnan(energies), implied, energies)


def _scale(
    name: str, labels: np.ndarray, guesses: np.ndarray, unit: str | None, others: dict[str, float]
) -> float:
    """What one eV of xTB's is in the labels. Medians and ranks keep wild labels out of it."""
    from scipy.stats import rankdata

    known = np.isfinite(labels)
    both = np.array([labels[known], guesses[known]])
    size = _IN_ONE_EV.get((unit or "").casefold()) or _unit(name, both, others)
    ranks = rankdata(both, axis=1) - (known.sum() + 1) / 2
    agreement = ranks[0] @ ranks[1] / max(np.linalg.norm(ranks, axis=1).prod(), 1e-300)
    if agreement**2 * known.sum() < 4:
        # The labels do not show their sign. A HOMO is bound, and a gap is open.
        usual = np.median(both[0]) * np.median(both[1])
        agreement = others.get("homo", agreement) if name == "lumo" else usual
    return float(np.copysign(size, agreement))


def _unit(name: str, both: np.ndarray, others: dict[str, float]) -> float:
    """The likeliest size of one eV, for labels and xTB's values of shape (2, n)."""
    middles, units = np.median(both, axis=1), np.array(list(_IN_ONE_EV.values()))
    spreads = np.quantile(abs(both - middles[:, None]), 0.75, axis=1)
    # The spread survives a shifted zero, as of a redox potential, but few labels show it poorly.
    varied, doubt = spreads[0] > 0 and spreads[1] > 1e-4, 0.25 + 1.5 / both.shape[1] ** 0.5
    ratio = spreads[0] / spreads[1] / _USUAL_SPREAD[name] if varied else 1.0
    costs = (np.log(ratio / units) / doubt) ** 2 * varied
    if name in _USUAL_SIZE and middles.all():
        sizes = np.log(abs(middles[0] / middles[1]) / _USUAL_SIZE[name] / units)
        costs += np.minimum((sizes / 0.35) ** 2, 9)
    else:
        costs += (12 if others else 4) * (units != abs(next(iter(others.values()), 1.0)))
    # No known unit is that far off, so it is one of the user's own.
    return float(ratio if costs.min() > 40 else units[costs.argmin()])


def _gap_factors(labels: dict[str, np.ndarray], scales: dict[str, float]) -> np.ndarray | None:
    """The gap's label in those of the HOMO and the LUMO, or None if it is another quantity."""
    gap = scales.get("gap", abs(scales["lumo"]))
    by_units = np.array([-gap / scales["homo"], gap / scales["lumo"]])
    for factors in (np.sign(by_units), by_units):
        misfits = labels["gap"] - factors @ [labels["homo"], labels["lumo"]]
        misfits = misfits[np.isfinite(misfits)]
        if not len(misfits):
            return by_units
        if np.median(abs(misfits)) < _SAME_GAP * abs(gap):
            return factors
    message = "The gap's labels are not LUMO − HOMO, so the gap is learned on its own."
    warnings.warn(message, stacklevel=2)
    return None
