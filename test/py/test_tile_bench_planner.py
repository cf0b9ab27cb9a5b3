"""`tile-bench calibrate` and `regret`. Nothing here depends on how long anything takes."""

import json
import re

import numpy as np
import pytest

import tilemlir as tm
from tilemlir import compiler
from tilemlir.machine import host_cpu
from tilemlir.pipelines.cpu.policy import WEIGHTS
from tilemlir.tools import tile_bench
from tilemlir.tools.bench import calibrate, regret
from tilemlir.tools.bench.cases import OPS
from tilemlir.tools.bench.cpu import environment
from tilemlir.tools.bench.plans import Subject

TINY = [("swiglu", (8, 200))]


@pytest.fixture(autouse=True)
def file(tmp_path, monkeypatch):
    monkeypatch.setenv("TILEMLIR_CALIBRATION_FILE", str(tmp_path / "calibration.json"))
    # It would reconfigure the process that runs the tests.
    monkeypatch.setattr(environment, "keep_freed_memory", lambda: None)
    return tmp_path / "calibration.json"


def test_the_fit_recovers_known_weights():
    prior, truth = {"a": 1.0, "b": 1.0, "c": 10.0, "unseen": 7.0}, [0.3, 4.0, 10.0]
    rng, cases = np.random.default_rng(0), []
    for _ in range(12):
        counts = np.exp(rng.normal(0, 0.7, (40, 5))) / [*truth, 1, 1] * [1, 1, 1, 0, 1]
        speed, noise = 1e-9 * rng.uniform(0.8, 1.25), np.exp(rng.normal(0, 0.01, 40))
        cases.append((counts, counts @ [*truth, 0, 1] * speed * noise))
    fitted = calibrate.fit(cases, prior)
    assert list(fitted.values()) == pytest.approx([*truth, 7.0], rel=0.1)
    assert 1 <= calibrate.regret(cases, fitted) < 1.02 < calibrate.regret(cases, prior)


def test_the_counts_that_are_fitted_give_the_planners_score():
    subject = Subject.of(*TINY[0])
    score = compiler.explain(subject.request(tm.Plan())).candidates[0].score
    counts = np.array([calibrate.counts(subject, tm.Plan())])
    assert calibrate.scores(counts, WEIGHTS) == pytest.approx([score], rel=0.01)


def test_regret_is_measured_on_cases_that_calibration_never_saw():
    assert len(set(regret.HELD_OUT)) >= 20 and not set(regret.HELD_OUT) & set(calibrate.TRAINING)
    assert all(len(shape) == len(OPS[op].axes) for op, shape in [*regret.HELD_OUT, *calibrate.TRAINING])


def test_calibrate_saves_every_weight(file, monkeypatch, capsys):
    monkeypatch.setattr(calibrate, "TRAINING", TINY)
    assert tile_bench.main(["calibrate", "--candidates", "2", "--dry-run"]) == 0
    assert set(WEIGHTS) <= set(capsys.readouterr().out.split()) and not file.exists()
    assert tile_bench.main(["calibrate", "--candidates", "2"]) == 0
    assert f"saved to {file}" in capsys.readouterr().out
    weights = json.loads(file.read_text())["cpus"][host_cpu().name]
    assert weights.keys() == WEIGHTS.keys() and all(0 <= weight < np.inf for weight in weights.values())


def test_regret_is_the_automatic_plans_time_over_the_best(monkeypatch, capsys):
    real = Subject.time

    def made_up(subject, plans, rounds):
        assert len(set(plans)) == len(real(subject, plans, 1)) == 4
        return [3e-6 if plan == tm.Plan() else 2e-6 for plan in plans]

    monkeypatch.setattr(regret, "HELD_OUT", TINY)
    monkeypatch.setattr(Subject, "time", made_up)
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
    monkeypatch.delattr(Subject, "of")
    assert tile_bench.main(["calibrate"]) == 2
    assert "has version 2" in capsys.readouterr().err
