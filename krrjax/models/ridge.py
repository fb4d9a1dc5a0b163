"""Kernel ridge regression with given settings."""

from typing import Any, Self

import numpy as np

from krrjax.engine.kernel_matrix import distance_matrix
from krrjax.engine.kernels import check_positive, median_length
from krrjax.models.base import KernelModel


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
    ) -> None:
        self.kernel = kernel
        self.sigma = sigma
        self.lam = lam
        self.center = center
        self.solver = solver
        self.descriptor = descriptor
        self.tol = tol
        self.embed = embed

    def fit(self, X: Any, y: Any, groups: Any = None) -> Self:
        """Fit an (n, d) array, `Molecules` or a list of `ase.Atoms` to y of shape (n,) or (n, t).

        Rows with the same label in `groups` are held out together to calibrate error bars.
        """
        sigma = None if self.sigma is None else check_positive("sigma", self.sigma)
        lam = check_positive("lam", self.lam, or_zero=True)
        training = self._training(X, y, groups)
        features = self._adopt(training)
        if sigma is None:
            probe = features.subset(np.arange(len(features))[:: -(-len(features) // 256)])
            sigma = median_length(distance_matrix(probe, training.kernel), training.kernel)
        self._solve(training, features, sigma, lam)
        return self
