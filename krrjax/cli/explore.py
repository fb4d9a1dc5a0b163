"""`krrjax explore`: compare data sets, and draw a molecule's descriptors."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from krrjax.cli import options
from krrjax.cli.learning_curve import OutputFolder, outputs, print_table
from krrjax.support.shell import note

if TYPE_CHECKING:
    from krrjax.molecules.container import Molecules


def explore(
    files: Annotated[list[Path], typer.Argument(metavar="FILE...", help="The sets to compare.")],
    target: Annotated[
        list[str] | None,
        typer.Option(
            "--target", "-t", help="The label to compare: give it once, or once for each FILE."
        ),
    ] = None,
    sample: Annotated[
        int, typer.Option(min=3, help="Molecules of each FILE for distances and t-SNE.")
    ] = 1000,
    molecule: Annotated[
        str | None,
        typer.Option(
            help="Also draw this molecule's descriptors: its name, or its place in the first FILE."
        ),
    ] = None,
    output: OutputFolder = Path("explore"),
    labels: options.Labels = None,
    unit: options.Unit = None,
    charge: options.Charge = None,
    smiles_column: options.SmilesColumn = None,
    name_column: options.NameColumn = None,
) -> None:
    """Compare sets by molecule size, elements, labels, descriptor distances and t-SNE."""
    targets = target or []
    if len(targets) not in (0, 1, len(files)):
        raise ValueError(f"Give --target once, or once for each of the {len(files)} files.")
    if len({file.resolve() for file in files}) < len(files):
        raise ValueError("A file is named twice. Give each set once.")
    pictures = ["composition.png", "distances.png"]
    pictures += [] if molecule is None else ["coulomb.png", "mbtr.png"]
    paths = outputs(output, pictures, options.given_paths(*files, labels))

    from krrjax.molecules.reading import read
    from krrjax.studies.descriptor_plots import coulomb_plot, mbtr_plot
    from krrjax.studies.diversity import compare
    from krrjax.studies.diversity_plots import composition_plot, distance_plot
    from krrjax.support.figures import save_figure

    reading = options.Reading(labels, unit, charge, smiles_column, name_column)
    distinct = len({file.name for file in files}) == len(files)
    sets = {
        (distinct and file.name) or str(file): read(file, **reading._asdict()) for file in files
    }
    chosen = None if molecule is None else _find(sets, molecule)
    wanted = targets[0] if len(targets) == 1 else dict(zip(sets, targets, strict=False))
    comparison = compare(sets, wanted, sample=sample)
    print_table(comparison.table())
    figures = [composition_plot(comparison, ", ".join(dict.fromkeys(targets)))]
    figures += [distance_plot(comparison)]
    figures += [] if chosen is None else [coulomb_plot(chosen), mbtr_plot(chosen)]
    for figure, path in zip(figures, paths, strict=True):
        save_figure(figure, path)
    note(f"Wrote {', '.join(map(str, paths))}")


def _find(sets: dict[str, "Molecules"], wanted: str) -> "Molecules":
    for molecules in sets.values():
        if (named := molecules.names == wanted).any():
            return molecules[named.argmax()]
    name, first = next(iter(sets.items()))
    if wanted.isdecimal() and 1 <= int(wanted) <= len(first):
        return first[int(wanted) - 1]
    raise ValueError(
        f"No molecule is named {wanted!r}. Give --molecule a name, or a place in {name} from 1 "
        f"to {len(first):,}."
    )
