"""Which training rows must stay together whenever rows are held out."""

import warnings
from typing import Any

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree

from krrjax.engine.runtime import by_rows
from krrjax.molecules.container import Molecules

# Relative differences between copies whose coordinates were rounded to three or four decimals.
_SAME_GEOMETRY = 1e-4
# Fewer cannot calibrate an interval, and new conformers are all that a model could be for.
_FEWEST_MOLECULES = 9


def held_out_groups(
    data: Molecules | np.ndarray, labels: Any = None, graphs: np.ndarray | None = None
) -> np.ndarray:
    """A group number from 0 for each row. Duplicates, and rows of one label, share a group.

    With the numbers of their bond `graphs`, so do conformers.
    """
    if graphs is not None and _few_molecules(graphs):
        message = (
            "The set holds conformers of only a few molecules, so its errors and intervals are for "
            "new conformers of those, not for other molecules."
        )
        warnings.warn(message, stacklevel=2)
        graphs = None
    if (groups := graphs) is None:
        groups = _same_geometry(data) if isinstance(data, Molecules) else _same_row(data)
    if labels is None:
        return groups
    if np.shape(labels) != (len(data),):
        raise ValueError(f"groups has shape {np.shape(labels)}, for {len(data):,} training rows.")
    given = np.unique(np.asarray(labels, dtype=str), return_inverse=True)[1]
    return _components(groups, len(data) + given, 2 * len(data))[groups]


def _few_molecules(graphs: np.ndarray) -> bool:
    """Stray graphs do not count, such as a trajectory's frames with a stretched bond."""
    sizes, count = np.bincount(graphs), len(graphs)
    effective = count**2 / (sizes**2).sum()
    few = len(sizes) < max(_FEWEST_MOLECULES, count / 20) and 2 * len(sizes) <= count
    return few and effective < _FEWEST_MOLECULES


def _same_row(array: np.ndarray) -> np.ndarray:
    # Only rows with the same sum can be copies, and summing is much quicker than hashing.
    with np.errstate(over="ignore"):
        sums = by_rows(lambda rows: rows.sum(axis=1), array).astype(np.float32)
    _, which, counts = np.unique(sums, return_inverse=True, return_counts=True)
    firsts, seen = np.arange(len(array)), dict[int, int]()
    for row in np.flatnonzero(counts[which] > 1).tolist():
        # Adding zero turns −0.0 into 0.0.
        firsts[row] = seen.setdefault(hash((array[row] + 0.0).tobytes()), row)
    return np.unique(firsts, return_inverse=True)[1]


def _same_geometry(molecules: Molecules) -> np.ndarray:
    """Copies in any orientation and atom order agree in a few sums over their pairs of atoms."""
    prints = np.zeros((len(molecules), 6))
    for rows, atoms in molecules.by_size(2**16):
        first, second = np.triu_indices(atoms.shape[1], 1)
        numbers = molecules.numbers[atoms].T.astype(float)
        axes = molecules.positions[atoms].T
        lengths = np.sqrt(sum((axis[first] - axis[second]) ** 2 for axis in axes))
        products = numbers[first] * numbers[second]
        terms = (lengths, lengths**4, 1 / lengths, products * lengths, products / lengths)
        prints[rows, :5] = np.log1p([term.sum(axis=0) for term in terms]).T
        prints[rows, 5] = np.sqrt(numbers).sum(axis=0)
    # Merging exact copies first keeps the number of pairs small.
    cells, which = np.unique((4 * prints / _SAME_GEOMETRY).round(), axis=0, return_inverse=True)
    pairs = KDTree(cells).query_pairs(4, p=np.inf, output_type="ndarray")
    return _components(pairs[:, 0], pairs[:, 1], len(cells))[which.ravel()]


def _components(first: np.ndarray, second: np.ndarray, count: int) -> np.ndarray:
    graph = coo_array((np.ones(len(first)), (first, second)), shape=(count, count))
    return connected_components(graph, directed=False)[1]
