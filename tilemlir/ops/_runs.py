"""Products that multiply the codes of a quantised weight run by run, and scale each run's sums."""

from enum import Enum, auto
from typing import Any, NamedTuple

import tilemlir as tm
from tilemlir import dtypes
from tilemlir.language.session import current
from tilemlir.quant import Scaled
from tilemlir.quant._layouts import PANEL
from tilemlir.runtime import settings

# With more rows than these, to scale the sums of each group costs more than to scale its weights.
_MOST_ROWS_BY_GROUPS = {False: 12, True: 64}
_FEW_ROWS = 64
# As many rows of `x` as a CPU's prefetcher follows side by side.
_ROWS_ROUNDED = 16
# A shorter run is not worth a product of its own.
_SHORTEST_RUN = 16
_LINE_BITS, _MOST_RUNS = 1024, 8


class Form(Enum):
    """How a product by groups is shared out."""

    ONE_ROW = auto()
    FEW_ROWS = auto()
    """As with one, memory sets the pace. So a program has one panel, and a thread reads them from end to end."""
    MANY_ROWS = auto()
    GPU = auto()


_BY_PANELS = (Form.ONE_ROW, Form.FEW_ROWS)


def form_for(rows: int, on_gpu: bool) -> Form:
    return Form.GPU if on_gpu else Form.ONE_ROW if rows == 1 else Form.FEW_ROWS if rows <= _FEW_ROWS else Form.MANY_ROWS


def goes_by_groups(rows: int, on_gpu: bool) -> bool:
    return rows <= _MOST_ROWS_BY_GROUPS[on_gpu] and not settings.CURRENT.get().reproducible


def _multiplies_halves(on_gpu: bool) -> bool:
    """A CPU widens 16 bits anyway. Where bits must be equal on all targets, they all do as a GPU, or all as a CPU."""
    mode = current().reproducible
    return mode == "hopper" or (on_gpu and mode is not True)


def operand_dtype(x: Any, on_gpu: bool) -> Any:
    return x.dtype if x.dtype == tm.f64 or (x.dtype.itemsize == 2 and _multiplies_halves(on_gpu)) else tm.f32


def sums_dtype(x: Any) -> tm.DType:
    return tm.f64 if x.dtype == tm.f64 else tm.f32


def _run_of(weight: Any) -> int:
    return int(weight.run) if weight.run >= _SHORTEST_RUN else 32


