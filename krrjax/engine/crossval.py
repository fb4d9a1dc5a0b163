"""Exact cross-validation: the errors of all folds and all λ, from one or two factors of K."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np

from krrjax.engine.cholesky import Factor
from krrjax.engine.features import pad_rows
from krrjax.engine.lanczos import LeaveOut, shifted_solutions
from krrjax.engine.runtime import compiled
from krrjax.engine.system import download

# Training and test rows.
Split = tuple[np.ndarray, np.ndarray]

# With more folds times targets, a factor for each λ is cheaper than Lanczos' vectors.
MOST_VECTORS = 128
# A λ₀ is at most this far under the largest λ that it serves.
_REACH = 30
_TOLERANCE = 1e-8


class Folds(NamedTuple):
    """Folds that leave out disjoint rows, so that they can advance together.

    Attributes:
        labels: For each row, the fold that leaves it out, counted from 0, or −1.
        weights: What each row's error counts for in the score; 0 if it is not tested.
    """

    labels: np.ndarray
    weights: np.ndarray

    @classmethod
    def of(cls, splits: Sequence[Split], count: int) -> tuple[np.ndarray, list[Self]]:
        """The rows that any splits need, and the splits as sets of folds on those rows.

        A row that a split uses twice, as a bootstrap does, is there twice.
        """
        copies = np.zeros(count, int)
        for split in splits:
            np.maximum(copies, np.bincount(np.concatenate(split), minlength=count), out=copies)
        rows = np.repeat(np.arange(count), copies)
        copy = np.arange(len(rows)) - (np.cumsum(copies) - copies)[rows]
        sets: list[Self] = []
        for train, test in splits:
            trained, tested = (np.bincount(part, minlength=count)[rows] for part in (train, test))
            out = copy >= trained
            if not sets or (sets[-1].labels[out] >= 0).any():
                sets.append(cls(np.full(len(rows), -1), np.zeros(len(rows))))
            sets[-1].labels[out] = sets[-1].labels.max() + 1
            sets[-1].weights[out & (copy < trained + tested)] = 1 / len(test) / len(splits)
        return rows, sets

    def arranged(self, order: np.ndarray, length: int) -> Self:
        """For the rows in `order`, padded to `length`."""
        labels = pad_rows(self.labels[order] + 1, length) - 1
        return type(self)(labels, pad_rows(self.weights[order], length))

    def training_means(self, targets: np.ndarray) -> np.ndarray:
        """For targets (n, t) of the real rows, their mean outside each fold: (folds, t)."""
        bins = self.labels[: len(targets)] + 1
        sums = np.column_stack([np.bincount(bins, column) for column in targets.T])[1:]
        return (targets.sum(axis=0) - sums) / (len(targets) - np.bincount(bins)[1:, None])


def cross_validate(
    factor_at: Callable[[float], Factor | None],
    targets: np.ndarray,
    sets: Sequence[Folds],
    lams: np.ndarray,
    center: bool,
) -> np.ndarray:
    """The held-out mean absolute error for each λ; infinite where K + λI has no factor.

    Args:
        factor_at: Gives the factor of K + λI.
        targets: Shape (n, t), in the order of the factor's rows.
        center: Whether each fold subtracts the mean of its training targets.
    """
    errors = np.full(len(lams), np.nan)
    one_by_one = max(folds.labels.max() + 1 for folds in sets) * targets.shape[1] > MOST_VECTORS
    lowest, stuck = 0.0, False
    while len(todo := np.flatnonzero(np.isnan(errors))):
        least, most = lams[todo].min(), lams[todo].max()
        # The middle of the range, or of its upper half if one λ₀ cannot serve it all.
        share = 0.5 if least * _REACH**2 >= most else 0.25
        pole = max(most / _REACH, most ** (1 - share) * least**share, lowest)
        if exact := one_by_one or stuck or pole >= most * (1 - 1e-9):
            pole, todo = most, todo[lams[todo] == most]
        factor, scores = factor_at(pole), np.zeros(len(todo))
        for folds in sets:
            blocks = factor and factor.held_out(folds.labels)
            if factor is None or blocks is None:
                # A smaller λ is no nearer to positive definite, and a larger one may be.
                errors[np.isnan(errors) & (lams <= pole)], lowest = np.inf, 3 * pole
                scores[:] = errors[todo]
                break
            means = folds.training_means(targets) * center
            if exact:
                scores += _exact_error(factor, blocks, folds, targets, means)
                continue
            wanted = np.where(np.isnan(errors), lams - pole, 0)
            scores += shifted_errors(factor, blocks, folds, targets, means, wanted)[todo]
        errors[todo] = np.where(exact & np.isnan(scores), np.inf, scores)
        stuck = factor is not None and bool(np.isnan(errors[todo]).all())
        del factor, blocks
    return errors


def _exact_error(
    factor: Factor, blocks: Factor, folds: Folds, targets: np.ndarray, means: np.ndarray
) -> float:
    """At the factor's own λ. The residuals of a constant tell what each fold's mean does."""
    offset = means.mean(axis=0)
    columns = pad_rows(np.column_stack([targets - offset, np.ones(len(targets))]), len(folds[0]))
    vectors = jax.device_put(np.split(columns.T, len(factor.rows), axis=1))
    residuals = download(blocks.solve(factor.solve(vectors)))
    residuals = residuals[:-1] - (means - offset)[folds.labels].T * residuals[-1]
    return float(np.abs(residuals).mean(axis=0) @ folds.weights)


def shifted_errors(
    factor: Factor,
    blocks: Factor,
    folds: Folds,
    targets: np.ndarray,
    means: np.ndarray,
    shifts: np.ndarray,
    rough_tol: float | None = None,
) -> np.ndarray:
    """The error at λ₀ + each shift; NaN where its residual did not reach the tolerance."""
    out = (folds.labels == np.arange(len(means))[:, None]).repeat(targets.shape[1], axis=0)
    centred = (targets.T - means[..., None]).reshape(len(out), -1)
    vectors = pad_rows(centred.T, out.shape[1]).T
    operator, side = leaving_out(factor, blocks, out), len(factor.rows)
    # A multiple of four shifts, so that few lengths of grid compile anew.
    padded = pad_rows(shifts, -(-len(shifts) // 4) * 4)[:, None]
    parts, kept = jax.device_put((np.split(vectors, side, axis=1), ~out))
    tol = rough_tol or _TOLERANCE
    # A final fit has no memory to spare for the quicker operator.
    inverse = operator.apply if rough_tol else operator.for_many_solves()
    solutions, residuals = shifted_solutions(inverse, parts, kept, padded, tol, bool(rough_tol))
    errors = np.asarray(_weighted_errors(solutions, parts, kept, folds.weights)) / targets.shape[1]
    return np.where(residuals <= tol, errors, np.nan)[: len(shifts)]


def leaving_out(factor: Factor, blocks: Factor, out: np.ndarray) -> LeaveOut:
    """The operator for vectors that leave out the rows `out`, boolean of shape (k, rows)."""
    folds = np.split(out, len(factor.rows), axis=1)[-len(blocks.rows) :]
    return LeaveOut(factor, blocks, jax.device_put(folds))


@compiled
def _weighted_errors(
    predictions: jax.Array, targets: list[jax.Array], kept: jax.Array, weights: jax.Array
) -> jax.Array:
    errors = jnp.where(kept, 0, jnp.abs(predictions - jnp.hstack(targets)))
    return (errors * weights).sum(axis=(1, 2))
