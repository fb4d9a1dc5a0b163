"""The model file: a JSON header and plain arrays in one checksummed NumPy archive."""

import io
import json
import tokenize
import zipfile
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np

from krrjax import __version__
from krrjax.support.files import PathLike, replacing

FORMAT_VERSION = 1

Model = TypeVar("Model")

_DAMAGE = (
    zipfile.BadZipFile,
    tokenize.TokenError,
    AttributeError,
    EOFError,
    LookupError,
    OSError,
    RuntimeError,
    SyntaxError,
    TypeError,
    ValueError,
)


class ModelFileError(ValueError):
    """A file is damaged, is no model file, or comes from a newer release."""


class ModelFile(NamedTuple):
    """`kind` names the model's class, `settings` is JSON data and `arrays` hold no objects."""

    kind: str
    settings: dict[str, Any]
    arrays: dict[str, np.ndarray]


def write_model_file(path: PathLike, contents: ModelFile) -> None:
    """Write atomically: an earlier file at `path` survives any failure."""
    header = {
        "format_version": FORMAT_VERSION,
        "written_by": f"krrjax {__version__}",
        "kind": contents.kind,
        "settings": contents.settings,
        "arrays": sorted(contents.arrays),
    }
    text = json.dumps(header, default=_plain)
    # Built in memory, because a zip writer seeks and `path` may be a pipe or a device.
    archive = io.BytesIO()
    np.savez(archive, allow_pickle=False, header=np.array(text.encode()), **contents.arrays)
    with replacing(path) as scratch:
        scratch.write_bytes(archive.getbuffer())


def read_model_file(path: PathLike) -> ModelFile:
    """Read a whole file and verify its checksums. Nothing in it is executed."""
    with Path(path).open("rb") as stream:
        try:
            if zipfile.ZipFile(stream).testzip() is not None:
                raise zipfile.BadZipFile("a checksum does not match")
            stream.seek(0)
            archive = np.load(stream, allow_pickle=False)
            header = json.loads(archive["header"].item())
            if header["format_version"] <= FORMAT_VERSION:
                arrays = {name: archive[name] for name in header["arrays"]}
                return ModelFile(header["kind"], header["settings"], arrays)
        except _DAMAGE as error:
            raise _damaged(path) from error
    raise ModelFileError(
        f"{path} has model format {header['format_version']}, but this release reads up to "
        f"format {FORMAT_VERSION}. Upgrade krrjax to open it."
    )


def load_model(path: PathLike, builders: Mapping[str, Callable[[ModelFile], Model]]) -> Model:
    """Read a file and rebuild its model with the builder for its kind."""
    contents = read_model_file(path)
    if contents.kind not in builders:
        package = "dpo" if contents.kind.startswith("DPO") else "krrjax"
        raise ModelFileError(
            f"{path} holds a {contents.kind} model. Open it with the {package} command or with "
            f"{package}.load."
        )
    try:
        return builders[contents.kind](contents)
    except (AttributeError, LookupError, TypeError, ValueError) as error:
        raise _damaged(path) from error


def _plain(value: Any) -> Any:
    """NumPy values, sets and ranges among the settings, as JSON holds them."""
    return value.tolist() if hasattr(value, "tolist") else list(value)


def _damaged(path: PathLike) -> ModelFileError:
    return ModelFileError(
        f"{path} is damaged or is not a model file. Copy it again from its source, or retrain."
    )
