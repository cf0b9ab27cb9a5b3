"""A checkpoint's tokenizer: its tokenizer.json, with what transformers takes from the files beside that.

transformers' classes for GPT-2 and Qwen2 replace the rules by which tokenizer.json splits a text. Here the file's rules
hold, since the model was trained with them: SmolLM2's split off digits first, so spaces before a digit are one token.
"""

import json
from pathlib import Path
from typing import Any, NamedTuple

from tilemlir.errors import ArgumentError
from tilemlir.llm._checkpoint import CheckpointError, Settings, read, read_settings
from tilemlir.runtime.caller import caller_location

_LLAMA = {"unk_token": "<unk>", "bos_token": "<s>", "eos_token": "</s>"}
_CLASSES: dict[str, dict[str, str]] = {
    "TokenizersBackend": {},
    "PreTrainedTokenizer": {},
    "LlamaTokenizer": _LLAMA,
    "CodeLlamaTokenizer": _LLAMA,
    "GPT2Tokenizer": dict.fromkeys(("unk_token", "bos_token", "eos_token"), "<|endoftext|>"),
    "Qwen2Tokenizer": dict.fromkeys(("unk_token", "eos_token", "pad_token"), "<|endoftext|>"),
    "GemmaTokenizer": {f"{name}_token": f"<{name}>" for name in ("unk", "bos", "eos", "pad", "mask")},
}
"""The classes of transformers that are understood, with the special tokens that each has unless a file names others."""

_CLASS_OF_FAMILY = {"mistral": "TokenizersBackend", "qwen2": "Qwen2Tokenizer"}
"""transformers uses these whatever the checkpoint names."""

_STANDARD = ("bos_token", "eos_token", "unk_token", "sep_token", "pad_token", "cls_token", "mask_token")
_FLAGS = ("single_word", "lstrip", "rstrip", "normalized", "special")
_UNSUPPORTED: dict[str, tuple[Any, ...]] = {
    "auto_map": ({},),
    "fast_tokenizer_files": ([],),
    "split_special_tokens": (False,),
    "sanitize_control_tokens": (False,),
    "fix_mistral_regex": (False,),
    "clean_up_tokenization_spaces_for_bpe_even_though_it_will_corrupt_output": (False,),
}
"""Keys that change the tokens or the text, with the values at which they do not."""


class Tokenizer(NamedTuple):
    backend: Any
    special_tokens: dict[str, str]
    """The text of `bos_token` and its like, by name."""
    path: Path

    def encode(self, text: str, add_special_tokens: bool = True) -> list[int]:
        try:
            text.encode()
            return list(self.backend.encode(text, add_special_tokens=add_special_tokens).ids)
        except UnicodeEncodeError as error:
            cause = (
                f"a text has the lone surrogate {text[error.start]!r}, as bytes do that were read in a wrong encoding"
            )
            raise ArgumentError(cause, caller_location()) from None
        except Exception as error:  # The tokenizers library raises no narrower class.
            raise CheckpointError(f"{self.path} cannot encode {text[:60]!r}: {error}") from None

    def decode(self, tokens: list[int]) -> str:
        """Without special tokens."""
        return str(self.backend.decode(tokens))

    def special_token(self, text: str) -> int | None:
        """The one with that text, which no decoded text shows."""
        token: int | None = self.backend.token_to_id(text)
        return None if token is None or self.decode([token]) else token


def read_tokenizer(folder: Path) -> Tokenizer:
    path = folder / "tokenizer.json"
    description, settings = read_settings(path), read_settings(folder / "tokenizer_config.json", True)
    settings.refuse(_UNSUPPORTED)
    kind = _class(settings, read_settings(folder / "config.json"))
    if description.section("model").get("type", "BPE") != "BPE":
        settings.refuse({"clean_up_tokenization_spaces": (False,)})
    elif kind.endswith("LlamaTokenizer") and '"ByteLevel"' in json.dumps(description.get("pre_tokenizer")):
        kind = "TokenizersBackend"
    else:
        _mark_spaces(description, settings.without_nulls(), kind)

    padding = description.section("padding")
    defaults = {key: padding[key] for key in ("pad_token",) if key in padding} | _CLASSES[kind]
    # Before added_tokens_decoder, two more files held the added tokens.
    is_older = "added_tokens_decoder" not in settings
    older = read_settings(folder / "special_tokens_map.json", True) if is_older else Settings({}, folder)
    named = _named_tokens(Settings(defaults | settings, settings.path)) | _named_tokens(older)
    numbered = _older_numbered_tokens(folder, description) if is_older else _numbered_tokens(settings)
    special = [*filter(None, named.values()), *_unnamed_tokens(settings), *_unnamed_tokens(older)]
    backend = read(path, lambda _: _build(description, numbered, special))
    for number, token in numbered.items():
        if (found := backend.token_to_id(token["content"])) != number:
            raise CheckpointError(
                f"{settings.path if not is_older else folder / 'added_tokens.json'}: "
                f"{token['content']!r} is token {number}, and by tokenizer.json it would be {found}"
            )
    return Tokenizer(backend, {name: token["content"] for name, token in named.items() if token}, path)


