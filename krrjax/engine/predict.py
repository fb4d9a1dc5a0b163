"""Predictions Σ αᵢ·k(x, xᵢ), streamed over tiles and dealt over the devices."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from krrjax.engine import memory
from krrjax.engine.devices import Devices
from krrjax.engine.features import Features, Tile, in_steps, pad_rows
from krrjax.engine.kernels import Kernel
from krrjax.engine.runtime import float64, matmul, on_cpu, tile_rows, tiling


@float64()
def weighted_sums(
    queries: Features,
    training: list[Tile],
    weights: np.ndarray,
    kernel: Kernel,
    advance: Callable[[float], None],
) -> tuple[np.ndarray, np.ndarray]:
    """For q queries: K·weights (q, t), and the greatest kernel value with a training row (q,)."""
    devices = Devices()
    if not on_cpu():
        held = sum(slab.nbytes for tile in training for slab in tile.slabs.values())
        memory.require(held, "Predicting", "Set JAX_PLATFORMS=cpu to use main memory.")
    if jax.process_count() > 1:
        ends = queries.slabs(np.array([0, len(queries) - 1])).values()
        devices.require_same([len(queries), sum(np.abs(slab).sum() for slab in ends)], "queries")
    copies = devices.copies(training)
    by_tile = [pad_rows(weights[tile.rows], tile.size) for tile in training]
    on_device = {device: jax.device_put(by_tile, device) for device in devices.local}
    results = {device: np.zeros((len(queries), weights.shape[1] + 1)) for device in devices.local}
    size = tile_rows(len(queries))
    pending: dict[Any, tuple[np.ndarray, jax.Array]] = {}

    def collect(device: Any) -> None:
        rows, values = pending.pop(device)
        results[device][rows] = np.asarray(values)[: len(rows)]
        advance(len(rows) * jax.process_count())

    for device, rows in devices.deal(in_steps(queries.packed_rows(size), size)):
        with jax.default_device(device):
            (tile,) = queries.tiles(rows, size, kernel.name)
            if device in pending:
                collect(device)
            sums = jax.device_put(np.zeros((size, weights.shape[1] + 1)), device)
            for other, part in zip(copies[device], on_device[device], strict=True):
                sums = add_tile(sums, kernel.tile(tile, other), part)
        pending[device] = rows, sums
    for device in list(pending):
        collect(device)
    total = devices.total(results)
    return total[:, :-1], total[:, -1]


def queries_at_once() -> int:
    """Enough queries that sorting them by occupied blocks pays, and few enough to stay small."""
    return 16 * tiling().tile


@jax.jit
def add_tile(sums: jax.Array, tile: jax.Array, weights: jax.Array) -> jax.Array:
    nearest = jnp.maximum(sums[:, -1], tile.max(axis=1))
    return jnp.column_stack([sums[:, :-1] + matmul(tile, weights), nearest])
