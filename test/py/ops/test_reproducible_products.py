"""tm.reproducible(mma="hopper") and (mma="native"). The oracle is a Hopper, or else the emulator's tensor cores."""

import contextlib
import os
from pathlib import Path

import emulator
import numpy as np
import pytest
from gpu_harness import real_driver
from hopper_products import NARROW, arguments_of, multiply_add
from support import assert_same, normal, output, refused, run

import tilemlir as tm
from tilemlir import ops, quant

pytestmark = [pytest.mark.cuda_behaviour, pytest.mark.filterwarnings("ignore::RuntimeWarning")]

ROWS = int(os.environ.get("HOPPER_ROWS", "72"))
"""Each has 136 outputs. With 8,000, a million are compared."""


@pytest.fixture
def on_gpu(chosen_target):
    @contextlib.contextmanager
    def on_gpu(gpu="sm_90"):
        on_hopper = chosen_target == "cuda" and real_driver().gpu.capability == 90
        if not on_hopper and (reason := emulator.unavailable()):
            pytest.skip(reason)
        machine = contextlib.nullcontext() if on_hopper else emulator.emulated(gpu, multiprocessors=2)
        with machine, tm.target("cuda"):
            yield

    return on_gpu


@pytest.mark.parametrize("dtype", NARROW, ids=str)
def test_a_cpu_and_the_interpreter_give_hoppers_bits(on_gpu, dtype):
    arguments = arguments_of(dtype, ROWS, 136, 304)
    with on_gpu(), tm.reproducible(mma="native"):
        expected = run(multiply_add, *arguments, output((ROWS, 136)))
    assert np.isfinite(expected).mean() > 0.5
    for target in ("cpu", "interpret"):
        with tm.target(target), tm.reproducible(mma="hopper"):
            assert_same(run(multiply_add, *arguments, output((ROWS, 136))), expected)


@pytest.mark.parametrize("dtype", NARROW, ids=str)
def test_the_bits_are_those_that_a_real_hopper_gave(target, dtype):
    with np.load(Path(__file__).with_name("hopper_products.npz")) as sample:
        a, b = (sample[f"{dtype.name}_{each}"].view(dtype.numpy) for each in "ab")
        seeds, expected = sample["seeds"], sample[f"{dtype.name}_out"]
    with tm.reproducible(mma="hopper"):
        assert_same(run(multiply_add, a, b, seeds, output(seeds.shape)), expected)


@pytest.mark.parametrize(("gpu", "dtype"), [("sm_80", tm.bf16), ("sm_80", tm.f8e5m2), ("sm_90", tm.f16)], ids=str)
def test_every_gpu_gives_hoppers_bits(on_gpu, gpu, dtype):
    arguments = arguments_of(dtype, 24, 40, 150)
    with tm.reproducible(mma="hopper"):
        with tm.target("interpret"):
            expected = run(multiply_add, *arguments, output((24, 40)))
        with on_gpu(gpu):
            assert_same(run(multiply_add, *arguments, output((24, 40))), expected)


@pytest.mark.parametrize(("gpu", "dtype"), [("sm_80", tm.f16), ("sm_90", tm.bf16), ("sm_90", tm.f8e4m3)], ids=str)
def test_native_bits_depend_on_neither_the_batch_nor_the_plan(on_gpu, gpu, dtype):
    a, b, seeds = normal(136, 304, dtype=dtype), normal(72, 304, dtype=dtype, seed=1), normal(136, 72)
    thin = multiply_add.using(tm.Plan(tile_sizes=(16, 32), pipeline_stages=1))
    with on_gpu(gpu), tm.reproducible(mma="native"):
        whole = run(multiply_add, a, b, seeds, output(seeds.shape))
        assert_same(run(multiply_add, a[7:8], b, seeds[7:8], output((1, 72))), whole[7:8])
        assert_same(run(thin, a, np.asfortranarray(b), seeds, output(seeds.shape)), whole)
        with pytest.raises(tm.PlanError, match='mma="native" needs the matrix units, but the plan has'):
            multiply_add.using(tm.Plan(mma_atoms=False))(a, b, seeds, whole)
    np.testing.assert_allclose(
        whole, seeds + a.astype(float) @ b.astype(float).T, atol=0.05 if dtype.bits == 8 else 1e-4
    )


