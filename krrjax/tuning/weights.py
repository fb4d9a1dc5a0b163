"""Learn a descriptor's weights by gradient, on rows that take no part in the error bars."""

from copy import copy
from typing import Any, NamedTuple

from krrjax.descriptors.mbtr import MBTR
from krrjax.engine import memory
from krrjax.support.progress import progress
from krrjax.tuning.likelihood import STEPS, tune_weights, tuning_bytes
from krrjax.tuning.problem import Choice, Problem, seen_rows, unseen_rows

_MOST_ROWS = 1152


class MarginalLikelihood(NamedTuple):
    """Chooses σ, λ and the weights of a descriptor that has none yet. The kernel is Gaussian."""

    seed: Any

    def tune(self, problem: Problem) -> Choice:
        assert isinstance(problem.descriptor, MBTR)
        unseen = unseen_rows(problem.groups) if problem.unseen is None else problem.unseen
        rows = seen_rows(len(problem.groups), unseen, _MOST_ROWS, self.seed)
        groups = problem.descriptor.weight_groups(problem.data[rows])
        needed = tuning_bytes(len(rows), len(groups))
        memory.require(needed, f"Tuning {len(groups)} weights", "Free some memory.")
        with progress("Tuning weights", STEPS) as advance:
            tuned = tune_weights(list(groups.values()), problem.targets[rows], advance)
        weights = dict(zip(groups, tuned.weights.tolist(), strict=True))
        descriptor = copy(problem.descriptor).set_params(weights=weights)
        return Choice(descriptor, problem.kernel(tuned.sigma), tuned.lam, unseen)
