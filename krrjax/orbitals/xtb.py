"""Run xTB on many molecules: on all cores, once for each, and with a reason for each refusal."""

import hashlib
import io
import sqlite3
import warnings
from collections.abc import Iterator, Sequence
from contextlib import closing
from importlib.metadata import version
from importlib.util import find_spec

import numpy as np
from threadpoolctl import threadpool_limits

from krrjax.molecules.checks import Faults, electronic_states
from krrjax.molecules.container import Molecules
from krrjax.molecules.elements import IS_METAL, NUMBERS, symbol_list
from krrjax.orbitals.single_point import METHOD, SIDES, Levels, single_point
from krrjax.support.files import cache_folder
from krrjax.support.progress import progress
from krrjax.support.workers import in_parallel

HOW_TO_INSTALL = 'The orbital model needs the extra xtb: pip install ".[xtb]"'

_HEAVIEST = NUMBERS["Rn"]
# In atoms squared: about a second of xTB, which is also what starting the workers takes.
_WORK_A_JOB = 30_000
_CHECKSUM_BYTES = 16

Task = tuple[np.ndarray, np.ndarray, int]


def xtb_installed() -> bool:
    return find_spec("tblite") is not None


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


def frontier_levels(
    molecules: Molecules, sides: Sequence[str]
) -> tuple[dict[int, list[Levels]], Faults]:
    """The levels on `sides` by position in the set, and faults for the other molecules.

    The geometries must have passed `geometry_faults`.
    """
    faults = xtb_faults(molecules)
    charges = electronic_states(molecules)[:, 0].tolist()
    tasks: dict[bytes, Task] = {}
    keys = {}
    program = version("tblite") if xtb_installed() else ""
    for index in sorted(set(range(len(molecules))) - faults.keys()):
        atoms = slice(*molecules.offsets[index : index + 2])
        task = (molecules.numbers[atoms], molecules.positions[atoms], charges[index])
        keys[index] = _key(program, *task)
        tasks[keys[index]] = task

    outcomes: dict[bytes, list[Levels] | str] = {}

    def keep(key: bytes, record: bytes | str) -> None:
        outcomes[key] = record if isinstance(record, str) else _unpack(record, sides)

    with closing(_Cache()) as cache:
        for key in tasks:
            if (cached := cache.get(key)) is not None:
                keep(key, cached)
        missing = {key: task for key, task in tasks.items() if key not in outcomes}
        with progress("xTB", len(missing)) as advance:
            for records in _calculate(missing):
                # A failure may pass, so it is not kept.
                cache.put({key: it for key, it in records.items() if isinstance(it, bytes)})
                for key, record in records.items():
                    keep(key, record)
                advance(len(records))
    found = {}
    for index, key in keys.items():
        if isinstance(outcome := outcomes[key], str):
            faults[index] = outcome
        else:
            found[index] = outcome
    return found, faults


def _key(program: str, numbers: np.ndarray, positions: np.ndarray, charge: int) -> bytes:
    label = f"{METHOD} {program} {charge} ".encode()
    return hashlib.sha256(label + numbers.tobytes() + positions.tobytes()).digest()


def _calculate(tasks: dict[bytes, Task]) -> Iterator[dict[bytes, bytes | str]]:
    """Batches of records, as they are finished."""
    if not tasks:
        return
    if not xtb_installed():
        raise ImportError(HOW_TO_INSTALL)
    jobs: dict[int, dict[bytes, Task]] = {}
    work = np.cumsum([len(numbers) ** 2 for numbers, _, _ in tasks.values()]) // _WORK_A_JOB
    for number, (key, task) in zip(work.tolist(), tasks.items(), strict=True):
        jobs.setdefault(number, {})[key] = task
    if len(jobs) <= 2:
        yield from map(_run_job, jobs.values())
        return
    yield from in_parallel(_run_job, jobs.values(), ordered=False)


def _run_job(tasks: dict[bytes, Task]) -> dict[bytes, bytes | str]:
    import tblite.interface  # noqa: F401  Loads its OpenMP, so that it can be limited.

    # On matrices this small, more threads only spin.
    with threadpool_limits(1):
        return {key: _pack(single_point(*task)) for key, task in tasks.items()}


def _pack(outcome: list[Levels] | str) -> bytes | str:
    if isinstance(outcome, str):
        return outcome
    stream = io.BytesIO()
    for levels in outcome:
        for field in levels:
            np.save(stream, field, allow_pickle=False)
    return stream.getvalue()


def _unpack(record: bytes, sides: Sequence[str]) -> list[Levels]:
    stream = io.BytesIO(record)
    both = {side: Levels(*(np.load(stream) for _ in Levels._fields)) for side in SIDES}
    return [both[side] for side in sides]


def _sealed(key: bytes, record: bytes) -> bytes:
    return hashlib.sha256(key + record).digest()[:_CHECKSUM_BYTES] + record


class _Cache:
    """Records by key, in one SQLite file. A cache that fails costs time, and nothing else.

    SQLite does not notice damage inside a record, so each starts with a checksum.
    """

    def __init__(self) -> None:
        self._path = cache_folder() / "xtb.sqlite"
        self._database: sqlite3.Connection | None = None
        try:
            self._path.parent.mkdir(parents=True, exist_ok=True)
            self._database = sqlite3.connect(self._path, timeout=60)
            self._database.execute("CREATE TABLE IF NOT EXISTS levels (key PRIMARY KEY, record)")
        except (OSError, sqlite3.Error) as error:
            self._give_up(error)

    def get(self, key: bytes) -> bytes | None:
        if self._database is None:
            return None
        try:
            row = self._database.execute(
                "SELECT record FROM levels WHERE key = ?", [key]
            ).fetchone()
        except sqlite3.Error:
            return None
        if row is None or not isinstance(row[0], bytes):
            return None
        record = row[0][_CHECKSUM_BYTES:]
        return record if row[0] == _sealed(key, record) else None

    def put(self, records: dict[bytes, bytes]) -> None:
        if self._database is None:
            return
        try:
            with self._database as transaction:
                rows = ((key, _sealed(key, record)) for key, record in records.items())
                transaction.executemany("REPLACE INTO levels VALUES (?, ?)", rows)
        except sqlite3.Error as error:
            self._give_up(error)

    def close(self) -> None:
        if self._database is not None:
            self._database.close()
        self._database = None

    def _give_up(self, error: Exception) -> None:
        self.close()
        warnings.warn(
            f"xTB results are not being kept, because {self._path} cannot be used ({error}). "
            "Delete it, or set KRRJAX_CACHE to another folder.",
            stacklevel=2,
        )
