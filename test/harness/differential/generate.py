"""Makes a whole case from a seed: a program, its memory and a plan."""

import random
from functools import partial
from math import gcd

import tilemlir as tm
from differential.accesses import keep
from differential.case import Case
from differential.nests import nests
from differential.operands import walked_product
from differential.products import tiled_product, whole_product
from differential.statements import keep_unread, parallel, statements
from differential.values import Value
from differential.writer import Writer
from tilemlir.plan import FUSIONS


def generate(seed, target, width):
    """`width` is the target's packet width."""
    rng, is_gpu = random.Random(seed), not target.startswith("cpu")
    reproducible = rng.random() < 0.12 and rng.choice(("strict", "hopper"))
    precise = bool(reproducible) or rng.random() < 0.4
    w = Writer(rng, precise, reproducible, exact=bool(reproducible) or rng.random() < 0.92)
    for _ in range(w.pick(1, 1, 1, 1, 2, 2)):
        count = w.pick(1, 2, 2, 3, 3, 4, 5)
        if w.chance(0.25 if is_gpu or reproducible else 0.1):
            w.pick(*[partial(tiled_product, is_gpu=is_gpu)] * 2, walked_product, walked_product, whole_product)(w)
        elif w.chance(0.25):
            nests(w)
        elif w.chance(0.2):
            statements(w, count)
        else:
            statements(w, w.chance(0.1))
            parallel(w, count)
    keep_unread(w, 0)
    scratch = [family for family in w.families if family.kind == "scratch"]
    for family in scratch:
        keep(w, Value(f"{family.names[0]}[...]", family.dtype, family.shape))
    lines = [f"{family.names[0]} = tm.scratch({family.shape}, {family.dtype!r})" for family in scratch] + w.lines
    buffers, arguments = {}, dict(w.numbers)
    for number, family in enumerate(each for each in w.families if each not in scratch):
        buffers[f"b{number}"], views = family.lay_out(rng, f"b{number}", w.oddness)
        arguments |= views
    plan = _plan(w, _gpu_pins(w, width) if is_gpu else _cpu_pins(w, width)) if w.chance(0.8) else tm.Plan()
    return Case(
        lines=tuple(lines),
        buffers=buffers,
        arguments=arguments,
        target=target,
        plan=plan,
        threads=w.pick(1, 1, 2, 3),
        tiny_caches=w.chance(0.35) and not is_gpu,
        tiny_limits=w.chance(0.4),
        precise=precise and not reproducible,
        reproducible=reproducible,
        exact=w.exact,
    )


def _cpu_pins(w, width):
    return {
        "tile_sizes": tuple(w.pick(1, 2, 3, 7, 8, 16, 16, 20, 32, 33, 64) for _ in w.automatic),
        "local_lanes": w.pick(1, width),
        "block_size": width * w.pick(1, 2, 3),
        "blocks_per_task": w.pick(1, 1, 2, 5),
        "mma_output_block": w.pick(1, 2, 4, (w.pick(1, 2, 3, 5, 8), w.pick(1, 3, width, 2 * width, 3 * width))),
        "snapshot_cap": w.pick(0, 1, 8, 40),
        "unroll": w.pick(1, 2, 3, 4, 8),
        "reduction_partitions": w.pick(1, 2, 3, 4, 8),
        "pipeline_stages": w.pick(1, 2, 3),
        "stream_stores": w.chance(0.8),
    }


def _gpu_pins(w, width):
    lanes = w.pick(1, 8, width, width, 2 * width, 128, 256)
    return {
        "tile_sizes": tuple(w.pick(1, 3, 8, 16, 16, 20, 32, 32, 33, 64, 64, 128) for _ in w.automatic),
        "local_lanes": lanes,
        "block_size": lanes if lanes > width else width * w.pick(1, 2, 3, 4, 8),
        "unroll": w.pick(1, 2, 4, 8),
        "pipeline_stages": w.pick(1, 2, 3, 4),
    }


def _plan(w, pins):
    rng, often = w.rng, w.pick(0.2, 0.5, 0.9)
    rank = len(rng.choice(w.roots)) if w.roots else 0
    pins |= {
        "balance_tiles": w.chance(0.5),
        "root_axis_order": tuple(rng.sample(range(rank), rank)) or None,
        "fusion": w.pick(FUSIONS, (), *([name for name in FUSIONS if w.chance(0.6)] for _ in range(2))),
    }
    pins = {name: value for name, value in pins.items() if w.chance(often)}
    if rank and w.chance(often):
        sizes = dict(zip(w.automatic, pins.get("tile_sizes", ()), strict=False))
        pins["root_axis_tiles"] = tuple(_factor(w, rank, axis, sizes) for axis in range(rank))
    return tm.Plan(**pins)


def _factor(w, rank, axis, sizes):
    """A number that divides the programs along this axis, in every root of this rank."""
    common = 0
    for domain in (root[axis] for root in w.roots if len(root) == rank):
        size = sizes.get(domain) if domain.automatic else domain.size or 1
        common = gcd(common, -(-domain.extent // size) if size and domain.known else 1)
    return w.rng.choice([each for each in range(1, max(common, 3) + 1) if common % each == 0])
