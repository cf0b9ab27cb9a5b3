"""Every misuse gets an error that names the user's line and says what to do, before anything is written."""

import math
import types

import numpy as np
import pytest
from support import normal, output, refused, run

import tilemlir as tm
from tilemlir.dialects import tile
from tilemlir.language import limits, reductions

pytestmark = pytest.mark.behaviour

CASES = []
COUNT = 0


def case(match, kind=tm.TraceError):
    """Register a kernel of two 4 by 6 arrays and an integer, whose error points at the line marked `# here`."""

    def register(function):
        CASES.append(pytest.param(function, match, kind, id=function.__name__))
        return function

    return register


@case(r"\(6,\) and \(4,\) do not broadcast")
def mismatched_shapes(x, out, n):
    out[0, :] = x[0, :] + x[:, 0]  # here


@case("same range or 1")
def two_ranges_mixed(x, out, n):
    for a, b in tm.parallel(tm.tiles(4, 2), tm.tiles(4, 2)):
        out[a, 0] = x[b, 0]  # here


@case("cannot be sliced")
def ragged_axis_sliced(x, out, n):
    for m in tm.parallel(tm.tiles(4, 2)):
        x[m, 0][1:]  # here


@case(r"starts as f16 of shape \(6,\), and the body makes it f32")
def carry_changes_dtype(x, out, n):
    acc = tm.zeros(6, tm.f16)
    for i in tm.serial(n):
        acc = acc + x[i, :]  # here
    out[0, :] = acc


@case(r"makes it f32 of shape \(4, 6\)")
def carry_changes_shape(x, out, n):
    acc = tm.zeros(6)
    for _ in tm.serial(n):
        acc = acc + x[:, :]  # here


@case("differs from trip to trip")
def carry_takes_the_loops_range(x, out, n):
    acc = 0.0
    for k in tm.serial(tm.tiles(6)):
        acc += x[0, k]  # here


@case("changes its type on every trip")
def carry_never_settles(x, out, n):
    value = 0
    for _ in tm.serial(n):
        value = value.astype(tm.i32 if value.dtype is tm.f32 else tm.f32)  # here


@case("changes from None")
def carry_starts_as_none(x, out, n):
    acc = None
    for i in tm.serial(n):
        acc = x[i, 0] if acc is None else acc + x[i, 0]  # here


@case("too many indices")
def carry_stays_a_scalar(x, out, n):
    total = 0.0
    for i in tm.serial(n):
        out[i, :] = total[:, None]  # here
        total += x[i, 0]


@case("cannot be carried across")
def carry_across_parallel(x, out, n):
    total = 0.0
    for i in tm.parallel(4):
        total += x[i, 0]  # here
    out[0, 0] = total


@case("outer Python list is changed")
def list_changed_in_a_nest(x, out, n):
    rows = []
    for i in tm.serial(4):
        rows.append(x[i, :])  # here


@case("outer Python dict is changed")
def nested_container_changed(x, out, n):
    state = types.SimpleNamespace(counts={"trips": 0})
    for _ in tm.parallel(4):
        state.counts["trips"] += 1  # here


@case("outer Python list is changed")
def list_changed_by_a_closure_in_a_branch(x, out, n):
    seen = []

    def note():
        seen.append(1)

    if n > 0:
        note()  # here


@case("global `COUNT` is assigned")
def global_assigned_in_a_nest(x, out, n):
    global COUNT
    for _ in tm.serial(4):
        COUNT += 1  # here


@case("set only inside the tm.serial nest")
def variable_used_after_its_nest(x, out, n):
    for i in tm.serial(4):
        row = x[i, :]
    out[0, :] = row  # here


@case("set on only one side")
def variable_set_on_one_side(x, out, n):
    if n > 0:
        row = x[0, :]
    out[0, :] = row  # here


@case("whose body is traced only once")
def value_smuggled_out(x, out, n):
    for i in tm.serial(4):
        value_smuggled_out.row = x[i, :]  # here
    out[0, :] = value_smuggled_out.row


