"""The tables and images of the reproduction, from saved results alone."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from PIL import Image

from benchmarks.harness import markdown
from benchmarks.paper.protocol import MODELS, Reproduction
from krrjax.studies.curve_plots import curve_plot, draw_curves, search_plot
from krrjax.studies.curves import SCORES, Curve
from krrjax.support.figures import COLOURS, panels, save_figure

MISSING = "not measured"
# Table 2 of Stuke et al. (2019) for QM9: MAE, RMSE and R² at 32,000 molecules, on PBE labels.
PAPER_SIZE = 32_000
PAPER = {
    "Coulomb matrix": ("0.151 ± 0.001", "0.207 ± 0.003", "0.845 ± 0.004"),
    "MBTR": ("0.086 ± 0.001", "0.118 ± 0.002", "0.950 ± 0.002"),
}


def report(run: Reproduction, images: Path) -> str:
    """Draw the manual's images into `images`, and give the tables as Markdown."""
    protocol = run.protocol
    qm9 = run.curves(run.qm9, list(MODELS))
    oe62 = run.curves(run.oe62, list(MODELS)) if run.oe62 else {}
    appendix = run.appendix()
    job = run.screening()
    screened = job[-1] if job else run.folder / "screening"
    if _has_points(qm9):
        save_figure(_qm9_plot(qm9), run.folder / "qm9-curves.png")
        searches = {
            f"{name}, {curve.sizes[-1]:,} molecules": search
            for name, curve in qm9.items()
            if curve.sizes and (search := next(iter(curve.points[curve.sizes[-1]].values())).search)
        }
        save_figure(search_plot(searches), run.folder / "search.png")
    others = {"OE62 subset, G₀W₀ HOMO": oe62, "QM9: kernels and MBTR terms": appendix}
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
        "Table 2": _table_2(qm9, max(protocol.qm9.repeats)),
        "QM9: MAE in eV (repeats)": _by_size(qm9, list(protocol.qm9.repeats)),
        "OE62 subset: MAE in eV (repeats)": _by_size(oe62, list(protocol.oe62.repeats)),
        "Appendix B: MAE in eV (repeats)": _by_size(appendix, list(protocol.appendix_sizes)),
        "Settings at the largest size": _settings({"QM9": qm9, "OE62 subset": oe62}),
        "Screening": _saved_text(screened.with_suffix(".md")),
        "The sets": _saved_text(run.folder / "sets.md"),
    }
    return "\n\n".join(f"## {title}\n\n{text}" for title, text in sections.items())


def _table_2(curves: Mapping[str, Curve], size: int) -> str:
    rows = [[f"Paper: {name}", f"{PAPER_SIZE:,}", "10", *cells] for name, cells in PAPER.items()]
    for name, curve in curves.items():
        found = curve.points.get(size, {})
        cells = [str(curve.score(size, score)) if found else MISSING for score in SCORES]
        rows.append([f"Ours: {name}", f"{size:,}", str(len(found)), *cells])
    return markdown(["Model", "Training", "Repeats", "MAE (eV)", "RMSE (eV)", "R²"], rows)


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
    figure = curve_plot(curves, "eV", ("mae", "r2"))
    for panel, column in zip(figure.axes, (0, 2), strict=True):
        values = [float(cells[column].split()[0]) for cells in PAPER.values()]
        panel.scatter([PAPER_SIZE] * 2, values, 260, COLOURS[:2], marker="*", alpha=0.5, ec="k")
    figure.suptitle("QM9 HOMO, B3LYP. Stars: the paper's figures, on narrower PBE labels", size=11)
    return figure


def _side_by_side(sets: Mapping[str, Mapping[str, Curve]]) -> Figure:
    figure, axes = panels(len(sets))
    figure.set_size_inches(4.6 * len(sets), 5.4)
    for panel, (title, curves) in zip(axes, sets.items(), strict=True):
        draw_curves(panel, curves, "mae", "eV")
        panel.set_title(title)
        panel.legend(loc="upper center", bbox_to_anchor=(0.5, -0.16), frameon=False, fontsize=9)
    return figure


def _has_points(curves: Mapping[str, Curve]) -> bool:
    return any(curve.sizes for curve in curves.values())


def _saved_text(path: Path) -> str:
    return path.read_text(encoding="utf-8") if path.exists() else MISSING
