"""Descriptors, and the molecules that they describe, as fields of a model file, and back."""

from dataclasses import fields
from typing import Any

import numpy as np

from krrjax.descriptors.base import Descriptor, GivenFeatures
from krrjax.descriptors.coulomb import CoulombMatrix
from krrjax.descriptors.dscribe import DScribeDescriptor, dscribe_settings, rebuild_dscribe
from krrjax.descriptors.mbtr import MBTR
from krrjax.descriptors.orbital import ORBITAL_ARRAYS, SUMMARIES, OrbitalMBTR, OrbitalMolecules
from krrjax.molecules.container import Molecules
from krrjax.molecules.records import molecule_arrays, stored_molecules
from krrjax.orbitals.levels import TRAITS
from krrjax.support.modelfile import ModelFile

_CLASSES = {"MBTR": MBTR, "CoulombMatrix": CoulombMatrix, "OrbitalMBTR": OrbitalMBTR}


def descriptor_settings(descriptor: Any, probe: Molecules) -> dict[str, Any]:
    """The class and arguments of one of ours, or of DScribe's, which are tried on `probe`."""
    if isinstance(descriptor, DScribeDescriptor):
        descriptor = descriptor.descriptor
    if not isinstance(descriptor, Descriptor):
        return {"package": "dscribe", **dscribe_settings(descriptor, probe)}
    name = type(descriptor).__name__
    if _CLASSES.get(name) is not type(descriptor):
        raise ValueError(f"A model file holds no code, so it cannot hold the descriptor {name}.")
    return {"package": "krrjax", "class": name, "arguments": descriptor.get_params(deep=False)}


def unfitted_descriptor(settings: dict[str, Any]) -> Any:
    """The reverse of `descriptor_settings`."""
    if settings["package"] == "dscribe":
        return rebuild_dscribe(settings)
    arguments = settings["arguments"].items()
    return _CLASSES[settings["class"]](
        **{name: tuple(value) if isinstance(value, list) else value for name, value in arguments}
    )


def descriptor_arrays(descriptor: Descriptor) -> dict[str, np.ndarray]:
    """What it learned in fitting."""
    arrays = {name: getattr(descriptor, attribute) for name, attribute, *_ in _fields(descriptor)}
    return {f"descriptor.{name}": np.asarray(array) for name, array in arrays.items()}


def fitted_descriptor(file: ModelFile) -> Descriptor:
    """The descriptor of a model file, with its settings and arrays checked."""
    settings = file.settings["descriptor"]
    descriptor = unfitted_descriptor(settings) if settings else GivenFeatures()
    if not isinstance(descriptor, Descriptor):
        descriptor = DScribeDescriptor(descriptor)
    for name, attribute, kind, shape in _fields(descriptor):
        setattr(descriptor, attribute, file.array(f"descriptor.{name}", *shape, kind=kind)[()])
    if isinstance(descriptor, MBTR):
        descriptor.checked_terms()
    return descriptor


def described_arrays(molecules: Molecules) -> dict[str, np.ndarray]:
    return molecule_arrays(molecules, ORBITAL_ARRAYS * isinstance(molecules, OrbitalMolecules))


def described_molecules(file: ModelFile, descriptor: Descriptor, count: int) -> Molecules:
    """The `count` training molecules of a model file, as its descriptor takes them."""
    molecules = stored_molecules(file, descriptor.species_, count)
    if not isinstance(descriptor, OrbitalMBTR):
        return molecules
    sides, traits = len(descriptor.sides), len(descriptor.species_) * len(TRAITS)
    return OrbitalMolecules(
        **{field.name: getattr(molecules, field.name) for field in fields(molecules)},
        shares=file.array("molecules.shares", len(molecules.numbers), sides),
        traits=file.array("molecules.traits", count, sides, traits),
        summaries=file.array("molecules.summaries", count, sides, len(SUMMARIES)),
        estimates=file.array("molecules.estimates", count, sides),
    )


def _fields(descriptor: Descriptor) -> list[tuple[str, str, str, tuple[int | None, ...]]]:
    """Each array's name in the file, its attribute, its kind of number and its shape."""
    species = ("species", "species_", "i", (None,))
    match descriptor:
        case MBTR():
            return [species, ("scales", "scales_", "f", (len(descriptor.widths()),))]
        case CoulombMatrix():
            return [species, ("side", "n_atoms_max_", "i", ())]
        case DScribeDescriptor(descriptor=inner):
            return [species, ("centre", "centre_", "f", (inner.get_number_of_features(),))]
        case OrbitalMBTR(sides=sides):
            return [
                species,
                ("term_scales", "term_scales_", "f", (len(sides), 2)),
                ("trait_scales", "trait_scales_", "f", (len(sides),)),
                ("summary_scales", "summary_scales_", "f", (len(sides), len(SUMMARIES))),
                ("summary_means", "summary_means_", "f", (len(sides), len(SUMMARIES))),
            ]
    return [("centre", "centre_", "f", (None,))]