def test_decoding_on_a_cpu_gives_the_bits_of_prefill_on_hopper(on_gpu):
    q, k, v = (normal(1, heads, 150, 64, dtype=tm.bf16, seed=seed) for seed, heads in enumerate((4, 2, 2)))
    with tm.reproducible(mma="hopper"):
        with on_gpu():
            whole = ops.attention(q, k, v, causal=True)
            assert_same(ops.attention(q[:, :, 139:140], k[:, :, :140], v[:, :, :140]), whole[:, :, 139:140])
        with tm.target("cpu"):
            assert_same(ops.attention(q[:, :, 139:140], k[:, :, :140], v[:, :, :140]), whole[:, :, 139:140])


@pytest.mark.parametrize(("mma", "activations"), [("hopper", None), ("hopper", "fp8"), ("strict", None)])
def test_a_quantised_linear_has_a_gpus_bits_on_a_cpu(on_gpu, mma, activations):
    x = (normal(3, 192) * 4.0 ** (np.arange(192) % 9)).astype(tm.bf16.numpy)
    weight = quant.quantize(normal(40, 192, seed=1), "Q8_0")
    with tm.reproducible(mma=mma):
        with on_gpu():
            rows, out = tm.to_device(x, "cuda"), tm.to_device(np.zeros((3, 40), np.float32), "cuda")
            expected = ops.linear(rows, weight.to("cuda"), activations=activations, out=out).numpy()
        with tm.target("cpu"):
            assert_same(ops.linear(x, weight, activations=activations, out=np.zeros_like(expected)), expected)


@pytest.mark.parametrize("window", [None, 2100])
def test_keys_that_programs_share_give_the_bits_of_one_program(on_gpu, window):
    """A GPU gives each split to a program, and a CPU takes them in turn. The window skips the first ones."""
    q, (k, v) = normal(2, 2, 16, dtype=tm.bf16), normal(2, 272, 16, 1, 16, dtype=tm.bf16, seed=1)
    keys, values = (cache.reshape(1, 1, 4352, 16)[:, :, :4300] for cache in (k, v))
    asking = q.swapaxes(0, 1)[None]
    with tm.reproducible(mma="hopper"):
        with tm.target("cpu"):
            expected = ops.attention(asking, keys, values, causal=True, window=window)
        with on_gpu():
            assert len(tm.kernel_calls(ops.attention, asking, keys, values, causal=True, window=window)) == 2
            assert_same(ops.attention(asking, keys, values, causal=True, window=window), expected)
            paged = ops.paged_attention(q[1:], k, v, np.arange(272)[None], np.array([4300]), window=window)
            assert_same(paged, expected[:, :, 1])
    scores = q[1].astype(float) @ keys[0, 0, -(window or 4300) :].astype(float).T / 4
    exact = np.exp(scores) @ values[0, 0, -(window or 4300) :].astype(float) / np.exp(scores).sum(1, keepdims=True)
    np.testing.assert_allclose(paged[0].astype(float), exact, atol=1e-3)


def test_decoding_gives_the_bits_of_a_prefill_that_merges_its_splits(on_gpu):
    """One program takes them all, so the earlier splits' sums wait in memory."""
    q, (k, v) = normal(1, 70, 128, dtype=tm.bf16), normal(2, 1, 2100, 128, dtype=tm.bf16, seed=1)
    offsets = np.array([0, 70]), np.array([0, 2100])
    with tm.reproducible(mma="native"), on_gpu():
        whole = ops.varlen_attention(*(each.swapaxes(0, 1) for each in (q, k, v)), *offsets, causal=True)
        assert_same(ops.attention(q[:, -1:], k, v)[0], whole[-1])


