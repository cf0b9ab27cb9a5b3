"""The emulator runs the compiler's code for Hopper to the right results, and reports mistakes planted in that code."""

import contextlib
import functools
import re

import emulator
import numpy as np
import pytest
from ops_oracle import assert_right, check
from support import normal, output, run
from target_harness import checking_staging

import tilemlir as tm
from tilemlir.examples.matmul_bias_gelu import matmul_bias_gelu

pytestmark = pytest.mark.skipif(bool(emulator.unavailable()), reason=emulator.unavailable() or "")

TMA, WGMMA, MULTICAST, ROLES = "cp.async.bulk.tensor", "wgmma.mma_async", "multicast::cluster", "setmaxnreg"
NAMED_BARRIER = "llvm.nvvm.barrier.cta.sync.aligned.count"


@contextlib.contextmanager
def hopper(*wanted, edit=lambda text: text, seed=0, multiprocessors=2):
    """The code that runs inside must have each of `wanted`. With two multiprocessors, persistent blocks go round."""
    texts = []

    def seen(text):
        texts.append(text)
        return edit(text)

    options = {"seed": seed, "multiprocessors": multiprocessors, "edit": seen}
    with emulator.emulated("sm_90", **options), checking_staging(guards=False), tm.target("cuda"):
        yield texts
    assert texts and not [each for each in wanted if each not in "".join(texts)]


@tm.kernel
def matmul(a, b, c):
    for m, n in tm.parallel(tm.tiles(c.shape[0]), tm.tiles(c.shape[1])):
        total = tm.zeros((m, n), tm.f32)
        for k in tm.pipeline(tm.tiles(a.shape[1])):
            total = tm.mma(a[m, k], b[k, n], total)
        c[m, n] = total


@tm.kernel
def attention(q, k, v, out, keys):
    """Causal. Keys past `keys` exist, so TMA brings them and the last stage's tail must be cleared."""
    for h, m in tm.parallel(q.shape[0], tm.tiles(q.shape[1])):
        queries = q[h, m, :]
        top, total = tm.full((m,), -1e30, tm.f32), tm.zeros((m,), tm.f32)
        result = tm.zeros((m, int(v.shape[2])), tm.f32)
        for n in tm.pipeline(tm.tiles(min(keys, m.start + m.size))):
            scores = tm.mma(queries, k[h, n, :].T, tm.zeros((m, n), tm.f32)) * 128**-0.5
            scores = tm.where(n.index <= m.index[:, None], scores, -np.inf)
            previous, top = top, tm.maximum(top, tm.max(scores, axis=1))
            weights, fading = tm.exp(scores - top[:, None]), tm.exp(previous - top)
            total = total * fading + tm.sum(weights, axis=1)
            result = tm.mma(weights.astype(v.dtype), v[h, n, :], result * fading[:, None])
        out[h, m, :] = result / total[:, None]


@functools.cache
def planned(kernel, sizes, lanes, stages, cluster_size=1, pipeline_splits=1):
    pins = {"cluster_size": cluster_size, "pipeline_splits": pipeline_splits}
    return kernel.using(tm.Plan(tile_sizes=sizes, local_lanes=lanes, pipeline_stages=stages, **pins))


def check_matmul(kernel, m, n, k, layout="nt", dtype=tm.bf16):
    a = normal(m, k, dtype=dtype) if layout[0] == "n" else normal(k, m, dtype=dtype).T
    b = normal(k, n, dtype=dtype, seed=1) if layout[1] == "n" else normal(n, k, dtype=dtype, seed=1).T
    assert_right("matmul", run(kernel, a, b, output((m, n))), [a, b])


def one_warpgroup():
    check_matmul(planned(matmul, (64, 64, 64), 128, 2), 136, 72, 200)


def clusters():
    """Three tiles across, so that some clusters share an operand and some share none."""
    check_matmul(planned(matmul, (128, 128, 64), 256, 2, cluster_size=2), 264, 264, 200)


