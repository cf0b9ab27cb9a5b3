"""Loads PTX through the CUDA driver, and runs it on NVIDIA GPUs."""