@pytest.mark.cpu_only
def test_other_products_are_strict():
    halves, singles = normal(20, 200, dtype=tm.bf16), normal(20, 200)
    with tm.reproducible():
        expected = ops.linear(halves, halves, out=tm.empty((20, 20))), ops.linear(singles, singles)
    with tm.reproducible(mma="native"):
        assert_same(ops.linear(halves, halves, out=tm.empty((20, 20))), expected[0])
    with tm.reproducible(mma="hopper"):
        assert_same(ops.linear(singles, singles), expected[1])
        assert (ops.linear(halves, halves, out=tm.empty((20, 20))) != expected[0]).any()


@pytest.mark.cpu_only
def test_what_was_fixed_in_one_mode_is_refused_in_another(tmp_path):
    a, out = normal(3, 16, dtype=tm.f16), np.zeros((3, 3), np.float32)
    with tm.reproducible(mma="hopper"):
        multiply_add.compile(a, a, out, out).export(tmp_path / "product.tmk")
        (loaded := tm.load_kernel(tmp_path / "product.tmk"))(a, a, out, out)
        with tm.Graph() as graph:
            multiply_add(a, a, out, out)
        graph()
    with tm.reproducible(), refused(r"compiled outside tm.reproducible\(\)", tm.ArgumentError):
        loaded(a, a, out, out)  # here
    with tm.reproducible(mma="native"), refused('recorded outside .*mma="native"', tm.ArgumentError):
        graph()  # here
    with pytest.raises(tm.ArgumentError, match="not 'ampere'"), tm.reproducible(mma="ampere"):
        pass


@pytest.mark.parametrize(("lanes", "width"), [(8, 37), (32, 32), (128, 3001), (256, 700)])
def test_an_ordered_tree_in_registers_has_the_interpreters_bits(on_gpu, lanes, width):
    @tm.kernel
    def sums(x, lengths, out):
        for r in tm.parallel(x.shape[0]):
            out[r, 0], out[r, 1] = tm.sum(x[r, :]), tm.prod(1 + x[r, :] / 1e6)
            for k in tm.serial(tm.tiles(lengths[r], int(x.shape[1]))):
                out[r, 2] = tm.sum(x[r, k])

    x, lengths = normal(9, width) * 1000, np.arange(9) * width // 8
    with tm.reproducible():
        with tm.target("interpret"):
            expected = run(sums, x, lengths, output((9, 3)))
        with on_gpu():
            assert_same(run(sums.using(tm.Plan(local_lanes=lanes)), x, lengths, output((9, 3))), expected)


@pytest.mark.cpu_only
@pytest.mark.parametrize("head", [128, 256])
def test_large_heads_fit_a_gpu_with_little_shared_memory(on_gpu, head):
    q, (k, v) = normal(1, 2, head, dtype=tm.bf16), normal(2, 3, 16, 1, head, dtype=tm.bf16, seed=1)
    keys, values = (cache.reshape(1, 1, 48, head)[:, :, :40] for cache in (k, v))
    with tm.reproducible(mma="native"), on_gpu("sm_80"):
        paged = ops.paged_attention(q, k, v, np.array([[0, 1, 2]]), np.array([40]))
        assert_same(paged, ops.attention(q[:, :, None], keys, values)[:, :, 0])


@pytest.mark.parametrize(
    ("op", "shapes"),
    [(ops.attention, [(1, 2, 70, 32)] * 3), (ops.linear, [(70, 96), (40, 96)])],
    ids=["attention", "linear"],
)
def test_gradients_on_a_cpu_have_hoppers_bits(on_gpu, op, shapes):
    torch = pytest.importorskip("torch")

    def gradients():
        torch.manual_seed(0)
        inputs = [torch.randn(shape).bfloat16().requires_grad_() for shape in shapes]
        with tm.reproducible(mma="hopper"):
            result = op(*inputs)
            return torch.autograd.grad(result, inputs, torch.randn_like(result))

    with on_gpu():
        expected = gradients()
    with tm.target("cpu"):
        assert all(map(torch.equal, gradients(), expected))
