"""Run krrjax as it would on a card, and note each program and each transfer.

`install` must come before the rest of krrjax is imported.
"""

import threading
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple
from unittest.mock import patch

import jax
import numpy as np

from krrjax.engine import runtime


class Program(NamedTuple):
    """A compiled function, and arguments in which each array is only a shape and a type."""

    function: Any
    arguments: tuple[Any, ...]
    results: Any


programs: dict[Any, Program] = {}
used: set[Any] = set()
counts = Counter[str]()

_lock = threading.Lock()
_dry = False
_compiled = runtime.compiled


class StandIn:
    """An array that would be on the card. It holds no numbers, and comes down as 1 or False."""

    def __init__(self, like: Any) -> None:
        self.shape, self.dtype = like.shape, like.dtype
        self.nbytes = like.size * like.dtype.itemsize

    def __len__(self) -> int:
        return self.shape[0]

    def __array__(self, dtype: Any = None, copy: Any = None) -> np.ndarray:
        _count("to the host", self.nbytes)
        return np.full(self.shape, self.dtype != bool, self.dtype)

    def __bool__(self) -> bool:
        """Whether a tile could be factored."""
        return True

    def block_until_ready(self) -> "StandIn":
        return self


def install() -> None:
    runtime.compiled = _recorded
    runtime.on_cpu = lambda: False
    jax.monitoring.register_event_duration_secs_listener(
        lambda event, *_, **__: _count("eager", event.endswith("backend_compile_duration"))
    )


@contextmanager
def dry_run() -> Iterator[None]:
    """Programs give stand-ins and do not run, so what takes time is the host's own work."""
    global _dry

    def upload(tree: Any, device: Any = None) -> Any:
        arrays = jax.tree.map(np.asarray, tree)
        _count("to the device", sum(array.nbytes for array in jax.tree.leaves(arrays)))
        return jax.tree.map(StandIn, arrays)

    counts.clear()
    used.clear()
    _dry = True
    try:
        with patch("jax.device_put", upload):
            yield
    finally:
        _dry = False


def _count(name: str, amount: int) -> None:
    with _lock:
        counts[name] += amount


def _recorded(function: Callable[..., Any], **options: Any) -> Callable[..., Any]:
    real = _compiled(function, **options)

    def call(*arguments: Any) -> Any:
        leaves, tree = jax.tree.flatten(arguments)
        if any(isinstance(leaf, jax.core.Tracer) for leaf in leaves):
            return real(*arguments)
        static = np.atleast_1d(options.get("static_argnums", ())).tolist()
        shapes = [(getattr(leaf, "shape", ()), getattr(leaf, "dtype", None)) for leaf in leaves]
        key = (real, tree, *shapes, *(arguments[at] for at in static))
        if key not in programs:
            abstract = jax.tree.map(_abstract, arguments)
            programs[key] = Program(real, abstract, real.eval_shape(*abstract))
        used.add(key)
        _count("dispatches", 1)
        _count("to the device", sum(it.nbytes for it in leaves if isinstance(it, np.ndarray)))
        return jax.tree.map(StandIn, programs[key].results) if _dry else real(*arguments)

    return call


def _abstract(leaf: Any) -> Any:
    return jax.ShapeDtypeStruct(leaf.shape, leaf.dtype) if hasattr(leaf, "shape") else leaf
