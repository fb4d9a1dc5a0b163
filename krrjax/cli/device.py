"""Why JAX is on the CPU of a machine that has an NVIDIA GPU."""

import os
import shutil
from importlib.metadata import entry_points
from pathlib import Path

PCI_DEVICES = Path("/sys/bus/pci/devices")

_NVIDIA_VENDOR = "0x10de"
_DISPLAY_CLASS = "0x03"


def unused_gpu_reason() -> str | None:
    """For a process that runs on the CPU: what to change, or None if there is no sign of a GPU."""
    import jax

    has_driver = shutil.which("nvidia-smi") is not None
    if not has_driver and not _card_is_installed():
        return None
    platforms = os.environ.get("JAX_PLATFORMS", "")
    if platforms.split(",")[0] == "cpu":
        return f"JAX_PLATFORMS={platforms} chooses the CPU. Unset it."
    if os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1"):
        return "CUDA_VISIBLE_DEVICES hides every card. Unset it."
    if not has_driver:
        return "NVIDIA's driver is not installed, or this container was started without the GPU."
    if not any("cuda" in plugin.name for plugin in entry_points(group="jax_plugins")):
        return 'this JAX has no CUDA support. Install the extra cuda: pip install ".[cuda]"'
    try:
        jax.devices("cuda")
    except RuntimeError as error:
        return f"JAX could not start CUDA; check nvidia-smi. {' '.join(str(error).split())}"
    return "JAX sees it, but JAX_PLATFORM_NAME or JAX_DEFAULT_DEVICE chooses the CPU. Unset it."


def _card_is_installed() -> bool:
    return any(
        vendor.read_text().strip() == _NVIDIA_VENDOR
        and vendor.with_name("class").read_text().startswith(_DISPLAY_CLASS)
        for vendor in PCI_DEVICES.glob("*/vendor")
    )
