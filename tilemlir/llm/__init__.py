"""Runs language models from safetensors or GGUF, with all arithmetic in kernels. It needs the extra `llm`."""

from tilemlir.llm._checkpoint import CheckpointError
from tilemlir.llm._model import Model, load

__all__ = ["CheckpointError", "Model", "load"]
