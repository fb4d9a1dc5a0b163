"""What both commands owe the shell: one-line errors, exit codes and early output checks."""

import os
import signal
import sys
from collections.abc import Callable, Iterable
from pathlib import Path


def run(app: Callable[[], object]) -> None:
    """Run a command, and turn the failures that a user can fix into one line on stderr."""
    # Leave through the `finally` blocks that remove half-written files.
    signal.signal(signal.SIGTERM, lambda number, frame: sys.exit(128 + number))
    try:
        app()
    except OSError as error:
        where = f"{error.filename}: " if error.filename else ""
        sys.exit(f"error: {where}{error.strerror or error}")
    except (ValueError, MemoryError, ImportError) as error:
        sys.exit("error: " + " ".join(str(error).split()))


def check_output(path: Path, inputs: Iterable[Path] = ()) -> None:
    """Refuse an output path that cannot be written or is an input, before any long work."""
    folder = path.resolve().parent
    if path.is_dir():
        raise ValueError(f"{path} is a folder. Give the name of a file to write.")
    if path.exists() and not path.is_file():
        return
    if not folder.is_dir():
        raise ValueError(f"Cannot write {path}: the folder {folder} does not exist.")
    if not os.access(folder, os.W_OK) or (path.exists() and not os.access(path, os.W_OK)):
        raise ValueError(f"Cannot write {path}: permission denied.")
    if path.exists() and any(source.exists() and path.samefile(source) for source in inputs):
        raise ValueError(f"{path} is also an input. Write the output to another file.")
