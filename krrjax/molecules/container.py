"""`Molecules`: many molecules in flat arrays, with their labels."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from numbers import Real
from typing import TYPE_CHECKING, Any, Literal, Self

import numpy as np
from numpy.typing import ArrayLike

from krrjax.molecules.states import stated_charge, stated_multiplicity, take_roles

if TYPE_CHECKING:
    from ase import Atoms

Geometry = Literal["supplied", "embedded"]
# Where a file or an `ase.Atoms` keeps `Molecules.recipe`.
RECIPE_KEY = "embedding_recipe"

_ARRAYS = (
    *("numbers", "positions", "sizes", "names", "charges", "multiplicities", "smiles", "remarks"),
)


@dataclass(eq=False, repr=False)
class Molecules:
    """A set of n isolated molecules. Index it with a slice, a mask or an array of positions.

    Attributes:
        numbers: Atomic numbers of all molecules, end to end, shape (atoms,).
        positions: Coordinates in Å, shape (atoms, 3).
        sizes: Atoms in each molecule, shape (n,).
        names: One name for each molecule, "" where it has none.
        properties: Labels by name, each of shape (n,): floats (NaN where missing) or text.
        units: The unit of each property whose unit is known.
        charges: Total charges in e, NaN where none was stated.
        multiplicities: Spin multiplicities 2S + 1, NaN where none was stated.
        smiles: SMILES, "" where unknown.
        geometry: "embedded" if krrjax made the coordinates with a force field.
        recipe: The version of the embedding that made them; 0 for a mixture of versions.
        remarks: Why a molecule has no atoms, or no labels; "" for most.
    """

    numbers: np.ndarray
    positions: np.ndarray
    sizes: np.ndarray
    names: np.ndarray = field(default_factory=lambda: np.empty(0))
    properties: dict[str, np.ndarray] = field(default_factory=dict)
    units: dict[str, str] = field(default_factory=dict)
    charges: np.ndarray = field(default_factory=lambda: np.empty(0))
    multiplicities: np.ndarray = field(default_factory=lambda: np.empty(0))
    smiles: np.ndarray = field(default_factory=lambda: np.empty(0))
    geometry: Geometry = "supplied"
    recipe: int = 1
    remarks: np.ndarray = field(default_factory=lambda: np.empty(0))

    def __post_init__(self) -> None:
        self.numbers = np.asarray(self.numbers, dtype=np.int32)
        self.positions = np.asarray(self.positions, dtype=np.float64)
        self.sizes = np.asarray(self.sizes, dtype=np.int64)
        atoms = int(self.sizes.sum())
        if self.numbers.shape != (atoms,) or self.positions.shape != (atoms, 3):
            raise ValueError(
                f"sizes adds up to {atoms} atoms, but numbers has shape {self.numbers.shape} "
                f"and positions has shape {self.positions.shape}."
            )
        self.offsets = np.concatenate([[0], np.cumsum(self.sizes)])
        self.names = self._column("names", self.names, "", object)
        self.smiles = self._column("smiles", self.smiles, "", object)
        self.remarks = self._column("remarks", self.remarks, "", object)
        self.charges = self._column("charges", self.charges, np.nan, float)
        self.multiplicities = self._column("multiplicities", self.multiplicities, np.nan, float)
        self.properties = {
            name: self._column(f"property {name!r}", values, np.nan, None)
            for name, values in self.properties.items()
        }

    def _column(self, name: str, values: ArrayLike, blank: Any, dtype: type | None) -> np.ndarray:
        column = np.asarray(values, dtype=dtype)
        if column.size == 0:
            return np.full(len(self), blank, dtype=dtype)
        if column.shape != (len(self),):
            raise ValueError(f"{name} has shape {column.shape}, for {len(self)} molecules.")
        return column

    def __len__(self) -> int:
        return len(self.sizes)

    @property
    def shape(self) -> tuple[int]:
        """(n,), which lets scikit-learn split the set like an array."""
        return (len(self),)

    def __repr__(self) -> str:
        return f"<Molecules: {len(self):,} molecules, properties {list(self.properties)}>"

    def __getitem__(self, key: Any) -> Self:
        """A subset. One integer gives a set of one molecule."""
        if isinstance(key, tuple) and key[1:] == (...,):
            key = key[0]
        if isinstance(key, slice):
            rows = np.arange(*key.indices(len(self)))
        else:
            rows = np.atleast_1d(key) if np.size(key) else np.empty(0, int)
        atoms = self.atom_indices(rows)
        return replace(
            self,
            numbers=self.numbers[atoms],
            positions=self.positions[atoms],
            sizes=self.sizes[rows],
            names=self.names[rows],
            properties={name: values[rows] for name, values in self.properties.items()},
            units=dict(self.units),
            charges=self.charges[rows],
            multiplicities=self.multiplicities[rows],
            smiles=self.smiles[rows],
            remarks=self.remarks[rows],
        )

    def __iter__(self) -> Iterator[Self]:
        return (self[index] for index in range(len(self)))

    def bare(self) -> "Molecules":
        """The atoms alone, which can be joined to those of any other set."""
        return Molecules(self.numbers, self.positions, self.sizes)

    def atom_indices(self, rows: np.ndarray) -> np.ndarray:
        """Where the atoms of the molecules at `rows` lie in `numbers` and `positions`."""
        sizes = self.sizes[rows]
        shift = self.offsets[:-1][rows] - (np.cumsum(sizes) - sizes)
        return np.repeat(shift, sizes) + np.arange(sizes.sum())

    def owners(self) -> np.ndarray:
        """The molecule that each atom belongs to, shape (atoms,)."""
        return np.repeat(np.arange(len(self)), self.sizes)

    def by_size(self, pairs_at_once: int = 2**20) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Batches of equally large molecules: rows (b,) and atom indices (b, size)."""
        for size in np.unique(self.sizes):
            same = np.flatnonzero(self.sizes == size)
            step = max(1, pairs_at_once // max(1, size * size))
            for start in range(0, len(same), step):
                rows = same[start : start + step]
                yield rows, self.offsets[rows, None] + np.arange(size)

    def describe(self, index: int, first: int = 1) -> str:
        """How messages name a molecule, counting from `first`: "molecule 3 (water)"."""
        name = self.names[index]
        return f"molecule {index + first}" + (f" ({name})" if name else "")

    @classmethod
    def concatenate(cls, parts: Sequence["Molecules"]) -> Self:
        """Join sets end to end. A property that a part lacks is NaN or "" there."""
        if not parts:
            return cls(np.empty(0), np.empty((0, 3)), np.empty(0))
        if len({part.geometry for part in parts}) > 1:
            raise ValueError("Supplied and embedded geometries cannot be mixed in one set.")
        names = dict.fromkeys(name for part in parts for name in part.properties)
        units: dict[str, str] = {}
        for name in names:
            seen = {part.units.get(name) for part in parts if name in part.properties}
            if len(seen) > 1:
                found = " and ".join(sorted(unit or "no stated unit" for unit in seen))
                raise ValueError(f"Property {name!r} comes in {found}. Convert it to one unit.")
            if unit := seen.pop():
                units[name] = unit
        return cls(
            **{key: np.concatenate([getattr(part, key) for part in parts]) for key in _ARRAYS},
            properties={name: _joined_property(name, parts) for name in names},
            units=units,
            geometry=parts[0].geometry,
            recipe=common_recipe(part.recipe for part in parts),
        )

    @classmethod
    def from_ase(cls, frames: Sequence["Atoms"]) -> Self:
        """Convert `ase.Atoms`. `info` gives labels, `name`, `charge` and `multiplicity`."""
        infos = [_stated_info(atoms) for atoms in frames]
        names = [str(info.pop("name", "")) for info in infos]
        stated = [take_roles(info) for info in infos]
        embedded = [info.pop("geometry", None) == "embedded" for info in infos]
        recipe = common_recipe(info.pop(RECIPE_KEY, 1) for info in infos)
        molecules = cls(
            numbers=np.concatenate([np.empty(0), *(atoms.numbers for atoms in frames)]),
            positions=np.concatenate([np.empty((0, 3)), *(atoms.positions for atoms in frames)]),
            sizes=np.array([len(atoms) for atoms in frames]),
            names=np.array(names, dtype=object),
            properties=_scalar_columns(infos),
            smiles=np.array([roles.get("smiles", "") for roles in stated], dtype=object),
            geometry="embedded" if embedded and all(embedded) else "supplied",
            recipe=recipe,
        )
        if len(periodic := np.flatnonzero([atoms.pbc for atoms in frames]) // 3):
            raise ValueError(
                f"{molecules.describe(periodic[0])} has a periodic cell, and krrjax models "
                "isolated molecules. If it is one whole molecule in a box, set its pbc to False."
            )
        protons = np.bincount(molecules.owners(), molecules.numbers, len(frames)).tolist()
        for index, roles in enumerate(stated):
            try:
                charge = molecules.charges[index] = stated_charge(roles, np.nan, None, False)
                electrons = protons[index] - (charge if charge == charge else 0)
                molecules.multiplicities[index] = stated_multiplicity(roles, electrons) or np.nan
            except ValueError as error:
                raise ValueError(f"{molecules.describe(index)}: {error}.") from None
        return molecules

    def to_ase(self) -> list["Atoms"]:
        """One `ase.Atoms` for each molecule, with its labels in `info`."""
        from ase import Atoms

        columns = {
            "name": self.names,
            "smiles": self.smiles,
            "charge": self.charges,
            "multiplicity": self.multiplicities,
            **self.properties,
        }
        lists = {key: column.tolist() for key, column in columns.items()}
        frames = []
        for index in range(len(self)):
            atoms = slice(*self.offsets[index : index + 2])
            values = ((key, column[index]) for key, column in lists.items())
            info = {key: value for key, value in values if value == value and value != ""}
            if self.geometry == "embedded":
                info |= {"geometry": "embedded", RECIPE_KEY: self.recipe}
            frames.append(Atoms(self.numbers[atoms], self.positions[atoms], info=info))
        return frames


def common_recipe(recipes: Iterable[int | str]) -> int:
    """The one version of the embedding that all share, or 0."""
    first, *others = set(map(str, recipes)) or {"1"}
    return int(first) if first.isdecimal() and not others else 0


def _stated_info(atoms: "Atoms") -> dict[str, Any]:
    """`info`, completed by the totals of ASE's initial charges and magnetic moments."""
    info = dict(atoms.info)
    for name in ("initial_charges", "initial_magmoms"):
        if atoms.has(name):
            info[name] = atoms.get_array(name).sum()
    return info


def _scalar_columns(infos: Sequence[Mapping[str, Any]]) -> dict[str, np.ndarray]:
    columns = {}
    for key in dict.fromkeys(key for info in infos for key in info):
        kinds = {type(info[key]) for info in infos if key in info}
        if all(issubclass(kind, Real) for kind in kinds):
            columns[key] = np.array([info.get(key, np.nan) for info in infos], dtype=float)
        elif all(issubclass(kind, Real | str) for kind in kinds):
            columns[key] = np.array([str(info.get(key, "")) for info in infos], dtype=object)
    return columns


def _joined_property(name: str, parts: Sequence[Molecules]) -> np.ndarray:
    columns = [part.properties.get(name, np.full(len(part), np.nan)) for part in parts]
    if all(column.dtype.kind in "fiub" for column in columns):
        return np.concatenate(columns)
    values = (value for column in columns for value in column.tolist())
    return np.array([str(value) if value == value else "" for value in values], dtype=object)
