"""What is particular to Metal in its benchmarks."""
