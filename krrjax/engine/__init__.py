"""Arrays to arrays: distances, kernels, solvers and cross-validation. No chemistry."""
