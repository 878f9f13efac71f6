"""Benchmarks. Run them from the repository root, on a quiet machine."""
