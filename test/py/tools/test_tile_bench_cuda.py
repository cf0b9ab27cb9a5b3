"""tile-bench's GPU side, with CPU tensors in the GPU's place. Nothing here depends on how long anything takes."""

import contextlib
import functools
import json
import os
import random
import signal
import subprocess
import sys
import threading
import types

import pytest
import torch
from bench_harness import small_shape

import tilemlir as tm
from tilemlir import ops
from tilemlir.tools import tile_bench
from tilemlir.tools.bench import BenchError, plans
from tilemlir.tools.bench.cases import OPS
from tilemlir.tools.bench.cuda import device, environment, figures, timing
from tilemlir.tools.bench.cuda.data import Data
from tilemlir.tools.bench.cuda.stopwatch import GpuStopwatch
from tilemlir.tools.bench.workers import Worker, in_parallel

SMALL = {2: (17, 66), 3: (17, 19, 66), 4: (2, 70, 32, 16), 6: (2, 4, 2, 17, 37, 66)}
HARDWARE = {"name": "a stand-in", "architecture": "sm_90", "memory_bytes": 8 << 30}

pytestmark = pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")


def made_up_hardware():
    return HARDWARE


@pytest.fixture
def stand_in(monkeypatch):
    """Forked workers inherit these."""
    if torch.cuda.is_initialized():
        pytest.skip("CUDA does not survive a fork, and this process has used it")
    monkeypatch.setattr(environment, "device", lambda: torch.device("cpu"))
    monkeypatch.setattr(environment, "synchronize", lambda: None)
    monkeypatch.setattr(environment, "release_memory", lambda: None)
    monkeypatch.setattr(environment, "hardware", made_up_hardware)
    monkeypatch.setattr(timing, "replaying", timing.calling)
    monkeypatch.setattr(device, "_COPY_BYTES", 4096)
    monkeypatch.setattr(device, "_PRODUCT_SIDE", 16)


def die():
    os.kill(os.getpid(), signal.SIGKILL)


def hang():
    threading.Event().wait()


def test_a_task_that_raises_crashes_or_hangs_costs_only_itself():
    tasks = [functools.partial(divmod, 1, 0), die, hang, *(functools.partial(abs, -n) for n in range(5))]
    outcomes = in_parallel(tasks, [Worker(), Worker()], 3)
    assert outcomes[3:] == [0, 1, 2, 3, 4]
    for outcome, message in zip(outcomes, ["ZeroDivisionError", "status -9", "stopped after 3 s"], strict=False):
        assert isinstance(outcome, BenchError) and message in str(outcome)


@pytest.mark.parametrize("is_sound", [True, False])
def test_only_a_sound_worker_is_kept(is_sound):
    with Worker(is_sound=lambda: is_sound) as worker:
        assert (worker.run(os.getpid, 60) == worker.run(os.getpid, 60)) == is_sound


@pytest.mark.parametrize("dtype", ["bf16", "f16"])
@pytest.mark.parametrize("name", OPS)
def test_both_sides_of_a_case_compute_the_same(stand_in, name, dtype):
    data = Data(name, small_shape(name), dtype)
    with tm.target("interpret"):
        data.check(data.case.ours(*data.inputs[-1], out=data.blank_outputs()))
    data.check(data.case.pytorch(*data.inputs[-1]))


def test_the_checks_catch_wrong_contenders(stand_in):
    data = Data("swiglu", (17, 66), "bf16")
    out = data.blank_outputs().copy_(data.case.pytorch(*data.inputs[0]))
    data.check(out)
    before, after = (out.as_strided((1,), (1,), out.storage_offset() + at) for at in (-17, out.numel() + 16))
    wrongs = [(out[5], "from row 5"), (data.inputs[0][1][3], "input was changed"), (before, "guard"), (after, "guard")]
    for array, message in wrongs:
        kept, array[0] = array[0].clone(), 7
        with pytest.raises(BenchError, match=message):
            data.check(out)
        array[0] = kept
    with pytest.raises(BenchError, match="17 of 17 rows"):
        data.check(data.blank_outputs())


def test_the_check_tells_capped_attention_from_plain(stand_in):
    capped, plain = (Data(name, SMALL[4], "bf16") for name in ("softcap_attention", "sliding_window_attention"))
    with pytest.raises(BenchError, match="away from f64"):
        capped.check(plain.case.pytorch(*capped.inputs[0]))


