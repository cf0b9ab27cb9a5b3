"""The fp8 and four-bit dtypes, against ml_dtypes; and tm.pack, tm.unpack and tm.bitcast, against NumPy's views."""

import numpy as np
import pytest
from support import assert_same, evaluate, flushes_subnormals, output, refused, result_types, run

import tilemlir as tm

pytestmark = [pytest.mark.behaviour, pytest.mark.filterwarnings("ignore::RuntimeWarning")]

QUARTERS = (tm.f8e4m3, tm.f8e5m2, tm.f8e8m0)
FIELDS = (tm.u4, tm.i4, tm.f4e2m1)
GREATEST = {tm.f8e4m3: 448, tm.f8e5m2: 57344, tm.f4e2m1: 6}


def patterns(dtype):
    return np.arange(1 << dtype.bits, dtype=np.uint8).view(dtype.numpy)


def some_bytes(*shape):
    return np.random.default_rng(0).integers(0, 256, shape, np.uint8)


def around_every_tie(dtype, source):
    """Each value of `dtype`, each midpoint, their neighbours in `source`, and the extremes."""
    values = patterns(dtype).astype(np.float64)
    values = np.unique(np.abs(values[np.isfinite(values)]))
    values = np.concatenate([values, 2 * values[-1:]])
    marks = np.concatenate([values, (values[1:] + values[:-1]) / 2, values[-2] * np.array([1.03, 1.1, 3])])
    marks = np.concatenate([marks, [0, np.inf, np.nan, np.finfo(source).max]]).astype(source)
    marks = np.concatenate([marks, np.nextafter(marks, source(0)), np.nextafter(marks, source(np.inf))])
    return np.concatenate([marks, -marks])


def saturated(values, dtype):
    """The nearest of ml_dtypes' values. Its own casts are not used: some versions round twice, or tiny scales up."""
    table = patterns(dtype).astype(np.float64)
    table, wide = table[np.isfinite(table) & ~np.signbit(table)], values.astype(np.float64)
    ties = (table[1:] + table[:-1]) / 2
    down, up = (np.searchsorted(ties, abs(wide), side) for side in ("left", "right"))
    if dtype is tm.f8e8m0:
        return np.where((wide > 0) & (wide < 1.5 * table[-1]), table[up], np.nan).astype(dtype.numpy)
    nearest = np.copysign(table[np.where(down % 2, up, down)], wide)
    return np.where(np.isnan(wide), np.nan, nearest).astype(dtype.numpy)


def test_the_oracle_rounds_as_ml_dtypes_does():
    for dtype in (*QUARTERS, tm.f4e2m1):
        x, limit = around_every_tie(dtype, np.float32), GREATEST.get(dtype, np.inf)
        x = x[abs(x) >= 2.0**-126]
        assert_same(saturated(x, dtype), x.clip(-limit, limit).astype(dtype.numpy))


@tm.kernel
def copy(x, out, through=None):
    for k in tm.parallel(tm.tiles(x.shape[0])):
        out[k] = x[k] if through is None else x[k].astype(through)


@pytest.mark.parametrize("dtype", QUARTERS, ids=str)
def test_every_fp8_value_widens_exactly(target, dtype):
    x = patterns(dtype)[flushes_subnormals(target) and dtype is tm.f8e8m0 :]
    wanted = (tm.f32, tm.f16, tm.bf16, tm.i32, tm.bool)
    *floats, whole, truth = evaluate(lambda v: tuple(map(v.astype, wanted)), x)
    for found in floats:
        assert_same(found, x.astype(np.float32).astype(found.dtype))
    assert_same(whole, np.nan_to_num(x.astype(np.float64)).clip(-(2**31), 2**31 - 1).astype(np.int32))
    assert_same(truth, x.astype(np.float32) != 0)


