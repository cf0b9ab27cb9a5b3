"""`linear` on GGUF's types: one row against the read bandwidth, and many against our own product in f32."""

import functools
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

import tilemlir as tm
from tilemlir import ops, quant
from tilemlir.hardware.cpu import host_cpu
from tilemlir.tools.bench import BenchError
from tilemlir.tools.bench.calls import calling
from tilemlir.tools.bench.cpu import environment, roofline
from tilemlir.tools.bench.cpu.data import past_the_caches
from tilemlir.tools.bench.device import Choices
from tilemlir.tools.bench.method import Entrant, race
from tilemlir.tools.bench.results import Figure
from tilemlir.tools.bench.table import duration

# The weights and the bytes of a block.
_TYPES = {"Q8_0": (32, 34), "Q4_0": (32, 18), "Q4_K": (256, 144), "Q6_K": (256, 210)}
_SIDE, _ROWS = 4096, 512
# Of the largest element of the reference.
_TOLERANCES = {None: 2e-5, "int8": 2e-2}


def _one_row(choices: Choices) -> list[Figure]:
    """Calls cycle through copies, as through a model's layers, so that none is in a cache."""
    figures, threads, plain = [], tm.get_num_threads(), tm.empty(past_the_caches() // 4)
    plain[...] = 1
    for name in _TYPES:
        x, data = _inputs(1), _blocks(name)
        weights = [quant.from_gguf(data, name) for _ in range(past_the_caches() // data.nbytes + 1)]
        with ThreadPoolExecutor(threads) as pool:
            readers = {str(id(each)): each for each in roofline.readers(host_cpu(), plain, pool, threads)}
            times = _race(_products(x, weights) | readers, choices)
        bandwidth = plain.nbytes / min(times[each] for each in readers) / 1e9
        for kind in map(_described, _TOLERANCES):
            rate = data.nbytes * len(weights) / times[kind] / 1e9
            detail = f"{rate:.1f} GB/s of the file's bytes over {bandwidth:.1f} GB/s"
            figures.append(Figure(f"{name} on 1 row of {kind}, over the read bandwidth", rate / bandwidth, "", detail))
    return figures


def _many_rows(choices: Choices) -> list[Figure]:
    figures, x = [], _inputs(_ROWS)
    for name in _TYPES:
        weight = quant.from_gguf(_blocks(name), name)
        times = _race(
            _products(x, [weight]) | {"plain": functools.partial(ops.linear, x, weight.dequantize())}, choices
        )
        for kind in map(_described, _TOLERANCES):
            title = f"{name} on {_ROWS} rows of {kind}, over the speed of f32 weights"
            detail = f"{duration(times[kind])} against {duration(times['plain'])}"
            figures.append(Figure(title, times["plain"] / times[kind], "", detail))
    return figures


def _described(activations: str | None) -> str:
    return activations or "f32"


def _inputs(rows: int) -> Any:
    return np.random.default_rng(0).standard_normal(dtype=np.float32, out=tm.empty((rows, _SIDE)))


def _blocks(name: str) -> Any:
    """Random bytes. Each odd one is from 16 to 47, so that an f16 scale is finite and normal wherever it stands."""
    (weights, size), random = _TYPES[name], np.random.default_rng(0)
    data = random.integers(0, 256, (_SIDE, _SIDE // weights * size), np.uint8)
    data[:, 1::2] = data[:, 1::2] % 32 + 16
    return data


def _products(x: Any, weights: list[quant.Weight]) -> dict[str, Callable[[], Any]]:
    """For each kind of activations, a function that multiplies by all the weights. Its result is checked here."""
    expected = x[-8:].astype(np.float64) @ weights[0].dequantize().T

    def multiply(activations: str | None) -> Any:
        return [ops.linear(x, each, activations=activations) for each in weights][-1]

    for activations, tolerance in _TOLERANCES.items():
        if not (error := np.abs(multiply(activations)[-8:] - expected).max() / np.abs(expected).max()) <= tolerance:
            raise BenchError(f"the result is {error:.2g} of its largest element away from f64")
    return {_described(each): functools.partial(multiply, each) for each in _TOLERANCES}


def _race(functions: Mapping[str, Callable[[], Any]], choices: Choices) -> dict[str, float]:
    entrants = [Entrant(name, False, functools.partial(calling, each, [()])) for name, each in functions.items()]
    times = race(entrants, choices.method, environment.pause, lambda result: None)
    if error := next((each.error for each in times.values() if each.error), None):
        raise BenchError(error)
    return {name: each.median or np.inf for name, each in times.items()}


FIGURES: dict[str, Callable[[Choices], list[Figure]]] = {"quantised_row": _one_row, "quantised_rows": _many_rows}
