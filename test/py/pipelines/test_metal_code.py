"""The libraries that are written for Metal.

The emulator holds each kernel that it loads to LLVM 14's verifier and to Apple's kernels, where those are at hand.
"""

import math
import re

import numpy as np
import ops_oracle
import pytest
from air_emulator import conformance
from air_emulator.library import read_library
from metal_harness import library_of, mac, needs_emulator, needs_llvm_14, needs_wheels  # noqa: F401
from support import normal, output, run

import tilemlir as tm
from tilemlir.hardware.metal import MACOS_VERSIONS
from tilemlir.pipelines.metal import intrinsics

WIDTHS = (6, 7, 32, 65, 66, 128, 129, 1024, 1025)
DTYPES = (tm.f32, tm.f16, tm.bf16)


def emulated(test):
    return needs_emulator(pytest.mark.usefixtures("mac")(test))


def op_cases():
    """Each op meets six of the widths, each dtype twice, and both versions of AIR."""
    for number, name in enumerate(ops_oracle.ALL_OPS):
        for turn, width in enumerate(WIDTHS, number):
            dtype, gpu = DTYPES[turn % 3], ("m1", "m4")[turn % 2]
            if (2 * turn - number) % 9 >= 3:
                yield pytest.param(name, width, dtype, gpu, id=f"{name}-{width}-{dtype}-{gpu}")


@emulated
@pytest.mark.parametrize(("name", "width", "dtype", "mac"), list(op_cases()), indirect=["mac"])
def test_ops_match_f64(name, width, dtype):
    shape = (1, 19, 2 * width if name == "rope" else width)
    ops_oracle.check(name, *ops_oracle.arguments_for(name, shape, dtype.numpy))


@emulated
@pytest.mark.parametrize("mac", ["virtual"], indirect=True)
@pytest.mark.parametrize("name", ["matmul", "attention"])
def test_a_gpu_with_no_atoms_multiplies_too(name):
    ops_oracle.check(name, *ops_oracle.arguments_for(name, (1, 33, 32), np.float16))


@tm.kernel
def mixture(x, counts, out, scale):
    """It has most kinds of instruction, and two device kernels."""
    for row in tm.parallel(x.shape[0]):
        v = x[row, :]
        out[row, :] = tm.where(v != v, math.nan, tm.sin(-v * scale) / tm.max(v)) + (
            counts[0].astype(tm.i64) // 7 ^ -(2**63)
        ).astype(tm.f32)
    for row in tm.parallel(x.shape[0]):
        tm.atomic_max(counts, row, tm.sum(x[row, :]).astype(tm.i32))


@tm.kernel
def product(a, b, out):
    for m, n in tm.parallel((tm.tiles(out.shape[0]), tm.tiles(out.shape[1]))):
        total = tm.zeros((m, n), tm.f32)
        for k in tm.pipeline(tm.tiles(a.shape[1])):
            total = tm.mma(a[m, k], b[k, n], total)
        out[m, n] = total


def mixture_arguments():
    return normal(4, 256, dtype=np.float16), np.zeros(4, np.int32), np.zeros((4, 256), np.float32), 0.5


@needs_llvm_14
@pytest.mark.parametrize("gpu", ["m1", "m4"])
def test_the_bitcode_is_what_llvm_14_makes_of_the_text(gpu):
    square = normal(64, 64, dtype=tm.bf16.numpy)
    for kernel, arguments in [(mixture, mixture_arguments()), (product, (square, square, square.copy()))]:
        entries = read_library(library_of(kernel, *arguments, gpu=gpu)).entries.values()
        texts = re.split("(?=source_filename)", kernel.compile(*arguments, target=f"metal:{gpu}").ir("asm"))[1:]
        for entry, text in zip(entries, texts, strict=True):
            theirs = conformance.llvm_14("opt", text.encode(), "-mtriple=x86_64", "-strip", "-S")
            assert conformance.llvm_14("opt", entry.bitcode, "-mtriple=x86_64", "-strip", "-S") == theirs
            assert b"define void" in theirs


def test_the_llvm_stage_has_opaque_pointers_and_the_last_has_typed_ones():
    compiled = mixture.compile(*mixture_arguments(), target="metal:m1")
    assert "ptr addrspace(1)" in compiled.ir("llvm") and "@air.fma.f32" in compiled.ir("llvm")
    assert "i8 addrspace(1)*" in compiled.ir("asm") and not re.search(r"\b(ptr|double)\b", compiled.ir("asm"))


