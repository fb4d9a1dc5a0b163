"""How much memory is free, giving it back, and the refusal of a job that needs more."""

import ctypes
import os
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from krrjax.engine.runtime import NotEnoughMemoryError, default_device, on_cpu

GIB = 2**30
# Compiled programs, tiles in flight and the allocator's slack.
WORKSPACE_BYTES = GIB // 4
# Memory that is given back is slow to take again, so smaller jobs keep theirs.
LARGE_BYTES = GIB

_PROC = Path("/proc")
_CGROUP = Path("/sys/fs/cgroup")
# Folder under the root, then the files of the limit and the use, and the prefix of statistics.
_CGROUP_LAYOUTS = {
    "": ("memory.max", "memory.current", ""),
    "memory": ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_"),
}


def host_limits() -> dict[str, float]:
    """Free bytes under each limit on main memory, by the limit's name."""
    limits = {"this machine": _machine_bytes()}
    if container := _container_bytes():
        limits["this container or batch job"] = min(container)
    return limits


def device_limits() -> dict[str, float]:
    """Free bytes under each limit on the arrays of the default device."""
    device = default_device()
    limits = host_limits() if on_cpu() else {f"the {device.device_kind}": _card_bytes(device)}
    if cap := os.environ.get("KRRJAX_MEMORY_GIB"):
        if not re.fullmatch(r"\d*\.?\d+", cap):
            raise ValueError(f"KRRJAX_MEMORY_GIB must be a number such as 16, not {cap!r}.")
        limits["KRRJAX_MEMORY_GIB"] = float(cap) * GIB
    return limits


def free_bytes() -> float:
    """Bytes that a job's arrays may take on the default device."""
    return min(device_limits().values()) - WORKSPACE_BYTES


def require(needed: float, job: str, remedy: str, *, on_host: bool = False) -> None:
    """Raise unless `needed` bytes and the workspace fit on the device, or on the host."""
    needed += WORKSPACE_BYTES
    limits = host_limits() if on_host else device_limits()
    tightest = min(limits, key=limits.__getitem__)
    if needed > limits[tightest]:
        raise NotEnoughMemoryError(
            f"{job} needs about {needed / GIB:,.2f} GiB of memory, but {tightest} leaves "
            f"{limits[tightest] / GIB:,.2f} GiB. {remedy}"
        )


def triangle_bytes(count: int, tile: int, item_bytes: int = 8) -> int:
    """The size of one triangle of tiles of a `count` × `count` matrix."""
    side = -(-count // tile)
    return side * (side + 1) // 2 * tile * tile * item_bytes


def give_back() -> None:
    """Return freed tiles to the system. glibc keeps them, and they would count as in use."""
    if sys.platform == "linux" and (trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):
        trim(0)


@contextmanager
def given_back() -> Iterator[None]:
    """A decorator for a job that may be large, so that the next one finds its memory free."""
    before = _resident_bytes()
    try:
        yield
    finally:
        if _resident_bytes() - before > LARGE_BYTES:
            give_back()


def _resident_bytes() -> float:
    return 1024 * (_number(_PROC / "self" / "status", "RssAnon:") or 0)


def _card_bytes(device: Any) -> float:
    """JAX's share is of the whole card, so other programs may hold some of it."""
    stats = device.memory_stats() or {}
    reachable = stats.get("pool_bytes", 0) + unclaimed_bytes(device)
    return min(stats.get("bytes_limit") or reachable, reachable) - stats.get("bytes_in_use", 0)


def unclaimed_bytes(device: Any) -> float:
    """What no program holds on an NVIDIA card, by its driver; infinite for other cards."""
    try:
        cuda = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return float("inf")
    context, free, total = ctypes.c_void_p(), ctypes.c_size_t(), ctypes.c_size_t()
    if cuda.cuDevicePrimaryCtxRetain(ctypes.byref(context), device.local_hardware_id):
        return float("inf")
    cuda.cuCtxPushCurrent_v2(context)
    cuda.cuMemGetInfo_v2(ctypes.byref(free), ctypes.byref(total))
    cuda.cuCtxPopCurrent_v2(ctypes.byref(context))
    cuda.cuDevicePrimaryCtxRelease_v2(device.local_hardware_id)
    return free.value


def _machine_bytes() -> float:
    if (kibibytes := _number(_PROC / "meminfo", "MemAvailable:")) is not None:
        return kibibytes * 1024
    if hasattr(os, "sysconf"):
        return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    return float("inf")


def _container_bytes() -> list[float]:
    """The room in each control group above this process: Slurm limits a parent group."""
    membership = _PROC / "self" / "cgroup"
    rooms = []
    for line in membership.read_text().splitlines() if membership.exists() else []:
        _, controller, group = line.split(":", 2)
        if controller not in _CGROUP_LAYOUTS:
            continue
        limit_file, use_file, prefix = _CGROUP_LAYOUTS[controller]
        leaf = Path(group.lstrip("/"))
        for folder in (_CGROUP / controller / level for level in (leaf, *leaf.parents)):
            if (limit := _number(folder / limit_file)) is not None:
                caches = (f"{prefix}{state}_file" for state in ("active", "inactive"))
                reclaimable = sum(_number(folder / "memory.stat", key) or 0 for key in caches)
                rooms.append(limit - (_number(folder / use_file) or 0) + reclaimable)
    return rooms


def _number(path: Path, key: str = "") -> float | None:
    """The number after `key` at the start of a line; None if the file or number is absent."""
    found = path.exists() and re.search(rf"^{key}\s*(\d+)", path.read_text(), re.MULTILINE)
    return float(found[1]) if found else None
