"""A model as users have it."""

import functools
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NoReturn

import numpy as np

import tilemlir as tm
from tilemlir import quant
from tilemlir.llm import _requests as requests
from tilemlir.llm._answers import Answer
from tilemlir.llm._checkpoint import CheckpointError, find, is_present
from tilemlir.llm._configuration import read_config
from tilemlir.llm._engine import Engine, Request
from tilemlir.llm._generation import Generation, read_generation
from tilemlir.llm._network import Network
from tilemlir.llm._source import Source
from tilemlir.llm._template import Template, read_template
from tilemlir.llm._tokenizer import Tokenizer, read_tokenizer
from tilemlir.llm._weights import Weights
from tilemlir.runtime import settings
from tilemlir.runtime.array import refusal
from tilemlir.runtime.caller import caller_location

_ACTIVATIONS = (None, "f32", "int8", "fp8")


def load(
    source: str | os.PathLike[str],
    target: str | None = None,
    *,
    quantize: str | None = None,
    activations: str | None = None,
) -> "Model":
    """A model from a folder, a `.gguf` file, or the hub's "owner/name" or "owner/name/file.gguf".

    `target` is by default that of `tm.target`, or "cpu". `quantize` is a format of `quant.quantize`, for the layers'
    matrices. `activations` is "int8" or "fp8" to quantise what multiplies quantised weights, or "f32" to keep CUDA from
    rounding it to 16 bits.
    """
    if not isinstance(source, str | os.PathLike):
        raise refusal("source", f"must be a name or a path, not a {type(source).__name__}")
    if activations not in _ACTIVATIONS:
        raise refusal("activations", f"must be one of {', '.join(map(repr, _ACTIVATIONS))}, not {activations!r}")
    if quantize is not None:
        try:
            quant.quantize(np.zeros((1, 32), np.float32), quantize)
        except tm.ArgumentError as error:
            raise refusal("quantize", error.cause.removeprefix("argument 'format' ")) from None
    target = (settings.CURRENT.get().target or "cpu") if target is None else target
    with tm.target(target):
        path = find(os.fspath(source))
        tensors: Source
        # The weights come last, so that a refusal does not wait for them.
        if path.is_dir():
            from tilemlir.llm._tensors import Tensors

            if not is_present(path / "config.json") and (files := sorted(path.glob("*.gguf"))):
                raise CheckpointError(f"{path} has no config.json: to load GGUF, name the file, such as {files[0]}")
            config, generation = read_config(path), read_generation(path)
            tokenizer = read_tokenizer(path) if is_present(path / "tokenizer.json") else None
            template, tensors = functools.partial(read_template, path), Tensors(path)
        else:
            from tilemlir.llm._gguf import GgufFile
            from tilemlir.llm._gguf_tokenizer import read_vocabulary

            tensors = GgufFile(path)
            config, (tokenizer, found, generation) = tensors.config, read_vocabulary(tensors.metadata)
            template = functools.partial(lambda: found)
        weights = Weights(config, tensors, target, quantize)
        if activations in ("int8", "fp8") and not weights.is_quantised:
            raise refusal("activations", f"is {activations!r}, which needs quantised weights: pass `quantize` too")
        return Model(str(path), Network(weights, activations), tokenizer, template, generation)


