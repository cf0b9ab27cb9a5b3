"""Dtypes, promotion, casts and elementwise operations, against exact arithmetic in Python."""

import itertools
import math
import operator
from fractions import Fraction

import numpy as np
import pytest
import torch
from support import assert_same, evaluate, flushes_subnormals, normal, output, result_types, run

import tilemlir as tm
from tilemlir import dtypes

pytestmark = pytest.mark.behaviour

INTEGERS = [dtype for dtype in dtypes.ALL if dtype.kind in ("int", "uint")]
FORMATS = {tm.f64: (53, -1074, 1024), tm.f32: (24, -149, 128), tm.f16: (11, -24, 16), tm.bf16: (8, -133, 128)}
INF, NAN = math.inf, math.nan


def nearest(number, dtype):
    """An exact number, rounded to nearest even."""
    if not number or (isinstance(number, float) and not math.isfinite(number)):
        return float(number)
    digits, least, limit = FORMATS[dtype]
    size = abs(Fraction(number))
    exponent = size.numerator.bit_length() - size.denominator.bit_length()
    exponent += size >= Fraction(2) ** exponent
    unit = Fraction(2) ** max(exponent - digits, least)
    rounded = round(size / unit) * unit
    return (INF if rounded >= 2**limit else float(rounded)) * (1 if number > 0 else -1)


def edge_integers(dtype):
    least, greatest = dtypes.integer_range(dtype)
    candidates = {
        least,
        least + 1,
        -7,
        -5,
        -2,
        -1,
        0,
        1,
        2,
        3,
        7,
        dtype.bits - 1,
        dtype.bits,
        100,
        greatest - 1,
        greatest,
    }
    return sorted(each for each in candidates if least <= each <= greatest)


def all_pairs(values, dtype):
    pairs = list(itertools.product(values, repeat=2))
    return pairs, *(np.array(side, dtype.numpy) for side in zip(*pairs, strict=True))


def dtype_of(function, *operands):
    return result_types(function, *(np.zeros(shape, dtype.numpy) for dtype, shape in operands))[0][0]


def test_promotion_follows_pytorch_and_numpy_whatever_the_rank():
    wide_unsigned = {tm.u16, tm.u32, tm.u64}
    for left, right in itertools.product(itertools.filterfalse(dtypes.is_tiny_float, dtypes.ALL), repeat=2):
        if wide_unsigned & {left, right}:
            expected = np.promote_types(*((tm.f16 if each is tm.bf16 else each).numpy for each in (left, right)))
        else:
            expected = torch.promote_types(getattr(torch, left.numpy_name), getattr(torch, right.numpy_name))
        expected = dtypes.resolve(expected)
        assert dtype_of(lambda a, b: tm.where(True, a, b), (left, 3), (right, ())) is expected, (left, right)
        arithmetic = tm.f32 if expected in (tm.f16, tm.bf16) else expected
        assert dtype_of(operator.mul, (left, ()), (right, 3)) is arithmetic, (left, right)


@pytest.mark.parametrize(
    ("dtype", "function", "expected"),
    [
        (tm.i8, lambda x: x + 1, tm.i8),
        (tm.i8, lambda x: x + 1.5, tm.f32),
        (tm.u64, lambda x: x * 2.0, tm.f32),
        (tm.bool, lambda x: x + 1, tm.i64),
        (tm.bool, lambda x: x & True, tm.bool),
        (tm.f16, lambda x: x * 2, tm.f32),
        (tm.f16, lambda x: tm.where(x > 0, x, 0.0), tm.f16),
        (tm.f64, lambda x: x * 0.1, tm.f64),
        (tm.f32, lambda x: np.float64(2) * x, tm.f32),
        (tm.i64, lambda x: x / x, tm.f32),
        (tm.i32, tm.sqrt, tm.f32),
        (tm.i32, tm.floor, tm.i32),
        (tm.f64, lambda x: tm.where(x > 0, 1.0, 0), tm.f32),
        (tm.f64, lambda x: tm.full(2, 7), tm.i64),
        (tm.f64, lambda x: tm.exp(1.0), tm.f32),
    ],
)
def test_python_numbers_are_weak(dtype, function, expected):
    assert dtype_of(function, (dtype, 3)) is expected


