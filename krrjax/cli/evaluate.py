"""`krrjax evaluate`: a model's errors on labelled molecules, and a parity plot."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from krrjax.cli.options import (
    Charge,
    Coverage,
    DataFile,
    Labels,
    ModelPath,
    NameColumn,
    Reading,
    SmilesColumn,
    TargetLabels,
    Unit,
    given_paths,
)
from krrjax.support.shell import check_output, check_plot_format, note

if TYPE_CHECKING:
    import numpy as np

    from krrjax.models.bundle import ModelBundle
    from krrjax.molecules.container import Molecules


def evaluate(
    model: ModelPath,
    file: DataFile,
    target: TargetLabels = None,
    plot: Annotated[Path, typer.Option(help="Where to save the parity plot.")] = Path("parity.png"),
    coverage: Coverage = 0.9,
    labels: Labels = None,
    unit: Unit = None,
    charge: Charge = None,
    smiles_column: SmilesColumn = None,
    name_column: NameColumn = None,
) -> None:
    """Measure a model's errors on labelled molecules.

    Prints MAE, RMSE, R² and the coverage of the intervals, and draws a parity plot.
    """
    check_plot_format(plot)
    check_output(plot, given_paths(model, file, labels))

    import numpy as np

    from krrjax.cli.inputs import open_model, read_checked
    from krrjax.cli.labels import label_names, some_targets
    from krrjax.cli.results import amount, report_tally
    from krrjax.molecules.labels import label_values
    from krrjax.studies.plots import parity_plot, save_figure, with_unit
    from krrjax.studies.screening import Tally, predict_batch

    reading = Reading(labels, unit, charge, smiles_column, name_column)
    bundle, possible = open_model(model, file, reading, coverage)
    some = [bundle[bundle.headings[at]] for at in some_targets(bundle, target)]
    if some and all(len(it.headings) == 1 for it in some):
        bundle = type(bundle)(some)
    names = label_names(bundle, target)

    def references(molecules: "Molecules") -> np.ndarray:
        return np.column_stack([label_values(molecules, name) for name in names])

    given = read_checked(file, reading, references)
    reference = references(given)
    units = [_common_unit(given, *pair) for pair in zip(names, bundle.target_units_, strict=True)]
    molecules, unembedded = bundle.with_same_geometry(given)
    values, low, high, faults, doubts = predict_batch(bundle, molecules, unembedded, possible)
    tally = Tally()
    tally.add(given, faults, doubts)
    if tally.refused == tally.total:
        raise ValueError(f"No molecule could be predicted: {tally.first_reason}.")
    rows = np.delete(np.arange(len(given)), list(faults))
    if (known := _seen_by_prior(bundle, molecules[rows])).any():
        whose = "The ready model" if bundle.models[0].domain_.ready else "The prior"
        if known.all():
            raise ValueError(f"{whose} was trained on all of these molecules. Give it others.")
        note(f"{whose} was trained on {known.sum():,} of these molecules, which are left out.")
        rows = rows[~known]
    reference, values = reference[rows], values[rows]
    covered = ((low[rows] <= reference) & (reference <= high[rows])).mean(axis=0)
    for column, name in enumerate(names):
        print(f"{name}, on {len(rows):,} of {len(given):,} molecules")
        _print_scores(reference[:, column], values[:, column], units[column])
        if possible:
            print(f"  Coverage  {covered[column]:.1%} by {100 * possible:g}% intervals")
        if doubts and (ok := ~np.isin(rows, list(doubts))).any():
            error = abs(values - reference)[ok, column].mean()
            print(f"  MAE of the {ok.sum():,} that are ok: {amount(error, units[column], 4)}")
    report_tally(tally)
    if seen := _seen_in_training(bundle, molecules[rows]):
        note(f"Training saw {seen:,} of these molecules, so the errors flatter the model.")
    results = {name: (reference[:, at], values[:, at]) for at, name in enumerate(names)}
    # Targets in different units each state theirs in the title.
    same = len(set(units)) == 1
    figure = parity_plot(results, units[0] if same else None)
    if not same:
        for panel, name, own in zip(figure.axes, names, units, strict=True):
            panel.set_title(with_unit(name, own))
    save_figure(figure, plot)
    note(f"Wrote {plot}")


def _common_unit(molecules: "Molecules", name: str, trained: str | None) -> str | None:
    from krrjax.molecules.labels import property_name

    stated = molecules.units.get(property_name(molecules, name))
    if stated and trained and stated.casefold() != trained.casefold():
        raise ValueError(
            f"{name} is in {stated}, but the model predicts {trained}. Convert the labels to "
            f"{trained}."
        )
    if trained and not stated:
        note(f"The file states no unit for {name}; its values are compared as {trained}.")
    return trained or stated


def _print_scores(reference: "np.ndarray", predicted: "np.ndarray", unit: str | None) -> None:
    from krrjax.cli.results import amount

    errors = predicted - reference
    squared = (errors**2).mean()
    print(f"  MAE       {amount(abs(errors).mean(), unit, 4)}")
    print(f"  RMSE      {amount(squared**0.5, unit, 4)}")
    varied = reference.max() > reference.min()
    print(f"  R²        {f'{1 - squared / reference.var():.4f}' if varied else 'undefined'}")


def _seen_by_prior(bundle: "ModelBundle", molecules: "Molecules") -> "np.ndarray":
    import numpy as np

    priors = [
        it.fitted_ if it.domain_.ready else getattr(it.fitted_, "prior", None)
        for it in bundle.models
    ]
    seen = [prior.has_seen(molecules) for prior in priors if prior]
    return np.any([np.zeros(len(molecules), bool), *seen], axis=0)


def _seen_in_training(bundle: "ModelBundle", molecules: "Molecules") -> int:
    import numpy as np

    from krrjax.molecules.container import Molecules
    from krrjax.molecules.grouping import held_out_groups

    training = bundle.models[0].molecules_
    groups = held_out_groups(Molecules.concatenate([training.bare(), molecules.bare()]))
    return int(np.isin(groups[len(training) :], groups[: len(training)]).sum())
