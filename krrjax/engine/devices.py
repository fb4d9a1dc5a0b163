"""Deal tiles to all visible devices, and add up their results through JAX's sharding."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cache, partial
from typing import Any, TypeVar

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from krrjax.engine.runtime import default_device

Item = TypeVar("Item")


class Devices:
    """All devices of all processes, or the default device alone if not `shared`.

    With several processes, each must make the same calls in the same order.
    """

    def __init__(self, shared: bool = True) -> None:
        default = default_device()
        self.all = jax.devices(default.platform) if shared else [default]
        self.local = [device for device in self.all if device.process_index == jax.process_index()]

    def deal(self, items: Iterable[Item]) -> Iterator[tuple[Any, Item]]:
        """This process's share of `items`, each with its device."""
        for index, item in enumerate(items):
            device = self.all[index % len(self.all)]
            if device in self.local:
                yield device, item

    def copies(self, arrays: Item) -> dict[Any, Item]:
        """The same tree of JAX arrays on each local device. None moves that is there already."""
        return {device: jax.tree.map(partial(_moved, device), arrays) for device in self.local}

    def total(self, parts: Mapping[Any, Any]) -> Any:
        """The sum of one array for each device, on the first local one."""
        if len(self.all) == 1:
            return parts[self.local[0]]
        mesh = Mesh(np.array(self.all), ("devices",))
        shards = [jax.device_put(parts[device][None], device) for device in self.local]
        stacked = jax.make_array_from_single_device_arrays(
            (len(self.all), *shards[0].shape[1:]),
            NamedSharding(mesh, PartitionSpec("devices")),
            shards,
        )
        return _summation(mesh)(stacked).addressable_data(0)

    def gather(self, values: np.ndarray) -> np.ndarray:
        """Every process's `values`, stacked once for each of its devices."""
        parts = {device: np.zeros((len(self.all), *values.shape)) for device in self.local}
        for device, part in parts.items():
            part[self.all.index(device)] = values
        return np.asarray(self.total(parts))

    def require_same(self, summary: Sequence[float], what: str) -> None:
        """Raise in every process unless all have the same numbers."""
        everyones = self.gather(np.array(summary))
        if not np.allclose(everyones, everyones[0], rtol=1e-6, atol=0):
            raise ValueError(f"The processes were given different {what}; each needs all of them.")


def _moved(device: Any, leaf: Any) -> Any:
    elsewhere = isinstance(leaf, jax.Array) and device not in leaf.devices()
    return jax.device_put(leaf, device) if elsewhere else leaf


@cache
def _summation(mesh: Mesh) -> Any:
    replicated = NamedSharding(mesh, PartitionSpec())
    return jax.jit(lambda stacked: stacked.sum(axis=0), out_shardings=replicated)
