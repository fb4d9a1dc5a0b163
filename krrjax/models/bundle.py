"""Several fitted models that predict together and share one file."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from krrjax.models.finished import CLOSED_GAP
from krrjax.models.geometry import with_same_geometry
from krrjax.models.results import Assessment, Predictor
from krrjax.models.training import checked_targets
from krrjax.molecules.checks import Faults, as_molecules, raise_first
from krrjax.molecules.container import Molecules
from krrjax.molecules.survey import Survey
from krrjax.support.files import PathLike
from krrjax.support.modelfile import bundled, write_model_file
from krrjax.support.values import look_up

KIND = "ModelBundle"


class ModelBundle(Predictor):
    """Fitted models of molecules, whose t targets stand side by side in results of shape (q, t).

    One model fitted to several columns shares its settings among them, so the column in the
    largest units decides. Here each target keeps the settings that suit it.
    """

    def __init__(self, models: Sequence[Any]) -> None:
        if not models or not all(hasattr(model, "domain_") for model in models):
            raise ValueError(
                "This needs models that were fitted on molecules. Use a model of feature arrays "
                "through its own predict method, in Python."
            )
        if len({model.domain_.geometry for model in models}) > 1:
            raise ValueError("Models of different kinds of geometry cannot share a bundle.")
        self.models = list(models)
        self.target_names_ = [name for model in models for name in model.target_names_]
        self.target_units_ = [unit for model in models for unit in model.target_units_]
        self.held_out_mae_ = np.concatenate([model.held_out_mae_ for model in models])

    @classmethod
    def of(cls, model: Any) -> Self:
        """A bundle as it is, or one model as a bundle."""
        return model if isinstance(model, cls) else cls([model])

    def __getitem__(self, target: str) -> Any:
        """The model that predicts a target."""
        owners = [(one, at) for one in self.models for at in range(len(one.target_names_))]
        model, column = owners[self.target_index(target)]
        several = len(model.target_names_) > 1
        return model.only(column) if several and hasattr(model, "only") else model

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
        # A model with a later recipe goes on from there.
        domain = min((model.domain_ for model in self.models), key=lambda it: it.recipe)
        return with_same_geometry(domain, molecules)

    def _queries(self, X: Any) -> Molecules:
        return as_molecules(X)

    def _assess(self, given: Molecules, coverage: float | None, strict: bool) -> Assessment:
        """A molecule that any model refuses is NaN for all targets."""
        doubts = Faults()
        # Embedding is the slow step, so all models share it.
        molecules, faults = self.with_same_geometry(given)
        if molecules is not given:
            faults |= Survey.of(given).faults()
        parts = [model.assess(molecules, coverage) for model in self.models]
        for part in parts:
            faults, doubts = part.faults | faults, part.extrapolations | doubts
        if strict:
            raise_first(given, faults)
        values, low, high = map(np.column_stack, zip(*(part[:3] for part in parts), strict=True))
        for table in (values, low, high):
            table[list(faults)] = np.nan
        doubts |= dict.fromkeys(self._crossed(values), CLOSED_GAP)
        doubts = {row: reason for row, reason in doubts.items() if row not in faults}
        return Assessment(values, low, high, faults, doubts)

    def _crossed(self, values: np.ndarray) -> list[int]:
        """The rows whose HOMO and LUMO are in the reverse of their order in training."""
        names = [name.casefold() for name in self.headings]
        if not {"homo", "lumo"} <= set(names) or len(set(self.target_units_)) > 1:
            return []
        labels = (it.fitted_.training.targets.values for it in self.models)
        usual = np.concatenate([np.nansum(it, 0) / np.isfinite(it).sum(0).clip(1) for it in labels])
        homo, lumo = names.index("homo"), names.index("lumo")
        sign = -1 if usual[lumo] < usual[homo] else 1
        return np.flatnonzero(sign * (values[:, lumo] - values[:, homo]) <= 0).tolist()

    def update(self, X: Any, y: Any, groups: Any = None) -> Self:
        """A new bundle, of each model's labels and then these, which have shape (n, t)."""
        molecules = as_molecules(X)
        values = checked_targets(y, molecules, gaps=True).values
        if values.shape[1] != len(self.headings):
            raise ValueError(f"y needs a column for each of {', '.join(self.headings)}.")
        columns = np.hsplit(values, np.cumsum([len(it.headings) for it in self.models])[:-1])
        pairs = zip(self.models, columns, strict=True)
        return type(self)([model.update(molecules, own, groups) for model, own in pairs])

    def save(self, path: PathLike) -> None:
        """Write one file, atomically, that `krrjax.load` opens on any machine."""
        write_model_file(path, bundled(KIND, [model.record() for model in self.models]))
