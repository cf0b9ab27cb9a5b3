"""AIR, the LLVM IR that Apple's driver takes: a model of it, its two encodings, and its container."""
