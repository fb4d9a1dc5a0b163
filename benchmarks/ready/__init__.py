"""The ready model: its own DFT labels, its fit and its tests."""
