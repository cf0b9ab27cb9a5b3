"""Finds a checkpoint in Hugging Face's layout, and reads its files so that an error names the file and the key."""

import json
import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

from tilemlir.errors import Error
from tilemlir.runtime.caller import caller_location

_INDEX = "model.safetensors.index.json"
# The weights come last, so a folder that has them has the rest.
_FILES = (
    *("generation_config.json", "adapter_config.json", "tokenizer.json", "tokenizer_config.json", "added_tokens.json"),
    *("special_tokens_map.json", "chat_template.jinja", "chat_template.json", _INDEX, "model.safetensors"),
)
_LARGEST_F32 = 3.4e38
T = TypeVar("T")


class CheckpointError(Error):
    """A model's files are damaged, or hold something that is not supported."""

    def __init__(self, cause: str) -> None:
        super().__init__(cause, caller_location())


def find(model: str) -> Path:
    """A folder or a file as it is, or the hub's "owner/name" or "owner/name/file.gguf" once it is downloaded."""
    if is_present(path := Path(model).expanduser()):
        return path
    if model.startswith((".", "/", "~")) or (model.endswith(".gguf") and model.count("/") < 2):
        raise CheckpointError(f"{model}: there is no such file or folder")
    try:
        import huggingface_hub

        if model.endswith(".gguf"):
            owner, name, file = model.split("/", 2)
            files = [huggingface_hub.hf_hub_download(f"{owner}/{name}", each) for each in splits(file)]
            return Path(files[0])
        folder = Path(huggingface_hub.hf_hub_download(model, "config.json")).parent
        is_cached = any(folder.glob("*.safetensors"))
        for name in _FILES:
            _download(model, name, folder, is_cached)
        if (folder / _INDEX).exists():
            for name in sorted(set(json.loads((folder / _INDEX).read_bytes())["weight_map"].values())):
                _download(model, name, folder, is_cached)
        return folder
    except Exception as error:  # What is raised depends on the hub's HTTP library.
        reason = str(error).strip().partition("\n")[0]
        raise CheckpointError(f"{model} is not a folder or a file, and could not be downloaded: {reason}") from None


def splits(name: str) -> list[str]:
    """The names of all the parts of a GGUF file, from that of the first."""
    if not (found := re.fullmatch(r"(.*)-00001-of-(\d{5})\.gguf", name)):
        return [name]
    return [f"{found[1]}-{number:05}-of-{found[2]}.gguf" for number in range(1, int(found[2]) + 1)]


def _download(model: str, name: str, folder: Path, is_cached: bool) -> None:
    """By name, since not every mirror of the hub can list a model's files. A cached model needs no connection."""
    import huggingface_hub

    try:
        huggingface_hub.hf_hub_download(model, name, revision=folder.name)
    except huggingface_hub.errors.EntryNotFoundError as error:
        is_absent = getattr(getattr(error.__cause__ or error, "response", None), "status_code", None) == 404
        if not is_absent and not is_cached:
            raise


def is_present(path: Path) -> bool:
    """A broken link counts, since a copy of the hub's cache without its blobs would otherwise lose files unnoticed."""
    return path.exists() or path.is_symlink()


def read(path: Path, reader: Callable[[Path], T]) -> T:
    try:
        if path.is_file():
            return reader(path)
    except CheckpointError:
        raise
    except Exception as error:  # The tokenizers library raises no narrower class.
        raise CheckpointError(f"{path} cannot be read: {error}") from None
    raise CheckpointError(f"{path.parent} has no {path.name}" + ", only a broken link" * path.is_symlink())


def read_settings(path: Path, optional: bool = False) -> "Settings":
    values = {} if optional and not is_present(path) else read(path, lambda each: json.loads(each.read_bytes()))
    if not isinstance(values, dict):
        raise CheckpointError(f"{path} cannot be read: it must hold a JSON object")
    return Settings(values, path)


class Settings(dict[str, Any]):
    """A JSON object, or GGUF's metadata. Its methods check what they return, and take a default for a missing key."""

    def __init__(self, values: Mapping[str, Any], path: Path, prefix: str = "") -> None:
        super().__init__(values)
        self.path, self._prefix = path, prefix

    def error(self, key: str, reason: str) -> CheckpointError:
        value = json.dumps(self[key], ensure_ascii=False) if key in self else "missing"
        shown = value if len(value) <= 100 else f"{value[:100]}..."
        return CheckpointError(f"{self.path}: {self._prefix}{key} is {shown}, {reason}")

    def without_nulls(self) -> "Settings":
        """For keys whose null stands for the default."""
        return Settings({key: value for key, value in self.items() if value is not None}, self.path, self._prefix)

    def with_defaults(self, defaults: Mapping[str, Any]) -> "Settings":
        return Settings({**defaults, **self}, self.path, self._prefix)

    def section(self, key: str) -> "Settings":
        """A nested object, which is empty if it is null or missing."""
        values = self.get(key)
        if not isinstance(values, dict | None):
            raise self.error(key, "and must be an object")
        return Settings(values or {}, self.path, f"{self._prefix}{key}.")

    def sequence(self, key: str) -> list[Any]:
        """A list, which is empty if it is null or missing."""
        values = self.get(key)
        if not isinstance(values, list | None):
            raise self.error(key, "and must be a list")
        return values or []

    def integer(self, key: str, default: int | None = None, least: int = 1) -> int:
        value: Any = self.get(key, default)
        if type(value) not in (int, float) or not least <= value < 2**63 or value % 1:
            raise self.error(key, f"and must be a whole number from {least} up, of at most 63 bits")
        return int(value)

    def number(self, key: str, default: float | None = None, least: float = 1e-30, most: float = _LARGEST_F32) -> float:
        value: Any = self.get(key, default)
        if type(value) not in (int, float) or not least <= value <= most:
            raise self.error(key, f"and must be a number from {least:g} to {most:g}")
        return float(value)

    def flag(self, key: str, default: bool = False) -> bool:
        value = self.get(key, default)
        if not isinstance(value, bool):
            raise self.error(key, "and must be true or false")
        return value

    def choice(self, key: str, known: Sequence[str], default: str | None = None) -> str:
        value = self.get(key, default)
        if value not in known:
            raise self.error(key, f"and only these are supported: {', '.join(known)}")
        return str(value)

    def refuse(self, unsupported: Mapping[str, Sequence[Any]]) -> None:
        """`unsupported` has, for each key, the values beside null at which it has no effect."""
        for key, neutral in unsupported.items():
            if self.get(key) not in (None, *neutral):
                raise self.error(key, "which is not supported")