class Model:
    """What `load` gives. A *prompt* is text, a list of token ids, or a list of messages for the chat template.

    `target`, `words` and `positions` are where it runs, the size of its vocabulary, and its longest text.
    """

    def __init__(
        self,
        path: str,
        network: Network,
        tokenizer: Tokenizer | None,
        template: Callable[[], Template | None],
        generation: Generation,
    ) -> None:
        """Not for users."""
        self.path, self._engine, self._generation = path, Engine(network), generation
        self._optional_tokenizer, self._template = tokenizer, functools.cache(template)
        self.target, self.words, self.positions = network.target, network.config.words, network.config.positions

    def __repr__(self) -> str:
        return f"<model of {self.path} on {self.target}>"

    def __reduce__(self) -> NoReturn:
        raise tm.ArgumentError("a model cannot be pickled or copied: load it in each process", caller_location())

    @property
    def has_template(self) -> bool:
        """Whether it can take messages."""
        return self._template() is not None

    def generate(
        self, prompts: Any, tokens: int | None = None, *, stop: Any = None, seed: Any = 0, **sampling: Any
    ) -> Any:
        """The new part of a prompt, or of each in a list: ids for ids, and otherwise text.

        It has at most `tokens` tokens, and ends before an end token. `stop` has ids that replace those, or strings that
        also end it; `stop=()` leaves none. It is greedy unless `temperature`, `top_k`, `top_p` or `min_p` is given.
        `repetition_penalty` is a setting too.
        """
        batch, is_one = requests.as_batch(prompts)
        pieces: list[list[Any]] = [[] for _ in batch]
        for number, piece in self.stream(batch, tokens, stop=stop, seed=seed, **sampling):
            pieces[number].append(piece)
        answers = ["".join(each) if _is_text(prompt) else each for prompt, each in zip(batch, pieces, strict=True)]
        return answers[0] if is_one else answers

    def stream(
        self,
        prompts: Any,
        tokens: int | None = None,
        *,
        stop: Any = None,
        seed: Any = 0,
        variables: Mapping[str, Any] | None = None,
        **sampling: Any,
    ) -> Iterator[Any]:
        """As `generate`, but gives each piece of text, or each id, as it comes. For a list, pairs `(index, piece)`.

        `variables` are for the chat template, such as `{"enable_thinking": False}`.
        """
        batch, is_one = requests.as_batch(prompts)
        count = None if tokens is None else requests.whole(tokens, "tokens", 0)
        encoded = self._encoded(batch, 1 if count is None else count, variables)
        ends, strings = requests.checked_stops(stop, self._generation, self.words)
        if strings and not all(map(_is_text, batch)):
            raise refusal("stop", "has a string, and an answer in ids can only end at an id")
        ends |= {token for text in strings if (token := self._tokenizer.special_token(text)) is not None}
        choices = zip(
            requests.streams(encoded, seed), requests.samplings(sampling, self._generation, len(batch)), strict=True
        )
        asked = [
            Request(ids, self.positions - len(ids) if count is None else count, ends, *choice)
            for ids, choice in zip(encoded, choices, strict=True)
        ]
        answers = [
            Answer(self._tokenizer, strings, ids if isinstance(prompt, str) else ()) if _is_text(prompt) else None
            for prompt, ids in zip(batch, encoded, strict=True)
        ]
        pieces = self._pieces(asked, answers)
        return (piece for _, piece in pieces) if is_one else pieces

    def chat(self, messages: Sequence[Mapping[str, Any]], tokens: int | None = None, **options: Any) -> Any:
        """The assistant's next answer to messages, which each have a "role" and a "content". Options are `stream`'s.

        What the cache still has of earlier turns is not read again.
        """
        batch = requests.as_batch(messages)[0] if isinstance(messages, Sequence) else []
        if not batch or not all(map(_is_chat, batch)):
            raise refusal("messages", 'must be a list such as [{"role": "user", "content": "Hello"}]')
        return self.generate(messages, tokens, **options)

    def logits(self, prompts: Any, last: int | None = None) -> Any:
        """For a prompt, or each in a list, an f32 array `[positions, words]` of what each position expects next.

        With `last`, it has only that many of the last positions.
        """
        batch, is_one = requests.as_batch(prompts)
        found = self._engine.logits(self._encoded(batch, 0), None if last is None else requests.whole(last, "last", 1))
        return found[0] if is_one else found

    def encode(self, prompt: Any, variables: Mapping[str, Any] | None = None) -> list[int]:
        """The ids that the model reads for a prompt."""
        return self._ids(prompt, variables)

    def decode(self, ids: Sequence[int]) -> str:
        """Their text, without special tokens."""
        return self._tokenizer.decode(requests.checked_ids(ids, "ids", self.words))

    def _ids(self, prompt: Any, variables: Mapping[str, Any] | None, most: int | None = None) -> list[int]:
        """Text whose start alone has far more than `most` tokens is refused before the rest is read."""
        if not _is_text(prompt := requests.listed(prompt)):
            return requests.checked_ids(prompt, "prompts", self.words)
        text = prompt if isinstance(prompt, str) else self._rendered(prompt, variables)
        if most and len(text) > 32 * most and len(self._tokenizer.encode(text[: 16 * most])) > 2 * most:
            raise refusal("prompts", f"needs more than {2 * most} tokens, and the model has {most} positions")
        return self._tokenizer.encode(text, add_special_tokens=isinstance(prompt, str))

    def _rendered(self, messages: Sequence[Any], variables: Mapping[str, Any] | None) -> str:
        for message in messages:
            if (
                not isinstance(message, Mapping)
                or "role" not in message
                or not message.keys() & {"content", "tool_calls"}
            ):
                raise refusal("messages", f'must each have a "role" and a "content", unlike {message!r:.100}')
        if (template := self._template()) is None:
            raise CheckpointError(f"{self.path} has no chat template, so it takes only text and ids")
        if not isinstance(variables, Mapping | None):
            raise refusal("variables", f"must be a dictionary, not a {type(variables).__name__}")
        return template.render(messages, {**self._tokenizer.special_tokens, **(variables or {})})

    @property
    def _tokenizer(self) -> Tokenizer:
        if self._optional_tokenizer is None:
            raise CheckpointError(f"{self.path} has no tokenizer.json or vocabulary, so it takes only token ids")
        return self._optional_tokenizer

    def _encoded(self, batch: Sequence[Any], room: int, variables: Mapping[str, Any] | None = None) -> list[list[int]]:
        encoded = [
            requests.checked_ids(self._ids(each, variables, self.positions), "prompts", self.words) for each in batch
        ]
        for ids in encoded:
            if not ids:
                raise refusal("prompts", "has an empty prompt, and a model needs a token to start from")
            if len(ids) + room > self.positions:
                raise refusal(
                    "prompts", f"needs {len(ids)} + {room} tokens, and the model has {self.positions} positions"
                )
        return encoded

    def _pieces(self, asked: Sequence[Request], answers: Sequence[Answer | None]) -> Iterator[tuple[int, Any]]:
        for number, token in self._engine.generate(asked):
            if (answer := answers[number]) is None:
                if token is not None:
                    yield number, token
                continue
            piece = answer.add(token)
            if answer.has_stopped:
                asked[number].left = 0
            if piece:
                yield number, piece


def _is_chat(prompt: Any) -> bool:
    return isinstance(prompt, list) and bool(prompt) and isinstance(prompt[0], Mapping)


def _is_text(prompt: Any) -> bool:
    return isinstance(prompt, str) or _is_chat(prompt)
