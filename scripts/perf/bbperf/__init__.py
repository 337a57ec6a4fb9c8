"""Runs real targets and their clients, for the demo, the benchmarks and the end-to-end tests."""