def _runs_a_trip(x: Any, weight: Any, form: Form) -> int:
    """For a GPU's matrix units, enough for a row's codes to fill a line."""
    fields = [field for _, field in weight.format.fields]
    if form is not Form.GPU or x.dtype.itemsize != 2 or weight.run < _SHORTEST_RUN:
        return 1
    width = min(_MOST_RUNS * weight.run, _LINE_BITS // max(each.bits for each in fields if each.group == 1))
    straddles = any(each.group and max(each.group, width) % min(each.group, width) for each in fields)
    return 1 if straddles else max(1, int(width // weight.run))


def rows_of(x: Any, form: Form, size: int | None = None) -> Any:
    return 1 if form is Form.ONE_ROW else tm.tiles(x.shape[0], size)


def rows_in(program: Any, form: Form) -> Any:
    return slice(0, 1) if form is Form.ONE_ROW else program


def outputs_of(x: Any, weight: Any, out: Any, form: Form) -> Any:
    """The domain of the outputs of a product by groups."""
    width, run = _outputs_a_program(weight, form), _run_of(weight)
    panels = tm.cdiv(out.shape[1], width)
    if run == weight.run and _runs_a_trip(x, weight, form) == 1:
        weight.covers(panels * width if form in _BY_PANELS else out.shape[1], _count(x, run, form) * run)
    return panels if form in _BY_PANELS else tm.tiles(out.shape[1])


def _outputs_a_program(weight: Any, form: Form) -> int:
    """One row by bytes has registers for two panels, and memory delivers two streams faster than one."""
    is_bytes = all(field.type is tm.i8 for _, field in weight.format.fields if field.group == 1)
    return 2 * PANEL if form is Form.ONE_ROW and is_bytes else PANEL


def _count(x: Any, size: int, form: Form) -> Any:
    """Of the pieces of a row of `x`. Where all are whole, a CPU then loads them with no bounds tests."""
    is_even = form is not Form.GPU and bool(x.shape[1] % size == 0)
    return x.shape[1] // size if is_even else tm.cdiv(x.shape[1], size)


def _tile_of(weight: Any, program: Any, form: Form) -> tuple[Any, Any, Any]:
    """The subscripts of a program's rows and outputs, and its sums, which a GPU keeps transposed."""
    m, n = rows_in(program[0], form), program[1]
    width = _outputs_a_program(weight, form)
    n = n * width + tm.arange(width) if form in _BY_PANELS else n.index
    shape = (1 if form is Form.ONE_ROW else m, n.shape[0])
    return m, n, shape[::-1] if form is Form.GPU else shape


def _group(weight: Any, n: Any, first: Any, matrix: Any = ()) -> Scaled:
    """One run of each row. The values are a matrix, and the rest have one number a row."""
    columns = first + tm.arange(_run_of(weight))
    if weight.run < _SHORTEST_RUN:
        return Scaled(weight[*matrix, n[:, None], columns], 1.0)
    return _scaled_once(weight.stored(*matrix, n[:, None], columns[None, :], first=first))


def _scaled_once(run: Any) -> Scaled:
    """Where each input has a scale of its own, that cannot wait for the sum."""
    if not isinstance(run, Scaled):
        return Scaled(run, 1.0)
    is_shared = all(getattr(each, "shape", ())[1:] in ((), (1,)) for each in run[1:])
    return run if is_shared else Scaled(run.decoded(), 1.0)


def _product(rows: Any, values: Any, on_gpu: bool) -> Any:
    """Transposed on a GPU, whose first operand may stay in registers. A CPU's lanes run along the second."""
    return tm.mma(values, rows.T) if on_gpu else tm.mma(rows, values.T)


def _oriented(part: Any, on_gpu: bool) -> Any:
    """A tile `[outputs, rows]`, or one that broadcasts to that, with its axes as `_product` has them."""
    return part if on_gpu or not getattr(part, "ndim", 0) else part.T


@tm.function
def product_by_groups(x: Any, weight: Any, program: Any, form: Form, matrix: Any = ()) -> Any:
    """A program's outputs, and their sums. `matrix` picks one of a stack."""
    run, on_gpu = _run_of(weight), form is Form.GPU
    dtype, (m, n, shape) = operand_dtype(x, on_gpu), _tile_of(weight, program, form)
    total = tm.zeros(shape, sums_dtype(x))
    count = _runs_a_trip(x, weight, form)
    # A run past the end has fields of zeros, of which a format may make anything.
    overruns = count > 1 and bool(tm.cdiv(x.shape[1], run) % count != 0)
    for trip in tm.pipeline(_count(x, count * run, form)):
        first = trip * (count * run)
        groups = [_group(weight, n, first, matrix)] if count == 1 else weight.runs(*matrix, n, trip, count=count)
        for number, group in enumerate(groups):
            values, scale, zero, offset = _scaled_once(group)
            rows = tm.load(x, (m, first + number * run + tm.arange(run))).astype(dtype)
            values = values if zero is None else values.astype(tm.f32) - zero
            # The product comes last, so that on a CPU its blocks can scale it.
            parts = [] if offset is None else [_oriented(offset, on_gpu) * _oriented(tm.sum(rows, 1)[None, :], on_gpu)]
            parts.append(_product(rows, values.astype(dtype), on_gpu) * _oriented(scale, on_gpu))
            for part in parts:
                total += tm.where(first + number * run < x.shape[1], part, 0) if overruns and number else part
    return n, total.T if on_gpu else total


class Rounded(NamedTuple):
    """Activations `codes * steps`, with the runs first, and the sum of each run's codes."""

    codes: Any
    steps: Any
    sums: Any
    runs: Any
    """Their count, of which more can be proved than of the arrays' extent."""


def _rounded(ratios: Any, dtype: tm.DType) -> tuple[Any, Any]:
    """In `dtype`, and as f32 again. Adding 1.5 * 2**23 leaves an integer in the low bits, sooner than a cast does."""
    if dtype != tm.i8:
        return ratios.astype(dtype), ratios.astype(dtype).astype(tm.f32)
    whole = tm.round(ratios.clip(-127, 127))
    return tm.bitcast(whole + 1.5 * 2**23, tm.i32).astype(tm.i8), whole


@tm.function
def round_rows(x: Any, weight: Any, dtype: tm.DType, form: Form) -> Rounded:
    """A root nest."""
    run = _run_of(weight)
    shape = (_count(x, run, form), x.shape[0])
    codes, steps, sums = tm.scratch((*shape, run), dtype), tm.scratch(shape), tm.scratch(shape)
    for m, group in tm.parallel(rows_of(x, form, None if form is Form.GPU else _ROWS_ROUNDED), shape[0]):
        m = rows_in(m, form)
        inputs = tm.load(x, (m, group * run + tm.arange(run))).astype(tm.f32)
        step = tm.max(abs(inputs), 1) / dtypes.SATURATION.get(dtype, 127)
        rounded, wide = _rounded(inputs / tm.where(step > 0, step, 1)[:, None], dtype)
        codes[group, m, :run], steps[group, m], sums[group, m] = rounded, step, tm.sum(wide, 1)
    return Rounded(codes, steps, sums, shape[0])


@tm.function
def product_of_rounded(x: Rounded, weight: Any, program: Any, form: Form, matrix: Any = ()) -> Any:
    """As `product_by_groups`."""
    run, on_gpu, (m, n, shape) = _run_of(weight), form is Form.GPU, _tile_of(weight, program, form)
    total = tm.zeros(shape)
    for group in tm.pipeline(x.runs):
        values, *shared = _group(weight, n, group * run, matrix)
        rows = x.codes[group, m, :run]
        if values.dtype != rows.dtype:
            wide = tm.bf16 if values.dtype.itemsize == 1 and _multiplies_halves(on_gpu) else tm.f32
            rows, values = rows.astype(wide), values.astype(wide)
        of_rows = x.steps[group, m][None, :], x.sums[group, m][None, :]
        scale, zero, offset, step, summed = (_oriented(each, on_gpu) for each in (*shared, *of_rows))
        if values.dtype == tm.i8 and type(zero) is int and abs(zero) < 256 and not on_gpu:
            # A dot instruction adds to its seed for nothing.
            part, zero = tm.mma(rows, values.T, (summed * -zero).astype(tm.i32)).astype(tm.f32), None
        else:
            part = _product(rows, values, on_gpu).astype(tm.f32)
        part = (part if zero is None else part - zero * summed) * scale
        total += (part if offset is None else part + offset * summed) * step
    return n, total.T if on_gpu else total
