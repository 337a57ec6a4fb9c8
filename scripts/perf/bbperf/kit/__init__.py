"""bbkit: the benchmarks that a site runs on its own cluster. doc/kit.md has their methods."""
