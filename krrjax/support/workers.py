"""Work on all cores, in processes that end with their parent."""

import os
import signal
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

Job = TypeVar("Job")
Result = TypeVar("Result")

_SECONDS_BETWEEN_CHECKS = 0.5


def in_parallel(function: Callable[[Job], Result], jobs: Iterable[Job]) -> Iterator[Result]:
    """`map` on all cores."""
    from joblib import Parallel, delayed, parallel_config

    # loky starts fresh processes, which neither inherit JAX's threads nor run the user's script.
    with parallel_config(
        "loky", inner_max_num_threads=1, initializer=_follow, initargs=(os.getpid(),)
    ):
        pool = Parallel(-1, return_as="generator")
    return pool(delayed(function)(job) for job in jobs)


def _follow(parent: int) -> None:
    """Leave Ctrl-C to the parent, and end when it is gone: `kill -9` gives it no time to say so."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(_SECONDS_BETWEEN_CHECKS)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()