@pytest.mark.parametrize("source", [np.float32, np.float64])
@pytest.mark.parametrize("dtype", [*QUARTERS, tm.f4e2m1], ids=str)
def test_casts_round_once_and_saturate(target, dtype, source):
    x = around_every_tie(dtype, source)
    if dtype is tm.f4e2m1:
        x = x[~np.isnan(x)]
    found = run(copy, x, output(x.shape, np.float32 if dtype in FIELDS else dtype), dtype)
    assert_same(found.astype(dtype.numpy), saturated(x, dtype))


@pytest.mark.parametrize("source", [tm.f16, tm.bf16, tm.f8e5m2, tm.i16], ids=str)
def test_every_narrow_value_is_cast_to_fp8(target, source):
    x = np.arange(1 << source.bits).astype(f"u{source.itemsize}").view(source.numpy)
    for dtype in (tm.f8e4m3, tm.f8e8m0):
        assert_same(run(copy, x, output(x.shape, dtype)), saturated(x.astype(np.float32), dtype))


def test_a_wide_integer_is_rounded_once(target):
    x = np.array([(3 << 40) - 1, 3 << 40, -5, 0, 2**63 - 1])
    assert_same(run(copy, x, output(5, tm.f8e8m0)).astype(np.float64), [2.0**41, 2.0**42, np.nan, np.nan, 2.0**63])


def test_numbers_are_rounded_as_tiles_are(target):
    @tm.kernel
    def numbers(out, fields, number):
        for i in tm.parallel(1):
            for place, value in enumerate((0.3, -1e9, float("nan"), 1000, number, -0.0)):
                out[i, place] = value
                fields[i, place] = tm.full((), value, tm.f4e2m1)

    out, fields = run(numbers, output((1, 6), tm.f8e4m3), output((1, 6)), 17.0000001)
    assert_same(out.astype(np.float64), [[0.3125, -448, np.nan, 448, 18, -0.0]])
    assert_same(fields, np.float32([[0.5, -6, -0.0, 6, 6, -0.0]]))


def test_fp8_is_computed_on_in_f32(target):
    x = np.float32([448, -0.3125, 2, 0.001953125]).astype(tm.f8e4m3.numpy)

    def compute(v):
        return v * 3, v < 1000, v > -0.32, tm.where(v > 0, v, 0), tm.where(v > 0, v, -np.inf), v.sum(), tm.sort(v)[0]

    wide = x.astype(np.float32)
    kept, masked = np.where(wide > 0, wide, 0).astype(x.dtype), np.where(wide > 0, wide, -np.inf)
    expected = wide * 3, wide < 1000, wide > -0.32, kept, masked, wide.sum(), np.sort(wide).astype(x.dtype)
    for found, wanted in zip(evaluate(compute, x), expected, strict=True):
        assert_same(found, wanted)


def test_promotion():
    def mix(e4m3, e5m2, half, byte):
        low, signed = tm.unpack(byte, tm.u4)[:2], tm.unpack(byte, tm.i4)[:2]
        joined = [(e4m3, e5m2), (e4m3, half), (e4m3, byte), (low, signed), (low, byte), (low, half), (low, low)]
        return *map(tm.concatenate, joined), low - 8, low - low, tm.sum(low), low / 2

    found = result_types(mix, *(np.zeros(2, each.numpy) for each in (tm.f8e4m3, tm.f8e5m2, tm.f16, tm.u8)))
    assert " ".join(str(dtype) for dtype, _ in found) == "f32 f16 f32 i8 i16 f16 u4 i32 i32 i64 f32"


def test_a_scale_outside_its_array_is_not_nan(target):
    @tm.kernel
    def shifted(scales, out):
        for _ in tm.parallel(1):
            out[0, :] = tm.bitcast(scales[1 + tm.arange(3)], tm.u8)
            out[1, :] = tm.bitcast(tm.gather(scales[:], 1 + tm.arange(3)), tm.u8)

    assert run(shifted, patterns(tm.f8e8m0)[126:128], output((2, 3), np.uint8)).tolist() == [[127, 0, 0]] * 2


