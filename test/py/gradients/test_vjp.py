"""The values that `tm.vjp` gives, and what it does to get them."""

import os
import runpy

import numpy as np
import pytest
from gradient_kernels import CASES, grouped, layernorm, varlen_attention, window_attention
from gradient_oracle import check_gradients, out
from gradient_programs import program
from support import normal, output

import tilemlir as tm

pytestmark = [pytest.mark.behaviour, pytest.mark.filterwarnings("ignore::tilemlir.PerformanceWarning")]

# Each is compiled code of another form. The interpreter checks them all.
COMPILED = (
    "layernorm",
    "matmul_gelu",
    "window_attention",
    "grouped",
    "orderings",
    "recurrence",
    "overwrites_its_output",
)


def gradients(kernel, *arguments, **incoming):
    """After running the forward, those of all its arrays of floats but the outputs, which `incoming` names."""
    kernel(*arguments)
    named = dict(zip(kernel._program.parameters.defaults, arguments, strict=False))
    inputs = {
        k: v for k, v in named.items() if isinstance(v, np.ndarray) and v.dtype.kind not in "iub" and k not in incoming
    }
    found = {name: output(each.shape, each.dtype) for name, each in inputs.items()}
    given = {**incoming, **{name: each.array for name, each in found.items()}}
    tm.vjp(kernel)(*arguments, **{f"grad_{name}": each for name, each in given.items()})
    for each in found.values():
        each.check()
    return [each.array for each in found.values()]


@pytest.mark.cpu_only
@pytest.mark.parametrize("name", CASES)
def test_differences_agree_with_no_needless_atomic_or_tape(interpreter, name):
    kernel, arguments, has_atomics, has_tape = CASES[name]
    accumulate = len(name) % 2 == 0
    call = check_gradients(kernel, *arguments, accumulate=accumulate)
    _, variant = tm.vjp(kernel, accumulate=accumulate)._specialise((), call, "cpu")
    assert any(each.atomic for each in variant.trace.parameters) == has_atomics
    assert any(each.name == "tape" for each in variant.trace.parameters) == has_tape


@pytest.mark.parametrize("name", CASES if os.environ.get("GRADIENT_PROGRAMS") else COMPILED)
def test_compiled_code_agrees(name):
    kernel, arguments, *_ = CASES[name]
    check_gradients(kernel, *arguments, dtype=np.float32, accumulate=len(name) % 2 == 1)


@pytest.mark.parametrize("seed", range(int(os.environ.get("GRADIENT_PROGRAMS", 6))))
def test_random_programs(chosen_target, tmp_path, seed):
    source, arguments = program(seed)
    (path := tmp_path / "program.py").write_text(source)
    if chosen_target != "cpu" and seed % 6:
        pytest.skip("a GPU runs one program in six")
    with tm.target("interpret" if seed % 6 else chosen_target.removesuffix("-emulated")):
        dtype = np.float32 if chosen_target.startswith("metal") else np.float64
        check_gradients(runpy.run_path(str(path))["kernel"], *arguments, dtype=dtype, accumulate=seed % 2 == 0)


def test_attention_on_matrix_units():
    q, k, v = (normal(1, heads, 150, 64, seed=seed) for seed, heads in enumerate((2, 1, 1)))
    check_gradients(window_attention, q, k, v, out(*q.shape), 70, dtype=tm.bf16.numpy, accumulate=False, tolerance=0.03)


@pytest.mark.cpu_only
def test_the_scratch_of_attention_grows_linearly():
    def elements(length):
        q = np.zeros((1, 2, length, 16), np.float32)
        gradients = {f"grad_{name}": q.copy() for name in "qkvy"}
        call, variant = tm.vjp(window_attention)._specialise((q, q, q, q.copy(), length), gradients, "cpu")
        return sum(map(np.prod, variant.trace.scratch_shapes(call.sizes)))

    assert elements(4096) == 64 * elements(64) == 2 * 4096 * (16 + 2)


@pytest.mark.cpu_only
def test_a_norm_stores_its_narrow_gradient_in_the_pass_that_sums_its_weights():
    x, weight = np.zeros((2, 9, 8), tm.bf16.numpy), np.zeros((4, 8), tm.bf16.numpy)
    given = {"grad_y": x[1], "grad_x": x[0].copy(), "grad_weight": weight[2], "grad_bias": weight[3]}
    _, variant = tm.vjp(layernorm, accumulate=False)._specialise((x[0], *weight[:2], x[0].copy()), given, "cpu")
    assert [each.name for each in variant.trace.parameters if each.kind == "scratch" and "parts" not in each.name] == []
    assert not any(each.read for each in variant.trace.parameters if each.name in ("grad_x", "grad_weight"))


@pytest.mark.cpu_only
@pytest.mark.parametrize(("dtype", "mode"), [(tm.bf16, "coarse"), (tm.f32, "accurate")])
def test_the_sums_of_chunks_do_not_decide_how_exact_a_gpus_math_is(dtype, mode):
    x, weight = np.zeros((3, 99, 8), tm.bf16.numpy), np.zeros((2, 8), tm.bf16.numpy)
    given = {"grad_y": x[1], "grad_weight": np.zeros(8, dtype.numpy)}
    compiled = tm.vjp(layernorm, accumulate=False).compile(x[0], *weight, x[2], **given, target="cuda:sm_80")
    assert "tile.internal" in compiled.ir("tile") and f'xir.math = "{mode}"' in compiled.ir("xir")


