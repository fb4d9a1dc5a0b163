"""Migrate a model file from format 1, which named its fields after the estimator's attributes."""

import numpy as np

from krrjax.support.modelfile import ModelFile

_RENAMED = {
    "model.intercept_": "intercept",
    "model.centre_": "descriptor.centre",
    "model.corrections_": "xtb.corrections",
}


def migrated(file: ModelFile) -> ModelFile:
    """In format 2. Format 1 held no labels (NaN here), groups, names, SMILES or stated charges."""
    if file.version > 1:
        return file
    old, fitted, given = file.settings, file.settings["fitted"], file.arrays
    arrays = {_RENAMED.get(name, name.removesuffix("_")): it for name, it in given.items()}
    rows = len(given["model.dual_coef_"])
    weights = given["model.dual_coef_"].reshape(rows, -1)
    arrays |= {"weights": weights, "labels": weights * np.nan, "groups": np.arange(rows)}
    arrays |= {f"molecules.{name}": np.full(rows, np.nan) for name in ("charges", "multiplicities")}
    # The floor is a tenth of the median novelty, and four medians stand in for the reach.
    arrays["calibration.reach"] = np.array(40 * given["calibration.floor"])
    arrays["calibration.powers"] = np.pad(given["calibration.powers"], ((0, 1), (0, 0)))
    if side := old.get("descriptor", {}).get("fitted", {}).get("n_atoms_max_"):
        arrays["descriptor.side"] = np.array(side)
    parameters = dict(old["parameters"])
    if isinstance(cv := parameters.get("cv"), str):
        # Only a splitter's name was kept.
        parameters["cv"] = "loo" if cv in ("loo", "LeaveOneOut") else 5
    settings = {
        **{name: old.get(name) for name in ("targets", "units", "held_out_mae", "descriptor")},
        "held_out_mae_se": [np.nan] * weights.shape[1],
        "outliers": [],
        "parameters": parameters,
        "flat": given["model.dual_coef_"].ndim == 1,
        "columns": given.get("model.feature_names_in_"),
        "kernel": {"name": fitted["kernel_"], "sigma": fitted["sigma_"]},
        "lam": fitted["lam_"],
        "solve": {
            "iterations": fitted["n_iter_"],
            **{name: fitted[f"{name}_"] for name in ("solver", "matrix_bytes", "residual")},
        },
        "tuning": "tuning_rows_" in fitted
        and {
            "sigmas": given["model.sigmas_"],
            "lams": given["model.lams_"],
            "errors": given["model.cv_mae_"],
            "rows": fitted["tuning_rows_"],
            "seconds": fitted["tuning_seconds_"],
            "fit_seconds": fitted["fit_seconds_"],
        },
        "domain": old["domain"] | {"recipe": 1, "level": None} if "domain" in old else None,
        "molecules": {"names": [], "smiles": []},
        "xtb": "method_" in fitted
        and {
            "label_scale": fitted["label_scale_"],
            "method": fitted["method_"],
            "seconds": fitted["xtb_seconds_"],
        },
        "versions": {},
    }
    return ModelFile(file.kind, settings, arrays)
