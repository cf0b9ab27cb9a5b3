"""`tile-bench llm`, on a small model."""

import json
import re

import pytest
from checkpoint_harness import SIZES, WORDS

from tilemlir.llm._decoder import Decoder
from tilemlir.runtime.settings import CURRENT
from tilemlir.tools import tile_bench
from tilemlir.tools.bench.cpu import device, environment
from tilemlir.tools.bench.llm import random_model, timing
from tilemlir.tools.bench.results import Roofline


@pytest.fixture(autouse=True)
def small(monkeypatch):
    monkeypatch.setattr(environment, "restart_if_needed", lambda *_: None)
    monkeypatch.setattr(device._Cpu, "roofline", lambda *_: Roofline(1, 1e9, 1e9, 0))
    monkeypatch.setattr(random_model, "PROMPT", 30)
    for key, value in (SIZES | {"vocab_size": WORDS, "num_hidden_layers": 2}).items():
        monkeypatch.setitem(random_model.CONFIG, key, value)
    monkeypatch.setattr(random_model, "SMALL_PROMPT", 30)
    monkeypatch.setattr(random_model, "SMALL_CONFIG", random_model.CONFIG)


def test_random_weights_are_timed_against_the_roofline(tmp_path):
    assert tile_bench.main(["llm", "--quick", "--json", str(tmp_path / "run.json")]) == 0
    writing, reading = json.loads((tmp_path / "run.json").read_text())["figures"]
    size = 2 * (WORDS * 64 + 2 * 64 * (128 + 64 + 3 * 96) + 5 * 64)
    assert writing["value"] == pytest.approx(100 * size / float(writing["detail"].split()[0]) / 1e6, rel=0.01)
    assert (reading["unit"], reading["value"] > 0) == ("ms", True)


def test_the_reproducible_mode_takes_turns_with_the_default(monkeypatch, capsys):
    monkeypatch.setattr(timing, "check_decoding", lambda *_: None)
    for name, seconds in (("reading", 2), ("writing", 4)):
        monkeypatch.setattr(timing, name, lambda *_, slow=seconds: slow if CURRENT.get().reproducible else 1)
    assert tile_bench.main(["llm", "--reproducible"]) == 0
    assert re.search(r"reading 30 +\| +0.50 .*\n.*writing 64 +\| +0.25 ", capsys.readouterr().out)


def test_wrong_tokens_are_not_timed(monkeypatch, capsys):
    monkeypatch.setattr(Decoder, "run", lambda _, texts, samplings, steps, goes_on: [[3] * steps] * len(texts))
    assert tile_bench.main(["llm", "--quick"]) == 1
    assert "the tokens of decoding are not those" in capsys.readouterr().out
