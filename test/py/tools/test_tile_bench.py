"""tile-bench's arithmetic, checks and command line. Nothing here depends on how long anything takes."""

import dataclasses
import itertools
import json
import os
import re
import shutil
import subprocess
import sys

import numpy as np
import pytest
import torch
from bench_harness import small_shape

import tilemlir as tm
from tilemlir.hardware.cpu import find_cpu, host_cpu
from tilemlir.tools import tile_bench
from tilemlir.tools.bench import BenchError, method, results, table
from tilemlir.tools.bench.cases import OPS
from tilemlir.tools.bench.cpu import environment, loops, roofline
from tilemlir.tools.bench.cpu.data import Data
from tilemlir.tools.bench.kernels import kernel_calls
from tilemlir.tools.bench.method import Contender, Entrant

BRIEF = method.Method(samples=6, warm_up_seconds=0.1, batch_seconds=0.03)


def row(op, ours, *peers):
    times = {f"peer{index}": results.Times(True, [seconds]) for index, seconds in enumerate(peers)}
    return results.Row("rows", op, [2, 3], "call", 2, 0, 3000, 1000, {"tilemlir": results.Times(False, ours), **times})


@pytest.fixture
def made_up():
    rows = [row("win", [9e-6, 1e-6, 0.5e-6], 8e-6, 20e-6), row("loss", [4e-3], 2e-3), row("broken", [1.0], 1.0, 2.0)]
    rows[2].times["peer0"].error = "it broke"
    figures = [results.Figure("a figure", 0.25, "s", "its detail")]
    return results.Results("", "", {"name": "a CPU"}, {}, {}, [results.Roofline(2, 4e9, 8e9, 1e9)], rows, figures)


def cells(text, first):
    lines = [[cell.strip() for cell in line.split("|")[1:-1]] for line in text.splitlines()]
    return next(line[1:] for line in lines if line[:1] == [first])


def test_the_table(made_up):
    text = table.render(made_up, plans=False)
    assert cells(text, "win 2x3")[-4:] == ["8.00", "4.00", "-", "75%"]
    assert cells(text, "rows, call, 2 threads") == ["2 of 3", "2.00", "0.50", "loss 2x3"]
    assert cells(text, "a figure") == ["0.25 s", "its detail"]
    assert "broken 2x3 (call): peer0: it broke" in text
    assert "NOISY" not in text
    assert "NOISY" in table.render(dataclasses.replace(made_up, outside_load=0.3), plans=False)


def test_saved_results_are_shown_and_drawn(made_up, tmp_path, capsys):
    made_up.save(tmp_path / "results.json")
    assert results.load(tmp_path / "results.json") == made_up
    for name in ("chart.png", "chart.svg"):
        assert tile_bench.main(["show", f"{tmp_path}/results.json", "--chart", f"{tmp_path}/{name}"]) == 0
        assert capsys.readouterr().out == table.render(made_up, plans=False) + "\n"
    assert (tmp_path / "chart.png").read_bytes().startswith(b"\x89PNG")
    assert all(text in (tmp_path / "chart.svg").read_text() for text in ("loss 2x3", "8.00", "failed", "mean 2.00"))


@pytest.mark.parametrize(
    ("content", "message"), [("{", "is not a file"), ("[]", "is not a file"), ('{"version": 2}', "has version 2")]
)
def test_other_files_are_refused(tmp_path, capsys, content, message):
    (tmp_path / "results.json").write_text(content)
    assert tile_bench.main(["show", f"{tmp_path}/results.json"]) == 2
    assert message in capsys.readouterr().err


def test_a_race_takes_every_order_and_lists_failures():
    visits = []

    def entrant(name, seconds):
        return Entrant(name, False, lambda: Contender(lambda count: (count * seconds, name)))

    entrants = [entrant("a", 2**-20), entrant("b", 2**-10), entrant("c", 2), Entrant("d", True, lambda: 1 / 0)]
    times = method.race(entrants, BRIEF, lambda: None, visits.append)
    assert {tuple(visits[start : start + 3]) for start in range(0, 18, 3)} == set(itertools.permutations("abc"))
    assert [times[name].samples for name in "abc"] == [[2**-20] * 6, [2**-10] * 6, [2] * 6]
    assert "ZeroDivisionError" in times["d"].error

    times = method.race(entrants[:2], BRIEF, lambda: None, lambda name: 1 / (name == "a"))
    assert (times["a"].median, times["b"].median) == (2**-20, None)


def test_the_checks_catch_wrong_contenders():
    case = OPS["swiglu"].build(17, 66)
    data = Data(case)
    gate, up = data.inputs("numpy")[0]
    assert gate.ctypes.data % 64 == up.ctypes.data % 64 == 0
    out = case.ours(gate, up, out=data.blank_outputs("numpy"))
    data.check(out)
    past_the_end = np.lib.stride_tricks.as_strided(out, (out.size + 1,), (4,))[-1:]
    for array, message in ((out[5], "away from f64"), (up[3], "an input was changed"), (past_the_end, "guard zone")):
        kept, array[0] = array[0], 0.125
        with pytest.raises(BenchError, match=message):
            data.check(out)
        array[0] = kept
    with pytest.raises(BenchError, match="nan away"):
        data.check(data.blank_outputs("numpy"))


