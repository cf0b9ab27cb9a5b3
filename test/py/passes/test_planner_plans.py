"""`tm.Plan`: every field pinned, what a plan may not change, and how it travels through printed IR."""

from dataclasses import fields

import numpy as np
import pytest
from planner_harness import CASES, assert_close, case, matmul, random, softmax, tile_text

import tilemlir as tm
from tilemlir.hardware.cpu import host_cpu
from tilemlir.pipelines import Pipeline, cpu_target, create_context, parse_module, xir_pipeline
from tilemlir.pipelines.cpu import backend, emit

WIDTH = cpu_target().hardware.packet_width
FUSIONS = ("pointwise", "map", "load_reduction", "expression_reduction")

# A kernel, a field, and two values that must give different code for the same result.
LEGAL = [
    ("transpose", "tile_sizes", (1, 33), (7, 5)),
    ("column_sum", "balance_tiles", False, True),
    ("transpose", "root_axis_order", (0, 1), (1, 0)),
    ("softmax", "local_lanes", 1, WIDTH),
    ("softmax", "block_size", WIDTH, 3 * WIDTH),
    ("softmax", "blocks_per_task", 1, 5),
    ("matmul", "mma_output_block", 2, (3, 5)),
    ("softmax", "unroll", 1, 2),
    ("softmax", "reduction_partitions", 1, 3),
    ("softmax", "pipeline_stages", 1, 2),
    ("matmul", "pipeline_splits", 1, 3),
    ("softmax", "stream_stores", False, True),
    ("layernorm", "fusion", frozenset(), frozenset(FUSIONS)),
    ("transpose", "root_axis_tiles", (1, 1), (3, 3)),
    ("matmul", "snapshot_cap", 0, 8),
]
# What is pinned beside each field. The search would otherwise be free to undo its effect.
BESIDE = {
    "block_size": {"blocks_per_task": 1},
    "root_axis_tiles": {"tile_sizes": (16, 32), "root_axis_order": (0, 1)},
    "snapshot_cap": {"tile_sizes": (4, 32), "mma_output_block": 1},
}


@tm.kernel
def whole_k(a, b, c):
    for m, n in tm.parallel(tm.tiles(c.shape[0]), tm.tiles(c.shape[1])):
        c[m, n] = tm.mma(a[m, :], b[:, n], tm.zeros((m, n), tm.f32))


@pytest.mark.parametrize(("name", "field", "one", "other"), LEGAL, ids=[each[1] for each in LEGAL])
def test_a_pinned_field_changes_the_code_and_not_the_result(name, field, one, other):
    code = set()
    for value in one, other:
        # Only arrays that outgrow the caches are prefetched or streamed.
        kernel, arguments, expected = case(
            name, [(4099, 1031)] if field in ("pipeline_stages", "stream_stores") else None
        )
        kernel = whole_k if field == "snapshot_cap" else kernel
        compiled = kernel.using(tm.Plan(**{field: value}, **BESIDE.get(field, {}))).compile(*arguments)
        compiled(*arguments)
        assert_close(arguments[-1], expected)
        assert getattr(compiled.plan, field) == value
        code.add(compiled.ir("xir"))
    assert len(code) == 2


MALFORMED = {
    "tile_sizes": [(0,), (-4,), 8, (2.0,), (2**31,)],
    "balance_tiles": [1, "yes"],
    "root_axis_order": [(0, 0), (1, 2), (-1, 0), 0],
    "root_axis_tiles": [(0, 1), (-2,), 2],
    "local_lanes": [0, 1.5, True],
    "block_size": [0, "8"],
    "blocks_per_task": [0, -1],
    "mma_output_block": [0, 3, 8, (4,), (1, 2, 3), (0, 4)],
    "snapshot_cap": [-1],
    "unroll": [0, (2,)],
    "reduction_partitions": [0],
    "pipeline_stages": [0],
    "pipeline_splits": [0, 2.0],
    "cluster_size": [0],
    "mma_atoms": [0],
    "stream_stores": [0, "no"],
    "fusion": [{"all"}, "point", True],
}


def test_these_tests_cover_every_field():
    assert (
        {each.name for each in fields(tm.Plan)}
        == set(MALFORMED)
        == {"cluster_size", "mma_atoms", *(each[1] for each in LEGAL)}
    )


