"""Products of fp8 on the tensor cores of emulated GPUs: exact on small numbers, and promoted into f32 on Hopper."""

import contextlib
import shutil
import subprocess

import emulator
import numpy as np
import pytest
from support import output, run

import tilemlir as tm
from tilemlir import ops

pytestmark = pytest.mark.cuda_behaviour


@pytest.fixture
def on(chosen_target):
    @contextlib.contextmanager
    def on(gpu):
        if chosen_target != "cpu":
            yield
            return
        if reason := emulator.unavailable():
            pytest.skip(reason)
        with emulator.emulated(gpu, multiprocessors=2), tm.target("cuda"):
            yield

    return on


@tm.kernel
def matmul(a, b, c, scales=None):
    for m, n in tm.parallel(tm.tiles(c.shape[0]), tm.tiles(c.shape[1])):
        total = tm.zeros((m, n), tm.f32)
        for k in tm.pipeline(tm.tiles(a.shape[1])):
            if scales is None:
                total = tm.mma(a[m, k], b[k, n], total)
            else:
                total += (a[m, k] @ b[k, n]) * scales[m, k.start // 512][:, None]
        c[m, n] = total


def small(shape, dtype, seed):
    return np.random.default_rng(seed).integers(-4, 5, shape).astype(dtype.numpy)


@pytest.mark.parametrize(
    ("gpu", "dtype", "order", "sizes", "atom"),
    [
        ("sm_80", tm.f8e4m3, "F", (64, 64, 128), "mma.sync f8E4M3FN"),
        ("sm_80", tm.f8e5m2, "C", (64, 64, 64), "mma.sync f8E5M2"),
        ("sm_90", tm.f8e4m3, "F", (16, 64, 128), "mma.sync f8E4M3FN"),
        ("sm_90", tm.f8e4m3, "F", (128, 64, 256), "wgmma f8E4M3FN"),
        ("sm_90", tm.f8e5m2, "C", (64, 64, 256), "wgmma f8E5M2"),
    ],
    ids=str,
)
def test_ragged_products_run_on_atoms(on, gpu, dtype, order, sizes, atom):
    a, b = small((150, 464), dtype, 0), np.asarray(small((464, 80), dtype, 1), order=order)
    kernel, c = matmul.using(tm.Plan(tile_sizes=sizes, local_lanes=128, pipeline_stages=2)), output((150, 80))
    schedule = kernel.compile(a, b, c.array, target=f"cuda:{gpu}").ir("schedule")
    assert atom in schedule and "pipelines a" in schedule and "pipelines b" in schedule
    with on(gpu):
        np.testing.assert_array_equal(run(kernel, a, b, c), a.astype(float) @ b.astype(float))


@pytest.mark.parametrize(
    "scales", [None, np.arange(256, dtype=np.float32)[:, None].repeat(2, 1)], ids=["seeded", "scaled"]
)
@pytest.mark.parametrize("terms", [128, 256])
def test_hopper_adds_into_f32_every_128_terms(on, terms, scales):
    """A sum of 13 bits that held the first term would drop every other."""
    a, b = np.zeros((256, 1024), tm.f8e4m3.numpy), np.zeros((1024, 64), tm.f8e4m3.numpy, order="F")
    a[:, 0], b[0], a[:, 128:], b[128:] = 256, 256, 0.5, 0.25
    kernel = matmul.using(tm.Plan(tile_sizes=(256, 64, terms), local_lanes=256, pipeline_stages=2))
    code = kernel.compile(a, b, np.empty((256, 64), "f4"), scales, target="cuda:sm_90").ir("xir")
    assert "xir.group_mma" in code and ("xir.settle" in code) == (scales is not None or terms > 128)
    assert ("xir.await_mma" in code) == (terms > 128)
    with on("sm_90"):
        found = run(kernel, a, b, output((256, 64)), scales)
    assert ((65536 + 896 / 8) * (1 if scales is None else scales[:, :1]) == found).all()


@pytest.mark.skipif(not shutil.which("ptxas"), reason="ptxas must be installed")
def test_scaled_sums_of_256_rows_fit_in_registers(tmp_path):
    a, scales = tm.empty((4096, 4096), tm.f8e4m3), tm.empty((4096, 32))
    (call,) = tm.kernel_calls(ops.scaled_matmul, a, a.T, scales, scales[:32])
    kernel = call.kernel.using(tm.Plan(tile_sizes=(256,), local_lanes=256, pipeline_stages=4))
    (tmp_path / "kernel.ptx").write_text(kernel.compile(*call.args, target="cuda:sm_90").ir("asm"))
    command = ["ptxas", "-v", "-arch=sm_90a", "kernel.ptx"]
    assert " 0 bytes spill stores" in subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stderr