@pytest.mark.parametrize("seconds", [3e-6, 4e-4, 0.5])
def test_a_replay_gives_the_time_of_that_many_calls(monkeypatch, seconds):
    gpu = types.SimpleNamespace(clock=0.0, graph=None)

    class Graph(list):
        def capture_begin(self):
            gpu.graph = self

        def capture_end(self):
            gpu.graph = None

        def replay(self):
            for launch in self:
                launch()
                gpu.clock += seconds

    class Event(types.SimpleNamespace):
        def record(self):
            self.time = gpu.clock

        def synchronize(self):
            pass

        def elapsed_time(self, end):
            return (end.time - self.time) * 1e3

    def function(x, is_captured=True):
        out = x.clone()
        if gpu.graph is not None and is_captured:
            gpu.graph.append(lambda: out.copy_(x))
        elif gpu.graph is not None:
            gpu.graph.append(lambda: None)
        return out

    for name, fake in {"CUDAGraph": Graph, "Event": Event, "stream": contextlib.nullcontext}.items():
        monkeypatch.setattr(torch.cuda, name, fake)
    monkeypatch.setattr(timing, "_stream", lambda: None)
    monkeypatch.setattr(environment, "synchronize", lambda: None)
    spent, result = timing.replaying(function, [(torch.ones(3),)] * 3).repeat(250)
    assert spent == pytest.approx(250 * seconds) and result.tolist() == [1, 1, 1]
    assert timing.replaying(function, [(torch.ones(3), False)]).repeat(1)[1].isnan().all()


def test_a_run_goes_on_after_a_crash(stand_in, monkeypatch, tmp_path, capsys):
    monkeypatch.setattr(ops, "rmsnorm", lambda *arguments, out=None: die())
    shapes = "--shape 17x66 --shape 17x19x66 --shape 1x4x2x20x20x32"
    words = f"rmsnorm swiglu matmul_nt attention {shapes} --target cuda --quick --no-inductor --unfused --timing native"
    assert tile_bench.main([*words.split(), "--json", f"{tmp_path}/run.json"]) == 1
    assert "### rows, native entry\n" in capsys.readouterr().out
    crashed, *rest = json.loads((tmp_path / "run.json").read_text())["rows"]
    assert "status -9" in crashed["times"]["tilemlir"]["error"] and len(crashed["times"]["eager"]["samples"]) == 3
    assert [list(row["times"])[2:] for row in rest] == [["eager"], ["cuBLAS"], ["flash"]]
    assert all(len(times["samples"]) == 3 for row in rest for times in row["times"].values())
    assert (rest[0]["read_bytes"], rest[0]["written_bytes"]) == (2 * 17 * 66 * 2, 17 * 66 * 2)


def test_the_figures(stand_in, monkeypatch, tmp_path):
    monkeypatch.setattr(figures, "_ROW_CASES", {"swiglu": (17, 66)})
    monkeypatch.setattr(figures, "_PRODUCT_CASES", {})
    monkeypatch.setattr(figures.quantised, "LAYERS", [(64, 256)])
    monkeypatch.setattr(figures.quantised, "ROWS", [16])
    monkeypatch.setitem(sys.modules, "triton", None)
    words = ["figures", "--target", "cuda", "--quick", "--no-inductor", "--json", f"{tmp_path}/run.json"]
    assert tile_bench.main(words) == 1
    found = json.loads((tmp_path / "run.json").read_text())["figures"]
    assert [each["name"] for each in found if not each["value"]] == ["host cost of a launch: Triton's"]
    assert found[-2]["name"] == "first call, empty caches: tilemlir's swiglu"
    assert found[-1]["name"] == "int4 on 16x64x256, over the speed of cuBLAS"


def test_a_plan_that_fails_is_listed_and_the_rest_are_timed(stand_in):
    pair, wanted = ("rmsnorm", (17, 66)), [tm.Plan(), tm.Plan(unroll=99), tm.Plan(unroll=2)]
    with contextlib.closing(GpuStopwatch(run_seconds=60)) as stopwatch:
        stopwatch.compile([(pair, plan) for plan in wanted])
        automatic, refused, pinned = stopwatch.time(pair, wanted, 2)
        assert list(map(type, stopwatch.peers(pair, 1).values())) == [float]
    assert automatic.plan.local_lanes and pinned.plan.unroll == 2 and 0 < pinned.seconds < refused.seconds
    assert "PlanError" in refused.error


def test_a_drawn_block_suits_its_lanes():
    draw = random.Random(0)
    drawn = {tuple(next(plans._gpu_draws(tm.Plan(), draw)).values()) for _ in range(200)}
    assert drawn == {(32, 128), (32, 256), *((lanes, lanes) for lanes in (64, 128, 256, 512, 1024))}


@pytest.mark.parametrize("command", ["run", "regret", "calibrate"])
def test_a_missing_gpu_is_named(command):
    words = [sys.executable, "-m", "tilemlir.tools.tile_bench", command, "--target", "cuda"]
    process = subprocess.run(words, env=os.environ | {"CUDA_VISIBLE_DEVICES": ""}, capture_output=True, text=True)
    assert process.returncode == 2 and "finds no CUDA device" in process.stderr
