"""How sets of molecules differ: in size, elements, labels and descriptor distances."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.spatial.distance import squareform
from sklearn.manifold import TSNE

from krrjax.descriptors.base import Descriptor
from krrjax.descriptors.coulomb import CoulombMatrix
from krrjax.descriptors.mbtr import MBTR
from krrjax.engine import memory
from krrjax.engine.kernel_matrix import distance_matrix, distance_matrix_bytes
from krrjax.molecules.checks import valid_molecules
from krrjax.molecules.container import Molecules
from krrjax.molecules.elements import symbol_list
from krrjax.molecules.labels import label_values, property_name
from krrjax.studies.splits import whole_number
from krrjax.support.values import folded

_PERPLEXITY = 30
_LEAST_MOLECULES = 3


@dataclass(frozen=True)
class Profile:
    """One set of n molecules, of which s were sampled.

    Attributes:
        sizes: Atoms in each molecule, shape (n,).
        elements: The share of molecules that have each atomic number.
        labels: Shape (n,), or None for a set without the target.
        sample: The positions of the sampled molecules, shape (s,).
        distances: By descriptor, Euclidean distances of all sampled pairs, shape (s(s − 1)/2,).
        maps: By descriptor, t-SNE coordinates in a plane that all sets share, shape (s, 2).
    """

    sizes: np.ndarray
    elements: dict[int, float]
    labels: np.ndarray | None
    sample: np.ndarray
    distances: dict[str, np.ndarray]
    maps: dict[str, np.ndarray]


@dataclass(frozen=True)
class Comparison:
    """A profile for each set. `unit` is the labels', where every labelled set states it."""

    profiles: dict[str, Profile]
    unit: str | None

    def table(self) -> list[list[str]]:
        """A header, then a row of text for each measure, with a column for each set."""
        columns = [self._column(profile) for profile in self.profiles.values()]
        measures = max(columns, key=len)
        rows = [[name, *(column.get(name, "") for column in columns)] for name in measures]
        return [["", *self.profiles], *rows]

    def _column(self, profile: Profile) -> dict[str, str]:
        sizes = profile.sizes
        cells = {
            "Molecules": f"{len(sizes):,}",
            "Atoms": f"{sizes.min()} to {sizes.max()}",
            "Mean atoms": f"{sizes.mean():.1f}",
            "Elements": symbol_list(profile.elements),
        }
        if (y := profile.labels) is not None:
            unit = f" ({self.unit})" if self.unit else ""
            found = {"mean": y.mean(), "std. dev.": y.std(), "min": y.min(), "max": y.max()}
            cells |= {f"Label {name}{unit}": f"{value:.4g}" for name, value in found.items()}
        for name, distances in profile.distances.items():
            cells[f"Median distance, {name}"] = f"{np.median(distances):.4g}"
        return cells


def compare(
    sets: Mapping[str, Any], target: str | Mapping[str, str] | None = None, *, sample: int = 1000
) -> Comparison:
    """Profile each set, with distances and one t-SNE map for the Coulomb matrix and for MBTR.

    Args:
        sets: `Molecules` or lists of `ase.Atoms`, by name.
        target: The property to compare, which some sets may lack; or its name in each set.
        sample: How many molecules of each set go into distances and maps. The paper took 3,000.
    """
    whole_number("The sample", sample, _LEAST_MOLECULES)
    if not sets:
        raise ValueError("Give at least one set of molecules.")
    checked = {name: _checked(name, molecules) for name, molecules in sets.items()}
    labels, unit = _labels(checked, target)
    rows = {
        name: np.random.default_rng(0).permutation(len(molecules))[:sample]
        for name, molecules in checked.items()
    }
    pooled = Molecules.concatenate([_bare(checked[name][rows[name]]) for name in checked])
    profiles = {
        name: Profile(molecules.sizes, _shares(molecules), labels.get(name), rows[name], {}, {})
        for name, molecules in checked.items()
    }
    for title, descriptor in {"Coulomb matrix": CoulombMatrix(), "MBTR": MBTR()}.items():
        distances = _distances(descriptor, pooled)
        plane, start = _tsne(distances), 0
        for profile in profiles.values():
            own = slice(start, start := start + len(profile.sample))
            profile.distances[title] = squareform(distances[own, own], checks=False)
            profile.maps[title] = plane[own]
    return Comparison(profiles, unit)


def _checked(name: str, data: Any) -> Molecules:
    try:
        molecules = valid_molecules(data)
    except ValueError as error:
        raise ValueError(f"{name}: {error}") from error
    if len(molecules) < _LEAST_MOLECULES:
        raise ValueError(f"{name} has under {_LEAST_MOLECULES} molecules, too few to compare.")
    return molecules


def _labels(
    sets: dict[str, Molecules], target: str | Mapping[str, str] | None
) -> tuple[dict[str, np.ndarray], str | None]:
    wanted = target or {}
    if isinstance(wanted, str):
        have = [name for name in sets if folded(wanted) in map(folded, sets[name].properties)]
        wanted = dict.fromkeys(have or sets, wanted)
    labels, units = {}, {}
    for name, key in wanted.items():
        if name not in sets:
            raise ValueError(f"target names the set {name!r}, but there are only {list(sets)}.")
        try:
            labels[name] = label_values(sets[name], key)
        except ValueError as error:
            raise ValueError(f"{name}: {error}") from error
        units[name] = sets[name].units.get(property_name(sets[name], key))
    if len(set(units.values()) - {None}) > 1:
        stated = ", ".join(f"{name} in {unit}" for name, unit in units.items() if unit)
        raise ValueError(f"The labels come in different units: {stated}. Convert them to one.")
    return labels, None if None in units.values() else next(iter(units.values()), None)


def _bare(molecules: Molecules) -> Molecules:
    """Geometries alone, which join whatever their labels and origin."""
    return Molecules(molecules.numbers, molecules.positions, molecules.sizes)


def _shares(molecules: Molecules) -> dict[int, float]:
    owners = molecules.owners()
    return {
        number: len(np.unique(owners[molecules.numbers == number])) / len(molecules)
        for number in np.unique(molecules.numbers).tolist()
    }


def _distances(descriptor: Descriptor, molecules: Molecules) -> np.ndarray:
    features = descriptor.fit(molecules).features(molecules, 2)
    # Beside the matrix: the one before it, the pairs that are kept, and t-SNE's working copy.
    needed = 32 * len(molecules) ** 2 + distance_matrix_bytes(features)
    job = f"Comparing {len(molecules):,} molecules"
    memory.require(needed, job, "Take a smaller sample.", on_host=True)
    squared = distance_matrix(features, 2)
    return np.sqrt(squared, out=squared)


def _tsne(distances: np.ndarray) -> np.ndarray:
    perplexity = min(_PERPLEXITY, len(distances) / 3)
    tsne = TSNE(perplexity=perplexity, metric="precomputed", init="random", random_state=0)
    return tsne.fit_transform(distances)
