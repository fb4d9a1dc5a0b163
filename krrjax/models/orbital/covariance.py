"""How the errors of an orbital model go together over some molecules."""

import numpy as np

from krrjax.engine.landmarks import Basis
from krrjax.engine.normal import NormalEquations, leverages
from krrjax.engine.runtime import float64
from krrjax.models.orbital.fitted import FittedOrbitals
from krrjax.molecules.container import Molecules
from krrjax.molecules.faults import Faults
from krrjax.orbitals.blocks import blocks_of
from krrjax.orbitals.correction import Correction
from krrjax.orbitals.hamiltonian import SOFTNESS
from krrjax.tuning.hamiltonian.evidence import Scales
from krrjax.tuning.hamiltonian.landmarks import landmarks_for, sensitivities
from krrjax.tuning.hamiltonian.space import Space
from krrjax.tuning.hamiltonian.stages import LINE_VARIANCE, NOISE, Start, first_point
from krrjax.tuning.hamiltonian.steps import Labels, Objective, Settings

_LANDMARKS, _WEIGHTS = 512, 2048
# Their xTB may have to run again, and more of them would change few choices.
_MOST_TRAINING = 8192


@float64()
def covariances(fitted: FittedOrbitals, asked: Molecules, faults: Faults) -> list[np.ndarray]:
    """For each head, the posterior covariance (q, q) over the noise of one new label.

    Molecules in `faults` get zeros, and xTB's failures are added to it. The ready model's labels
    are not the user's, so there it is that of a correction to it with no labels yet.
    """
    assert fitted.training.domain
    adapting = fitted.training.domain.ready
    random, count = np.random.default_rng(0), len(asked)
    own = random.permutation(len(fitted.training.groups))[: 0 if adapting else _MOST_TRAINING]
    wanted = list(blocks_of(asked, faults))
    known = [it._replace(rows=it.rows + count) for it in blocks_of(fitted.training.data[own], {})]
    blocks, found = wanted + known, []
    for head in fitted.heads if wanted else ():
        correction, total = head.correction, count + len(own)
        start, noise = Start.after(correction), NOISE
        if not adapting:
            start, noise = (
                start._replace(variances=np.concatenate(correction.variances)),
                correction.noise,
            )
        priors = fitted.as_priors(correction.orbital)
        labels = Labels(
            correction.orbital, np.zeros(total), np.zeros(total, int), priors, np.empty(0)
        )
        settings = Settings(np.r_[start.variances, LINE_VARIANCE], np.array([noise]), SOFTNESS)
        lines, point = first_point(labels, blocks, settings)
        whole = Correction.of_priors(correction.orbital, priors)
        landmarks = landmarks_for(blocks, whole, Scales.at(start.scales), _LANDMARKS, random)
        strengths = start.variances * sensitivities(point.outcomes)
        space = Space.of(list(map(Basis, landmarks, start.scales)), lines, strengths, _WEIGHTS)
        objective = Objective(labels, blocks, space, settings)
        roots = np.r_[np.ones(count), np.isfinite(head.signatures[own, 0])] / noise**0.5
        equations = NormalEquations(_WEIGHTS)
        for rows, designs in objective.chunks(point, roots, range(len(wanted), len(blocks))):
            equations.add(designs, np.zeros((len(rows), 1)))
        factor = equations.factor(1 / settings.variances[space.owners], mixed=False)
        places, chunks = zip(*objective.chunks(point, roots, range(len(wanted))), strict=True)
        used = np.flatnonzero((rows := np.concatenate(places)) >= 0)
        found.append(np.zeros((count, count)))
        found[-1][np.ix_(rows[used], rows[used])] = leverages(factor, list(chunks), used)
    return found
