"""Reductions, `mma`, scans and sorts. Where the language leaves the order open, the data makes every order exact."""

from math import inf, isqrt

from differential.accesses import operand
from differential.values import Value, is_automatic, length, volume
from tilemlir import dtypes
from tilemlir.language.promotion import computing_dtype, summing_dtype

EXACT_TOTAL = 2**22
"""Two sums of whole numbers up to this are exact in f32, and so is their sum."""
_MOST_FOLD_STEPS = 700
_MOST_F64_FMAS = 20_000


def _places(x):
    return [place for place, axis in enumerate(x.axes) if not is_automatic(axis)]


def _policy(w, count):
    if not w.precise or w.chance(0.12):
        return "unordered_tree"
    return w.pick(
        "ordered_tree", "ordered_tree", *(("fold_left", "fold_right") if count * w.trips <= _MOST_FOLD_STEPS else ())
    )


def reduction(w, x):
    places = _places(x)
    if not places:
        return
    reduced = sorted(w.rng.sample(places, min(len(places), w.pick(1, 1, 1, 2, 3))))
    count, keepdims = volume([x.axes[place] for place in reduced]), w.chance(0.2)
    axes = tuple(1 if p in reduced else axis for p, axis in enumerate(x.axes) if keepdims or p not in reduced)
    policy = _policy(w, count)
    options = f"axis={tuple(reduced)}{', keepdims=True' * keepdims}, policy={policy!r}"
    is_ordered = policy != "unordered_tree" or w.reproducible
    # Only a combiner that does not commute shows which operand is which.
    if w.chance(0.6 if is_ordered else 0.25):
        _user_reduction(w, x, axes, options, is_ordered)
        return
    if w.chance(0.1):
        x = x.cast(dtypes.f64 if x.dtype is dtypes.f64 else dtypes.f32)
        w.define(Value(_call(w, "mean", x if is_ordered else w.tame(x, EXACT_TOTAL // count), options), x.dtype, axes))
        return
    name, bound = w.pick("sum", "sum", "sum", "sum", "max", "min", "prod"), inf
    dtype = computing_dtype(x.dtype) if name in ("max", "min") else summing_dtype(x.dtype)
    seed = operand(w, axes, x.dtype) if w.chance(0.3) else None
    if x.is_float and name == "sum" and not is_ordered:
        x, seed = w.tame(x, EXACT_TOTAL // count), seed and w.tame(seed, EXACT_TOTAL)
        bound = max(1, x.bound) * count + (seed.bound if seed else 0)
    elif x.is_float and name == "prod" and not is_ordered and w.exact:
        x = x._replace(text=f"tm.where({x} > 1, -1, 1).astype({x.dtype!r})")
    w.define(Value(_call(w, name, x, f"{options}{f', init={seed}' if seed else ''}"), dtype, axes, bound))


def _call(w, name, x, options):
    return f"{x}.{name}({options})" if x.axes and w.chance(0.25) else f"tm.{name}({x}, {options})"


def _user_reduction(w, x, axes, options, is_ordered):
    x = x.cast(dtypes.i32 if x.dtype is dtypes.bool else computing_dtype(x.dtype))
    first, second = (operand(w, axes, x.dtype) if w.chance(0.5) else w.pick(0, 1, 3) for _ in range(2))
    if w.chance(0.6):
        forms = ["tm.maximum(a, b)", *(() if x.is_float else ("a ^ b", "a + b", "a + b + a * b"))]
        if is_ordered:
            scalar = w.define(operand(w, (), x.dtype))
            forms = ["a - b", "b - a", "a * 3 + b", "b", "a", "tm.where(a > b, a - b, b + 1)", f"a + b * {scalar}"]
        w.define(Value(f"tm.reduce({x}, lambda a, b: {w.pick(*forms)}, {first}, {options})", x.dtype, axes))
        return
    y = operand(w, x.axes, x.dtype if is_ordered else dtypes.i64)
    forms = ["(tm.minimum(a[0], b[0]), a[1] + b[1])"]
    if is_ordered:
        forms = ["(a[0] * b[0], a[1] * b[0] + b[1])", "(a[1] - b[0], a[0] + b[1])", "(b[1], a[0])"]
    else:
        second = 5
    text = f"tm.reduce(({x}, {y}), lambda a, b: {w.pick(*forms)}, ({first}, {second}), {options})"
    w.define_several(text, [Value("", each.dtype, axes) for each in (x, y)])


def ordering(w, x):
    """A scan, a sort or a search, all of which are library code."""
    places = _places(x)
    if not places:
        return
    place, name = w.rng.choice(places), w.pick("cumsum", "cumsum", "scan", "argmax", "argmin", "sort", "topk")
    axis, before, after = x.axes[place], x.axes[:place], x.axes[place + 1 :]
    if name == "cumsum":
        x = x if w.reproducible else w.tame(x, EXACT_TOTAL // volume([axis]))
        w.define(Value(f"tm.cumsum({x}, {place})", summing_dtype(x.dtype), x.axes))
    elif name == "scan":
        _scan(w, x, place)
    elif name.startswith("arg") and 0 not in x.axes:
        whole = len(places) == len(x.axes) and w.chance(0.3)
        w.define(Value(f"tm.{name}({x}, {None if whole else place})", dtypes.i64, () if whole else (*before, *after)))
    elif w.trips <= 6:
        k = w.rng.randint(0, min(5, length(axis) + (not isinstance(axis, int))))
        axes = x.axes if name == "sort" else (*before, k, *after)
        text = f"tm.sort({x}, {place}, " if name == "sort" else f"tm.topk({x}, {k}, {place}, "
        w.define_several(f"{text}{w.chance(0.5)})", [x._replace(axes=axes), Value("", dtypes.i64, axes)])


def _scan(w, x, place):
    if x.is_integer and w.chance(0.4):
        text = f"tm.scan(({x}, {operand(w, x.axes, x.dtype)}), lambda a, b: (a[0] * b[0], a[1] * b[0] + b[1]), {place})"
        w.define_several(text, [Value("", x.dtype, x.axes)] * 2)
    else:
        combine = w.pick("tm.maximum", "lambda a, b: tm.where(b > 0, b, a)")
        w.define(Value(f"tm.scan({x}, {combine}, {place})", computing_dtype(x.dtype), x.axes))


def accumulator_dtype(dtype):
    return dtypes.i32 if dtype.kind != "float" and dtype.itemsize < 4 else computing_dtype(dtype)


def factor_dtype(w):
    dtype = w.dtype()
    return dtypes.i8 if dtype is dtypes.bool else dtype


def product(w, x):
    """An `mma` that takes `x` as one of its operands, if its shape allows."""
    if len(x.axes) < 2 or is_automatic(x.axes[-1]) or x.dtype is dtypes.bool or w.chance(0.4):
        outer = w.shape(w.pick(1, 1, 1, 2))
        axes = (*outer, w.new_axis(outer, automatic=False))
        x = operand(w, axes, factor_dtype(w)).spread(axes)
    *outer, k = x.axes
    axes = (*outer, w.new_axis(x.axes[:-1]))
    if axes[-1] is k and not isinstance(k, int):
        axes = (*outer, 3)
    if not w.has_room(axes):
        return
    dtype = (
        accumulator_dtype(x.dtype) if w.chance(0.85) else w.pick(dtypes.f64, dtypes.f32 if x.is_float else dtypes.f64)
    )
    dtype = dtypes.f64 if x.dtype is dtypes.f64 else dtype
    if not x.is_float and dtype.kind == "float":
        x = x._replace(text=f"({x} & 7)")
    seed = operand(w, axes, dtype) if w.chance(0.5) else Value(f"tm.zeros({axes}, {dtype!r})", dtype, axes, 0)
    if (strict := wants_strict(w, dtype, (*axes, k))) is False and seed.bound and seed.is_float:
        seed = without_negative_zero(w.tame(seed, EXACT_TOTAL))
    w.define(multiply(w, seed.spread(axes), x.dtype, k, strict, volume([k]), x))


def wants_strict(w, dtype, axes):
    if w.reproducible:
        return None  # Strict without saying so.
    affordable = length(axes[-1]) * w.trips <= 2 * _MOST_FOLD_STEPS
    affordable &= dtype is not dtypes.f64 or volume(axes) * w.trips <= _MOST_F64_FMAS
    return w.precise and affordable and w.chance(0.7)


def without_negative_zero(seed):
    """An `mma` that is not strict may or may not add a +0 of its own."""
    return seed._replace(text=f"({seed} + 0.0)")


def multiply(w, seed, dtype, k, strict, terms, a=None):
    """`seed + a @ b`, where at most `terms` products go into each element of the seed, over all trips."""
    *batch, m, n = seed.axes
    shapes = [(*(batch if w.chance(0.7) else ()), *last) for last in ((m, k), (k, n))]
    a, b = a or operand(w, shapes[0], dtype).spread(shapes[0]), operand(w, shapes[1], dtype).spread(shapes[1])
    if seed.is_float and not b.is_float:
        b = b._replace(text=f"({b} & 7)")
    if strict is False:
        a, b = (w.tame(each, isqrt(EXACT_TOTAL // terms)) for each in (a, b))
    bound = seed.bound + terms * max(1, a.bound) * max(1, b.bound) if a.is_float and strict is False else inf
    return Value(f"tm.mma({a}, {b}, {seed}{', strict=True' * bool(strict)})", seed.dtype, seed.axes, bound)
