"""Products of narrow integers on each CPU's dot instructions, which must be exact."""

import re

import aarch64_harness
import numpy as np
import pytest
from support import assert_same, output, run
from xir_harness import RUNNABLE, Compiled, guarded

import tilemlir as tm

SEED = 2**31 - 5


@tm.kernel
def _product(a, b, out):
    for m, n in tm.parallel(tm.tiles(out.shape[0]), tm.tiles(out.shape[1])):
        total = tm.full((m, n), SEED, tm.i32)
        for k in tm.pipeline(tm.tiles(a.shape[1])):
            total = tm.mma(a[m, k], b[k, n], total)
        out[m, n] = total


def operands(dtype, m, k, n, layout):
    """Random terms, with a row and a column of each extreme. A "t" in `layout` marks a transposed view."""
    limits, random = np.iinfo(dtype), np.random.default_rng(m)
    a, b = (random.integers(limits.min, limits.max, shape, dtype, endpoint=True) for shape in ((m, k), (k, n)))
    a[0], a[-1], b[:, 0], b[:, -1] = (limits.min, limits.max) * 2
    return [guarded(each) if how == "n" else guarded(each.T.copy()).T for each, how in zip((a, b), layout, strict=True)]


def exact(a, b):
    return (a.astype(np.int64) @ b.astype(np.int64) + SEED).astype(np.int32)


CASES = [
    (np.int8, 37, 203, 41, "nn"),
    (np.uint8, 37, 203, 41, "tt"),
    (np.int8, 25, 131, 19, "nt"),
    (np.int8, 3, 333, 21, "nt"),
    (np.uint8, 2, 333, 5, "nt"),
    (np.uint8, 3, 70, 45, "nn"),
]


@pytest.mark.parametrize("case", [*CASES, (np.int16, 20, 67, 33, "nn"), (np.int16, 2, 67, 9, "nt")], ids=str)
def test_on_this_cpu(case):
    a, b = operands(*case)
    assert_same(run(_product, a, b, output((len(a), b.shape[1]), np.int32)), exact(a, b))


@tm.kernel
def _overhanging(a, b, out):
    for h in tm.parallel(1):
        out[:, :, :] = tm.mma(a[:, :, tm.arange(40) + h], b[:, tm.arange(40) - 3, :])


def test_a_batch_whose_terms_overhang_both_arrays():
    random = np.random.default_rng(0)
    a, b = (random.integers(-128, 128, shape, np.int8) for shape in ((2, 9, 38), (2, 36, 11)))
    expected = a[..., 3:].astype(np.int32) @ b[:, :35].astype(np.int32)
    assert_same(run(_overhanging, a, b, output((2, 9, 11), np.int32)), expected)


@pytest.mark.parametrize("case", CASES[:5], ids=str)
def test_flipped_signs_are_made_up_for(case):
    """The XIR for VNNI, with its dot products expanded if this CPU lacks them."""
    (a, b), out = operands(*case), guarded(np.zeros((case[1], case[3]), np.int32))
    text = _product.using(tm.Plan(tile_sizes=(32, 32, 128))).compile(a, b, out, target="cpu:alderlake").ir("xir")
    assert 'format = "u8i8"' in text
    arrays = ((each, *each.shape, *(step // each.itemsize for step in each.strides)) for each in (a, b, out))
    Compiled(text, RUNNABLE["host"])(*(word for words in arrays for word in words))
    assert_same(out, exact(a, b))


@pytest.mark.skipif(bool(aarch64_harness.MISSING_TOOLS), reason=f"needs {' and '.join(aarch64_harness.MISSING_TOOLS)}")
@pytest.mark.parametrize("case", CASES[:2] + CASES[3:4], ids=str)
def test_on_aarch64(case, tmp_path):
    (a, b), out = operands(*case), np.zeros((case[1], case[3]), np.int32)
    aarch64_harness.launch(tmp_path, _product, a, b, out)
    assert_same(out, exact(a, b))


@pytest.mark.parametrize(
    ("cpu", "dtype", "instruction"),
    [
        ("haswell", np.int8, r"vpmaddwd\s.*ymm"),
        ("alderlake", np.int8, r"\{vex\}\s+vpdpbusd"),
        ("icelake-server", np.int16, r"vpdpwssd\s.*zmm"),
        ("skylake-avx512", np.uint8, r"vpmaddwd\s.*zmm"),
        ("znver4", np.uint8, r"vpdpbusd\s.*zmm"),
        ("neoverse-n1", np.int8, "sdot"),
    ],
)
def test_each_cpu_gets_its_instruction(cpu, dtype, instruction):
    arguments = *operands(dtype, 64, 64, 64, "nn"), np.empty((64, 64), np.int32)
    assembly = _product.compile(*arguments, target=f"cpu:{cpu}").ir("asm")
    assert re.search(instruction, assembly) and "vpmaddubsw" not in assembly
