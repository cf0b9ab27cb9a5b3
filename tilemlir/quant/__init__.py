"""Quantised weights, which any kernel takes as arguments, and decodes as it loads them."""

from tilemlir.quant._checkpoints import from_awq, from_gptq, from_scaled
from tilemlir.quant._format import Field, Format, Scaled
from tilemlir.quant._gguf import from_gguf
from tilemlir.quant._rounding import quantize
from tilemlir.quant._weight import Weight

__all__ = ["Field", "Format", "Scaled", "Weight", "from_awq", "from_gguf", "from_gptq", "from_scaled", "quantize"]
