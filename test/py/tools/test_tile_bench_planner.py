"""`tile-bench calibrate` and `regret`. Nothing here depends on how long anything takes."""

import dataclasses
import json
import re

import numpy as np
import pytest

import tilemlir as tm
from tilemlir import pipelines
from tilemlir.hardware.cpu import host_cpu
from tilemlir.pipelines.cpu.policy import WEIGHTS, CpuPolicy
from tilemlir.tools import tile_bench
from tilemlir.tools.bench import calibrate, fitting, regret
from tilemlir.tools.bench.cases import OPS
from tilemlir.tools.bench.cpu import environment
from tilemlir.tools.bench.cpu.stopwatch import CpuStopwatch
from tilemlir.tools.bench.plans import Subject, Timed
from tilemlir.tools.bench.shapes import CPU_SHAPES, GPU_SHAPES, standard

TINY = [("swiglu", (8, 200))]


@pytest.fixture(autouse=True)
def file(tmp_path, monkeypatch):
    monkeypatch.setenv("TILEMLIR_CALIBRATION_FILE", str(tmp_path / "calibration.json"))
    # It would reconfigure the process that runs the tests.
    monkeypatch.setattr(environment, "keep_freed_memory", lambda: None)
    return tmp_path / "calibration.json"


def test_the_fit_recovers_the_weights_of_a_policy_that_is_not_linear():
    def policies(weights):
        return lambda work, hardware: max(weights["a"] * work[0], weights["b"] * work[1]) + weights["c"] * work[2]

    prior, truth = {"a": 1.0, "b": 1.0, "c": 10.0, "unseen": 7.0}, {"a": 0.3, "b": 4.0, "c": 10.0, "unseen": 7.0}
    rng, cases = np.random.default_rng(0), []
    for _ in range(12):
        counts = np.exp(rng.normal(0, 0.7, (40, 4))) / [0.3, 4, 10, 1]
        plans = [fitting.Costed([(1, work)], fixed, None) for *work, fixed in counts]
        speed, noise = 1e-9 * rng.uniform(0.8, 1.25), np.exp(rng.normal(0, 0.01, 40))
        cases.append((plans, fitting.scores(plans, policies(truth)) * speed * noise))
    assert fitting._closest(cases, policies, prior) == pytest.approx(truth, rel=0.1)
    # The last step gives up some closeness for a safer ranking.
    fitted = fitting.fit(cases, policies, prior)
    assert fitted == pytest.approx(truth, rel=0.2)
    assert 1 <= fitting.regret(cases, policies(fitted)) < 1.02 < fitting.regret(cases, policies(prior))


@pytest.mark.parametrize("pair", [*TINY, ("matmul", (256, 256, 256))])
def test_a_costed_plan_gets_the_planners_score_under_other_weights(pair):
    subject = Subject(pair, "cpu", "f32")
    plan, weights = (
        pipelines.explain(subject.module, subject.target).plan,
        WEIGHTS | {"arithmetic": 5.0, "multiply_adds": 3.0},
    )
    costed, other = (
        fitting.costed(subject.module, subject.target, plan),
        dataclasses.replace(subject.target, policy=CpuPolicy(weights)),
    )
    score = pipelines.explain(subject.module, other, plan).candidates[0].score
    assert costed.score(CpuPolicy(weights)) == pytest.approx(score, rel=0.02)
    assert score > 1.5 * costed.score(CpuPolicy())


@pytest.mark.parametrize(
    ("held_out", "training", "shapes"),
    [(regret.HELD_OUT, calibrate.TRAINING, CPU_SHAPES), (regret.GPU_HELD_OUT, calibrate.GPU_TRAINING, GPU_SHAPES)],
)
def test_regret_and_the_benchmark_have_cases_that_calibration_never_saw(held_out, training, shapes):
    benchmark = {(op.name, shape) for op in OPS.values() for shape in standard(shapes, op.name, op.group)}
    assert len(set(held_out)) >= 20 and not {*held_out, *benchmark} & set(training)
    assert not {(OPS[op].build, shape) for op, shape in benchmark} & {(OPS[op].build, shape) for op, shape in training}
    assert all(len(shape) == len(OPS[op].axes) for op, shape in [*held_out, *training])


def test_a_refit_times_nothing_and_gives_the_same_weights(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(calibrate, "TRAINING", TINY)
    assert tile_bench.main(["calibrate", "--candidates", "3", "--dry-run", "--json", f"{tmp_path}/plans.json"]) == 0
    text = capsys.readouterr().out
    monkeypatch.delattr(CpuStopwatch, "time")
    assert tile_bench.main(["calibrate", "--refit", f"{tmp_path}/plans.json", "--dry-run"]) == 0
    assert capsys.readouterr().out == text and "among 4 of 4 plans" in text


@pytest.mark.parametrize(
    ("content", "message"),
    [("{", "is not a file"), ('{"version": 1}', "is not a file"), ('{"version": 2}', "version 2")],
)
def test_a_refit_refuses_other_files(tmp_path, capsys, content, message):
    (tmp_path / "plans.json").write_text(content)
    assert tile_bench.main(["calibrate", "--refit", f"{tmp_path}/plans.json"]) == 2
    assert message in capsys.readouterr().err


def test_calibrate_saves_every_weight(file, monkeypatch, capsys):
    monkeypatch.setattr(calibrate, "TRAINING", TINY)
    assert tile_bench.main(["calibrate", "--candidates", "2", "--dry-run"]) == 0
    assert set(WEIGHTS) <= set(capsys.readouterr().out.split()) and not file.exists()
    assert tile_bench.main(["calibrate", "--candidates", "2"]) == 0
    assert f"saved to {file}" in capsys.readouterr().out
    weights = json.loads(file.read_text())["cpus"][host_cpu().name]
    assert weights.keys() == WEIGHTS.keys() and all(0 <= weight < np.inf for weight in weights.values())


def test_regret_is_the_automatic_plans_time_over_the_best(monkeypatch, capsys):
    real = CpuStopwatch.time

    def made_up(stopwatch, pair, plans, rounds):
        assert len(set(plans)) == len(real(stopwatch, pair, plans, 1)) == 4
        return [Timed(plan, 3e-6 if plan == tm.Plan() else 2e-6) for plan in plans]

    monkeypatch.setattr(regret, "HELD_OUT", TINY)
    monkeypatch.setattr(CpuStopwatch, "time", made_up)
    assert tile_bench.main(["regret", "--candidates", "3"]) == 0
    text = capsys.readouterr().out
    assert re.search(r"swiglu 8x200 +3 ", text) and re.search(r"geometric mean 1\.50+, worst 1\.50", text)


@pytest.mark.parametrize("command", ["calibrate", "regret"])
@pytest.mark.parametrize("option", ["--op=nothing", "--candidates=0"])
def test_bad_requests_are_refused(command, option, capsys):
    assert tile_bench.main([command, option]) == 2
    assert "this needs at least" in capsys.readouterr().err


def test_calibrate_refuses_a_newer_file_before_it_times_anything(file, monkeypatch, capsys):
    file.write_text('{"version": 2}')
    monkeypatch.delattr(CpuStopwatch, "time")
    assert tile_bench.main(["calibrate"]) == 2
    assert "has version 2" in capsys.readouterr().err
