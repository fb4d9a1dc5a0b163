"""The degree of π-orbital overlap: a polynomial with one term for each fused bond.

The six parameters are a (length of a run), b and c (runs at 120° and 60° to the reference),
d (decay with distance), and af and df (the paper's a* and d*, for runs that hold a thiophene).
"""

from typing import NamedTuple

from dpo.algebra import Monomial, Polynomial, Term
from dpo.rings import DomainError, Molecule, RingTree, ring_tree
from dpo.segments import Placement, find_segments, thiophene_motifs, walk

SYMBOLS = ("a", "b", "c", "d", "af", "df")
DECAYS = ("d", "df")
TRUNCATED_DEPTH = 2


class Description(NamedTuple):
    """A polynomial, with the counts and motifs that show whether a model has seen its like."""

    polynomial: Polynomial
    counts: dict[str, int]
    motifs: set[str]


def polynomial(molecule: Molecule, truncated: bool = True) -> Polynomial:
    """The truncated or full DPO polynomial of a SMILES or an RDKit molecule.

    Raises `DomainError`, a `ValueError`, for anything but fused benzene and thiophene rings.
    """
    try:
        return mean_polynomial(reference_views(ring_tree(molecule), truncated))
    except DomainError as error:
        raise DomainError(f"{label(molecule)} {error}.") from None


def describe(molecule: Molecule, truncated: bool) -> Description:
    """What a model needs to know of a molecule. A `DomainError` holds the bare reason."""
    tree = ring_tree(molecule)
    views = reference_views(tree, truncated)
    counts = {
        "rings": len(tree.rings),
        "thiophenes": len(tree.sulfurs),
        "rings in line": len(views[0][0].segment.bonds) + 1,
    }
    return Description(mean_polynomial(views), counts, thiophene_motifs(tree))


def label(molecule: Molecule) -> str:
    """A short name for an error message."""
    if not isinstance(molecule, str):
        return "The molecule"
    return repr(str(molecule) if len(molecule) <= 80 else molecule[:77] + "...")


def reference_views(tree: RingTree, truncated: bool) -> list[list[Placement]]:
    """One walk for each segment that serves as the reference. The descriptor is their mean."""
    segments = find_segments(tree)
    longest = max(len(segment.bonds) for segment in segments.values())
    candidates = [
        segment
        for first, segment in segments.items()
        if len(segment.bonds) == longest and first < segment.way_back
    ]
    if truncated:
        return [walk(segments, candidate, TRUNCATED_DEPTH) for candidate in candidates]
    views = [walk(segments, candidate, len(segments)) for candidate in candidates]
    ranks = [_rank(view) for view in views]
    return [view for view, rank in zip(views, ranks, strict=True) if rank == min(ranks)]


def mean_polynomial(views: list[list[Placement]]) -> Polynomial:
    """The sum over fused bonds, averaged over references."""
    terms = (
        term for view in views for place in view for bond in bond_terms(place) for term in bond
    )
    return Polynomial(terms, divisor=len(views))


def bond_terms(placement: Placement) -> list[list[Term]]:
    """The terms of each fused bond of one segment, in the order of its bonds."""
    segment, heading, order, depth = placement
    decay = "df" if segment.has_thiophene else "d"
    places = range(len(segment.bonds))
    if heading in (0, 3):
        scale = _power(decay, order)
        terms: list[list[Term]] = [[(scale, 1), ((("a", 1), *scale), -i)] for i in places]
        if depth == 0 and segment.has_thiophene:
            terms[-1].append(((("af", 1),), -1))
        return terms
    if segment.has_thiophene and len(places) == 1 and order == 0:
        return [[]]
    angle = "b" if heading in (1, 5) else "c"
    return [[(((angle, 1), *_power(decay, order + i)), 1)] for i in places]


def _power(symbol: str, exponent: int) -> Monomial:
    return ((symbol, exponent),) if exponent else ()


def _rank(view: list[Placement]) -> tuple[bool, int, int]:
    """The full descriptor prefers no thiophene, then most parallel runs, then a central place."""
    parallel = sum(placement.heading == 0 for placement in view)
    return view[0].segment.has_thiophene, -parallel, sum(placement.depth for placement in view)
