"""Whether intervals hold when the molecules change."""
