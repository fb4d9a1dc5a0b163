"""The `dpo` command. Everything heavy is imported inside the commands, to keep `--help` quick."""

import math
import os
import re
import sys
from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from krrjax.support.shell import NameColumn, SmilesColumn, check_output, run

if TYPE_CHECKING:
    from dpo.model import Model
    from krrjax.support.tables import Columns

READY_MEANING = (
    "The ready model's IP and EA are -HOMO and -LUMO at B3LYP/6-31+G(d), not measured or vertical "
    "values: its IP of pentacene is 4.9 eV, far under the measured one."
)

app = typer.Typer(
    help=f"Gap, EA and IP of fused benzenes and thiophenes.\n\n{READY_MEANING}",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

Full = Annotated[bool, typer.Option("--full", help="Use the full descriptor, not the truncated.")]
Polynomials = Annotated[
    str | None,
    typer.Option(metavar="COLUMN", help="Read your own polynomials from this column, not SMILES."),
]


def main() -> None:
    """The console entry point."""
    run(app)


@app.command(epilog=READY_MEANING)
def predict(
    inputs: Annotated[
        list[str], typer.Argument(metavar="SMILES_OR_FILE...", help="SMILES, or tables of them.")
    ],
    model_file: Annotated[
        Path | None,
        typer.Option("--model", "-m", help="A model from `dpo fit`, in place of the ready one."),
    ] = None,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="Write the CSV here, not to the screen.")
    ] = None,
    polynomials: Polynomials = None,
    smiles_column: SmilesColumn = None,
    name_column: NameColumn = None,
) -> None:
    """Predict with no training, one CSV row a molecule."""
    from dpo.descriptor import label
    from dpo.model import READY_FILE, Model
    from krrjax.support.progress import progress
    from krrjax.support.tables import Columns, csv_writer

    model_file = model_file or READY_FILE
    files = [text for text in inputs if _is_file_name(text)]
    if output:
        check_output(output, [model_file, *map(Path, files)])
    model = Model.load(model_file)
    custom = model.descriptor == "custom"
    if polynomials and not custom:
        raise ValueError("This model takes SMILES. Leave out --polynomials, or give --model.")
    if custom and files and not polynomials:
        raise ValueError("This model takes polynomials. Name their column with --polynomials.")
    rows: list[tuple[str, str, bool]] = []
    columns = Columns(smiles_column, name_column)
    for text in inputs:
        rows += _table_rows(text, polynomials, columns) if text in files else [(text, text, True)]

    statuses: Counter[str] = Counter()
    typed_faults = []
    header = ["name", "polynomial" if custom else "smiles", *_headings(model), "status"]
    with csv_writer(output, header) as write, progress("Predicting", len(rows)) as advance:
        for name, item, typed in rows:
            values, status, reason = model.predict(item)
            cells = [float(f"{value:.5g}") for value in values]
            write([[name, item, *cells, f"{status}: {reason}" if reason else status]])
            statuses[status] += 1
            if typed and status == "refused":
                typed_faults.append(f"{label(item)} {reason}.")
            advance(1)
    if typed_faults:
        raise ValueError(typed_faults[0])
    if model_file == READY_FILE:
        print(READY_MEANING, file=sys.stderr)
    if statuses["ok"] < len(rows):
        counts = ", ".join(f"{statuses[key]} {key}" for key in ("ok", "extrapolation", "refused"))
        print(f"{counts}. The status column gives the reasons.", file=sys.stderr)