@pytest.mark.parametrize("name", [name for name, op in OPS.items() if op.group != "reproducible"] + ["native_rope"])
def test_both_sides_of_a_case_compute_the_same(name):
    case = OPS[name].build(*small_shape(name))
    data = Data(case)
    with tm.target("interpret"):
        data.check(case.ours(*data.inputs("numpy")[-1], out=data.blank_outputs("numpy")))
    data.check(case.pytorch(*data.inputs("torch")[-1]))


def test_a_reproducible_case_races_the_same_op_by_default(monkeypatch, tmp_path):
    monkeypatch.setattr(environment, "restart_if_needed", lambda *_: None)
    monkeypatch.setattr(roofline, "measure", lambda _, threads: results.Roofline(threads, 1e9, 1e9, 0))
    assert tile_bench.main(f"native_matmul --shape 1x9x20 --quick --json {tmp_path}/run.json".split()) == 0
    # The mode fixes the size along k.
    times = results.load(tmp_path / "run.json").rows[0].times
    sizes = {name: re.search(r"tile_sizes=\((.*?)\)", each.plan)[1].count(",") + 1 for name, each in times.items()}
    assert sizes == {"tilemlir": 2, "default": 3}


def test_the_native_loop_calls_the_entry_that_many_times():
    @tm.kernel
    def increment(x):
        for i in tm.parallel(x.shape[0]):
            x[i] += 1

    x = torch.zeros(5)
    (call,) = kernel_calls(increment, x)
    loops.around_entry(call.launch(tm.Plan()))(42)
    assert x.tolist() == [42] * 5


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("nothing", "there is no 'nothing'; the names are rows,"),
        ("matmul --shape 3x4", "matmul takes m x n x k"),
        ("--chart chart.gif", "ends in .png or .svg"),
        ("--json absent/results.json", "a folder that exists"),
        ("--target cpu:z80", "there is no CPU named"),
        ("--dtype f16", "needs --target cuda"),
        ("--target cuda --threads 2", "neither --threads nor --arrays"),
    ],
)
def test_bad_requests_are_refused(arguments, message, monkeypatch, capsys):
    # It would restart or reconfigure the process that runs the tests.
    monkeypatch.setattr(os, "environ", {})
    monkeypatch.setattr(environment, "keep_freed_memory", lambda: None)
    assert tile_bench.main(arguments.split()) == 2
    assert message in capsys.readouterr().err


def measured(folder, arguments, **variables):
    words = ["-m", "tilemlir.tools.tile_bench", *arguments.split(), "--quick", "--json", folder / "results.json"]
    process = subprocess.run([sys.executable, *words], env=os.environ | variables, capture_output=True, text=True)
    assert process.returncode == 0, process.stdout + process.stderr
    return process, json.loads((folder / "results.json").read_text())


@pytest.mark.skipif(not shutil.which(os.environ.get("CXX", "g++")), reason="Inductor needs a C++ compiler")
def test_a_run_beside_inductor(tmp_path):
    arguments = "rmsnorm launch start --shape 17x66 --threads 1 --unfused"
    process, document = measured(tmp_path, arguments, OPENBLAS_CORETYPE="Nehalem")
    assert "ignoring OPENBLAS_CORETYPE" in process.stderr
    assert "Nehalem" not in process.stdout
    call, native = document["rows"]
    assert list(call["times"]) == ["tilemlir", "unfused", "eager", "Inductor"]
    assert list(native["times"]) == ["tilemlir", "unfused", "Inductor"]
    assert all(len(times["samples"]) == 3 for each in (call, native) for times in each["times"].values())
    assert "fusion=()" in call["times"]["unfused"]["plan"]
    assert (call["read_bytes"], call["written_bytes"]) == (18 * 66 * 4, 17 * 66 * 4)
    assert [figure["value"] > 0 for figure in document["figures"]] == [True] * 3


@pytest.mark.skipif(not find_cpu("haswell").runs_here() or host_cpu().vector_bytes < 64, reason="needs AVX-512")
def test_avx2_holds_the_peers_to_avx2(tmp_path):
    _, document = measured(tmp_path, "matmul --shape 17x19x66 --target cpu:haswell --threads 1,2 --arrays numpy")
    assert document["versions"]["ATen"] == "AVX2"
    assert "Haswell" in document["versions"].get("OpenBLAS", "Haswell")
    assert [each["threads"] for each in document["rows"]] == [1, 2]
    assert all("local_lanes=16" not in each["times"]["tilemlir"]["plan"] for each in document["rows"])


def test_a_token_outside_the_nucleus_fails_the_check():
    data = Data(OPS["top_k_top_p"].build(3, 130))
    (logits,) = data.inputs("torch")[0]
    data.check(logits.argmax(1))
    for wrong in (logits.argsort(1)[:, -50], data.blank_outputs("torch")):
        with pytest.raises(BenchError, match="can be drawn"):
            data.check(wrong)
