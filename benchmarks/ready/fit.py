"""Fit the ready model again, and replace the one in the package.

    python -m benchmarks ready.fit

It needs KRRJAX_DATA and the extra qm9, and not PySCF.
"""

from dataclasses import replace

import numpy as np

import krrjax
from benchmarks.orbital.sets import ORBITALS, energies
from benchmarks.ready import sets
from krrjax.models.intervals import BEYOND_REACH
from krrjax.models.orbital.fitted import FittedOrbitals
from krrjax.models.orbital.fitting import fit_orbitals
from krrjax.molecules.container import Molecules
from krrjax.molecules.embedding import RELAXED
from krrjax.support.files import READY_MODEL

LEVEL = "B3LYP/6-31G(d)"
_COVERAGE = 0.9


def widened(fitted: FittedOrbitals, molecules: Molecules) -> FittedOrbitals:
    """With intervals from SMILES that hold for these, and a reach that takes such molecules in.

    Their labels are at another method's geometries, as a user's own would be.
    """
    quantile = fitted.calibration.quantile(_COVERAGE)
    found = fitted.assess(molecules, _COVERAGE, strict=False)
    rows = np.delete(np.arange(len(molecules)), list(found.faults))
    errors = (energies(molecules) - found.values)[rows]
    errors -= np.median(errors, axis=0)
    deviations = (found.high - found.values)[rows] / quantile
    lacking = np.quantile((errors / quantile) ** 2 - deviations**2, _COVERAGE, 0, method="higher")
    reach = np.maximum(fitted.calibration.reach, np.quantile(deviations, 1 - BEYOND_REACH, axis=0))
    calibration = fitted.calibration._replace(reach=reach, embedding=np.maximum(lacking, 0) ** 0.5)
    return replace(fitted, calibration=calibration)


def main() -> None:
    parts = sets.sources()
    molecules = Molecules.concatenate(parts)
    sources = np.repeat(range(len(parts)), list(map(len, parts)))
    # The intervals are then for new ring systems.
    groups = np.concatenate([sets.scaffolds(parts[0]), np.arange(len(molecules) - len(parts[0]))])
    model = krrjax.OrbitalModel(ORBITALS)
    job = model.job(molecules, energies(molecules), groups)
    unseen = np.isin(job.training.groups, job.training.groups[: len(sets.own()["calibration"])])
    domain = job.training.domain
    assert domain
    training = job.training._replace(
        domain=replace(domain, geometry="either", recipe=RELAXED, level=LEVEL)
    )
    fitted = fit_orbitals(
        job._replace(training=training, unseen=unseen.nonzero()[0], sources=sources)
    )
    model.adopt(widened(fitted, sets.pubchem("calibration"))).save(READY_MODEL)
    print(f"Molecules by source: {list(map(len, parts))}. Held-out MAE: {model.held_out_mae_}.")
    print(f"Wrote {READY_MODEL}, {READY_MODEL.stat().st_size / 1e6:.1f} MB")


if __name__ == "__main__":
    main()
