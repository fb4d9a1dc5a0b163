"""Predictions as the columns of a table, and figures as text."""

import math
from typing import Any

import numpy as np

from krrjax.studies.screening import Tally
from krrjax.support.shell import note


def prediction_cells(values: np.ndarray, low: np.ndarray, high: np.ndarray) -> list[list[float]]:
    """Rows to go under `prediction_header`. Nine digits keep the meV of a total energy."""
    table = np.stack([values, low, high], axis=2).reshape(len(values), 3 * values.shape[1])
    return [[float(f"{value:.9g}") for value in row] for row in table.tolist()]


def report_tally(tally: Tally) -> None:
    if tally.refused:
        note(
            f"Refused {tally.refused:,} of {tally.total:,} molecules. The first is "
            f"{tally.first_reason}."
        )
    if tally.extrapolations:
        note(
            f"Extrapolated for {tally.extrapolations:,} of {tally.total:,} molecules, which are "
            "unlike the training set. Their intervals promise nothing."
        )


def report(model: Any) -> None:
    """A model that was just trained: each target's error, and the settings."""
    for at, (name, unit) in enumerate(zip(model.headings, model.target_units_, strict=True)):
        values = model.fitted_.training.targets.values[:, at]
        values = values[np.isfinite(values)]
        error, spread = model.held_out_mae_[at], model.held_out_mae_se_[at]
        trivial = abs(values - values.mean()).mean() if len(values) else math.nan
        print(
            f"{name}: held-out MAE {amount(error, unit)} ± {amount(spread, None, 2)} "
            f"(guessing the mean: {amount(trivial, unit)})"
        )
        if hasattr(model, "prior_mae_"):
            print(f"  The prior alone, less one constant: {amount(model.prior_mae_[at], unit)}")
        if error + spread >= trivial:
            print("  That is no better than guessing the mean. Check the labels, or add molecules.")
    if (prior := getattr(model.fitted_, "prior", None)) and (
        seen := prior.has_seen(model.molecules_).sum()
    ):
        note(f"The prior was trained on {seen:,} of these molecules, so no error counts them.")
    if hasattr(model, "orbital"):
        chosen = f"{', '.join(np.atleast_1d(model.orbital))} orbital, {model.n_iter_} steps"
    else:
        values = {"sigma": model.sigma_, "lam": model.lam_, **getattr(model, "rho_", {})}
        settings = ", ".join(f"{key} {value:.3g}" for key, value in values.items())
        chosen = f"{model.kernel_} kernel, {settings}"
    print(f"  {chosen}, {model.solver_} solver", flush=True)


def amount(value: float | None, unit: str | None, digits: int = 3) -> str:
    """A figure with its unit: "0.118 eV", or "unknown"."""
    if value is None or math.isnan(value):
        return "unknown"
    return f"{value:.{digits}g} {unit or ''}".strip()
