"""`--skip-refused`: the molecules that training can use, after a list of the others."""

from pathlib import Path

import numpy as np

from krrjax.cli.labels import group_faults, label_columns
from krrjax.cli.options import Reading
from krrjax.cli.recipe import ModelName, Recipe
from krrjax.models.geometry import with_recipe
from krrjax.molecules.container import Molecules
from krrjax.molecules.embedding import FORCE_FIELD
from krrjax.molecules.faults import Faults
from krrjax.molecules.labels import property_name
from krrjax.molecules.reading import read_each
from krrjax.support.shell import note


def read_usable(
    file: Path,
    reading: Reading,
    targets: list[str],
    group_by: str | None,
    recipe: Recipe,
    together: bool = False,
) -> Molecules:
    """Each molecule that is left out gets a note, with its place in `file` and its reason."""
    given, faults = read_each(file, **reading._asdict())
    if len(faults) < len(given):
        faults = label_columns(given, targets, together)[1] | faults
        if group_by is not None:
            faults = group_faults(given, group_by)[1] | faults
    rows = np.delete(np.arange(len(given)), list(faults))
    molecules = given[rows]

    def leave_out(found: Faults) -> None:
        nonlocal molecules, rows
        faults.update({int(rows[at]): reason for at, reason in found.items()})
        kept = np.delete(np.arange(len(rows)), list(found))
        molecules, rows = molecules[kept], rows[kept]

    if recipe.embed or (recipe.embedding and molecules.geometry == "embedded"):
        molecules, unembedded = with_recipe(molecules, recipe.embedding or FORCE_FIELD)
        leave_out(unembedded)
    if recipe.model == ModelName.ORBITAL:
        from krrjax.orbitals.xtb import xtb_failures

        # Training finds the results in the cache.
        leave_out(xtb_failures(molecules))
    for row in sorted(faults):
        note(f"Skipped {given.describe(row)}: {faults[row]}.")
    if not len(molecules):
        raise ValueError(f"None of the molecules of {file} can be used.")
    if faults:
        note(f"Skipped {len(faults):,} of {len(given):,} molecules.")
    if reading.unit:
        # A label that held text among its numbers has not been given the unit yet.
        for target in targets:
            molecules.units.setdefault(property_name(molecules, target), reading.unit)
    return molecules