def fields_of(words, field, axis):
    nibbles = np.ascontiguousarray(np.moveaxis(words, axis, -1)).view(np.uint8)
    nibbles = np.stack([nibbles & 15, nibbles >> 4], -1).reshape(*nibbles.shape[:-1], -1)
    return np.moveaxis(nibbles.view(field.numpy).astype(np.float32), -1, axis)


@pytest.mark.parametrize(("word", "axis"), [("u1", -1), ("i1", 0), ("i4", 1), ("i4", 0), ("u2", 1), ("i8", 1)])
def test_fields_are_unpacked_and_packed_again(target, word, axis):
    words = np.resize(np.arange(257).astype(np.uint8), (7, 37 * int(word[1]))).view(word)

    def both_ways(v):
        fields = [tm.unpack(v, each, axis) for each in FIELDS]
        again = [tm.pack(each.astype(tm.f32).astype(each.dtype), v.dtype, axis) for each in fields]
        return *(each.astype(tm.f32) for each in fields), *again

    found = evaluate(both_ways, words)
    for field, values, again in zip(FIELDS, found[:3], found[3:], strict=True):
        assert_same(values, fields_of(words, field, axis))
        assert_same(again, words)


def test_casts_to_four_bit_integers(target):
    def casts(whole, real):
        fields = [each.astype(field) for each in (whole, real) for field in (tm.u4, tm.i4)]
        return tm.stack([each.astype(tm.i32) for each in fields]), tm.pack(whole, tm.i4), tm.unpack(whole[0], tm.i4) + 0

    table, packed, scalar = evaluate(casts, np.int16([-9, 8, 23, -1]), np.float32([-9.5, 8.9, 99, np.nan]))
    assert table.tolist() == [[7, 8, 7, 15], [7, -8, 7, -1], [0, 8, 15, 0], [-8, 7, 7, 0]]
    assert (packed.tolist(), scalar.tolist()) == ([0x87, 0xF7], [7, -1, -1, -1])


@pytest.mark.parametrize("dtype", [tm.u8, tm.f8e5m2, tm.bf16, tm.f32, tm.i64], ids=str)
def test_bitcasts_between_widths_are_views(target, dtype):
    x, wanted = some_bytes(5, 88).view(dtype.numpy), (tm.i8, tm.f16, tm.u32, tm.f32, tm.u64)
    found = evaluate(lambda v: tuple(tm.bitcast(v, each) for each in wanted), x)
    assert [(each.dtype, each.shape[0]) for each in found] == [(each.numpy, 5) for each in wanted]
    assert all(each.tobytes() == x.tobytes() for each in found)


