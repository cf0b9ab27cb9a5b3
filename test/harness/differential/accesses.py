"""Loads, stores and atomics, with subscripts that never make two programs race or a scatter repeat an element."""

from math import inf
from typing import NamedTuple

from differential.layouts import Role
from differential.memory import SMALL
from differential.values import Domain, Value, positions, volume
from tilemlir import dtypes

_EXCHANGED = (dtypes.i32, dtypes.i32, dtypes.i64, dtypes.u8, dtypes.i16, dtypes.f32, dtypes.f32, dtypes.f16)

_MOST_ARRAY_AXES = 7


class Entry(NamedTuple):
    """What indexes one axis of an array."""

    text: str
    """A scalar, or an integer tile along the one axis `place` of the accessed tile."""
    place: int | None = None
    run: str | None = None
    """The same as a slice or a range, if it can be one."""


def operand(w, axes, dtype=None):
    """Some value that broadcasts to `axes`: an earlier one, a new load, or a function of the position."""
    value = None
    if w.chance(0.6):
        whole = w.chance(0.6)
        found = w.recall(lambda each: (not whole or len(each.axes) == len(axes)) and each.aligned(axes, w.rng))
        value = found and found.aligned(axes, w.rng)
    if value is None:
        part = axes if w.chance(0.75) else tuple(axis for axis in axes if w.chance(0.5))
        if part and w.chance(0.1):
            axis = w.rng.choice(part)
            value = Value(positions(axis), dtypes.i64, (axis,), axis if isinstance(axis, int) else axis.extent)
        elif not part and w.chance(0.3):
            value = Value(f"tm.full((), {w.index()}, tm.i64)", dtypes.i64)
        else:
            value = load(w, part, dtype)
        value = value.aligned(axes, w.rng)
    return value.cast(dtype) if dtype else value


def condition(w, axes):
    value = operand(w, axes)
    if value.dtype is dtypes.bool:
        return value
    return Value(f"({value} {w.pick('>', '<', '>=', '!=')} {w.pick(0, 1, 2)})", dtypes.bool, value.axes, 1)


def indices(w, axes):
    """An i64 or other integer tile of shape `axes`, with positions inside and outside whatever it indexes."""
    if w.chance(0.4):
        return Value(f"({operand(w, axes, dtypes.i64).spread(axes)} % {w.pick(2, 5, 17, 40)})", dtypes.i64, axes)
    dtype = w.pick(dtypes.i64, dtypes.i64, dtypes.i32, dtypes.u64, dtypes.u8, dtypes.i8, dtypes.u32)
    return _load_from(w, w.array(dtype, map(w.extent_for, axes), "input", "indices"), axes)


def load(w, axes, dtype=None):
    """A load of exactly the shape `axes`."""
    families = [each for each in w.families if each.kind in ("input", "output", "scratch") and each.data != "distinct"]
    written = [each for each in families if each.kind != "input"]
    for _ in range(2 if families else 0):
        family = w.rng.choice(written if written and w.chance(0.7) else families)
        if (w.chance(0.6) if family in written else w.oddly(0.3)) and (value := _load_from(w, family, axes)):
            return value
    if len(axes) == 2 and w.chance(0.2):
        return _load_new(w, axes[::-1], dtype).transposed((1, 0))
    return _load_new(w, axes, dtype)


def _load_new(w, axes, dtype):
    counters = [each for each in w.domains if each.size is None and w.chance(0.6)][: _MOST_ARRAY_AXES - len(axes) - 1]
    extents = [w.extent_for(each) for each in (*counters, *axes)]
    fixed = {axis: Entry(each.name if w.chance(0.85) else w.index()) for axis, each in enumerate(counters)}
    if w.chance(0.15):
        extents.insert(len(counters), w.pick(1, 3, 6))
    return _load_from(w, w.array(dtype or w.dtype(), extents, "input"), axes, fixed)


def _load_from(w, family, axes, fixed=None):
    found = subscript(w, family, axes, False, fixed)
    if found is None:
        return None
    text, order = found
    name, shape = w.rng.choice(family.names), tuple(axes[place] for place in order)
    bound = SMALL if family.kind == "input" and family.data == "small" else inf
    if w.oddly(0.15):
        number = min(w.pick(1, 3), 1 if family.dtype is dtypes.bool else 3)
        fill = Value(str(number), family.dtype, (), 3) if w.chance(0.6) else operand(w, shape, family.dtype)
        value = Value(f"tm.load({name}, {_as_tuple(text)}, fill={fill})", family.dtype, shape, max(bound, fill.bound))
    else:
        value = Value(f"{name}[{', '.join(text) or '()'}]", family.dtype, shape, bound)
    return value.transposed([order.index(place) for place in range(len(axes))])


