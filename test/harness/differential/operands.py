"""Products whose operands are reached as models reach them: shifted, gathered, paged, decoded, and in odd loops.

These are the forms that a GPU copies ahead, and that a CPU packs.
"""

from contextlib import ExitStack

from differential import accesses
from differential.products import domain_of
from differential.statements import keep_unread
from differential.values import Value
from tilemlir import dtypes

_PAGE = 16


def walked_product(w):
    dtype = w.pick(dtypes.f16, dtypes.f16, dtypes.bf16, dtypes.bf16, dtypes.i8, dtypes.f8e4m3, dtypes.f32)
    sums = dtypes.i32 if dtype is dtypes.i8 else dtypes.f32
    extents = (16, 32, 48, 64, 80) if w.chance(0.6) else (9, 17, 33, 50, 67)
    m, rows = domain_of(w, w.pick(*extents, 1, 3), (0, 0, 16, 32, 64), True)
    n, columns = domain_of(w, w.pick(*extents), (0, 0, 16, 32, 64), True)
    w.roots.append([m, n])
    visible, name = len(w.values), w.name("v")
    with w.block(f"for {m}, {n} in tm.parallel({rows}, {columns}):", [m, n]):
        w.line(f"{name} = tm.zeros(({m}, {n}), {sums!r})")
        with ExitStack() as blocks:
            k, matrix = _loops(w, blocks, w.pick(*extents, 128, 264))
            first, second = (_operand(w, dtype, axes, matrix) for axes in ((m, k), (k, n)))
            w.line(f"{name} = tm.mma({first}, {second}, {name})")
        accesses.keep(w, Value(name, sums, (m, n)))
        keep_unread(w, visible)


def _loaded(w):
    """A scalar from -4 to 4."""
    return f"{w.array(dtypes.i32, [3], 'table', 'small').names[0]}[{w.pick(0, 1, 2)}].astype(tm.i64)"


def _loops(w, blocks, extent):
    """Opens what stands around the product. Gives the range of terms, and a scalar that picks one of a stack."""
    matrix = w.pick("1", _loaded(w))
    if w.chance(0.2):
        blocks.enter_context(w.block(f"for {(matrix := w.name('i'))} in tm.serial({w.pick(2, w.number(3))}):"))
    k, steps = domain_of(w, extent, (0, 0, 16, 32, 64, 256), False)
    if w.chance(0.25):
        start = w.pick(0, 8, 3, f"{_loaded(w)} * {w.pick(1, 8)}")
        steps = f"tm.tiles({extent} + {_loaded(w)} * {w.pick(1, 8)}, {k.size or None}, start={start})"
    blocks.enter_context(w.block(f"for {k} in tm.{w.pick('pipeline', 'pipeline', 'serial')}({steps}):", [k]))
    if k.size and w.chance(0.25):
        flags = w.array(dtypes.i32, [20], "table", "small").names[0]
        blocks.enter_context(w.block(f"if {flags}[{k.ordinal} + 0] > -2:"))
    return k, matrix


def _walk(w, domain):
    """The array's extents that one axis of a tile runs along, its subscripts there, and whether those are tiles."""
    extent, index = w.extent_for(domain), f"{domain}.index"
    kind = w.pick(*["plain"] * 6, "shifted", "shifted", "computed", "gathered", "paged")
    if kind == "plain":
        return [extent], [domain.name], False
    if kind == "shifted":
        shift = w.pick(-8, -1, 1, 8, 16, w.number(w.pick(-3, 0, 8)), f"{_loaded(w)} * {w.pick(1, 2, 8, 16)}")
        return [extent + w.pick(0, 0, 16)], [f"{domain} + {shift}"], False
    if kind == "computed":
        forms = ("", " // 2", " // 8", " % 16", " + 8", " - 1", " * 2", " // 8 * 16 + 1", f" * -1 + {extent - 1}")
        return [extent], [f"({index}{w.pick(*forms)})"], True
    table = w.array(dtypes.i32, [domain.extent + 8], "input", "indices").names[0]
    if kind == "gathered":
        return [extent], [f"{table}[{index}]"], True
    return [w.pick(3, 8), _PAGE], [f"{table}[{index} // {_PAGE}]", f"({index} % {_PAGE})"], True


def _operand(w, dtype, axes, matrix):
    order = w.pick((0, 1), (1, 0))
    stored = tuple(axes[place] for place in order)
    (down, rows, has_tiles), (across, columns, has_more) = (_walk(w, each) for each in stored)
    if has_tiles and has_more:
        rows, columns = [f"{each}[:, None]" for each in rows], [f"{each}[None, :]" for each in columns]
    is_stacked, is_scaled = w.chance(0.3), dtype.itemsize > 1 and w.chance(0.2)
    kept = w.pick(dtypes.i8, dtypes.f32) if w.chance(0.15) else dtype
    array = w.array(kept, [*[3] * is_stacked, *down, *across], "input", "small").names[0]
    subscript = ", ".join([*[matrix] * is_stacked, *rows, *columns])
    text = f"tm.load({array}, ({subscript}), fill={int(w.chance(0.08))})"
    if is_scaled:
        axis = w.pick(0, 1)
        scales = w.array(dtype, [stored[axis].extent], "input", "small").names[0]
        text = f"({text} * tm.load({scales}, {stored[axis]}){'[None, :]' if axis else '[:, None]'})"
    return Value(f"{text}.astype({dtype!r})", dtype, stored).transposed(order)
