"""Screening and plots."""
