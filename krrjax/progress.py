"""Progress bars for long work, on standard error and only on a terminal."""

import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

QUIET_SECONDS = 0.5

_state = threading.local()


@contextmanager
def progress(description: str, total: float | None) -> Iterator[Callable[[float], None]]:
    """Yield `advance(amount)`. The bar appears once the work has proved slow.

    Inside another bar it stays silent, so a search shows one bar and not one for each fit.
    """
    if not sys.stderr.isatty() or getattr(_state, "busy", False):
        yield lambda amount: None
        return

    from rich.console import Console
    from rich.progress import Progress

    bar = Progress(console=Console(stderr=True), transient=True, redirect_stdout=False)
    task = bar.add_task(description, total=total)
    start = time.monotonic()

    def advance(amount: float) -> None:
        bar.advance(task, amount)
        if time.monotonic() - start > QUIET_SECONDS:
            bar.start()

    _state.busy = True
    try:
        yield advance
    finally:
        _state.busy = False
        if bar.live.is_started:
            bar.stop()
