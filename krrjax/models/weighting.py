"""Learn a descriptor's weights by gradient, on rows that take no part in the error bars."""

import numpy as np

from krrjax.descriptors.mbtr import MBTR
from krrjax.descriptors.orbital import OrbitalMBTR
from krrjax.engine import memory
from krrjax.engine.gradient import STEPS, Tuned, tune_weights, tuning_bytes
from krrjax.engine.holdout import HELD_OUT_ROWS, rows_to_hold_out
from krrjax.models.base import Training
from krrjax.support.progress import progress

_MOST_ROWS = 1152
# Enough for intervals of 95% coverage.
_FEWEST_UNSEEN = 20


def unseen_rows(groups: np.ndarray) -> np.ndarray:
    """About a quarter of the rows, in whole groups: the first of those that a fit holds out."""
    count = len(groups)
    wanted = min(HELD_OUT_ROWS, max(count // 4, min(count // 2, _FEWEST_UNSEEN)))
    rows = rows_to_hold_out(groups, wanted)
    if len(rows) > 0.75 * count:
        # One very large group must not take nearly everything from the tuning.
        rows = rows[groups[rows] != np.bincount(groups[rows]).argmax()]
    return rows


def seen_rows(training: Training, most: int, seed: int | None) -> np.ndarray:
    """A random choice of the rows that tuning may use."""
    assert training.unseen is not None
    allowed = np.setdiff1d(np.arange(len(training.groups)), training.unseen)
    return np.sort(np.random.default_rng(seed).permutation(allowed)[:most])


def learn_weights(training: Training, seed: int | None) -> Tuned:
    """Set the weights of the training set's descriptor, which is fitted and has none yet."""
    descriptor = training.descriptor
    assert isinstance(descriptor, MBTR | OrbitalMBTR)
    rows = seen_rows(training, _MOST_ROWS, seed)
    groups = descriptor.weight_groups(training.data[rows])
    needed = tuning_bytes(len(rows), len(groups))
    memory.require(needed, f"Tuning {len(groups)} weights", "Free some memory.")
    with progress("Tuning weights", STEPS) as advance:
        tuned = tune_weights(list(groups.values()), training.targets.values[rows], advance)
    descriptor.weights = dict(zip(groups, tuned.weights.tolist(), strict=True))
    return tuned
