"""Integer products with codes that are cut from words, on each CPU's instructions. They must be exact."""

import re

import aarch64_harness
import numpy as np
import pytest
from support import assert_same, output, run
from xir_harness import RUNNABLE, Compiled

import tilemlir as tm
from tilemlir import quant


@tm.kernel
def by_runs(x, w, out):
    for m, n in tm.parallel(tm.tiles(x.shape[0]), tm.tiles(w.shape[0])):
        total = tm.zeros((m, n), tm.i32)
        for group in tm.serial(x.shape[1] // w.run):
            k = group * w.run + tm.arange(w.run)
            total += tm.mma(x[m, k], w.stored(n.index[:, None], k[None, :]).T) * (group + 1).astype(tm.i32)
        out[m, n] = total


@tm.function
def joined(low, high):
    return (low | high << 4).astype(tm.i8)


def cubed(low):
    return (low * low * low - 100).astype(tm.i8)


def operands(bits, rows):
    """With a row of each extreme. The codes of 8 bits are signed, and those of a "table" are a function of four."""
    bits, decode = (4, cubed) if bits == "table" else (bits, lambda low: low.astype(tm.i8))
    random = np.random.default_rng(bits)
    x, codes = random.integers(-128, 128, (rows, 192), np.int8), random.integers(0, 1 << bits, (37, 192), np.uint8)
    x[0], x[-1], codes[0], codes[1] = -128, 127, (1 << bits) - 1, 1 << bits - 1
    fields = {4: {"low": 4}, 8: {"low": tm.i8}}.get(bits) or {"low": 4, "high": bits - 4}
    arrays = {"low": codes.view(np.int8)} if len(fields) == 1 else {"low": codes & 15, "high": codes >> 4}
    values = (codes**3 - 100 if decode is cubed else codes).view(np.int8)
    decode = joined if len(fields) == 2 else decode
    format = quant.Format("codes", decode, **{name: quant.Field(each) for name, each in fields.items()})
    weight = quant.Weight(format, **arrays)
    expected = x.astype(np.int32) @ (values * (np.arange(192) // weight.run + 1)).T
    return x, weight, expected.astype(np.int32)


@pytest.mark.parametrize(("bits", "rows"), [(4, 2), (5, 29), (6, 2), (8, 29), ("table", 29)])
def test_on_this_cpu(bits, rows):
    x, weight, expected = operands(bits, rows)
    assert_same(run(by_runs, x, weight, output(expected.shape, np.int32)), expected)


@pytest.mark.parametrize(
    ("cpu", "bits", "rows", "instruction"),
    [
        ("alderlake", 8, 2, "vpdpbusd"),
        ("znver4", "table", 2, r"vpshufb\s.*zmm"),
        ("znver4", 8, 29, r"vpdpbusd\s.*zmm"),
        ("znver4", 6, 29, r"vpdpbusd\s.*zmm"),
        ("skylake-avx512", 4, 2, r"vpmaddubsw\s.*zmm"),
    ],
)
def test_the_xir_of_other_cpus(cpu, bits, rows, instruction):
    """It runs here with its dot products expanded."""
    x, weight, expected = operands(bits, rows)
    out = np.zeros_like(expected)
    compiled = by_runs.compile(x, weight, out, target=f"cpu:{cpu}")
    assert re.search(instruction, compiled.ir("asm"))
    first, *others = (
        [each, *each.shape, *(step // each.itemsize for step in each.strides)] for each in (x, *weight._arrays, out)
    )
    Compiled(compiled.ir("xir"), RUNNABLE["host"])(*first, *weight.shape, *(word for words in others for word in words))
    assert_same(out, expected)


@pytest.mark.skipif(bool(aarch64_harness.MISSING_TOOLS), reason=f"needs {' and '.join(aarch64_harness.MISSING_TOOLS)}")
@pytest.mark.parametrize(("bits", "rows"), [(6, 2), ("table", 29)])
def test_on_aarch64(bits, rows, tmp_path):
    x, weight, expected = operands(bits, rows)
    aarch64_harness.launch(tmp_path, by_runs, x, weight, out := np.zeros_like(expected))
    assert_same(out, expected)


@tm.function
def less_zero(low, high, zero):
    return (low | high << 4).astype(tm.f32) - zero


@tm.kernel
def float_product(x, w, out):
    for n in tm.parallel(tm.tiles(w.shape[0])):
        total = tm.zeros((2, n), tm.f32)
        for k in tm.pipeline(tm.tiles(w.shape[1])):
            total = tm.mma(x[:, k], w[n, k].T, total)
        out[:, n] = total


@pytest.mark.parametrize("zero", [np.int8, np.float32])
def test_codes_become_floats_by_a_mask_and_a_subtraction(zero):
    """A zero point joins that subtraction only if it is surely whole: 2**23 + 0.25 is no f32."""
    random = np.random.default_rng(0)
    x, codes = random.integers(-4, 4, (2, 96)).astype(np.float32), random.integers(0, 64, (37, 96))
    zeros = (random.integers(-512, 512, (37, 1)) / 4).astype(zero)
    fields = {"low": quant.Field(4), "high": quant.Field(2), "zero": quant.Field(zeros.dtype, None)}
    weight = quant.Weight(quant.Format("codes", less_zero, **fields), low=codes & 15, high=codes >> 4, zero=zeros)
    assert_same(run(float_product, x, weight, output((2, 37))), (x @ (codes - zeros).T).astype(np.float32))
