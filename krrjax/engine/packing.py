"""Order rows so that each tile of them occupies as few blocks of columns as possible."""

import numpy as np


def by_pattern(occupied: np.ndarray) -> np.ndarray:
    """A quick order that keeps equal rows of `occupied` (n, blocks) together."""
    # The rarest blocks decide first, so that they spread over the fewest tiles.
    bits = np.packbits(occupied[:, np.argsort(occupied.sum(axis=0), kind="stable")], axis=1)
    return np.lexsort(bits.T[::-1])


def packed(occupied: np.ndarray, size: int, start: int = 0) -> np.ndarray:
    """A better order, for rows that fill tiles of `size` from position `start` on.

    For each tile, the rarest block is ruled out again and again while enough rows remain. On
    QM9, two tiles then share a fifth fewer blocks than after sorting.
    """
    order = by_pattern(occupied)
    rows = occupied[order][:, occupied.any(axis=0) & ~occupied.all(axis=0)]
    if not rows.size:
        return order
    firsts = np.flatnonzero(np.concatenate([[True], (rows[1:] != rows[:-1]).any(axis=1)]))
    patterns, left = rows[firsts], np.diff(firsts, append=len(rows))
    counts, taken = rows.sum(axis=0), []
    while left.any():
        wanted = min(size - start % size, left.sum())
        for pattern in _narrowest(patterns, left, counts.copy(), wanted):
            count = min(wanted, left[pattern])
            taken.append(order[firsts[pattern] : firsts[pattern] + count])
            counts -= count * patterns[pattern]
            firsts[pattern], left[pattern] = firsts[pattern] + count, left[pattern] - count
            if not (wanted := wanted - count):
                break
        start = 0
    return np.concatenate(taken)


def _narrowest(
    patterns: np.ndarray, left: np.ndarray, counts: np.ndarray, wanted: int
) -> np.ndarray:
    """Patterns with at least `wanted` rows left and few blocks among them, fullest first."""
    kept, spare = np.flatnonzero(left), left.sum() - wanted
    while counts.any():
        block = np.where(counts > 0, counts, np.inf).argmin()
        if counts[block] > spare:
            break
        spare -= counts[block]
        dropped, kept = kept[patterns[kept, block]], kept[~patterns[kept, block]]
        counts -= np.einsum("i,ij->j", left[dropped], patterns[dropped])
    return kept[np.argsort(-patterns[kept].sum(axis=1), kind="stable")]