def test_arguments_extents_and_indices_adopt_the_other_dtype(target):
    @tm.kernel
    def scaled(x, small, out, narrow, scale):
        for i in tm.parallel(x.shape[0]):
            assert (small[i] + i + x.shape[0]).dtype is tm.i8
            assert (i * scale).dtype is tm.f32
            out[0, i] = x[i] * scale
            out[1, i] = x[i] * (1 / x.shape[0])
            out[2, i] = x[i] * (i * 0.1)
            out[3, i] = x[i] * (0.1 if i > 0 else 0.3)
            narrow[i] = small[i] + i

    x, small = normal(3, dtype=np.float64), np.full(3, 127, np.int8)
    out, narrow = run(scaled, x, small, output((4, 3), np.float64), output(3, np.int64), 0.1)
    assert_same(out, np.stack([x * 0.1, x * (1 / 3), x * (np.arange(3) * 0.1), x * [0.3, 0.1, 0.1]]))
    assert narrow.tolist() == [127, -128, -127]


def integer_power(base, exponent):
    return 0 if exponent < 0 and abs(base) != 1 else pow(base, abs(exponent), 2**64)


def integer_rules(bits):
    return {
        operator.add: operator.add,
        operator.sub: operator.sub,
        operator.mul: operator.mul,
        operator.xor: operator.xor,
        operator.floordiv: lambda a, b: a // b if b else 0,
        operator.mod: lambda a, b: a % b if b else 0,
        operator.lshift: lambda a, b: a << b if 0 <= b < bits else 0,
        operator.rshift: lambda a, b: a >> (b if 0 <= b < bits else bits),
        operator.pow: integer_power,
        tm.maximum: max,
        tm.minimum: min,
        tm.cdiv: lambda a, b: -(-a // b) if b else 0,
        lambda a, b: abs(a) | ~(-b): lambda a, b: abs(a) | ~(-b),
    }


@pytest.mark.parametrize("dtype", INTEGERS, ids=str)
def test_integer_operators_floor_wrap_and_never_trap(target, dtype):
    rules = integer_rules(dtype.bits)
    pairs, left, right = all_pairs(edge_integers(dtype), dtype)
    results = evaluate(lambda a, b: tuple(rule(a, b) for rule in rules), left, right)
    for result, oracle in zip(results, rules.values(), strict=True):
        assert_same(result, np.array([dtypes.wrap(oracle(*pair), dtype) for pair in pairs], dtype.numpy))


@pytest.mark.parametrize("dtype", [tm.i8, tm.i64, tm.u32], ids=str)
def test_integer_operators_with_a_literal(target, dtype):
    values, rules = edge_integers(dtype), integer_rules(dtype.bits)
    chosen = (operator.floordiv, operator.mod, operator.lshift, operator.rshift, operator.pow)
    cases = list(itertools.product(chosen, [0, 1, 2, 7, 64] + [-1, -2] * (dtype.kind == "int")))
    results = evaluate(lambda x: tuple(rule(x, number) for rule, number in cases), np.array(values, dtype.numpy))
    for result, (rule, number) in zip(results, cases, strict=True):
        assert result.tolist() == [dtypes.wrap(rules[rule](value, number), dtype) for value in values], (rule, number)


def test_number_arguments_compute_as_tiles_do(target):
    rules = integer_rules(64)
    del rules[operator.pow]  # As in Python, a negative exponent makes that a float.

    @tm.kernel
    def scalars(out, a, b):
        for place, rule in enumerate(rules):
            out[place] = rule(a, b)

    for pair in itertools.product([-(2**63), -5, -1, 0, 2, 64], repeat=2):
        expected = [dtypes.wrap(oracle(*pair), tm.i64) for oracle in rules.values()]
        assert run(scalars, output(len(rules), np.int64), *pair).tolist() == expected, pair


def test_integers_compare_by_their_exact_values(target):
    small, signed = np.array([0, 44, 255], np.uint8), np.array([-1, 2**63 - 1, 2**62 + 1])
    unsigned = np.array([2**64 - 1, 2**63, 2**62], np.uint64)
    results = evaluate(lambda a, b, c: (a < 300, a == -1, b < c, c == b), small, signed, unsigned)
    assert [each.tolist() for each in results] == [[True] * 3, [False] * 3, [True, True, False], [False] * 3]

    @tm.kernel
    def below(x, out, limit):
        out[:] = x[:] < limit

    assert run(below, small, output(3, bool), 256).all()


@pytest.mark.parametrize("dtype", [tm.f32, tm.f64], ids=str)
def test_float_floor_division_and_remainder_are_exact(target, dtype):
    info = np.finfo(dtype.numpy)
    sizes = [
        0.0,
        2.0**-20 if flushes_subnormals(target) else info.smallest_subnormal,
        1e-30,
        0.1,
        1.0,
        2.0,
        5.0,
        7.5,
        1e10,
        info.max,
        INF,
    ]
    _, x, y = all_pairs([NAN, *sizes, *(-size for size in sizes)], dtype)
    with np.errstate(all="ignore"):
        expected = x // y, x % y, x % dtype.numpy.type(0.1)
    for result, each in zip(evaluate(lambda a, b: (a // b, a % b, a % 0.1), x, y), expected, strict=True):
        assert_same(result, each)


@pytest.mark.parametrize("source", list(FORMATS), ids=str)
def test_casts_to_integers_truncate_and_saturate(target, source):
    sizes = [0.0, 0.9, 1.5, 127.9, 128, 129, 255.5, 256, 32768, 65504, 2.0**31, 2.0**32, 2.0**63, 2.0**64, INF]
    with np.errstate(over="ignore"):
        x = np.array([NAN, *sizes, *(-size for size in sizes)]).astype(source.numpy)
    results = evaluate(lambda tile: tuple(tile.astype(each) for each in (*INTEGERS, tm.bool)), x)
    values = x.astype(np.float64).tolist()
    for result, dtype in zip(results, INTEGERS, strict=False):
        least, greatest = dtypes.integer_range(dtype)
        assert result.tolist() == [0 if each != each else int(max(least, min(each, greatest))) for each in values]
    assert results[-1].tolist() == [each != 0 for each in values]


@pytest.mark.parametrize("source", [tm.i64, tm.u64, tm.i32, tm.u32, tm.i16, tm.f64, tm.f32, tm.f16, tm.bf16], ids=str)
def test_casts_to_floats_round_once_to_nearest_even(target, source):
    # Ties of each format, and their closest neighbours, which a cast that rounds twice gets wrong.
    ties = [
        (1 << top) + odd * (1 << top - digits) for digits in (8, 11, 24) for top in range(digits, 64) for odd in (1, 3)
    ]
    numbers = [sign * (tie + offset) for tie in ties for offset in (-1, 0, 1) for sign in (1, -1)]
    if source.kind == "float":
        numbers += [each * 2.0**scale for each in numbers[::7] for scale in (-60, -170)] + [NAN, INF, -0.0, 1e300]
        x = np.array([nearest(each, source) for each in numbers]).astype(source.numpy)
        numbers = x.astype(np.float64).tolist()
    else:
        least, greatest = dtypes.integer_range(source)
        numbers = [each for each in [*numbers, least, greatest] if least <= each <= greatest]
        x = np.array(numbers, source.numpy)
    for result, dtype in zip(evaluate(lambda tile: tuple(map(tile.astype, FORMATS)), x), FORMATS, strict=True):
        assert_same(result, np.array([nearest(each, dtype) for each in numbers]).astype(dtype.numpy))


def test_casts_between_integers_wrap(target):
    x = np.array(edge_integers(tm.i32), np.int32)
    for result, dtype in zip(evaluate(lambda tile: tuple(map(tile.astype, INTEGERS)), x), INTEGERS, strict=True):
        assert result.tolist() == [dtypes.wrap(each, dtype) for each in x.tolist()]


def test_literals_convert_as_values_do(target):
    tie = 2**60 + 2**52 + 1
    cases = [
        (1e10, tm.i32, 2**31 - 1),
        (NAN, tm.i8, 0),
        (-1, tm.u8, 255),
        (tie, tm.bf16, 2**60 + 2**53),
        (0.5, tm.bool, 1),
    ]
    results = evaluate(lambda: tuple(tm.full(1, number, dtype) for number, dtype, _ in cases))
    assert [float(result[0]) for result in results] == [expected for *_, expected in cases]


def test_bf16_products_round_to_nearest_even(target):
    a, b = normal(200, dtype=tm.bf16), normal(200, dtype=tm.bf16, seed=1)
    expected = [nearest(x * y, tm.bf16) for x, y in zip(a.astype(float), b.astype(float), strict=True)]
    assert evaluate(lambda x, y: (x * y).astype(tm.bf16), a, b).astype(float).tolist() == expected


@pytest.mark.parametrize("dtype", [tm.f32, tm.f64], ids=str)
def test_fma_rounds_once(target, dtype):
    x, y = normal(100, dtype=dtype), normal(100, dtype=dtype, seed=1)
    z = -(x * y)
    # An f32 sum that is just above a tie, by less than f64 can tell.
    x[0], y[0], z[0] = 1 + 2.0**-12, 1 + 2.0**-12, 2.0**-80
    exact = [
        Fraction(a) * Fraction(b) + Fraction(c) for a, b, c in zip(x.tolist(), y.tolist(), z.tolist(), strict=True)
    ]
    assert evaluate(tm.fma, x, y, z).tolist() == [nearest(each, dtype) for each in exact]


def test_nan_propagates_and_zeros_are_ordered(target):
    x, y = np.float32([NAN, INF, 0.0, -0.0]), np.float32([INF, NAN, -0.0, 0.0])
    greater, lesser, nans = evaluate(lambda a, b: (tm.maximum(a, b), tm.minimum(a, b), tm.isnan(a)), x, y)
    assert_same(greater, np.float32([NAN, NAN, 0.0, 0.0]))
    assert_same(lesser, np.float32([NAN, NAN, -0.0, -0.0]))
    assert nans.tolist() == [True, False, False, False]


@pytest.mark.parametrize(("dtype", "tolerance"), [(tm.f32, 1e-6), (tm.f64, 1e-14)], ids=str)
def test_math_functions(target, dtype, tolerance):
    rules = {
        tm.exp: math.exp,
        tm.exp2: lambda x: 2**x,
        tm.log: math.log,
        tm.log2: math.log2,
        tm.sqrt: math.sqrt,
        tm.rsqrt: lambda x: x**-0.5,
        tm.tanh: math.tanh,
        tm.sigmoid: lambda x: 1 / (1 + math.exp(-x)),
        tm.erf: math.erf,
        tm.sin: math.sin,
        tm.cos: math.cos,
        tm.floor: math.floor,
        tm.ceil: math.ceil,
        tm.round: round,
        tm.abs: abs,
        lambda x: tm.pow(x, x): lambda x: x**x,
        lambda x: x**3 + x**0.5 + x**-1 + 2**x: lambda x: x**3 + x**0.5 + x**-1 + 2**x,
    }
    x = np.arange(1, 38, dtype=dtype.numpy) / 4
    for result, oracle in zip(
        evaluate(lambda tile: tuple(rule(tile) for rule in rules), x), rules.values(), strict=True
    ):
        np.testing.assert_allclose(result, [oracle(each) for each in x.tolist()], rtol=tolerance)


def test_tanh_and_sigmoid_do_not_overflow(target):
    def gelu(x):
        return 0.5 * x * (1 + tm.tanh(0.7978845608 * (x + 0.044715 * x**3))), tm.sigmoid(x * 100)

    result, sigmoid = evaluate(gelu, np.float32([-13.24, 20]))
    np.testing.assert_allclose(result, [0, 20], atol=1e-6)
    assert sigmoid.tolist() == [0, 1]


def test_bools_and_bitcasts(target):
    a, b = np.array([False, False, True, True]), np.array([False, True, False, True])
    results = evaluate(lambda x, y: (x + y, x * y, x ^ y, ~x, x < y, tm.maximum(x, y)), a, b)
    for result, expected in zip(results, (a | b, a & b, a ^ b, ~a, a < b, a | b), strict=True):
        assert_same(result, expected)
    half = normal(5, dtype=np.float16)
    bits, back = evaluate(lambda x: (tm.bitcast(x, tm.u16), tm.bitcast(tm.bitcast(x, tm.i16), tm.bf16)), half)
    assert_same(bits, half.view(np.uint16))
    assert_same(back, half.view(tm.bf16.numpy))
