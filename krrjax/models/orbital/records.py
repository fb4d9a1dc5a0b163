"""A fitted orbital model as named fields of a model file, which are checked when they are read.

The file holds landmarks and coefficients, so loading it runs no xTB. A prior is inside it, whole.
"""

from dataclasses import asdict
from typing import Any

import jax
import numpy as np

from krrjax.engine.landmarks import Basis
from krrjax.models.orbital.fitted import Calibration, Effort, FittedOrbitals, Head
from krrjax.models.orbital.readout import checked_orbitals
from krrjax.models.scores import Scores
from krrjax.models.training import Targets, Training
from krrjax.molecules.chemistry import Chemistry
from krrjax.molecules.domain import Domain
from krrjax.molecules.records import molecule_arrays, stored_molecules
from krrjax.orbitals.correction import Changes, Correction, Functions, on_device
from krrjax.orbitals.environments import SCALES
from krrjax.orbitals.hamiltonian import SIZES, SUMMARIES
from krrjax.orbitals.single_point import ORBITALS
from krrjax.support.modelfile import ModelFile

_PRIOR = "prior."


def fields(fitted: FittedOrbitals) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    """The settings and the arrays."""
    data, targets, groups, domain, chemistry = fitted.training
    assert domain and chemistry
    settings = {
        "method": ORBITALS.name,
        "orbitals": fitted.orbitals,
        "heads": [{"orbital": it.orbital, "noise": it.noise} for it, *_ in fitted.heads],
        "targets": targets.names,
        "units": targets.units,
        "flat": targets.flat,
        "held_out_mae": fitted.scores.mae,
        "held_out_mae_se": fitted.scores.standard_error,
        "outliers": fitted.scores.outliers,
        "effort": fitted.effort._asdict(),
        "domain": asdict(domain),
        "chemistry": chemistry.settings(),
        "molecules": {"names": data.names, "smiles": data.smiles},
        "versions": fitted.versions,
        "prior": None,
        "prior_mae": fitted.prior_mae,
    }
    arrays = {
        **molecule_arrays(data),
        **{"labels": targets.values, "groups": groups, "species": fitted.species},
        **{"readout": fitted.readout, "reach": fitted.calibration.reach},
        "embedding": fitted.calibration.embedding,
        **{f"scores.{at}": it for at, it in enumerate(fitted.calibration.scores)},
    }
    for at, head in enumerate(fitted.heads):
        arrays |= {f"head.{at}.{name}": it for name, it in _head_arrays(head).items()}
    if fitted.prior:
        settings["prior"], more = fields(fitted.prior)
        arrays |= {_PRIOR + name: it for name, it in more.items()}
    return settings, {name: np.asarray(it) for name, it in arrays.items()}


def _head_arrays(head: Head) -> dict[str, Any]:
    functions, draws = head.correction.functions, head.correction.draws
    assert draws
    arrays = {"axes": head.axes, "signatures": head.signatures}
    arrays |= {"line": functions.line, "line_draws": draws.line}
    for family, basis in enumerate(functions.bases):
        own = {
            **basis._asdict(),
            "coefficients": functions.coefficients[family],
            "draws": draws.coefficients[family],
            "variances": head.correction.variances[family],
        }
        arrays |= {f"{family}.{name}": it for name, it in own.items()}
    return arrays


def restored(file: ModelFile) -> FittedOrbitals:
    """The reverse of `fields`. Any error here means damage."""
    settings, prior = file.settings, None
    if settings["method"] != ORBITALS.name:
        raise ValueError("its method is unknown")
    if settings["prior"]:
        prior = restored(ModelFile(file.kind, settings["prior"], _within(file, _PRIOR)))
    orbitals, species = (
        checked_orbitals(settings["orbitals"]),
        file.array("species", None, kind="i"),
    )
    labels = file.array("labels", None, count := len(orbitals), finite=False)
    data = stored_molecules(file, species, len(labels))
    training = Training(
        data,
        Targets(labels, settings["flat"], settings["targets"], settings["units"]),
        file.array("groups", len(labels), kind="i"),
        Domain(**settings["domain"]),
        Chemistry.restored(settings.get("chemistry"), data),
    )
    heads = [
        _head(ModelFile(file.kind, it, _within(file, f"head.{at}.")), len(labels), prior)
        for at, it in enumerate(settings["heads"])
    ]
    scores = [file.array(f"scores.{at}", None) for at in range(count)]
    errors = np.array([settings["held_out_mae"], settings["held_out_mae_se"]], float)
    mae, spread = errors.reshape(2, count)
    return FittedOrbitals(
        *(training, orbitals, heads, file.array("readout", len(heads), count), species),
        Calibration(scores, file.array("reach", count), file.array("embedding", count)),
        Scores(mae, spread, [tuple(it) for it in settings["outliers"]]),
        Effort(**settings["effort"]),
        settings["versions"],
        prior,
        np.array(settings["prior_mae"], float).reshape(count) if prior else None,
    )


def _head(file: ModelFile, rows: int, prior: FittedOrbitals | None) -> Head:
    (orbital,) = checked_orbitals(file.settings["orbital"])
    line_draws = file.array("line_draws", len(SUMMARIES), None)
    bases, coefficients, draws, variances = [], [], [], []
    for family, (columns, channels) in enumerate(
        zip(map(len, SCALES), map(len, SIZES), strict=True)
    ):
        count = len(landmarks := file.array(f"{family}.landmarks", None, columns))
        bases.append(Basis(landmarks, file.array(f"{family}.scales", columns)))
        coefficients.append(file.array(f"{family}.coefficients", count, channels))
        draws.append(file.array(f"{family}.draws", channels, count, line_draws.shape[1]))
        variances.append(file.array(f"{family}.variances", channels))
    correction = Correction(
        orbital,
        on_device(Functions(bases, coefficients, file.array("line", len(SUMMARIES)))),
        prior.as_priors(orbital) if prior else [[], []],
        variances,
        float(file.settings["noise"]),
        Changes(jax.device_put(draws), line_draws),
    )
    axes = file.array("axes", len(SCALES[0]), None)
    return Head(correction, axes, file.array("signatures", rows, axes.shape[1], finite=False))


def _within(file: ModelFile, prefix: str) -> dict[str, np.ndarray]:
    names = (name for name in file.arrays if name.startswith(prefix))
    return {name.removeprefix(prefix): file.arrays[name] for name in names}
