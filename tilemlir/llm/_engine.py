"""Decides which tokens each pass reads: prompts in chunks, and then a token of every running text at a time."""

import contextlib
import functools
import threading
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from tqdm.auto import tqdm

import tilemlir as tm
from tilemlir.llm._checkpoint import CheckpointError
from tilemlir.llm._decoder import MOST_STEPS, Decoder, Sampling
from tilemlir.llm._kernels import NO_TOKEN
from tilemlir.llm._memory import is_on_host, on_host, placed
from tilemlir.llm._network import Network, Tokens
from tilemlir.llm._pages import PAGE_SIZE, Pages, Text
from tilemlir.runtime import settings
from tilemlir.runtime.recording import refuse_in_graph
from tilemlir.runtime.table import Table

_MOST_ROWS = 64
_MOST_TOKENS = 1 << 16
"""No prompt joins others that would then have more."""
_CHUNK, _CUDA_CHUNK = 512, 2048
_LEAST_TABLE_PAGES = 64
_MOST_DECODERS = 8

# A text, and the first and the end of its positions that a pass reads.
Piece = tuple[Text, int, int]


class Request(Text):
    def __init__(
        self, prompt: Iterable[int], count: int, ends: frozenset[int], stream: int, sampling: Sampling
    ) -> None:
        super().__init__(prompt)
        self.left = count
        """How many more tokens it may get. Whoever reads them may set it to 0."""
        self.ends, self.stream, self.sampling = ends, stream, sampling
        self.is_new = True


