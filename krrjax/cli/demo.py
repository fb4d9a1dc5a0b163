"""`krrjax demo`: tune, train and test on the QM9 sample."""

import time
from pathlib import Path
from typing import Annotated

import typer

from krrjax.support.shell import check_output

TEST_MOLECULES = 1000


def demo(
    plot: Annotated[Path, typer.Option(help="Where to save the parity plot.")] = Path("parity.png"),
    train: Annotated[int, typer.Option(min=20, max=5000, help="Training molecules.")] = 5000,
) -> None:
    """Tune HOMO models on the QM9 sample, and test them on 1,000 other molecules."""
    check_output(plot)
    start = time.perf_counter()

    from rich.console import Console
    from rich.table import Table
    from sklearn import metrics

    import krrjax
    from krrjax.engine.runtime import describe_device
    from krrjax.orbitals.gfn2 import HOW_TO_INSTALL, xtb_installed
    from krrjax.studies.plots import parity_plot, save_figure

    molecules = krrjax.datasets.qm9_sample()
    training, test = molecules[:train], molecules[-TEST_MOLECULES:]
    reference = test.properties["homo"]
    typer.echo(f"Device: {describe_device()}")
    typer.echo(f"QM9 HOMO energies: {train:,} molecules to train, {len(test):,} held out")
    models = {
        "Coulomb matrix": krrjax.KernelRidgeCV(descriptor=krrjax.CoulombMatrix()),
        "MBTR": krrjax.KernelRidgeCV(descriptor=krrjax.MBTR()),
    }
    if xtb_installed():
        models["Orbital (xTB)"] = krrjax.OrbitalModel(orbital="homo")
    table = Table("Model", "MAE eV", "RMSE eV", "R²", "Tune s", "Fit s", "Predict s", box=None)
    results = {}
    for name, model in models.items():
        model.fit(training, training.properties["homo"])
        fitted = time.perf_counter()
        predicted = model.assess(test, None, strict=True).values
        fit_seconds = model.fit_seconds_ + getattr(model, "xtb_seconds_", 0)
        seconds = (model.tuning_seconds_, fit_seconds, time.perf_counter() - fitted)
        scores = (metrics.mean_absolute_error, metrics.root_mean_squared_error, metrics.r2_score)
        table.add_row(
            name,
            *(f"{score(reference, predicted):.3f}" for score in scores),
            *(f"{stage:.1f}" for stage in seconds),
        )
        results[name] = reference, predicted
    Console().print(table)
    note = "The orbital model runs xTB on each molecule; Fit and Predict include that time."
    typer.echo(note if xtb_installed() else HOW_TO_INSTALL)
    save_figure(parity_plot(results), plot)
    typer.echo(f"Parity plot: {plot}")
    typer.echo(f"Total, with compilation: {time.perf_counter() - start:.0f} s")
