"""Why an orbital model predicts what it does for one molecule."""

from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from krrjax.engine.runtime import float64
from krrjax.models.bundle import ModelBundle
from krrjax.models.orbital.fitted import FittedOrbitals
from krrjax.models.orbital.readout import of_sides
from krrjax.molecules.checks import as_molecules, raise_first
from krrjax.molecules.connectivity import contacts
from krrjax.molecules.container import Molecules
from krrjax.molecules.elements import SYMBOLS
from krrjax.orbitals.hamiltonian import HOMO, LUMO

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_SIDES = {HOMO: "HOMO", LUMO: "LUMO"}
_LONGEST_BOND = 1.2


class Neighbour(NamedTuple):
    """A training molecule, by its position from 0. Distance 0 is the same orbital environment."""

    row: int
    name: str
    label: float
    distance: float


class Explanation(NamedTuple):
    """One target of one molecule. Energies are in the labels' unit and have their sign.

    Attributes:
        molecule: With the geometry that was used.
        xtb: xTB's own value. The `prediction` is that plus the `correction`.
        shares: For "HOMO", "LUMO" or both, each atom's part in the orbital. They add up to 1.
        neighbours: The training molecules whose orbital sits on the most similar atoms.
    """

    molecule: Molecules
    target: str
    unit: str | None
    prediction: float
    status: str
    xtb: float
    correction: float
    shares: dict[str, np.ndarray]
    neighbours: list[Neighbour]


@float64()
def explain(model: Any, molecule: Any, target: str | None = None, count: int = 5) -> Explanation:
    """`target` is needed if the model has several, and `count` is of the neighbours."""
    bundle, given = ModelBundle.of(model), as_molecules(molecule)
    name = bundle.headings[bundle.target_index(target)]
    fitted = bundle[name].fitted_
    if not isinstance(fitted, FittedOrbitals):
        raise ValueError(
            "Only an orbital model can explain itself, and not one that krrjax 0.2.0 or earlier "
            "saved. Train one with --model orbital."
        )
    if len(given) != 1:
        raise ValueError(f"An explanation is for one molecule, and this is {len(given):,}.")
    found = fitted.assess(given, None, strict=True)
    ready, faults, odd, _ = fitted.admit(given)
    blocks = list(fitted.blocks(ready, faults, odd))
    raise_first(given, faults)
    xtb, shares, squares = 0.0, {}, np.zeros(len(fitted.training.groups))
    for (correction, axes, signatures), factor in zip(
        fitted.heads, fitted.readout[:, 0], strict=True
    ):
        outcome = correction.outcome(blocks[0])
        xtb += float(factor * of_sides(correction.orbital, blocks[0].edges[0]))
        for side, padded in outcome.shares.items():
            shares[_SIDES[side]] = np.asarray(padded, float)[0, : ready.sizes[0]]
        squares += ((signatures - correction.signature(blocks[0], outcome) @ axes) ** 2).sum(axis=1)
    training, labels = fitted.training.data, fitted.training.targets.values[:, 0]
    rows = [row for row in np.argsort(squares).tolist() if np.isfinite(squares[row] + labels[row])]
    neighbours = [
        Neighbour(row, _name(training, row), float(labels[row]), float(squares[row] ** 0.5))
        for row in rows[:count]
    ]
    value, unit = float(found.values.ravel()[0]), fitted.training.targets.units[0]
    status = found.statuses()[0]
    return Explanation(ready, name, unit, value, status, xtb, value - xtb, shares, neighbours)


def _name(molecules: Molecules, row: int) -> str:
    known = dict.fromkeys(it for it in (molecules.names[row], molecules.smiles[row]) if it)
    return " ".join(known) or f"molecule {row + 1}"


def orbital_plot(molecule: Molecules, shares: dict[str, np.ndarray]) -> "Figure":
    """The skeleton, with a disc whose area is each atom's share. Hydrogens add to their atom's."""
    from matplotlib.patches import Circle

    from krrjax.support.figures import COLOURS, panels

    drawn, hosts, bonds, places = _skeleton(molecule)
    figure, axes = panels(len(shares))
    width, height = np.ptp(places, axis=0) + 3
    inches = np.clip(0.3 * max(width, height), 4, 9) / max(width, height)
    figure.set_size_inches(len(shares) * max(inches * width, 3), inches * height + 0.6)
    for panel, (side, own) in zip(axes, shares.items(), strict=True):
        colour = COLOURS[side == "LUMO"]
        totals = np.bincount(hosts, own, len(drawn))
        for bond in bonds:
            panel.plot(*places[bond].T, color="0.25", linewidth=1.3, zorder=1)
        for place, number, share in zip(places, molecule.numbers[drawn], totals, strict=True):
            panel.add_patch(Circle(place, 1.3 * share**0.5, color=colour, alpha=0.45, linewidth=0))
            if number != 6 or len(drawn) == 1:
                box = {"boxstyle": "round,pad=0.1", "facecolor": "white", "edgecolor": "none"}
                panel.text(
                    place[0],
                    place[1],
                    SYMBOLS[number],
                    ha="center",
                    va="center",
                    fontsize=9,
                    bbox=box,
                )
        low, high = places.min(axis=0) - 1.5, places.max(axis=0) + 1.5
        panel.set(xlim=(low[0], high[0]), ylim=(low[1], high[1]), aspect="equal")
        panel.set_title(f"{side}: largest share {totals.max():.0%}")
        panel.set_axis_off()
    return figure


def _skeleton(molecule: Molecules) -> tuple[np.ndarray, ...]:
    """The atoms to draw, the nearest of them to every atom, their bonds, and their 2D places."""
    from rdkit import Chem
    from rdkit.Chem import rdDepictor

    heavy = molecule.numbers > 1
    drawn = np.flatnonzero(heavy if heavy.any() else ~heavy)
    hosts = np.linalg.norm(molecule.positions[:, None] - molecule.positions[drawn], axis=2).argmin(
        1
    )
    pairs = np.column_stack(contacts(molecule, _LONGEST_BOND)[:2])
    bonds = hosts[pairs[np.isin(pairs, drawn).all(axis=1)]]
    mol = Chem.RWMol()
    for number in molecule.numbers[drawn].tolist():
        mol.AddAtom(Chem.Atom(number))
    for first, second in bonds.tolist():
        mol.AddBond(first, second, Chem.BondType.SINGLE)
    mol.UpdatePropertyCache(strict=False)
    rdDepictor.Compute2DCoords(mol)
    return drawn, hosts, bonds, mol.GetConformer().GetPositions()[:, :2]
