"""Nested training sets and a test set for each repeat of a study."""

from collections.abc import Iterable
from numbers import Integral

import numpy as np

PAPER_TRAINING = 32_000
PAPER_TEST = 10_000
LEAST_TRAINING = 10
_LEAST_TEST = 2
_DEFAULT_SIZES = 6


class Splits:
    """Repeat r shuffles with the seed r, tests on the end and trains on the start.

    Args:
        groups: One label for each molecule. A group never lies on both sides of a split.
        test_size: Default: 10,000, or the paper's share of a set under 42,000.
    """

    def __init__(self, groups: np.ndarray, test_size: int | None = None) -> None:
        # Numbered as they appear, so that groups of one give NumPy's plain permutation.
        _, first, which = np.unique(groups, return_index=True, return_inverse=True)
        self.groups = np.argsort(np.argsort(first))[which]
        count = len(groups)
        if test_size is None:
            share = count * PAPER_TEST // (PAPER_TRAINING + PAPER_TEST)
            test_size = int(np.clip(share, _LEAST_TEST, PAPER_TEST))
        self.test_size = whole_number("The test size", test_size, _LEAST_TEST)
        # The group that the cut goes through is lost to training.
        largest_group = int(np.bincount(self.groups).max())
        self.capacity = count - self.test_size - (largest_group - 1)
        if self.capacity < LEAST_TRAINING:
            grouped = f" and groups of up to {largest_group:,}" if largest_group > 1 else ""
            raise ValueError(
                f"{count:,} molecules with a test set of {self.test_size:,}{grouped} leave under "
                f"{LEAST_TRAINING} for training. Use more molecules or a smaller test set."
            )

    def rows(self, size: int, repeat: int) -> tuple[np.ndarray, np.ndarray]:
        """The positions of the training molecules, shape (size,), and of the test molecules."""
        (size,) = self.sizes([size])
        order = self.order(repeat)
        return order[:size], order[-self.test_size :]

    def order(self, seed: int) -> np.ndarray:
        """All positions, shuffled group by group."""
        shuffled = np.random.default_rng(seed).permutation(self.groups.max() + 1)
        return np.argsort(np.argsort(shuffled)[self.groups], kind="stable")

    def sizes(self, wanted: Iterable[int] | None = None) -> list[int]:
        """`wanted`, checked and rising. Default: up to six that double to 32,000 or what fits."""
        if wanted is None:
            largest = min(PAPER_TRAINING, self.capacity)
            halves = [largest >> step for step in reversed(range(_DEFAULT_SIZES))]
            two_digits = [size - size % 10 ** max(0, len(str(size)) - 2) for size in halves]
            return [size for size in two_digits if size >= LEAST_TRAINING]
        sizes = sorted({whole_number("A training size", size, LEAST_TRAINING) for size in wanted})
        if not sizes:
            raise ValueError("Give at least one training size.")
        if sizes[-1] > self.capacity:
            raise ValueError(
                f"A training size of {sizes[-1]:,} is too large: beside {self.test_size:,} test "
                f"molecules, {self.capacity:,} are left. Lower it or the test size."
            )
        return sizes


def whole_number(name: str, value: object, least: int) -> int:
    if not isinstance(value, Integral) or int(value) < least:
        raise ValueError(f"{name} must be a whole number of at least {least}, not {value!r}.")
    return int(value)
