"""A step of decoding for a fixed number of rows, as one graph."""

import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

import tilemlir as tm
from tilemlir import ops
from tilemlir.llm import _kernels as kernels
from tilemlir.llm._memory import on_host, placed
from tilemlir.llm._network import Network, Tokens
from tilemlir.llm._pages import PAGE_SIZE, Text

MOST_STEPS = 4
"""That a GPU takes before the host looks at their tokens."""


class Sampling(NamedTuple):
    temperature: float
    top_k: int
    top_p: float
    min_p: float
    repetition_penalty: float


class _Rows(NamedTuple):
    """All that a step knows of its rows. They are views of one array, so that one copy sets them."""

    text: Any
    table: Any
    streams: Any
    """The two halves of the number that picks a row's random numbers."""
    lengths: Any

    @classmethod
    def within(cls, words: Any, rows: int, pages: int) -> "_Rows":
        ends = itertools.accumulate((0, rows * pages * PAGE_SIZE, rows * pages, rows * 2, rows))
        *matrices, lengths = (words[start:end] for start, end in itertools.pairwise(ends))
        text, table, streams = (each.reshape(rows, -1) for each in matrices)
        return cls(text, table, streams, lengths)


class Decoder:
    """Each step reads the last token of every row, and draws the next. It needs nothing of the host in between."""

    def __init__(self, network: Network, samplings: Sequence[Sampling], pages: int) -> None:
        count = len(samplings)
        self._host_words = np.zeros(count * (pages * (PAGE_SIZE + 1) + 3), np.int32)
        self._words = network.empty(self._host_words.size, dtype=tm.i32)
        self._host_rows, rows = (_Rows.within(each, count, pages) for each in (self._host_words, self._words))
        self._recent = network.empty(count, MOST_STEPS, dtype=tm.i32)
        ids, positions, slots = (network.empty(count, dtype=tm.i32) for _ in range(3))
        seeds = network.empty(count, dtype=tm.i64)
        *columns, penalties = zip(*samplings, strict=True)
        kinds = np.float32, np.int64, np.float32, np.float32
        settings = [
            each[0] if len(set(each)) == 1 else placed(np.array(each, kind), network.target)
            for each, kind in zip(columns, kinds, strict=True)
        ]
        with tm.Graph() as self._step:
            kernels.last_tokens(rows, ids, positions, slots, seeds, PAGE_SIZE)
            scores = logits = network.predict(
                network.run(Tokens(ids, positions, slots, rows.table, rows.lengths, None))
            )
            if set(penalties) != {1}:
                scores = network.empty(*logits.shape)
                kernels.penalise(logits, rows, placed(np.array(penalties, np.float32), network.target), scores)
            kernels.append(logits, ops.sample(scores, seeds, *settings), network.empty(count), rows, self._recent)

    def run(self, texts: Sequence[tuple[Text, int] | None], steps: int) -> list[list[int]]:
        """The tokens that follow each text. It comes with its stream of random numbers, and None is an idle row."""
        rows = self._host_rows
        rows.table[...], rows.lengths[...] = -1, 1
        for row, each in enumerate(texts):
            if each is not None:
                text, stream = each
                rows.text[row, : len(text.tokens)], rows.table[row, : len(text.pages)] = text.tokens, text.pages
                rows.lengths[row], rows.streams[row] = len(text.tokens), divmod(stream, 1 << 31)
        self._words[...] = self._host_words
        for _ in range(steps):
            self._step()
        return [
            [recent[(length + step) % MOST_STEPS] for step in range(steps)]
            for recent, length in zip(on_host(self._recent).tolist(), rows.lengths.tolist(), strict=True)
        ]