@pytest.mark.cpu_only
def test_sums_that_are_small_beside_their_terms_get_a_chunk_for_each_trip():
    @tm.kernel
    def scaled(x, weight, y):
        for b in tm.parallel(x.shape[0]):
            y[b, :, :] = x[b, :, :] * weight[:][:, None]

    def chunks(width):
        x, weight = np.zeros((3, 1024, 4, width), np.float32), np.zeros((2, 4), np.float32)
        given = {"grad_y": x[1], "grad_weight": weight[1]}
        call, variant = tm.vjp(scaled)._specialise((x[0], weight[0], x[2]), given, "cpu")
        return variant.trace.scratch_shapes(call.sizes)[0][0]

    assert (chunks(1), chunks(16)) == (64, 1024)


def test_a_maximum_with_a_seed_of_minus_infinity(target):
    @tm.kernel
    def largest(x, y):
        for r in tm.parallel(x.shape[0]):
            y[r] = tm.max(x[r, :], init=-np.inf)

    x = np.float32([[1, -np.inf, 4, 2, 3], [5, 5, 0, 0, 0]])
    (found,) = gradients(largest, x, np.zeros(2, np.float32), y=np.ones(2, np.float32))
    assert found.tolist() == [[0, 0, 1, 0, 0], [0.5, 0.5, 0, 0, 0]]


def test_positions_outside_an_array_touch_nothing(target):
    @tm.kernel
    def biased(x, bias, y):
        for r in tm.parallel(x.shape[0]):
            y[r, :] = x[r, :] * (1 + tm.load(bias, tm.arange(128)))

    x, bias, dy = normal(3, 128), normal(100, seed=1), normal(3, 128, seed=2)
    dx, found = gradients(biased, x, bias, np.zeros_like(x), y=dy)
    np.testing.assert_allclose(found, (x * dy).sum(0)[:100], atol=1e-5)
    np.testing.assert_array_equal(dx[:, 100:], dy[:, 100:])


def test_slopes_stay_finite_in_the_tails(target):
    @tm.kernel
    def tails(x, y):
        for k in tm.parallel(tm.tiles(x.shape[0])):
            y[k] = tm.sigmoid(x[k]) + tm.where(x[k] > 1e3, tm.log(tm.sqrt(x[k])), 0)

    x = np.float32([-200, -60, 0, 60, 1e4])
    (found,) = gradients(tails, x, np.zeros_like(x), y=np.ones_like(x))
    np.testing.assert_allclose(found, [0, np.exp(-60), 0.25, np.exp(-60), 5e-5], rtol=1e-4)


@pytest.mark.cpu_only
def test_what_nothing_reads_gets_zeros(interpreter):
    q, k, v = (normal(count, 1, 16, seed=count) for count in (4, 8, 8))
    _, dk, dv = gradients(varlen_attention, q, k, v, np.array([0, 0, 4]), np.array([0, 3, 8]), q * 0, y=q + 1)
    assert not dk[:3].any() and not dv[:3].any() and dk[3:].all()
    x, y = normal(32, 8), np.zeros((32, 8), np.float32)
    _, dw = gradients(grouped, x, normal(3, 8, 8), np.array([0, 16, 16, 32]), y, y=x)
    assert not dw[1].any() and dw[::2].all()


def test_a_narrow_gradient_is_rounded_once(target):
    @tm.kernel
    def embed(table, words, y):
        for r in tm.parallel(words.shape[0]):
            y[r, :] = table[words[r], :]

    ones = np.ones((600, 4), tm.bf16.numpy)
    (found,) = gradients(embed, ones[:2].copy(), np.zeros(600, np.int32), ones.copy(), y=ones)
    assert found.astype(float).tolist() == [[600] * 4, [0] * 4]


@pytest.mark.cpu_only
@pytest.mark.parametrize("rows", [0, 5])
def test_storing_clears_what_the_kernel_does_not_read(interpreter, rows):
    """The first call's trace relies on covering the array."""

    @tm.kernel
    def head(x, y):
        for r in tm.parallel(y.shape[0]):
            y[r, :] = x[r, :] * 2

    for count in (9, rows):
        x, dx = normal(9, 4), np.full((9, 4), np.nan, np.float32)
        tm.vjp(head, accumulate=False)(x, x[:count] * 2, grad_y=np.ones((count, 4), np.float32), grad_x=dx)
        assert dx[:, 0].tolist() == [2] * count + [0] * (9 - count)


@pytest.mark.cpu_only
def test_reproducible_mode_gives_equal_bits():
    x, weight, dy = normal(300, 45), normal(45), normal(300, 45, seed=1)
    found = []
    for target in ("cpu", "interpret"):
        with tm.reproducible(), tm.target(target):
            found.append(gradients(layernorm, x, weight, weight + 1, x * 0, y=dy)[2].tobytes())
    assert found[0] == found[1]