def unaligned():
    check_matmul(planned(matmul, (64, 64, 64), 128, 2), 67, 61, 133)


def ping_pong():
    """Its steps leave too few registers for a late product."""
    check_attention(176)


@tm.kernel
def gated(q, k, v, out):
    for m in tm.parallel(tm.tiles(q.shape[0])):
        queries, total = q[m, :], tm.zeros((m, 128), tm.f32)
        for n in tm.pipeline(tm.tiles(k.shape[0])):
            keys, gates = k[n, :], tm.mma(queries, v[n, :].T)
            total = tm.mma((tm.tanh(tm.mma(queries, keys.T)) * gates).astype(k.dtype), keys, total)
        out[m, :] = total


def three_products():
    """The last one waits for no stage before it passes the turn."""
    q, k, v = (normal(rows, 128, dtype=tm.bf16, seed=rows) for rows in (300, 200, 201))
    found = run(planned(gated, (128, 64), 256, 2), q, k, v, output(q.shape))
    q, k, v = (each.astype(np.float64) for each in (q, k, v[:200]))
    np.testing.assert_allclose(found, np.tanh(q @ k.T) * (q @ v.T) @ k, atol=2)


def late_product():
    check_attention(64)


def check_attention(step):
    q, k, v = (normal(2, 264, 128, dtype=tm.bf16, seed=seed) for seed in range(3))
    found = run(planned(attention, (128, step), 256, 2), q, k, v, output(q.shape), 233)
    q, k, v = (each.astype(np.float64) for each in (q, k, v))
    weights = np.exp(q @ k.swapaxes(1, 2) / 128**0.5) * np.tri(264) * (np.arange(264) < 233)
    np.testing.assert_allclose(found, weights / weights.sum(2, keepdims=True) @ v, atol=1e-2)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    ("case", "wanted"),
    [
        (one_warpgroup, (TMA, WGMMA)),
        (clusters, (TMA, WGMMA, ROLES, MULTICAST, "mapa")),
        (unaligned, (WGMMA, "fence.proxy.async")),
        # Only the mbarriers of ping-pong wait for the four warps of one warpgroup.
        (ping_pong, (TMA, WGMMA, ROLES, NAMED_BARRIER, "mbarrier.init.shared::cta.b64 [$0], 4;")),
        (three_products, ("pmevent", "mbarrier.init.shared::cta.b64 [$0], 4;")),
        (late_product, (TMA, WGMMA, "wgmma.wait_group.sync.aligned 1;")),
    ],
    ids=lambda each: getattr(each, "__name__", ""),
)
def test_kernels_are_right_in_any_order_of_their_lanes(case, wanted, seed):
    with hopper(*wanted, seed=seed):
        case()


@pytest.mark.parametrize(
    ("plan", "layout", "dtype"),
    [
        (((128, 256, 64), 256, 4), "nn", tm.bf16),
        (((128, 192, 64), 256, 3, 2), "tn", tm.bf16),
        (((128, 192, 64), 256, 3, 2), "nt", tm.f16),
        (((64, 64, 128), 128, 2, 1, 2), "tt", tm.f16),
    ],
    ids=["wide", "cluster-tn", "cluster-nt", "split"],
)
def test_products_in_every_layout(plan, layout, dtype):
    with hopper(TMA, WGMMA):
        check_matmul(planned(matmul, *plan), 264, 392, 328, layout, dtype)


@pytest.mark.parametrize(
    ("name", "shapes", "options"),
    [
        ("matmul", [(2, 200, 136), (2, 136, 264)], {}),
        ("linear", [(259, 200), (328, 200), (328,)], {}),
        ("attention", [(1, 2, 300, 64), (1, 1, 333, 64), (1, 1, 333, 64)], {"causal": True}),
    ],
    ids=["matmul", "linear", "attention"],
)
def test_ops(name, shapes, options):
    with hopper(TMA, WGMMA):
        check(name, *(normal(*shape, dtype=tm.bf16, seed=seed) for seed, shape in enumerate(shapes)), **options)


