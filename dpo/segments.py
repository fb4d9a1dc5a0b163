"""Straight runs of rings, and where each lies as seen from a reference run."""

from typing import NamedTuple

from dpo.rings import Bond, RingTree, bonds_of


class Segment(NamedTuple):
    """A maximal straight run, in one of its two directions.

    Each fused bond is directed as in the ring ahead of it. `onward` holds the first bond of each
    segment that leaves the last ring, with the turn (−1 or +1, in units of 60°) that leads there.
    """

    bonds: tuple[Bond, ...]
    has_thiophene: bool
    onward: tuple[tuple[Bond, int], ...]

    @property
    def way_back(self) -> Bond:
        """The first bond of the same run in the other direction."""
        first, second = self.bonds[-1]
        return second, first


class Placement(NamedTuple):
    """A segment as seen from the reference, which itself has heading, order and depth 0."""

    segment: Segment
    heading: int  # in units of 60°, from 0 to 5
    order: int  # the paper's overlayer order k
    depth: int  # segments walked from the reference


def find_segments(tree: RingTree) -> dict[Bond, Segment]:
    """Every segment in both directions, each under its first bond."""
    fused = [bond for bond in tree.owner if bond[::-1] in tree.owner]
    # A bond that leaves a ring is entered from the far side, hence the reversal.
    exits: list[list[tuple[Bond, int]]] = [[] for _ in tree.rings]
    for bond in fused:
        ring, place = tree.owner[bond]
        exits[ring].append((bond[::-1], place))

    turns: dict[Bond, list[tuple[Bond, int]]] = {}
    straight_on: dict[Bond, Bond] = {}
    for bond in fused:
        ring, entry = tree.owner[bond]
        turns[bond] = []
        if len(tree.rings[ring]) == 6:
            for following, place in exits[ring]:
                if abs(place - entry) == 3:
                    straight_on[bond] = following
                elif place != entry:
                    turns[bond].append((following, (place - entry) % 6 - 3))

    segments = {}
    for bond in fused:
        if bond[::-1] not in straight_on:
            bonds = [bond]
            while bonds[-1] in straight_on:
                bonds.append(straight_on[bonds[-1]])
            ends = (tree.owner[bond[::-1]][0], tree.owner[bonds[-1]][0])
            has_thiophene = any(len(tree.rings[ring]) == 5 for ring in ends)
            segments[bond] = Segment(tuple(bonds), has_thiophene, tuple(turns[bonds[-1]]))
    return segments


def walk(segments: dict[Bond, Segment], reference: Segment, max_depth: int) -> list[Placement]:
    """The reference, then the segments reached from its two ends without crossing a thiophene."""
    placements = [Placement(reference, 0, 0, 0)]
    frontier = [(reference, 0, 0, 0), (segments[reference.way_back], 0, 0, 0)]
    for parent, parent_heading, level, depth in frontier:
        if depth == max_depth:
            break
        for bond, turn in parent.onward:
            segment, heading = segments[bond], (parent_heading + turn) % 6
            order = level - 1 if heading in (2, 4) else level
            passed_on = order if heading in (0, 3) else order + len(segment.bonds)
            placements.append(Placement(segment, heading, order, depth + 1))
            frontier.append((segment, heading, passed_on, depth + 1))
    return placements


def thiophene_motifs(tree: RingTree) -> set[str]:
    """Unusual ways of fusing a thiophene, which the polynomial cannot tell from the usual one."""
    motifs = set()
    for ring in tree.rings:
        if len(ring) == 5:
            bonds = bonds_of(ring)
            beside_sulfur = {atom for bond in bonds if tree.sulfurs & set(bond) for atom in bond}
            for bond in bonds:
                if bond[::-1] in tree.owner:
                    if len(tree.rings[tree.owner[bond[::-1]][0]]) == 5:
                        motifs.add("two thiophenes fused to each other")
                    if beside_sulfur.isdisjoint(bond):
                        motifs.add("a thiophene fused through its 3,4-bond")
    return motifs
