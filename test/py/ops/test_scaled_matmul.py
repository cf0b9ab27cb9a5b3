"""ops.scaled_matmul against the dequantised product in f64."""

import numpy as np
import pytest
from support import normal, output, refused

import tilemlir as tm
from tilemlir import ops

pytestmark = pytest.mark.behaviour


def values(shape, dtype, seed):
    return (normal(*shape, seed=seed) * 40).clip(-128, 127).astype(dtype.numpy)


def scales(shape, block, seed, dtype=tm.f32):
    counts = list(map(tm.cdiv, shape, block))
    return np.exp(normal(*counts, seed=seed)).astype(dtype.numpy)


def dequantised(matrix, scale, block):
    spread = scale.astype(np.float64).repeat(block[0], 0).repeat(block[1], 1)
    return matrix.astype(np.float64) * spread[: matrix.shape[0], : matrix.shape[1]]


def check(a, b, a_block, b_block, dtype=tm.f32, names_blocks=True):
    a_scale, b_scale = scales(a.shape, a_block, 2, dtype), scales(b.shape, b_block, 3, dtype)
    blocks = {"a_block": a_block, "b_block": b_block} if names_blocks else {}
    out = output((len(a), b.shape[1]), fill=np.nan)
    assert ops.scaled_matmul(a, b, a_scale, b_scale, **blocks, out=out.array) is out.array
    out.check()
    left, right = dequantised(a, a_scale, a_block), dequantised(b, b_scale, b_block)
    # Hopper's sums of up to 128 terms keep 13 bits.
    assert (abs(out.array - left @ right) <= 2**-11 * (abs(left) @ abs(right))).all()


@pytest.mark.parametrize(
    ("first", "second", "a_block", "b_block"),
    [
        (tm.f8e4m3, tm.f8e4m3, (70, 192), (192, 136)),
        (tm.f8e5m2, tm.f8e4m3, (1, 192), (192, 1)),
        (tm.i8, tm.i8, (1, 192), (192, 136)),
        (tm.f8e4m3, tm.f8e4m3, (14, 64), (48, 17)),
        (tm.i8, tm.f8e4m3, (1, 3), (192, 1)),
    ],
    ids=str,
)
def test_scales_that_divide_their_matrix(target, first, second, a_block, b_block):
    check(values((70, 192), first, 0), values((136, 192), second, 1).T, a_block, b_block, names_blocks=False)


@pytest.mark.parametrize(
    ("dtype", "of_scales"), [(tm.f8e4m3, tm.f32), (tm.i8, tm.bf16), (tm.f8e5m2, tm.f8e8m0)], ids=str
)
def test_a_short_last_block_is_scaled(target, dtype, of_scales):
    b = values((192, 150), dtype, 1) if dtype is tm.f8e5m2 else values((150, 192), dtype, 1).T
    check(values((67, 192), dtype, 0), b, (1, 128), (128, 128), of_scales)


def test_blocks_longer_than_a_tile(target):
    check(values((3, 1000), tm.f8e4m3, 0), values((1000, 9), tm.f8e4m3, 1), (2, 600), (400, 512))


@pytest.mark.parametrize("terms", [96, 140_000])
def test_the_greatest_bytes_are_summed_exactly(target, terms):
    a, one = np.int8([[127], [-128]]).repeat(terms, 1), np.ones((1, 1), np.float32)
    found = ops.scaled_matmul(a, a.T, one, one, out=np.empty((2, 2), np.float32))
    np.testing.assert_allclose(found, a.astype(float) @ a.T, rtol=0 if terms < 1000 else 1e-4)


def test_the_result_is_bf16_also_with_no_terms(target):
    a, one = np.ones((2, 16), tm.f8e4m3.numpy), np.ones((1, 1), np.float32)
    found = ops.scaled_matmul(a, a.T, one, one * 64)
    assert found.dtype == tm.bf16 and (found == 1024).all()
    assert (ops.scaled_matmul(a[:, :0], a.T[:0], one[:, :0], one, a_block=(2, 128)) == 0).all()
    assert ops.scaled_matmul(a[:0], a.T, one[:0], one).shape == (0, 2)


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"b_scale": np.ones((1, 5))}, "'b_scale' has 5 blocks, which do not divide 448 columns: pass `b_block`"),
        ({"b_scale": np.ones((1, 4))}, "'b_scale' has 4 blocks for 448 columns, which may be of 112, or of 128"),
        ({"b_scale": np.ones((1, 7)), "b_block": (128, 128)}, r"'b_scale' must have the shape \(1, 4\)"),
        ({"a_scale": np.ones(3)}, "'a_scale' must hold floats and have 2 axes"),
        ({"a_scale": np.ones((3, 1), int)}, "'a_scale' must hold floats"),
        ({"a_scale": np.ones((0, 1))}, "'a_scale' has 0 blocks"),
        ({"a_scale": 2.0}, "'a_scale'"),
        ({"a_block": (1, 0)}, "'a_block' must be two positive integers"),
        ({"a_block": 128}, "'a_block' must be two positive integers"),
        ({"a": np.ones((3, 32), np.float16)}, "'a' must hold float8_e4m3fn, float8_e5m2 or int8"),
        ({"b": np.ones((1, 32, 448), np.int8)}, "'b' must have 2 axes"),
        ({"b": np.ones((31, 448), np.int8)}, "'b' has the shape"),
        ({"out": np.ones((3, 448), np.int32)}, "'out' has the dtype i32"),
    ],
)
def test_bad_arguments(changes, cause):
    good = {"a": np.ones((3, 32), np.int8), "b": np.ones((32, 448), np.int8)}
    with refused(cause, tm.ArgumentError):
        ops.scaled_matmul(**good | dict.fromkeys(("a_scale", "b_scale"), np.ones((1, 1))) | changes)  # here


def test_other_ops_lose_nothing_to_fp8(target):
    a, halves = np.full((2, 32), 448, tm.f8e4m3.numpy), normal(2, 32, dtype=tm.bf16)
    assert (ops.matmul(a, a.T) == 32 * 448**2).all() and (ops.cumsum(a)[:, -1] == 32 * 448).all()
    np.testing.assert_allclose(
        ops.linear(halves, a, out=tm.empty((2, 2))), halves.astype(float) @ a.T.astype(float), 1e-5
    )
    q, k, v = (normal(1, 40, 16, dtype=tm.f8e4m3, seed=seed) for seed in range(3))
    weights = np.exp(q.astype(float) @ k.astype(float).swapaxes(1, 2) / 4)
    expected = weights / weights.sum(2, keepdims=True) @ v.astype(float)
    np.testing.assert_allclose(ops.attention(q, k, v, out=tm.empty(q.shape)), expected, atol=1e-3)
    with refused("must hold integers from 0 to 31", tm.ArgumentError):
        ops.argmax(a, out=a[:, 0].copy())  # here
