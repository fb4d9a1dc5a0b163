"""Any DScribe descriptor that gives one vector for a molecule."""

import inspect
import json
from typing import Any, Self

import numpy as np

from krrjax.descriptors.base import Descriptor
from krrjax.engine import memory
from krrjax.engine.arrays import first_bad_row
from krrjax.engine.features import Features, dense_centre, dense_features, in_steps
from krrjax.molecules.checks import Faults, raise_first, valid_molecules
from krrjax.molecules.container import Molecules
from krrjax.support.progress import progress


class DScribeDescriptor(Descriptor):
    """Wraps what was passed as `descriptor=`."""

    def __init__(self, descriptor: Any) -> None:
        self.descriptor = descriptor

    @property
    def default_kernel(self) -> str:  # type: ignore[override]
        return "laplacian" if type(self.descriptor).__name__ == "CoulombMatrix" else "gaussian"

    def fit_checked(self, molecules: Molecules) -> Self:
        self.species_ = np.unique(molecules.numbers)
        raise_first(molecules, self.faults(molecules))
        self.centre_ = dense_centre(self.transform(molecules[:64]))
        return self

    def transform(self, X: Any) -> np.ndarray:
        molecules = valid_molecules(X)
        raise_first(molecules, self.faults(molecules))
        shape = len(molecules), self.descriptor.get_number_of_features()
        job = f"A DScribe array of {shape[0]:,} × {shape[1]:,}"
        memory.require(8 * shape[0] * shape[1], job, "Use a smaller descriptor.", on_host=True)
        dense = np.empty(shape)
        with progress(type(self.descriptor).__name__, len(molecules)) as advance:
            for rows in in_steps(np.arange(len(molecules)), 64):
                for row, atoms in zip(rows, molecules[rows].to_ase(), strict=True):
                    dense[row] = self._vector(atoms, molecules.describe(row))
                advance(len(rows))
        if (bad := first_bad_row(dense)) is not None:
            raise_first(molecules, {bad: "DScribe gives NaN or infinite features for it"})
        return dense

    def faults(self, molecules: Molecules) -> Faults:
        """Also what DScribe cannot describe: too many atoms, or too few to fill a term."""
        faults = super().faults(molecules)
        most = getattr(self.descriptor, "n_atoms_max", np.inf)
        for row in np.flatnonzero(molecules.sizes > most).tolist():
            faults[row] = f"it has more than the descriptor's n_atoms_max={most} atoms"
        for row in np.flatnonzero(np.isin(molecules.sizes, (1, 2))).tolist():
            if row not in faults and np.isfinite(molecules[row].positions).all():
                values = self._vector(molecules[row].to_ase()[0], molecules.describe(row))
                if not np.isfinite(values).all():
                    faults[row] = "DScribe gives NaN or infinite features for it"
        return faults

    def parts(self, molecules: Molecules, p: int) -> dict[str, Features]:
        return {"dscribe": dense_features(self.transform(molecules), self.centre_)}

    def _vector(self, atoms: Any, name: str) -> np.ndarray:
        try:
            values = self.descriptor.create(atoms)
        except ValueError as error:
            raise ValueError(f"{name}: DScribe refuses it: {error}") from error
        if values.ndim != 1:
            raise ValueError(
                f"descriptor must give one vector for a molecule, but gives shape {values.shape}. "
                "For SOAP, pass average='inner' or 'outer'."
            )
        return values.todense() if hasattr(values, "todense") else values


def dscribe_settings(descriptor: Any, probe: Molecules) -> dict[str, Any]:
    """The class and arguments of a DScribe descriptor, proven by rebuilding it for `probe`."""
    arguments = {}
    for name in inspect.signature(type(descriptor)).parameters:
        for attribute in (name, f"_{name}"):
            if hasattr(descriptor, attribute):
                arguments[name] = getattr(descriptor, attribute)
                break
    refusal = (
        f"The settings of this {type(descriptor).__name__} cannot be read back from DScribe, so "
        "the model cannot be saved. Fit on its features as an array, and save that model."
    )
    try:
        text = json.dumps(arguments, default=lambda values: np.array(list(values)).tolist())
        settings = {"class": type(descriptor).__name__, "arguments": json.loads(text)}
        both = (descriptor, rebuild_dscribe(settings))
        before, after = (DScribeDescriptor(one).fit_transform(probe) for one in both)
    except (LookupError, TypeError, ValueError) as error:
        raise ValueError(refusal) from error
    if not np.array_equal(before, after):
        raise ValueError(refusal)
    return settings


def rebuild_dscribe(settings: dict[str, Any]) -> Any:
    try:
        from dscribe import descriptors
    except ImportError as error:
        raise ImportError('This model needs DScribe: pip install ".[dscribe]"') from error
    classes = dict(inspect.getmembers(descriptors, inspect.isclass))
    return classes[settings["class"]](**settings["arguments"])
