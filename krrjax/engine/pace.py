"""How much of an iterative solve is done, so that one estimate of time covers all its stages."""

import math
from collections.abc import Callable

# The digits of the residual that a step usually gains, and how many steps that guess counts for.
_USUAL_DIGITS = {"mixed": 3.0, "cg": 0.08}
_GUESS_STEPS = 3


class Pace:
    """Counts work in passes over K: the preconditioner, one for each step, and the final check.

    Args:
        advance: Takes a change in the share that is done. It is negative when more work is
            needed than was expected.
        setup: The passes that the preconditioner is worth.
        repeat: What a pass after the first costs, which is under 1 if tiles are cached.
    """

    def __init__(
        self, advance: Callable[[float], None], solver: str, setup: float, repeat: float, tol: float
    ) -> None:
        self._advance, self._setup, self._repeat = advance, setup, repeat
        self._usual = _USUAL_DIGITS[solver]
        self._setups = self._passes = self._share = 0.0
        self._all_setups = 1.0
        self._all_passes = math.ceil(max(0.0, -math.log10(tol)) / self._usual) + 1.0
        self._first_missing: float | None = None

    def prepared(self, share: float) -> None:
        """A share of the preconditioner has been made."""
        self._setups += share
        self._report()

    def restart(self) -> None:
        """The preconditioner failed, and is made again."""
        self._all_setups = self._setups + 1

    def passed(self, share: float) -> None:
        """A share of a product with K has been made."""
        self._passes += share
        self._report()

    def reached(self, missing: float, steps: int) -> None:
        """After `steps`, the best residual is `missing` digits above the tolerance."""
        if self._first_missing is None:
            self._first_missing = missing
        gained = self._first_missing - missing
        rate = (gained + _GUESS_STEPS * self._usual) / (steps + _GUESS_STEPS)
        self._all_passes = self._passes + math.ceil(max(0.0, missing) / rate) + 1

    def _work(self, setups: float, passes: float) -> float:
        return setups * self._setup + min(passes, 1) + max(passes - 1, 0) * self._repeat

    def _report(self) -> None:
        total = self._work(self._all_setups, self._all_passes)
        share = min(self._work(self._setups, self._passes) / total, 1.0)
        self._advance(share - self._share)
        self._share = share
