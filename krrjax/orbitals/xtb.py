"""Run xTB on many molecules: on all cores, once for each, and with a reason for each refusal."""

import hashlib
from collections.abc import Iterator
from contextlib import closing
from functools import partial
from importlib.metadata import version
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from krrjax.molecules.checks import Faults, electronic_states
from krrjax.molecules.container import Molecules
from krrjax.molecules.elements import IS_METAL, NUMBERS, symbol_list
from krrjax.orbitals.cache import Cache
from krrjax.orbitals.gfn2 import HOW_TO_INSTALL, Method, xtb_installed
from krrjax.orbitals.single_point import ORBITALS
from krrjax.support.progress import progress
from krrjax.support.workers import in_parallel

_HEAVIEST = NUMBERS["Rn"]
# In atoms squared: about a second of xTB, which is also what starting the workers takes.
_WORK_A_JOB = 30_000

Task = tuple[np.ndarray, np.ndarray, int]


def xtb_faults(molecules: Molecules) -> Faults:
    """The molecules that are refused without a calculation."""
    faults = {
        index: f"it is an open shell (multiplicity {spin}), and the orbital model needs closed "
        "shells; if it is an ion, state its charge"
        for index, spin in enumerate(electronic_states(molecules)[:, 1].tolist())
        if spin != 1
    }
    owners, numbers = molecules.owners(), molecules.numbers
    electrons = np.bincount(owners, numbers, len(molecules)) - np.nan_to_num(molecules.charges)
    for index in np.flatnonzero(electrons % 2).tolist():
        reason = f"its charge leaves {electrons[index]:g} electrons, which fill no closed shell"
        faults.setdefault(index, reason)
    is_metal = IS_METAL.take(numbers, mode="clip")
    for atom in np.flatnonzero(is_metal & np.isnan(molecules.charges)[owners]):
        faults[int(owners[atom])] = (
            f"it has the metal {symbol_list([numbers[atom]])} and no stated charge, on which its "
            "orbitals depend strongly; state the total charge, even if it is 0"
        )
    for atom in np.flatnonzero(numbers > _HEAVIEST):
        faults[int(owners[atom])] = (
            f"it has the element {symbol_list([numbers[atom]])}, and GFN2-xTB ends at Rn"
        )
    return faults


def with_xtb_refusals(molecules: Molecules, faults: Faults, odd: Faults) -> Faults:
    """Add `xtb_faults` to `faults`, and give all to leave out: also those of an `odd` state.

    A charge or spin that a model never saw is often a missing one, which xTB's reasons explain.
    """
    faults |= xtb_faults(molecules) | faults
    return odd | faults


def xtb_records(
    molecules: Molecules, faults: Faults, method: Method = ORBITALS, order: Any = None
) -> Iterator[tuple[int, bytes]]:
    """Each molecule's position in the set and its record, in the set's order or in `order`.

    Molecules in `faults` are left out, and those that xTB cannot do are added to it. The others
    must have passed `geometry_faults`.
    """
    faults |= xtb_faults(molecules) | faults
    charges = electronic_states(molecules)[:, 0].tolist()
    label = f"{method.name} {version('tblite') if xtb_installed() else ''}"
    keys, tasks = {}, {}
    for row in range(len(molecules)) if order is None else order.tolist():
        if row not in faults:
            atoms = slice(*molecules.offsets[row : row + 2])
            task = (molecules.numbers[atoms], molecules.positions[atoms], charges[row])
            keys[row] = _key(label, *task)
            tasks[keys[row]] = task
    with closing(Cache()) as cache:
        missing = {key: task for key, task in tasks.items() if not cache.has(key)}
        batches, fresh = _calculate(method, missing), dict[bytes, bytes | str]()
        with progress("xTB", len(missing)) as advance:
            for row, key in keys.items():
                if key in missing and key not in fresh:
                    fresh = _kept(cache, next(batches))
                    advance(len(fresh))
                missing.pop(key, None)
                # A record may be damaged, or may have made room for others by now.
                outcome = fresh.get(key) or cache.get(key)
                outcome = outcome or _kept(cache, _run_job(method, {key: tasks[key]}))[key]
                if isinstance(outcome, str):
                    faults[row] = outcome
                else:
                    yield row, outcome
        # Running the workers' generator to its end lets them serve the next call.
        next(batches, None)


def _kept(cache: Cache, outcomes: dict[bytes, bytes | str]) -> dict[bytes, bytes | str]:
    # A failure may pass, so it is not kept.
    cache.put({key: it for key, it in outcomes.items() if isinstance(it, bytes)})
    return outcomes


def xtb_failures(molecules: Molecules) -> Faults:
    """The molecules that xTB cannot do. The results of the others are then in the cache."""
    faults = Faults()
    for _ in xtb_records(molecules, faults):
        pass
    return faults


def _key(label: str, numbers: np.ndarray, positions: np.ndarray, charge: int) -> bytes:
    prefix = f"{label} {charge} ".encode()
    return hashlib.sha256(prefix + numbers.tobytes() + positions.tobytes()).digest()


def _calculate(method: Method, tasks: dict[bytes, Task]) -> Iterator[dict[bytes, bytes | str]]:
    """Batches of records, in order."""
    if not tasks:
        return
    if not xtb_installed():
        raise ImportError(HOW_TO_INSTALL)
    jobs: dict[int, dict[bytes, Task]] = {}
    work = np.cumsum([len(numbers) ** 2 for numbers, _, _ in tasks.values()]) // _WORK_A_JOB
    for number, (key, task) in zip(work.tolist(), tasks.items(), strict=True):
        jobs.setdefault(number, {})[key] = task
    run = partial(_run_job, method)
    if len(jobs) <= 2:
        yield from map(run, jobs.values())
    else:
        yield from in_parallel(run, jobs.values())


def _run_job(method: Method, tasks: dict[bytes, Task]) -> dict[bytes, bytes | str]:
    import tblite.interface  # noqa: F401  Loads its OpenMP, so that it can be limited.

    outcomes: dict[bytes, bytes | str] = {}
    # On matrices this small, more threads only spin.
    with threadpool_limits(1):
        for key, task in tasks.items():
            try:
                outcomes[key] = method.run(*task)
            except ValueError as error:
                outcomes[key] = str(error)
    return outcomes
