"""examples/generate.py, the command line of `tilemlir.llm`."""

import io
import subprocess
import sys
from pathlib import Path

import pytest
from checkpoint_harness import edit, save

from tilemlir import llm
from tilemlir.examples import generate

SCRIPT = Path(__file__).parents[3] / "examples" / "generate.py"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return save(tmp_path_factory.mktemp("model"))


@pytest.fixture
def script(monkeypatch, capsys):
    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["generate.py", *map(str, arguments)])
        generate.main()
        return capsys.readouterr()

    return run


def test_it_streams_with_no_pytorch(folder):
    source = f"import runpy, sys; sys.modules['torch'] = None; runpy.run_path({str(SCRIPT)!r}, run_name='__main__')"
    command = [sys.executable, "-c", source, "w5 w6", "w7", "--model", folder, "--tokens", "6", "--reproducible"]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert [len(each.split()) for each in result.stdout.split("\n\n")] == [6, 6]
    assert result.stderr.count("SHA-256") == 2


def test_a_chat_has_a_system_prompt_and_a_turn_for_each_line(script, tmp_path, monkeypatch):
    (save(tmp_path) / "chat_template.jinja").write_text("{% for each in messages %}w1 {{ each.content }} {% endfor %}")
    monkeypatch.setattr(sys, "stdin", io.StringIO("\nw8 w9\n"))
    options = "--model", tmp_path, "--tokens", 5, "--temperature", 2, "--top-k", 12, "--seed", 4
    first, second = script("w5", "--chat", "--system", "w3", *options).out.splitlines()
    prompts = ["w1 w3 w1 w5", f"w1 w3 w1 w5 w1 {first} w1 w8 w9", "w5"]
    expected = [llm.load(tmp_path).generate(each, 5, temperature=2, top_k=12, seed=4).strip() for each in prompts]
    assert [first, second, script("w5", "--raw", *options).out.strip()] == expected


def test_a_refusal_is_one_line(script, tmp_path):
    (save(tmp_path) / "chat_template.jinja").write_text("{{ raise_exception('no users') }}")
    with pytest.raises(SystemExit, match=r"^error: .* no users \(--raw needs no template\)$"):
        script("w1", "--model", tmp_path)
    edit(tmp_path / "config.json", {"model_type": "gpt2"})
    with pytest.raises(SystemExit, match=r'^error: .* model_type is "gpt2"'):
        script("w1", "--model", tmp_path)


def test_compare_reports_both_speeds(script, folder):
    text = script("w1 w2", "--model", folder, "--tokens", "8", "--compare").out
    assert "transformers in bf16" in text and text.endswith("8 greedy tokens equal those of transformers in f32\n")
