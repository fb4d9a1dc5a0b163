"""Ctrl-C and `kill` always end a command, through the blocks that remove half-written files.

Python drops an exception that is raised inside a garbage-collector callback, which JAX has, and
some imports swallow one. So the signal is repeated until the command has ended.
"""

import _thread
import signal
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType

_SECONDS_BETWEEN_REPEATS = 0.05


@contextmanager
def ending_on_signals() -> Iterator[None]:
    """After SIGINT or SIGTERM, leave the block and exit with 128 plus the signal's number."""
    received: list[int] = []
    running = True

    def repeat() -> None:
        while running:
            time.sleep(_SECONDS_BETWEEN_REPEATS)
            _thread.interrupt_main(signal.Signals(received[0]))

    def handle(number: int, frame: FrameType | None) -> None:
        if not received:
            received.append(number)
            sys.unraisablehook = lambda dropped: None
            threading.Thread(target=repeat, daemon=True).start()
        if running and not _unwinding():
            raise SystemExit(128 + number)

    # A shell has its background jobs ignore Ctrl-C.
    numbers = [
        it for it in (signal.SIGINT, signal.SIGTERM) if signal.getsignal(it) != signal.SIG_IGN
    ]
    earlier = {number: signal.signal(number, handle) for number in numbers}
    try:
        yield
    finally:
        running = False
        if received:
            sys.exit(128 + received[0])
        for number, handler in earlier.items():
            signal.signal(number, handler)


def _unwinding() -> bool:
    """Whether the code that a signal has interrupted is cleaning up on its way out."""
    error = sys.exception()
    while isinstance(error, Exception):
        error = error.__context__
    return error is not None
