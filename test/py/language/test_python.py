"""Python means in a kernel what it means outside, or is refused at the user's line."""

import dataclasses
import enum
import gc
import importlib.util
import itertools
import os
import random
import tracemalloc
import weakref

import numpy as np
import pytest
from support import output, refused, run

import tilemlir as tm
from tilemlir.program import STATISTICS
from tilemlir.runtime.cpu import loader

pytestmark = pytest.mark.behaviour


class Mode(enum.IntEnum):
    ADD = 1
    MUL = 2


@tm.kernel
def value_of(function, x, out, *rest):
    out[0] = function(x, *rest)


def unmarked(x, s):
    return 1 if type(s) is float and (x.shape[0] > 1) is True and not hasattr(s, "shape") else 0


@tm.function
def matched(x, n):
    match n, x.shape[0] > 1:
        case float(), _:
            return 1
        case int(), True:
            return 2
    return 3


@pytest.mark.parametrize(
    ("function", "rest", "expected"),
    [
        (lambda x: {64: 0.125}.get(x.shape[0], 1.0), (), 0.125),
        (lambda x, n: len({x.shape[0], n}), (64,), 1),
        (lambda x: {(64,): 2}.get(x.shape, 0), (), 2),
        (lambda x: x.dtype == np.float32 and np.dtype("f4") == x.dtype and x.dtype != np.float64, (), 1),
        (lambda x: isinstance(x, np.ndarray) and isinstance(x[0], np.floating), (), 1),
        (lambda x, s: isinstance(s, float) and not isinstance(s, int), (0.5,), 1),
        (unmarked, (0.5,), 1),
        (matched, (3,), 2),
        (lambda x, m: m is Mode.MUL, (Mode.MUL,), 1),
        (lambda x: f"{x.shape[0]}" == "64", (), 1),
        (lambda x: sum(x[-j] for j in (1, 2)), (), 125),
        (lambda x, n: 2**-n, (2,), 0.25),
        (lambda x, n: 2**-n == 0.25, (2,), 1),
        (lambda x, n: isinstance(2**-n, float), (0,), 0),
    ],
)
def test_python_gives_what_it_gives_outside(target, function, rest, expected):
    assert run(value_of, function, np.arange(64, dtype=np.float32), output(1), *rest)[0] == expected


@tm.function
def int_or_float(x):
    return 3 * (1 if x[0] > 0 else 0.5)


def test_a_type_that_depends_on_the_run_cannot_be_tested():
    with refused("depends on the run"):
        value_of(lambda x: isinstance(int_or_float(x), float), np.ones(1), np.zeros(1))  # here
    with refused("depends on the run"):
        value_of(lambda x, n: isinstance(2**-n, float), np.ones(1), np.zeros(1), 2)  # here


def test_a_dtype_equals_pytorchs():
    torch = pytest.importorskip("torch")

    @tm.kernel
    def tests(x, out):
        out[0], out[1], out[2] = x.dtype == torch.float32, x.dtype is torch.float32, x.dtype in {torch.float32}
        out[3], out[4] = {torch.float32: 1}.get(x.dtype, 0), x.dtype != torch.float16

    assert run(tests, torch.ones(1), output(5)).all()


def test_an_index_is_found_in_a_dictionary_or_refused(target):
    @tm.kernel
    def member(out):
        for i in tm.parallel(2):
            out[i] = i in {0: 1}

    @tm.kernel
    def looked_up(out):
        for i in tm.parallel(2):
            out[i] = {0: 5, 1: 6}.get(i, 9)  # here

    assert run(member, output(2)).tolist() == [1, 0]
    with refused("cannot be looked up"):
        looked_up(np.zeros(2))


def test_the_text_of_a_run_time_value_is_only_shown(capsys):
    @tm.kernel
    def text(out, compares):
        for i in tm.parallel(2):
            print(f"at {i}")
            out[i] = compares and f"{i}" == "0"  # here

    text(np.zeros(2), False)
    assert "run-time" in capsys.readouterr().out
    with refused("has no text"):
        text(np.zeros(2), True)


@dataclasses.dataclass(slots=True)
class Slots:
    v: float = 0.0


class Counter:
    count = 0


CALLS = 0


def count_call():
    global CALLS
    CALLS += 1


def counting():
    count = 0

    def step():
        nonlocal count
        count += 1

    return step


@pytest.mark.parametrize(
    ("make", "change"),
    [
        (Slots, lambda s: setattr(s, "v", s.v + 1)),
        (lambda: iter([1, 2]), next),
        (itertools.count, next),
        (lambda: (each for each in "ab"), next),
        (lambda: np.zeros(2), lambda a: a.fill(1)),
        (lambda: bytearray(2), lambda b: b.append(1)),
        (lambda: [[[[[[0]]]]]], lambda deep: deep[0][0][0][0][0].append(1)),
        (set, lambda s: s.add(1)),
        (lambda: Counter, lambda cls: setattr(cls, "count", cls.count + 1)),
        (lambda: count_call, lambda call: call()),
        (counting, lambda call: call()),
        (lambda: None, lambda _: random.random()),
        (lambda: None, lambda _: np.random.rand()),
    ],
)
@pytest.mark.parametrize("in_a_nest", [True, False])
def test_python_state_cannot_change_in_a_nest_or_a_branch(make, change, in_a_nest):
    @tm.kernel
    def changing(x):
        state = make()
        for _ in tm.serial(2 * in_a_nest) if in_a_nest else ():
            change(state)
        if x[0] > 0:
            change(state)
        x[0] = 1

    with pytest.raises(tm.TraceError, match="traced only once"):
        changing(np.zeros(1))


