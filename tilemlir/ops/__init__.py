"""Common LLM ops, written in the language.

Each takes any leading axes, and returns an array of its first input's kind and dtype. `out=` names an array to write
instead; it may overlap an input.
"""

from tilemlir.ops import (
    _attention,
    _delta_rule,
    _elementwise,
    _experts,
    _linear,
    _losses,
    _matmul,
    _ordering,
    _ragged_attention,
    _rows,
    _sampling,
    _scaled_matmul,
)
from tilemlir.ops._watching import public as _public

attention = _public(_attention.attention)
gated_delta_rule = _public(_delta_rule.gated_delta_rule)
gelu_residual = _public(_elementwise.gelu_residual)
swiglu = _public(_elementwise.swiglu)
grouped_linear = _public(_experts.grouped_linear)
moe = _public(_experts.moe)
linear = _linear.linear
cross_entropy = _public(_losses.cross_entropy)
linear_cross_entropy = _public(_losses.linear_cross_entropy)
matmul = _public(_matmul.matmul)
argmax = _public(_ordering.argmax)
cumsum = _public(_ordering.cumsum)
sort = _public(_ordering.sort)
topk = _public(_ordering.topk)
paged_attention = _public(_ragged_attention.paged_attention)
varlen_attention = _public(_ragged_attention.varlen_attention)
layernorm = _public(_rows.layernorm)
rmsnorm = _public(_rows.rmsnorm)
rope = _public(_rows.rope)
softmax = _public(_rows.softmax)
sample = _public(_sampling.sample)
scaled_matmul = _public(_scaled_matmul.scaled_matmul)

__all__ = [
    "argmax",
    "attention",
    "cross_entropy",
    "cumsum",
    "gated_delta_rule",
    "gelu_residual",
    "grouped_linear",
    "layernorm",
    "linear",
    "linear_cross_entropy",
    "matmul",
    "moe",
    "paged_attention",
    "rmsnorm",
    "rope",
    "sample",
    "scaled_matmul",
    "softmax",
    "sort",
    "swiglu",
    "topk",
    "varlen_attention",
]
