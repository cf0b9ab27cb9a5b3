"""tilemlir inside PyTorch: kernels as custom ops, and `tilemlir.ops` in the place of a language model's layers.

Importing this imports PyTorch, and registers `tilemlir.ops` as `torch.ops.tilemlir`.
"""

from tilemlir.torch import _ops as _ops
from tilemlir.torch._custom_op import custom_op
from tilemlir.torch._patch import patch

__all__ = ["custom_op", "patch"]
