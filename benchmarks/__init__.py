"""The benchmarks that produce the figures in docs/. Run one from the repository root: python -m benchmarks.NAME."""
