"""How much memory is free, and the refusal of a job that needs more."""

import os
import re
from pathlib import Path

from krrjax.engine.runtime import default_device, on_cpu

GIB = 2**30
# Compiled programs, tiles in flight and the allocator's slack.
WORKSPACE_BYTES = GIB // 4

_PROC = Path("/proc")
_CGROUP = Path("/sys/fs/cgroup")
# Folder under the root, then the files of the limit and the use, and the prefix of statistics.
_CGROUP_LAYOUTS = {
    "": ("memory.max", "memory.current", ""),
    "memory": ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_"),
}


class NotEnoughMemoryError(MemoryError):
    """A job was refused before it started, because it would not fit."""


def host_limits() -> dict[str, float]:
    """Free bytes under each limit on main memory, by the limit's name."""
    limits = {"this machine": _machine_bytes()}
    if container := _container_bytes():
        limits["this container or batch job"] = min(container)
    return limits


def device_limits() -> dict[str, float]:
    """Free bytes under each limit on the arrays of the default device."""
    device = default_device()
    stats = None if on_cpu() else device.memory_stats()
    if stats:
        limits = {f"the {device.device_kind}": stats["bytes_limit"] - stats["bytes_in_use"]}
    else:
        limits = host_limits()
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
