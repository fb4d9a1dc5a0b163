"""Give molecules the kind of coordinates that a model was trained on."""

import warnings
from dataclasses import replace
from importlib.metadata import version

import numpy as np

from krrjax.molecules.container import Molecules
from krrjax.molecules.domain import Domain
from krrjax.molecules.embedding import FORCE_FIELD, RELAXED, reembed
from krrjax.molecules.faults import Faults, emptied, geometry_faults
from krrjax.orbitals.relaxation import RELAXATION
from krrjax.orbitals.xtb import xtb_records

_PROBES = 12
# In Å, for a distance between two atoms. Rounding in a relaxation stays far under it.
_MOVED = 0.05


def with_recipe(molecules: Molecules, recipe: int) -> tuple[Molecules, Faults]:
    """`reembed`, for the recipe with xTB too."""
    if recipe != RELAXED:
        return reembed(molecules, recipe)
    if (molecules.geometry, molecules.recipe) == ("embedded", RELAXED):
        return emptied(molecules, faults := geometry_faults(molecules)), faults
    start, faults = reembed(molecules, FORCE_FIELD)
    positions = start.positions.copy()
    for row, record in xtb_records(start, faults, RELAXATION):
        positions[slice(*start.offsets[row : row + 2])] = np.frombuffer(record, "<f8").reshape(
            -1, 3
        )
    return emptied(replace(start, positions=positions, recipe=RELAXED), faults), faults


def with_same_geometry(domain: Domain, molecules: Molecules) -> tuple[Molecules, Faults]:
    if molecules.geometry == "supplied" and domain.geometry != "embedded":
        return molecules, {}
    if domain.geometry == "supplied":
        raise ValueError(
            "This model was trained on supplied geometries, and those that a force field "
            "makes from SMILES differ too much. Give it geometries like its training set's, "
            "or train with --embed (embed=True in Python) to embed the training set too."
        )
    return with_recipe(molecules, domain.recipe)


def check_embedding(domain: Domain, training: Molecules, versions: dict[str, str]) -> None:
    """Warn if this RDKit embeds some training molecules otherwise than the model's did."""
    if domain.geometry != "embedded" or versions.get("rdkit") in (None, now := version("rdkit")):
        return
    # The smaller half is quicker, and shows a change as well.
    smaller = np.argsort(training.sizes, kind="stable")[: max(len(training) // 2, _PROBES)]
    stored = training[smaller[:: -(-len(smaller) // _PROBES)]]
    again, faults = with_recipe(replace(stored, geometry="supplied"), domain.recipe)
    moved = [
        row in faults or abs(_lengths(stored[row]) - _lengths(again[row])).max(initial=0) > _MOVED
        for row in range(len(stored))
    ]
    if any(moved):
        warnings.warn(
            f"This model was trained with RDKit {versions['rdkit']}. With {now}, {sum(moved)} of "
            f"{len(moved)} of its molecules get another geometry, which can move a prediction by "
            "0.2 eV. Install that version, or train again.",
            stacklevel=4,
        )


def _lengths(molecule: Molecules) -> np.ndarray:
    from scipy.spatial.distance import pdist

    return np.sort(pdist(molecule.positions))
