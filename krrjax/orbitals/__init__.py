"""Frontier orbitals from one GFN2-xTB single point for each molecule."""
