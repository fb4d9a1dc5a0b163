"""One point of a learning curve: a fit and its test errors, saved so that a rerun resumes."""

import hashlib
import json
import time
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from sklearn import metrics
from sklearn.base import BaseEstimator, clone

import krrjax
from krrjax.descriptors.base import Descriptor
from krrjax.descriptors.dscribe import dscribe_settings
from krrjax.models import inputs
from krrjax.models.base import KernelModel
from krrjax.models.bundle import ModelBundle
from krrjax.models.training import checked_targets
from krrjax.molecules.checks import electronic_states, valid_molecules
from krrjax.molecules.connectivity import graph_numbers
from krrjax.molecules.container import Molecules
from krrjax.molecules.domain import Domain
from krrjax.molecules.grouping import held_out_groups
from krrjax.studies.splits import Splits
from krrjax.support.files import PathLike, replacing


@dataclass(frozen=True)
class Search:
    """Cross-validated errors `mae[i][j]` for `sigmas[i]` and `lams[j]`, at the best ρ."""

    sigmas: list[float]
    lams: list[float]
    mae: list[list[float]]

    @classmethod
    def of(cls, model: Any) -> "Search":
        """The search of a fitted model that tuned itself."""
        grids = model.cv_mae_.reshape(-1, len(model.sigmas_), len(model.lams_))
        best = grids[grids.min(axis=(1, 2)).argmin()]
        return cls(model.sigmas_.tolist(), model.lams_.tolist(), best.tolist())


@dataclass(frozen=True)
class Point:
    """A model's test errors, in the unit of the labels, and the settings that it chose.

    Attributes:
        refused: Test molecules with no prediction. Each is scored as the training mean.
        seconds: For tuning, fitting and predicting, with any compilation.
    """

    size: int
    mae: float
    rmse: float
    r2: float
    refused: int
    sigma: float
    lam: float
    rho: dict[str, float]
    search: Search | None
    seconds: float


