"""The gradients of the row ops, the products and the losses.

Each op's function writes the gradients in `wanted`, by the names of the arguments, given `grad`, that of a result which
is not empty. No sum uses atomics, so equal calls give equal bits. The native launcher repeats these functions, so only
kernels may write to `wanted` and to what `allocate` gives.
"""

import contextlib
import math
from collections.abc import Iterator, Sequence
from typing import Any

import torch

import tilemlir as tm
from tilemlir.ops import _elementwise, _losses, _matmul, _rows
from tilemlir.ops._calling import along, blocks, copy, inner_axis, lines, overlaps, runs_on_a_gpu, widened
from tilemlir.ops._rows import _add_pairs, normalised, weighted
from tilemlir.ops._segments import settled_offsets
from tilemlir.runtime import settings
from tilemlir.runtime.allocation import allocate
from tilemlir.runtime.tensors import dtype_of
from tilemlir.torch._autograd import Arguments
from tilemlir.torch._library import launch

# How many rows one program of a norm sums its weights' gradients over, unless that leaves too few programs.
_CHUNK, _FEWEST_CHUNKS = 16, {False: 24, True: 256}


def wide_empty(shape: Any, *sources: Any) -> Any:
    """For sums of the sources, on their device."""
    is_double = any(each.dtype == torch.float64 for each in sources)
    return allocate(sources[0], tuple(shape), tm.f64 if is_double else tm.f32)


def backwards(kernel: tm.Kernel, arguments: Sequence[Any], **gradients: Any) -> None:
    """Stores the gradients of a kernel's inputs. Those and the outputs' go by the names of the arguments."""
    launch(tm.vjp(kernel, accumulate=False), arguments, {f"grad_{name}": each for name, each in gradients.items()})


def _unread(grad: Any, *others: Any) -> Any:
    """In the place of an array of this shape that a gradient's kernel does not read. It is apart from the others."""
    return allocate(grad, tuple(grad.shape), dtype_of(grad.dtype, "grad")) if overlaps(grad, others) else grad


def settled(offsets: Any, rows: Any) -> Any:
    """The offsets as the forward took them."""
    return settled_offsets(offsets, [(wide_empty((len(rows), 1), rows), 0)])


@tm.kernel
def _sum_leading(terms: Any, out: Any) -> None:
    count = terms.ndim - out.ndim
    for *batch, n in tm.parallel((*out.shape[:-1], tm.tiles(out.shape[-1]))):
        total = tm.zeros((n,), tm.f64 if tm.f64 in (terms.dtype, out.dtype) else tm.f32)
        for *outer, m in tm.serial((*terms.shape[: count - 1], tm.tiles(terms.shape[count - 1]))):
            total += tm.sum(terms[*outer, m, *batch, n].astype(total.dtype), axis=0)
        out[*batch, n] = total


def sum_into(terms: Any, out: Any) -> None:
    """Sums over the axes along which `out` broadcasts to `terms`."""
    summed, kept = _split_axes(out.shape, terms.shape)
    if not summed:
        copy(terms.reshape(out.shape), out)
        return
    terms, out = terms.permute(*summed, *kept), out.view([terms.shape[axis] for axis in kept])
    _sum_leading(*((terms, out) if kept else (terms[..., None], out[None])))


def _split_axes(shape: Any, full: Any) -> tuple[list[int], list[int]]:
    """The axes of `full` that `shape` is stretched along, and the others."""
    padded = (1,) * (len(full) - len(shape)) + tuple(shape)
    summed = [axis for axis, extent in enumerate(full) if padded[axis] != extent]
    return summed, [axis for axis in range(len(full)) if axis not in summed]


@contextlib.contextmanager
def stretched(out: Any, shape: Any, grad: Any) -> Iterator[Any]:
    """Where to write the gradient of an argument that was broadcast to `shape`. It ends up summed into `out`."""
    if out is None or out.numel() == math.prod(shape):
        yield None if out is None else out.view(shape)
    else:
        yield (terms := wide_empty(shape, grad, out))
        sum_into(terms, out)