def test_an_epilogue_follows_a_product_in_persistent_blocks():
    a, b, bias = normal(392, 72, dtype=tm.bf16), normal(72, 264, dtype=tm.bf16, seed=1), normal(264, dtype=tm.bf16)
    with hopper(TMA, WGMMA):
        found = run(matmul_bias_gelu, a, b, bias, output((392, 264), tm.bf16)).astype(np.float64)
    x = a.astype(np.float64) @ b.astype(np.float64) + bias.astype(np.float64)
    np.testing.assert_allclose(found, x / 2 * (1 + np.tanh(0.7978845608 * (x + 0.044715 * x**3))), rtol=1e-2, atol=1e-2)


def planting(*changes):
    """Patterns and their replacements, in turn. Each must match."""

    def edit(text):
        for pattern, replacement in zip(changes[::2], changes[1::2], strict=True):
            text, count = re.subn(pattern, replacement, text)
            assert count, f"the code no longer has {pattern}"
        return text

    return edit


WAIT = r"again: mbarrier\.try_wait(\S+) done, \[\$0\], \$1; @!done bra again;"
# A producer's wait is for a free stage, and it announces the stage's bytes next.
PRODUCER_WAIT, CONSUMER_WAIT = rf"{WAIT}(?=.*\n.*expect_tx)", rf"{WAIT}(?!.*\n.*expect_tx)"
OTHER_PARITY = r"xor.b32 other, $1, 1; again: mbarrier.try_wait\1 done, [$0], other; @!done bra again;"
RELEASE = r"mbarrier\.arrive\.shared::cta\.b64 _, \[\$0\];"
WGMMA_WAIT = r"wgmma\.wait_group\.sync\.aligned 0;"
CLUSTER_BARRIER = r"barrier\.cluster\.arrive; barrier\.cluster\.wait;"
LATER_WAIT = '  call void asm sideeffect "wgmma.wait_group.sync.aligned 0;", ""()\n'
MISTAKES = {
    "a consumer's parity": (one_warpgroup, (CONSUMER_WAIT, OTHER_PARITY), "deadlock"),
    "a producer's parity": (one_warpgroup, (PRODUCER_WAIT, OTHER_PARITY), "deadlock"),
    "a parity in a cluster": (clusters, (CONSUMER_WAIT, OTHER_PARITY), "deadlock"),
    "a parity that never flips": (
        one_warpgroup,
        (CONSUMER_WAIT, OTHER_PARITY.replace("xor", "and").replace("1;", "0;")),
        "deadlock",
    ),
    "no release": (one_warpgroup, (RELEASE, ""), "(?s)deadlock.*lacks 4 of its 4 arrivals"),
    "one arrival too few": (
        one_warpgroup,
        (r"(mbarrier\.init\S+ \[\$0\]), 4;", r"\1, 5;"),
        "(?s)deadlock.*lacks 1 of its 5",
    ),
    "too many bytes": (one_warpgroup, (r"(expect_tx.*), 16384;", r"\1, 16400;"), "(?s)deadlock.*and 16 bytes"),
    "no remote arrival": (
        clusters,
        (r"(mapa\S+ far, \$0), \$1; ", r"setp.eq.u32 own, $1, %cluster_ctarank; \1, $1; @own "),
        "deadlock",
    ),
    "no multicast": (clusters, (r"\.multicast::cluster(.*), 3;", r"\1;"), "deadlock"),
    "no turn passed": (ping_pong, (rf"{RELEASE}(?=(?:.*\n){{1,99}}.*m64n128k16)", ""), "deadlock"),
    "too many registers": (clusters, (r"(setmaxnreg\.inc\S+) 232", r"\1 240"), "(?s)deadlock.*for registers"),
    "a named barrier's count": (
        ping_pong,
        (rf"({NAMED_BARRIER}\(i32 1), i32 256", r"\1, i32 288"),
        "(?s)deadlock.*of barrier 1",
    ),
    "no wait for a full stage": (one_warpgroup, (CONSUMER_WAIT, ""), "race: a TMA load writes .* a wgmma .* reads"),
    "a wait after the wgmma": (
        one_warpgroup,
        (rf"(?s)(  call[^\n]*{WAIT}[^\n]*\n)(?![^\n]*expect_tx)(.*wgmma[^\n]*\n)", r"\3\1"),
        "race: .* TMA load writes",
    ),
    "no wait for a free stage": (one_warpgroup, (PRODUCER_WAIT, ""), "race"),
    "too few bytes": (one_warpgroup, (r"(expect_tx.*), 16384;", r"\1, 8192;"), "race: the TMA load counts towards"),
    "a release before the wgmma's wait": (
        one_warpgroup,
        (WGMMA_WAIT, "", rf"(?s)({RELEASE}.*?\n\d+:.*?\n(?:[^\n]* phi .*?\n)*)", rf"\1{LATER_WAIT}"),
        "race: a TMA load writes .* a wgmma .* reads",
    ),
    "a release by one warpgroup of two": (ping_pong, (r"(mbarrier\.init\S+ \[\$0\]), 8;", r"\1, 4;"), "race"),
    "an accumulator read early": (
        ping_pong,
        (WGMMA_WAIT, "wgmma.wait_group.sync.aligned 1;"),
        "race: reads an accumulator",
    ),
    "no wait for the first of two products": (
        late_product,
        (r"(wgmma\.wait_group\S+) 1;", r"\1 2;"),
        "race: reads an accumulator",
    ),
    "no commit": (ping_pong, (r"wgmma\.commit_group\S+;", ""), "race: reads an accumulator"),
    "no wgmma.fence": (one_warpgroup, (r"wgmma\.fence\S+;", ""), "race: no wgmma.fence"),
    "no proxy fence": (unaligned, (r"fence\.proxy\.async\S+;", ""), "race: .* no fence.proxy.async"),
    "no proxy fence for a tail": (ping_pong, (r"fence\.proxy\.async\S+;", ""), "race: .* no fence.proxy.async"),
    "no barrier for a tail": (ping_pong, (rf".*call void @{NAMED_BARRIER}.*", ""), "race"),
    "no barrier after mbarrier.init": (
        clusters,
        (rf"(?s){CLUSTER_BARRIER}(?=.*{CLUSTER_BARRIER})", ""),
        "race: .*mbarrier.init",
    ),
    "no barrier at a cluster's end": (
        clusters,
        (rf"(?s){CLUSTER_BARRIER}(?!.*{CLUSTER_BARRIER})", ""),
        "race: the block can end",
    ),
}


@pytest.mark.parametrize("mistake", MISTAKES)
def test_a_planted_mistake_is_reported_in_any_order_of_the_lanes(mistake):
    case, changes, message = MISTAKES[mistake]
    for seed in range(4):
        with hopper(edit=planting(*changes), seed=seed), pytest.raises(emulator.Fault, match=message):
            case()


@pytest.mark.parametrize(
    "change",
    [
        (r"(add\.s64 b, \$\d+), 2;", r"\1, 4;"),
        (r"(m64n64k16[^;]*), 0;", r"\1, 1;"),
        (r"(add\.s64 b, \$\d+, \d+;)", rf"\1 and.b64 b, b, {2**62 - 1};"),
    ],
    ids=["a descriptor's step", "a transpose", "no swizzle"],
)
def test_a_wrong_layout_gives_wrong_results(change):
    with hopper(edit=planting(*change)), pytest.raises(AssertionError, match="wrong elements"):
        one_warpgroup()
