"""Blocks of statements, and the nests and branches that hold them."""

from math import inf

from differential import accesses, reductions
from differential.accesses import condition, keep, load, operand
from differential.elementwise import approximate, binary, elementwise
from differential.values import Domain, Value, volume
from differential.views import shuffle, view
from tilemlir import dtypes

_MOST_TRIPS = 72
MOST_DOMAINS = 4
TILE_SIZES = (1, 2, 3, 4, 5, 8, 8, 13, 16, 16, 16, 17, 24, 32, 32, 33, 48, 64, 128)


def statements(w, count):
    for _ in range(count):
        nests = (4, 2.5, 0.9, 0.4) if w.depth < 3 and len(w.domains) < MOST_DOMAINS else (0, 0, 0, 0)
        kinds = {
            lambda: w.define(load(w, w.shape())): 1.5,
            lambda: w.define(elementwise(w, _subject(w))): 5,
            lambda: w.define(view(w, _subject(w))): 5,
            lambda: reductions.reduction(w, _subject(w)): 8 if w.precise else 4,
            lambda: reductions.product(w, _subject(w)): 2,
            lambda: reductions.ordering(w, _subject(w)): 1,
            lambda: accesses.store(w, _subject(w)): 3,
            lambda: accesses.update(w, _changed): 4,
            lambda: w.pick(accesses.atomic, accesses.atomic, accesses.exchange)(w, _subject(w)): 1.2,
            lambda: approximate(w, _subject(w)): 0.5,
            lambda: _loop(w): nests[0],
            lambda: _accumulation(w): nests[1],
            lambda: _branch(w): nests[2],
            lambda: parallel(w, w.pick(1, 2)): nests[3],
        }
        weights = [weight * (taste + 0.05) for weight, taste in zip(kinds.values(), w.taste, strict=True)]
        w.rng.choices(list(kinds), weights)[0]()


def keep_unread(w, first):
    """Store what the values from number `first` on have computed for nothing so far, so that all of it is checked."""
    for value in w.values[first:]:
        if value in w.unread:
            w.unread.remove(value)
            keep(w, value)


def _subject(w):
    found = w.chance(0.85) and w.recall(lambda each: w.has_room(each.axes) and (each.axes or w.chance(0.4)))
    if not found:
        found = w.define(load(w, w.shape()))
        w.unread.pop()
    return found


def _changed(w, x):
    """A function of `x` with its shape, that often reads it at other positions than it gives."""
    moved = shuffle(w, x) if w.chance(0.5) else x
    return w.pick(lambda: moved, lambda: binary(w, moved), lambda: binary(w, moved), lambda: binary(w, x, moved))()


