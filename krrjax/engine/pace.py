"""How much of an iterative solve is done, so that one estimate of time covers all its stages."""

import math
from collections.abc import Callable

# The digits of the residual that a step usually gains, and how many steps that guess counts for.
_USUAL_DIGITS = {"mixed": 3.0, "cg": 0.08}
_GUESS_STEPS = 3


class Pace:
    """Counts work in passes over K: the preconditioner, one for each step, and the final check.

    Args:
        advance: Takes a change in the share that is done. It is negative when more steps are
            needed than were expected.
        setup: The passes that the preconditioner is worth.
    """

    def __init__(
        self, advance: Callable[[float], None], solver: str, setup: float, tol: float
    ) -> None:
        self._advance, self._setup, self._usual = advance, setup, _USUAL_DIGITS[solver]
        self._done = self._share = 0.0
        self._first_missing: float | None = None
        self._total = setup + math.ceil(max(0.0, -math.log10(tol)) / self._usual) + 1

    def prepared(self, share: float) -> None:
        """A share of the preconditioner has been made."""
        self.passed(share * self._setup)

    def passed(self, share: float) -> None:
        """A share of a product with K has been made."""
        self._done += share
        done = min(self._done / self._total, 1.0)
        self._advance(done - self._share)
        self._share = done

    def reached(self, missing: float, steps: int) -> None:
        """After `steps`, the best residual is `missing` digits above the tolerance."""
        if self._first_missing is None:
            self._first_missing = missing
        gained = self._first_missing - missing
        rate = (gained + _GUESS_STEPS * self._usual) / (steps + _GUESS_STEPS)
        self._total = self._done + math.ceil(max(0.0, missing) / rate) + 1
