"""Precision, threads and tile sizes: all that differs between a CPU and a GPU."""

import os
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
import scipy.linalg  # noqa: F401  Loads the LAPACK that JAX calls, so that it can be limited.
from threadpoolctl import ThreadpoolController

Item = TypeVar("Item")
Result = TypeVar("Result")


class NotEnoughMemoryError(MemoryError):
    """A job does not fit in the memory of the machine or of its card."""


@dataclass(frozen=True)
class Tiling:
    """Sizes that change speed and memory, never the answer.

    Attributes:
        tile: Rows in a kernel tile of a large job.
        slabs: The numbers of slabs that one product may take, falling. Each compiles once.
        products: Products of two tiles in one call of a factorisation.
        l1_block: Columns of an L1 distance tile that one inner loop covers; 0 for a card's way.
        pairs: Pairs of atoms in one batch of a descriptor.
        pair_blocks: Room in that batch for blocks of MBTR's second term, for each pair. A card
            spares two programs if the default terms' values are equally long.
        molecules: Places in one block of the orbital model.
        cells: Elements of Hamiltonians to work on at once; 0 for one molecule at a time.
    """

    tile: int
    slabs: tuple[int, ...]
    products: int
    l1_block: int
    pairs: int
    pair_blocks: float
    molecules: int
    cells: int


CPU_TILING = Tiling(
    1024,
    (32, 16, 8, 6, 5, 4, 3, 2, 1),
    products=2,
    l1_block=128,
    pairs=2**15,
    pair_blocks=2 / 64,
    molecules=64,
    cells=0,
)
GPU_TILING = Tiling(
    8192,
    (16, 4),
    products=1,
    l1_block=0,
    pairs=2**20,
    pair_blocks=3 / 64,
    molecules=512,
    cells=2**21,
)

COMPILER_OPTIONS = {
    # Products go to cuBLAS. XLA would otherwise try many variants of each program on the card,
    # which for an L1 distance takes minutes.
    "xla_gpu_enable_triton_gemm": False,
    "xla_gpu_autotune_level": 0,
    # It would leave half of each AVX-512 register unused.
    "xla_cpu_prefer_vector_width": 512,
}
compiled: Any = partial(jax.jit, compiler_options=COMPILER_OPTIONS)

_overrides: dict[str, Any] = {}


def tiling() -> Tiling:
    """The sizes in force for the default device."""
    return replace(CPU_TILING if on_cpu() else GPU_TILING, **_overrides)


@contextmanager
def use_tiling(**sizes: Any) -> Iterator[None]:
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


def factor_tile_rows(count: int, shares: Iterable[int] = (32, 30, 28), finest: bool = True) -> int:
    """The tile for a factorisation, whose cost is cubic: of a few sizes, that which pads least."""
    size = tile_rows(count if finest else 2 * count)
    choices = [size * share // 32 for share in shares] if size >= 512 else [size]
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
    try:
        # The device is named, as in worker threads, or each program would compile for both cases.
        with jax.enable_x64(True), jax.default_device(default_device()), _serial_lapack:
            yield
    except (jax.errors.JaxRuntimeError, ValueError) as error:
        if "RESOURCE_EXHAUSTED" not in str(error):
            raise
        raise NotEnoughMemoryError(
            f"The {default_device().device_kind} ran out of memory; another program may be using "
            "it. Set KRRJAX_MEMORY_GIB to what is free, or JAX_PLATFORMS=cpu to use main memory."
        ) from error


def in_parallel(
    job: Callable[[Item], Result], items: Iterable[Item], workers: int
) -> Iterator[Result]:
    """`map` on threads, each under the caller's precision and device, which are thread-local."""
    device, items = default_device(), list(items)

    def run(item: Item) -> Result:
        with float64(), jax.default_device(device):
            return job(item)

    if min(workers, len(items)) <= 1:
        yield from map(run, items)
        return
    with ThreadPoolExecutor(workers) as pool:
        yield from pool.map(run, items)


def by_rows(job: Callable[[np.ndarray], np.ndarray], array: np.ndarray) -> np.ndarray:
    """A NumPy function of each row, on all cores, in pieces that stay in their caches."""
    pieces = np.array_split(array, max(1, min(len(array), array.size >> 18)))
    if len(pieces) == 1:
        return job(array)
    with ThreadPoolExecutor(job_workers()) as pool:
        return np.concatenate(list(pool.map(job, pieces)))


def job_workers() -> int:
    """How many threads share work that is split by rows."""
    return min(core_count(), 16)


def tile_workers() -> int:
    """How many tiles to work on at once: on a CPU, one fills the serial steps of another."""
    return min(core_count() + 1, 8) if on_cpu() else 1
