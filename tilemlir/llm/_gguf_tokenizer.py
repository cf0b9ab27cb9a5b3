"""Gives the tokenizers library the vocabulary that a GGUF file describes."""

from typing import Any

import tokenizers
from gguf import TokenType
from tokenizers import decoders, normalizers, pre_tokenizers

from tilemlir.llm._checkpoint import Settings, read
from tilemlir.llm._generation import Generation
from tilemlir.llm._template import Template
from tilemlir.llm._tokenizer import Tokenizer, finished

_PREFIX = "tokenizer.ggml."
_SPACE = "\N{LOWER ONE EIGHTH BLOCK}"
_LEAD, _UPPER, _LOWER = r"[^\r\n\p{L}\p{N}]?", r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
_WORDS = rf"(?i:'s|'t|'re|'ve|'m|'ll|'d)|{_LEAD}\p{{L}}+"
_SIGNS, _SPACES = r" ?[^\s\p{L}\p{N}]+", r"\s*[\r\n]+|\s+(?!\S)|\s+"
_LLAMA3 = rf"{_WORDS}|\p{{N}}{{1,3}}|{_SIGNS}[\r\n]*|{_SPACES}"
_QWEN = rf"{_WORDS}|\p{{N}}|{_SIGNS}[\r\n]*|{_SPACES}"
_TEKKEN = rf"{_LEAD}{_UPPER}*{_LOWER}+|{_LEAD}{_UPPER}+{_LOWER}*|\p{{N}}|{_SIGNS}[\r\n/]*|{_SPACES}"
_SPLITS = {
    **dict.fromkeys(("llama-bpe", "llama3", "llama-v3"), _LLAMA3),
    **dict.fromkeys(("qwen2", "deepseek-r1-qwen"), _QWEN),
    **{"tekken": _TEKKEN, "smollm": r"\p{N}", "gpt-2": None},
}
"""By `tokenizer.ggml.pre`, what a text is split into. For the last two, GPT-2's rules then split it further."""
_NAMED = {"bos": "bos", "eos": "eos", "unk": "unknown", "pad": "padding"}
_ENDS = ("<|eot_id|>", "<|eom_id|>", "<|end_of_text|>", "<|im_end|>", "<|endoftext|>", "<end_of_turn>")
"""A file names only one of its end tokens, so like llama.cpp we know the others by their text."""


def read_vocabulary(metadata: Settings) -> tuple[Tokenizer | None, Template | None, Generation]:
    own = {key.removeprefix(_PREFIX): value for key, value in metadata.items() if key.startswith(_PREFIX)}
    settings = Settings(own, metadata.path, _PREFIX)
    ends = [settings.integer(key, least=0) for key in ("eos_token_id", "eot_token_id", "eom_token_id") if key in own]
    tokenizer = None
    if settings.choice("model", ("gpt2", "llama", "none", "no_vocab"), "none") in ("gpt2", "llama"):
        tokenizer = read(metadata.path, lambda _: _tokenizer(settings))
        ends += [number for number, text in enumerate(settings["tokens"]) if text in _ENDS]
    source = metadata.get("tokenizer.chat_template")
    template = None if source is None else Template(str(source), metadata.path)
    return tokenizer, template, Generation.of(Settings({"eos_token_id": ends}, metadata.path))


def _tokenizer(settings: Settings) -> Tokenizer:
    texts = settings.sequence("tokens")
    kinds = _for_each_token(settings, "token_type", TokenType.NORMAL)
    named = {}
    for name, stored in _NAMED.items():
        if (key := f"{stored}_token_id") in settings and (number := settings.integer(key, least=0)) < len(texts):
            named[f"{name}_token"] = texts[number]
    settings.refuse({"remove_extra_whitespaces": (False,), "precompiled_charsmap": (), "add_eos_token": (False,)})
    vocabulary = {text: number for number, text in enumerate(texts)}
    if settings["model"] == "llama":
        backend, starts = _sentencepiece(settings, vocabulary, kinds, named.get("unk_token")), True
    else:
        backend, starts = _byte_level(settings, vocabulary)
    added = (TokenType.CONTROL, TokenType.UNKNOWN, TokenType.USER_DEFINED)
    backend.add_tokens(
        [
            tokenizers.AddedToken(text, special=kind != TokenType.USER_DEFINED, normalized=False)
            for text, kind in zip(texts, kinds, strict=True)
            if kind in added
        ]
    )
    if settings.flag("add_bos_token", starts):
        if "bos_token" not in named:
            raise settings.error("bos_token_id", "and must be the token that starts each text")
        start = {"id": "start", "ids": [settings["bos_token_id"]], "tokens": [named["bos_token"]]}
        backend.post_processor = tokenizers.processors.TemplateProcessing("start $A", special_tokens=[start])
    return Tokenizer(finished(backend), named, settings.path)


def _for_each_token(settings: Settings, key: str, default: Any) -> list[Any]:
    count = len(settings.sequence("tokens"))
    if len(values := settings.sequence(key) or [default] * count) != count:
        raise settings.error(key, f"and must have an entry for each of the {count} tokens")
    return values


def _byte_level(settings: Settings, vocabulary: dict[str, int]) -> tuple[Any, bool]:
    """With whether a text starts with a special token, unless the file says."""
    pattern = _SPLITS[settings.choice("pre", list(_SPLITS))]
    settings.refuse({"add_space_prefix": (False,)})
    is_newer = pattern in (_LLAMA3, _TEKKEN)
    merges = [tuple(each.split(" ")) for each in settings.sequence("merges")]
    backend = tokenizers.Tokenizer(tokenizers.models.BPE(vocabulary, merges, ignore_merges=is_newer))
    splits = [] if pattern is None else [pre_tokenizers.Split(tokenizers.Regex(pattern), "isolated")]
    to_bytes = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=not is_newer and pattern != _QWEN)
    backend.pre_tokenizer, backend.decoder = pre_tokenizers.Sequence([*splits, to_bytes]), decoders.ByteLevel()
    if pattern == _QWEN:
        backend.normalizer = normalizers.NFC()
    return backend, is_newer


def _sentencepiece(settings: Settings, vocabulary: dict[str, int], kinds: list[int], unknown: str | None) -> Any:
    """Any two neighbours merge that spell a token, and the one with the highest score first."""
    scores = _for_each_token(settings, "scores", 0.0)
    merges = [
        (text[:cut], text[cut:])
        for text in sorted(vocabulary, key=lambda text: -scores[vocabulary[text]])
        for cut in range(1, len(text) * (kinds[vocabulary[text]] == TokenType.NORMAL))
        if text[:cut] in vocabulary and text[cut:] in vocabulary
    ]
    backend = tokenizers.Tokenizer(tokenizers.models.BPE(vocabulary, merges, unk_token=unknown, byte_fallback=True))
    prefixes = settings.flag("add_space_prefix", True)
    backend.normalizer = normalizers.Sequence(
        [*[normalizers.Prepend(_SPACE)] * prefixes, normalizers.Replace(" ", _SPACE)]
    )
    steps = [decoders.Replace(_SPACE, " "), decoders.ByteFallback(), decoders.Fuse()]
    backend.decoder = decoders.Sequence([*steps, *[decoders.Strip(" ", 1)] * prefixes])
    return backend
