"""Runs kernels on Apple GPUs, through PyObjC."""