@case("on one side and a tile")
def branches_disagree(x, out, n):
    row = x[0, :]
    if n > 0:  # here
        row = x[:, 0]
    out[0, 0] = tm.sum(row)


@case("`break` cannot leave a tm.parallel nest")
def break_among_programs(x, out, n):
    for i in tm.parallel(4):
        if x[i, 0] > 0:
            break  # here


@case("`continue` cannot leave the run-time `if` at line .*: move it out of the `try`")
def continue_inside_a_try(x, out, n):
    for i in range(4):
        try:
            if x[i, 0] > 0:
                continue  # here
        finally:
            out[i, 0] = 1


@case("part of the iterator `rows` unread")
def break_out_of_an_iterator(x, out, n):
    rows = iter(range(4))
    for _, i in enumerate(rows):
        if x[i, 0] > 0:
            break  # here
    out[next(rows, 0), 0] = 1


@case("the carry `v` of the `while` loop at line .* starts as")
def carry_of_a_while_changes_shape(x, out, n):
    v = x[0, :]
    while v.max() > 0:
        v = v[1:]  # here


@case("nothing can be joined along it")
def joined_along_a_range(x, out, n):
    for m in tm.parallel(tm.tiles(4)):
        tm.concatenate([x[m, 0], x[m, 1]])  # here


@case("must differ only in axis 0")
def joined_tiles_differ(x, out, n):
    tm.concatenate([x[:, :], x[:, 1:]])  # here


@case("tiles of one shape")
def stacked_tiles_differ(x, out, n):
    tm.stack([x[0, :], x[:, 0]])  # here


@case("a tuple or a list of tiles, not a tile")
def joined_without_a_list(x, out, n):
    tm.stack(x[0, :])  # here


@case("tm.expect takes an integer scalar")
def hint_for_a_float(x, out, n):
    tm.expect(x[0, 0], 3)  # here


@case("a start must be an integer")
def float_as_a_start(x, out, n):
    for m in tm.serial(tm.tiles(4, start=x[0, 0])):  # here
        out[m, 0] = 1


@case("`return` cannot leave")
def return_under_a_run_time_if(x, out, n):
    if n > 0:
        return  # here


@case("`while` cannot test a run-time value, since a jump of it stands in a `try`")
def run_time_while_with_a_try(x, out, n):
    while x[0, 0] > 0:  # here
        try:
            break
        finally:
            out[0, 0] = 1


@case("tm.where")
def tile_as_a_condition(x, out, n):
    if x[0, :] > 0:  # here
        pass


@case("@tm.function")
def nest_in_an_unmarked_helper(x, out, n):
    unmarked_nest(out)


def unmarked_nest(out):
    for i in tm.serial(4):  # here
        out[i, 0] = 1


@case("@tm.function")
def condition_in_an_unmarked_helper(x, out, n):
    unmarked_condition(x[0, 0])


def unmarked_condition(value):
    return 1 if value > 0 else 0  # here


@case("not data or loop indices")
def assert_on_data(x, out, n):
    assert x[0, 0] > 0  # here


@case(r"x.shape == \(4, n\): too wide \(x.shape\[0\] is 4, x.shape\[1\] is 6, n is 3\)", tm.ArgumentError)
def failed_assert(x, out, n):
    out[0, 0] = 1
    assert x.shape == (4, n), "too wide"  # here


@case("x.ndim == 3", tm.ArgumentError)
def failed_assert_on_the_rank(x, out, n):
    assert x.ndim == 3  # here


@case("NameError: name 'missing'")
def python_exception(x, out, n):
    for i in tm.parallel(4):
        out[i, 0] = missing  # noqa: F821  # here


@case("returns nothing")  # here
def returns_a_value(x, out, n):
    return x[0, 0]


@case("cannot be a generator")  # here
def generator(x, out, n):
    yield


@case("outside every nest")
def scratch_in_a_nest(x, out, n):
    for _ in tm.parallel(4):
        tm.scratch(3, tm.f32)  # here


