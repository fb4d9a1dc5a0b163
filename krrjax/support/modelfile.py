"""The model file: a JSON header and plain arrays in one checksummed NumPy archive."""

import io
import json
import math
import tokenize
import zipfile
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np

from krrjax import __version__
from krrjax.support.files import PathLike, replacing

FORMAT_VERSION = 2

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
    version: int = FORMAT_VERSION

    def array(self, name: str, *shape: int | None, kind: str = "f", finite: bool = True) -> Any:
        """A stored array, if it has this shape (None for any length) and NumPy's `kind` of type."""
        array = self.arrays[name]
        fits = all(want in (None, got) for want, got in zip(shape, array.shape, strict=True))
        if not fits or array.dtype.kind != kind or (finite and not np.isfinite(array).all()):
            raise ValueError(f"{name} has the wrong shape, type or values")
        return array

    def members(self) -> list["ModelFile"]:
        """The reverse of `bundled`."""
        models = self.settings["models"]
        files = [ModelFile(one["kind"], one["settings"], {}, self.version) for one in models]
        for key, array in self.arrays.items():
            number, _, name = key.partition(".")
            files[int(number)].arrays[name] = array
        return files


def bundled(kind: str, files: Sequence[ModelFile]) -> ModelFile:
    """The contents of several files as those of one."""
    settings = {"models": [{"kind": file.kind, "settings": file.settings} for file in files]}
    arrays = {f"{k}.{name}": it for k, file in enumerate(files) for name, it in file.arrays.items()}
    return ModelFile(kind, settings, arrays)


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
            _verify(zipfile.ZipFile(stream), stream.seek(0, io.SEEK_END))
            stream.seek(0)
            archive = np.load(stream, allow_pickle=False)
            header = json.loads(archive["header"].item())
            if (version := header["format_version"]) <= FORMAT_VERSION:
                arrays = {name: archive[name] for name in header["arrays"]}
                return ModelFile(header["kind"], header["settings"], arrays, version)
        except _DAMAGE as error:
            raise _damaged(path) from error
    raise ModelFileError(
        f"{path} has model format {version}, but this release reads up to "
        f"format {FORMAT_VERSION}. Upgrade krrjax to open it."
    )


def load_model(path: PathLike, builders: Mapping[str, Callable[[ModelFile], Model]]) -> Model:
    """Read a file with the builder for its kind.

    Any error of a builder counts as damage, so it must only read and check the contents.
    """
    contents = read_model_file(path)
    if contents.kind not in builders:
        package = "dpo" if contents.kind.startswith("DPO") else "krrjax"
        raise ModelFileError(
            f"{path} holds a {contents.kind} model. Open it with the {package} command or with "
            f"{package}.load."
        )
    try:
        return builders[contents.kind](contents)
    except (AttributeError, LookupError, OverflowError, TypeError, ValueError) as error:
        raise _damaged(path) from error


def _verify(archive: zipfile.ZipFile, size: int) -> None:
    """Arrays are stored uncompressed, so none may unpack to more than the file's own size."""
    if sum(member.file_size for member in archive.infolist()) > size or archive.testzip():
        raise zipfile.BadZipFile("a size or a checksum does not match")
    for member in archive.infolist():
        with archive.open(member) as stream:
            np.lib.format.read_magic(stream)
            shape, _, dtype = np.lib.format.read_array_header_1_0(stream)
        if math.prod(shape) * max(dtype.itemsize, 1) > member.file_size:
            raise ValueError("an array is larger than its bytes")


def _plain(value: Any) -> Any:
    """NumPy values, sets and ranges among the settings, as JSON holds them."""
    return value.tolist() if hasattr(value, "tolist") else list(value)


def _damaged(path: PathLike) -> ModelFileError:
    return ModelFileError(
        f"{path} is damaged or is not a model file. Copy it again from its source, or retrain."
    )
