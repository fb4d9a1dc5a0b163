"""Where cached files live, and how output files are replaced safely."""

import os
import secrets
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

PathLike = str | os.PathLike[str]

READY_MODEL = Path(__file__).parents[1] / "models" / "orbital" / "ready.krr"

_STANDARD_STREAMS = {"/dev/stdout": 1, "/dev/fd/1": 1, "/dev/stderr": 2, "/dev/fd/2": 2}


def cache_folder() -> Path:
    """`KRRJAX_CACHE` if set, else ~/.cache/krrjax. It may not exist yet."""
    home = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    return Path(os.environ.get("KRRJAX_CACHE") or home / "krrjax")


@contextmanager
def replacing(path: PathLike) -> Iterator[Path]:
    """Yield a scratch path that becomes `path` only if the block ends without an error.

    The scratch file keeps the suffix, for writers that pick a format from it.
    """
    if Path(path).exists() and not Path(path).is_file():
        # A pipe or a device such as /dev/null is written to, never replaced.
        yield Path(path)
        return
    if stream := _STANDARD_STREAMS.get(os.fspath(path)):
        # /dev/stdout may be a file that the shell appends to, so add to it through the stream.
        with tempfile.TemporaryDirectory() as folder:
            yield (held := Path(folder, Path(path).name))
            with held.open("rb") as source, os.fdopen(stream, "wb", closefd=False) as sink:
                shutil.copyfileobj(source, sink)
        return
    target = Path(path).resolve()
    scratch = target.with_name(f".{secrets.token_hex(4)}-{target.name}")
    try:
        scratch.touch(exist_ok=False)
        if target.exists():
            scratch.chmod(target.stat().st_mode)
        yield scratch
        with scratch.open("rb+") as written:
            os.fsync(written.fileno())
        scratch.replace(target)
    except OSError as error:
        if error.filename in (None, str(scratch)):
            error.filename = str(path)
        raise
    finally:
        scratch.unlink(missing_ok=True)
