"""Random programs give the interpreter's results, under random plans. test/harness/differential runs long campaigns.

`DIFFERENTIAL_PROGRAMS` is how many, and `DIFFERENTIAL_SHARDS` splits them into tests for xdist.
"""

import os
import re
from contextlib import closing
from dataclasses import replace

import numpy as np
import pytest
from differential import campaign
from differential.campaign import Campaign, Outcome, Runner
from differential.case import Case
from differential.generate import generate
from differential.memory import Allocation, Buffer, View, differences

import tilemlir as tm
from tilemlir.hardware.cpu import find_cpu

pytestmark = pytest.mark.behaviour

PROGRAMS = int(os.environ.get("DIFFERENTIAL_PROGRAMS", "60"))
SHARDS = int(os.environ.get("DIFFERENTIAL_SHARDS", "1"))
CPUS = ["cpu", "cpu:haswell"] if find_cpu("haswell").runs_here() else ["cpu"]


@pytest.fixture
def runner(tmp_path):
    with closing(Runner(tmp_path)) as runner:
        yield runner


@pytest.mark.parametrize("shard", range(SHARDS))
def test_random_programs(shard, chosen_target, tmp_path):
    seeds = range(PROGRAMS * shard // SHARDS, PROGRAMS * (shard + 1) // SHARDS)
    found = Campaign(CPUS if chosen_target == "cpu" else [chosen_target], tmp_path, shrinks=True)
    found.run(seeds)
    assert not found.failures, "\n\n".join(found.failures.values())
    assert found.counts["programs"] == len(seeds)
    assert found.counts["refused"] <= max(5, len(seeds) // 2)
    assert found.counts["with pins refused, run unpinned"] <= max(5, found.counts["with pins"] // 4)


@pytest.mark.cpu_only
def test_the_programs_use_the_whole_language():
    words = set(re.findall(r"\w+", "".join(generate(seed, "cpu", 8).script() for seed in range(800))))
    kinds = (getattr(getattr(tm, name), "__module__", "") for name in tm.__all__)
    names = {
        name
        for name, kind in zip(tm.__all__, kinds, strict=True)
        if kind.startswith(("tilemlir.language", "tilemlir.dtypes"))
    }
    assert names - words == {"DType", "Tile", "function", "print"}
    assert {"while", "break", "continue", "start", "hopper"} <= words


@pytest.mark.cpu_only
def test_a_campaign_goes_on_after_a_failure(monkeypatch, tmp_path):
    monkeypatch.setattr(campaign, "generate", lambda seed, *_: case_of(f"x[0] = 1 // {seed % 3}"))
    (found := Campaign(["cpu"], tmp_path, shrinks=False)).run(range(2, 8), jobs=2)
    assert (sorted(found.failures), found.counts["programs"]) == ([3, 6], 6)
    assert "1 // 0" in (tmp_path / "failure_6.py").read_text()


def case_of(*lines):
    buffers, arguments = {"b": Buffer("f32", 8, "small", 0)}, {"x": View("b", 0, (8,), (1,))}
    return Case(lines, buffers, arguments, "cpu", tm.Plan(unroll=2))


@pytest.mark.cpu_only
def test_a_wrong_result_is_found_and_shrunk_and_a_crash_is_survived(runner):
    # The interpreter's automatic size is 32, and a plan's for 1000 is not.
    lie = "for k in tm.serial(tm.tiles(1000)): x[0] = k.start"
    case = case_of("v = x[:]", "for i in tm.serial(3):", "    x[i + 1] = v[i]", lie, "x[7] = v[2]")
    outcome = runner.run(case)
    assert outcome.failure == "Mismatch"
    assert runner.shrink(case, outcome)[0] == replace(case, lines=(lie,), plan=tm.Plan())
    assert runner.run(case_of("import os", "os._exit(1)")).failure == "crash"
    assert runner.run(case_of("x[:] = x[::-1]")) == Outcome()


def test_only_nans_and_the_stated_error_excuse_other_bits():
    expected = np.array([0.0, np.nan, 1, 1, np.inf, 1], np.float32)
    found = np.array([-0.0, -np.nan, 1 + 2**-23, 1 + 2**-20, 3e38, np.nan], np.float32)
    assert differences(expected, found, 0).tolist() == [0, 2, 3, 4, 5]
    assert differences(expected, found, 4).tolist() == [3, 4, 5]


def test_a_write_beside_a_buffer_shows():
    allocation = Allocation(Buffer("i32", 4, "small", 0, "start"))
    assert allocation.guards_intact()
    np.lib.stride_tricks.as_strided(allocation.elements, (5,))[4] = 0
    assert not allocation.guards_intact()
