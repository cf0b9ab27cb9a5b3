"""The CPU as a device of tile-bench."""