def _as_tuple(entries):
    def spelt(entry):
        is_slice = ":" in entry and "[" not in entry
        return f"slice({', '.join(part or 'None' for part in entry.split(':'))})" if is_slice else entry

    return f"({''.join(f'{spelt(entry)}, ' for entry in entries).rstrip()})"


def subscript(w, family, axes, writes, fixed=None):
    """The entries of a subscript, and which of `axes` each axis of its tile is. None if the array does not suit."""
    entries = dict(fixed or {})
    roles = {} if family.kind == "input" else _claim(w, family, axes, writes)
    if roles is None:
        return None
    for domain, role in roles.items():
        shift = f" + {role.shift}" if role and role.shift else ""
        if role and role.walks:
            entries[role.axis] = Entry(f"({domain}.index{shift})", axes.index(domain), f"{domain}{shift}")
        elif role:
            entries[role.axis] = Entry(f"{domain.ordinal}{shift}")
    free = [axis for axis in range(len(family.shape)) if axis not in entries]
    places = [place for place in range(len(axes)) if all(entry.place != place for entry in entries.values())]
    if len(places) > len(free):
        return None
    family.roles.update(roles)
    for place in reversed(places):
        wanted = axes[place].extent if isinstance(axes[place], Domain) else axes[place]
        fitting = [axis for axis in free if family.shape[axis] == wanted]
        axis = w.rng.choice(fitting) if fitting and w.chance(0.15) else (fitting or free)[-1]
        free.remove(axis)
        entries[axis] = _walk(w, axes[place], place, family.shape[axis], writes, family.kind == "result")
    if free and places and not writes and w.oddly(0.2):
        # A diagonal: two axes of the array move along one of the tile.
        base = positions(axes[places[0]])
        entries[free.pop()] = Entry(f"({w.index(0.3)} {w.pick('+', '-')} {base})", places[0])
    gathered = free.pop() if free and axes and not writes and w.oddly(0.4) else None
    for axis in free:
        inside = family.shape[axis] and w.chance(0.6)
        entries[axis] = Entry(str(w.rng.randrange(-1, family.shape[axis])) if inside else w.index())
    entries = {axis: _allowed_past_the_end(w, entry, family.shape[axis]) for axis, entry in entries.items()}
    ordered = [entries.get(axis) for axis in range(len(family.shape))]
    walking = [entry for entry in entries.values() if entry.place is not None]
    in_place = gathered is None and len(walking) == len(axes)
    if in_place and sum(entry.run is None for entry in walking) <= 1 and not w.oddly(0.07):
        return [entry.run or entry.text for entry in ordered], [e.place for e in ordered if e.place is not None]
    texts = [_broadcast(entry, len(axes)) if entry else indices(w, axes).text for entry in ordered]
    return texts, list(range(len(axes)))


def _allowed_past_the_end(w, entry, extent):
    """A nest's own index must fit its array, and a shifted one need not."""
    if all(each.name != (entry.run or entry.text) or each.extent <= extent for each in w.domains):
        return entry
    return entry._replace(run=f"{entry.run} + 0") if entry.run else entry._replace(text=f"({entry.text} + 0)")


def _broadcast(entry, rank):
    if entry.place is None or rank == 1:
        return entry.text
    return f"{entry.text}[{', '.join(':' if place == entry.place else 'None' for place in range(rank))}]"


def _claim(w, family, axes, writes):
    """A role in the array for each independent domain, in keeping with those that it has, or None."""
    roles = dict(family.roles)
    for domain in w.domains:
        if domain.independent and domain not in roles:
            taken = [role.axis for role in roles.values() if role]
            free = [axis for axis in range(len(family.shape)) if axis not in taken and axis not in family.loose]
            fitting = [axis for axis in free if family.shape[axis] == domain.extent]
            owns = free and (writes or w.chance(0.3)) and (domain in axes or not domain.automatic)
            roles[domain] = Role((fitting or free)[0], domain in axes, w.pick(0, 0, 0, 0, 1, -1)) if owns else None
    if any((role.walks and domain not in axes) if role else writes for domain, role in roles.items()):
        return None
    return roles


