"""The many-body tensor representation (Huo and Rupp 2022), laid out as in DScribe."""

from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np
from sklearn.utils.validation import check_is_fitted

from krrjax.descriptors.base import Descriptor
from krrjax.descriptors.broadening import Grid
from krrjax.descriptors.terms import Blocks, Term, block_elements, occupied_blocks, term_blocks
from krrjax.engine import memory
from krrjax.engine.features import Features, Slabs, in_steps, slab_count, split_into_slabs
from krrjax.engine.gradient import Columns, Group
from krrjax.engine.kernels import check_positive
from krrjax.molecules.checks import raise_first, valid_molecules
from krrjax.molecules.container import Molecules
from krrjax.molecules.elements import SYMBOLS
from krrjax.support.progress import progress

MAX_GRID_POINTS = 10_000
_SCALINGS = ("spread", "unit", "none")
# A term's spread is one number, which this many molecules fix to about 1%.
_SPREAD_MOLECULES = 2000
_MOLECULES_AT_ONCE = 1024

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

    def fit(self, X: Any, y: Any = None) -> Self:
        molecules = valid_molecules(X)
        self.fit_species(molecules, self.species)
        terms = self.checked_terms()
        if self.weights is not None:
            self._check_weights()
        self.scales_ = np.ones(len(terms))
        if self.scaling == "spread":
            probe = molecules[:: -(-len(molecules) // _SPREAD_MOLECULES)]
            self.scales_ /= [_spread(self._powered(probe, term), len(probe)) for term in terms]
        return self

    def transform(self, X: Any) -> np.ndarray:
        """The terms in rising order, each with all its blocks: shape (n, Σ blocks · points)."""
        check_is_fitted(self)
        molecules = valid_molecules(X)
        raise_first(molecules, self.faults(molecules))
        terms = self.checked_terms()
        lengths = [self._block_count(term) * term.grid.points for term in terms]
        job = f"A dense MBTR array of {len(molecules):,} × {sum(lengths):,}"
        remedy = "Pass descriptor=MBTR() to the model, which stores only the occupied blocks."
        memory.require(8 * len(molecules) * sum(lengths), job, remedy, on_host=True)
        dense = np.zeros((len(molecules), sum(lengths)))
        sections = np.split(dense, np.cumsum(lengths)[:-1], axis=1)
        with progress("MBTR", len(molecules) * len(terms)) as advance:
            for term, scale, section in zip(terms, self.scales_, sections, strict=True):
                by_block = section.reshape(len(molecules), -1, term.grid.points)
                for rows in in_steps(np.arange(len(molecules)), 2 * _MOLECULES_AT_ONCE):
                    found = self._blocks(molecules[rows], term, scale)
                    by_block[rows[found.rows], found.blocks] = found.values
                    advance(len(rows))
        return dense

    def parts(self, molecules: Molecules, kernel: str) -> dict[str, Features]:
        return {
            f"rho{term.order}": self._term_features(molecules, term, scale)
            for term, scale in zip(self.checked_terms(), self.scales_, strict=True)
        }

    def widths(self) -> dict[str, float]:
        return {f"rho{order}": getattr(self, f"rho{order}") for order in self._orders()}

    def weight_groups(self, molecules: Molecules, most_blocks: int = 30) -> dict[str, Group]:
        """Features by key of `weights`: the largest blocks alone, and each term's others."""
        blocks = []
        for term, scale in zip(self.checked_terms(), self.scales_, strict=True):
            found, names = self._blocks(molecules, term, scale), self._block_names(term)
            for block in np.unique(found.blocks).tolist():
                members = found.blocks == block
                columns = Columns(found.rows[members], found.values[members])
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
        return [
            Term(order, self._grid(order), check_positive(name, rho), decays[order], self.threshold)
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

    def _block_count(self, term: Term) -> int:
        return len(block_elements(term.order, len(self.species_)))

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

    def _atom_weights(self, molecules: Molecules) -> np.ndarray | None:
        return None

    def _powered(self, molecules: Molecules, term: Term) -> Blocks:
        found = term_blocks(molecules, self.species_, term, self._atom_weights(molecules))
        values = found.values
        if self.power != 1:
            values **= self.power
        return found

    def _blocks(self, molecules: Molecules, term: Term, scale: float) -> Blocks:
        found = self._powered(molecules, term)
        values = found.values
        if self.scaling == "unit":
            lengths = np.sqrt(np.bincount(found.rows, np.einsum("ij,ij->i", values, values)))
            values /= np.where(lengths > 0, lengths, 1)[found.rows, None]
        else:
            values *= scale
        if self.weights:
            others = self.weights.get(f"k{term.order}", 1.0)
            factors = np.array([self.weights.get(name, others) for name in self._block_names(term)])
            values *= factors[found.blocks, None]
        return found

    def _term_features(self, molecules: Molecules, term: Term, scale: float) -> Features:
        per_block = slab_count(term.grid.points)

        def slabs(rows: np.ndarray) -> Slabs:
            found = self._blocks(molecules[rows], term, scale)
            present, which = np.unique(found.blocks, return_inverse=True)
            values = np.zeros((len(present), len(rows), term.grid.points))
            values[which, found.rows] = found.values
            result: Slabs = {}
            for block, columns in zip(present.tolist(), values, strict=True):
                result |= split_into_slabs(columns, block * per_block)
            return result

        occupied = occupied_blocks(molecules, self.species_, term.order)
        return Features(occupied, np.full(occupied.shape[1], per_block), slabs)


def _spread(found: Blocks, count: int) -> float:
    """The root-mean-square distance of `count` molecules from their mean; 1 if they are alike."""
    present, which = np.unique(found.blocks, return_inverse=True)
    totals = np.zeros((len(present), found.values.shape[1]))
    np.add.at(totals, which, found.values)
    mean_square = (found.values**2).sum() / count
    variance = mean_square - ((totals / count) ** 2).sum()
    return float(np.sqrt(variance)) if variance > 1e-12 * mean_square else 1.0
