"""Tuners: each takes a `Problem`, returns a `Choice` of settings, and changes nothing."""