class Study:
    """Labelled molecules and their splits, on which any number of models can be measured.

    Args:
        molecules: `Molecules` or a list of `ase.Atoms`.
        y: One label for each molecule.
        test_size: Default: 10,000, or 10/42 of a smaller set.
        groups: Molecules with the same label stay on one side of a split, as conformers do.
        new_conformers: Let conformers fall on both sides, if new ones are the job.
        split_copies: Let copies of one geometry fall on both sides, as in a plain shuffle.
        folder: Where each finished point is saved, and looked for.
    """

    def __init__(
        self,
        molecules: Any,
        y: Any,
        *,
        test_size: int | None = None,
        groups: Any = None,
        new_conformers: bool = False,
        split_copies: bool = False,
        folder: PathLike | None = None,
    ) -> None:
        self.molecules = valid_molecules(molecules)
        targets = checked_targets(y, self.molecules)
        if targets.values.shape[1] > 1:
            raise ValueError("A study takes one label for each molecule. Run one for each target.")
        self.y = targets.values[:, 0]
        if split_copies and groups is not None:
            raise ValueError("split_copies is a plain shuffle, so it cannot keep groups together.")
        self.grouped = groups is not None
        self.new_conformers = new_conformers or split_copies
        graphs = None if self.new_conformers else graph_numbers(self.molecules)
        together = (
            np.arange(len(self.y))
            if split_copies
            else held_out_groups(self.molecules, groups, graphs)
        )
        self.splits = Splits(together, test_size)
        self.folder = None if folder is None else Path(folder)
        self._species = np.unique(self.molecules.numbers).tolist()
        self._states = Domain.of(self.molecules).states
        self._data = _digest(self.molecules, self.y, self.splits.groups)

    def measure(self, model: KernelModel, training: np.ndarray, test: np.ndarray) -> Point:
        """Fit a copy of `model` and test it on these positions, unless that point is saved."""
        if point := self.saved(model, training, test):
            return point
        path = self.path(model, training, test)
        if path:
            path.parent.mkdir(parents=True, exist_ok=True)
        start = time.perf_counter()
        fitted = self.fit(model, training)
        if prior := getattr(fitted.fitted_, "prior", None):
            test = test[~prior.has_seen(self.molecules[test])]
            if not len(test):
                raise ValueError("The prior was trained on every test molecule. Use other data.")
        found = fitted.assess(self.molecules[test], coverage=None)
        predicted, reference = found.values, self.y[test]
        predicted[list(found.faults)] = self.y[training].mean()
        widths = fitted.descriptor_.widths() if hasattr(fitted, "descriptor_") else {}
        point = Point(
            size=len(training),
            mae=float(metrics.mean_absolute_error(reference, predicted)),
            rmse=float(metrics.root_mean_squared_error(reference, predicted)),
            r2=float(metrics.r2_score(reference, predicted)),
            refused=len(found.faults),
            sigma=float(fitted.sigma_),
            lam=float(fitted.lam_),
            rho={name: float(rho) for name, rho in widths.items()},
            search=Search.of(fitted) if hasattr(fitted, "cv_mae_") else None,
            seconds=time.perf_counter() - start,
        )
        if path:
            with replacing(path) as scratch:
                scratch.write_text(json.dumps(asdict(point)))
        return point

    def saved(self, model: KernelModel, training: np.ndarray, test: np.ndarray) -> Point | None:
        """The point saved for the same data, split, settings and version of krrjax, if any."""
        path = self.path(model, training, test)
        if path is None or not path.exists():
            return None
        try:
            point = Point(**(fields := json.loads(path.read_text())))
            return replace(point, search=fields["search"] and Search(**fields["search"]))
        except (ValueError, TypeError):
            # A damaged point is measured again.
            return None

    def fit(self, model: KernelModel, training: np.ndarray) -> Any:
        """A fitted copy of `model` that accepts every charge and spin of the whole set.

        It accepts every element too, if it or its descriptor has the parameter `species`.
        """
        copy = clone(model)
        descriptor = descriptor_of(copy)
        if isinstance(descriptor, Descriptor):
            copy.set_params(descriptor=descriptor)
        for name, value in copy.get_params().items():
            if name == "new_conformers" and self.new_conformers:
                copy.set_params(new_conformers=True)
            if name in ("species", "descriptor__species") and value is None:
                copy.set_params(**{name: self._species})
        groups = self.splits.groups[training] if self.grouped else None
        copy.fit(self.molecules[training], self.y[training], groups)
        domain = replace(copy.domain_, states=self._states)
        return copy.adopt(
            replace(copy.fitted_, training=copy.fitted_.training._replace(domain=domain))
        )

    def path(self, model: KernelModel, training: np.ndarray, test: np.ndarray) -> Path | None:
        """Where the point is saved. Its name changes with anything that changes the point."""
        if self.folder is None:
            return None
        settings = [
            model,
            descriptor_of(model),
            self.grouped,
            self.new_conformers,
            self._data,
            krrjax.__version__,
        ]
        text = json.dumps([*settings, training, test], default=self._describe, sort_keys=True)
        return (
            self.folder / f"{len(training)}-{hashlib.sha256(text.encode()).hexdigest()[:24]}.json"
        )

    def _describe(self, setting: Any) -> Any:
        if isinstance(setting, ModelBundle):
            return setting.models
        if isinstance(setting, BaseEstimator):
            # What a prior has learned matters, and not only its parameters.
            lines = [
                it.correction.functions.line
                for it in getattr(getattr(setting, "fitted_", None), "heads", [])
            ]
            return [type(setting).__qualname__, setting.get_params(deep=False), *lines]
        if isinstance(setting, np.ndarray | np.generic):
            return setting.tolist()
        if hasattr(setting, "get_number_of_features"):
            return dscribe_settings(setting, self.molecules[:1])
        if hasattr(setting, "get_n_splits"):
            return [type(setting).__qualname__, vars(setting)]
        raise ValueError(f"Points cannot be saved for a model with the setting {setting!r}.")


def descriptor_of(model: KernelModel) -> Any:
    """The model's parameter `descriptor`, with its default spelled out; None if it has none."""
    if "descriptor" not in model.get_params(deep=False):
        return None
    return inputs.new_descriptor(None) if model.descriptor is None else model.descriptor


def with_fixed_rho(model: KernelModel, rho: dict[str, float]) -> KernelModel:
    """A copy of `model` that keeps these MBTR widths, and still tunes σ and λ."""
    if not rho or "rhos" not in model.get_params(deep=False):
        return model
    descriptor = clone(descriptor_of(model)).set_params(**rho)
    return clone(model).set_params(descriptor=descriptor, rhos={})


def _digest(molecules: Molecules, *others: np.ndarray) -> str:
    digest = hashlib.sha256(molecules.geometry.encode())
    atoms = (molecules.sizes, molecules.numbers, molecules.positions)
    for array in (*atoms, electronic_states(molecules), *others):
        digest.update(np.asarray(array, float).tobytes())
    # Embedding starts from the SMILES where there are any.
    digest.update("\n".join(molecules.smiles).encode())
    return digest.hexdigest()
