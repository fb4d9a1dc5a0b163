"""Where a correction needs its landmarks, and which channels the energies feel most."""

import jax
import numpy as np

from krrjax.engine.landmarks import LAYER, chosen_landmarks
from krrjax.orbitals.blocks import Block
from krrjax.orbitals.correction import Correction, Outcome
from krrjax.orbitals.environments import SCALES
from krrjax.orbitals.hamiltonian import SIZES, SOFTNESS
from krrjax.tuning.hamiltonian.evidence import Scales

# Each family's share of the landmarks, and the items that are considered for each landmark.
_LANDMARK_SHARES = (1, 1 / 4, 1 / 2)
_CANDIDATES = 8


def sensitivities(outcomes: list[Outcome]) -> np.ndarray:
    """The sum of each channel's squared slopes, over a sample of the blocks."""
    totals = [np.zeros(len(it)) for it in SIZES]
    for outcome in outcomes[:: -(-len(outcomes) // 32)]:
        for total, layers in zip(totals, jax.device_get(outcome.slopes), strict=True):
            total += sum((it**2).sum(axis=(0, 1)) for it in layers)
    return np.concatenate(totals)


def landmarks_for(
    blocks: list[Block],
    correction: Correction,
    scales: Scales,
    most: int,
    random: np.random.Generator,
) -> list[np.ndarray]:
    """Each family's landmarks, densest where the frontier orbital feels a change."""
    chosen = set(range(0, len(blocks), -(-sum(len(it.rows) for it in blocks) // (4 * most))))
    # A rare element must not be missed.
    firsts = {number: at for at, block in enumerate(blocks) for number in block.elements}
    sample = [blocks[at] for at in sorted(chosen | set(firsts.values()))]
    outcomes, found = [correction.outcome(block, 2 * SOFTNESS) for block in sample], []
    for family, factors in enumerate(scales.by_column()):
        items, weights = [np.zeros((0, len(SCALES[family])), np.float32)], [np.zeros(0)]
        for block, outcome in zip(sample, outcomes, strict=True):
            layers = jax.device_get(
                list(zip(block.layers[family], outcome.slopes[family], strict=True))
            )
            for at, (own, slopes) in enumerate(layers):
                real = np.nonzero(at * LAYER + np.arange(LAYER) < block.counts[family, :, None])
                items.append(own[real])
                weights.append(slopes[real] ** 2 @ correction.variances[family])
        every, felt = np.vstack(items), np.concatenate(weights)
        felt = np.sqrt(felt + 0.02 * felt.sum() / max(len(felt), 1) + 1e-12)
        count = int(most * _LANDMARK_SHARES[family])
        kept = np.argsort(random.exponential(size=len(felt)) / felt)[: _CANDIDATES * count]
        found.append(chosen_landmarks(every[kept], felt[kept], factors, count))
    return found
