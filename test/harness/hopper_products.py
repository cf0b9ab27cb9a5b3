"""Products that tell one order of summing from another. Run on a Hopper, it saves some and their results."""

import sys

import numpy as np
from support import normal, output, run

import tilemlir as tm

NARROW = (tm.bf16, tm.f16, tm.f8e4m3, tm.f8e5m2)


@tm.kernel
def multiply_add(a, b, seed, out):
    for m, n in tm.parallel(tm.tiles(out.shape[0]), tm.tiles(out.shape[1])):
        total = seed[m, n]
        for k in tm.pipeline(tm.tiles(a.shape[1])):
            total = tm.mma(a[m, k], b[n, k].T, total)
        out[m, n] = total


def adversarial(rows, terms, dtype, seed):
    """Each row has its own kind: any finite bits, one binade, subnormals, huge, sparse, or with an infinity or NaN."""
    random, bits, kind = np.random.default_rng(seed), dtype.bits, np.arange(rows)[:, None] % 8
    codes = np.arange(1 << bits - 1).astype(f"u{dtype.itemsize}")
    count = np.isfinite(codes.view(dtype.numpy).astype(np.float32)).sum()
    one, binade = int(np.array(1, dtype.numpy).view(codes.dtype)), int(np.array(2, dtype.numpy).view(codes.dtype))
    binade -= one
    low = np.choose(kind, [0, one, 0, count - 2 * binade, one - 3 * binade, one + binade - 2, one - binade, count // 4])
    span = np.choose(kind, [count, binade, 2 * binade, 2 * binade, 6 * binade, 2, 2 * binade, 2 * binade])
    drawn = low + random.integers(0, span, (rows, terms))
    drawn[(kind == 4) & (random.random(drawn.shape) < 0.9)] = 0
    drawn[6::24, 3], drawn[14::24, terms // 2] = count, len(codes) - 1
    signs = random.integers(0, 2, drawn.shape) * (kind != 5) << bits - 1
    return (drawn | signs).astype(codes.dtype).view(dtype.numpy)


def arguments_of(dtype, rows, columns, terms):
    """The operands of `multiply_add`, and its seeds."""
    powers = np.random.default_rng(2).choice([-140, -20, 0, 0, 6, 126], (rows, columns))
    seeds = normal(rows, columns) * np.float32(2) ** powers
    seeds[:, 1::3], seeds[::5, ::7] = 0, -0.0
    return adversarial(rows, terms, dtype, 0), adversarial(columns, terms, dtype, 1), seeds.astype(np.float32)


def save_sample(path, gpu):
    """Operands are saved as their bits. Those of fp8 have more terms than one run of 128."""
    arrays = {"gpu": gpu}
    for dtype in NARROW:
        a, b, arrays["seeds"] = arguments_of(dtype, 32, 40, 160 if dtype.bits == 8 else 48)
        with tm.target("cuda"), tm.reproducible(mma="native"):
            arrays[f"{dtype.name}_out"] = run(multiply_add, a, b, arrays["seeds"], output((32, 40)))
        arrays[f"{dtype.name}_a"], arrays[f"{dtype.name}_b"] = (each.view(f"u{dtype.itemsize}") for each in (a, b))
    np.savez_compressed(path, **arrays)


if __name__ == "__main__":
    import torch

    assert torch.cuda.get_device_capability() == (9, 0), "the GPU must be a Hopper"
    save_sample(sys.argv[1], torch.cuda.get_device_name())
