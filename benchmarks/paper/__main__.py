"""Repeat the study of Stuke et al. (2019), in parts that resume from saved points.

`python -m benchmarks paper` runs every part. `report` fits nothing: it prints Markdown
tables and draws the images from what the other parts saved.
"""

import argparse
from dataclasses import replace
from pathlib import Path

import numpy as np

from benchmarks.harness import OUTPUT, markdown
from benchmarks.paper.protocol import MODELS, PROTOCOLS, Reproduction, untuned
from benchmarks.paper.report import report
from benchmarks.paper.sets import TITLES
from krrjax.engine.kernel_matrix import distance_matrix
from krrjax.molecules.container import Molecules
from krrjax.studies.descriptor_plots import coulomb_plot, mbtr_plot
from krrjax.studies.diversity import compare
from krrjax.studies.diversity_plots import composition_plot, distance_plot
from krrjax.studies.screening import histogram_plot, screen
from krrjax.support.figures import save_figure
from krrjax.support.files import replacing

PARTS = (*TITLES, "appendix", "screening", "explore", "report")
_SHORTLIST = 100


def explore(run: Reproduction) -> None:
    """Table 1 and Figures 2 to 7."""
    titles = {"qm9": "QM9", "oe62": TITLES["oe62"], "aa": "Amino acids"}
    sets = {title: run.study(name).molecules for name, title in titles.items() if name in run.sets}
    comparison = compare(sets, "homo", sample=run.protocol.explored)
    # The paper draws a nitropyridine of 15 atoms; this is the first molecule as varied.
    molecule = next(one for one in sets["QM9"] if one.sizes[0] == 15 and len(set(one.numbers)) > 3)
    figures = {
        "composition": composition_plot(comparison, "HOMO"),
        "distances": distance_plot(comparison),
        "coulomb": coulomb_plot(molecule),
        "mbtr": mbtr_plot(molecule),
    }
    for name, figure in figures.items():
        save_figure(figure, run.folder / f"{name}.png")
    header, *rows = comparison.table()
    (run.folder / "sets.md").write_text(markdown(header, rows), encoding="utf-8")
    if "aa" in run.sets:
        (run.folder / "clusters.md").write_text(clusters(sets["Amino acids"]), encoding="utf-8")


def clusters(molecules: Molecules) -> str:
    """Whether distances between amino acids follow the cation, or the amino acid itself."""
    systems = molecules.properties["system"].tolist()
    # A system is named by its amino acid in three letters, then its cation.
    kinds = [np.array([it[3:] for it in systems]), np.array([it[:3] for it in systems])]
    others, rows = np.array(systems)[:, None] != np.array(systems), []
    for key in ("coulomb", "paper", "mbtr"):
        features = untuned(key).descriptor.fit(molecules).features(molecules, 2)
        nearest = np.where(others, distance_matrix(features, 2), np.inf).argmin(axis=1)
        rows.append([MODELS[key], *(f"{np.mean(it[nearest] == it):.0%}" for it in kinds)])
    chance = (f"{(it[:, None] == it)[others].mean():.0%}" for it in kinds)
    header = ["Nearest molecule of another system", "Same cation", "Same amino acid"]
    return markdown(header, [*rows, ["By chance", *chance]])


def screen_isomers(run: Reproduction) -> None:
    """Figure 12, with the errors that the paper's unlabelled molecules could not give."""
    job = run.screening()
    assert job is not None
    model, training, isomers, saved = job
    if saved.with_suffix(".md").exists():
        return
    qm9 = run.study("qm9")
    found = screen(qm9.fit(model, training), qm9.molecules[isomers], window=(-np.inf, np.inf))
    listed = found.shortlist
    predicted, reference = listed.values[:, 0], qm9.y[isomers][listed.rows]
    top = min(_SHORTLIST, len(reference) // 4)
    highest = np.arange(len(predicted))[-top:]
    caught = np.isin(np.argsort(reference)[-top:], highest).sum()
    shortlist = listed.take(highest)
    figure = histogram_plot(replace(found, target="HOMO", window=None, shortlist=shortlist))
    save_figure(figure, saved.with_suffix(".png"))
    rows = [
        ["Training molecules", f"{len(training):,}"],
        ["Screened molecules", f"{len(predicted):,}"],
        ["Predicted HOMO (eV)", f"{predicted.min():.2f} to {predicted.max():.2f}"],
        ["Reference HOMO (eV)", f"{reference.min():.2f} to {reference.max():.2f}"],
        ["MAE (eV)", f"{np.abs(predicted - reference).mean():.3f}"],
        [f"Of the {top} highest, shortlisted", str(caught)],
    ]
    with replacing(saved.with_suffix(".md")) as scratch:
        scratch.write_text(markdown(["", "Ours"], rows), encoding="utf-8")


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(PARTS)}; default: all")
    parser.add_argument("--protocol", choices=PROTOCOLS, default="reduced")
    parser.add_argument("--models", nargs="+", choices=MODELS, default=list(MODELS))
    parser.add_argument("--sizes", nargs="+", type=int, help="only these training sizes")
    parser.add_argument("--repeats", type=int, help="at most this many repeats")
    parser.add_argument("--output", type=Path, default=OUTPUT / "paper")
    parser.add_argument("--images", type=Path, help="the report's images; default: in --output")
    given = parser.parse_args(arguments)
    if unknown := set(given.parts) - set(PARTS):
        parser.error(f"no such part: {', '.join(sorted(unknown))}")
    if given.protocol == "full" and given.sizes:
        parser.error("--sizes cannot pick from the full protocol, where ρ passes from size to size")
    parts, folder = given.parts or PARTS, given.output / given.protocol
    folder.mkdir(parents=True, exist_ok=True)
    run = Reproduction(given.protocol, folder, False, given.sizes, given.repeats)
    for name in (part for part in parts if part in TITLES):
        if name in run.sets:
            run.curves(name, given.models)
        else:
            print(f"{name} is not run: its file is not under KRRJAX_DATA.")
    if "appendix" in parts:
        run.appendix()
    if "screening" in parts:
        screen_isomers(run)
    if "explore" in parts:
        explore(run)
    if "report" in parts:
        saved = Reproduction(given.protocol, folder, saved_only=True)
        print(report(saved, given.images or folder / "images"))


if __name__ == "__main__":
    main()
