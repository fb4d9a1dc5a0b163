"""Choose a solver from the size of a job, the free memory and the device."""

import re
from typing import NamedTuple

import numpy as np

from krrjax.engine import memory
from krrjax.engine.devices import Devices
from krrjax.engine.nystrom import PIVOTS_AT_ONCE
from krrjax.engine.runtime import (
    NotEnoughMemoryError,
    default_device,
    factor_tile_rows,
    on_cpu,
    tiling,
)

SOLVERS = ("auto", "cholesky", "mixed", "cg")

_MAX_RANK = 4096
# Cards with full-rate float64. On others it is 32 to 64 times slower than float32.
_FAST_FLOAT64_CARDS = re.compile(r"\b(G?([PVAH]100|[HB]200)|A30|A800|MI\d+[AX]?)\b")
# Below this, kernel tiles outweigh the factorisation, and `mixed` makes them more often.
_MIXED_PAYS_FROM = 40_000


class Plan(NamedTuple):
    """A solver, the bytes that it holds beyond the features, and the rank of its preconditioner."""

    solver: str
    matrix_bytes: int
    rank: int = 0


def plan_solve(count: int, feature_bytes: int, solver: str) -> Plan:
    """The plan for `count` rows, or a `MemoryError` with the figures if none fits."""
    if solver not in SOLVERS:
        raise ValueError(f"solver must be one of {SOLVERS}, not {solver!r}.")
    size = factor_tile_rows(count)
    devices = Devices()
    # Every host must come to the same plan, so the poorest decides.
    room = devices.gather(np.array(memory.free_bytes())).min() - feature_bytes
    whole = memory.triangle_bytes(count, size)
    plans = [
        Plan("cholesky", whole),
        Plan("mixed", whole // 2 + 4 * size * (count + size)),
        _iterative_plan(count, size, len(devices.all), room),
    ]
    if solver != "auto":
        plans = [plan for plan in plans if plan.solver == solver]
    elif count >= _MIXED_PAYS_FROM and _slow_float64():
        plans = plans[1:]
    # The factor's inverse on the last rows, for error bars, and a few tiles in flight.
    # A descriptor's scratch memory is free again before the matrix is made.
    spare = 8 * (min(count, 3072) ** 2 + 8 * size**2)
    spare = max(spare, scratch_bytes(size) - min(plan.matrix_bytes for plan in plans))
    for plan in plans:
        if plan.matrix_bytes + spare <= room:
            return plan
    least = min(plans, key=lambda plan: plan.matrix_bytes)
    job = f"Fitting {count:,} rows with the {least.solver} solver"
    leaner = "solver='auto' picks a solver that needs less. Otherwise, use"
    remedy = f"{'Use' if solver in ('auto', 'cg') else leaner} fewer rows or more memory."
    memory.require(feature_bytes + least.matrix_bytes + spare, job, remedy)
    raise NotEnoughMemoryError(f"{job} does not fit in the memory of another host.")


def scratch_bytes(size: int) -> int:
    """The working memory that one compiled program may take, beside tiles of `size`."""
    return 8 * 4 * size**2 + 512 * tiling().pairs


def _iterative_plan(count: int, size: int, device_count: int, room: float) -> Plan:
    """The largest useful preconditioner that leaves half of the room for cached tiles."""

    def needs(rank: int) -> int:
        return 8 * rank * (count // device_count + 2 * size + 5 * rank)

    rank = _MAX_RANK
    while rank > min(PIVOTS_AT_ONCE, size) and (rank > count // 2 or needs(rank) > room / 2):
        rank //= 2
    return Plan("cg", needs(rank), rank)


def _slow_float64() -> bool:
    return not on_cpu() and not _FAST_FLOAT64_CARDS.search(default_device().device_kind)