@case("unrolls to more than 50000", tm.LimitError)
def unrolled_for_ever(x, out, n):
    value = x[0, 0]
    while True:
        value = value % 3  # here


@case("nested more than 32", tm.LimitError)
def nested_for_ever(x, out, n):
    def deeper():
        for _ in tm.serial(2):  # here
            deeper()

    deeper()


@case("recurses too deeply", tm.LimitError)
def infinite_recursion(x, out, n):
    def again():
        again()  # here

    again()


ONE_LINERS = [
    ("must be an integer", lambda x, m: x[1.5, 0]),  # here
    ("tm.where", lambda x, m: x[0, x[0, :] > 0]),  # here
    ("not an object of type list", lambda x, m: x[[0, 1]]),  # here
    ("too many indices", lambda x, m: x[0, 0, 0]),  # here
    ("only one", lambda x, m: x[..., ...]),  # here
    ("tm.arange", lambda x, m: x[m.start : m.start + 2]),  # here
    ("computed bound -2", lambda x, m: x[0, x.shape[0] - 6 :]),  # here
    ("cannot be zero", lambda x, m: x[::0]),  # here
    ("outside an axis of size 6", lambda x, m: x[0, :][6]),  # here
    ("immutable", lambda x, m: x[0, :].__setitem__(0, 1)),  # here
    ("index it to load", lambda x, m: x + 1),  # here
    ("index the array", lambda x, m: tm.exp(x)),  # here
    ("index the array", tm.function(lambda x, m: x == 0)),  # here
    ("as an array argument", lambda x, m: x[0, :] + np.ones(6)),  # here
    ("NumPy cannot compute", lambda x, m: np.asarray(x[0, :])),  # here
    ("its .index", lambda x, m: m * 2),  # here
    ("its .index", tm.function(lambda x, m: m != 0)),  # here
    ("shifts by an integer scalar", lambda x, m: m + tm.arange(2)),  # here
    ("run-time length", lambda x, m: x[m, :].reshape(-1)),  # here
    ("numbers of elements differ", lambda x, m: x[0, :].reshape(4, -1)),  # here
    ("each of the 2 axes once", lambda x, m: x[m, :].transpose(0, 0)),  # here
    ("negative size", lambda x, m: tm.zeros(-1)),  # here
    ("tm.serial instead of range", lambda x, m: range(m.size)),  # here
    ("tm's math functions", lambda x, m: math.sqrt(x[0, 0])),  # here
    ("use tm.maximum", tm.function(lambda x, m: max(x[0, :], 0))),  # here
    ("no comprehension", lambda x, m: list(enumerate(tm.serial(3)))),  # here
    ("must be positive", lambda x, m: tm.tiles(4, 0)),  # here
    ("complex64 is not supported", lambda x, m: x[0, 0].astype(np.complex64)),  # here
    ("& takes integers", lambda x, m: x[0, 0] & 1),  # here
    ("cannot be subtracted", lambda x, m: -(x[0, :] > 0)),  # here
    ("256 does not fit", lambda x, m: x[0, :].astype(tm.u8) // 256),  # here
    ("one width", lambda x, m: tm.bitcast(x[0, 0], tm.i64)),  # here
    ("no axis 2", lambda x, m: tm.sum(x[m, :], 2)),  # here
    ("one axis twice", lambda x, m: tm.sum(x[m, :], (0, -2))),  # here
    ("policy is one of", lambda x, m: tm.sum(x[m, :], policy="fast")),  # here
    ("tuple of 2 seeds", lambda x, m: tm.reduce((x[0, :], x[1, :]), max, 0)),  # here
    ("tuple of 2 values", lambda x, m: tm.scan((x[0, :], x[1, :]), lambda a, b: a[0], 0)),  # here
    ("turns i64 into f32", lambda x, m: tm.reduce(tm.arange(4), lambda a, b: a / b, 1)),  # here
    ("cannot use load", lambda x, m: tm.reduce(x[0, :], lambda a, b: a + x[0, 0], 0)),  # here
    ("tile from outside", lambda x, m: tm.scan(row := x[0, :], lambda a, b: a + row, 0)),  # here
    (r"\.astype\(tm.f32\)", lambda x, m: tm.mma(x[:, :], x[:, :].T.astype(tm.f16), 0)),  # here
    ("and they differ", lambda x, m: tm.mma(x[:, :], x[:, :], 0)),  # here
    ("at least two axes", lambda x, m: x[:, :] @ x[0, :]),  # here
    ("cannot be strict", lambda x, m: tm.mma(x[:, :], x[:, :].T, 0, strict=True, precision="tf32")),  # here
    ("cannot take 7", lambda x, m: tm.topk(x[0, :], 7)),  # here
    ("size 0", lambda x, m: tm.argmax(x[0, :0])),  # here
    ("integer seed", lambda x, m: tm.rand(0.5, m)),  # here
    ("expected an array", lambda x, m: tm.atomic_add(x[0, :], 0, 1)),  # here
]
PAST_LIMITS = [
    ("67108864 elements", lambda x, m: tm.zeros((2**13, 2**13 + 1))),  # here
    ("67108864 elements", lambda x, m: tm.arange(2**14)[:, None] * tm.arange(2**14)),  # here
    ("9 axes", lambda x, m: x[(None,) * 7]),  # here
    ("9 tiles", lambda x, m: tm.reduce((x[0, :],) * 9, max, (0,) * 9)),  # here
    ("17 run-time values", lambda x, m: tm.print(*[m.size] * 17)),  # here
]


@tm.kernel
def in_a_nest(x, function):
    for m in tm.parallel(tm.tiles(4, 2)):
        function(x, m)


@pytest.mark.parametrize(("function", "match", "kind"), CASES)
def test_statements(target, function, match, kind):
    out = np.zeros((4, 6), np.float32)
    with refused(match, kind):
        tm.kernel(function)(normal(4, 6), out, 3)
    assert not out.any()


@pytest.mark.parametrize(("match", "function"), ONE_LINERS)
def test_expressions(match, function):
    with refused(match):
        in_a_nest(normal(4, 6), function)


@pytest.mark.parametrize(("match", "function"), PAST_LIMITS)
def test_limits(match, function):
    with refused(match, tm.LimitError):
        in_a_nest(normal(4, 6), function)


def test_the_limits_are_those_of_the_dialect():
    assert (limits.REDUCED_TILES, limits.PRINTED_VALUES) == (tile.MAX_REDUCED_TILES, tile.MAX_PRINTED_VALUES)
    assert reductions.POLICIES == tile.POLICIES


def test_large_tiles_work_after_a_refusal(target):
    @tm.kernel
    def total(x, out):
        out[0] = tm.sum(x[...])  # here

    with refused("past the limit", tm.LimitError):
        total(np.broadcast_to(np.float32(1), (2**27, 1)), np.zeros(1))
    for shape in ((4, 65536), (1, 2**22)):
        assert run(total, np.ones(shape, np.float32), output(1))[0] == math.prod(shape)


def test_asserts_are_checked_at_every_launch(target):
    @tm.kernel
    def checked(x, out, n):
        for k in tm.parallel(tm.tiles(x.shape[0])):
            if n > 0:
                assert out.shape == x.shape  # here
            out[k] = x[k]

    assert run(checked, np.ones(3), output(3), 1).all()
    assert run(checked, np.ones(3), output(4), 0).tolist() == [1, 1, 1, 0]
    with refused(r"out.shape\[0\] is 5", tm.ArgumentError):
        checked(np.ones(3), np.zeros(5, np.float32), 1)


def test_reproducible_mode_refuses_float_atomics(target):
    @tm.kernel
    def count(out):
        for _ in tm.parallel(3):
            tm.atomic_add(out, 0, 1)  # here

    with tm.reproducible():
        assert run(count, output(1, np.int32))[0] == 3
        with refused("float atomics"):
            count(np.zeros(1))


def test_the_language_needs_a_kernel():
    with refused("only inside a kernel"):
        tm.zeros(3)  # here
    assert tm.cdiv(7, 2) == 4
