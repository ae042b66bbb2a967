"""Speed and memory beside peers and baselines: ``python -m benchmarks``."""
