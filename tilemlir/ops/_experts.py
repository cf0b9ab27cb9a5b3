"""Products whose rows each pick one of a stack of weights."""

import math
from typing import Any

import tilemlir as tm
from tilemlir.language.promotion import summing_dtype
from tilemlir.ops import _calling
from tilemlir.ops._calling import Shape, floats, integers, op, produce, require_shape, widened
from tilemlir.ops._elementwise import _swiglu
from tilemlir.ops._flattening import read_as_matrix, write_as_matrix
from tilemlir.ops._matmul import accumulator_of, multiply, product_dtype
from tilemlir.ops._quantised import codes_dtype
from tilemlir.ops._runs import (
    Form,
    form_for,
    goes_by_groups,
    outputs_of,
    product_by_groups,
    product_of_rounded,
    round_rows,
)
from tilemlir.ops._segments import clipped, count_segments, settled_offsets, typical_length
from tilemlir.quant import Weight
from tilemlir.runtime import allocation, arrays
from tilemlir.runtime.array import HOST, refusal

# More tokens than fit in this many bytes of activations go through the experts in turns.
_WORKSPACE_BYTES = 1 << 30
_EXPERTS_A_CHOICE = 4


def _checked_stack(weight: Any, name: str, x: Any) -> tuple[tm.DType, Shape]:
    """Its shape, and the dtype that it counts as. A quantised one takes that of `x`."""
    if not isinstance(weight, Weight):
        return floats(weight, name)[1:]
    if (device := arrays.read(x, "x").device) != weight.device:
        raise refusal(name, f"is on {weight.device} and 'x' is on {device}: move it with .to()")
    return _calling.activations(x, "x").dtype, weight.shape


def _arrays(*weights: Any) -> list[Any]:
    """Those that `out` could overlap."""
    return [each for each in weights if not isinstance(each, Weight)]


@tm.function
def _each_tile(weight: Any, groups: Any, columns: Any, work: Any) -> None:
    """Calls `work` with a group, a range of its rows, and an element of the domain `columns`.

    `groups` is their offsets and their typical number of rows, or a matrix of each row's group, in order.
    """
    if isinstance(groups, tuple):
        offsets, typical = groups
        for e in tm.parallel(weight.shape[0]):
            start = offsets[e]
            for m, n in tm.parallel(tm.tiles(tm.expect(offsets[e + 1] - start, typical)), columns):
                work(e, m + start, n)
    else:
        for t, j, m, n in tm.parallel(*groups.shape, tm.tiles(1, 1), columns):
            work(groups[t, j], m + (t * groups.shape[1] + j), n)


