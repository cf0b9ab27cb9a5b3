"""Expressions that move a tile's elements. None looks along an automatic range, whose size must not show."""

from math import prod

from differential.accesses import indices, operand
from differential.values import DTYPES, Value, is_automatic, positions
from tilemlir import dtypes
from tilemlir.language.promotion import computing_dtype


def view(w, x):
    """A chain of views. One that does not suit the shape changes nothing."""
    kinds = (_transpose, _slice, _slice, _reshape, _reshape, _index, _broadcast, _gather, _window, shuffle, shuffle)
    kinds += (_unpack, _pack, _recast, _concatenate, _stack)
    for _ in range(w.pick(1, 1, 2, 3)):
        x = w.rng.choice(kinds)(w, x) if x.axes else _broadcast(w, x)
    return x


def shuffle(w, x):
    """The same shape, with the elements in other places."""
    places = [place for place, axis in enumerate(x.axes) if not is_automatic(axis)]
    if not places:
        return x
    place = places[-1] if w.chance(0.6) else w.rng.choice(places)
    axis = x.axes[place]
    twins = [other for other in places if other != place and x.axes[other] == axis]
    if twins and w.chance(0.5):
        order = list(range(len(x.axes)))
        order[place], order[twins[0]] = twins[0], place
        return x.transposed(order)
    if w.chance(0.1):
        return x._replace(text=f"tm.flip({x}, {tuple(w.rng.sample(places, w.rng.randint(1, len(places))))})")
    if isinstance(axis, int):
        if w.chance(0.2):
            return _subscripted(x, place, "::-1", (axis,))
        own, count = positions(axis), axis
    else:
        own, count = f"({axis}.index - {axis}.start)", f"{axis}.size"
    k = w.pick(1, 1, 2, 3, 4, 8, 16, 17)
    forms = (f"^ {k}", f"+ {k}", f"- {k}", f"// {k}", f"% {k}", f"* {k}", f"+ {w.index(0.3)}", f"* -1 + {count} - 1")
    index = f"({own} + {k}) % {count}" if w.chance(0.2) else f"{own} {w.pick(*forms)}"
    if w.chance(0.5):
        return x._replace(text=f"tm.gather({x}, {index}, {place})")
    return _subscripted(x, place, index, (axis,))


def _subscripted(x, place, entry, axes):
    return x._replace(text=f"{x}[{':, ' * place}{entry}]", axes=(*x.axes[:place], *axes, *x.axes[place + 1 :]))


def _transpose(w, x):
    return x.transposed(w.rng.sample(range(len(x.axes)), len(x.axes)))