SCALE = 2.0


def test_a_trace_follows_the_state_that_it_read(monkeypatch):
    settings, table = Slots(1.0), {"shift": [0.0]}

    def helper(v):
        return v + table["shift"][0]

    @tm.kernel
    def scaled(x, out):
        for k in tm.parallel(tm.tiles(x.shape[0])):
            out[k] = helper(x[k] * SCALE) * settings.v

    def results():
        x, out = np.ones(3), np.zeros(3)
        found = {(scaled(x, out), out[0])[1] for _ in range(4)}  # The last calls are native.
        before = STATISTICS.traces
        scaled(x, out)
        assert STATISTICS.traces == before
        return found

    assert results() == {2}
    monkeypatch.setitem(globals(), "SCALE", 3.0)
    assert results() == {3}
    settings.v = 2.0
    assert results() == {6}
    table["shift"][0] = 1.0
    assert results() == {8}
    helper = abs  # noqa: F811
    assert results() == {6}


def test_a_body_that_changes_state_or_reads_the_world_runs_at_each_call(monkeypatch):
    steps = itertools.count()

    @tm.kernel
    def stepping(out):
        out[0], out[1] = next(steps), int(os.environ["TILEMLIR_TEST"])

    out = np.zeros(2)
    for call in range(4):
        monkeypatch.setenv("TILEMLIR_TEST", str(call // 3))
        stepping(out)
        assert out.tolist() == [call, call // 3]
    with tm.target("interpret"), pytest.raises(tm.TraceError, match="something else each time"):
        stepping(out)


@pytest.mark.parametrize("edit", [("= 1", "= 2"), ("+ 0", "- 0"), ("            out[1]", "        out[1]")])
def test_an_edited_file_does_not_change_imported_code(tmp_path, edit):
    path = tmp_path / "edited.py"
    text = """import tilemlir as tm
def make():
    @tm.kernel
    def fill(out):
        if out.shape[0] + 0 > 5:
            out[0] = 1
            out[1] = 3
    return fill
"""
    path.write_text(text)
    spec = importlib.util.spec_from_file_location("edited", path)
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    path.write_text(text.replace(*edit) + "# Edited.\n")
    with pytest.raises(tm.TraceError, match="has changed since Python loaded it"):
        module.make()(np.zeros(9))


def test_an_assignment_that_stores_nothing_is_refused(target):
    @tm.kernel
    def rebinds(x, out, other):
        for k in tm.parallel(tm.tiles(x.shape[0])):
            other[k] = 1
            out = 2 * x[k]  # noqa: F841  # here

    @tm.kernel
    def updates_a_copy(x, out, other):
        for r in tm.parallel(x.shape[0]):
            other[r] = 1
            row = out[:]
            row += 1  # here

    @tm.kernel  # here
    def forgets(x, out, other):
        tm.sum(x[:])

    for kernel, cause in (rebinds, "only rebinds"), (updates_a_copy, "is a copy"), (forgets, "stores nothing"):
        with refused(cause):
            kernel(*np.zeros((3, 4)))


def test_a_negated_run_time_index_is_refused():
    @tm.kernel
    def reverse(x, out):
        for i in tm.parallel(x.shape[0]):
            out[i] = x[-1 - i]  # here

    with refused("only a Python number counts from the end"):
        reverse(np.zeros(3), np.zeros(3))


@pytest.mark.parametrize(
    ("function", "advice"),
    [
        (lambda v: tm.dot(v, v), "tm.mma"),  # here
        (lambda v: v.to(tm.f32), "astype"),  # here
        (lambda v: np.exp(v), "tm.exp"),  # here
        (lambda v: np.where(v > 0, v, 0), "tm.where"),  # here
        (lambda v: v.astype(tm.float32), "tm.f32"),  # here
    ],
)
def test_another_librarys_name_gets_ours(function, advice):
    @tm.kernel
    def apply(x):
        x[...] = function(x[...])

    with refused(advice):
        apply(np.zeros((2, 2)))
    with refused("takes no grid", tm.ArgumentError):
        apply[(1,)](np.zeros((2, 2)))  # here


@pytest.mark.cpu_only
def test_a_kernel_that_is_defined_again_and_again_leaks_nothing():
    def define_and_call(times):
        for _ in range(times):

            @tm.kernel
            def fill(out):
                out[0] = 1

            for _ in range(3):
                fill(np.zeros(1))
        gc.collect()
        return tracemalloc.get_traced_memory()[0]

    define_and_call(32)  # Past the linker that other tests' kernels keep alive.
    tracemalloc.start()
    try:
        before, first = define_and_call(3), weakref.ref(loader._linker(next(loader._serial) // 32))
        # A leak shows in every round, and a table of the interpreter's that happens to grow shows in one.
        assert np.diff([before, *(define_and_call(40) for _ in range(2))]).min() < 20_000
    finally:
        tracemalloc.stop()
    assert first() is None  # It holds native memory for each library that it has loaded.
