"""The files behind a path: itself, or those in a folder or an archive, unpacked as streams."""

import bz2
import gzip
import io
import lzma
import os
import re
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path, PurePath
from typing import IO, Any

from krrjax.support.files import PathLike

MAX_UNPACKED_BYTES = 50 * 10**9
# Structures and tables shrink 3 to 10 times. The ratio refuses a bomb long before the size does.
MAX_PACKING_RATIO = 500
ALWAYS_UNPACKED_BYTES = 10**8
MAX_LINE_BYTES = 10**7

_UNPACKERS: dict[str, Callable[[Any], Any]] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
_TAR_ENDINGS = (".tar", ".tgz", ".tbz2", ".txz", ".tar.gz", ".tar.bz2", ".tar.xz")
# xtb keeps the charge and the spin in the last two.
_NOT_HIDDEN = ("..", ".CHRG", ".UHF")
_DAMAGE = (EOFError, zlib.error, lzma.LZMAError, tarfile.TarError, zipfile.BadZipFile)


@dataclass
class _Allowance:
    """How much a packed file of this size may unpack to."""

    name: str
    packed: int
    used: int = 0

    def spend(self, size: int) -> None:
        self.used += size
        limit = max(ALWAYS_UNPACKED_BYTES, MAX_PACKING_RATIO * self.packed)
        if self.used > min(limit, MAX_UNPACKED_BYTES):
            raise ValueError(
                f"{self.name} unpacks to more than {MAX_UNPACKED_BYTES // 10**9} GB or "
                f"{MAX_PACKING_RATIO} times its size. If you trust it, unpack it first."
            )


class _Metered(io.RawIOBase):
    """A stream that refuses to go past its allowance, or on and on without a line end."""

    def __init__(
        self, name: str, stream: IO[bytes], allowance: _Allowance | None, by_line: bool
    ) -> None:
        self.name, self.stream, self.allowance, self.by_line = name, stream, allowance, by_line
        self.unbroken = 0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        block = self.stream.read(len(buffer))
        if self.allowance:
            self.allowance.spend(len(block))
        self.unbroken = 0 if b"\n" in block or b"\r" in block else self.unbroken + len(block)
        if self.by_line and self.unbroken > MAX_LINE_BYTES:
            raise ValueError(
                f"{self.name} has a line longer than {MAX_LINE_BYTES // 10**6} MB, so it is "
                "no file of molecules."
            )
        buffer[: len(block)] = block
        return len(block)


class Source:
    """One file. A member of an archive can be opened only until the next is asked for.

    Attributes:
        name: How messages name it.
        path: Its path, inside its folder or archive, without a compression suffix.
        suffix: The suffix of `path`, in lower case.
    """

    def __init__(
        self, name: str, path: PurePath, opener: Callable[[], Any], allowance: _Allowance
    ) -> None:
        self._unpack = _UNPACKERS.get(path.suffix.lower())
        self._opener, self._allowance = opener, allowance
        self.name = name
        self.path = path.with_suffix("") if self._unpack else path
        self.suffix = self.path.suffix.lower()

    @classmethod
    def of_file(cls, path: Path, name: str, inner: PurePath | None = None) -> "Source":
        """A file on disk, which lies at `inner` in the folder that is being read."""
        # A broken link in a folder matters only if it is opened.
        allowance = _Allowance(name, (path.stat() if path.exists() else path.lstat()).st_size)
        return cls(name, inner or PurePath(path.name), partial(path.open, "rb"), allowance)

    @contextmanager
    def binary(self, by_line: bool = False) -> Iterator[io.BufferedReader]:
        """The unpacked bytes."""
        with _naming_damage(self.name), self._opener() as packed:
            stream = self._unpack(packed) if self._unpack else packed
            allowance = self._allowance if self._unpack else None
            yield io.BufferedReader(_Metered(self.name, stream, allowance, by_line), 2**16)

    @contextmanager
    def text(self, by_line: bool = True) -> Iterator[IO[str]]:
        """The text, with every kind of line end as "\\n"."""
        with self.binary(by_line) as stream:
            try:
                yield io.TextIOWrapper(stream, encoding="utf-8-sig")
            except UnicodeDecodeError:
                raise ValueError(
                    f'{self.name} is not UTF-8 text. Save it as UTF-8 ("CSV UTF-8" in Excel).'
                ) from None


def is_collection(path: PathLike) -> bool:
    """Whether `path` is a folder or an archive."""
    return Path(path).is_dir() or Path(path).name.lower().endswith((".zip", *_TAR_ENDINGS))


def sources(path: PathLike) -> Iterator[Source]:
    """The file, or the visible files of a folder (in natural order) or an archive (as stored)."""
    path = Path(path)
    if path.is_dir():
        yield from _folder(path)
    elif not is_collection(path):
        yield Source.of_file(path, str(path))
    else:
        allowance = _Allowance(str(path), path.stat().st_size)
        members = _zip_members if path.suffix.lower() == ".zip" else _tar_members
        with _naming_damage(str(path)):
            for name, opener in members(path, allowance):
                if _visible(inner := PurePath(name)):
                    yield Source(f"{path}/{inner}", inner, opener, allowance)


def _folder(root: Path) -> Iterator[Source]:
    def refuse(error: OSError) -> None:
        raise error

    for folder, folders, files in os.walk(root, onerror=refuse):
        folders[:] = sorted((name for name in folders if _visible(PurePath(name))), key=_natural)
        inside = PurePath(folder).relative_to(root)
        for name in sorted(files, key=_natural):
            if _visible(inner := inside / name):
                yield Source.of_file(root / inner, str(root / inner), inner)


def _zip_members(path: Path, allowance: _Allowance) -> Iterator[tuple[str, Callable[[], Any]]]:
    with zipfile.ZipFile(path) as archive:
        members = [member for member in archive.infolist() if not member.is_dir()]
        allowance.spend(sum(member.file_size for member in members))
        if any(member.flag_bits & 1 for member in members):
            raise ValueError(f"{path} needs a password. Unpack it first.")
        for member in members:
            yield member.filename, partial(archive.open, member)


def _tar_members(path: Path, allowance: _Allowance) -> Iterator[tuple[str, Callable[[], Any]]]:
    with tarfile.open(path) as archive:
        for member in archive:
            allowance.spend(member.size + tarfile.BLOCKSIZE)
            if member.isfile() or member.islnk():
                yield member.name, partial(archive.extractfile, member)


def _visible(path: PurePath) -> bool:
    parts = (part for part in path.parts if part not in _NOT_HIDDEN)
    return not any(part.startswith((".", "__MACOSX")) for part in parts)


def _natural(name: str) -> list[Any]:
    """A sort key that puts mol2 before mol10."""
    parts = re.split(r"([0-9]+)", name)
    return [int(part) if index % 2 else part for index, part in enumerate(parts)]


@contextmanager
def _naming_damage(name: str) -> Iterator[None]:
    try:
        yield
    except (*_DAMAGE, OSError, NotImplementedError) as error:
        # gzip and bz2 report damage as an OSError with no error number.
        if isinstance(error, OSError) and error.errno is not None:
            raise
        reason = str(error).partition("\n")[0].rstrip(":")
        raise ValueError(
            f"{name} cannot be unpacked ({reason}). It may be damaged or cut short; copy it again."
        ) from None
