"""`krrjax info`: what a model or a data file holds, and which device is in use."""

import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

import typer

from krrjax import __version__
from krrjax.cli.options import Charge, Labels, NameColumn, Reading, SmilesColumn, Unit, model_path


def info(
    file: Annotated[
        Path | None,
        typer.Argument(
            metavar="[FILE]",
            parser=model_path,
            help="A model of krrjax or dpo, ready, or molecules.",
        ),
    ] = None,
    labels: Labels = None,
    unit: Unit = None,
    charge: Charge = None,
    smiles_column: SmilesColumn = None,
    name_column: NameColumn = None,
) -> None:
    """Describe a model or a data file, and the device."""
    from krrjax.cli.summaries import data_summary, model_summary

    lines: list[tuple[str, str]] = []
    if file is not None:
        reading = Reading(labels, unit, charge, smiles_column, name_column)
        lines += model_summary(file) if is_model_file(file) else data_summary(file, reading)
    for heading, text in [*lines, *_machine()]:
        print(f"{heading:<12} {text}")


def is_model_file(path: Path) -> bool:
    """By its contents, or by its suffix, so that a damaged model is reported as one."""
    if path.suffix.lower() in (".krr", ".dpo"):
        return True
    if not path.is_file():
        return False
    try:
        with zipfile.ZipFile(path) as archive:
            return "header.npy" in archive.namelist()
    except zipfile.BadZipFile:
        return False


def _machine() -> Iterator[tuple[str, str]]:
    import jax

    from krrjax.cli.device import unused_gpu_reason
    from krrjax.engine.runtime import describe_device, on_cpu

    yield "Versions", f"krrjax {__version__}, JAX {jax.__version__}"
    try:
        device = describe_device()
    except (RuntimeError, AssertionError) as error:
        reason = " ".join(str(error).split()) or "JAX_PLATFORMS names one that is not installed."
        yield "Device", f"none that JAX can start. {reason}"
        return
    yield "Device", device
    if on_cpu():
        reason = unused_gpu_reason() or ""
        yield "GPU", f"present but not used: {reason}" if reason else "no NVIDIA card found"
