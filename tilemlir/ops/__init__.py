"""Common LLM ops, written in the language.

Each takes any leading axes, and returns an array of its first input's kind and dtype. `out=` names an array to write
instead; it may overlap an input.
"""

from tilemlir.ops import _attention, _elementwise, _linear, _matmul, _ordering, _rows
from tilemlir.ops._watching import public as _public

attention = _public(_attention.attention)
gelu_residual = _public(_elementwise.gelu_residual)
swiglu = _public(_elementwise.swiglu)
linear = _linear.linear
matmul = _public(_matmul.matmul)
argmax = _public(_ordering.argmax)
cumsum = _public(_ordering.cumsum)
sort = _public(_ordering.sort)
topk = _public(_ordering.topk)
layernorm = _public(_rows.layernorm)
rmsnorm = _public(_rows.rmsnorm)
rope = _public(_rows.rope)
softmax = _public(_rows.softmax)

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
