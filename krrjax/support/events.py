"""What solvers report, and the one reporter that turns it into a bar and an estimate of time."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

from krrjax.support.progress import progress

# The digits of the residual that a step usually gains, and how many steps that guess counts for.
_USUAL_DIGITS = {"mixed": 3.0, "cg": 0.08}
_GUESS_STEPS = 3
# Roughly what reading a cached tile costs, in products of two tiles.
_READING_WORK = 0.15


class Job(NamedTuple):
    """A solve on `side` × `side` tiles of `size` rows, with about `columns` features in each."""

    solver: str
    side: int
    size: int
    columns: float
    rank: int
    cache_bytes: float
    tol: float


class Factored(NamedTuple):
    """A column of tiles of a Cholesky factor is finished."""

    column: int


class Pivoted(NamedTuple):
    """A share of a partial factor is finished."""

    share: float


class Restarted(NamedTuple):
    """A factorisation failed, and begins again."""


class Multiplied(NamedTuple):
    """A share of a product with K is finished."""

    share: float


class Stepped(NamedTuple):
    """After `steps`, the best residual is `excess` times the tolerance."""

    steps: int
    excess: float


Listener = Callable[[Any], None]


def ignore(event: Any) -> None:
    """A listener for work that is too short to report."""


@contextmanager
def reporting(job: Job) -> Iterator[Listener]:
    title = "Factorising" if job.solver == "cholesky" else f"Fitting with the {job.solver} solver"
    with progress(title, 1) as advance:
        yield Reporter(job, advance)


class Reporter:
    """Counts a solve's work in passes over K, so that one estimate covers all its stages.

    `advance` takes a change in the share that is done, which is negative when work is added.
    """

    def __init__(self, job: Job, advance: Callable[[float], None]) -> None:
        self._advance, self._usual = advance, _USUAL_DIGITS.get(job.solver)
        # A kernel tile's cost, in float64 products of two tiles.
        tile, tiles = job.columns / job.size + 1, job.side * (job.side + 1) / 2
        product = (0.5 if job.solver == "mixed" else 1) / tile
        self._columns = [(job.side - j) * (1 + j * product) / tiles for j in range(job.side)]
        rank = job.rank / job.size
        self._setup = (2 * rank + 4 * rank**2 / tile) / job.side if rank else sum(self._columns)
        cached = min(max(job.cache_bytes / (8 * job.size**2 * tiles), 0), 1)
        self._repeat = 1 - cached + cached * _READING_WORK / tile
        self._prepared = self._passes = self._share = self._all_passes = 0.0
        self._all_prepared = self._setup
        self._first_digits: float | None = None
        # `mixed` seldom needs a last pass to check its residual.
        self._checks = int(job.solver == "cg")
        if self._usual:
            self._all_passes = (
                math.ceil(max(0.0, -math.log10(job.tol)) / self._usual) + self._checks
            )

    def __call__(self, event: Any) -> None:
        match event:
            case Factored(column):
                self._prepared += self._columns[column]
            case Pivoted(share):
                self._prepared += share * self._setup
            case Restarted():
                self._all_prepared = self._prepared + self._setup
            case Multiplied(share):
                self._passes += share
                self._all_passes = max(self._all_passes, math.ceil(self._passes - 1e-6))
            case Stepped(steps, excess):
                self._expect(steps, math.log10(min(excess, 1e300)))
        done = self._work(self._prepared, self._passes)
        share = min(done / self._work(self._all_prepared, self._all_passes), 1.0)
        self._advance(share - self._share)
        self._share = share

    def _expect(self, steps: int, digits: float) -> None:
        """The steps to come, at the rate so far, and the final check of the residual."""
        if self._first_digits is None:
            self._first_digits = digits
        gained = self._first_digits - digits + _GUESS_STEPS * (self._usual or 1)
        to_come = math.ceil(digits / gained * (steps + _GUESS_STEPS))
        self._all_passes = self._passes + to_come + self._checks

    def _work(self, prepared: float, passes: float) -> float:
        return prepared + min(passes, 1) + max(passes - 1, 0) * self._repeat
