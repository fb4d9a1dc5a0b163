"""krrjax beside its peers on the CPU: `python -m benchmarks.speed`."""
