"""What a trace specialises on and promises, where its source comes from, and the Tile IR that it becomes."""

import importlib.util
import linecache
import re
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from mlir import ir
from support import normal, output, run, trace_of

import tilemlir as tm
from tilemlir.dialects import build, create_context
from tilemlir.language.trace import ArraySpec
from tilemlir.language.tracing import record
from tilemlir.passes.verify import Verify
from tilemlir.pipelines import Pipeline
from tilemlir.replay import replay
from tilemlir.runtime.variant import ArgumentProperties

pytestmark = pytest.mark.behaviour

SCALE = 2
SOURCE = "def fill(out):\n    for i in tm.parallel(2):\n        out[i] = {}\n"


def tile_ir(function, *arguments, reproducible=False):
    """The verified module as text, and the name and the line of each op."""
    trace = trace_of(function, *arguments, reproducible=reproducible)
    properties = [
        ArgumentProperties((True,) * parameter.rank, 4, place) for place, parameter in enumerate(trace.parameters)
    ]
    with create_context(), ir.Location.unknown():
        module = replay(trace, properties)
        module.operation.verify()
        Pipeline([Verify()]).run(module)
        return str(module), [(op.name, build.source_location(op.location).line) for op in build.walk(module.operation)]


def rows(x, out, scale, count):
    assert x.shape[:-1] == out.shape[:-1]
    for r in tm.parallel(x.shape[0]):
        for _ in tm.serial(2 * count):
            out[r, :4] += x[r, :][:4] * scale * SCALE


def matmul(a, b, c):
    columns = tm.tiles(c.shape[1])
    for m, n in tm.parallel(tm.tiles(c.shape[0]), columns):
        acc = 0.0
        for k in tm.pipeline(tm.tiles(a.shape[1])):
            acc = tm.mma(a[m, k], b[k, n], acc)
        c[m, n] = acc
    for n in tm.parallel(columns):
        c[0, n] = 0


def test_only_what_needs_a_number_is_specialised():
    trace = trace_of(rows, normal(3, 8), normal(3, 5), 0.5, 2)
    assert [(each.kind, each.shape, each.read) for each in trace.parameters] == [
        ("array", (None, 8), True),
        ("array", (None, None), True),
        ("float", (), False),
        ("int", (), False),
    ]
    assert trace.parameters[0].written is None
    assert trace.parameters[1].written.line == rows.__code__.co_firstlineno + 4
    assert trace.sized == {(0, 0), (3, None)}
    assert trace.accepts([(100, 8), (100, 77), -1.0, 1])
    assert not trace.accepts([(3, 9), (3, 5), 0.5, 2])
    assert not trace.accepts([(3, 8), (3, 3), 0.5, 2])
    with pytest.raises(tm.ArgumentError, match=r"x.shape\[0\] is 3, out.shape\[0\] is 4"):
        trace.check([(3, 8), (4, 5), 0.5, 2])


def test_the_digest_follows_the_code_and_not_the_values(monkeypatch):
    def digest(count, width, scale=0.5, **options):
        return trace_of(rows, normal(count, width), normal(count, 5), scale, count, **options).digest

    first = digest(3, 8)
    assert first == digest(1, 8, 1.0) == digest(0, 8)
    assert len({first, digest(3, 9), digest(3, 8, 1), digest(3, 8, reproducible=True)}) == 4
    monkeypatch.setattr(sys.modules[__name__], "SCALE", 3)
    assert digest(3, 8) != first


def test_an_assert_that_pytest_has_rewritten_adds_no_state():
    arrays = {name: ArraySpec(tm.f32, (3, 8)) for name in ("x", "out")}
    state = record(rows, arrays | {"scale": 0.5, "count": 3}, False).state
    assert {guard.key for guard in state.guards} <= {"tm", "SCALE", "AssertionError"} and not state.is_volatile


def test_conditions_are_evaluated_for_each_launch():
    def staged(x, eps):
        assert x.shape[0] % 2 == 0
        partial = tm.scratch((tm.cdiv(x.shape[0], 8), 3), tm.f32)
        for k, _ in tm.parallel(tm.tiles(x.shape[0]), 5):
            tm.store(partial, (k, 0), float(eps))

    trace = trace_of(staged, normal(20), float("nan"))
    conditions = trace.conditions
    assert conditions.accepts([(100,), float("nan")])
    assert not conditions.accepts([(100,), 0.0])
    assert conditions.scratch_shapes([(100,), 0.0]) == [(13, 3)]
    assert conditions.root_counts([(100,), 0.0], (30,)) == [[4, 5]]
    with pytest.raises(tm.ArgumentError, match="is 7"):
        conditions.check([(7,), 0.0])


def test_automatic_sizes_are_numbered_in_source_order():
    text, _ = tile_ir(matmul, normal(3, 4), normal(4, 5), normal(3, 5))
    sizes = dict(re.findall(r'(%\w+) = "tile.size"\(\) {id = (\d)', text))
    assert [sizes[size] for size in re.findall(r'"tile.count"\(%\w+, (%\w+)\)', text)] == ["1", "0", "2", "0"]
    assert "tile.pipeline" in text
    assert "tile.precise" not in text


