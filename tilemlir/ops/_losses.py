"""Cross-entropy, by itself and with the output layer before it."""

import math
import operator
from typing import Any

import tilemlir as tm
from tilemlir.language.promotion import promote, summing_dtype
from tilemlir.ops._calling import copy, floats, integers, op, produce, require_shape, widened
from tilemlir.ops._matmul import _linear, accumulator_of, multiply
from tilemlir.runtime import allocation
from tilemlir.runtime.array import refusal
from tilemlir.runtime.arrays import describe

# A chunk has as many tokens as the layer has inputs, so that its logits take about as much memory as the weight.
# With fewer than this, passes over the weight and its gradient would set the time.
_FEWEST_TOKENS = 512


def _label(labels: Any, row: Any, ignored: Any, words: Any) -> tuple[Any, Any, Any]:
    """A row's label, whether it counts, and whether it is a word. A wild one must not pass for a loss."""
    label = labels[row].astype(tm.i64)
    return label, label != ignored, (label >= 0) & (label < words)


@tm.kernel
def _cross_entropy(logits: Any, labels: Any, ignored: int, losses: Any, factors: Any, slopes: Any) -> None:
    """Writes the `losses`, their `slopes` times the `factors`, or both. The slopes may replace the logits."""
    words = int(logits.shape[-1])
    for row in tm.parallel(logits.shape[:-1]):
        label, counts, is_word = _label(labels, row, ignored, words)
        v, picked = widened(logits[*row, :]), widened(logits[*row, label])
        top = tm.max(v)
        weights = tm.exp(v - top)
        total = tm.sum(weights)
        if losses is not None:
            losses[row] = tm.where(counts, tm.where(is_word, tm.log(total) + (top - picked), math.nan), 0)
        if slopes is not None:
            factor = tm.where(is_word, tm.full((), 1, v.dtype) if factors is None else factors[row], math.nan)
            own = tm.arange(words, dtype=tm.i32) == label.astype(tm.i32)
            slopes[*row, :] = tm.where(counts, weights * (factor / total) - tm.where(own, factor, 0), 0)


def _checked_labels(labels: Any, shape: tuple[int, ...], ignore_index: Any) -> int:
    integers(labels, "labels", 0)
    require_shape(labels, "labels", shape)
    if isinstance(ignore_index, bool) or not hasattr(ignore_index, "__index__"):
        raise refusal("ignore_index", f"must be an integer, not {ignore_index!r}")
    if not -(2**63) <= operator.index(ignore_index) < 2**63:
        raise refusal("ignore_index", "is an integer that does not fit in 64 signed bits")
    return operator.index(ignore_index)


@op
def cross_entropy(logits: Any, labels: Any, ignore_index: int = -100, *, out: Any = None) -> Any:
    """Each row's `logsumexp(logits) - logits[label]`, in f32. It is 0 for `ignore_index`, and NaN for a wild label."""
    _, dtype, shape = floats(logits, "logits")
    ignored = _checked_labels(labels, shape[:-1], ignore_index)

    def run(out: Any) -> None:
        _cross_entropy(logits, labels, ignored, out, None, None)

    return produce(run, out, shape[:-1], summing_dtype(dtype), (), [logits, labels])


@tm.kernel
def _product(a: Any, b: Any, out: Any, adds: int) -> None:
    """`adds` is a number, so that one compilation serves the first chunk and the later ones."""
    for m, n in tm.parallel(tm.tiles(out.shape[0]), tm.tiles(out.shape[1])):
        total = tm.zeros((m, n), accumulator_of(a.dtype, b.dtype))
        for k in tm.pipeline(tm.tiles(a.shape[1])):
            total = multiply(a[m, k], b[k, n], total)
        if adds:
            out[m, n] += total
        else:
            out[m, n] = total


@tm.kernel
def _mean(losses: Any, labels: Any, ignored: int, out: Any, share: Any) -> None:
    for _ in tm.parallel(1):
        total, count = tm.zeros((), losses.dtype), tm.zeros((), tm.i64)
        for t in tm.serial(tm.tiles(losses.shape[0])):
            total, count = total + tm.sum(losses[t]), count + tm.sum(labels[t].astype(tm.i64) != ignored)
        out[()] = total / count.astype(total.dtype)
        if share is not None:
            share[()] = 1 / tm.maximum(count, 1).astype(total.dtype)


def loss_dtype(x: tm.DType, weight: tm.DType) -> tm.DType:
    return summing_dtype(promote(x, weight))


def checked_layer(x: Any, weight: Any, labels: Any, ignore_index: Any) -> tuple[tm.DType, int]:
    """The dtype of the loss, and the label to ignore."""
    (_, dtype, shape), (_, other, found) = floats(x, "x"), floats(weight, "weight")
    if len(found) != 2 or found[1] != shape[-1]:
        raise refusal("weight", f"must have the shape (words, {shape[-1]}) to suit `x`, not {found}")
    return loss_dtype(dtype, other), _checked_labels(labels, shape[:-1], ignore_index)


def in_chunks(x: Any, weight: Any, labels: Any, ignored: int, out: Any, slopes: tuple[Any, Any, Any] | None) -> None:
    """The mean loss. `slopes` get the gradients of the losses' sum by the rows of `x` and by `weight`, where they are
    not None, and what makes a mean of that sum."""
    (_, dtype, shape), (_, other, (words, width)) = describe(x, "x"), describe(weight, "weight")
    tokens, wide, (of_x, of_weight, share) = math.prod(shape[:-1]), loss_dtype(dtype, other), slopes or (None,) * 3
    x, labels = allocation.indexable(x), allocation.indexable(labels)
    if len(shape) != 2:
        x, labels = (_flat(each, rest) for each, rest in ((x, (tokens, width)), (labels, (tokens,))))
    step = max(1, tm.cdiv(tokens, max(1, tm.cdiv(tokens, max(width, _FEWEST_TOKENS)))))
    logits, losses = allocation.allocate(x, (step, words), wide), allocation.allocate(x, (tokens,), wide)
    narrow = promote(dtype, other)
    errors = None if slopes is None else logits if narrow == wide else allocation.allocate(x, (step, words), narrow)
    for start in range(0, max(tokens, 1), step):
        part, count = slice(start, start + step), min(step, tokens - start)
        own = None if errors is None else errors[:count]
        _linear(x[part], weight, None, logits[:count], False)
        _cross_entropy(logits[:count], labels[part], ignored, losses[part], None, own)
        if of_x is not None:
            _product(own, weight, of_x[part], False)
        if own is not None and of_weight is not None:
            _product(own.T, x[part], of_weight, start)
    _mean(losses, labels, ignored, out, share)


def _flat(array: Any, shape: tuple[int, ...]) -> Any:
    """Through a kernel, so that a graph or a repeated call copies it again."""
    _, dtype, own = describe(array, "array")
    copy(array, made := allocation.allocate(array, own, dtype))
    return made.reshape(shape)


@op
def linear_cross_entropy(x: Any, weight: Any, labels: Any, ignore_index: int = -100, *, out: Any = None) -> Any:
    """The mean `cross_entropy` of `x @ weight.T` over the labels that are not ignored, a chunk of rows at a time."""
    dtype, ignored = checked_layer(x, weight, labels, ignore_index)
    return produce(
        lambda out: in_chunks(x, weight, labels, ignored, out, None), out, (), dtype, (), [x, weight, labels]
    )
