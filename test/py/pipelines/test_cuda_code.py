"""Compiles every op to PTX with no GPU, checks it with FileCheck, and assembles it where there is a ptxas."""

import re
import shutil
import subprocess
import sysconfig
from pathlib import Path

import numpy as np
import pytest
from ops_oracle import ALL_OPS, ROW_OPS
from runtime_harness import run_python
from runtime_kernels import matrix, scale

import tilemlir as tm
from tilemlir import ops, pipelines

FILECHECK = Path(sysconfig.get_path("platlib")) / "llvm" / "bin" / "FileCheck"
EXPECTED = Path(__file__).with_name("ops_ptx.check")
PRODUCTS = ("matmul", "linear", "attention")
CASES = [(name, tm.bf16) for name in ALL_OPS] + [(name, tm.f32) for name in ("softmax", *PRODUCTS)]
EACH_CASE = pytest.mark.parametrize(("name", "dtype"), CASES, ids=str)
EACH_GPU = pytest.mark.parametrize("gpu", ["sm_80", "sm_90"])


def ptx(name, dtype, gpu):
    rows, row, half, heads = (4096, 4096), (4096,), (4096, 2048), (2, 8, 1024, 64)
    shapes = {
        "rmsnorm": [rows, row],
        "layernorm": [rows, row, row],
        "rope": [rows, half, half],
        "attention": [heads] * 3,
        **dict.fromkeys(("swiglu", "gelu_residual", "matmul", "linear"), (rows, rows)),
    }.get(name, [rows])
    arrays = (tm.empty(shape, dtype) for shape in shapes)
    (call,) = tm.kernel_calls(getattr(ops, name), *arrays, *([8] if name == "topk" else []))
    kernel = call.kernel.compile(*call.args, target=f"cuda:{gpu}")
    pipelines.Pipeline([]).run(pipelines.parse_module(kernel.ir("xir")))  # The XIR verifies.
    return kernel.ir("asm")


def assert_assembles(text, folder):
    if not shutil.which("ptxas"):
        pytest.skip("the PTX is as expected, but there is no ptxas to assemble it")
    (folder / "op.ptx").write_text(text)
    architecture = re.search(r"\.target (\w+)", text)[1]
    result = subprocess.run(["ptxas", f"-arch={architecture}", "op.ptx"], cwd=folder, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr


@EACH_GPU
@EACH_CASE
def test_ops_become_ptx_that_assembles(name, dtype, gpu, tmp_path):
    text = ptx(name, dtype, gpu)
    prefixes = ["ALL"]
    prefixes += ["ROWS"] if name in ROW_OPS else []
    prefixes += ["REDUCES"] if name in ("rmsnorm", "layernorm", "softmax", "argmax") else []
    prefixes += ["FMA" if dtype is tm.f32 else gpu.upper()] if name in PRODUCTS else []
    for prefix in prefixes:
        command = [FILECHECK, EXPECTED, f"--check-prefix={prefix}", f"-DGPU={gpu}"]
        result = subprocess.run(command, input=text, capture_output=True, text=True)
        assert result.returncode == 0, result.stderr[:2000]
    assert_assembles(text, tmp_path)


def test_warps_that_each_have_a_program_with_a_product_of_fp8(tmp_path):
    @tm.kernel
    def kernel(a, b, c):
        for m, n in tm.parallel(tm.tiles(c.shape[0], 64), tm.tiles(c.shape[1])):
            total = tm.zeros((m, n))
            for k in tm.pipeline(tm.tiles(16, 64)):
                total = tm.mma((a[m, k] - 1).astype(a.dtype), (b[k, n] - 1).astype(a.dtype), total)
            c[m, n] = total

    arrays = (tm.empty(shape, tm.f8e4m3) for shape in ((96, 16), (16, 72), (96, 72)))
    pinned = kernel.using(tm.Plan(tile_sizes=(1,), local_lanes=32, block_size=256, pipeline_stages=2))
    assert_assembles(pinned.compile(*arrays, target="cuda:sm_90").ir("asm"), tmp_path)


def test_plans_are_explained_and_pinned_with_no_gpu():
    x = matrix(64, 4096)
    pinned = scale.using(tm.Plan(tile_sizes=(512,)))
    assert "tile_sizes=(512,)" in str(pinned.explain(x, x.copy(), target="cuda:sm_90"))
    compiled = pinned.compile(x, x.copy(), target="cuda:sm_90")
    assert compiled.plan.tile_sizes == (512,) and "for sm_90" in repr(compiled)
    assert "xir.block_lanes" in compiled.ir("xir") and "nvptx64" in compiled.ir("llvm")


@pytest.mark.parametrize(
    ("index", "align"),
    [
        (np.s_[:, :], 16),
        (np.s_[1:, 4:9], 16),
        (np.s_[:, ::4], 16),
        (np.s_[:, 1:], 4),
        (np.s_[:, ::2], 8),
        (np.s_[:, 2::2], 4),
        (np.s_[::-1], 4),
        (np.s_[:0, 1:], 16),
    ],
    ids=str,
)
def test_alignment_covers_the_address_and_the_strides(index, align):
    x = tm.empty((64, 64))[index]
    assert scale._specialise((x, x), {}, "cuda:sm_90")[1].properties[0].align == align


def test_a_cache_hit_imports_neither_mlir_nor_the_bindings(tmp_path):
    source = """
        import sys
        from runtime_kernels import matrix, scale
        scale.compile(matrix(4, 64), matrix(4, 64), target="cuda:sm_90")
        print("mlir" in sys.modules, "cuda.bindings" in sys.modules)
    """
    assert [run_python(source, TILEMLIR_CACHE_DIR=tmp_path) for _ in range(2)] == ["True False", "False False"]


@pytest.mark.parametrize("is_reproducible", [False, True])
def test_a_map_with_math_in_software_gives_a_thread_one_vector(is_reproducible):
    @tm.kernel
    def sigmoid(x, out):
        for n in tm.parallel(tm.tiles(x.shape[0])):
            out[n] = tm.sigmoid(x[n].astype(tm.f32))

    x = np.empty(1 << 22, np.float16)
    with tm.reproducible(is_reproducible):
        plan = sigmoid.compile(x, np.empty_like(x), target="cuda:sm_90").plan
    assert (plan.tile_sizes[0] <= 8 * plan.local_lanes) == is_reproducible