def test_reproducible_mode_fixes_only_the_sizes_that_affect_rounding():
    text, _ = tile_ir(matmul, normal(3, 4), normal(4, 5), normal(3, 5), reproducible=True)
    assert re.findall(r"id = (\d)", text) == ["0", "1"]
    assert all(part in text for part in ("tensor<?x128xf32>", "strict", "tile.precise", "tile.reproducible"))

    def uses(x, use):
        for m in tm.parallel(tm.tiles(x.shape[0])):
            x[m] = use(x[m], m)

    def stays_automatic(use):
        return bool(trace_of(uses, normal(3), use, reproducible=True).automatic)

    assert stays_automatic(lambda tile, m: tile * m.index)
    assert not stays_automatic(lambda tile, m: tile / m.size)
    assert not stays_automatic(lambda tile, m: tile - tm.sum(tile))
    assert not stays_automatic(lambda tile, m: tm.cumsum(tile, 0))
    assert not stays_automatic(lambda tile, m: tile[-1])


def test_bounds_that_hold_are_assumed():
    def copy(x, out):
        for k in tm.parallel(tm.tiles(out.shape[0])):
            out[k] = x[k] + x[k + 1]

    assert tile_ir(copy, normal(5), normal(5))[0].count("tile.assume") == 1


def test_common_cases_stay_lean():
    def lean(x, out):
        for i in tm.parallel(x.shape[0]):
            out[i // 3, i % 8 + tm.arange(4)] = (x[i, 2 * tm.arange(4) + 1] * 0.5) ** 2

    text, ops = tile_ir(lean, normal(3, 8, dtype=np.float16), normal(3, 8))
    assert [name for name, _ in ops if name.startswith("arith") and name != "arith.constant"] == [
        *("arith.extf", "arith.mulf", "arith.mulf"),
        *("arith.remsi", "arith.cmpi", "arith.divsi", "arith.extui", "arith.subi", "arith.andi"),
    ]
    assert "steps = array<i64: 1, 2>" in text
    assert not re.search("f64|iota|indexed", text)


def test_library_code_has_the_users_line():
    def sorting(x):
        tile = x[:]
        ordered, _ = tm.sort(tile)
        x[:] = tm.cumsum(ordered, 0)

    _, ops = tile_ir(sorting, normal(40))
    first = sorting.__code__.co_firstlineno
    assert {line - first for name, line in ops if name in ("scf.for", "tile.sort")} == {2}
    assert {line - first for name, line in ops if name in ("arith.addf", "tile.store")} == {3}


def test_names_stay_text():
    def named(größe):
        größe[0] = 1

    named.__name__ = '1 "odd"\n\udc80name'
    text, _ = tile_ir(named, normal(1))
    assert "func.func @_1__odd___name(" in text


def test_negative_numbers_in_an_unmarked_helper(target):
    @tm.kernel
    def ends(x, out):
        unmarked_ends(x, out, -1)

    assert run(ends, np.float32([[1, 2], [3, 4]]), output(4, fill=10)).tolist() == [4, 4, 2, 13]


def unmarked_ends(x, out, computed):
    out[0], out[1], out[2] = x[*(1,), -1], x[-1, computed], x[:-1, :][0, -1]
    out[-1] += 3


def test_source_from_linecache_or_an_error_that_says_what_to_do(target, monkeypatch):
    source, namespace = SOURCE.format(7), {"tm": tm}
    exec(source, namespace)
    with pytest.raises(tm.TraceError, match="Define it in a file"):
        tm.kernel(namespace["fill"])(np.zeros(2))
    monkeypatch.setitem(linecache.cache, "<cell>", (len(source), None, source.splitlines(True), "<cell>"))
    exec(compile(source, "<cell>", "exec"), namespace)
    assert run(tm.kernel(namespace["fill"]), output(2)).tolist() == [7, 7]


def test_a_helper_keeps_the_source_that_was_imported(interpreter, tmp_path):
    @tm.kernel
    def call(out, helper):
        helper(out)

    helpers = []
    for value in (1, 22):
        (tmp_path / "edited.py").write_text("import tilemlir as tm\n@tm.function\n" + SOURCE.format(value))
        specification = importlib.util.spec_from_file_location("edited", tmp_path / "edited.py")
        specification.loader.exec_module(module := importlib.util.module_from_spec(specification))
        helpers.append(module.fill)
    assert [run(call, output(2), helper)[0] for helper in helpers] == [1, 22]


def test_threads_trace_at_once():
    barrier = threading.Barrier(4)

    def meet(x, factor):
        total = 0.0
        for i in tm.serial(x.shape[0]):
            if factor != "alone":
                barrier.wait(10)
            total += x[i]
        x[0] = total

    with ThreadPoolExecutor(4) as pool:
        digests = set(pool.map(lambda _: trace_of(meet, normal(3), "together").digest, range(4)))
    assert digests == {trace_of(meet, normal(3), "alone").digest}


def test_tracing_imports_no_heavy_module(tmp_path):
    script = tmp_path / "light.py"
    script.write_text(
        "import sys\nimport tilemlir as tm\nfrom tilemlir.language.trace import ArraySpec\n"
        "from tilemlir.language.tracing import trace\n"
        + SOURCE.format("tm.sum(tm.sort(out[:])[0])")
        + "trace(fill, {'out': ArraySpec(tm.bf16, (2,))}, False)\n"
        + "print(list({'mlir', 'torch', 'ml_dtypes', 'tilemlir.language.interpreter'} & set(sys.modules)))"
    )
    assert subprocess.run([sys.executable, script], capture_output=True, text=True, check=True).stdout == "[]\n"


def test_the_package_exports_what_it_lists():
    assert all(hasattr(tm, name) for name in tm.__all__)
    assert isinstance(tm.kernel(rows), tm.Kernel)
    assert tm.pipelines.Pipeline is Pipeline
    with pytest.raises(AttributeError):
        tm.missing  # noqa: B018