@needs_wheels
@pytest.mark.parametrize(("gpu", "macos"), [("m1", 14), ("m4", 26)])
def test_the_container_is_laid_out_as_apples(gpu, macos):
    ours, apples = read_library(library_of(mixture, *mixture_arguments(), gpu=gpu)), conformance.sample("torch", macos)
    mlx = conformance.sample("mlx", macos).library
    assert ours.platform == apples.library.platform and len(ours.entries) == 2
    assert {name: len(each) for name, each in ours.extension.items()} == {"UUID": len(mlx.extension["UUID"])}
    model = mlx.entries[conformance.SOFTMAX]
    for entry in ours.entries.values():
        assert list(entry.tags) == [each for each in model.tags if each != "RFLT"]  # Reflection is optional.
        assert all(entry.tags[each] == model.tags[each] for each in ("TYPE", "VERS"))
        assert entry.module[:12] == model.module[:12] and entry.module[16:24] == model.module[16:24]


@needs_wheels
@needs_llvm_14
@pytest.mark.parametrize("macos", MACOS_VERSIONS)
def test_apples_compiler_calls_every_intrinsic_that_we_may(macos):
    for name, attributes in intrinsics.ATTRIBUTES.items():
        assert str(conformance.declaration(name, macos)).endswith(f"local_unnamed_addr {' '.join(attributes)}"), name


def folded(values, policy):
    """In f32, in the policy's own order."""
    values = list(values)
    if policy == "ordered_tree":
        while len(values) > 1:
            values = [sum(values[each + 1 : each + 2], values[each]) for each in range(0, len(values), 2)]
    return sum(values[::-1] if policy == "fold_right" else values, np.float32(0))


@tm.kernel
def row_sums(x, out, policy):
    for row in tm.parallel(x.shape[0]):
        out[row] = tm.sum(x[row, :], policy=policy)


@emulated
@pytest.mark.parametrize("lanes", [1, 32, 128])
@pytest.mark.parametrize("policy", ["unordered_tree", "ordered_tree", "fold_left", "fold_right"])
def test_each_policy_on_each_mapping(policy, lanes):
    x = normal(37, 129)
    found = run(row_sums.using(tm.Plan(local_lanes=lanes)), x, output(37), policy)
    np.testing.assert_allclose(found, x.sum(1, np.float64), atol=2e-5)
    if policy != "unordered_tree":
        np.testing.assert_array_equal(found, [folded(row, policy) for row in x])


@tm.kernel
def running_sums(x, out):
    for row in tm.parallel(x.shape[0]):
        out[row, :] = tm.cumsum(x[row, : int(x.shape[1])], 0)


@emulated
def test_a_lane_has_64_kib_of_snapshots_and_what_is_not_on_the_chip_is_in_the_workspace():
    alone = running_sums.using(tm.Plan(local_lanes=1))
    x = np.ones((3, 2048), np.float32)
    assert 8 << 10 <= alone.explain(x, x.copy()).candidates[0].snapshot_bytes <= 64 << 10
    np.testing.assert_array_equal(run(alone, x, output(x.shape)), x.cumsum(1))
    wide = np.ones((3, 3 << 13), np.float32)
    with pytest.raises(tm.PlanError, match="the budget is 65536"):
        alone.compile(wide, wide.copy())


@pytest.mark.parametrize("dtype", DTYPES)
def test_products_use_atoms_and_few_rows_have_a_candidate_with_none(dtype):
    def arguments(rows):
        return np.zeros((rows, 512), dtype.numpy), np.zeros((512, 512), dtype.numpy), np.zeros((rows, 512), np.float32)

    atom = f"multiply_accumulate.v64f32.v64{dtype}.v64{dtype}"
    assert atom in product.compile(*arguments(512), target="metal:m1").ir("asm")
    report = product.explain(*arguments(2), target="metal:m1")
    assert {each.plan.mma_atoms is False for each in report.candidates} == {False, True}
    plain = product.using(tm.Plan(mma_atoms=False)).compile(*arguments(2), target="metal:m1")
    assert "multiply_accumulate" not in plain.ir("asm")


@tm.kernel
def scalars(function, out, x, y, n):
    for _ in tm.parallel(1):
        out[0] = function(x, y, n)


@emulated
@pytest.mark.parametrize(
    "function",
    [
        lambda x, y, n: (x + y) - x,
        lambda x, y, n: n**-0.5 / y,
        lambda x, y, n: x % y + x // y,
        lambda x, y, n: tm.where(x + y > x, y, -y),
        lambda x, y, n: tm.maximum(-abs(x), y * 1e-300 * 1e300),
    ],
)
def test_arithmetic_on_python_floats_is_in_f64(function):
    for arguments in [(1e9, 0.3, 7), (-2.5, 1e-7, 1 << 40), (math.inf, math.nan, 1)]:
        found = run(scalars, function, output(1), *arguments)
        with tm.target("interpret"):
            np.testing.assert_array_equal(found, run(scalars, function, output(1), *arguments))