def _walk(w, axis, place, extent, distinct, plain):
    """Positions along one axis of a tile, which are all different if `distinct`."""
    base = positions(axis)
    if plain or not w.oddly(0.3):
        if isinstance(axis, Domain):
            return Entry(base, place, axis.name)
        if axis == extent:
            return Entry(base, place, ":" if plain or w.chance(0.8) else f":{axis}")
        if 0 < axis < extent:
            step = w.pick(1, 1, max(1, (extent - 1) // axis))
            start = w.rng.randint(0, extent - 1 - step * (axis - 1))
            return Entry(f"({start} + {step} * {base})", place, f"{start}:{start + step * (axis - 1) + 1}:{step}")
        return Entry(base, place)
    kind = w.pick("shift", "shift", "shift", "reverse", "step", "table", "computed")
    if kind == "shift":
        shift = w.pick("1", "(0 - 1)", w.index(0.2))
        return Entry(f"({base} + {shift})", place, f"{axis} + {shift}" if isinstance(axis, Domain) else None)
    if kind == "reverse":
        return Entry(f"({extent - 1} - {base})", place, "::-1" if axis == extent else None)
    if kind == "step":
        return Entry(f"({base} * {w.pick(2, 2, 3, -2, 2**30, 2**33)} + {w.index()})", place)
    if kind == "computed":
        forms = ["^ 1", "^ 5"] if distinct else ["^ 1", "// 2", "// 16", "% 3", "% 16", "* 0"]
        return Entry(f"({base} {w.pick(*forms)})", place)
    if not distinct:
        return Entry(indices(w, (axis,)).text, place)
    count = axis.extent if isinstance(axis, Domain) else axis
    table = w.array(w.pick(dtypes.i64, dtypes.i32), [count], "table", "distinct")
    return Entry(f"{table.names[0]}[{axis if isinstance(axis, Domain) else ':'}]", place)


def _spread_over_automatic(w, value):
    """Only a range's own positions tell the trips of an automatic domain apart."""
    axes = (*(each for each in w.ranges if each.automatic and each not in value.axes), *value.axes)
    return value.aligned(axes, w.rng), axes


def keep(w, value, ulps=0):
    """Store all of a value, from every trip, in an array that nothing else touches."""
    value, axes = _spread_over_automatic(w, value)
    family, entries = _own_elements(w, axes, value.dtype)
    family.ulps = ulps
    w.line(f"{family.names[0]}[{', '.join(entries) or '()'}] = {value}")


def _own_elements(w, axes, dtype, data=None):
    """A new array, and the subscript of a tile of it that no other trip has."""
    counted = [each for each in w.domains if each not in axes]
    extents = [each.extent if each.size is None else each.trips for each in counted]
    family = w.array(dtype, extents + [getattr(each, "extent", each) for each in axes], "result", data)
    return family, [each.ordinal for each in counted] + [":" if isinstance(each, int) else each.name for each in axes]


def _new_output(w, axes, dtype):
    counted = [each for each in w.domains if each not in axes and (each.independent or w.chance(0.3))]
    extents = [w.extent_for(each if each.size is None else each.trips) for each in counted]
    scratch = w.chance(0.15)
    family = w.array(dtype, extents + [w.extent_for(each) for each in axes], "scratch" if scratch else "output")
    for axis, each in enumerate((*counted, *axes)):
        if isinstance(each, Domain) and each.independent:
            family.roles[each] = Role(axis, each in axes, w.pick(0, 0, 0, 0, 0, 1, -1))
    if not scratch and w.chance(0.8):
        owned = [role.axis for role in family.roles.values()]
        family.loose = tuple(axis for axis in range(len(family.shape)) if axis not in owned)[-2:]
        family.names += [w.name("o") for _ in range(w.pick(1, 1, 2))]
    return family


def _writable(w, axes, dtype):
    """An array to write a tile of shape `axes` to, and a subscript."""
    known = [each for each in w.families if each.kind in ("output", "scratch")]
    for family in w.rng.sample(known, min(len(known), 2)) if w.chance(0.75) else ():
        if found := subscript(w, family, axes, True):
            return family, *found
    family = _new_output(w, axes, dtype)
    return family, *subscript(w, family, axes, True)


def store(w, value):
    value, axes = _spread_over_automatic(w, value)
    family, text, order = _writable(w, axes, value.dtype if w.chance(0.7) else w.dtype())
    shape, name = tuple(axes[place] for place in order), w.rng.choice(family.names)
    value = value.transposed(order) if value.axes else value
    if w.chance(0.25):
        own = value.axes and value.dtype is not dtypes.bool and w.chance(0.4)
        w.line(f"tm.store({name}, {_as_tuple(text)}, {value}, where={f'{value} > 0' if own else condition(w, shape)})")
    elif family.dtype.kind in ("int", "uint") and w.chance(0.15):
        family.has_atomics = True
        w.line(f"tm.atomic_{w.pick('add', 'max', 'min')}({name}, {_as_tuple(text)}, {value})")
    else:
        w.line(f"{name}[{', '.join(text) or '()'}] = {value}")


def update(w, change):
    """Load from an array and store to it or to one that overlaps it, with other work perhaps between."""
    axes = w.shape() if w.chance(0.4) else (*w.shape(w.pick(0, 0, 1)), max(w.size(), w.pick(9, 17, 40)))
    axes = (*(each for each in w.ranges if each.independent and each not in axes), *axes)
    if not w.has_room(axes):
        return
    family, text, order = _writable(w, axes, w.dtype())
    shape = tuple(axes[place] for place in order)
    source, *others = w.rng.sample(family.names, len(family.names))
    same = Value(f"{source}[{', '.join(text) or '()'}]", family.dtype, shape)
    old = w.define(same if w.chance(0.7) else _load_from(w, family, shape))
    for _ in range(w.pick(1, 1, 2)):
        w.line(f"{w.pick(source, *others, *others)}[{', '.join(text) or '()'}] = {change(w, old)}")
        text, order = subscript(w, family, shape, True)
        old = old.transposed(order)
        shape = old.axes
    if w.values[-1] in w.unread and w.chance(0.75):
        w.unread.remove(w.values[-1])


def atomic(w, value):
    """All programs update one array, at positions that repeat."""
    value, axes = _spread_over_automatic(w, value)
    operation = w.pick("add", "add", "max", "min")
    slow = value.is_float and operation != "add" and volume(axes) * w.trips > 2000
    if value.dtype is dtypes.bool or (value.is_float and (w.reproducible or slow)):
        value = value.cast(dtypes.i32)
    value = value.cast(dtypes.f16) if dtypes.is_tiny_float(value.dtype) else value
    if value.is_float and operation == "add":
        value = w.whole(value.cast(dtypes.f32 if value.dtype.itemsize == 2 else value.dtype), 16)
    entries, extents = [], []
    if axes and w.chance(0.5):
        entries, extents = [indices(w, axes).text], [w.pick(1, 4, 20)]
    else:
        for place, axis in enumerate(axes):
            extents.append(w.extent_for(axis))
            entries.append(_broadcast(_walk(w, axis, place, extents[-1], False, False), len(axes)))
    if w.chance(0.3):
        entries, extents = [w.index(), *entries], [3, *extents]
    family = w.array(value.dtype, extents, "result", "small")
    mask = f", where={condition(w, axes)}" if w.chance(0.25) else ""
    family.has_atomics = True
    w.line(f"tm.atomic_{operation}({family.names[0]}, {_as_tuple(entries)}, {value}{mask})")


def exchange(w, value):
    """Uses what an atomic returns. That is defined, since no other program or position has its element."""
    if w.reproducible or volume(value.axes) * w.trips > 2000:
        return
    value, axes = _spread_over_automatic(w, w.whole(value.cast(w.pick(*_EXCHANGED)), 16))
    family, entries = _own_elements(w, axes, value.dtype, "small")
    family.has_atomics, name = True, family.names[0]
    place = _as_tuple(["slice(None)" if each == ":" else each for each in entries])
    for _ in range(w.pick(1, 2)):
        mask = f", where={condition(w, axes)}" if w.chance(0.25) else ""
        text = f"tm.atomic_{w.pick('add', 'max', 'min')}({name}, {place}, {value}{mask})"
        w.define(Value(text, value.dtype, axes))
