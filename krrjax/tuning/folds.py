"""The splits of a search, on all training rows or on a subset of them."""

from typing import Any

import numpy as np
from sklearn.model_selection import GroupKFold, KFold, LeaveOneOut, check_cv

from krrjax.engine.crossval import Folds, Split
from krrjax.engine.holdout import HELD_OUT_ROWS, rows_to_hold_out
from krrjax.tuning.problem import unseen_rows

# A single row could calibrate nothing, so leave-one-out has a fold of the usual size.
_FOLDS_FOR_ONE = 5


class Splitter:
    """The parameter `cv`, checked, for targets of shape (n, t).

    `groups` joins duplicates to the user's `labels`, which a splitter gets as they were given.
    """

    def __init__(self, cv: Any, targets: Any, groups: Any, labels: Any, seed: Any) -> None:
        self.cv, self.groups, self.seed = cv, groups, seed
        if len(groups) < 2:
            raise ValueError("Cross-validation needs at least two rows, and got 1 sample.")
        if isinstance(cv, LeaveOneOut) or (isinstance(cv, str) and cv == "loo"):
            if labels is not None:
                raise ValueError("Leave-one-out would split the groups. Give cv a number of folds.")
            self.cv = None
        elif isinstance(cv, str | float | None) or (isinstance(cv, int | np.integer) and cv < 2):
            raise ValueError(
                f"cv must be 2 or more folds, 'loo' or a scikit-learn splitter, not {cv!r}."
            )
        elif isinstance(cv, int | np.integer):
            self._distinct(groups)
        else:
            self.cv = list(check_cv(cv).split(np.empty((len(groups), 1)), targets[:, 0], labels))

    def first_fold(self) -> np.ndarray:
        """About one fold, of at most some 2,000 rows, in whole groups."""
        if not isinstance(self.cv, list):
            return unseen_rows(self.groups, self.cv or _FOLDS_FOR_ONE)
        if not self.cv:
            raise ValueError("cv gives no split with both training and test rows.")
        rows = np.flatnonzero(np.isin(self.groups, self.groups[self.cv[0][1]]))
        return rows[rows_to_hold_out(self.groups[rows], HELD_OUT_ROWS)]

    def folds(self, rows: np.ndarray) -> tuple[np.ndarray, list[Folds]]:
        """Those of `rows` that the splits use, and the sets of folds on them."""
        if self.cv is None:
            return rows, [Folds(np.arange(len(rows)), np.full(len(rows), 1 / len(rows)))]
        used, sets = Folds.of(self._splits(rows), len(rows))
        return rows[used], sets

    def _splits(self, rows: np.ndarray) -> list[Split]:
        if not isinstance(self.cv, list):
            if self._distinct(self.groups[rows]) == len(rows):
                return list(KFold(self.cv, shuffle=True, random_state=self.seed).split(rows))
            folds = GroupKFold(self.cv, shuffle=True, random_state=self.seed)
            return list(folds.split(rows, None, self.groups[rows]))
        place = np.full(len(self.groups), -1)
        place[rows] = np.arange(len(rows))
        placed = ((place[train], place[test]) for train, test in self.cv)
        splits = [(train[train >= 0], test[test >= 0]) for train, test in placed]
        if splits := [(train, test) for train, test in splits if len(train) and len(test)]:
            return splits
        raise ValueError("cv gives no split with both training and test rows.")

    def _distinct(self, groups: np.ndarray) -> int:
        if (distinct := len(np.unique(groups))) < self.cv:
            raise ValueError(
                f"cv={self.cv} needs that many distinct rows or groups, but there are {distinct} "
                f"(n_samples={len(groups)}). Use fewer folds or more data. A molecule's conformers "
                "count as one, unless new_conformers=True (--new-conformers) makes them the job."
            )
        return distinct
