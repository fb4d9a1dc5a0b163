"""Move the variances, the noise and the kernel's scales towards a higher marginal likelihood."""

from typing import Any, NamedTuple, Self

import jax
import numpy as np

from krrjax.engine.features import pad_rows
from krrjax.engine.landmarks import norm_slopes, response_slopes
from krrjax.engine.runtime import compiled, in_parallel, job_workers, tiling
from krrjax.orbitals.environments import GROUPS, SCALES
from krrjax.tuning.hamiltonian.space import LINE, by_family
from krrjax.tuning.hamiltonian.steps import DRAWS, Objective, Point, Settings, Step

# Each usual value counts as so many settled weights, which steadies a fit to few labels.
_CHANNEL_COUNT, _START_COUNT = 1.0, 1.0
# The regression holds only near its start, so no variance changes by more in one step.
_MOST_CHANGE = 3.0
# In eV²: about what rounding to 0.1 mHartree leaves.
_LEAST_NOISE = 4e-6
# In squared widths: the most that one label adds to the noise, however wild.
_MOST_MISFIT = 6.0
# The precision of a normal prior on each scale's logarithm.
_SCALE_PRIOR = 2.0
_RATE, _SLOWING = 0.3, 0.87
# The factor on all groups moves more slowly, since the variances have to follow it.
_COMMON = 0.5


def likelier(objective: Objective, step: Step, end: Point, usual: Settings) -> Settings:
    """MacKay's update: each variance is its weights' sum of squares over the number settled."""
    old, owners = objective.settings, objective.space.owners
    squares = np.bincount(owners, (step.start.weights + step.change) ** 2, LINE + 1)
    settled = np.bincount(owners, (step.simulated**2).mean(axis=1), LINE + 1) / old.variances
    # A channel that the labels say little about follows the others.
    common = _pooled(
        (squares / usual.variances)[:LINE].sum(), settled[:LINE].sum(), 1, _START_COUNT
    )
    centres = usual.variances * np.r_[np.full(LINE, common), 1]
    variances = _pooled(squares, settled, centres, _CHANNEL_COUNT)

    sources, count = objective.labels.sources, len(old.noises)
    rows = np.bincount(sources, step.roots > 0, count)
    each = np.nan_to_num(objective.roots(end) * end.residuals) ** 2 * old.noises[sources]
    misfits = np.bincount(sources, np.minimum(each, _MOST_MISFIT * objective.widths(end)), count)
    free = rows * max(1 - settled.sum() / rows.sum(), 0.05)
    noises = np.maximum(_pooled(misfits, free, usual.noises, 0.2), _LEAST_NOISE)
    return old._replace(
        variances=np.clip(variances, old.variances / _MOST_CHANGE, old.variances * _MOST_CHANGE),
        noises=np.maximum(noises, old.noises / _MOST_CHANGE**2),
    )


def _pooled(total: Any, count: Any, usual: Any, usual_count: float) -> Any:
    return (total + usual * usual_count) / (count + usual_count)


class Scales(NamedTuple):
    """For each family, the logarithm of each group's factor on the `usual` scales, and then that
    of a factor on them all, which even a few labels can settle. `state` is Adam's."""

    usual: list[np.ndarray]
    logs: list[np.ndarray]
    state: Any = None

    @classmethod
    def at(cls, usual: list[np.ndarray]) -> Self:
        return cls(usual, [np.zeros(groups.max() + 2) for groups in GROUPS])

    def by_column(self) -> list[np.ndarray]:
        parts = zip(self.usual, self.logs, GROUPS, strict=True)
        return [
            (scales * np.exp(logs[groups] + _COMMON * logs[-1])).astype(np.float32)
            for scales, logs, groups in parts
        ]

    def likelier(self, objective: Objective, step: Step) -> "Scales":
        pairs = zip(GROUPS, scale_slopes(objective, step), self.logs, strict=True)
        slopes = [
            np.r_[np.bincount(groups, it), _COMMON * it.sum()] + _SCALE_PRIOR * logs
            for groups, it, logs in pairs
        ]
        state = self.state or _started(self.logs)
        return Scales(self.usual, *jax.device_get(_updated(self.logs, slopes, state)))


def scale_slopes(objective: Objective, step: Step) -> list[np.ndarray]:
    """The slope of −log(marginal likelihood) in the logarithm of each column's scale.

    It is the slope of the least loss on the labels, less its mean over the simulated labels.
    """
    space, start, blocks = objective.space, step.start, objective.blocks
    signs = np.r_[1, np.full(DRAWS, -1 / DRAWS)]
    fits = space.changes(np.column_stack([start.weights + step.change, step.simulated]))
    uploaded, everything = jax.device_put(fits.coefficients), list(range(len(blocks)))
    moves = objective.moves(start, np.column_stack([-step.change, step.errors]), everything)

    def of_block(at: int) -> list[np.ndarray]:
        rows = blocks[at].rows
        roots, shakes = step.roots[rows, None], objective.labels.shakes[rows]
        own = np.column_stack([roots * np.nan_to_num(start.residuals[rows, None]), shakes])
        pulls = -signs * roots * (own + roots * moves[at])
        pulls = pad_rows(pulls.astype(np.float32), tiling().molecules)
        totals = [np.zeros(len(it)) for it in SCALES]
        for family, basis in enumerate(space.bases):
            layers = zip(blocks[at].layers[family], start.outcomes[at].slopes[family], strict=True)
            for layer in layers:
                totals[family] += np.asarray(
                    response_slopes(basis, uploaded[family], *layer, pulls)
                )
        return totals

    of_labels = zip(*in_parallel(of_block, everything, job_workers()), strict=True)
    variances, found = by_family(objective.settings.variances), []
    for basis, own, variance, parts in zip(
        space.bases, fits.coefficients, variances, of_labels, strict=True
    ):
        products = np.tensordot(own * signs / variance[:, None, None], own, ((0, 2), (0, 2)))
        found.append(sum(parts) + np.asarray(norm_slopes(basis, products)))
    return found


def _optimiser() -> Any:
    import optax

    return optax.adam(
        optax.exponential_decay(_RATE, 1, _SLOWING, end_value=_RATE / 3), b1=0.6, b2=0.9
    )


@compiled
def _started(logs: list[Any]) -> Any:
    return _optimiser().init(logs)


@compiled
def _updated(logs: list[Any], slopes: list[Any], state: Any) -> tuple[Any, Any]:
    updates, state = _optimiser().update(slopes, state)
    return jax.tree.map(lambda it, more: it + more, logs, updates), state