def _tokens(groups: Any, m: Any) -> Any:
    """The rows of the tokens. Where `groups` is a matrix, each of its rows shares one."""
    return m if isinstance(groups, tuple) else m + (m.start // groups.shape[1] - m.start)


@tm.kernel
def _grouped(x: Any, weight: Any, groups: Any, places: Any, out: Any, has_tokens: bool = False) -> None:
    """With `places`, those are the rows of `out` that the rows of `x` give."""

    def work(e: Any, m: Any, n: Any) -> None:
        total = tm.zeros((m, n), accumulator_of(x.dtype, weight.dtype))
        for k in tm.pipeline(tm.tiles(x.shape[1])):
            rows, matrix = x[_tokens(groups, m) if has_tokens else m, k], weight[e, n, k]
            total = multiply(rows, (matrix.astype(x.dtype) if isinstance(weight, Weight) else matrix).T, total)
        out[m if places is None else places[m], n] = total

    _each_tile(weight, groups, tm.tiles(out.shape[1]), work)


@tm.kernel
def _grouped_by_runs(
    x: Any, weight: Any, groups: Any, places: Any, out: Any, has_tokens: bool, form: Form, codes: tm.DType | None
) -> None:
    """As `_grouped`, for a quantised stack, whose scales apply to the sum of each run. `x` is rounded to `codes`."""
    source = x if codes is None else round_rows(x, weight, codes, form)

    def work(e: Any, m: Any, outputs: Any) -> None:
        rows, e = _tokens(groups, m) if has_tokens else m, clipped(e, 0, weight.shape[0] - 1)
        product = product_by_groups if codes is None else product_of_rounded
        n, total = product(source, weight, (rows, outputs), form, (e,))
        out[m if places is None else places[m][:, None], n] = total

    _each_tile(weight, groups, outputs_of(x, weight, out, form), work)


def _multiply(
    x: Any, weight: Any, groups: Any, places: Any, out: Any, codes: tm.DType | None, has_tokens: bool = False
) -> None:
    rows, on_gpu = groups[1] if isinstance(groups, tuple) else 1, isinstance(weight, Weight) and weight.device != HOST
    if isinstance(weight, Weight) and (codes is not None or goes_by_groups(rows, on_gpu)):
        # A group's one row is not the first, as that form has it.
        _grouped_by_runs(x, weight, groups, places, out, has_tokens, form_for(max(2, rows), on_gpu), codes)
    else:
        _grouped(x, weight, groups, places, out, has_tokens)


@op
def grouped_linear(x: Any, weight: Any, offsets: Any, *, activations: str | None = None, out: Any = None) -> Any:
    """Rows `offsets[e]` to `offsets[e + 1]` of `x` by `weight[e].T`. Rows that are in no group give zeros.

    `weight` may be a `quant.Weight`, and `activations` is then as for `linear`.
    """
    (_, dtype, shape), (other, found) = floats(x, "x"), _checked_stack(weight, "weight", x)
    if len(shape) != 2:
        raise refusal("x", f"must have the shape (rows, inputs), not {shape}")
    if len(found) != 3 or found[2] != shape[1]:
        raise refusal("weight", f"must have the shape (groups, outputs, {shape[1]}) to suit `x`, not {found}")
    count_segments(offsets, "offsets", found[0], "each group of `weight`")
    codes = codes_dtype(activations, weight)

    def run(out: Any) -> None:
        groups = settled_offsets(offsets, [(out, 0)]), typical_length(shape[0], found[0])
        _multiply(x, weight, groups, None, out, codes)

    return produce(run, out, (shape[0], found[1]), product_dtype(dtype, other), (), [x, *_arrays(weight), offsets])


@tm.kernel
def _route(experts: Any, offsets: Any, choices: Any) -> None:
    """Sorts the numbers of the elements of `experts` by their values, stably, and notes where each expert's start."""
    each, count = int(experts.shape[1]), offsets.shape[0] - 1

    def chosen(p: Any) -> Any:
        return experts[p.index // each, p.index % each]

    for e in tm.parallel(count + 1):
        place = tm.zeros((), tm.i64)
        for p in tm.serial(tm.tiles(choices.shape[0])):
            place += tm.sum((chosen(p) >= 0) & (chosen(p) < e))
        offsets[e] = place
        for p in tm.serial(tm.tiles(choices.shape[0] if e < count else 0)):
            is_mine = chosen(p) == e
            tm.store(choices, place + tm.cumsum(is_mine) - 1, p.index, where=is_mine)
            place += tm.sum(is_mine)


@tm.kernel
def _gather(x: Any, offsets: Any, choices: Any, rows: Any, each: int) -> None:
    for p, n in tm.parallel(choices.shape[0], tm.tiles(x.shape[1])):
        if p < offsets[offsets.shape[0] - 1]:
            rows[p, n] = x[choices[p] // int(each), n]


@tm.kernel
def _gate_and_up(x: Any, gate_up: Any, groups: Any, hidden: Any) -> None:
    inner = hidden.shape[1]

    def work(e: Any, m: Any, n: Any) -> None:
        gate = up = tm.zeros((m, n), accumulator_of(x.dtype, gate_up.dtype))
        for k in tm.pipeline(tm.tiles(x.shape[1])):
            rows = x[_tokens(groups, m), k]
            gate, up = multiply(rows, gate_up[e, n, k].T, gate), multiply(rows, gate_up[e, n + inner, k].T, up)
        hidden[m, n] = gate / (1 + tm.exp(-gate)) * up

    _each_tile(gate_up, groups, tm.tiles(inner), work)


@tm.kernel
def _mix(answers: Any, experts: Any, weights: Any, out: Any, count: int) -> None:
    each = int(experts.shape[1])
    for t, n in tm.parallel(out.shape[0], tm.tiles(out.shape[1])):
        total = widened(tm.zeros((n,), answers.dtype))
        for j in range(each):
            is_real = (experts[t, j] >= 0) & (experts[t, j] < count)
            total += tm.where(is_real, widened(answers[t * each + j, n]) * weights[t, j].astype(total.dtype), 0)
        out[t, n] = total


@op
def moe(
    x: Any, gate_up: Any, down: Any, experts: Any, weights: Any, *, activations: str | None = None, out: Any = None
) -> Any:
    """The sum over `j` of `weights[t, j]` times what the SwiGLU layer `experts[t, j]` makes of the token `x[t]`.

    `gate_up` is [experts, 2 * inner, width] with the gate first, and `down` is [experts, width, inner]. A number that
    is no expert's, such as -1, adds nothing. The stacks may be `quant.Weight`s, and `activations` is then as for
    `linear`.
    """
    (_, dtype, shape), first = _calling.activations(x, "x"), _checked_stack(gate_up, "gate_up", x)[1]
    tokens, width = math.prod(shape[:-1]), shape[-1]
    if len(first) != 3 or first[1] % 2 or first[2] != width:
        raise refusal("gate_up", f"must have the shape (experts, 2 * inner, {width}) to suit `x`, not {first}")
    count, inner = first[0], first[1] // 2
    if (second := _checked_stack(down, "down", x)[1]) != (count, width, inner):
        raise refusal("down", f"must have the shape {(count, width, inner)} to suit `gate_up`, not {second}")
    if (chosen := integers(experts, "experts").shape)[:-1] != shape[:-1] or not chosen[-1]:
        wanted = ", ".join(map(str, (*shape[:-1], "k")))
        raise refusal("experts", f"must have the shape ({wanted}), with at least one for each token, not {chosen}")
    floats(weights, "weights")
    require_shape(weights, "weights", chosen)
    each, codes = chosen[-1], codes_dtype(activations, gate_up, down)

    def run(out: Any) -> None:
        # The second half of a quantised stack may start within a panel, so one product makes both.
        wide = summing_dtype(dtype) if isinstance(gate_up, Weight) else None
        row_bytes = (inner + width) * dtype.itemsize + (2 * inner * wide.itemsize if wide else 0)
        turns = max(1, tm.cdiv(tokens * each * row_bytes, _WORKSPACE_BYTES))
        step = max(1, tm.cdiv(tokens, turns))
        hidden, answers = (allocation.allocate(x, (step * each, size), dtype) for size in (inner, width))
        both = allocation.allocate(x, (step * each, 2 * inner), wide) if wide else None
        matrices = *map(read_as_matrix, (x, experts, weights)), out
        for start in range(0, tokens, step):
            rows, picks, shares, result = (matrix[start : start + step] for matrix in matrices)
            groups, choices = picks, None
            # Where few tokens would share an expert, sorting them saves nothing.
            if tokens > 1 and tokens * each * _EXPERTS_A_CHOICE > count:
                offsets, choices = (allocation.allocate(x, (n,), tm.i64) for n in (count + 1, picks.shape[0] * each))
                _route(picks, offsets, choices)
                _gather(rows, offsets, choices, answers, each)
                rows, groups = answers, (offsets, typical_length(step * each, count))
            if both is None:
                _gate_and_up(rows, gate_up, groups, hidden)
            else:
                _multiply(rows, gate_up, groups, None, both, codes, has_tokens=True)
                _swiglu(both[:, :inner], both[:, inner:], hidden)
            _multiply(hidden, down, groups, choices, answers, codes)
            _mix(answers, picks, shares, result, count)

    apart = [*_arrays(gate_up, down), experts, weights]
    return produce(lambda out: write_as_matrix(run, out), out, shape, dtype, [x], apart)
