"""Models and data files in a few lines, each a heading and a text."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from krrjax.cli.inputs import batches
from krrjax.cli.options import Reading
from krrjax.cli.results import amount
from krrjax.models import bundle
from krrjax.models.format1 import migrated
from krrjax.molecules.checks import electronic_states
from krrjax.molecules.domain import describe_state
from krrjax.molecules.elements import symbol_list
from krrjax.studies.screening import Tally
from krrjax.support.modelfile import ModelFile, load_model

Line = tuple[str, str]

_GEOMETRIES = {
    "supplied": "supplied; SMILES are refused",
    "embedded": "embedded; SMILES and structures are both embedded afresh",
    "either": "supplied ones as they are, and SMILES embedded",
}
_RECIPES = {1: "MMFF94", 2: "MMFF94s with flat links", 3: "MMFF94s with flat links, then xTB"}


def model_summary(path: Path) -> list[Line]:
    """From the file's records alone: rebuilding a large model would take a while."""
    kinds = ("KernelRidge", "KernelRidgeCV", "OrbitalModel", bundle.KIND, "DPO", "DPOCustom")
    return load_model(path, dict.fromkeys(kinds, lambda file: list(_model_lines(file))))


def _model_lines(file: ModelFile) -> Iterator[Line]:
    if file.kind == bundle.KIND:
        for member in file.members():
            yield from _model_lines(member)
            yield "", ""
        return
    settings = file.settings
    orbital = settings["parameters"]["orbital"] if file.kind == "OrbitalModel" else None
    yield (
        "Model",
        f"{file.kind} of the {', '.join(np.atleast_1d(orbital))}" if orbital else file.kind,
    )
    targets = zip(settings["targets"], settings["units"], settings["held_out_mae"], strict=True)
    for name, unit, error in targets:
        title = f"{name or 'unnamed'} ({unit or 'no unit recorded'})"
        yield "Target", f"{title}, held-out MAE {amount(error, unit)}"
    yield from (
        _dpo_lines(settings) if file.kind.startswith("DPO") else _kernel_lines(migrated(file))
    )


def _dpo_lines(settings: dict[str, Any]) -> Iterator[Line]:
    yield "Trained on", f"{settings['training']['molecules']:,} molecules"
    yield "Descriptor", settings["descriptor"]
    yield "Parameters", _assignments(settings["parameters"])
    yield "Use", "dpo predict --model"


def _kernel_lines(file: ModelFile) -> Iterator[Line]:
    settings = file.settings
    if settings["domain"]:
        sizes, numbers = file.arrays["molecules.sizes"], file.arrays["molecules.numbers"]
        yield "Trained on", f"{len(sizes):,} molecules of {sizes.min()} to {sizes.max()} atoms"
        yield "Elements", symbol_list(np.unique(numbers))
        yield "States", "; ".join(describe_state(*it) for it in settings["domain"]["states"])
        yield "Geometry", _GEOMETRIES[settings["domain"]["geometry"]]
        if settings["domain"]["geometry"] != "supplied":
            yield "Embedding", _RECIPES[settings["domain"]["recipe"]]
        if level := settings["domain"]["level"]:
            yield "Level of theory", level
        if "heads" in settings:
            yield from _orbital_lines(file)
            return
        descriptor = settings["descriptor"]
        arguments = _assignments(descriptor.get("arguments", {}))
        yield "Descriptor", f"{descriptor.get('class', descriptor['package'])}({arguments})"
    else:
        yield "Trained on", f"an array of {len(file.arrays['weights']):,} rows"
    chosen = _assignments({"sigma": settings["kernel"]["sigma"], "lam": settings["lam"]})
    yield "Kernel", f"{settings['kernel']['name']}, {chosen}"
    yield "Intervals", f"calibrated on {len(file.arrays['calibration.scores']):,} held-out rows"


def _orbital_lines(file: ModelFile) -> Iterator[Line]:
    if file.settings["prior"]:
        yield "Prior", f"an orbital model of {len(file.arrays['prior.labels']):,} molecules"
    yield "Intervals", f"calibrated on {len(file.arrays['scores.0']):,} held-out rows"


def _assignments(values: dict[str, Any]) -> str:
    return ", ".join(
        f"{name}={value:.4g}" if isinstance(value, float) else f"{name}={value}"
        for name, value in values.items()
        if value is not None
    )


@dataclass
class _Label:
    """One label over all the batches so far."""

    numbers: int = 0
    texts: int = 0
    least: float = np.inf
    most: float = -np.inf
    unit: str | None = None

    def add(self, column: np.ndarray, unit: str | None) -> None:
        if column.dtype == object:
            self.texts += sum(map(bool, column))
            return
        finite = column[np.isfinite(column)]
        self.numbers += len(finite)
        self.least, self.most = finite.min(initial=self.least), finite.max(initial=self.most)
        self.unit = self.unit or unit

    def describe(self, total: int) -> str:
        missing = total - self.numbers - self.texts
        if missing == total:
            return "no values"
        span = f"{self.least:.5g} to {self.most:.5g} {self.unit or '(no unit stated)'}"
        return ("text" if self.texts else span) + (f", {missing:,} missing" if missing else "")


def data_summary(file: Path, reading: Reading) -> Iterator[Line]:
    """Reads in batches, so a file of any size will do."""
    tally, columns = Tally(), dict[str, _Label]()
    sizes, elements = set[int](), set[int]()
    states = Counter[tuple[int, ...]]()
    unstated, geometry = 0, ""
    for batch, faults in batches(file, reading):
        tally.add(batch, faults)
        usable = batch[batch.sizes > 0]
        sizes.update(usable.sizes.tolist())
        elements.update(np.unique(usable.numbers).tolist())
        states.update(map(tuple, electronic_states(usable).tolist()))
        unstated += int(np.isnan(usable.charges).sum())
        geometry = batch.geometry if len(usable) else geometry
        for name, column in batch.properties.items():
            columns.setdefault(name, _Label()).add(column, batch.units.get(name))
    yield "Molecules", f"{tally.total:,}"
    if tally.refused:
        yield "Unusable", f"{tally.refused:,}. The first is {tally.first_reason}."
    if sizes:
        yield "Atoms", f"{min(sizes)} to {max(sizes)}"
        yield "Elements", symbol_list(sorted(elements))
        for state, count in sorted(states.items()):
            yield "State", f"{describe_state(*state)}: {count:,} molecules"
        if unstated:
            yield "Charge", f"not stated for {unstated:,} molecules, which count as neutral"
        yield "Geometry", geometry
    for name, label in columns.items():
        yield "Label", f"{name}: {label.describe(tally.total)}"
    if not columns:
        yield "Labels", "none; --labels joins a table of them by name"
