"""The gradients of grouped products, of mixtures of experts, and of the delta rule."""

from typing import Any

import torch

import tilemlir as tm
from tilemlir.ops import _delta_rule, _experts
from tilemlir.ops._calling import runs_on_a_gpu, widened
from tilemlir.ops._matmul import accumulator_of, multiply
from tilemlir.ops._scoring import default_scale
from tilemlir.torch._autograd import Arguments
from tilemlir.torch._gradients import backwards, settled, sum_into, wide_empty
from tilemlir.torch._library import launch

# The state is kept once for each chunk of this many tokens.
_CHUNK, _CHUNK_ON_MATRIX_UNITS = 32, 64


def grouped_linear(wanted: Arguments, grad: Any, x: Any, weight: Any, offsets: Any) -> None:
    if "x" in wanted:
        _experts.grouped_linear(grad, weight.mT, offsets, out=wanted["x"])
    if "weight" in wanted:
        _of_weights(x, settled(offsets, x), grad, wanted["weight"])


@tm.kernel
def _of_weights(x: Any, offsets: Any, grad: Any, out: Any) -> None:
    for e, n, k in tm.parallel(out.shape[0], tm.tiles(out.shape[1]), tm.tiles(out.shape[2])):
        total = tm.zeros((n, k), accumulator_of(x.dtype, grad.dtype))
        for m in tm.pipeline(tm.tiles(offsets[e + 1], start=offsets[e])):
            total = multiply(grad[m, n].T, x[m, k], total)
        out[e, n, k] = total


@tm.kernel
def _moved(source: Any, choices: Any, out: Any, each: int, is_back: bool) -> None:
    """Into the order of the experts, or back. `each` choices share a row. A choice of no row reads zeros."""
    for p, n in tm.parallel(choices.shape[0], tm.tiles(out.shape[1])):
        if is_back:
            out[choices[p], n] = source[p, n]
        else:
            out[p, n] = source[choices[p] // int(each), n]


@tm.kernel
def _activated(both: Any, shares: Any, hidden: Any) -> None:
    inner = int(hidden.shape[1])
    for p in tm.parallel(hidden.shape[0]):
        gate = widened(both[p, :inner])
        hidden[p, :] = gate / (1 + tm.exp(-gate)) * both[p, inner:] * shares[p, 0]


def moe(wanted: Arguments, grad: Any, x: Any, gate_up: Any, down: Any, experts: Any, weights: Any) -> None:
    """Each choice's share is applied before the last product, so that product need not be made again."""
    grad, x, experts = (tokens[None].flatten(0, -2) for tokens in (grad, x, experts))
    count, each = experts.numel(), experts.shape[1]
    offsets, choices = x.new_empty(len(down) + 1, dtype=torch.int64), x.new_full((count,), count, dtype=torch.int64)
    _experts._route(experts, offsets, choices)

    def ordered(source: Any, sharing: int) -> Any:
        _moved(source, choices, out := source.new_empty(count, source.shape[1]), sharing, False)
        return out

    def unordered(source: Any, out: Any) -> Any:
        _moved(source, choices, out.zero_(), 1, True)
        return out

    rows, incoming, shares = ordered(x, each), ordered(grad, each), ordered(weights.reshape(count, 1), 1)
    both, hidden = x.new_empty(count, gate_up.shape[1]), x.new_empty(count, down.shape[2])
    _experts.grouped_linear(rows, gate_up, offsets, out=both)
    if "down" in wanted:
        _activated(both, shares, hidden)
        _of_weights(hidden, offsets, incoming, wanted["down"])
    of_both, of_shares = torch.empty_like(both), torch.empty_like(shares)
    _experts.grouped_linear(incoming, down.mT, offsets, out=hidden)
    backwards(_activated, (both, shares, hidden), hidden=hidden, both=of_both, shares=of_shares)
    if "weights" in wanted:
        unordered(of_shares, wanted["weights"].view(count, 1))
    if "gate_up" in wanted:
        _of_weights(rows, offsets, of_both, wanted["gate_up"])
    if "x" in wanted:
        _experts.grouped_linear(of_both, gate_up.mT, offsets, out=rows)
        sum_into(unordered(rows, torch.empty_like(rows)).view(len(x), each, -1), wanted["x"].view(x.shape)[:, None])


def gated_delta_rule(
    wanted: Arguments, grad: Any, result: Any, q: Any, k: Any, v: Any, g: Any, beta: Any, state: Any, scale: Any
) -> None:
    batch, length, heads, _ = v.shape
    options = default_scale(q.shape[3]) if scale is None else scale, heads // q.shape[2]
    chunk = _CHUNK_ON_MATRIX_UNITS if q.itemsize == 2 and runs_on_a_gpu(q) else _CHUNK
    shapes = [(batch, heads, tm.cdiv(length, chunk), rows, chunk) for rows in (chunk, chunk, 2)]
    notes = (q.new_empty(shapes[0]), q.new_empty(shapes[1]), wide_empty(shapes[2], q))
    of_notes = tuple(wide_empty(shape, q) for shape in shapes)
    # Both kernels add to these.
    of_q, of_k = (wide_empty(q.shape, q) if name in wanted else None for name in "qk")
    _delta_rule._within_chunks(q, k, g, beta, notes, *options)
    backwards(
        _delta_rule._across_chunks,
        ((q, k, v), notes, state, *result, *options),
        out=grad[0],
        last=grad[1],
        qkv=(of_q, of_k, wanted.get("v")),
        notes=of_notes,
        state=wanted.get("state"),
    )
    gradients = {"q": of_q, "k": of_k, **{name: wanted[name].zero_() for name in ("g", "beta") if name in wanted}}
    if given := {f"grad_{name}": each for name, each in gradients.items() if each is not None}:
        launch(tm.vjp(_delta_rule._within_chunks), (q, k, g, beta, notes, *options), given | {"grad_notes": of_notes})
    for name in wanted.keys() & {"q", "k"}:
        wanted[name].copy_(gradients[name])
