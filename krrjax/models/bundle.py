"""Several fitted models that predict together and share one file."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from krrjax.models.base import KernelModel
from krrjax.models.fitted import Predictions
from krrjax.molecules.checks import Faults, as_molecules, geometry_faults, raise_first
from krrjax.molecules.container import Molecules
from krrjax.support.files import PathLike
from krrjax.support.modelfile import bundled, write_model_file
from krrjax.support.values import look_up

KIND = "ModelBundle"


class ModelBundle:
    """Fitted models of molecules, whose t targets stand side by side in results of shape (q, t).

    One model fitted to several columns shares its settings among them, so the column in the
    largest units decides. Here each target keeps the settings that suit it.
    """

    def __init__(self, models: Sequence[KernelModel]) -> None:
        if not models or not all(hasattr(model, "domain_") for model in models):
            raise ValueError(
                "This needs models that were fitted on molecules. Use a model of feature arrays "
                "through its own predict method, in Python."
            )
        if len({(model.domain_.geometry, model.domain_.recipe) for model in models}) > 1:
            raise ValueError("Models of different kinds of geometry cannot share a bundle.")
        self.models = list(models)
        self.target_names_ = [name for model in models for name in model.target_names_]
        self.target_units_ = [unit for model in models for unit in model.target_units_]
        self.held_out_mae_ = np.concatenate([model.held_out_mae_ for model in models])

    @classmethod
    def of(cls, model: KernelModel | Self) -> Self:
        """A bundle as it is, or one model as a bundle."""
        return cls([model]) if isinstance(model, KernelModel) else model

    @property
    def headings(self) -> list[str]:
        """The targets' names, with "target_2" and the like where one is unknown."""
        return [name or f"target_{at}" for at, name in enumerate(self.target_names_, 1)]

    def target_index(self, target: str | None) -> int:
        """The column of a target, whatever its letter case. None will do if there is only one."""
        if target is not None:
            return self.headings.index(look_up(target, self.headings, "The model", "target"))
        if len(self.headings) > 1:
            raise ValueError(
                f"The model predicts {', '.join(self.headings)}. Choose one with --target "
                "(target= in Python)."
            )
        return 0

    def with_same_geometry(self, molecules: Molecules) -> tuple[Molecules, Faults]:
        """The molecules with the kind of coordinates that training had."""
        return self.models[0].domain_.with_same_geometry(molecules)

    def predict(self, X: Any) -> np.ndarray:
        """Predictions of shape (q, t). Raises for a faulty molecule."""
        return self._strictly(X, None).values

    def predict_interval(self, X: Any, coverage: float = 0.9) -> tuple[np.ndarray, np.ndarray]:
        """The low and high ends of the intervals, each of shape (q, t)."""
        found = self._strictly(X, coverage)
        return found.low, found.high

    def predict_each(self, X: Any, coverage: float | None = 0.9) -> Predictions:
        """Predictions and intervals. A molecule that any model refuses is NaN for all targets."""
        given = as_molecules(X)
        # Embedding is the slow step, so all models share it.
        molecules, faults = self.with_same_geometry(given)
        if faults:
            faults |= geometry_faults(given)
        parts = [model.predict_each(molecules, coverage) for model in self.models]
        for part in parts:
            faults = part.faults | faults
        values, low, high = map(np.column_stack, zip(*(part[:3] for part in parts), strict=True))
        for table in (values, low, high):
            table[list(faults)] = np.nan
        return Predictions(values, low, high, faults)

    def save(self, path: PathLike) -> None:
        """Write one file, atomically, that `krrjax.load` opens on any machine."""
        write_model_file(path, bundled(KIND, [model.record() for model in self.models]))

    def _strictly(self, X: Any, coverage: float | None) -> Predictions:
        molecules = as_molecules(X)
        if not len(molecules):
            raise ValueError("The set of molecules is empty.")
        found = self.predict_each(molecules, coverage)
        raise_first(molecules, found.faults)
        return found
