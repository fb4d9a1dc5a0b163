"""From described molecules and their properties to a checked, cross-validated model."""

import re
from collections.abc import Sequence
from numbers import Integral
from typing import Any

import numpy as np

from dpo.algebra import Polynomial
from dpo.descriptor import DECAYS, Description
from dpo.fitting import Fit, Fitter, Optimiser
from dpo.model import VALUE, Model

_GAP_NAME = re.compile(r"gap|^(bg|e_?g)([\W_]|$)", re.IGNORECASE)


def train(
    descriptions: Sequence[Description],
    properties: np.ndarray,
    *,
    descriptor: str,
    fixed: dict[str, float],
    targets: list[str],
    units: list[str | None],
    optimiser: Optimiser,
    cv: int | None,
) -> Model:
    """Fit to `properties`, finite and of shape (molecules, targets). See `Model` for the rest."""
    if cv is not None and (not isinstance(cv, Integral) or cv < 2):
        raise ValueError(f"cv must be a count of 2 or more folds, or None, not {cv!r}.")
    polynomials = [description.polynomial for description in descriptions]
    _check_determined(polynomials, properties[:, 0], targets[0])
    fitter = Fitter(polynomials, properties, optimiser, () if descriptor == "custom" else DECAYS)
    fit = fitter.fit()
    if not np.isfinite(fit.predictions).all():
        raise ValueError(
            f"The fit diverged after {fit.steps} steps. Lower the learning rate, or scale the "
            "polynomials so that their values are near 1."
        )
    positive = bool((properties[:, 0] > 0).all())
    return Model(
        descriptor=descriptor,
        parameters={name: value for name, value in fit.parameters.items() if name not in fit.held},
        fixed=fixed,
        targets=targets,
        units=units,
        intercepts=fit.intercepts.tolist(),
        slopes=fit.slopes.tolist(),
        held_out_mae=_held_out_mae(fitter, polynomials, cv) if cv else [None] * len(targets),
        # Parameters are meant to be fitted to a gap, whatever its column is called.
        gaps=[
            bool(_GAP_NAME.search(name)) or (index == 0 and positive)
            for index, name in enumerate(targets)
        ],
        ranges=_ranges(descriptions, fit),
        motifs=sorted({motif for description in descriptions for motif in description.motifs}),
        training={
            "molecules": len(descriptions),
            "converged": fit.converged,
            "losses": fit.losses.tolist(),
            "settings": {
                "optimiser": optimiser.name,
                "learning_rate": optimiser.learning_rate,
                "tolerance": optimiser.tolerance,
                "max_steps": optimiser.max_steps,
                "cv": cv,
            },
        },
    )


def failure_to_converge(model: Model) -> str | None:
    """What to tell the user if the fit did not converge."""
    if model.training["converged"]:
        return None
    losses = model.training["losses"]
    advice = "Change the learning rate, allow more steps, or use the default optimiser"
    if model.training["settings"]["optimiser"] == "lbfgs":
        advice = "Allow more steps"
    return (
        f"The fit did not converge: after {len(losses) - 1} steps, the training RMSD is "
        f"{losses[-1] ** 0.5:.3g}. {advice}."
    )


def _check_determined(polynomials: list[Polynomial], target: np.ndarray, name: str) -> None:
    distinct = set(polynomials)
    symbols = {symbol for polynomial in distinct for symbol in polynomial.symbols}
    if len(distinct) < len(symbols) + 2:
        raise ValueError(
            f"Fitting {len(symbols)} parameters and a line needs at least {len(symbols) + 2} "
            f"different polynomials, and there are {len(distinct)}. Add more molecules."
        )
    if np.ptp(target) == 0:
        raise ValueError(f"Every molecule has the same {name}, so there is nothing to fit.")


def _held_out_mae(fitter: Fitter, polynomials: list[Polynomial], cv: int) -> list[Any]:
    """Equal polynomials share a fold, so that duplicates cannot flatter the error."""
    texts, groups = np.unique([str(polynomial) for polynomial in polynomials], return_inverse=True)
    folds = (np.random.default_rng(0).permutation(len(texts)) % cv)[groups]
    errors = np.empty_like(fitter.properties)
    for fold in np.unique(folds):
        held_out = folds == fold
        errors[held_out] = (fitter.fit(~held_out).predictions - fitter.properties)[held_out]
    return [mae if np.isfinite(mae) else None for mae in np.abs(errors).mean(axis=0).tolist()]


def _ranges(descriptions: Sequence[Description], fit: Fit) -> dict[str, list[float]]:
    columns: dict[str, list[float]] = {
        name: [description.counts[name] for description in descriptions]
        for name in descriptions[0].counts
    }
    columns[VALUE] = fit.values.tolist()
    return {name: [min(values), max(values)] for name, values in columns.items()}
