"""Quantised weights with the f64 values that they stand for, worked out without tilemlir."""

import gguf
import ml_dtypes
import numpy as np

import tilemlir as tm
from tilemlir import quant

GGUF_TYPES = ("Q8_0", "Q4_0", "Q4_1", "Q5_0", "Q5_1", "Q4_K", "Q5_K", "Q6_K", "MXFP4")
# Where a block has its f16 scales.
_HALVES = {"Q4_1": (0, 2), "Q5_1": (0, 2), "Q4_K": (0, 2), "Q5_K": (0, 2), "Q6_K": (208,), "MXFP4": ()}


def gguf_blocks(name, *shape, seed=0):
    """Random bytes with scales of a sane size, and what the `gguf` package makes of them."""
    type, random = gguf.GGMLQuantizationType[name], np.random.default_rng(seed)
    weights, size = gguf.GGML_QUANT_SIZES[type]
    blocks = random.integers(0, 256, (*shape[:-1], shape[-1] // weights, size), np.uint8)
    for place in _HALVES.get(name, (0,)):
        blocks[..., place : place + 2] = random.normal(0, 0.01, (*blocks.shape[:-1], 1)).astype("<f2").view(np.uint8)
    if name == "MXFP4":
        blocks[..., 0] = 120 + blocks[..., 0] % 8
    data = blocks.reshape(*shape[:-1], -1)
    return data, gguf.quants.dequantize(data, type)


def words(nibbles, order=range(8)):
    """Packs the last axis. Nibble i of a word takes the element `order[i]` of its eight."""
    eights = nibbles.astype(np.uint32).reshape(*nibbles.shape[:-1], -1, 8)
    return sum(eights[..., each] << 4 * number for number, each in enumerate(order)).astype(np.uint32).view(np.int32)


def four_bits(outputs, groups, seed=0):
    """Codes `[inputs, outputs]`, zero points, scales and the weights, given each input's group."""
    random, count = np.random.default_rng(seed), groups.max() + 1
    codes, zeros = random.integers(0, 16, (len(groups), outputs)), random.integers(0, 16, (count, outputs))
    scales = random.uniform(0.01, 0.1, (count, outputs)).astype(np.float16)
    return codes, zeros, scales, ((codes - zeros[groups]) * scales[groups].astype(np.float64)).T


def gptq(outputs, groups, with_index=True):
    codes, zeros, scales, weights = four_bits(outputs, groups)
    index = groups.astype(np.int32) if with_index else None
    return quant.from_gptq(words(codes.T).T, words((zeros - 1) % 16), scales, index), weights


def scaled(outputs, inputs, block, dtype=ml_dtypes.float8_e4m3fn):
    random = np.random.default_rng(0)
    values = random.uniform(-127, 127, (outputs, inputs)).astype(dtype)
    scales = random.uniform(0.001, 0.01, (-(-outputs // block[0]), -(-inputs // block[1]))).astype(np.float32)
    spread = np.kron(scales, np.ones(block))[:outputs, :inputs]
    return quant.from_scaled(values, scales, block), values.astype(np.float64) * spread


def example(name, outputs=37):
    """A weight of each kind, with a short last group where the format allows one."""
    if name in GGUF_TYPES:
        data, weights = gguf_blocks(name, outputs, 512 if name.endswith("K") else 160)
        return quant.from_gguf(data, name), weights.astype(np.float64)
    if name == "gptq":
        return gptq(40, np.random.default_rng(0).permutation(200) // 32)
    dtype, columns = {"fp8": (ml_dtypes.float8_e4m3fn, 128), "int8": (np.int8, 192), "odd": (np.int8, 7)}[name]
    return scaled(outputs, 192, (16, columns), dtype)


def place_of(target):
    return "cpu" if target == "interpret" else target.partition(":")[0]


def moved(array, target):
    return array if place_of(target) == "cpu" else tm.to_device(array, place_of(target))


def fetched(array):
    return array.numpy() if isinstance(array, tm.DeviceArray) else np.asarray(array)


def rounded_rows(x, size, dtype):
    """`x` as `activations=` is to quantise it."""
    blocks = np.pad(x.astype(np.float32), ((0, 0), (0, -x.shape[1] % size))).reshape(len(x), -1, size)
    step = np.abs(blocks).max(-1, keepdims=True) / np.float32(127 if dtype == "int8" else 448)
    ratios = blocks / np.where(step > 0, step, 1)
    codes = np.rint(ratios) if dtype == "int8" else ratios.clip(-448, 448).astype(ml_dtypes.float8_e4m3fn)
    return (codes.astype(np.float64) * step).reshape(len(x), -1)[:, : x.shape[1]]


def assert_product(result, x, weights, bias=0, tolerance=2e-6):
    """To within `tolerance` of the sum of the terms' magnitudes."""
    x = x.astype(np.float64)
    error = np.abs(fetched(result).astype(np.float64) - (x @ weights.T + bias))
    assert (error <= tolerance * (np.abs(x) @ np.abs(weights).T + np.abs(bias))).all(), error.max()
