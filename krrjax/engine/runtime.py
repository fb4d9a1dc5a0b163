"""Precision, threads and tile sizes: all that differs between a CPU and a GPU."""

import os
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cache
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import scipy.linalg  # noqa: F401  Loads the LAPACK that JAX calls, so that it can be limited.
from threadpoolctl import ThreadpoolController

Item = TypeVar("Item")
Result = TypeVar("Result")


@dataclass(frozen=True)
class Tiling:
    """Sizes that change speed and memory, never the answer.

    Attributes:
        tile: Rows in a kernel tile of a large job.
        search_tile: Rows in a tile of the search's band reduction.
        band: Half-width of the band; it divides `search_tile`.
        lam_chunk: How many values of λ one `vmap` takes at most.
        l1_block: Columns of an L1 distance tile that one inner loop covers.
        entries: Pairs or triples of atoms in one MBTR call.
    """

    tile: int
    search_tile: int
    band: int
    lam_chunk: int
    l1_block: int
    entries: int


CPU_TILING = Tiling(tile=1024, search_tile=384, band=64, lam_chunk=4, l1_block=128, entries=2**16)
GPU_TILING = Tiling(
    tile=4096, search_tile=4096, band=512, lam_chunk=12, l1_block=4096, entries=2**22
)

_overrides: dict[str, int] = {}


def tiling() -> Tiling:
    """The sizes in force for the default device."""
    return replace(CPU_TILING if on_cpu() else GPU_TILING, **_overrides)


@contextmanager
def use_tiling(**sizes: int) -> Iterator[None]:
    """Override fields of `Tiling` for the whole process, to sweep or test them."""
    earlier = dict(_overrides)
    _overrides.update(sizes)
    try:
        yield
    finally:
        _overrides.clear()
        _overrides.update(earlier)


def tile_rows(count: int) -> int:
    """The tile for `count` rows. There are few sizes, because each compiles once."""
    largest = tiling().tile
    if count <= 256:
        return min(64, largest)
    if count <= 2 * largest:
        return min(largest, max(256, largest // 4))
    return largest // 2 if count <= 24 * largest and largest >= 512 else largest


def factor_tile_rows(count: int) -> int:
    """The tile for a factorisation, whose cost is cubic: of three sizes, that which pads least."""
    size = tile_rows(count)
    choices = (size, size * 15 // 16, size * 14 // 16) if size >= 512 else (size,)
    return min(choices, key=lambda choice: -count % choice)


def default_device() -> Any:
    """The device that new arrays go to: a GPU when JAX has one."""
    chosen = jax.default_device.value
    return jax.local_devices(backend=chosen)[0] if isinstance(chosen, str | None) else chosen


def on_cpu() -> bool:
    return bool(default_device().platform == "cpu")


def describe_device() -> str:
    """The device in use, for people: "CPU, 2 cores" or "GPU, NVIDIA H100"."""
    if on_cpu():
        return f"CPU, {core_count()} cores"
    return f"{default_device().platform.upper()}, {default_device().device_kind}"


def core_count() -> int:
    """The cores that this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def matmul(left: jax.Array, right: jax.Array) -> jax.Array:
    """A product in full precision: NVIDIA cards would round float32 to TF32."""
    return jnp.matmul(left, right, precision=jax.lax.Precision.HIGHEST)


class _SerialLapack:
    """Holds LAPACK to one thread while any thread is inside the engine.

    Its idle threads spin on the cores that XLA's products need, which halves their speed.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._users = 0

    def __enter__(self) -> None:
        with self._lock:
            if not self._users:
                self._limit = _thread_pools().limit(limits=1, user_api="blas")
            self._users += 1

    def __exit__(self, *error: object) -> None:
        with self._lock:
            self._users -= 1
            if not self._users:
                self._limit.restore_original_limits()


_thread_pools = cache(ThreadpoolController)
_serial_lapack = _SerialLapack()


@contextmanager
def float64() -> Iterator[None]:
    """The engine's working conditions, as a decorator or a block. All is restored on leaving."""
    with jax.enable_x64(True), _serial_lapack:
        yield


def in_parallel(
    job: Callable[[Item], Result], items: Iterable[Item], workers: int
) -> Iterator[Result]:
    """`map` on threads, each under the caller's precision and device, which are thread-local."""
    device = default_device()

    def run(item: Item) -> Result:
        with float64(), jax.default_device(device):
            return job(item)

    with ThreadPoolExecutor(max(1, workers)) as pool:
        yield from pool.map(run, items)


def tile_workers() -> int:
    """How many tiles to work on at once: on a CPU, one fills the serial steps of another."""
    return min(core_count() + 1, 8) if on_cpu() else 1
