"""`--skip-refused`: the molecules that training can use, after a list of the others."""

from pathlib import Path

import numpy as np

from krrjax.cli.inputs import group_faults
from krrjax.cli.options import Reading
from krrjax.cli.recipe import ModelName, Recipe
from krrjax.molecules.container import Molecules
from krrjax.molecules.embedding import reembed
from krrjax.molecules.faults import Faults
from krrjax.molecules.labels import label_faults, property_name
from krrjax.molecules.reading import read_each
from krrjax.support.shell import note


def read_usable(
    file: Path, reading: Reading, targets: list[str], group_by: str | None, recipe: Recipe
) -> Molecules:
    """Each molecule that is left out gets a note, with its place in `file` and its reason."""
    given, faults = read_each(file, **reading._asdict())
    if len(faults) < len(given):
        for target in targets:
            faults = label_faults(given, target)[1] | faults
        if group_by is not None:
            faults = group_faults(given, group_by)[1] | faults
    rows = np.delete(np.arange(len(given)), list(faults))
    molecules = given[rows]

    def leave_out(found: Faults) -> None:
        nonlocal molecules, rows
        faults.update({int(rows[at]): reason for at, reason in found.items()})
        kept = np.delete(np.arange(len(rows)), list(found))
        molecules, rows = molecules[kept], rows[kept]

    if recipe.embed:
        molecules, unembedded = reembed(molecules)
        leave_out(unembedded)
    if recipe.model == ModelName.ORBITAL:
        from krrjax.orbitals.xtb import frontier_levels

        # Training finds the results in the cache.
        leave_out(frontier_levels(molecules, [])[1])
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
