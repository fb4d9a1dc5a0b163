"""The GPU targets, and sweeps of the sizes that set GPU defaults: `python -m benchmarks gpu`."""
