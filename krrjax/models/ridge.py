"""Kernel ridge regression with given settings."""

from typing import Any, Self

import numpy as np

from krrjax.engine.arrays import check_positive
from krrjax.engine.kernel_matrix import distance_matrix
from krrjax.engine.solve import Solver
from krrjax.models.base import KernelModel, problem_of
from krrjax.models.baselines import Baseline
from krrjax.models.fitted import Fitted
from krrjax.models.inputs import checked_training
from krrjax.tuning.problem import Choice


class KernelRidge(KernelModel):
    """Exact kernel ridge regression: f(x) = Σ αᵢ·k(x, xᵢ), with α = (K + λI)⁻¹y.

    Args:
        kernel: "gaussian", "laplacian", or "auto": Laplacian for the Coulomb matrix and
            Gaussian otherwise.
        sigma: The kernel's width σ, in the unit of the features. Default: the median distance
            between training rows.
        lam: The ridge λ.
        center: Subtract the training mean of y. The paper and scikit-learn do not.
        solver: "cholesky", "mixed", "cg", or "auto" to choose by memory and device.
        descriptor: Turns molecules into features: `MBTR()` (the default for molecules),
            `CoulombMatrix()`, or a DScribe descriptor that gives one vector a molecule.
        tol: The relative residual that the weights must reach, or fitting raises.
        embed: Replace the training geometries with force-field ones, so that the model can
            predict from SMILES.
        new_conformers: Whether the job is new conformers of known molecules. If not, rows with
            one bond graph are held out together.
    """

    def __init__(
        self,
        kernel: str = "auto",
        sigma: float | None = None,
        lam: float = 1e-6,
        *,
        center: bool = True,
        solver: str = "auto",
        descriptor: Any = None,
        tol: float = 1e-5,
        embed: bool = False,
        new_conformers: bool = False,
    ) -> None:
        self.kernel = kernel
        self.sigma = sigma
        self.lam = lam
        self.center = center
        self.solver = solver
        self.descriptor = descriptor
        self.tol = tol
        self.embed = embed
        self.new_conformers = new_conformers

    def fit(self, X: Any, y: Any, groups: Any = None) -> Self:
        """Fit molecules, or an (n, d) array, to y of shape (n,) or (n, t).

        Rows with the same label in `groups` are held out together to calibrate error bars.
        """
        sigma = None if self.sigma is None else check_positive("sigma", self.sigma)
        lam = check_positive("lam", self.lam, or_zero=True)
        solver = Solver(self.solver, check_positive("tol", self.tol))
        training = checked_training(self, X, y, groups, arrays=self.descriptor is None)
        problem = problem_of(training, self.descriptor, self.kernel, self.center)
        if sigma is None:
            rows = np.arange(len(problem.groups))
            probe = problem.features.subset(rows[:: -(-len(rows) // 256)])
            sigma = problem.kernel.median_width(distance_matrix(probe, problem.kernel.p))
        choice = Choice(problem.descriptor, problem.kernel(sigma), lam)
        return self.adopt(Fitted.of(training, Baseline(np.zeros(1)), problem, choice, solver))