@emulated
def test_a_python_float_is_rounded_once_to_16_bits():
    just_past_a_tie = 1 + 2**-11 + 2**-40
    assert run(scalars, lambda x, y, n: x, output(1, np.float16), just_past_a_tie, 0.0, 0) == 1 + 2**-10


@tm.kernel
def update(function, totals, places, values):
    for i in tm.parallel(tm.tiles(values.shape[0])):
        function(totals, places[i], values[i])


@emulated
@pytest.mark.parametrize(
    ("kind", "dtype", "mac"),
    [
        *(("add", each, "m1") for each in (np.float32, np.float16, np.int8, np.int32, np.int64)),
        ("add", np.float32, "virtual"),
        ("max", np.float32, "m4"),
        ("min", np.uint16, "m4"),
    ],
    indirect=["mac"],
)
def test_atomics(kind, dtype):
    random = np.random.default_rng(0)
    places = random.integers(0, 5, 300)
    values = (random.integers(-3, 4, 300) * (0xF123456789 if dtype is np.int64 else 1)).astype(dtype)
    wanted = np.ones(5, dtype)
    {"add": np.add, "max": np.maximum, "min": np.minimum}[kind].at(wanted, places, values)
    found = run(update, getattr(tm, f"atomic_{kind}"), output(5, dtype, 1), places, values)
    np.testing.assert_array_equal(found, wanted)


@tm.kernel
def chatter(x):
    for row in tm.parallel(x.shape[0]):
        tm.print("row", row, tm.sum(x[row, :]))


@emulated
def test_prints_and_a_log_that_is_full(capsys, monkeypatch):
    chatter(np.ones((40, 3), np.int32))
    assert sorted(capsys.readouterr().out.splitlines()) == sorted(f"row {row} 3" for row in range(40))
    monkeypatch.setattr("tilemlir.runtime.gpu.launch.LOG_BYTES", 24 + 10 * 24 + 8)  # The header, ten entries and a bit.
    chatter(np.ones((40, 3), np.int32))
    assert sorted(capsys.readouterr().out.splitlines()) == sorted(f"row {row} 3" for row in range(40))


@emulated
def test_subnormals_of_f32_are_flushed_and_those_of_f16_are_not():
    @tm.kernel
    def halve(x, out):
        for i in tm.parallel(tm.tiles(x.shape[0])):
            out[i] = x[i] * 0.5

    assert run(halve, np.array([2**-126], np.float32), output(1)) == 0
    assert run(halve, np.array([2**-23], np.float16), output(1, np.float16)) == 2**-24


@tm.kernel
def widen(x, out):
    for row in tm.parallel(x.shape[0]):
        out[row, :] = x[row, :].astype(tm.f64) * 3


@tm.kernel
def widen_one(x, out):
    for row in tm.parallel(x.shape[0]):
        out[row, 0] = x[row, 0].astype(tm.f64) * 3 + 1


@pytest.mark.parametrize(("kernel", "dtype"), [(widen, np.float64), (widen, np.float32), (widen_one, np.float32)])
def test_f64_is_refused_at_its_line(kernel, dtype):
    with pytest.raises(
        tm.TargetError, match=r"test_metal_code.py:\d+: the metal target cannot compute in f64.*\n.*f64"
    ):
        kernel.compile(np.zeros((2, 3), dtype), np.zeros((2, 3), np.float32), target="metal:m1")


def test_other_refusals():
    x, counts = np.zeros((2, 3), np.float32), np.zeros(3, np.int64)
    with (
        tm.reproducible(),
        pytest.raises(tm.TargetError, match=r"\.py:\d+: .* tm.reproducible\(\), since .* subnormals"),
    ):
        row_sums.compile(x, np.zeros(2, np.float32), "fold_left", target="metal:m1")
    with pytest.raises(tm.TargetError, match="atomic maximum or minimum of 64 bits"):
        update.compile(tm.atomic_max, counts.copy(), counts, counts, target="metal:m1")
    with pytest.raises(tm.TargetError, match="no Apple GPU named 'm0'"):
        chatter.compile(x, target="metal:m0")


@tm.kernel
def add_all(arrays, out):
    for i in tm.parallel(tm.tiles(out.shape[0])):
        out[i] = sum(each[i] for each in arrays)


@emulated
def test_a_nest_has_at_most_30_buffers():
    arrays = tuple(np.full(5, number, np.float32) for number in range(30))
    np.testing.assert_array_equal(run(add_all, arrays[:29], output(5)), sum(range(29)))
    with pytest.raises(tm.TargetError, match="more than 30 buffers, and this one uses 31"):
        run(add_all, arrays, output(5))
