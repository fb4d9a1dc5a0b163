"""One molecule as the descriptors see it: the paper's Figures 6 and 7."""

from itertools import cycle
from typing import Any

import numpy as np
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure
from sklearn.base import clone

from krrjax.descriptors.coulomb import CoulombMatrix
from krrjax.descriptors.layout import block_elements
from krrjax.descriptors.mbtr import MBTR
from krrjax.molecules.checks import valid_molecules
from krrjax.molecules.container import Molecules
from krrjax.molecules.elements import SYMBOLS
from krrjax.support.figures import COLOURS, panels, with_unit

_AXES = {1: "Atomic number", 2: "Inverse distance (1/Å)", 3: "Cosine of the angle"}
_MOST_LABELLED_ATOMS = 30
_BLOCKS_SHOWN = 6


def coulomb_plot(molecule: Any) -> Figure:
    """The sorted Coulomb matrix of one molecule, with each row's element."""
    one = _one(molecule)
    side = int(one.sizes[0])
    matrix = CoulombMatrix().fit_transform(one).reshape(side, side)
    figure, (panel,) = panels(1)
    figure.set_figwidth(5.0)
    image = panel.imshow(matrix, cmap="viridis", norm=LogNorm())
    if side <= _MOST_LABELLED_ATOMS:
        numbers = ((2 * matrix.diagonal()) ** (1 / 2.4)).round().astype(int)
        for axis in (panel.xaxis, panel.yaxis):
            symbols = [SYMBOLS[number] for number in numbers]
            axis.set_ticks(range(side), symbols, fontsize=min(10, 200 / side))
    panel.set(title=_title("Coulomb matrix", one), xlabel="Atom j, by row norm", ylabel="Atom i")
    figure.colorbar(image, label="Zᵢ·Zⱼ/r (1/Å); 0.5·Z^2.4 on the diagonal", format="{x:g}")
    return figure


def mbtr_plot(molecule: Any, descriptor: MBTR | None = None) -> Figure:
    """The six strongest blocks of each term. The default is `MBTR.paper()`."""
    one = _one(molecule)
    fitted = clone(descriptor or MBTR.paper()).fit(one)
    features, terms = fitted.transform(one)[0], fitted.checked_terms()
    figure, axes = panels(len(terms))
    for panel, term in zip(axes, terms, strict=True):
        members = fitted.species_[block_elements(term.order, len(fitted.species_))]
        values, features = np.split(features, [len(members) * term.grid.points])
        blocks = values.reshape(len(members), -1)
        strongest = np.argsort(-blocks.max(axis=1))[: min(_BLOCKS_SHOWN, blocks.any(axis=1).sum())]
        grid = np.linspace(*term.grid)
        for block, colour, line in zip(strongest, COLOURS, cycle(("-", "--")), strict=False):
            # The centre of an angle is stored first, and written in the middle.
            numbers = members[block][[1, 0, 2]] if term.order == 3 else members[block]
            label = "–".join(SYMBOLS[number] for number in numbers)
            panel.plot(grid, blocks[block], line, color=colour, label=label)
        panel.set(title=f"{term.order}-body term, ρ = {term.rho:g}", xlabel=_AXES[term.order])
        panel.set(ylabel="Feature value (no unit)", ylim=(0, 1.3 * blocks.max() or 1))
        if len(strongest):
            panel.legend(ncols=3, loc="upper center", frameon=False, fontsize="small")
    figure.suptitle(_title("MBTR", one))
    return figure


def _one(molecule: Any) -> Molecules:
    molecules = valid_molecules(molecule)
    if len(molecules) > 1:
        raise ValueError(f"Give one molecule, such as molecules[0], not {len(molecules):,}.")
    return molecules


def _title(descriptor: str, molecule: Molecules) -> str:
    name = molecule.names[0] or molecule.smiles[0]
    return with_unit(f"{descriptor} of {name}" if name else descriptor, None)
