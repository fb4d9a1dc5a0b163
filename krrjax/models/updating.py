"""A fitted model's training set with new labels added, as the arguments of another fit."""

from dataclasses import replace
from typing import Any

import numpy as np

from krrjax.engine.features import dense_rows
from krrjax.engine.runtime import float64
from krrjax.models.geometry import with_same_geometry
from krrjax.models.training import Targets, checked_targets
from krrjax.molecules.checks import raise_first
from krrjax.molecules.connectivity import graph_numbers
from krrjax.molecules.container import Molecules
from krrjax.molecules.grouping import held_out_groups
from krrjax.molecules.labels import LEVEL_KEY
from krrjax.molecules.survey import Survey


def joined(model: Any, more: Any, y: Any, groups: Any) -> tuple[Any, np.ndarray, Any]:
    """X, y and groups. `more` is a checked array, or molecules."""
    fitted = model.fitted_
    data, targets, old_groups, domain, _ = fitted.training
    if np.isnan(targets.values).all():
        raise ValueError(
            "This model was saved by krrjax 0.2.0 or earlier, whose files hold no labels. Train it "
            "again on the old and the new labels."
        )
    if not (labelled := np.isfinite(targets.values).any(axis=1)).all():
        # One target of several, which some molecules lacked.
        data, old_groups = data[labelled], np.unique(old_groups[labelled], return_inverse=True)[1]
        targets = targets._replace(values=targets.values[labelled])
    new = checked_targets(y, more, gaps=True)
    _check_alike(targets, new)
    values = np.vstack([targets.values, new.values])
    if domain:
        survey = Survey.of(more)
        raise_first(more, survey.faults(survey.oddities()))
        same, faults = with_same_geometry(domain, more)
        raise_first(more, faults)
        level = np.full(len(data), domain.level or "", object)
        old = replace(data, properties={LEVEL_KEY: level}, units={})
        levels = {key: it for key, it in same.properties.items() if key == LEVEL_KEY}
        X: Any = Molecules.concatenate([old, replace(same, properties=levels, units={})])
        # A fit takes its targets' names and units from the molecules.
        named = [(at, name) for at, name in enumerate(targets.names) if name]
        X.properties |= {name: values[:, at] for at, name in named}
        X.units |= {name: unit for at, name in named if (unit := targets.units[at])}
        own = held_out_groups(data) if model.new_conformers else graph_numbers(data)
    else:
        centre = fitted.descriptor.centre_
        with float64():
            data = (
                dense_rows(fitted.posterior.tiles, len(centre), fitted.posterior.kernel.p) + centre
            )
        X, own = np.vstack([data, more]), held_out_groups(data)
    labels = None
    if groups is not None or old_groups.max() < own.max():
        # The old groups' names were not kept, so a new group is never one of them.
        if np.shape(given := np.arange(len(more)) if groups is None else groups) != (len(more),):
            raise ValueError(f"groups has shape {np.shape(groups)}, for {len(more):,} new rows.")
        numbers = np.unique(np.asarray(given, dtype=str), return_inverse=True)[1]
        labels = np.concatenate([old_groups, old_groups.max() + 1 + numbers])
    return X, values[:, 0] if targets.flat else values, labels


def _check_alike(old: Targets, new: Targets) -> None:
    if len(new.names) != len(old.names):
        raise ValueError(f"y has {len(new.names)} columns, and the model has {len(old.names)}.")
    for at, (name, trained, stated) in enumerate(zip(old.names, old.units, new.units, strict=True)):
        known, added = (it[np.isfinite(it)] for it in (old.values[:, at], new.values[:, at]))
        doubtful = bool(trained) != bool(stated) and len(known) and len(added)
        if doubtful and np.median(abs(added - np.median(known))) > np.ptp(known) > 0:
            raise ValueError(
                f"The new labels of {name or 'y'} are about {np.median(added):.4g} "
                f"{stated or '(no unit stated)'}, and the model's about {np.median(known):.4g} "
                f"{trained or '(no unit recorded)'}. Give them in the model's unit, and state it "
                "for both or for neither."
            )
        if trained and stated and trained.casefold() != stated.casefold():
            raise ValueError(
                f"The new labels are in {stated}, but the model has {name} in {trained}. Convert "
                f"them to {trained}."
            )
