"""A fitted kernel model as the contents of a model file, and back.

A model of molecules keeps its training geometries, not their features: they are 40 times
smaller, and loading computes the features again.
"""

from dataclasses import asdict
from typing import Any

import numpy as np

from krrjax.descriptors.base import Descriptor
from krrjax.descriptors.coulomb import CoulombMatrix
from krrjax.descriptors.dscribe import DScribeDescriptor, dscribe_settings, rebuild_dscribe
from krrjax.descriptors.mbtr import MBTR
from krrjax.descriptors.orbital import ORBITAL_ARRAYS, OrbitalMBTR, OrbitalMolecules
from krrjax.engine import memory
from krrjax.engine.features import SLAB, dense_features, slab_count
from krrjax.engine.runtime import float64, tile_rows
from krrjax.models.base import KernelModel, on_host
from krrjax.models.domain import Domain
from krrjax.models.intervals import Calibration
from krrjax.molecules.container import Molecules
from krrjax.support.modelfile import ModelFile

DESCRIPTORS: dict[str, type[Descriptor]] = {
    kind.__name__: kind for kind in (MBTR, CoulombMatrix, OrbitalMBTR)
}

# Fitted attributes that are stored in a form of their own.
_OWN_FORM = ("descriptor_", "molecules_", "domain_", "tiles_", "calibration_")
_SUMMARY = {"targets": "target_names_", "units": "target_units_", "held_out_mae": "held_out_mae_"}
_MOLECULE_ARRAYS = ("numbers", "positions", "sizes")


def to_model_file(model: KernelModel) -> ModelFile:
    parameters = model.get_params(deep=False)
    if not isinstance(parameters.get("cv", 5), int | str | np.integer):
        # A splitter is code, and only shaped the search: its name is kept for the record.
        parameters["cv"] = type(parameters["cv"]).__name__
    settings: dict[str, Any] = {key: getattr(model, name) for key, name in _SUMMARY.items()}
    arrays = {f"calibration.{name}": value for name, value in model.calibration_._asdict().items()}
    settings["training_rows"] = len(model.dual_coef_)
    settings["fitted"] = _fitted_state(model, "model", arrays, (*_OWN_FORM, *_SUMMARY.values()))
    settings["fitted"]["residual_"] = model.residual_
    if model.descriptor_ is None:
        arrays["rows"] = _centred_rows(model)
    else:
        probe = model.molecules_[:4]
        if parameters.get("descriptor") is not None:
            parameters["descriptor"] = _descriptor_settings(model.descriptor, probe)
        settings["descriptor"] = _descriptor_settings(model.descriptor_, probe)
        settings["descriptor"]["fitted"] = _fitted_state(model.descriptor_, "descriptor", arrays)
        settings["domain"] = asdict(model.domain_)
        names = _MOLECULE_ARRAYS + ORBITAL_ARRAYS * isinstance(model.molecules_, OrbitalMolecules)
        arrays |= {f"molecules.{name}": getattr(model.molecules_, name) for name in names}
    return ModelFile(type(model).__name__, settings | {"parameters": parameters}, arrays)


def from_model_file(kind: type[KernelModel], contents: ModelFile) -> KernelModel:
    settings, arrays = contents.settings, contents.arrays
    parameters = dict(settings["parameters"])
    if parameters.get("descriptor") is not None:
        parameters["descriptor"] = _descriptor(parameters["descriptor"])
    model = kind(**parameters)
    _restore(model, settings["fitted"] | _section(arrays, "model"))
    model._residual = model.__dict__.pop("residual_")
    model.target_names_, model.target_units_ = settings["targets"], settings["units"]
    model.held_out_mae_ = np.array(settings["held_out_mae"], float)
    model.calibration_ = Calibration(**_section(arrays, "calibration"))
    if "descriptor" in settings:
        descriptor = _descriptor(settings["descriptor"])
        if not isinstance(descriptor, Descriptor):
            descriptor = DScribeDescriptor(descriptor)
        _restore(descriptor, settings["descriptor"]["fitted"] | _section(arrays, "descriptor"))
        model.descriptor_, model.domain_ = descriptor, Domain(**settings["domain"])
        geometry = model.domain_.geometry
        container = OrbitalMolecules if isinstance(descriptor, OrbitalMBTR) else Molecules
        model.molecules_ = container(**_section(arrays, "molecules"), geometry=geometry)
        features = descriptor.features(model.molecules_, model.kernel_)
    else:
        model.descriptor_ = None
        features = dense_features(arrays["rows"], np.zeros_like(model.centre_))
    needed = features.tile_bytes(tile_rows(len(features)))
    memory.require(needed, f"A model of {len(features):,} rows", "Load it where there is more.")
    with float64():
        model.tiles_ = on_host(features.all_tiles(model.kernel_))
    return model


def _fitted_state(
    estimator: Any, section: str, arrays: dict[str, np.ndarray], skipped: tuple[str, ...] = ()
) -> dict[str, Any]:
    """Put an estimator's fitted arrays into `arrays`, and give its other fitted values."""
    plain = {}
    for name, value in vars(estimator).items():
        if not name.endswith("_") or name.startswith("_") or name in skipped:
            continue
        if isinstance(value, np.ndarray):
            arrays[f"{section}.{name}"] = value.astype(str) if value.dtype == object else value
        else:
            plain[name] = value
    return plain


def _restore(estimator: Any, state: dict[str, Any]) -> None:
    for name, value in state.items():
        is_text = isinstance(value, np.ndarray) and value.dtype.kind == "U"
        vars(estimator)[name] = value.astype(object) if is_text else value


def _section(arrays: dict[str, np.ndarray], section: str) -> dict[str, Any]:
    prefix = f"{section}."
    return {key.removeprefix(prefix): arrays[key] for key in arrays if key.startswith(prefix)}


def _descriptor_settings(descriptor: Any, probe: Molecules) -> dict[str, Any]:
    if isinstance(descriptor, DScribeDescriptor):
        descriptor = descriptor.descriptor
    if not isinstance(descriptor, Descriptor):
        return {"package": "dscribe", **dscribe_settings(descriptor, probe)}
    name = type(descriptor).__name__
    if DESCRIPTORS.get(name) is not type(descriptor):
        raise ValueError(f"A model file holds no code, so it cannot hold the descriptor {name}.")
    return {"package": "krrjax", "class": name, "arguments": descriptor.get_params(deep=False)}


def _descriptor(settings: dict[str, Any]) -> Any:
    if settings["package"] == "dscribe":
        return rebuild_dscribe(settings)
    arguments = settings["arguments"].items()
    return DESCRIPTORS[settings["class"]](
        **{name: tuple(value) if isinstance(value, list) else value for name, value in arguments}
    )


def _centred_rows(model: KernelModel) -> np.ndarray:
    """The training array less its centre, from the tiles: the caller's may have changed since."""
    columns = len(model.centre_)
    rows = np.zeros((len(model.dual_coef_), slab_count(columns), SLAB))
    for tile in model.tiles_:
        for number, slab in tile.slabs.items():
            values = slab if model.kernel_ == "gaussian" else slab.T
            rows[tile.rows, number] = values[: len(tile.rows)]
    return rows.reshape(len(rows), -1)[:, :columns]
