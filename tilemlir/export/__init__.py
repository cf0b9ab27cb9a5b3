"""Kernels that run without the compiler: the file that `tm.load_kernel` opens, and object files with C headers."""