def test_ragged_rows_are_unpacked(target):
    @tm.kernel
    def dequantise(blocks, out):
        for r, b in tm.parallel(tm.tiles(out.shape[0]), out.shape[1] // 32):
            scale = tm.bitcast(blocks[r, 18 * b + tm.arange(2)], tm.f16)
            codes = tm.unpack(blocks[r, 18 * b + 2 + tm.arange(16)], tm.u4)
            out[r, 32 * b + tm.arange(32)] = (codes - 8) * scale

    blocks = some_bytes(37, 3, 18) & np.uint8([255, 0x3F] + [255] * 16)
    expected = (fields_of(blocks[..., 2:], tm.u4, -1) - 8) * blocks[..., :2].view(np.float16).astype(np.float32)
    assert_same(run(dequantise, blocks.reshape(37, -1), output((37, 96))), expected.reshape(37, 96))


def test_fields_are_carried_chosen_and_printed(target, capsys):
    @tm.kernel
    def last_positive(x, scales, out):
        for _ in tm.parallel(1):
            best = tm.full(2, -1.5, tm.f4e2m1)
            for i in tm.serial(x.shape[0]):
                codes = tm.unpack(x[i], tm.f4e2m1)
                best = tm.where(codes > 0, codes, best)
            tm.print(best, tm.unpack(x[0], tm.i4), scales[:])
            out[:] = best

    assert run(last_positive, np.uint8([0x93, 0x0A]), patterns(tm.f8e5m2)[60:62], output(2)).tolist() == [1.5, -1.5]
    assert capsys.readouterr().out == "[1.5, -1.5] [3, -7] [1.0, 1.25]\n"


@pytest.mark.parametrize(
    ("cause", "mistake"),
    [
        ("gives tm.u4, tm.i4 or tm.f4e2m1, not u8", lambda x, r: tm.unpack(x[:], tm.u8)),  # here
        ("splits integers of 8 bits or more, not f32", lambda x, r: tm.unpack(x[:] / 2, tm.u4)),  # here
        ("no axis 1", lambda x, r: tm.unpack(x[:], tm.u4, 1)),  # here
        ("cannot grow or shrink", lambda x, r: tm.unpack(x[r], tm.u4)),  # here
        ("cannot grow or shrink", lambda x, r: tm.bitcast(x[r], tm.f32)),  # here
        ("not u8: convert them", lambda x, r: tm.pack(x[:], tm.i32)),  # here
        ("not f16", lambda x, r: tm.pack(x[:].astype(tm.u4), tm.f16)),  # here
        ("takes 8 of u4, which does not divide an axis of 6", lambda x, r: tm.pack(x[:].astype(tm.u4), tm.i32)),  # here
        ("takes 4 of u8", lambda x, r: tm.bitcast(x[:], tm.f32)),  # here
        ("of a scalar or of bool", lambda x, r: tm.bitcast(x[0], tm.u4)),  # here
        ("of a scalar or of bool", lambda x, r: tm.bitcast(x[:], tm.bool)),  # here
        ("means 32 bits to NumPy", lambda x, r: x[:].astype("u4")),  # here
    ],
)
def test_mistakes(cause, mistake):
    @tm.kernel
    def kernel(x):
        for r in tm.parallel(tm.tiles(x.shape[0])):
            mistake(x, r)

    with refused(cause):
        kernel(np.zeros(6, np.uint8))


def test_arrays_hold_no_fields_and_fp8_has_no_atomics():
    @tm.kernel
    def update(x, places, how):
        if how == "scratch":
            tm.scratch(4, tm.i4)  # here
        for k in tm.parallel(tm.tiles(places.shape[0])):
            if how == "atomic":
                tm.atomic_add(x, k, 1)  # here
            x[places[k]] += 1  # here

    for how, cause in {"scratch": "tiles only", "atomic": "not take an array of f8", "scatter": "f8e4m3 does"}.items():
        with refused(cause):
            update(patterns(tm.f8e4m3), np.zeros(3, int), how)
    with refused("tm.u4 is for tiles only", tm.ArgumentError):
        tm.empty(4, tm.u4)  # here
    with refused("argument 'x' has the dtype int4", tm.ArgumentError):
        copy(patterns(tm.i4), np.zeros(16))  # here


@pytest.mark.parametrize("dtype", [tm.f8e4m3, tm.f8e5m2, tm.f8e8m0, tm.i4, tm.f4e2m1], ids=str)
def test_a_product_takes_every_finite_value_exactly(target, dtype):
    values = patterns(dtype)[16:-16] if dtype is tm.f8e8m0 else patterns(dtype)
    a = np.resize(values[np.isfinite(values.astype(np.float32))], (64, 64))
    ones = np.eye(64) if dtype is not tm.f8e8m0 else np.ones((1, 64))
    a = a if len(ones) > 1 else a.reshape(-1, 1)[:256]

    def multiply(left, right):
        left, right = left.astype(dtype), right.astype(dtype)
        return tm.mma(left, right).astype(tm.f32), tm.mma(right.T, left.T).astype(tm.f32).T

    for found in evaluate(multiply, a.astype(np.float32), ones.astype(np.float32)):
        np.testing.assert_array_equal(found, a.astype(np.float64) @ ones)


def test_ties_round_to_even_in_f64(target):
    x = np.array([0.5, -0.5, 1.5, 2.5, -3.5, np.nextafter(0.5, 1), 2.0**52 - 0.5, 1e300, -np.inf, np.nan])
    assert_same(evaluate(tm.round, x), np.rint(x))
