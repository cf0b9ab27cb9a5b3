"""Each source of weights against its oracle, and what is refused."""

import copy
import pickle

import gguf
import ml_dtypes
import numpy as np
import pytest
import torch
from quant_oracle import GGUF_TYPES, example, fetched, four_bits, gguf_blocks, gptq, place_of, scaled, words
from support import normal, refused

import tilemlir as tm
from tilemlir import quant

FORMATS = ("int8", "fp8", "int4", "mxfp4", "nvfp4", "Q8_0", "Q4_0")
AWQ_ORDER = (0, 2, 4, 6, 1, 3, 5, 7)


def assert_decodes(weight, expected):
    assert weight.shape == expected.shape
    result = fetched(weight.dequantize())
    assert result.dtype == np.float32
    np.testing.assert_array_equal(result, expected.astype(np.float32))


@pytest.mark.behaviour
@pytest.mark.parametrize("name", [*GGUF_TYPES, "gptq", "fp8", "odd"])
def test_decoding_is_exact(target, name):
    weight, expected = example(name)
    assert_decodes(weight.to(place_of(target)), expected)


def test_a_stack_and_its_matrices(interpreter):
    data, expected = gguf_blocks("Q6_K", 3, 5, 256)
    stack = quant.from_gguf(data, gguf.GGMLQuantizationType.Q6_K)
    assert_decodes(stack, expected)
    assert_decodes(stack[-1], expected[-1])
    with refused("the stack has 3 matrices", tm.ArgumentError):
        stack[3]  # here


def test_every_exponent_of_mxfp4(interpreter):
    data, _ = gguf_blocks("MXFP4", 256, 32)
    data[:, 0] = np.arange(256)
    with np.errstate(over="ignore"):
        assert_decodes(quant.from_gguf(data, "MXFP4"), gguf.quants.dequantize(data, gguf.GGMLQuantizationType.MXFP4))


@pytest.mark.parametrize("name", GGUF_TYPES)
def test_it_is_hardly_larger_than_the_file(name):
    data, _ = gguf_blocks(name, 64, 512)
    assert data.nbytes <= quant.from_gguf(data, name).nbytes <= 1.03 * data.nbytes


