"""The splits of a search, on all training rows or on a subset of them."""

from typing import Any

import numpy as np
from sklearn.model_selection import GroupKFold, KFold, LeaveOneOut, check_cv

from krrjax.engine.crossval import Fold


def make_folds(
    cv: Any, rows: np.ndarray, targets: np.ndarray, groups: np.ndarray, labels: Any, seed: Any
) -> list[Fold] | None:
    """Splits of `rows`, as positions within `rows`; None stands for leave-one-out.

    `groups` joins duplicates to the user's `labels`, which a splitter gets as they were given.
    """
    if len(rows) < 2:
        raise ValueError("Cross-validation needs at least two rows, and got 1 sample.")
    if isinstance(cv, LeaveOneOut) or (isinstance(cv, str) and cv == "loo"):
        if labels is not None:
            raise ValueError("Leave-one-out would split the groups. Give cv a number of folds.")
        return None
    if isinstance(cv, str | float | None) or (isinstance(cv, int | np.integer) and cv < 2):
        raise ValueError(
            f"cv must be 2 or more folds, 'loo' or a scikit-learn splitter, not {cv!r}."
        )
    if isinstance(cv, int | np.integer):
        distinct = len(np.unique(groups[rows]))
        if distinct < cv:
            raise ValueError(
                f"cv={cv} needs that many distinct rows or groups, but there are {distinct} "
                f"(n_samples={len(rows)}). Use fewer folds or more data."
            )
        if distinct == len(rows):
            return list(KFold(cv, shuffle=True, random_state=seed).split(rows))
        return list(GroupKFold(cv, shuffle=True, random_state=seed).split(rows, None, groups[rows]))
    place = np.full(len(targets), -1)
    place[rows] = np.arange(len(rows))
    splits = check_cv(cv).split(np.empty((len(targets), 1)), targets[:, 0], labels)
    placed = ((place[train], place[test]) for train, test in splits)
    folds = [(train[train >= 0], test[test >= 0]) for train, test in placed]
    folds = [(train, test) for train, test in folds if len(train) and len(test)]
    if not folds:
        raise ValueError("cv gives no split with both training and test rows.")
    return folds
