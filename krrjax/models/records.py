"""Model format 2: a fitted model as named fields, which are checked when they are read.

A model of molecules keeps its training geometries, not their features: they are 40 times
smaller, and loading computes the features again or finds them in the cache.
"""

from dataclasses import asdict, replace
from typing import Any

import numpy as np

from krrjax.descriptors import records as descriptors
from krrjax.engine import memory
from krrjax.engine.arrays import check_positive
from krrjax.engine.features import Features, Tile, dense_features, dense_rows
from krrjax.engine.kept import kept_tiles
from krrjax.engine.kernels import kernel_class
from krrjax.engine.posterior import Posterior
from krrjax.engine.runtime import factor_tile_rows, float64
from krrjax.models.baselines import Baseline, XtbBaseline
from krrjax.models.fitted import Fitted, Solve, Tuning
from krrjax.models.intervals import Calibration
from krrjax.models.scores import Scores
from krrjax.models.training import Targets, Training
from krrjax.molecules.chemistry import Chemistry
from krrjax.molecules.domain import Domain
from krrjax.orbitals.levels import design_columns
from krrjax.support.modelfile import ModelFile
from krrjax.support.parameters import from_json, to_json


def record(kind: str, parameters: dict[str, Any], fitted: Fitted, columns: Any) -> ModelFile:
    """`columns` are the names of a DataFrame's features, if the model was fitted on one."""
    data, targets, groups, domain, chemistry = fitted.training
    posterior, kernel, baseline = fitted.posterior, fitted.posterior.kernel, fitted.baseline
    settings = {
        "targets": targets.names,
        "units": targets.units,
        "held_out_mae": fitted.scores.mae,
        "held_out_mae_se": fitted.scores.standard_error,
        "outliers": fitted.scores.outliers,
        "flat": targets.flat,
        "columns": columns,
        "kernel": {"name": kernel.name, "sigma": kernel.sigma},
        "lam": posterior.lam,
        "solve": fitted.solve._asdict(),
        "tuning": fitted.tuning and fitted.tuning._asdict(),
        "domain": domain and asdict(domain),
        "descriptor": domain and descriptors.descriptor_settings(fitted.descriptor, data[:4]),
        "chemistry": chemistry and chemistry.settings(),
        "xtb": None,
        "versions": fitted.versions,
    }
    arrays = {
        "weights": posterior.weights[:, : len(targets.names)],
        "intercept": baseline.intercept,
        "labels": targets.values,
        "groups": groups,
        **{f"calibration.{name}": it for name, it in fitted.calibration._asdict().items()},
        **descriptors.descriptor_arrays(fitted.descriptor),
    }
    if domain:
        settings["molecules"] = {"names": data.names, "smiles": data.smiles}
        arrays |= descriptors.described_arrays(data)
    else:
        arrays["rows"] = dense_rows(posterior.tiles, len(arrays["descriptor.centre"]), kernel.p)
    if isinstance(baseline, XtbBaseline):
        settings["xtb"] = {
            name: getattr(baseline, name) for name in ("label_scale", "method", "seconds")
        }
        arrays["xtb.corrections"] = baseline.corrections
    if parameters.get("descriptor") is not None:
        parameters["descriptor"] = descriptors.descriptor_settings(
            parameters["descriptor"], data[:4]
        )
    settings["parameters"] = {name: to_json(name, value) for name, value in parameters.items()}
    return ModelFile(kind, settings, arrays)


def restore(file: ModelFile) -> tuple[dict[str, Any], Fitted, Any]:
    """What `record` was given, with every field checked. Any error here means damage.

    `completed` computes its tiles, and the data of an array are its centred rows.
    """
    settings, count = file.settings, len(file.settings["targets"])
    rows = len(weights := file.array("weights", None, count))
    descriptor, domain = descriptors.fitted_descriptor(file), settings["domain"]
    if domain:
        data: Any = descriptors.described_molecules(file, descriptor, rows)
    else:
        data = file.array("rows", rows, len(file.arrays["descriptor.centre"]))
    labels = file.array("labels", rows, count, finite=False)
    targets = Targets(labels, settings["flat"], settings["targets"], settings["units"])
    baseline = Baseline(file.array("intercept", count))
    if settings["xtb"]:
        sides, species = tuple(settings["descriptor"]["arguments"]["sides"]), descriptor.species_
        corrections = file.array("xtb.corrections", len(sides), design_columns(len(species)))
        baseline = XtbBaseline(baseline.intercept, sides, species, corrections, **settings["xtb"])
    shapes = {
        "scores": (None, count),
        "floor": (),
        "reach": (),
        "powers": (3, count),
        "weights": (rows, count),
    }
    calibration = Calibration(**{it: file.array(f"calibration.{it}", *shapes[it]) for it in shapes})
    kernel = kernel_class(settings["kernel"]["name"])(
        check_positive("σ", settings["kernel"]["sigma"])
    )
    lam = check_positive("λ", settings["lam"], or_zero=True)
    if tuning := settings["tuning"]:
        tuning = Tuning(
            **tuning | {it: np.array(tuning[it], float) for it in ("sigmas", "lams", "errors")}
        )
    errors = np.array([settings["held_out_mae"], settings["held_out_mae_se"]], float).reshape(
        2, count
    )
    fitted = Fitted(
        Training(
            *(data, targets, file.array("groups", rows, kind="i"), domain and Domain(**domain)),
            domain and Chemistry.restored(settings.get("chemistry"), data),
        ),
        descriptor,
        baseline,
        Posterior(kernel, lam, [], np.hstack([weights, calibration.weights])),
        calibration,
        Scores(errors[0], errors[1], [tuple(outlier) for outlier in settings["outliers"]]),
        Solve(**settings["solve"]),
        settings["versions"],
        tuning,
    )
    parameters = {name: from_json(name, value) for name, value in settings["parameters"].items()}
    if parameters.get("descriptor") is not None:
        parameters["descriptor"] = descriptors.unfitted_descriptor(parameters["descriptor"])
    return parameters, fitted, settings["columns"]


@float64()
def completed(fitted: Fitted) -> Fitted:
    """With the features of the training set, which a file of molecules does not hold."""
    training, data, posterior = fitted.training, fitted.training.data, fitted.posterior
    size, p = factor_tile_rows(len(data)), posterior.kernel.p

    def tiles_of(features: Features) -> list[Tile]:
        job = f"A model of {len(data):,} rows"
        memory.require(features.tile_bytes(size), job, "Load it where there is more.")
        return features.tiles(p, size=size)

    if training.domain:
        # Each setting of the descriptor shows in the weights, or in its elements.
        identity = (posterior.weights, fitted.descriptor.species_, data.positions)
        tiles = kept_tiles(identity, size, p, lambda: tiles_of(fitted.descriptor.features(data, p)))
    else:
        tiles = tiles_of(dense_features(data, np.zeros(data.shape[1])))
        training = training._replace(data=None)
    return replace(fitted, training=training, posterior=replace(posterior, tiles=tiles))