@app.command()
def fit(
    file: Annotated[Path, typer.Argument(help="A table of SMILES and their properties.")],
    target: Annotated[
        list[str],
        typer.Option("--target", "-t", help="A column to learn. Repeat it, with the gap first."),
    ],
    output: Annotated[Path, typer.Option("--output", "-o", help="The model file to write.")],
    unit: Annotated[str | None, typer.Option(help="The targets' unit, for the record.")] = None,
    full: Full = False,
    polynomials: Polynomials = None,
    smiles_column: SmilesColumn = None,
    fix: Annotated[
        list[str] | None,
        typer.Option(metavar="SYMBOL=VALUE", help="Hold a symbol of your polynomials at a value."),
    ] = None,
    skip_refused: Annotated[
        bool, typer.Option("--skip-refused", help="Leave out molecules outside the domain.")
    ] = False,
    optimiser: Annotated[str, typer.Option(help="lbfgs or gradient-descent.")] = "lbfgs",
    learning_rate: Annotated[float, typer.Option(help="The rate of gradient descent.")] = 0.5,
    max_steps: Annotated[int | None, typer.Option(help="Give up after this many steps.")] = None,
) -> None:
    """Fit a model to your own table, and save it."""
    import numpy as np

    from dpo.descriptor import label
    from dpo.model import description_of
    from dpo.rings import DomainError
    from krrjax.support.tables import Columns, read_table

    check_output(output, [file])
    if (fix and not polynomials) or (full and polynomials):
        raise ValueError("--fix goes with --polynomials, and --full goes with SMILES.")
    descriptor = "custom" if polynomials else "full" if full else "truncated"
    fixed = dict(map(_assignment, fix or []))
    table = read_table(file, Columns(smiles_column))
    properties = np.column_stack([table.numbers(heading) for heading in target])
    items = table.column(polynomials) if polynomials else table.smiles()
    # With a misspelt symbol, the one that was meant would be fitted.
    if absent := sorted(fixed.keys() - set(re.findall(r"\w+", " ".join(items)))):
        raise ValueError(f"No polynomial holds {', '.join(absent)}. Check the spelling in --fix.")
    descriptions = {}
    for row, item in enumerate(items):
        try:
            descriptions[row] = description_of(item, descriptor, fixed)
        except DomainError as error:
            fault = f"{table.where(row)}: {label(item)} {error}."
            if not skip_refused:
                raise ValueError(f"{fault} Mend the row, or pass --skip-refused.") from None
            print(f"Skipped {fault}", file=sys.stderr)

    from dpo.fitting import Optimiser
    from dpo.training import failure_to_converge, train

    model = train(
        list(descriptions.values()),
        properties[list(descriptions)],
        descriptor=descriptor,
        fixed=fixed,
        targets=target,
        units=[unit] * len(target),
        optimiser=Optimiser(optimiser, learning_rate, max_steps=max_steps),
        cv=5,
    )
    if message := failure_to_converge(model):
        raise ValueError(message)
    model.save(output)
    _report(model)


@app.command()
def explain(
    smiles: Annotated[str, typer.Argument(help="One molecule.")],
    full: Full = False,
    output: Annotated[
        Path, typer.Option("--output", "-o", help="The drawing: PNG, SVG or PDF.")
    ] = Path("dpo-explain.png"),
) -> None:
    """Print a molecule's polynomial, and draw its terms."""
    from dpo.descriptor import polynomial
    from dpo.rings import ring_tree

    check_output(output)
    total = polynomial(smiles, truncated=not full)

    from dpo.drawing import draw, references
    from krrjax.support.figures import save_figure

    save_figure(draw(smiles, truncated=not full), output)
    print(total)
    found = references(ring_tree(smiles), truncated=not full)
    if len(found) > 1:
        count = sum(reference.copies for reference in found)
        for reference in found:
            print(f"  {reference.copies} of {count} references: {reference.polynomial}")
    print(f"Drew {output}", file=sys.stderr)


def _is_file_name(text: str) -> bool:
    """A missing file counts too, so that it is reported as missing and not as bad SMILES."""
    from krrjax.support.tables import TABLE_SUFFIXES

    endings = (*TABLE_SUFFIXES, ".gz", ".zip")
    # Path.exists raises on a SMILES too long to be a file name.
    return os.path.exists(text) or text.lower().endswith(endings)  # noqa: PTH110


def _table_rows(
    path: str, polynomials: str | None, columns: "Columns"
) -> list[tuple[str, str, bool]]:
    """The name and the SMILES or polynomial of each row, none of them typed at the prompt."""
    from krrjax.support.tables import read_table

    table = read_table(path, columns)
    items = table.column(polynomials) if polynomials else table.smiles()
    return [(name, item, False) for name, item in zip(table.names(), items, strict=True)]


def _headings(model: "Model") -> list[str]:
    return [
        f"{target}_{unit}" if unit and not target.rstrip(")]").endswith(unit) else target
        for target, unit in zip(model.targets, model.units, strict=True)
    ]


def _assignment(text: str) -> tuple[str, float]:
    symbol, _, value = text.partition("=")
    try:
        number = float(value)
    except ValueError:
        number = math.nan
    if not symbol.strip().isidentifier() or not math.isfinite(number):
        raise ValueError(f"--fix takes a symbol and a number, such as bf=0, not {text!r}.")
    return symbol.strip(), number


def _report(model: "Model") -> None:
    steps = len(model.training["losses"]) - 1
    print(f"Fitted {model.training['molecules']} molecules in {steps} steps.")
    for symbol, value in model.parameters.items():
        print(f"  {symbol} = {value:.4g}")
    for index, target in enumerate(model.targets):
        slope, mae = model.slopes[index], model.held_out_mae[index]
        line = f"{model.intercepts[index]:.4g} {'-' if slope < 0 else '+'} {abs(slope):.4g} x"
        error = "unknown" if mae is None else f"{mae:.3g} {model.units[index] or ''}".strip()
        print(f"{target} = {line}, held-out MAE {error}")
