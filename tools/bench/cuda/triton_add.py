"""The Triton kernel whose launch is timed beside tilemlir's. Triton takes no annotations but its own."""

# mypy: ignore-errors

import triton
import triton.language as tl


@triton.jit
def add(a, b, out, size, block: tl.constexpr):
    places = tl.program_id(0) * block + tl.arange(0, block)
    inside = places < size
    tl.store(out + places, tl.load(a + places, inside) + tl.load(b + places, inside), inside)
