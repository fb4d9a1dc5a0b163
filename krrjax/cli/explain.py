"""`krrjax explain`: where a predicted orbital sits, and what the prediction rests on."""

from pathlib import Path
from typing import Annotated

import typer

from krrjax.cli.options import (
    Charge,
    ModelPath,
    NameColumn,
    Queries,
    Reading,
    SmilesColumn,
    given_paths,
)
from krrjax.support.shell import check_output, check_plot_format, note


def explain(
    model: ModelPath,
    words: Queries,
    output: Annotated[
        Path, typer.Option("--output", "-o", help="Where to save the drawing.")
    ] = Path("orbital.png"),
    target: Annotated[
        list[str] | None, typer.Option("--target", "-t", help="Default: all of the model's.")
    ] = None,
    molecule: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="Which of FILE's molecules, from 1.")
    ] = None,
    charge: Charge = None,
    smiles_column: SmilesColumn = None,
    name_column: NameColumn = None,
) -> None:
    """Draw where an orbital model puts one molecule's orbital.

    Prints xTB's own value, the learned correction, and the nearest training molecules.
    """
    check_plot_format(output)
    check_output(output, given_paths(model, Path(words[0]), None))

    from krrjax.cli.inputs import one_molecule, queries
    from krrjax.cli.results import amount
    from krrjax.models.loading import load_predictor
    from krrjax.studies import explaining
    from krrjax.support.figures import save_figure

    bundle = load_predictor(model)
    reading = Reading(None, None, charge, smiles_column, name_column)
    given = one_molecule(queries(words), reading, molecule)
    found = [explaining.explain(bundle, given, name) for name in target or bundle.headings]
    for one in found:
        print(f"{one.target}: {amount(one.prediction, one.unit, 4)} ({one.status})")
        print(f"  xTB's own value  {amount(one.xtb, one.unit, 4)}")
        print(f"  Correction       {one.correction:+.4g} {one.unit or ''}".rstrip())
        print("  Nearest in training, by the atoms that carry the orbital:")
        for near in one.neighbours:
            print(f"    {amount(near.label, one.unit, 4):>12}  at {near.distance:.3f}  {near.name}")
    # A gap shows both sides, but a side's own target shows it best.
    shares = {side: it for one in found for side, it in one.shares.items()}
    shares |= {side: it for one in found if len(one.shares) == 1 for side, it in one.shares.items()}
    save_figure(explaining.orbital_plot(found[0].molecule, dict(sorted(shares.items()))), output)
    note(f"Wrote {output}")
