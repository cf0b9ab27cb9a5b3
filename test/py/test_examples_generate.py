"""examples/generate.py against transformers, on small random models and on a real one."""

import json
import subprocess
import sys
from pathlib import Path

import huggingface_hub
import numpy as np
import pytest
import tokenizers
import torch
import transformers

import tilemlir as tm
from tilemlir.examples import checkpoint, generate
from tilemlir.examples.llama import Batch, Model, on_host

SCRIPT = Path(__file__).parents[2] / "examples" / "generate.py"
WORDS = 101
SIZES = {"hidden_size": 48, "intermediate_size": 70, "num_attention_heads": 6, "num_key_value_heads": 2}
LLAMA3 = {"factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0, "original_max_position_embeddings": 64}
FAMILIES = {
    "llama": {"rope_parameters": {"rope_type": "llama3", "rope_theta": 1000.0, **LLAMA3}},
    "qwen2": {"tie_word_embeddings": True},
}
PROMPTS = [np.random.default_rng(length).integers(0, WORDS, length).tolist() for length in (70, 3, 130)]


def save(folder, family="llama"):
    config = transformers.AutoConfig.for_model(
        family, vocab_size=WORDS, num_hidden_layers=2, eos_token_id=None, **SIZES, **FAMILIES[family]
    )
    torch.manual_seed(0)
    model = transformers.AutoModelForCausalLM.from_config(config)
    for each in model.parameters():
        each.data.normal_(0, 0.3)
    model.bfloat16().save_pretrained(folder)
    tokenizer = tokenizers.Tokenizer(tokenizers.models.WordLevel({f"w{n}": n for n in range(WORDS)}, "w0"))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
    tokenizer.save(str(folder / "tokenizer.json"))
    return folder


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


@pytest.mark.parametrize("family", FAMILIES)
def test_a_ragged_batch_has_the_logits_of_transformers_at_each_step(family, tmp_path, chosen_target):
    peer = transformers.AutoModelForCausalLM.from_pretrained(save(tmp_path, family), dtype=torch.float64)
    batch, texts = Batch(Model(tmp_path, chosen_target.removesuffix("-emulated")), PROMPTS, 3), PROMPTS
    for _ in range(3):
        expected = np.array([peer(torch.tensor([each])).logits[0, -1].detach().numpy() for each in texts])
        np.testing.assert_allclose(on_host(batch.logits), expected, atol=2e-5)
        tokens = batch.choose()
        assert tokens == expected.argmax(1).tolist()
        texts = [[*each, token] for each, token in zip(texts, tokens, strict=True)]
        batch.extend()


def test_reproducible_logits_have_the_same_bits_alone_and_in_a_batch(folder, chosen_target):
    def logits(prompts):
        batch = Batch(model, prompts, 3)
        return np.stack([on_host(batch.logits).copy() for _ in generate.steps(batch, 3)], 1)

    with tm.reproducible():
        model = Model(folder, chosen_target.removesuffix("-emulated"))
        assert logits(PROMPTS).tobytes() == np.concatenate([logits([each]) for each in PROMPTS]).tobytes()


@pytest.mark.cpu_only
def test_samples_follow_the_softmax(folder):
    batch = Batch(Model(folder), PROMPTS[1:2], 1)
    weights = np.exp(batch.logits[0].astype(np.float64) / 0.5)
    counts = np.bincount([batch.choose(0.5, seed)[0] for seed in range(2000)], minlength=WORDS)
    assert np.abs(counts / 2000 - weights / weights.sum()).max() < 0.03 < counts.max() / 2000


@pytest.mark.cpu_only
def test_it_streams_with_no_pytorch(folder):
    source = f"import runpy, sys; sys.modules['torch'] = None; runpy.run_path({str(SCRIPT)!r}, run_name='__main__')"
    command = [sys.executable, "-c", source, "w5 w6", "w7", "--model", folder, "--tokens", "6", "--reproducible"]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert [len(each.split()) for each in result.stdout.split("\n\n")] == [6, 6]
    assert result.stderr.count("SHA-256") == 2


@pytest.mark.cpu_only
def test_an_end_token_ends_the_answer(script, tmp_path):
    words = script("w5 w6", "--model", save(tmp_path), "--tokens", "6").out.split()
    (tmp_path / "generation_config.json").write_text(json.dumps({"eos_token_id": [int(words[-1][1:])]}))
    assert script("w5 w6", "--model", tmp_path).out.split() == words[: words.index(words[-1])]


@pytest.mark.cpu_only
@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"model_type": "gpt2"}, "model_type is 'gpt2'"),
        ({"rope_parameters": {"rope_type": "yarn"}}, "rope_type is 'yarn'"),
        ({"hidden_size": None}, "does not describe a Llama"),
        ({"intermediate_size": 64}, r"gate_proj.weight has the shape \(70, 48\)"),
        ({"num_hidden_layers": 3}, "has no tensor model.layers.2"),
        ({"sliding_window": 100}, "more than the model's 100"),
    ],
)
def test_a_model_that_it_cannot_run_is_refused(change, message, script, tmp_path):
    config = save(tmp_path) / "config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | change))
    with pytest.raises(SystemExit, match=message):
        script("w1", "--model", tmp_path)


@pytest.mark.cpu_only
def test_64_greedy_tokens_of_the_real_model_equal_those_of_transformers():
    try:
        huggingface_hub.hf_hub_download(checkpoint.MODEL, "config.json")
    except Exception as error:
        pytest.skip(f"{checkpoint.MODEL} cannot be downloaded here: {error}")
    folder = checkpoint.find(checkpoint.MODEL)
    prompt = generate.encode(folder, checkpoint.read_tokenizer(folder), generate.PROMPT, raw=False)
    chat = [{"role": "user", "content": generate.PROMPT}]
    theirs = transformers.AutoTokenizer.from_pretrained(folder).apply_chat_template(chat, add_generation_prompt=True)
    assert prompt == theirs["input_ids"]
    tokens = [token for (token,) in generate.steps(Batch(Model(folder), [prompt], 64), 64)]
    # One pass over the whole text gives what each step of greedy decoding would.
    peer = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    assert tokens == peer(torch.tensor([prompt + tokens[:-1]])).logits[0, -64:].argmax(1).tolist()


@pytest.mark.cpu_only
def test_compare_reports_both_speeds(script, folder):
    text = script("w1 w2", "--model", folder, "--tokens", "8", "--compare").out
    assert "transformers in bf16" in text and text.endswith("8 greedy tokens equal those of transformers in f32\n")
