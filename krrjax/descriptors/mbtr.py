"""The many-body tensor representation (Huo and Rupp 2022), laid out as in DScribe."""

from collections.abc import Iterator, Mapping, Sequence
from copy import copy
from typing import Any, Self

import numpy as np
from sklearn.utils.validation import check_is_fitted

from krrjax.descriptors.base import Columns, Descriptor, Group
from krrjax.descriptors.broadening import Grid
from krrjax.descriptors.layout import (
    Computed,
    Layout,
    block_elements,
    row_jobs,
    slabs_of,
)
from krrjax.descriptors.spread import spreads
from krrjax.descriptors.terms import Term, block_count
from krrjax.engine import memory
from krrjax.engine.arrays import check_positive
from krrjax.engine.features import SLAB, Features, SlabWriter, Stack, slab_count
from krrjax.engine.runtime import float64, in_parallel, job_workers
from krrjax.molecules.checks import raise_first, valid_molecules
from krrjax.molecules.container import Molecules
from krrjax.molecules.elements import SYMBOLS
from krrjax.support.progress import progress

MAX_GRID_POINTS = 10_000
_SCALINGS = ("spread", "unit", "none")
# A term's spread is one number, which this many molecules fix to about 1%.
_SPREAD_MOLECULES = 2000

GridSetting = tuple[float, float, int]


