"""The benchmark suite: `python -m benchmarks`. It is not part of the installed package."""
