"""fp8 arrays of every library, and in everything that stores a kernel."""

import aarch64_harness
import numpy as np
import pytest
import torch
from support import assert_same
from target_harness import EMULATED, running_on

import tilemlir as tm
from tilemlir import ops, pipelines

QUARTERS = (tm.f8e4m3, tm.f8e5m2, tm.f8e8m0)


@tm.kernel
def halve(x, out, through=tm.f32):
    for k in tm.parallel(tm.tiles(x.shape[0])):
        out[k] = (x[k] / 2).astype(through)


def patterns(dtype):
    return np.arange(256, dtype=np.uint8).view(dtype.numpy)


def halved(x, dtype):
    with np.errstate(all="ignore"):
        limit = {tm.f8e4m3: 448, tm.f8e5m2: 57344}.get(dtype, np.inf)
        return (x.astype(np.float32) / 2).clip(-limit, limit).astype(dtype.numpy)


class Exporter:
    def __init__(self, tensor):
        self.__dlpack__, self.__dlpack_device__ = tensor.__dlpack__, tensor.__dlpack_device__


def test_repeated_calls_tell_the_dtypes_of_each_library_apart():
    for dtype in QUARTERS * 3:
        x = patterns(dtype)
        tensor = torch.from_numpy(x.view(np.uint8)).view(getattr(torch, dtype.numpy_name))
        assert dtype == x.dtype and dtype == tensor.dtype
        for source in (x, tensor, Exporter(tensor)):
            halve(source, out := tm.empty(256, like=source))
            assert_same(out.view(torch.uint8).numpy().view(x.dtype) if source is tensor else out, halved(x, dtype))


@pytest.mark.parametrize("dtype", QUARTERS, ids=str)
def test_a_device_array_keeps_its_dtype(dtype):
    with running_on(EMULATED):
        there = tm.to_device(patterns(dtype), "cuda")
        halve(there, out := tm.empty(256, like=there))
        assert out.dtype is dtype and tm.empty(1, like=Exporter(out)).dtype is dtype
        assert_same(out.numpy(), halved(patterns(dtype), dtype))


def test_exports_and_tile_ir_carry_the_dtypes(tmp_path):
    x, out = patterns(tm.f8e5m2), np.zeros(256, tm.f8e4m3.numpy)
    compiled = halve.compile(x, out, tm.f4e2m1)
    compiled.export(tmp_path / "halve.tmk")
    compiled.export(tmp_path / "halve.o")
    header = (tmp_path / "halve.h").read_text()
    assert "const uint8_t *" in header and "f8e5m2" in header and "f8e4m3" in header
    expected = np.nan_to_num(x.astype(np.float32) / 2).clip(-6, 6).astype(tm.f4e2m1.numpy).astype(np.float32)
    loaded = tm.load_kernel(tmp_path / "halve.tmk")
    for kernel in (lambda *arrays: loaded(*arrays, tm.f4e2m1), pipelines.compile(compiled.ir("tile"))):
        kernel(x, found := out.copy())
        np.testing.assert_array_equal(found.astype(np.float32), expected)
        with pytest.raises(tm.ArgumentError, match="f8e4m3"):
            kernel(patterns(tm.f8e4m3), found)


@pytest.mark.skipif(bool(aarch64_harness.MISSING_TOOLS), reason=f"needs {' and '.join(aarch64_harness.MISSING_TOOLS)}")
@pytest.mark.parametrize("dtype", QUARTERS, ids=str)
def test_aarch64(dtype, tmp_path):
    x, out = patterns(dtype), np.empty(256, dtype.numpy)
    aarch64_harness.launch(tmp_path, halve, x, out)
    assert_same(out, halved(x, dtype))


@pytest.mark.parametrize(("gpu", "written_for"), [("sm_86", "sm_80"), ("sm_89", "sm_89"), ("sm_120", "sm_90")])
def test_gpus_from_ada_on_convert_in_hardware(gpu, written_for):
    x = patterns(tm.f8e4m3)
    text = halve.compile(x, x.copy(), target=f"cuda:{gpu}").ir("asm")
    assert f".target {written_for}" in text
    assert ("cvt.rn.f16x2.e4m3x2" in text) == ("cvt.rn.satfinite.e4m3x2.f32" in text) == (gpu != "sm_86")


def test_scaled_matmul_runs_under_torch_compile():
    a, scale = torch.arange(48.0).reshape(2, 24).to(torch.float8_e4m3fn), torch.tensor([[1.0, 4.0]])

    def product(a, scale):
        return ops.scaled_matmul(a, a.T, scale, scale.T, a_block=(2, 16), b_block=[16, 2]) * 2

    wide = a.double() * scale.repeat_interleave(16, 1)[:, :24]
    assert torch.equal(
        torch.compile(product, fullgraph=True, backend="aot_eager")(a, scale), (2 * wide @ wide.T).bfloat16()
    )