class MBTR(Descriptor):
    """Broadened distributions of elements, inverse distances and angles, by element block.

    The defaults were chosen on validation data; `MBTR.paper()` has the paper's settings.

    Args:
        terms: Any of 1 (atomic numbers), 2 (inverse distances) and 3 (cosines of angles).
        rho1: The broadening of atomic numbers.
        rho2: The broadening of inverse distances, in 1/Å.
        rho3: The broadening of cosines.
        grid1: (first, last, points). Default: 200 points from the least to the greatest Z.
        grid2: (first, last, points), in 1/Å.
        grid3: (first, last, points).
        decay2: s in a pair's weight exp(−s·r), in 1/Å.
        decay3: s in a triple's weight exp(−s·perimeter), in 1/Å.
        threshold: Pairs and triples of a lower weight are dropped.
        power: Each feature is raised to this power before scaling.
        scaling: "spread" divides each term by its root-mean-square distance from the training
            mean, "unit" gives each term of each molecule unit length, and "none" does neither.
        species: Symbols or atomic numbers to make blocks for. Default: those in training.
        weights: Factors applied after scaling, for blocks such as "C-O" and "H-C-O" (the centre
            in the middle, the lighter end first), and under "k1", "k2" or "k3" for a term's other
            blocks. Default: 1.
    """

    def __init__(
        self,
        terms: Sequence[int] = (2, 3),
        *,
        rho1: float = 0.1,
        rho2: float = 0.01,
        rho3: float = 0.06,
        grid1: GridSetting | None = None,
        grid2: GridSetting = (0.0, 1.2, 100),
        grid3: GridSetting = (-1.1, 1.1, 50),
        decay2: float = 0.9,
        decay3: float = 0.7,
        threshold: float = 1e-3,
        power: float = 0.6,
        scaling: str = "spread",
        species: Sequence[int | str] | None = None,
        weights: Mapping[str, float] | None = None,
    ) -> None:
        self.terms = terms
        self.rho1 = rho1
        self.rho2 = rho2
        self.rho3 = rho3
        self.grid1 = grid1
        self.grid2 = grid2
        self.grid3 = grid3
        self.decay2 = decay2
        self.decay3 = decay3
        self.threshold = threshold
        self.power = power
        self.scaling = scaling
        self.species = species
        self.weights = weights

    @classmethod
    def paper(cls, terms: Sequence[int] = (2, 3), **settings: Any) -> Self:
        """The settings of Stuke et al. (2019): 200 points a term, each scaled to unit length."""
        paper: dict[str, Any] = {
            "rho2": 0.02,
            "rho3": 0.09,
            "grid2": (0.0, 1.0, 200),
            "grid3": (-1.0, 1.0, 200),
            "decay2": 0.5,
            "decay3": 0.5,
            "threshold": 1e-3,
            "power": 1.0,
            "scaling": "unit",
        }
        return cls(terms, **(paper | settings))

    def fit_checked(self, data: Molecules) -> Self:
        self.fit_species(data, self.species)
        terms = self.checked_terms()
        if self.weights is not None:
            self._check_weights()
        self.scales_ = self._scales(data, terms)
        return self

    def retuned(self, data: Molecules, widths: Mapping[str, float]) -> Self:
        changed = np.array([widths.get(name, rho) != rho for name, rho in self.widths().items()])
        if not changed.any():
            return self
        other = copy(self).set_params(**widths)
        other.scales_, terms = self.scales_.copy(), other.checked_terms()
        other.scales_[changed] = other._scales(data, [terms[at] for at in np.flatnonzero(changed)])
        return other

    def transform(self, X: Any) -> np.ndarray:
        """The terms in rising order, each with all its blocks: shape (n, Σ blocks · points)."""
        check_is_fitted(self)
        molecules = valid_molecules(X)
        raise_first(molecules, self.faults(molecules))
        terms, layout = self._scaled_terms(), self._layout(molecules)
        lengths = [block_count(term.order, len(self.species_)) * term.grid.points for term in terms]
        job = f"A dense MBTR array of {len(molecules):,} × {sum(lengths):,}"
        remedy = "Pass descriptor=MBTR() to the model, which stores only the occupied blocks."
        memory.require(8 * len(molecules) * sum(lengths), job, remedy, on_host=True)
        dense = np.zeros((len(molecules), sum(lengths)))
        sections = np.split(dense, np.cumsum(lengths)[:-1], axis=1)

        def fill(rows: np.ndarray) -> int:
            for found in layout.computed(rows, terms):
                for term, section, one in zip(terms, sections, found, strict=True):
                    members, blocks, values = self._downloaded(term, one)
                    section.reshape(len(dense), -1, term.grid.points)[rows[members], blocks] = (
                        values
                    )
            return len(rows)

        with progress("MBTR", len(molecules)) as advance:
            for done in in_parallel(fill, row_jobs(len(molecules)), job_workers()):
                advance(done)
        return dense

    def parts(self, data: Molecules, p: int) -> dict[str, Features]:
        layout = self._layout(data)
        return {f"rho{term.order}": self._features(layout, [term]) for term in self._scaled_terms()}

    def features(self, data: Molecules, p: int) -> Features:
        return self._features(self._layout(data), self._scaled_terms())

    def widths(self) -> dict[str, float]:
        return {f"rho{order}": getattr(self, f"rho{order}") for order in self._orders()}

    @float64()
    def weight_groups(self, molecules: Molecules, most_blocks: int = 30) -> dict[str, Group]:
        """Features by key of `weights`: the largest blocks alone, and each term's others."""
        blocks, layout = [], self._layout(molecules)
        for term in self._scaled_terms():
            names, rows = self._block_names(term), np.arange(len(molecules))
            parts = [self._downloaded(term, one) for (one,) in layout.computed(rows, [term])]
            rows, numbers, values = map(np.concatenate, zip(*parts, strict=True))
            for block in np.unique(numbers).tolist():
                columns = Columns(rows[numbers == block], values[numbers == block])
                blocks.append((names[block], f"k{term.order}", columns))
        blocks.sort(key=lambda block: -block[2].variance(len(molecules)))
        groups: dict[str, Group] = {}
        for rank, (name, term_name, columns) in enumerate(blocks):
            groups.setdefault(name if rank < most_blocks else term_name, []).append(columns)
        return groups

    def checked_terms(self) -> list[Term]:
        """The settings of each term, or an error that names the wrong one."""
        if self.scaling not in _SCALINGS:
            raise ValueError(f"scaling must be one of {_SCALINGS}, not {self.scaling!r}.")
        check_positive("power", self.power)
        if check_positive("threshold", self.threshold, or_zero=True) >= 1:
            raise ValueError(f"threshold must be under 1, not {self.threshold}.")
        decays = {
            1: 0.0,
            2: check_positive("decay2", self.decay2, or_zero=True),
            3: check_positive("decay3", self.decay3, or_zero=True),
        }
        rest = self.threshold, self.power
        return [
            Term(order, self._grid(order), check_positive(name, rho), decays[order], *rest)
            for order, (name, rho) in zip(self._orders(), self.widths().items(), strict=True)
        ]

    def _orders(self) -> list[int]:
        orders = np.ravel(self.terms).tolist()
        if not orders or not set(orders) <= {1, 2, 3}:
            raise ValueError(f"terms must be some of 1, 2 and 3, not {self.terms!r}.")
        return sorted({int(order) for order in orders})

    def _grid(self, order: int) -> Grid:
        setting = getattr(self, f"grid{order}")
        if order == 1 and setting is None:
            least, greatest = self.species_[[0, -1]].tolist()
            setting = (least, max(greatest, least + 1), 200)
        if not (
            np.shape(setting) == (3,)
            and -np.inf < setting[0] < setting[1] < np.inf
            and isinstance(setting[2], int | np.integer)
            and 2 <= setting[2] <= MAX_GRID_POINTS
        ):
            raise ValueError(
                f"grid{order} must be (first, last, points) with first < last and 2 to "
                f"{MAX_GRID_POINTS:,} points, not {setting!r}."
            )
        return Grid(float(setting[0]), float(setting[1]), int(setting[2]))

    def _block_names(self, term: Term) -> list[str]:
        members = self.species_[block_elements(term.order, len(self.species_))]
        members = members[:, [1, 0, 2]] if term.order == 3 else members
        return ["-".join(SYMBOLS[number] for number in row) for row in members.tolist()]

    def _weight_keys(self) -> set[str]:
        terms = self.checked_terms()
        return {name for term in terms for name in [f"k{term.order}", *self._block_names(term)]}

    def _check_weights(self) -> None:
        if not isinstance(self.weights, Mapping):
            raise ValueError(f"weights must be a dict such as {{'k3': 0.5}}, not {self.weights!r}.")
        known = self._weight_keys()
        for name, weight in self.weights.items():
            if name not in known:
                raise ValueError(
                    f"weights has the key {name!r}, which is no term or block of this descriptor. "
                    "Keys look like 'k2', 'C-O' and 'H-C-O', with the lighter end first."
                )
            check_positive(f"The weight of {name}", weight, or_zero=True)

    def _layout(self, molecules: Molecules) -> Layout:
        return Layout(molecules, self.species_)

    def _scaled_terms(self) -> list[Term]:
        terms = zip(self.checked_terms(), self.scales_, strict=True)
        return [term._replace(scale=None if self.scaling == "unit" else it) for term, it in terms]

    def _factors(self, term: Term) -> np.ndarray:
        """Each block's weight."""
        if not self.weights:
            return np.ones(block_count(term.order, len(self.species_)))
        others = self.weights.get(f"k{term.order}", 1.0)
        return np.array([self.weights.get(name, others) for name in self._block_names(term)], float)

    def _downloaded(self, term: Term, found: Computed) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The molecule, number and weighted values (points,) of each occupied block."""
        members, blocks = np.nonzero(found.slots >= 0)
        values = np.asarray(found.values).reshape(-1, slab_count(term.grid.points) * SLAB)
        values = values.take(found.slots[members, blocks], axis=0)[:, : term.grid.points]
        if self.weights:
            values *= self._factors(term)[blocks, None]
        return found.members[members], blocks, values

    def _features(self, layout: Layout, terms: list[Term]) -> Features:
        occupied = [layout.occupied(term.order) for term in terms]
        lengths = [slab_count(term.grid.points) for term in terms]
        factors = [self._factors(term) for term in terms]

        def stacks(rows: np.ndarray, size: int) -> Iterator[Stack]:
            present = [np.flatnonzero(one[rows].any(axis=0)) for one in occupied]
            writers = [
                SlabWriter(slabs_of(blocks, n) * len(terms) + k, size, factors[k][blocks].repeat(n))
                for k, (blocks, n) in enumerate(zip(present, lengths, strict=True))
            ]
            for found in layout.computed(rows, terms):
                for writer, one, blocks, n in zip(writers, found, present, lengths, strict=True):
                    table = slabs_of(one.slots[:, blocks], n)
                    writer.write(one.values, table, one.members, one.room)
            # Each stack is let go as soon as the tile has taken its values.
            return (writer.stacks.pop() for writer in writers for _ in range(len(writer.stacks)))

        counts = [one.shape[1] for one in occupied]
        return Features(np.hstack(occupied), np.repeat(lengths, counts), stacks)

    @float64()
    def _scales(self, molecules: Molecules, terms: list[Term]) -> np.ndarray:
        if self.scaling != "spread":
            return np.ones(len(terms))
        probe = molecules[:: -(-len(molecules) // _SPREAD_MOLECULES)]
        return 1 / spreads(self._layout(probe), terms)
