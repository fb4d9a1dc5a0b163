"""What both commands owe the shell: one-line errors, exit codes, output checks, options."""

import atexit
import gc
import io
import os
import sys
import warnings
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Annotated, Any

import typer

from krrjax.support.caches import enable_cache
from krrjax.support.interrupts import ending_on_signals

PLOT_SUFFIXES = (".png", ".svg", ".pdf", ".eps", ".jpg", ".jpeg", ".tif", ".tiff")

SmilesColumn = Annotated[
    str | None,
    typer.Option(metavar="COLUMN", help="The column of SMILES, where several could be meant."),
]
NameColumn = Annotated[
    str | None,
    typer.Option(metavar="COLUMN", help="The column of the molecules' names."),
]

# Releases of typer keep this class in different places, and export only a subclass.
_UsageError: Any = typer.BadParameter.__base__


def run(app: Callable[..., Any]) -> None:
    """Run a command, and turn the failures that a user can fix into one line on stderr."""
    warnings.formatwarning = _warning_line
    # Imports make many objects that live to the end. Searching them for garbage, again and
    # again and once more on exit, would slow every short command.
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            # The same bytes as in an output file, whatever the locale.
            stream.reconfigure(encoding="utf-8", errors="backslashreplace")
    try:
        with ending_on_signals():
            enable_cache()
            code = app(args=sys.argv[1:] or ["--help"], standalone_mode=False)
            sys.stdout.flush()
    except _UsageError as error:
        hint = f" See {error.ctx.command_path} --help." if error.ctx else ""
        note(f"error: {_one_line(error.format_message())}{hint}")
        sys.exit(2)
    except OSError as error:
        _drop_unwritable_output()
        where = f"{error.filename}: " if error.filename else ""
        sys.exit(f"error: {where}{error.strerror or error}")
    except (ValueError, MemoryError, ImportError) as error:
        sys.exit(f"error: {_one_line(str(error)) or type(error).__name__}")
    sys.exit(code or 0)


def note(text: str) -> None:
    """Tell the user something that is not a result."""
    print(text, file=sys.stderr)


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


def check_outputs(paths: Sequence[Path], inputs: Sequence[Path]) -> None:
    """`check_output` for each, and none may replace another."""
    for index, path in enumerate(paths):
        check_output(path, inputs)
        is_device = path.exists() and not path.is_file()
        if not is_device and path.resolve() in [other.resolve() for other in paths[:index]]:
            raise ValueError(f"{path} is named for two outputs. Give each its own file.")


def check_plot_format(path: Path) -> None:
    if path.suffix and path.suffix.lower() not in PLOT_SUFFIXES:
        raise ValueError(f"Cannot draw {path}. End its name in one of {', '.join(PLOT_SUFFIXES)}.")


def _warning_line(message: Warning | str, *origin: Any, **more: Any) -> str:
    return f"warning: {_one_line(str(message))}\n"


def _one_line(text: str) -> str:
    return " ".join(text.split())


def _drop_unwritable_output() -> None:
    """Otherwise Python tries again as it exits, and reports a full disk a second time."""
    try:
        sys.stdout.flush()
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