@tm.kernel
def _norm(grad: Any, x: Any, weight: Any, grad_x: Any, sums: Any, eps: float, centres: bool) -> None:
    rows, width = x.shape
    size = tm.cdiv(rows, sums.shape[1])
    for chunk in tm.parallel(sums.shape[1]):
        for_weight = for_bias = tm.zeros((int(width),), sums.dtype)
        for step in tm.serial(min(size, rows - chunk * size)):
            row = chunk * size + step
            normal, scale = normalised(lambda row=row: x[row, :].astype(sums.dtype), width, eps, centres)
            g = grad[row, :].astype(sums.dtype)
            scaled, for_weight = weighted(g, weight), for_weight + g * normal
            if centres:
                for_bias += g
            if grad_x is not None and centres:
                total, along = tm.reduce((scaled, scaled * normal), _add_pairs, (0, 0))
                grad_x[row, :] = (scaled - total / width - normal * (along / width)) * scale
            elif grad_x is not None:
                grad_x[row, :] = (scaled - normal * (tm.sum(scaled * normal) / width)) * scale
        sums[0, chunk, :] = for_weight
        if centres:
            sums[1, chunk, :] = for_bias


def _of_norm(wanted: Arguments, grad: Any, x: Any, weight: Any, eps: float, centres: bool) -> None:
    grad, x, grad_x = (each if each is None else _as_rows(each) for each in (grad, x, wanted.get("x")))
    is_wide = runs_on_a_gpu(x) and not settings.CURRENT.get().reproducible
    chunks = max(tm.cdiv(len(x), _CHUNK), min(len(x), _FEWEST_CHUNKS[is_wide]))
    sums = wide_empty((1 + centres, chunks, x.shape[1]), x, x if weight is None else weight)
    _norm(grad, x, weight, grad_x, sums, eps, centres)
    for name, terms in zip(("weight", "bias"), sums, strict=False):
        if name in wanted:
            _sum_leading(terms, wanted[name])


def rmsnorm(wanted: Arguments, grad: Any, x: Any, weight: Any, eps: float) -> None:
    _of_norm(wanted, grad, x, weight, eps, False)


def layernorm(wanted: Arguments, grad: Any, x: Any, weight: Any, bias: Any, eps: float) -> None:
    _of_norm(wanted, grad, x, weight, eps, True)


@tm.kernel
def _softmax(grad: Any, result: Any, mask: Any, grad_x: Any, axis: Any) -> None:
    """Masked once more, since the logarithm of a masked 0 sends back an infinity or a NaN."""
    for place in tm.parallel(lines(grad.shape, axis)):
        row = along(place, axis)
        shares, incoming = widened(result[row]), grad[row] if mask is None else tm.where(mask[row], grad[row], 0)
        found = shares * (incoming - tm.sum(shares * incoming, 0))
        grad_x[row] = found if mask is None else tm.where(mask[row], found, 0)


def softmax(wanted: Arguments, grad: Any, result: Any, x: None, mask: Any, axis: int) -> None:
    mask = None if mask is None else mask.expand(grad.shape)
    _softmax(grad, result, mask, wanted["x"], inner_axis(axis, tuple(grad.shape)))


