"""A tile-kernel compiler: write a tensor kernel once, in plain Python."""
