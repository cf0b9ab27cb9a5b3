"""Tiled products of floats, in the sizes and layouts that get tensor cores or dot instructions."""

from math import inf

from differential import accesses, reductions
from differential.elementwise import elementwise
from differential.statements import keep_unread
from differential.values import Domain, Value
from tilemlir import dtypes


def domain_of(w, extent, sizes, parallel):
    domain = Domain(w.name("r"), extent, w.pick(*sizes), parallel)
    if domain.automatic and (parallel or not w.reproducible):
        w.automatic.append(domain)
    length = w.number(extent) if w.chance(0.6) else extent
    return domain, f"tm.tiles({length}{f', {domain.size}' if domain.size else ''})"


def _factor(w, dtype, axes):
    """A load in either order. Small whole numbers keep every order of summing exact, where that is open."""
    order = (1, 0) if w.chance(0.4) else (0, 1)
    stored = tuple(axes[place] for place in order)
    family = w.array(dtype, [w.extent_for(axis) for axis in stored], "input", "finite" if w.reproducible else "small")
    shifts = [w.pick(-8, -3, -1, 1, 5, 8) if w.chance(0.1) else 0 for _ in stored]
    entries = [
        axis.name + f" + {shift}" * bool(shift or extent < axis.extent)
        if isinstance(axis, Domain)
        else f"tm.arange({axis})"
        for axis, extent, shift in zip(stored, family.shape, shifts, strict=True)
    ]
    entries = [
        ":" if axis == extent else text for axis, extent, text in zip(stored, family.shape, entries, strict=True)
    ]
    value = Value(f"{family.names[0]}[{', '.join(entries)}]", dtype, stored, inf if w.reproducible else 4).transposed(
        order
    )
    return value._replace(text=f"({value} - 1).astype({dtype!r})") if w.chance(0.12) else value


def whole_product(w):
    """A program's one product, which is batched or deep."""
    dtype, is_deep = w.pick(dtypes.f16, dtypes.bf16, dtypes.f32, dtypes.i8, dtypes.f8e5m2), w.chance(0.5)
    batch = () if is_deep and w.chance(0.7) else (w.pick(2, 3),)
    m, rows = domain_of(w, w.pick(16, 40, 67), (0, 16, 64), True)
    n, k = w.pick(8, 24, 64), w.pick(520, 600, 1031) if is_deep else w.pick(16, 33, 64)
    w.roots.append([m])
    with w.block(f"for {m} in tm.parallel({rows}):", [m]):
        a, b = (w.array(dtype, shape, "input", "small").names[0] for shape in ((*batch, m.extent, k), (*batch, k, n)))
        total = f"(tm.mma({a}[..., {m}, :], {b}[...]) + 0)"
        accesses.keep(w, Value(total, reductions.accumulator_dtype(dtype), (*batch, m, n)))


def tiled_product(w, is_gpu):
    """A root nest like matmul's, or like attention's, whose first product is an operand of its second."""
    dtype, aligned = w.pick(dtypes.f16, dtypes.bf16, dtypes.f8e4m3, *([] if is_gpu else [dtypes.f32])), w.chance(0.6)
    extents = (16, 40, 64, 72, 96, 128) if aligned else (9, 17, 33, 50, 64, 67, 100)
    m, rows = domain_of(w, w.pick(*extents, 1, 3), (0, 16, 32, 64, 128), True)
    n, columns = domain_of(w, w.pick(*extents[:5]), (0, 8, 16, 32, 64), True)
    w.roots.append([m, n])
    visible = len(w.values)
    with w.block(f"for {m}, {n} in tm.parallel({rows}, {columns}):", [m, n]):
        name, depth = w.name("v"), w.pick(16, 32, 64) if w.chance(0.3) else None
        w.line(f"{name} = tm.zeros(({m}, {n}), tm.f32)")
        k, steps = domain_of(w, w.pick(*extents, 200, 264), (0, 16, 32, 64, 256), False)
        with w.block(f"for {k} in tm.pipeline({steps}):", [k]):
            if depth:
                left, right = _factor(w, dtype, (m, depth)), _factor(w, dtype, (depth, k))
                inner = f"tm.mma({left}, {right}, tm.zeros(({m}, {k}), tm.f32))"
                first = f"tm.minimum(tm.maximum({inner} + 0.0, -8), 8).astype({dtype!r})"
            else:
                first = _factor(w, dtype, (m, k))
            second = _factor(w, dtype, (k, n))
            w.line(f"{name} += {first} @ {second}" if w.chance(0.25) else f"{name} = tm.mma({first}, {second}, {name})")
        total = Value(name, dtypes.f32, (m, n), inf if w.reproducible else 40 * k.extent)
        accesses.keep(w, total.cast(w.pick(dtypes.f32, dtype)))
        if w.chance(0.5):
            accesses.store(w, elementwise(w, total))
        if w.chance(0.3):
            reductions.reduction(w, total)
        keep_unread(w, visible)