def rope(wanted: Arguments, grad: Any, x: Any, cos: Any, sin: Any) -> None:
    half = (*grad.shape[:-1], grad.shape[-1] // 2)
    x = wanted["x"] if x is None else x  # Then it is not read.
    with stretched(wanted.get("cos"), half, grad) as grad_cos, stretched(wanted.get("sin"), half, grad) as grad_sin:
        arguments = x, cos.expand(half), sin.expand(half), _unread(grad, x, cos, sin)
        backwards(_rows._rope, arguments, out=grad, x=wanted.get("x"), cos=grad_cos, sin=grad_sin)


def swiglu(wanted: Arguments, grad: Any, gate: Any, up: Any) -> None:
    with stretched(wanted.get("up"), gate.shape, grad) as grad_up:
        arguments = gate, up.expand(gate.shape), _unread(grad, gate, up)
        backwards(_elementwise._swiglu, arguments, out=grad, gate=wanted.get("gate"), up=grad_up)


def gelu_residual(wanted: Arguments, grad: Any, x: Any, residual: None) -> None:
    if "x" in wanted:
        backwards(_elementwise._gelu_residual, (x, x, _unread(grad, x)), out=grad, x=wanted["x"])
    if "residual" in wanted:
        sum_into(grad, wanted["residual"])


def _product_into(left: Any, right: Any, out: Any) -> None:
    """`left @ right`. The batch axes that `out` lacks join the contraction, so that their sum takes no memory."""
    batch = torch.broadcast_shapes(left.shape[:-2], right.shape[:-2])
    summed, kept = _split_axes(out.shape[:-2], batch)
    if summed:
        (m, k), n, last = left.shape[-2:], right.shape[-1], len(batch)
        left = left.expand(*batch, m, k).permute(*kept, last, *summed, last + 1).flatten(len(kept) + 1)
        right = right.expand(*batch, k, n).permute(*kept, *summed, last, last + 1).flatten(len(kept), -2)
        batch = left.shape[:-2]
    _matmul.matmul(left, right, out=out.view(*batch, *out.shape[-2:]))


def matmul(wanted: Arguments, grad: Any, a: Any, b: Any) -> None:
    grad_a, grad_b = wanted.get("a"), wanted.get("b")
    if wanted.get("b", b).ndim == 1:
        grad, b, grad_b = (each if each is None else each.unsqueeze(-1) for each in (grad, b, grad_b))
    if wanted.get("a", a).ndim == 1:
        grad, a, grad_a = (each if each is None else each.unsqueeze(-2) for each in (grad, a, grad_a))
    if grad_a is not None:
        _product_into(grad, b.mT, grad_a)
    if grad_b is not None:
        _product_into(a.mT, grad, grad_b)


def _as_rows(x: Any) -> Any:
    return x.reshape(math.prod(x.shape[:-1]), x.shape[-1])


def linear(wanted: Arguments, grad: Any, x: Any, weight: Any, bias: Any) -> None:
    grad = _as_rows(grad)
    if "x" in wanted:
        _matmul.matmul(grad, weight, out=_as_rows(wanted["x"]))
    if "weight" in wanted:
        _matmul.matmul(grad.T, _as_rows(x), out=wanted["weight"])
    if "bias" in wanted:
        _sum_leading(grad, wanted["bias"])


@tm.kernel
def _sums_from_the_end(grad: Any, grad_x: Any, axis: Any) -> None:
    for place in tm.parallel(lines(grad.shape, axis)):
        grad_x[along(place, axis)] = tm.flip(tm.cumsum(tm.flip(grad[along(place, axis)], 0), 0), 0)


def cumsum(wanted: Arguments, grad: Any, x: None, axis: int) -> None:
    _sums_from_the_end(grad, wanted["x"], inner_axis(axis, tuple(grad.shape)))


@tm.kernel
def _clear(out: Any) -> None:
    for where in tm.parallel(blocks(out.shape)):
        out[where] = 0


@tm.kernel
def _put_back(grad: Any, indices: Any, grad_x: Any) -> None:
    for *row, k in tm.parallel((*grad.shape[:-1], tm.tiles(grad.shape[-1]))):
        grad_x[*row, indices[*row, k]] = grad[*row, k]


def ordering(wanted: Arguments, grad: Any, result: Any, axis: int, **_: Any) -> None:
    """Of `sort` and `topk`."""
    if grad[0].shape != wanted["x"].shape:
        _clear(wanted["x"])
    _put_back(*(each.movedim(axis, -1) for each in (grad[0], result[1], wanted["x"])))


def cross_entropy(wanted: Arguments, grad: Any, logits: Any, labels: Any, ignore_index: int) -> None:
    _losses._cross_entropy(logits, labels, ignore_index, None, grad, wanted["logits"])


@tm.kernel
def _scaled(source: Any, grad: Any, share: Any, out: Any) -> None:
    for where in tm.parallel(blocks(out.shape)):
        out[where] = source[where] * (grad[()] * share[()])


def linear_cross_entropy(wanted: Arguments, grad: Any, x: Any, weight: Any, labels: Any, ignore_index: int) -> None:
    """For a graph that was traced with no gradient in sight, and so did not find the slopes with the loss."""
    found = losses_and_slopes(x, weight, labels, ignore_index, "x" in wanted, "weight" in wanted)
    linear_cross_entropy_with_slopes(wanted, (grad,), found)


def losses_and_slopes(x: Any, weight: Any, labels: Any, ignore_index: int, by_x: bool, by_weight: bool) -> Any:
    """Making the gradients while each chunk's logits are at hand saves computing those again."""
    _, ignored = _losses.checked_layer(x, weight, labels, ignore_index)
    found = tuple(wide_empty(each, x, weight) for each in slope_shapes(x, weight, by_x, by_weight))
    loss, of_x, of_weight, share = found
    rows = of_x.view(math.prod(x.shape[:-1]), x.shape[-1]) if by_x else None
    _losses.in_chunks(x, weight, labels, ignored, loss, (rows, of_weight if by_weight else None, share))
    return found


def slope_shapes(x: Any, weight: Any, by_x: bool, by_weight: bool) -> tuple[Any, ...]:
    return (), x.shape if by_x else (0,), weight.shape if by_weight else (0,), ()


def linear_cross_entropy_with_slopes(wanted: Arguments, grad: Any, result: Any, **_: Any) -> None:
    for name, slopes in zip(("x", "weight"), result[1:], strict=False):
        if name in wanted:
            _scaled(slopes, grad[0], result[3], wanted[name])
