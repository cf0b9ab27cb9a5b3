"""Reads a Llama-family checkpoint in Hugging Face's layout, with no PyTorch. The other examples use it."""

import json
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Any

import huggingface_hub
import ml_dtypes  # noqa: F401 (safetensors needs NumPy to know bfloat16)
import numpy as np
import safetensors
import tokenizers

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


class CheckpointError(Exception):
    pass


def find(model: str) -> Path:
    """A folder as it is, or a model of the hub once it is downloaded."""
    if Path(model).is_dir():
        return Path(model)
    try:
        return Path(
            huggingface_hub.snapshot_download(model, allow_patterns=["*.json", "*.jinja", "model*.safetensors"])
        )
    except Exception as error:  # What is raised depends on the hub's HTTP library.
        reason = str(error).strip().partition("\n")[0]
        raise CheckpointError(f"{model} is not a folder, and could not be downloaded: {reason}") from None


def read(path: Path, reader: Callable[[Path], Any]) -> Any:
    if not path.is_file():
        raise CheckpointError(f"{path.parent} has no {path.name}")
    try:
        return reader(path)
    except Exception as error:  # The tokenizers library raises no narrower class.
        raise CheckpointError(f"{path} cannot be read: {error}") from None


def read_settings(path: Path, optional: bool = False) -> dict[str, Any]:
    return {} if optional and not path.exists() else read(path, lambda each: dict(json.loads(each.read_bytes())))


def read_tokenizer(folder: Path) -> Any:
    """Something with `encode` and `decode`, which from tokenizers 1.0 on is the compiled form."""
    tokenizer = read(folder / "tokenizer.json", lambda path: tokenizers.Tokenizer.from_file(str(path)))
    return tokenizer.compile() if hasattr(tokenizer, "compile") else tokenizer


class Tensors(dict[str, np.ndarray[Any, Any]]):
    """A checkpoint's, or those of them that are named, from one file or from shards."""

    def __init__(self, folder: Path, names: Collection[str] | None = None) -> None:
        def wanted(path: Path) -> dict[str, Any]:
            with safetensors.safe_open(path, framework="np") as file:
                present = file.keys()
                return {name: file.get_tensor(name) for name in present if names is None or name in names}

        self.folder = folder
        for path in sorted(folder.glob("*.safetensors")) or [folder / "model.safetensors"]:
            self.update(read(path, wanted))

    def __missing__(self, name: str) -> np.ndarray[Any, Any]:
        raise CheckpointError(f"{self.folder} has no tensor {name}: it must hold a Llama-family model")