@pytest.mark.parametrize("field", MALFORMED)
def test_a_malformed_value_is_refused_at_once(field):
    for value in MALFORMED[field]:
        with pytest.raises(tm.PlanError, match=field):
            tm.Plan(**{field: value})


@pytest.mark.parametrize(
    ("name", "pinned", "message"),
    [
        ("matmul", {"tile_sizes": (8, 8)}, "tile_sizes has 2 entries, and the kernel has 3 domains with no size"),
        ("softmax", {"tile_sizes": (8,)}, "tile_sizes has 1 entries, and the kernel has 0 domains"),
        ("transpose", {"tile_sizes": (1 << 20, 1 << 20)}, r"a tile of shape .* has more than \d+ elements"),
        ("softmax", {"local_lanes": 3}, f"local_lanes is 1 or the packet width {WIDTH} on this target, not 3"),
        ("transpose", {"local_lanes": WIDTH, "tile_sizes": (1, 3)}, f"at least {WIDTH} elements, and the widest has 3"),
        ("softmax", {"block_size": WIDTH + 1}, f"block_size must be a multiple of the packet width {WIDTH}"),
        ("softmax", {"unroll": 17}, "unroll is at most 16, not 17"),
        ("softmax", {"reduction_partitions": 17}, "reduction_partitions is at most 16, not 17"),
        ("matmul", {"pipeline_splits": 49}, "pipeline_splits is at most 48, not 49"),
        ("softmax", {"pipeline_splits": 2}, "its programs have no pipeline with carries"),
        ("matmul", {"cluster_size": 2}, "cluster_size"),
        ("matmul", {"pipeline_stages": 9}, "pipeline_stages is at most 8, not 9"),
    ],
)
def test_a_value_that_does_not_suit_the_kernel_is_refused_with_the_reason(name, pinned, message):
    kernel, arguments, _ = case(name)
    kernel = kernel.using(tm.Plan(**pinned))
    for call in kernel, kernel.explain, kernel.compile:
        with pytest.raises(tm.PlanError, match=message) as error:
            call(*arguments)
        assert "planner_harness.py" in str(error.value)
    assert np.isnan(arguments[-1]).all()


def test_using_adds_to_what_is_pinned_and_leaves_the_kernel_alone():
    _, arguments, _ = case("softmax")
    automatic = softmax.explain(*arguments).plan
    kernel = softmax.using(tm.Plan(unroll=3, reduction_partitions=5)).using(tm.Plan(unroll=7))
    candidates = kernel.explain(*arguments).candidates
    assert {(each.plan.unroll, each.plan.reduction_partitions) for each in candidates} == {(7, 5)}
    assert len({each.plan for each in candidates}) == len(candidates) > 1
    assert softmax.explain(*arguments).plan == automatic


@pytest.mark.parametrize("name", CASES)
def test_explain_reports_the_plan_that_is_compiled(name):
    kernel, arguments, _ = case(name)
    report, compiled = kernel.explain(*arguments), kernel.compile(*arguments)
    assert report.plan == compiled.plan
    scores = [each.score for each in report.candidates]
    assert scores[1:] == sorted(scores[1:])
    assert scores[0] <= 1.01 * scores[1]
    assert all(each in str(report) for each in (f"Plan for {name}", f"unroll={report.plan.unroll}", "Runners-up"))
    assert np.isnan(arguments[-1]).all()
    assert kernel.using(report.plan).compile(*arguments).ir("xir") == compiled.ir("xir")


@tm.kernel
def mixed(x, y, out, halves):
    for r in tm.parallel(x.shape[0]):
        v = x[r, :] * y[r, :] + x[r, ::-1]
        narrowed = (v * 1.001).astype(tm.bf16)
        e = tm.exp(narrowed - tm.max(v))
        out[r, :] = e / tm.sum(e) + tm.sum(y[r, :]) * v
        halves[r, :] = narrowed


@tm.kernel
def reverse_in_place(x, y, out, halves):
    for r in tm.parallel(x.shape[0]):
        v = x[r, :]
        x[r, :] = y[r, :]
        y[r, ::-1] = y[r, :] * v
        out[r, :] = v * tm.sum(v)


