"""A molecule drawn with its reference segment and the term of each fused bond."""

import re
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from dpo.algebra import Polynomial
from dpo.descriptor import bond_terms, mean_polynomial, polynomial, reference_views
from dpo.rings import Molecule, RingTree, ring_tree
from dpo.segments import Placement
from krrjax.support.figures import COLOURS

MAX_PANELS = 9

_INCHES_PER_BOND = 0.5
_MOST_INCHES = 16
_SUPERSCRIPTS = str.maketrans("0123456789", "⁰¹²³⁴⁵⁶⁷⁸⁹")


class Reference(NamedTuple):
    """The polynomial that `copies` of the reference segments give, and the walk from one."""

    polynomial: Polynomial
    copies: int
    view: list[Placement]


def references(tree: RingTree, truncated: bool) -> list[Reference]:
    """The different polynomials that the descriptor averages, the commonest first."""
    groups: dict[Polynomial, list[list[Placement]]] = {}
    for view in reference_views(tree, truncated):
        groups.setdefault(mean_polynomial([view]), []).append(view)
    found = [Reference(key, len(views), views[0]) for key, views in groups.items()]
    return sorted(found, key=lambda reference: (-reference.copies, str(reference.polynomial)))


def draw(molecule: Molecule, truncated: bool = True) -> Figure:
    """A Matplotlib figure with one panel for each different choice of reference, up to nine."""
    total = polynomial(molecule, truncated)
    tree = ring_tree(molecule)
    found = references(tree, truncated)
    shown = found[:MAX_PANELS]
    positions = _positions(tree)
    width, height = (np.ptp(positions, axis=0) + 1) * _INCHES_PER_BOND
    shrink = min(1.0, _MOST_INCHES / max(width, height))
    columns = min(len(shown), 3)
    rows = -(-len(shown) // columns)
    size = (max(columns * width * shrink, 5), rows * (height * shrink + 0.5) + 0.8)
    figure = Figure(figsize=size, layout="constrained")
    count = sum(reference.copies for reference in found)
    for index, reference in enumerate(shown, 1):
        panel = figure.add_subplot(rows, columns, index)
        _draw_view(panel, tree, positions, reference.view, 10 * shrink)
        if len(found) > 1:
            title = f"{reference.copies} of {count} references: {_typeset(reference.polynomial)}"
            panel.set_title(title, fontsize=10, wrap=True)
    figure.suptitle(f"{'Truncated' if truncated else 'Full'} DPO = {_typeset(total)}", wrap=True)
    figure.supxlabel("Shaded: the reference segment. Each fused bond shows its term.", fontsize=9)
    return figure


def _positions(tree: RingTree) -> np.ndarray:
    """Coordinates of shape (atoms, 2), in bond lengths."""
    from rdkit.Chem import rdDepictor

    rdDepictor.Compute2DCoords(tree.molecule)
    rdDepictor.StraightenDepiction(tree.molecule)
    positions = tree.molecule.GetConformer().GetPositions()[:, :2]
    first, second = tree.rings[0][:2]
    return positions / np.linalg.norm(positions[first] - positions[second])


def _draw_view(
    panel: Axes, tree: RingTree, positions: np.ndarray, view: list[Placement], font: float
) -> None:
    reference = view[0].segment.bonds
    shaded = {tree.owner[side][0] for bond in reference for side in (bond, bond[::-1])}
    for index, ring in enumerate(tree.rings):
        colour = "#CFE8F7" if index in shaded else "none"
        panel.fill(*positions[list(ring)].T, facecolor=colour, edgecolor="0.2", linewidth=1.3)
    terms = {
        frozenset(bond): Polynomial(bond_sum)
        for placement in view
        for bond, bond_sum in zip(placement.segment.bonds, bond_terms(placement), strict=True)
    }
    labels = [(positions[atom], "S", "black") for atom in tree.sulfurs]
    for first, second in tree.owner:
        if first < second and (second, first) in tree.owner:
            term = terms.get(frozenset((first, second)), Polynomial())
            middle = (positions[first] + positions[second]) / 2
            text = _typeset(term).replace(" ", "")
            labels.append((middle, text, COLOURS[1] if term.terms else "0.5"))
    box = {"boxstyle": "round,pad=0.15", "facecolor": "white", "edgecolor": "none"}
    for (x, y), text, colour in labels:
        panel.text(x, y, text, color=colour, fontsize=font, ha="center", va="center", bbox=box)
    panel.set_aspect("equal")
    panel.set_axis_off()


def _typeset(term: Polynomial) -> str:
    text = re.sub(r"\*\*(\d+)", lambda power: power[1].translate(_SUPERSCRIPTS), str(term))
    return re.sub(r"(?<=\d)\*", "", text).replace("*", "·").replace("-", "−")