class Engine:
    """Threads, and streams that are read in turn, may share it."""

    def __init__(self, network: Network) -> None:
        self._network = network
        self.chunk = _CUDA_CHUNK if network.target.startswith("cuda") else _CHUNK
        self.tokens_read = 0
        self._decoders: Table[object, Decoder] = Table(_MOST_DECODERS)
        self._pages = Pages(functools.partial(_resize, network, self._decoders))
        self._lock = threading.Lock()
        self._finished: deque[tuple[Text, bool]] = deque()
        """With whether others may use its pages. A stream can be collected at any time, so this takes no lock."""

    def generate(self, requests: Sequence[Request]) -> Iterator[tuple[int, int | None]]:
        """The number of a request with each of its tokens, and then with None."""
        waiting, running = deque(enumerate(requests)), dict[int, Request]()
        shares = not settings.CURRENT.get().reproducible
        try:
            while waiting or running:
                new = dict(_admitted(waiting, running.values()))
                running |= new
                with self._turn():
                    self._read_prompts([each for each in new.values() if each.left], shares)
                # Rows that have ended stay idle until they are half, since another number of rows is another graph.
                rows = dict(running)
                while 2 * len(running) > len(rows):
                    with self._turn():
                        found = self._decode(list(rows.values()))
                    for (number, request), tokens in zip(rows.items(), found, strict=True):
                        for token in tokens:
                            if request.left and _accepts(request, token):
                                yield number, token
                        if not request.left and number in running:
                            del running[number]
                            self._finished.append((request, shares))
                            yield number, None
        finally:
            self._finished.extend((each, shares) for each in running.values())

    def logits(self, prompts: Sequence[Sequence[int]], last: int | None) -> list[NDArray[np.float32]]:
        """Those of every position, or of the last ones."""
        counts = [min(len(each), last or len(each)) for each in prompts]
        results = {
            Text(each): np.empty((count, self._network.config.words), np.float32)
            for each, count in zip(prompts, counts, strict=True)
        }
        try:
            with self._turn():
                for pieces in self._chunks([(text, len(text.tokens)) for text in results]):
                    rows, done = self._read(pieces, only_caches=False), 0
                    for text, start, end in pieces:
                        done, skipped = done + end - start, len(text.tokens) - len(results[text])
                        if (count := end - max(start, skipped)) > 0:
                            found = on_host(self._network.predict(rows[done - count : done]))
                            results[text][end - skipped - count : end - skipped] = found
                        if end == len(text.tokens):
                            self._pages.release(text)
        finally:
            self._finished.extend((text, False) for text in results)
        return list(results.values())

    @contextlib.contextmanager
    def _turn(self) -> Iterator[None]:
        refuse_in_graph("a model's work", "it has graphs of its own")
        with self._lock, tm.target(self._network.target):
            while self._finished:
                text, shares = self._finished.popleft()
                if shares:
                    self._pages.publish(text)
                self._pages.release(text)
            if (dtype := self._network.wanted_dtype()) is not self._network.dtype:
                self._network.dtype = dtype
                self._pages.forget()
                _resize(self._network, self._decoders, self._pages.count)
            yield

    def _read_prompts(self, requests: Sequence[Request], shares: bool) -> None:
        """All but the last token of each, which is left to the first step of decoding."""
        for each in requests if shares else ():
            self._pages.reuse(each, len(each.tokens) - 1)
        self._pages.reserve((each, len(each.tokens) + min(each.left, MOST_STEPS) - 1) for each in requests)
        for pieces in self._chunks([(each, len(each.tokens) - 1) for each in requests]):
            self._read(pieces, only_caches=True)
        for each in requests if shares else ():
            self._pages.publish(each)

    def _chunks(self, wanted: Sequence[tuple[Text, int]]) -> Iterator[list[Piece]]:
        """Where a text is cut does not depend on the others, and so neither do its bits in reproducible mode."""
        chunks: list[list[Piece]] = []
        room = 0
        for text, length in wanted:
            for start in range(text.cached, length, self.chunk):
                end = min(length, start + self.chunk)
                if end - start > room or len(chunks[-1]) == _MOST_ROWS:
                    chunks.append([])
                    room = self.chunk
                chunks[-1].append((text, start, end))
                room -= end - start
        sizes = [sum(end - start for _, start, end in pieces) for pieces in chunks]
        with tqdm(desc="reading", total=sum(sizes), unit="token", delay=1, leave=False, disable=len(chunks) < 2) as bar:
            for pieces, size in zip(chunks, sizes, strict=True):
                yield pieces
                bar.update(size)

    def _read(self, pieces: Sequence[Piece], only_caches: bool) -> Any:
        self._pages.reserve((text, end) for text, _, end in pieces)
        table = np.full((len(pieces), _table_pages(text for text, _, _ in pieces)), -1, np.int32)
        for row, (text, _, _) in zip(table, pieces, strict=True):
            row[: len(text.pages)] = text.pages
        counts = [end - start for _, start, end in pieces]
        ids = np.concatenate([text.tokens[start:end] for text, start, end in pieces])
        positions = np.concatenate([np.arange(start, end) for _, start, end in pieces])
        slots = table[np.repeat(range(len(pieces)), counts), positions // PAGE_SIZE] * PAGE_SIZE + positions % PAGE_SIZE
        arrays: tuple[Any, ...] = ids, positions, slots, table, [end for _, _, end in pieces], np.cumsum([0, *counts])
        tokens = Tokens(*(placed(np.asarray(each, np.int32), self._network.target) for each in arrays))
        rows = self._network.run(tokens, only_caches)
        for text, _, end in pieces:
            text.cached = end
        self.tokens_read += len(ids)
        return rows

    def _decode(self, rows: Sequence[Request]) -> list[list[int]]:
        live = [each for each in rows if each.left]
        if not live:
            return [[] for _ in rows]
        # The first token comes alone, so that it comes soon.
        is_eager = is_on_host(self._network.target) or any(each.is_new for each in live)
        steps = min(1 if is_eager else MOST_STEPS, *(each.left for each in live))
        goes_on = not is_eager and all(each.left > steps for each in live)
        self._pages.reserve((each, len(each.tokens) + steps - 1 + goes_on) for each in live)
        key = len(rows), (pages := _table_pages(live)), settings.CURRENT.get()
        decoder = self._decoders.get(key) or self._decoders.add(key, Decoder(self._network, len(rows), pages))
        texts = [(each, each.stream) if each.left else None for each in rows]
        return decoder.run(texts, tuple(each.sampling for each in rows), steps, goes_on)


def _resize(network: Network, decoders: Table[object, Decoder], pages: int) -> None:
    """The graphs go first, since they would keep the whole of the old cache beside the new."""
    decoders.clear()
    network.resize(pages)


def _admitted(waiting: deque[tuple[int, Request]], running: Iterable[Request]) -> Iterator[tuple[int, Request]]:
    lengths = [len(each.tokens) for each in running]
    while waiting and len(lengths) < _MOST_ROWS:
        lengths.append(len(waiting[0][1].tokens))
        if len(lengths) > 1 and sum(lengths) > _MOST_TOKENS:
            return
        yield waiting.popleft()


def _table_pages(texts: Iterable[Text]) -> int:
    """Tables have few widths, since each is another graph."""
    return max(_LEAST_TABLE_PAGES, 1 << (max(len(each.pages) for each in texts) - 1).bit_length())


def _accepts(request: Request, token: int) -> bool:
    """Adds a token to its text, unless it ends that."""
    if token == NO_TOKEN:
        advice = 'its weights are damaged, or too large for its activations (try activations="f32")'
        raise CheckpointError(f"the model's logits are not finite: {advice}")
    request.cached, request.is_new = len(request.tokens), False
    if token in request.ends:
        request.left = 0
        return False
    request.tokens.append(token)
    request.left -= 1
    return True
