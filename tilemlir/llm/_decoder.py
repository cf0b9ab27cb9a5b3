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
from tilemlir.runtime.table import Table

MOST_STEPS = 4
"""That a GPU takes before the host looks at their tokens."""
_MOST_SAMPLINGS = 4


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

    def __init__(self, network: Network, count: int, pages: int) -> None:
        self._network, self._host_words = network, np.zeros(count * (pages * (PAGE_SIZE + 1) + 3), np.int32)
        self._words = network.empty(self._host_words.size, dtype=tm.i32)
        self._host_rows, self._rows = (_Rows.within(each, count, pages) for each in (self._host_words, self._words))
        self._recent, self._seeds = network.empty(count, MOST_STEPS, dtype=tm.i32), network.empty(count, dtype=tm.i64)
        self._steps: Table[object, tm.Graph] = Table(_MOST_SAMPLINGS)
        self._begun: object = None
        """The graph, the texts and the lengths of a step that was started early."""
        ids, positions, slots = (network.empty(count, dtype=tm.i32) for _ in range(3))
        with tm.Graph() as self._predict:
            kernels.last_tokens(rows := self._rows, ids, positions, slots, self._seeds, PAGE_SIZE)
            self._logits = network.predict(network.run(Tokens(ids, positions, slots, rows.table, rows.lengths, None)))

    def _step(self, samplings: tuple[Sampling, ...]) -> tm.Graph:
        """The layers take far longer to record than to join, so new settings record only the draw."""
        network, logits, rows = self._network, self._logits, self._rows
        *columns, penalties = zip(*samplings, strict=True)
        kinds = np.float32, np.int64, np.float32, np.float32
        settings = [
            each[0] if len(set(each)) == 1 else placed(np.array(each, kind), network.target)
            for each, kind in zip(columns, kinds, strict=True)
        ]
        with tm.Graph() as step:
            self._predict()
            scores = logits
            if set(penalties) != {1}:
                scores = network.empty(*logits.shape)
                kernels.penalise(logits, rows, placed(np.array(penalties, np.float32), network.target), scores)
            drawn = ops.sample(scores, self._seeds, *settings)
            kernels.append(logits, drawn, network.empty(len(samplings)), rows, self._recent)
        return step

    def run(
        self, texts: Sequence[tuple[Text, int] | None], samplings: tuple[Sampling, ...], steps: int, goes_on: bool
    ) -> list[list[int]]:
        """The tokens that follow each text. It comes with its stream of random numbers, and None is an idle row.

        With `goes_on` it starts one more step, which keeps a GPU busy until the next call for the same texts.
        """
        rows, graph = self._host_rows, self._steps.get(samplings) or self._steps.add(samplings, self._step(samplings))
        lengths = [len(each[0].tokens) if each else None for each in texts]
        has_begun, self._begun = self._begun == (graph, list(texts), lengths), None
        table = rows.table.copy()
        self._list_pages(texts)
        if not has_begun:
            self._list_tokens(texts)
            self._words[...] = self._host_words
        elif not np.array_equal(table, rows.table):
            self._rows.table[...] = rows.table
        for _ in range(steps - has_begun):
            graph()
        recents = on_host(self._recent)
        if goes_on:
            graph()
            self._begun = graph, list(texts), [each and each + steps for each in lengths]
        return [
            [recent[(length + step) % MOST_STEPS] for step in range(steps)]
            for recent, length in zip(recents.tolist(), [each or 1 for each in lengths], strict=True)
        ]

    def _list_pages(self, texts: Sequence[tuple[Text, int] | None]) -> None:
        self._host_rows.table[...] = -1
        for pages, each in zip(self._host_rows.table, texts, strict=True):
            if each is not None:
                pages[: len(each[0].pages)] = each[0].pages

    def _list_tokens(self, texts: Sequence[tuple[Text, int] | None]) -> None:
        rows = self._host_rows
        rows.lengths[...] = 1
        for row, each in enumerate(texts):
            if each is not None:
                text, stream = each
                rows.text[row, : len(text.tokens)] = text.tokens
                rows.lengths[row], rows.streams[row] = len(text.tokens), divmod(stream, 1 << 31)
