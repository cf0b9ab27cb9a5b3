"""The error bounds and special cases of the math functions, as docs/numerics.md states them."""

import numpy as np
import pytest
from math_oracle import BOUNDS, arguments, errors, evaluate, is_tiny, special_values
from support import flushes_subnormals, is_subnormal
from xir_harness import RUNNABLE, assert_same_floats, math_function

import tilemlir as tm

pytestmark = pytest.mark.behaviour

every_function = pytest.mark.parametrize("name", BOUNDS)
every_float = pytest.mark.parametrize("dtype", [np.float32, np.float64])


@pytest.fixture(autouse=True)
def own_cache(monkeypatch, tmp_path):
    monkeypatch.setenv("TILEMLIR_CACHE_DIR", str(tmp_path))


@every_function
@every_float
def test_error_is_within_its_bound(name, dtype, chosen_target):
    operands = arguments(name, dtype, 2000 if (name, dtype) == ("erf", np.float64) else 20000)
    actual = evaluate(name, *operands)
    found = errors(name, actual, *operands)
    if flushes_subnormals(chosen_target):
        found[is_subnormal(operands).any(0) | ((actual == 0) & is_tiny(name, *operands))] = 0
    worst = found.argmax()
    assert found[worst] <= BOUNDS[name], f"{name}{tuple(each[worst] for each in operands)} gave {actual[worst]!r}"


@every_function
@every_float
def test_bits_depend_on_neither_the_cpu_nor_the_width_nor_the_neighbours(name, dtype, chosen_target):
    operands = arguments(name, dtype, 5000, seed=1)
    with tm.reproducible(chosen_target != "cpu"):  # Otherwise a GPU may use its own algorithms.
        expected = evaluate(name, *operands)
    for cpu, lanes in ((RUNNABLE["host"], 1), (RUNNABLE.get("haswell", RUNNABLE["host"]), 4)):
        assert_same_floats(math_function(name, dtype, lanes, cpu)(*operands), expected)


@every_float
def test_results_that_are_floats_are_exact(dtype, chosen_target):
    info = np.finfo(dtype)
    whole = np.arange(info.minexp - info.nmant * (not flushes_subnormals(chosen_target)), info.maxexp)
    powers = np.ldexp(dtype(1), whole)
    np.testing.assert_array_equal(evaluate("exp2", whole.astype(dtype)), powers)
    np.testing.assert_array_equal(evaluate("log2", powers), whole)
    limits = {
        "exp": {0: 1, -np.inf: 0, -800: 0},
        "log": {1: 0},
        "cos": {0: 1},
        "tanh": {20: 1, -np.inf: -1},
        "erf": {6: 1, -np.inf: -1},
    }
    for name, values in limits.items():
        assert evaluate(name, np.array(list(values), dtype)).tolist() == list(values.values())


@every_float
def test_pow_has_the_special_cases_of_c(dtype, chosen_target):
    x, y = (each.ravel() for each in np.meshgrid(special_values(dtype), special_values(dtype)))
    special = ~np.isfinite(x) | ~np.isfinite(y) | (x == 0) | (y == 0) | (abs(x) == 1)
    if flushes_subnormals(chosen_target):
        special &= ~is_subnormal([x, y]).any(0)
    with np.errstate(all="ignore"):
        expected = np.power(x.astype(np.longdouble), y).astype(dtype)
    assert_same_floats(evaluate("pow", x, y)[special], expected[special])


@pytest.mark.parametrize("name", ["tanh", "erf", "sin"])
@every_float
def test_odd_functions_are_odd_and_at_most_one(name, dtype):
    (x,) = arguments(name, dtype, 20000, seed=2)
    values = evaluate(name, x)
    assert_same_floats(evaluate(name, -x), -values)
    assert np.nanmax(abs(values)) == 1


@pytest.mark.parametrize("addend", [1, -1, 2**-60, 2**60, 2**-120, -3e38])
@every_float
def test_adding_a_constant_to_exp_changes_none_of_its_bits(addend, dtype, chosen_target):
    @tm.kernel
    def added(x, out):
        for n in tm.parallel(tm.tiles(x.shape[0])):
            out[n] = tm.exp(x[n]) + addend

    overflow = np.log(np.finfo(dtype).max)
    (x,) = arguments("exp", dtype, 5000)
    x = np.concatenate(
        [x, np.linspace(-1, 1, 2001, dtype=dtype) + overflow, np.linspace(-2, 4, 500, dtype=dtype) - overflow]
    )
    added(x, out := np.empty_like(x))
    with np.errstate(all="ignore"):
        assert_same_floats(out, evaluate("exp", x) + dtype(addend))


@pytest.mark.parametrize("dtype", [tm.f16, tm.bf16])
def test_exp2_of_a_multiple_of_a_1024th_rounds_to_the_same_16_bits_everywhere(dtype, chosen_target):
    @tm.kernel
    def rounded(x, out, full):
        for n in tm.parallel(tm.tiles(x.shape[0])):
            power = x[n] - 12288
            out[n] = tm.where(power < -126, 0, tm.exp2(power))
            full[n] = power

    steps = [
        np.arange(start * 1024, end * 1024) / 1024 for start, end in ((-128, -124), (-27, 2), (15, 17), (127, 129))
    ]
    x = (np.concatenate([*steps, [-np.inf, -5000.3, np.inf, np.nan]]) + 12288).astype(np.float32)
    rounded(x, out := np.empty(len(x), dtype.numpy), power := np.empty_like(x))
    with np.errstate(all="ignore"):
        expected = np.where(power < -126, 0, np.exp2(power.astype(np.float64))).astype(dtype.numpy).astype(np.float32)
    if flushes_subnormals(chosen_target):
        out[is_subnormal(expected)], expected[is_subnormal(expected)] = 0, 0
    assert_same_floats(out.astype(np.float32), expected)


@pytest.mark.parametrize("divisor", ["loaded", "shared", "sigmoid"])
def test_a_division_is_rounded_once_beside_special_and_extreme_values(divisor, chosen_target):
    @tm.kernel
    def divide(x, y, out):
        for r in tm.parallel(x.shape[0]):
            out[r, :] = x[r, :] / (
                y[r, 0] if divisor == "shared" else y[r, :] if divisor == "loaded" else 1 + tm.exp(y[r, :])
            )

    rng, special = np.random.default_rng(0), special_values(np.float32)
    x, y = rng.integers(0, 2**32, (2, 96, 512), np.uint32).view(np.float32)
    x[:64], y[:64] = rng.standard_normal((2, 64, 512)) * 30
    for each in (x, y):
        each[32:64].flat[rng.choice(32 * 512, 1000)] = rng.choice(special, 1000)
    divide(x, y, out := np.empty_like(x))
    with np.errstate(all="ignore"):
        by = {"loaded": y, "shared": y[:, :1], "sigmoid": 1 + evaluate("exp", y.ravel()).reshape(y.shape)}[divisor]
        expected = (x.astype(np.float64) / by).astype(np.float32)
    kept = ~(is_subnormal(np.broadcast_arrays(x, by, expected)).any(0) & flushes_subnormals(chosen_target))
    assert_same_floats(out[kept], expected[kept])
