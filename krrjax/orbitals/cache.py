"""The records of xTB's calculations, kept between runs."""

import hashlib
import sqlite3
import warnings

from krrjax.support.files import cache_folder

MOST_BYTES = 4 * 2**30
_CHECKSUM_BYTES = 16
_FORGET_OLDEST = """DELETE FROM records WHERE rowid IN (
    SELECT rowid FROM records ORDER BY rowid LIMIT (SELECT count(*) / 10 + 1 FROM records))"""


def _sealed(key: bytes, record: bytes) -> bytes:
    return hashlib.sha256(key + record).digest()[:_CHECKSUM_BYTES] + record


class Cache:
    """Records by key, in one SQLite file. A cache that fails costs time, and nothing else.

    SQLite does not notice damage inside a record, so each starts with a checksum. Past
    `MOST_BYTES`, the oldest tenth makes room.
    """

    def __init__(self) -> None:
        self._path = cache_folder() / "xtb.sqlite"
        self._database: sqlite3.Connection | None = None
        try:
            self._path.parent.mkdir(parents=True, exist_ok=True)
            self._database = sqlite3.connect(self._path, timeout=60)
            self._database.execute("CREATE TABLE IF NOT EXISTS records (key PRIMARY KEY, record)")
        except (OSError, sqlite3.Error) as error:
            self._give_up(error)

    def has(self, key: bytes) -> bool:
        return self._select("1", key) is not None

    def get(self, key: bytes) -> bytes | None:
        sealed = self._select("record", key)
        if not isinstance(sealed, bytes):
            return None
        record = sealed[_CHECKSUM_BYTES:]
        return record if sealed == _sealed(key, record) else None

    def _select(self, what: str, key: bytes) -> object:
        if self._database is None:
            return None
        try:
            rows = self._database.execute(f"SELECT {what} FROM records WHERE key = ?", [key])
            return (rows.fetchone() or [None])[0]
        except sqlite3.Error:
            return None

    def put(self, records: dict[bytes, bytes]) -> None:
        if self._database is None:
            return
        try:
            with self._database as transaction:
                rows = ((key, _sealed(key, record)) for key, record in records.items())
                transaction.executemany("REPLACE INTO records VALUES (?, ?)", rows)
                pages, free, size = (
                    transaction.execute(f"PRAGMA {name}").fetchone()[0]
                    for name in ("page_count", "freelist_count", "page_size")
                )
                if (pages - free) * size > MOST_BYTES:
                    transaction.execute(_FORGET_OLDEST)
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
