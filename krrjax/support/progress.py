"""Progress bars for long work, on standard error."""

import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta

QUIET_SECONDS = 0.5
# Without a terminal: when the first estimate is made, and the least time worth a line.
FIRST_ESTIMATE_SECONDS = 30.0
LONG_SECONDS = 180.0

_state = threading.local()


@contextmanager
def progress(description: str, total: float | None) -> Iterator[Callable[[float], None]]:
    """Yield `advance(amount)`. The bar appears once the work has proved slow.

    Inside another bar it stays silent, so a search shows one bar and not one for each fit.
    Without a terminal, as in a batch job's log, only work of minutes gives a few lines.
    """
    if getattr(_state, "busy", False):
        yield lambda amount: None
        return
    if not sys.stderr.isatty():
        yield _estimates(description, total)
        return

    from rich.console import Console
    from rich.progress import Progress, TextColumn

    # Rich's own estimate follows the latest speed, which is negative after work is added.
    columns = (*Progress.get_default_columns()[:-1], TextColumn("{task.fields[left]}", "cyan"))
    bar = Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False)
    task = bar.add_task(description, total=total, left="")
    start = time.monotonic()

    def advance(amount: float) -> None:
        bar.advance(task, amount)
        elapsed, done = time.monotonic() - start, bar.tasks[0].completed
        if total and done > 0:
            bar.update(task, left=str(timedelta(seconds=round(_left(elapsed, done, total)))))
        if elapsed > QUIET_SECONDS:
            bar.start()

    _state.busy = True
    try:
        yield advance
    finally:
        _state.busy = False
        if bar.live.is_started:
            bar.stop()


def _estimates(description: str, total: float | None) -> Callable[[float], None]:
    start, done, due = time.monotonic(), 0.0, FIRST_ESTIMATE_SECONDS

    def advance(amount: float) -> None:
        nonlocal done, due
        done += amount
        elapsed = time.monotonic() - start
        if not total or done <= 0 or elapsed < due:
            return
        due = 3 * elapsed
        if (left := _left(elapsed, done, total)) >= LONG_SECONDS:
            share = f"{done / total:.0%}"
            print(f"{description}: {share} done, about {left / 60:.0f} min left", file=sys.stderr)

    return advance


def _left(elapsed: float, done: float, total: float) -> float:
    return elapsed * max(total / done - 1, 0)
