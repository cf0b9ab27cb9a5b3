"""Runs kernels on GPUs."""
