"""The parts of `tile-opt`."""