@pytest.mark.parametrize(
    "groups",
    [np.arange(96) // 32, np.arange(200) // 64, np.arange(96) % 3, np.random.default_rng(1).geometric(0.5, 160) + 1],
    ids=["plain", "short last group", "act-order", "uneven and empty groups"],
)
def test_gptq_groups(interpreter, groups):
    assert_decodes(*gptq(24, groups))


def test_gptq_without_an_index(interpreter):
    assert_decodes(*gptq(24, np.arange(96) // 32, with_index=False))
    with refused("'scales' has 4 blocks for 448 inputs.*g_idx", tm.ArgumentError):
        quant.from_gptq(np.zeros((56, 8), np.int32), np.zeros((4, 1), np.int32), np.ones((4, 8)))  # here


def test_awq(interpreter):
    codes, zeros, scales, expected = four_bits(24, np.arange(96) // 32)
    assert_decodes(quant.from_awq(words(codes, AWQ_ORDER), words(zeros, AWQ_ORDER), scales), expected)


def test_a_zero_point_of_0(interpreter):
    threes, ones = np.full((8, 8), 3), np.ones((1, 8), np.float16)
    assert_decodes(quant.from_awq(words(threes), np.zeros((1, 1), np.int32), ones), threes)
    assert_decodes(quant.from_gptq(words(threes).T, np.full((1, 1), -1, np.int32), ones), threes)


@pytest.mark.parametrize("shape", [(), (1,), (6,), (6, 1), (1, 1), (3, 2), (1, 8)])
def test_scales_that_divide(interpreter, shape):
    values, scales = np.arange(-24, 24, dtype=np.int8).reshape(6, 8), normal(1, *shape)[0]
    square = np.reshape(scales, (*shape, 1, 1)[:2])
    assert_decodes(
        quant.from_scaled(values, scales), values * np.kron(square, np.ones(np.array((6, 8)) // square.shape))
    )


def test_scales_of_a_stack_and_of_e5m2(interpreter):
    values, scales = normal(2, 3, 8, dtype=ml_dtypes.float8_e5m2), np.float32([2, 0.5])
    assert_decodes(quant.from_scaled(values, scales), values.astype(np.float32) * scales[:, None, None])
    assert_decodes(*scaled(130, 448, (128, 128)))


@pytest.mark.parametrize("name", ["Q8_0", "Q4_0"])
def test_rounding_gives_the_bits_of_gguf(interpreter, name):
    array, type = normal(19, 96), gguf.GGMLQuantizationType[name]
    array[0, :32] = np.arange(32) + 0.5 + (np.arange(32) == 31) * 95.5
    assert_decodes(quant.quantize(array, name), gguf.quants.dequantize(gguf.quants.quantize(array, type), type))


@pytest.mark.parametrize(
    ("name", "group", "size", "bound"),
    [
        *[("int8", None, 160, 1 / 254), ("int8", 64, 64, 1 / 254), ("fp8", None, 160, 1 / 28)],
        *[("int4", None, 128, 1.01 / 15), ("int4", 48, 48, 1.01 / 15)],
        *[("mxfp4", None, 32, 1 / 4), ("nvfp4", 16, 16, 1.07 / 6)],
    ],
)
def test_rounding_is_to_nearest(interpreter, name, group, size, bound):
    """`bound` is half of the widest gap between levels, over a group's greatest magnitude."""
    array = normal(2, 9, 160) * np.float32(2) ** np.arange(9, dtype=np.float32)[:, None]
    error = np.abs(quant.quantize(array, name, group).dequantize() - array)
    for first in range(0, 160, size):
        part = np.s_[..., first : first + size]
        assert (error[part].max(-1) <= 1.0001 * bound * np.abs(array[part]).max(-1)).all()
    assert error.max() > 0


@pytest.mark.parametrize("name", ["mxfp4", "nvfp4"])
def test_e2m1_ties_go_to_even(interpreter, name):
    array, expected = np.resize([6, 0.25, 0.75, -1.25, 1.75, 2.5, -3.5, 5], (1, 32)), [6, 0, 1, -1, 2, 2, -4, 4]
    assert_decodes(
        quant.quantize(array * 448, name) if name == "nvfp4" else quant.quantize(array, name),
        np.resize(expected, (1, 32)) * (448 if name == "nvfp4" else 1),
    )


@pytest.mark.parametrize("name", FORMATS)
def test_zeros_and_tiny_values(interpreter, name):
    array = np.zeros((3, 32), np.float32)
    assert not quant.quantize(array, name).dequantize().any()
    array[1], array[2, 0] = np.geomspace(1e-39, 3e-36, 32), 1e-45
    result = quant.quantize(array, name).dequantize()
    assert not result[0].any() and np.abs(result - array).max() <= 3e-36


@pytest.mark.parametrize("name", FORMATS)
@pytest.mark.parametrize("shape", [(0, 32), (3, 0)])
def test_empty_matrices(interpreter, name, shape):
    assert_decodes(quant.quantize(np.zeros(shape), name), np.zeros(shape))


def test_it_is_immutable_and_keeps_nothing_of_its_source(interpreter):
    values, scales = np.ones((16, 32), np.int8), np.ones(16, np.float32)
    weight = quant.from_scaled(values, scales)
    values[:], scales[:] = 2, 2
    for each in (weight, copy.deepcopy(weight), pickle.loads(pickle.dumps(weight))):
        assert_decodes(each, np.ones((16, 32)))
    with pytest.raises(AttributeError):
        weight.shape = (1, 1)
    with refused("use its .dequantize", tm.ArgumentError):
        np.asarray(weight)  # here
    assert len({weight, weight, copy.copy(weight)}) == 2


def test_pickling_repacks_every_kind_of_field(interpreter):
    for name in ("Q5_K", "Q6_K", "gptq", "fp8"):
        weight, expected = example(name)
        assert_decodes(pickle.loads(pickle.dumps(weight)), expected)


@pytest.mark.behaviour
def test_there_and_back(target):
    for name in ("Q5_K", "gptq"):
        weight, expected = example(name)
        there = weight.to(place_of(target))
        assert there.device.startswith(place_of(target))
        with tm.target("interpret"):
            assert_decodes(there.to("cpu"), expected)


def test_a_field_of_bools_and_a_device_for_a_target(interpreter):
    signs = normal(5, 37) > 0
    weight = quant.Weight(quant.Format("bits", lambda bit: bit, bit=quant.Field(tm.bool)), bit=signs)
    assert (weight.to(torch.device("cpu")).dequantize() == signs).all()
    with pytest.raises(tm.TraceError, match="the format 'none' must give a tile"):
        quant.Weight(quant.Format("none", lambda bit: None, bit=quant.Field(1)), bit=signs).dequantize()


def test_tensors_give_tensors(interpreter):
    layer = torch.nn.Linear(32, 8, dtype=torch.bfloat16)
    result = quant.quantize(layer.weight, "int8").dequantize()
    torch.testing.assert_close(result, layer.weight.float(), atol=1e-3, rtol=0)


WORDS, ZEROS, SCALES = np.zeros((8, 16), np.int32), np.zeros((2, 2), np.int32), np.ones((2, 16), np.float16)
BYTES = np.zeros((4, 448), np.int8)


@pytest.mark.parametrize(
    ("function", "arguments", "message"),
    [
        (quant.quantize, (normal(4, 32), "int3"), "'format' must be one of 'int8'"),
        (quant.quantize, (normal(32), "int8"), "'array' must have 2 or 3 axes"),
        (quant.quantize, ([[1.0]], "int8"), "'array' must be an array"),
        (quant.quantize, (BYTES, "int8"), "'array' must hold floats"),
        (quant.quantize, (normal(4, 33), "Q4_0"), "'array' has 33 inputs"),
        (quant.quantize, (normal(4, 32), "Q4_0", 16), "'group_size' is always 32"),
        (quant.quantize, (normal(4, 32), "int4", 0), "'group_size' must be a positive integer"),
        (quant.quantize, (np.full((4, 32), np.nan), "fp8"), "'array' has a value that is NaN"),
        (quant.quantize, (np.full((4, 32), 1e9), "Q8_0"), "'array' has the magnitude 1e\\+09"),
        (quant.from_gguf, (BYTES.view(np.uint8), "Q3_K"), "'type' must be one of 'Q8_0'"),
        (quant.from_gguf, (BYTES.view(np.uint8), "Q8_0"), "'data' has rows of 448 bytes"),
        (quant.from_gguf, (BYTES, "Q8_0"), "'data' must have the dtype u8"),
        (quant.from_gptq, (WORDS.astype(np.int64), ZEROS, SCALES), "'qweight' must have the dtype i32"),
        (quant.from_gptq, (WORDS, ZEROS[:1], SCALES), "'qzeros' must have the shape \\(2, 2\\)"),
        (quant.from_gptq, (WORDS, ZEROS, SCALES.T), "'scales' must have the shape \\(groups, 16\\)"),
        (quant.from_gptq, (WORDS, ZEROS, SCALES, np.zeros(63, int)), "'g_idx' must have the shape \\(64,\\)"),
        (quant.from_gptq, (WORDS, ZEROS, SCALES, np.full(64, 2)), "'g_idx' must hold integers from 0 to 1"),
        (quant.from_awq, (WORDS[:7, :2], ZEROS, SCALES), "'scales' has 2 groups, which do not divide"),
        (quant.from_scaled, (normal(4, 8), 1.0), "'values' must have the dtype i8"),
        (quant.from_scaled, (BYTES, normal(4, 4)), "'scales' has 4 blocks for 448 columns.*`block`"),
        (quant.from_scaled, (BYTES, normal(3)), "'scales' has 3 blocks, which do not divide 4 rows"),
        (quant.from_scaled, (BYTES, normal(1, 4, 1)), "'scales' has the shape \\(1, 4, 1\\)"),
        (quant.from_scaled, (BYTES, normal(4, 3), (1, 128)), "'scales' must have the shape \\(4, 4\\)"),
        (quant.from_scaled, (BYTES, normal(4, 4), 128), "'block' must be two positive integers"),
        (quant.quantize(normal(4, 32), "int8").to, ("tpu",), "'target' must be one of"),
        (quant.from_scaled, (BYTES, 1e300), "'scales' has a value that is infinite in f32"),
        (quant.quantize, (torch.empty(4, 32, device="meta"), "int8"), "'array' is on the meta device"),
        (quant.quantize(normal(4, 32), "int8").__mul__, (2,), "is no array"),
        (quant.Field, (3,), "'type' must be a dtype, or 1, 2 or 4 bits"),
    ],
)
def test_refusals_name_the_argument(function, arguments, message):
    with refused(message, tm.ArgumentError):
        function(*arguments)  # here
