"""`tile-bench llm`, on a small model."""

import json

import pytest
from checkpoint_harness import SIZES, WORDS

from tilemlir.llm._decoder import Decoder
from tilemlir.tools import tile_bench
from tilemlir.tools.bench.cpu import device, environment
from tilemlir.tools.bench.llm import random_model
from tilemlir.tools.bench.results import Roofline


@pytest.fixture(autouse=True)
def small(monkeypatch):
    monkeypatch.setattr(environment, "restart_if_needed", lambda *_: None)
    monkeypatch.setattr(device._Cpu, "roofline", lambda *_: Roofline(1, 1e9, 1e9, 0))
    monkeypatch.setattr(random_model, "PROMPT", 30)
    for key, value in (SIZES | {"vocab_size": WORDS, "num_hidden_layers": 2}).items():
        monkeypatch.setitem(random_model.CONFIG, key, value)


def test_random_weights_are_timed_against_the_roofline(tmp_path):
    assert tile_bench.main(["llm", "--quick", "--json", str(tmp_path / "run.json")]) == 0
    writing, reading = json.loads((tmp_path / "run.json").read_text())["figures"]
    size = 2 * (WORDS * 64 + 2 * 64 * (128 + 64 + 3 * 96) + 5 * 64)
    assert writing["value"] == pytest.approx(100 * size / float(writing["detail"].split()[0]) / 1e6, rel=0.01)
    assert (reading["unit"], reading["value"] > 0) == ("ms", True)


def test_wrong_tokens_are_not_timed(monkeypatch, capsys):
    monkeypatch.setattr(Decoder, "run", lambda _, texts, steps: [[3] * steps] * len(texts))
    assert tile_bench.main(["llm", "--quick"]) == 1
    assert "the tokens of decoding are not those" in capsys.readouterr().out