def _slice(w, x):
    place = w.rng.randrange(len(x.axes))
    size = x.axes[place]
    if not isinstance(size, int):
        return x
    start, stop = w.pick(None, None, 1, size // 2, w.rng.randint(0, size)), w.pick(None, None, -1, size // 2 + 1)
    step = w.pick(1, 1, 1, 2, 3, -1, -2)
    start, stop = (stop, start) if step < 0 else (start, stop)
    entry = ":".join("" if part is None else str(part) for part in (start, stop, step))
    return _subscripted(x, place, entry, (len(range(size)[start:stop:step]),))


def _reshape(w, x):
    first = last = w.rng.randrange(len(x.axes))
    if not isinstance(x.axes[first], int):
        return x
    while first and isinstance(x.axes[first - 1], int) and w.chance(0.7):
        first -= 1
    rest, sizes = prod(x.axes[first : last + 1]), []
    for _ in range(min(w.pick(0, 1, 1, 1, 2), 3 - len(x.axes) + last - first + 1)):
        sizes.append(w.rng.choice([each for each in range(1, rest + 1) if rest % each == 0] or [2]))
        rest //= sizes[-1]
    axes = (*x.axes[:first], rest, *sizes, *x.axes[last + 1 :])
    return x._replace(text=f"{x}.reshape({axes})", axes=axes)


def _index(w, x):
    place = w.rng.randrange(len(x.axes))
    axis = x.axes[place]
    if is_automatic(axis) or axis == 0:
        return x
    entry = f"tm.full((), {w.index(0.15)}, tm.i64)" if w.chance(0.5) else w.pick("0", "-1")
    return _subscripted(x, place, entry, ())


def _broadcast(w, x):
    place = w.rng.randint(0, len(x.axes))
    axes = (*x.axes[:place], w.new_axis(x.axes), *x.axes[place:])
    return x.aligned(axes, w.rng).spread(axes) if w.has_room(axes) else x


def _gather(w, x):
    place = w.rng.randrange(len(x.axes))
    before, after = x.axes[:place], x.axes[place + 1 :]
    axis = w.new_axis((*before, *after))
    axes = (*before, axis, *after)
    if is_automatic(x.axes[place]) or not w.has_room(axes):
        return x
    return x._replace(text=f"tm.gather({x}, {indices(w, axes if w.chance(0.5) else (axis,))}, {place})", axes=axes)


def _window(w, x):
    """A walk from a run-time start along one axis, or along two at once."""
    place = w.rng.randrange(len(x.axes))
    count = min(w.pick(1, 1, 2), len(x.axes) - place)
    before, after = x.axes[:place], x.axes[place + count :]
    axis = w.new_axis((*before, *after))
    axes = (*before, axis, *after)
    if any(map(is_automatic, x.axes[place : place + count])) or not w.has_room(axes):
        return x
    walks = (f"{positions(axis)} * {w.pick(1, 1, 1, -1, 2, -8, -16)} + {w.index(0.2)}" for _ in range(count))
    return x._replace(text=f"{x}[{':, ' * place}{', '.join(walks)}]", axes=axes)


def _joined(w, name, x, shapes, place, axes):
    if not w.has_room(axes):
        return x
    parts = [x, *(operand(w, shape, x.dtype).spread(shape) for shape in shapes)]
    w.rng.shuffle(parts)
    return Value(
        f"tm.{name}([{', '.join(map(str, parts))}], {place})", x.dtype, axes, max(each.bound for each in parts)
    )


def _concatenate(w, x):
    place = w.rng.randrange(len(x.axes))
    if not isinstance(size := x.axes[place], int):
        return x
    sizes = [w.pick(size, 1, w.size()) for _ in range(w.pick(1, 1, 2))]
    *shapes, axes = ((*x.axes[:place], each, *x.axes[place + 1 :]) for each in (*sizes, size + sum(sizes)))
    return _joined(w, "concatenate", x, shapes, place, axes)


def _stack(w, x):
    place, others = w.rng.randint(0, len(x.axes)), w.pick(1, 1, 2)
    return _joined(w, "stack", x, [x.axes] * others, place, (*x.axes[:place], others + 1, *x.axes[place:]))


def _scaled(w, x, place, source, target):
    """The shape of the same bits, or None if there is none."""
    size = x.axes[place]
    if not isinstance(size, int) or dtypes.bool in (source, target) or size * source.bits % target.bits:
        return None
    axes = (*x.axes[:place], size * source.bits // target.bits, *x.axes[place + 1 :])
    return axes if w.has_room(axes) else None


def _unpack(w, x):
    place, field = w.rng.randrange(len(x.axes)), w.pick(dtypes.u4, dtypes.i4, dtypes.f4e2m1)
    axes = x.is_integer and _scaled(w, x, place, x.dtype, field)
    return Value(f"tm.unpack({x}, {field!r}, {place})", field, axes).cast(computing_dtype(field)) if axes else x


def _pack(w, x):
    place, field = w.rng.randrange(len(x.axes)), w.pick(dtypes.u4, dtypes.i4, dtypes.f4e2m1)
    axes = _scaled(w, x, place, field, word := w.pick(dtypes.u8, dtypes.i8, dtypes.u16, dtypes.i32))
    return Value(f"tm.pack({x.cast(field)}, {word!r}, {place})", word, axes) if axes else x


def _recast(w, x):
    """Only from integers, since the bits of a NaN are not specified."""
    axes = x.is_integer and _scaled(w, x, len(x.axes) - 1, x.dtype, dtype := w.rng.choice(DTYPES))
    return Value(f"tm.bitcast({x}, {dtype!r})", dtype, axes) if axes else x
