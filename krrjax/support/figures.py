"""The style of plots. Without pyplot, they need no screen and change no global setting."""

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from krrjax.support.files import PathLike, replacing

# Okabe and Ito's palette, which readers with colour blindness can tell apart.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")


def panels(count: int, rows: int = 1) -> tuple[Figure, list[Axes]]:
    """A figure with `rows` rows of `count` panels."""
    figure = Figure(figsize=(4.2 * count, 4.0 * rows), layout="constrained")
    return figure, list(figure.subplots(rows, count, squeeze=False).flat)


def save_figure(figure: Figure, path: PathLike) -> None:
    """Write atomically, in the format that the suffix names."""
    with replacing(path) as scratch:
        figure.savefig(scratch, dpi=130, format=scratch.suffix[1:] or "png")


def with_unit(text: str, unit: str | None) -> str:
    """An axis label. Dollar signs in users' text stay text, and start no formula."""
    return (f"{text} ({unit})" if unit else text).replace("$", r"\$")
