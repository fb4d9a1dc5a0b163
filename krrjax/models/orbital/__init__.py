"""The orbital model: a learned correction to xTB's Hamiltonian."""
