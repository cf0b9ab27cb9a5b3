"""Common LLM ops, written in the language.

Each takes any leading axes, and returns an array of its first input's kind and dtype. `out=` names an array to write
instead; it may overlap an input.
"""

from tilemlir.ops._attention import attention
from tilemlir.ops._elementwise import gelu_residual, swiglu
from tilemlir.ops._matmul import linear, matmul
from tilemlir.ops._ordering import argmax, cumsum, sort, topk
from tilemlir.ops._rows import layernorm, rmsnorm, rope, softmax

__all__ = [
    "argmax",
    "attention",
    "cumsum",
    "gelu_residual",
    "layernorm",
    "linear",
    "matmul",
    "rmsnorm",
    "rope",
    "softmax",
    "sort",
    "swiglu",
    "topk",
]
