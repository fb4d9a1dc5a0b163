"""Choose the molecules whose labels would teach a model most about all the candidates."""

from dataclasses import replace
from typing import Any

import numpy as np

from krrjax.models.bundle import ModelBundle
from krrjax.models.geometry import with_recipe, with_same_geometry
from krrjax.models.orbital.covariance import covariances
from krrjax.models.orbital.fitted import FittedOrbitals
from krrjax.molecules.checks import Faults, as_molecules, emptied
from krrjax.molecules.connectivity import graph_numbers
from krrjax.molecules.container import Geometry, Molecules
from krrjax.molecules.embedding import FORCE_FIELD, RELAXED
from krrjax.molecules.formats.objects import holds_objects
from krrjax.molecules.grouping import held_out_groups
from krrjax.molecules.reading import read_some
from krrjax.orbitals.xtb import with_xtb_refusals

# The work grows as the square of this, and a random share stands in well for more.
MOST_CANDIDATES = 4096


def suggest(model: Any, candidates: Any, count: int) -> np.ndarray:
    """The positions of `count` candidates to label next, the most useful first.

    Each is the one that, beside those before it, most lowers the summed variance of all the
    candidates. Refused ones, and those that the model has a label for, are never chosen.
    """
    bundle = ModelBundle.of(model)
    if not 0 < count <= MOST_CANDIDATES:
        raise ValueError(f"The number to suggest must be 1 to {MOST_CANDIDATES:,}, not {count}.")
    if holds_objects(candidates) and not isinstance(candidates, str):
        given, _, pool, _ = read_some(candidates, pool_of)
    else:
        given = as_molecules(candidates)
        given = given[pool := pool_of(len(given))]
    molecules, faults = geometries_for(bundle, given)
    matrices = []
    for one in bundle.models:
        matrices += _covariances(one.fitted_, molecules, faults)
    twins, labelled = _twins(bundle.models[0], emptied(molecules, faults), faults)
    open_ = (twins >= 0) & ~labelled
    if (available := len(np.unique(twins[open_]))) < count:
        why = f" The first refusal: {faults[min(faults)]}." if faults else ""
        raise ValueError(
            f"{count:,} were asked for, but only {available:,} of the {len(pool):,} candidates "
            f"are usable, distinct and not labelled yet.{why}"
        )
    chosen = []
    for _ in range(count):
        gains = sum(np.einsum("ij,ij->i", it, it) / (it.diagonal() + 1) for it in matrices)
        chosen.append(best := int(np.where(open_, gains, -1).argmax()))
        open_ &= twins != twins[best]
        for it in matrices:
            it -= np.outer(it[best], it[best] / (it[best, best] + 1))
    return pool[chosen]


def pool_of(count: int) -> np.ndarray:
    """The positions of the candidates that are considered."""
    return np.sort(np.random.default_rng(0).permutation(count)[:MOST_CANDIDATES])


def geometries_for(bundle: ModelBundle, molecules: Molecules) -> tuple[Molecules, Faults]:
    """As for a prediction. But a choice needs no exact geometry, so any model takes SMILES."""
    first = bundle.models[0]
    if (first.domain_.geometry, molecules.geometry) != ("supplied", "embedded"):
        return with_same_geometry(first.domain_, molecules)
    return with_recipe(
        molecules, RELAXED if isinstance(first.fitted_, FittedOrbitals) else FORCE_FIELD
    )


def _covariances(fitted: Any, molecules: Molecules, faults: Faults) -> list[np.ndarray]:
    """Each over the noise of one label. It adds the model's refusals to `faults`."""
    kind: Geometry = "embedded" if fitted.training.domain.geometry == "embedded" else "supplied"
    ready, refused, odd, _ = fitted.admit(replace(molecules, geometry=kind))
    faults |= refused | faults
    if isinstance(fitted, FittedOrbitals):
        faults |= with_xtb_refusals(ready, faults, odd)
        return covariances(fitted, ready, faults)
    ready = fitted.baseline.prepare(ready, faults, odd)
    faults |= odd | faults
    rows, posterior = np.delete(np.arange(len(ready)), list(faults)), fitted.posterior
    matrix = np.zeros((len(ready), len(ready)))
    if len(rows):
        queries = fitted.descriptor.features(ready[rows], posterior.kernel.p)
        matrix[np.ix_(rows, rows)] = posterior.covariance(queries) / max(posterior.lam, 1e-8)
    return [matrix]


def _twins(model: Any, molecules: Molecules, faults: Faults) -> tuple[np.ndarray, np.ndarray]:
    """A number that copies and conformers share, −1 if refused; and whether training has it."""
    rows, twins = np.delete(np.arange(len(molecules)), list(faults)), np.full(len(molecules), -1)
    # The ready model's labels are not at the user's level of theory.
    training = model.molecules_[: 0 if model.domain_.ready else None]
    both = Molecules.concatenate([molecules[rows].bare(), training.bare()])
    if len(rows):
        groups = held_out_groups(both) if model.new_conformers else graph_numbers(both)
        twins[rows] = groups[: len(rows)]
        return twins, np.isin(twins, groups[len(rows) :])
    return twins, twins < 0
