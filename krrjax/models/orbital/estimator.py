"""`OrbitalModel`: the scikit-learn estimator."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np
from sklearn.base import clone
from sklearn.utils.validation import check_is_fitted

from krrjax.engine.plan import plan_solve
from krrjax.engine.runtime import on_cpu
from krrjax.models.base import KernelModel
from krrjax.models.inputs import checked_training
from krrjax.models.orbital.fitted import FittedOrbitals
from krrjax.models.orbital.fitting import Job, fit_orbitals
from krrjax.models.orbital.readout import checked_orbitals
from krrjax.models.orbital.records import fields
from krrjax.models.training import Training
from krrjax.molecules.checks import raise_first
from krrjax.molecules.domain import checked_species
from krrjax.molecules.embedding import FORCE_FIELD, RELAXED
from krrjax.orbitals.environments import SCALES
from krrjax.orbitals.xtb import xtb_faults
from krrjax.support.modelfile import ModelFile
from krrjax.support.parameters import to_json
from krrjax.tuning.folds import Splitter

FEWEST_LABELS = 5
# On top of a prior, fewer labels than this are too few to set some aside.
_FEWEST_TO_SPLIT = 40


class OrbitalModel(KernelModel):
    """Predicts frontier orbital energies by learning a local correction to GFN2-xTB's Hamiltonian.

    It needs closed-shell molecules.

    Args:
        orbital: What y holds: "homo", "lumo" or "gap", in any unit and with either sign. A list
            names each of several columns, in which NaN is a missing label. Beside the HOMO and
            the LUMO, the gap is exactly their difference.
        species: Symbols or atomic numbers to accept. Default: those in training, and the prior's.
            One that training lacks borrows from its neighbours, and is an extrapolation.
        cv: Its first fold, of at most about 2,000 molecules, tunes nothing, and gives the error
            and the intervals.
        solver: "cholesky" factors in float64. The others use float32 for most of the factor.
        relax: Whether xTB relaxes geometries that come from SMILES. False is quicker.
        prior: "ready", or a fitted orbital model, to adapt to these labels.
        embed, new_conformers, random_state: As for `KernelRidgeCV`.

    Attributes:
        sigma_: The kernel's width, where 1 is the usual one.
        lam_: The variance of the labels' noise in eV², which is the ridge.
        n_iter_: The Gauss-Newton steps.
        prior_mae_: With a prior, its own error on the labels, less one constant, shape (t,).
        xtb_seconds_: The time for xTB or its cache, which `tuning_seconds_` leaves out.
    """

    def __init__(
        self,
        orbital: str | Sequence[str] = "homo",
        *,
        species: Sequence[int | str] | None = None,
        cv: Any = 5,
        solver: str = "auto",
        embed: bool = False,
        new_conformers: bool = False,
        random_state: int | None = 0,
        relax: bool = True,
        prior: Any = None,
    ) -> None:
        self.orbital = orbital
        self.species = species
        self.cv = cv
        self.solver = solver
        self.embed = embed
        self.new_conformers = new_conformers
        self.random_state = random_state
        self.relax = relax
        self.prior = prior

    def fit(self, X: Any, y: Any, groups: Any = None) -> Self:
        """Fit molecules to one label each, or to a row with one for each orbital.

        Rows with the same label in `groups` are always held out together.
        """
        return self.adopt(fit_orbitals(self.job(X, y, groups)))

    def job(self, X: Any, y: Any, groups: Any = None) -> Job:
        """The checked input. Wrong settings are refused before any single point runs."""
        orbitals, prior = checked_orbitals(self.orbital), _fitted_prior(self.prior)
        plan_solve(1, 0, self.solver)
        for orbital in orbitals if prior else ():
            assert prior
            prior.as_priors(orbital)
        recipe = RELAXED if self.relax else FORCE_FIELD
        training = checked_training(self, X, y, groups, arrays=False, recipe=recipe, gaps=True)
        molecules, labels = training.data, training.targets.values
        species = checked_species(molecules, self.species)
        if labels.shape[1] != len(orbitals):
            raise ValueError(
                f"y has {labels.shape[1]} columns, but orbital={self.orbital!r}. Name each "
                "column, as in orbital=['homo', 'lumo']."
            )
        if training.groups.max() == 0:
            raise ValueError("All the molecules are copies of one, or in one group. Add others.")
        splitter = Splitter(
            self.cv, np.nan_to_num(labels), training.groups, groups, self.random_state
        )
        unseen = None if prior and len(labels) < _FEWEST_TO_SPLIT else splitter.first_fold()
        _check_counts(orbitals, labels, unseen)
        raise_first(molecules, xtb_faults(molecules))
        if prior:
            training = _with_states(training, prior)
            species = np.union1d(species, prior.species) if self.species is None else species
        mixed = self.solver != "cholesky" and (self.solver != "auto" or on_cpu())
        seed = self.random_state
        seed = seed.randint(2**31) if isinstance(seed, np.random.RandomState) else seed
        return Job(training, orbitals, species, unseen, prior, mixed, seed)

    def adopt(self, fitted: Any) -> Self:
        if not isinstance(fitted, FittedOrbitals):
            return super().adopt(fitted)
        self.adopt_labels(fitted)
        first = fitted.heads[0].correction
        scales = np.asarray(first.functions.bases[0].scales)
        self.kernel_, self.lam_ = "matern32", first.noise
        self.sigma_ = float(np.median(SCALES[0] / scales))
        self.solver_, self.n_iter_, seconds = fitted.effort
        self.xtb_seconds_, self.tuning_seconds_, self.fit_seconds_ = seconds
        if fitted.prior:
            self.prior_mae_ = fitted.prior_mae
        return self

    def record(self) -> ModelFile:
        check_is_fitted(self)
        if not isinstance(self.fitted_, FittedOrbitals):
            return super().record()
        settings, arrays = fields(self.fitted_)
        # The prior is in the file, and loading makes it the parameter again.
        parameters = self.own_parameters() | {"prior": None}
        settings["parameters"] = {name: to_json(name, it) for name, it in parameters.items()}
        return ModelFile(OrbitalModel.__name__, settings, arrays)

    def update(self, X: Any, y: Any, groups: Any = None) -> Self:
        check_is_fitted(self)
        if not self.domain_.ready:
            return super().update(X, y, groups)
        # The ready model's own labels are of several sources, so it becomes the prior.
        return clone(self).set_params(prior=self).fit(X, y, groups)

    def only(self, column: int) -> Self:
        """The model of one of its targets."""
        fitted = self.fitted_.only(column)
        return clone(self).set_params(orbital=fitted.orbitals[0]).adopt(fitted)

    def __sklearn_clone__(self) -> Self:
        """A copy shares the prior, which would lose its fit if it were cloned too."""
        parameters = self.get_params(deep=False)
        copies = {name: clone(it, safe=False) for name, it in parameters.items() if name != "prior"}
        return type(self)(**copies, prior=self.prior)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = not isinstance(self.orbital, str)
        return tags


def _fitted_prior(prior: Any) -> FittedOrbitals | None:
    if prior is None:
        return None
    if isinstance(prior, str) and prior == "ready":
        from krrjax.models.loading import ready_model

        prior = ready_model()
    (model, *others) = getattr(prior, "models", [prior])
    if others or not isinstance(fitted := getattr(model, "fitted_", None), FittedOrbitals):
        raise ValueError(
            "prior must be 'ready' or one fitted orbital model. One that krrjax 0.2.0 or earlier "
            "saved has to be trained again first."
        )
    return fitted


def _check_counts(orbitals: tuple[str, ...], labels: np.ndarray, unseen: np.ndarray | None) -> None:
    known = np.isfinite(labels)
    if len(orbitals) == 3:
        # Any two give the third.
        known |= (known.sum(axis=1) == 2)[:, None]
    tuning = np.delete(known, [] if unseen is None else unseen, axis=0)
    for at, name in enumerate(orbitals):
        if len(orbitals) == 3 and name == "gap":
            continue
        count = known[:, at].sum() if np.isfinite(labels[:, at]).any() else 0
        if count < min(FEWEST_LABELS, len(labels)) or not tuning[:, at].any():
            raise ValueError(
                f"The {name} has {count} labels, which are too few. Give it more, or leave "
                "it out of the targets."
            )


def _with_states(training: Training, prior: FittedOrbitals) -> Training:
    """Accept the charges that the prior knows, too."""
    own, its = training.domain, prior.training.domain
    assert own and its
    states = own.states + [state for state in its.states if state not in own.states]
    return training._replace(domain=replace(own, states=sorted(states)))