def finished(backend: Any) -> Any:
    """Something with `encode` and `decode`, which from tokenizers 1.0 on is the compiled form."""
    return backend.compile() if hasattr(backend, "compile") else backend


def _class(settings: Settings, config: Settings) -> str:
    if kind := _CLASS_OF_FAMILY.get(str(config.get("model_type"))):
        return kind
    source = (settings if settings.get("tokenizer_class") else config).without_nulls()
    known = [*_CLASSES, *(f"{name}Fast" for name in _CLASSES if name.endswith("Tokenizer"))]
    return source.choice("tokenizer_class", known, "TokenizersBackend").removesuffix("Fast")


def _mark_spaces(description: Settings, settings: Settings, kind: str) -> None:
    """For most classes, tokenizer_config.json and not tokenizer.json says where a text gets a leading space."""
    if kind.endswith("LlamaTokenizer"):
        has_prefix = settings.flag("add_prefix_space", True)
        after_special_tokens = kind == "LlamaTokenizer" and settings.flag("legacy")
        scheme = "never" if not has_prefix else "always" if after_special_tokens else "first"
        space = "\N{LOWER ONE EIGHTH BLOCK}"
        steps: list[dict[str, Any]] = [{"type": "Replace", "pattern": {"String": space}, "content": " "}]
        steps += [{"type": "ByteFallback"}, {"type": "Fuse"}]
        steps += [{"type": "Strip", "content": " ", "start": 1, "stop": 0}] * has_prefix
        description["normalizer"], description["decoder"] = None, {"type": "Sequence", "decoders": steps}
        description["pre_tokenizer"] = {"type": "Metaspace", "replacement": space, "prepend_scheme": scheme}
        description["pre_tokenizer"]["split"] = False
    elif kind in ("GPT2Tokenizer", "Qwen2Tokenizer"):
        splitters = description.section("pre_tokenizer").sequence("pretokenizers")
        for step in splitters or [description.get("pre_tokenizer")]:
            if isinstance(step, dict) and step.get("type") == "ByteLevel":
                step["add_prefix_space"] = settings.flag("add_prefix_space")


def _token(settings: Settings, key: str, value: Any) -> dict[str, Any]:
    """The arguments of an `AddedToken`. Files give either those or only its text."""
    token = value if isinstance(value, dict) else {"content": value}
    flags = {flag: token[flag] for flag in _FLAGS if flag in token}
    if not isinstance(token.get("content"), str) or not all(isinstance(each, bool) for each in flags.values()):
        raise settings.error(key, "and a token must be text, or an object with its content and flags")
    return {"content": token["content"], **flags}


def _named_tokens(settings: Settings) -> dict[str, dict[str, Any] | None]:
    """None stands for a token that the file turns off."""
    sources = [(settings, key) for key in settings if key.endswith("_token")]
    sources = [(each, key) for each, key in sources if key in _STANDARD or isinstance(each[key], str | dict)]
    for group in ("model_specific_special_tokens", "extra_special_tokens"):
        if isinstance(settings.get(group), dict):
            sources += [(settings.section(group), key) for key in settings[group]]
    return {key: None if each[key] is None else _token(each, key, each[key]) for each, key in sources}


def _unnamed_tokens(settings: Settings) -> list[dict[str, Any]]:
    newer = settings.get("extra_special_tokens")
    key = "extra_special_tokens" if newer and not isinstance(newer, dict) else "additional_special_tokens"
    return [_token(settings, key, each) for each in settings.sequence(key)]


def _numbered_tokens(settings: Settings) -> dict[int, dict[str, Any]]:
    added = settings.section("added_tokens_decoder")
    if not all(number.isdecimal() for number in added):
        raise settings.error("added_tokens_decoder", "and its keys must be numbers")
    return {int(number): _token(added, number, token) for number, token in added.items()}


def _older_numbered_tokens(folder: Path, description: Settings) -> dict[int, dict[str, Any]]:
    """Those of added_tokens.json that tokenizer.json lacks."""
    added, known = read_settings(folder / "added_tokens.json", True), _texts(description)
    return {added.integer(text, least=0): {"content": text} for text in added if text not in known}


def _texts(description: Settings) -> set[str]:
    return {_token(description, "added_tokens", each)["content"] for each in description.sequence("added_tokens")}


def _build(description: Settings, numbered: dict[int, dict[str, Any]], special: list[dict[str, Any]]) -> Any:
    import tokenizers

    # Truncation, padding and dropout are left over from training.
    model = description.section("model") | ({"dropout": None} if "dropout" in description.section("model") else {})
    edited = json.dumps(description | {"truncation": None, "padding": None, "model": model})
    try:
        backend = tokenizers.Tokenizer.from_str(edited)
    except Exception as error:  # The position that it gives is in the edited text, and not in the file.
        raise ValueError(str(error).partition(" at line 1 column ")[0]) from None
    tokens = {token["content"]: token for _, token in sorted(numbered.items())}
    known = _texts(description)
    for token in special:
        text = token["content"]
        if text in tokens:
            tokens[text] = tokens[text] | {"special": True}
        elif text not in known:
            tokens[text] = token | {"special": True}
    backend.add_tokens([tokenizers.AddedToken(**token) for token in tokens.values()])
    return finished(backend)
