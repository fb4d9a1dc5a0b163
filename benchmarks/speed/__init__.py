"""The engine beside its peers on the CPU."""
