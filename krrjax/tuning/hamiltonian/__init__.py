"""Fit a correction to xTB's Hamiltonian: its weights, their variances and the kernel's scales."""