@pytest.mark.parametrize("kernel", [mixed, reverse_in_place])
@pytest.mark.parametrize("lanes", [1, WIDTH])
def test_fusion_changes_no_bit(kernel, lanes):
    results, code = [], set()
    for fusion in (), *((each,) for each in FUSIONS), FUSIONS:
        arguments = [random(5, 77, seed=seed) for seed in range(4)]
        plan = tm.Plan(fusion=fusion, local_lanes=lanes, reduction_partitions=2, unroll=1)
        compiled = kernel.using(plan).compile(*arguments)
        compiled(*arguments)
        results.append(np.stack(arguments))
        code.add(compiled.ir("xir"))
    assert len(code) >= (6 if kernel is mixed else 3)
    for result in results[1:]:
        np.testing.assert_array_equal(result.view(np.uint32), results[0].view(np.uint32))
    x, y = (random(5, 77, seed=seed).astype(np.float64) for seed in range(2))
    if kernel is reverse_in_place:
        assert_close(results[0][:3], [y, (y * x)[:, ::-1], x * x.sum(-1, keepdims=True)])
    else:
        np.testing.assert_allclose(results[0][3], (x * y + x[:, ::-1]) * 1.001, rtol=2**-8, atol=1e-6)
        assert not (results[0][3].view(np.uint32) & 0xFFFF).any(), "the cast to bf16 was dropped"


@tm.kernel
def strict_product(a, b, c):
    for p in tm.parallel(c.shape[0]):
        c[p, :, :] = tm.mma(a[p, :, :], b[:, :], c[p, :, :], strict=True)


def in_ascending_k(a, b, total):
    """The products are exact in f32, so a fused multiply-add rounds just as this sum does."""
    for k in range(a.shape[-1]):
        total = total + a[..., k, None] * b[k]
    return total


def cancelling(*shape, seed):
    """Powers of two that are far apart, so that nearly any other order of a sum gives other bits."""
    generator = np.random.default_rng(seed)
    return (generator.choice([-1, 1], shape) * 2.0 ** generator.integers(-12, 12, shape)).astype(np.float32)


@pytest.mark.parametrize("block", [1, 4, (2, 3), (3, 2 * WIDTH)], ids=str)
@pytest.mark.parametrize(("lanes", "cap"), [(1, 0), (1, 8), (WIDTH, 0), (WIDTH, 8)])
def test_output_blocks_keep_the_order_of_k(block, lanes, cap):
    a, b, c = cancelling(3, 5, 11, seed=0), cancelling(11, 19, seed=1), cancelling(3, 5, 19, seed=2)
    expected = in_ascending_k(a, b, c)
    assert (expected != in_ascending_k(a[..., ::-1], b[::-1], c)).mean() > 0.1
    strict_product.using(tm.Plan(mma_output_block=block, local_lanes=lanes, snapshot_cap=cap))(a, b, c)
    np.testing.assert_array_equal(c, expected)


@pytest.mark.parametrize(("lanes", "block"), [(WIDTH, (3, WIDTH)), (1, (3, 2))])
def test_tiles_of_k_keep_its_order_too(lanes, block):
    a, b, c = cancelling(13, 37, seed=0), cancelling(37, 41, seed=1), np.empty((13, 41), np.float32)
    matmul.using(tm.Plan(tile_sizes=(8, 32, 5), local_lanes=lanes, mma_output_block=block))(a, b, c, strict=True)
    np.testing.assert_array_equal(c, in_ascending_k(a, b, np.zeros_like(c)))


@pytest.mark.parametrize(
    ("name", "pinned"),
    [
        ("softmax", {}),
        ("layernorm", {"local_lanes": 1, "fusion": ("map",), "block_size": 2 * WIDTH}),
        ("matmul", {"root_axis_order": (1, 0), "root_axis_tiles": (2, 2), "mma_output_block": (2, WIDTH)}),
        ("transpose", {"balance_tiles": True}),
    ],
)
def test_a_module_printed_after_every_pass_compiles_to_the_same_code(name, pinned):
    kernel, arguments, _ = case(name)
    cpu, source = host_cpu(), tile_text(kernel, *arguments)
    stages = [*xir_pipeline(cpu_target(), tm.Plan(**pinned)).stages, *Pipeline(backend.passes(cpu)).stages]
    whole = parse_module(source, create_context())
    Pipeline(stages).run(whole)
    for stage in stages:
        module = parse_module(source, create_context())
        Pipeline([stage]).run(module)
        source = str(module)
    assert emit.assembly(parse_module(source), cpu) == emit.assembly(whole, cpu)
