"""Molecules to features."""
