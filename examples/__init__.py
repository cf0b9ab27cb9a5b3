"""Runnable scripts. They are installed as `tilemlir.examples`, so that tile-bench can time their kernels."""
