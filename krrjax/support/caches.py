"""What one run keeps for the next on this machine: compiled programs and large models' features."""

import contextlib
import getpass
import os
import platform
import sys
from collections.abc import Collection
from pathlib import Path

from krrjax.support.files import cache_folder

MOST_BYTES = {"programs": 2**28, "features": 2**31}

_folders: dict[str, Path] = {}


def enable_cache() -> None:
    """Keep compiled programs, and the features of large models, for later runs.

    Call it before the first fit or prediction. It sets JAX's compilation cache for the whole
    process, unless that has a folder already. If the cache folder cannot be used, nothing is kept.
    """
    _folders.clear()
    with contextlib.suppress(OSError, KeyError, RuntimeError):
        for kind in MOST_BYTES:
            _folders[kind] = _private(cache_folder() / f"{kind}-{getpass.getuser()}")
    if "programs" not in _folders:
        return
    make_room("programs", 0)
    # A home folder may be shared among machines with different processors.
    settings = {
        "jax_compilation_cache_dir": str(_folders["programs"] / platform.node()),
        "jax_persistent_cache_min_compile_time_secs": 0,
    }
    if jax := sys.modules.get("jax"):
        if not jax.config.jax_compilation_cache_dir:
            for name, value in settings.items():
                jax.config.update(name, value)
    elif "JAX_COMPILATION_CACHE_DIR" not in os.environ:
        # Commands that need no JAX should not wait for its import.
        os.environ.update({name.upper(): str(value) for name, value in settings.items()})


def kept_folder(kind: str) -> Path | None:
    """The folder for a key of `MOST_BYTES`, if the cache is on."""
    return _folders.get(kind)


def make_room(kind: str, needed: int, spared: Collection[Path] = ()) -> bool:
    """Delete the files that were used longest ago, if that brings `needed` bytes more in bounds."""
    # Another run may be deleting too.
    with contextlib.suppress(OSError):
        files = {it: it.stat() for it in _folders[kind].rglob("*") if it.is_file()}
        needed += sum(files.pop(it).st_size for it in spared if it in files)
        if needed > MOST_BYTES[kind]:
            return False
        for path in sorted(files, key=lambda it: -max(files[it].st_atime, files[it].st_mtime)):
            needed += files[path].st_size
            # A full disk leaves empty files, which JAX would never replace.
            if needed > MOST_BYTES[kind] or not files[path].st_size:
                path.unlink(missing_ok=True)
        return True
    return False


def _private(folder: Path) -> Path:
    """A compiled program is run as it is found, so nobody else may be able to write there."""
    folder.mkdir(0o700, parents=True, exist_ok=True)
    found = folder.lstat()
    if hasattr(os, "getuid") and (found.st_uid != os.getuid() or found.st_mode & 0o077):
        raise PermissionError(folder)
    return folder
