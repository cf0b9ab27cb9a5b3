"""Benchmarks of a GPU that the runtime drives through one queue, on arrays that stay on it."""
