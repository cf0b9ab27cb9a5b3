"""`linear` as users call it, on a plain weight or a quantised one."""

import functools
from typing import Any

from tilemlir.ops import _matmul
from tilemlir.ops._calling import op
from tilemlir.ops._quantised import codes_dtype, quantised_linear
from tilemlir.ops._watching import _is_watched, public, refuse_watched, shortcut
from tilemlir.quant import Weight

_plain: Any = public(_matmul.linear)


@functools.partial(op, shortcut=functools.partial(shortcut, "linear"))
def linear(x: Any, weight: Any, bias: Any = None, *, activations: str | None = None, out: Any = None) -> Any:
    """`x @ weight.T + bias`, for a weight of shape [outputs, inputs], which may be a `quant.Weight`.

    With one of those, `activations="int8"` or `"fp8"` quantises `x` too.
    """
    codes_dtype(activations, weight)
    if not isinstance(weight, Weight):
        return _plain.__wrapped__(x, weight, bias, out=out)
    if not _is_watched(x, bias):
        return quantised_linear(x, weight, bias, activations, out)
    from tilemlir.torch import _quantised

    refuse_watched("linear")
    return _quantised.linear(x, weight, bias, activations, out)


linear.__module__ = "tilemlir.ops"
