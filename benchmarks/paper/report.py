"""The tables and images of the reproduction, from saved results alone."""

import json
from collections.abc import Mapping
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from PIL import Image

from benchmarks.harness import OUTPUT, markdown
from benchmarks.paper.protocol import MODELS, Reproduction
from benchmarks.paper.sets import TITLES
from krrjax.studies.curve_plots import draw_curves, search_plot
from krrjax.studies.curves import SCORES, Curve
from krrjax.support.figures import COLOURS, panels, save_figure

MISSING = "not measured"
# Labels and the MAE in eV of QM9's HOMO. The first two are from Table 2 of Stuke et al. (2019).
PUBLISHED = {
    "Paper: Coulomb matrix (PBE)": (32_000, 0.151),
    "Paper: MBTR (PBE)": (32_000, 0.086),
    "GotenNet, a network with no xTB": (110_000, 0.0134),
}
# `python -m benchmarks orbital` leaves it.
_LARGEST_ORBITAL_FIT = OUTPUT / "orbital" / "qm9-homo-110-000.json"


def report(run: Reproduction, images: Path) -> str:
    """Draw the manual's images into `images`, and give the tables as Markdown."""
    protocol = run.protocol
    found = {name: run.curves(name, list(MODELS)) for name in run.sets}
    qm9, appendix = found["qm9"], run.appendix()
    job = run.screening()
    screened = job[-1] if job else run.folder / "screening"
    if _has_points(qm9):
        save_figure(_qm9_plot(qm9), run.folder / "qm9-curves.png")
        searches = {
            f"{name}, {curve.sizes[-1]:,} molecules": search
            for name, curve in qm9.items()
            if curve.sizes and (search := next(iter(curve.points[curve.sizes[-1]].values())).search)
        }
        if searches:
            save_figure(search_plot(searches), run.folder / "search.png")
    others = {TITLES[name]: curves for name, curves in found.items() if name != "qm9"}
    if drawn := {title: curves for title, curves in others.items() if _has_points(curves)}:
        save_figure(_side_by_side(drawn), run.folder / "other-curves.png")
    sources = {
        "qm9-curves": run.folder / "qm9-curves.png" if _has_points(qm9) else None,
        "other-curves": run.folder / "other-curves.png" if drawn else None,
        "screening": screened.with_suffix(".png"),
        "composition": run.folder / "composition.png",
        "distances": run.folder / "distances.png",
    }
    images.mkdir(parents=True, exist_ok=True)
    for name, source in sources.items():
        if source and source.exists():
            with Image.open(source) as image:
                small = image.convert("RGB").quantize(256, Image.Quantize.FASTOCTREE)
                small.save(images / f"study-{name}.png", optimize=True)
    sections = {
        "Table 2": _table_2(found),
        **{
            f"{TITLES[name]}: MAE in eV (repeats)": _by_size(
                curves, [*protocol.plans[name].repeats]
            )
            for name, curves in found.items()
        },
        "Appendix B: MAE in eV (repeats)": _by_size(appendix, list(protocol.appendix_sizes)),
        "Settings at the largest size": _settings({TITLES[it]: found[it] for it in found}),
        "Screening": _saved_text(screened.with_suffix(".md")),
        "The sets": _saved_text(run.folder / "sets.md"),
        "Distances between amino acids": _saved_text(run.folder / "clusters.md"),
    }
    return "\n\n".join(f"## {title}\n\n{text}" for title, text in sections.items())


def _table_2(sets: Mapping[str, Mapping[str, Curve]]) -> str:
    """Each curve's scores at its largest size."""
    rows = []
    for name, curves in sets.items():
        for model, curve in curves.items():
            if curve.sizes:
                size = curve.sizes[-1]
                scores = (str(curve.score(size, score)) for score in SCORES)
                rows.append(
                    [TITLES[name], model, f"{size:,}", str(len(curve.points[size])), *scores]
                )
    header = ["Set", "Model", "Training", "Repeats", "MAE (eV)", "RMSE (eV)", "R²"]
    return markdown(header, rows) if rows else MISSING


def _by_size(curves: Mapping[str, Curve], sizes: list[int]) -> str:
    def cell(curve: Curve, size: int) -> str:
        found = curve.points.get(size)
        return f"{curve.score(size)} ({len(found)})" if found else MISSING

    rows = [[f"{size:,}", *(cell(curve, size) for curve in curves.values())] for size in sizes]
    slopes = [MISSING if np.isnan(one.slope) else f"{one.slope:.2f}" for one in curves.values()]
    return markdown(["Training", *curves], [*rows, ["Slope", *slopes]]) if curves else MISSING


def _settings(sets: Mapping[str, Mapping[str, Curve]]) -> str:
    rows = []
    for title, curves in sets.items():
        for name, curve in curves.items():
            if curve.sizes:
                point = next(iter(curve.points[curve.sizes[-1]].values()))
                rho = ", ".join(f"{value:.3g}" for value in point.rho.values())
                numbers = (f"{point.sigma:.3g}", f"{point.lam:.2g}", rho, f"{point.mae:.4f}")
                rows.append([title, name, f"{point.size:,}", *numbers, str(point.refused)])
    header = ["Set", "Model", "Training", "σ", "λ", "ρ₂, ρ₃", "MAE (eV)", "Refused"]
    return markdown(header, rows) if rows else MISSING


def _qm9_plot(curves: Mapping[str, Curve]) -> Figure:
    figure, (panel,) = panels(1)
    figure.set_size_inches(8.2, 4.2)
    stars = zip(PUBLISHED.items(), (*COLOURS[:2], "black"), strict=True)
    for (name, point), colour in stars:
        panel.scatter(*point, 150, colour, marker="*", label=name, zorder=1.8)
    if _LARGEST_ORBITAL_FIT.exists():
        (mae,) = json.loads(_LARGEST_ORBITAL_FIT.read_text())["model"]
        label = "Orbital model, another split"
        panel.scatter(110_000, mae, 30, "white", marker="D", ec=COLOURS[3], label=label, zorder=2)
    draw_curves(panel, curves, "mae", "eV")
    ticks = (1000, 4000, 16_000, 32_000, 110_000)
    panel.set_xticks(ticks, [f"{size:,}" for size in ticks])
    panel.set_title("QM9's HOMO, B3LYP")
    figure.legend(loc="outside right center", frameon=False, fontsize=9)
    return figure


def _side_by_side(sets: Mapping[str, Mapping[str, Curve]]) -> Figure:
    figure, axes = panels(2, rows=-(-len(sets) // 2))
    for panel, (title, curves) in zip(axes, sets.items(), strict=False):
        draw_curves(panel, curves, "mae", "eV")
        panel.set_title(title)
    handles = axes[0].get_legend_handles_labels()[0]
    names = [name for name, curve in next(iter(sets.values())).items() if curve.sizes]
    figure.legend(handles, names, loc="outside lower center", ncols=4, frameon=False)
    return figure


def _has_points(curves: Mapping[str, Curve]) -> bool:
    return any(curve.sizes for curve in curves.values())


def _saved_text(path: Path) -> str:
    return path.read_text(encoding="utf-8") if path.exists() else MISSING