def new_domain(w, kind, room, size):
    """A domain of at most `room` trips, and its text."""
    extent = w.size() if w.chance(0.7) else w.pick(2, 3, 17, 37, 70, 150)
    if size == 0 and not w.has_room((extent,)):
        extent = w.pick(1, 2, 3)
    domain = Domain(w.name("i" if size is None else "r"), extent, size, kind == "parallel")
    if domain.trips > room:
        domain.extent = max(1, w.rng.randint(room // 2, room) * (size or 1) - w.rng.randrange(size or 1))
    text = _extent(w, domain)
    if domain.automatic:
        w.automatic.append(domain)
    if w.chance(0.08):
        text, domain.known = f"tm.expect({text}, {w.pick(1, 3, 40, 5000, 1 << 20)})", False
    if size is None:
        return domain, text
    options = f", {size}" if size else ""
    if w.chance(0.12):
        domain.start, domain.known = w.name("s"), False
        w.line(f"{domain.start} = {w.pick(w.number(w.pick(-5, 3, 64)), f'{_loaded_count(w, 20)} % 50 - 7')}")
        text, options = f"{domain.start} + ({text})", f"{options}, start={domain.start}"
    return domain, f"tm.tiles({text}{options})"


def _extent(w, domain):
    extent = domain.extent
    if w.chance(0.25 if w.domains else 0.06):
        domain.known = False
        index = _loaded_count(w, extent) if w.chance(0.5) else w.index()
        return w.pick(f"min({index}, {extent})", f"{index} % {extent + 2} - 1", f"min({index} % 64 + 1, {extent})")
    if w.chance(0.45):
        shaped = [(each, axis) for each in w.families for axis, size in enumerate(each.shape) if size == extent]
        shaped = [pair for pair in shaped if pair[0].kind != "scratch"]
        family, axis = w.rng.choice(shaped) if shaped else (w.array(w.dtype(), [extent, w.size()], "input"), 0)
        return f"{family.names[0]}.shape[{axis}]"
    return w.number(extent or w.pick(0, -3)) if w.chance(0.5) else str(extent)


def _loaded_count(w, extent):
    """Often none, or negative."""
    table = w.array(w.pick(dtypes.i32, dtypes.i64), [w.pick(3, 9, 20)], "table", "small").names[0]
    place = w.index(0)
    count = f"({table}[{place} + 1] - {table}[{place} + 0])" if w.chance(0.5) else f"{table}[{place} + 0]"
    return f"({count}.astype(tm.i64) * {max(1, extent // 3)})"


def parallel(w, count, body=statements):
    domains, texts, room = [], [], max(1, (_MOST_TRIPS if w.chance(0.25) else 20) // w.trips)
    outer = w.domains
    for _ in range(min(w.pick(1, 1, 1, 2, 2, 3), MOST_DOMAINS - len(outer))):
        share = room if not domains and w.chance(0.5) else min(room, w.pick(2, 4, 6))
        domain, text = new_domain(w, "parallel", share, w.pick(None, None, 0, w.rng.choice(TILE_SIZES)))
        domains.append(domain)
        texts.append(text)
        room = max(1, room // max(1, domain.trips))
    if not any(each.parallel for each in outer):
        w.roots.append(domains)
    first = len(w.values)
    with w.block(f"for {', '.join(map(str, domains))} in tm.parallel({', '.join(texts)}):", domains):
        body(w, count)
        keep_unread(w, first)


def _carries(w):
    """Variables that a loop or a branch will assign. Two often have one type, so that they can trade places."""
    carries = []
    for _ in range(w.pick(0, 1, 1, 2, 2, 2, 3)):
        like = carries[-1] if carries and w.chance(0.75) else None
        initial = operand(w, like.axes, like.dtype).spread(like.axes) if like else _subject(w)
        carries.append(w.define(initial._replace(bound=inf)))
    return carries


def _reassign(w, carries):
    """The body of a loop or of a branch. Statements after a carry's successor may still read the carry."""
    first, successors = len(w.values), []
    statements(w, w.pick(0, 0, 1, 2) if carries else w.pick(1, 2))
    for carry in carries:
        twins = [each for each in carries if each is not carry and _same_type(each, carry)]
        source = w.pick(carry, *twins)
        if w.chance(0.45 if twins else 0.1):
            earlier = [each for each in successors if _same_type(each, carry) and w.chance(0.4)]
            successors.append(w.rng.choice(earlier or twins or [carry]))
        else:
            fresh = _changed(w, source) if w.chance(0.65) else operand(w, carry.axes).spread(carry.axes)
            successors.append(w.define(fresh.cast(carry.dtype)))
            w.unread.pop()
            if w.chance(0.35):
                w.pick(reductions.reduction, accesses.store)(w, binary(w, successors[-1], carry))
    statements(w, w.pick(0, 0, 0, 1))
    keep_unread(w, first)
    if carries:
        w.line(f"{', '.join(map(str, carries))} = {', '.join(map(str, successors))}")


def _same_type(one, other):
    return (one.dtype, one.axes) == (other.dtype, other.axes)


def _mark_unread(w, values):
    w.unread += [each for each in values if each not in w.unread]


def _loop(w):
    carries = _carries(w)
    size = w.pick(None, None, w.rng.choice(TILE_SIZES), None if carries else 0)
    domain, text = new_domain(w, "serial", max(2, min(5, _MOST_TRIPS // w.trips)), size)
    # Outside precise kernels, a pipeline may round its carries differently.
    kind = w.pick("serial", "pipeline" if w.precise or not any(each.is_float for each in carries) else "serial")
    header = f"for {domain} in tm.{kind}({text}):"
    if size is None and w.chance(0.2):
        counter = w.name("n")
        w.line(f"{counter} = 0")
        header = f"while {counter} < {text}:"
    with w.block(header, [domain]):
        if header.startswith("while"):
            w.line(f"{domain}, {counter} = {counter}, {counter} + 1")
        _jump(w, domain)
        _reassign(w, carries)
        _jump(w, domain)
    _mark_unread(w, carries)


def _jump(w, domain):
    if not domain.automatic and w.chance(0.15):
        w.line(f"if {condition(w, ())}: {w.pick('break', 'break', 'continue')}")


def _branch(w):
    carries = _carries(w)
    test = f"{w.index()} % 3 != 1" if w.chance(0.5) else condition(w, ()).text
    if w.chance(0.15):
        test += f" {w.pick('and', 'or')} {condition(w, ())}"
    with w.block(f"if {test}:"):
        _reassign(w, carries)
    if w.chance(0.4):
        with w.block("else:"):
            _reassign(w, carries)
    _mark_unread(w, carries)


def _accumulation(w):
    """A sum, a maximum or a product of matrices over a loop's ranges, whose size cannot show and may be automatic."""
    name = w.pick("mma", "mma", "sum", "max")
    axes, factor = w.shape(w.pick(2, 2, 2, 3) if name == "mma" else w.pick(0, 1, 1, 2)), reductions.factor_dtype(w)
    dtype = reductions.accumulator_dtype(factor)
    seed = Value(f"tm.zeros({axes}, {dtype!r})", dtype, axes)
    if w.chance(0.3):
        seed = w.tame(operand(w, axes, dtype), 1000).spread(axes)
        seed = reductions.without_negative_zero(seed) if seed.is_float else seed
    total = w.define(seed._replace(bound=inf))
    w.values.pop()
    k, text = new_domain(w, "serial", max(2, min(5, _MOST_TRIPS // w.trips)), w.pick(0, w.rng.choice(TILE_SIZES)))
    first, terms = len(w.values), max(1, k.extent)
    with w.block(f"for {k} in tm.{w.pick('serial', 'pipeline', 'pipeline')}({text}):", [k]):
        statements(w, w.pick(0, 0, 0, 1))
        if name == "mma":
            strict = reductions.wants_strict(w, dtype, (*axes, k))
            w.line(f"{total} = {reductions.multiply(w, total, factor, k, strict, terms)}")
        elif volume((*axes, k)) * w.trips < 400_000:
            place = w.rng.randint(0, len(axes))
            shape = (*axes[:place], k, *axes[place:])
            x = operand(w, shape, dtype).spread(shape)
            if name == "max":
                w.line(f"{total} = tm.maximum({total}, tm.max({x}, {place}))")
            else:
                x = w.tame(x, reductions.EXACT_TOTAL // terms)
                w.line(f"{total} = ({total} + tm.sum({x}, {place})).astype({dtype!r})")
        keep_unread(w, first)
    statements(w, w.chance(0.25))
    w.values.append(total)
    if w.chance(0.6):
        w.unread.remove(total)
        accesses.store(w, elementwise(w, total) if w.chance(0.7) else total)
