"""The scripts in examples/, run as a user runs them."""

import json
import re
import runpy
import sys
from pathlib import Path

import huggingface_hub
import pytest
import safetensors.torch
import tokenizers
import torch

from tilemlir.examples import mlp_block

pytestmark = pytest.mark.behaviour

EXAMPLES = Path(__file__).parents[3] / "examples"
KERNELS = [
    "add_rmsnorm",
    "column_sum",
    "cross_entropy",
    "int8_matmul",
    "matmul_bias_gelu",
    "sliding_window_attention",
    "softcap_attention",
    "transpose",
    "conv2d",
    "group_norm",
    "window_attention",
    "resize",
    "norm_rope",
    "causal_conv1d",
    "state_update",
    "moe_router",
    "linear_cross_entropy",
    "lora_linear",
    "grouped_matmul",
    "varlen_attention",
    "paged_attention",
    "int4_matmul",
    "geglu_linear",
]
WIDTH, HIDDEN = 40, 104


@pytest.fixture
def script(monkeypatch, capsys):
    def run(name, *arguments):
        monkeypatch.setattr(sys, "argv", [name, *map(str, arguments)])
        runpy.run_path(str(EXAMPLES / f"{name}.py"), run_name="__main__")
        return capsys.readouterr().out

    threads = torch.get_num_threads()
    yield run
    torch.set_num_threads(threads)


def tiny_tensors(vocabulary):
    generator = torch.Generator().manual_seed(0)
    shapes = [(vocabulary, WIDTH), (WIDTH,), (HIDDEN, WIDTH), (HIDDEN, WIDTH), (WIDTH, HIDDEN)]
    names = ["model.embed_tokens.weight", *mlp_block.WEIGHT_NAMES]
    return {name: torch.randn(shape, generator=generator).bfloat16() for name, shape in zip(names, shapes, strict=True)}


@pytest.fixture
def checkpoint(tmp_path):
    words = {word: index for index, word in enumerate(dict.fromkeys(mlp_block.TEXT.split()))}
    tokenizer = tokenizers.Tokenizer(tokenizers.models.WordLevel(words))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
    tokenizer.save(str(tmp_path / "tokenizer.json"))
    (tmp_path / "config.json").write_text(json.dumps({"rms_norm_eps": 1e-3}))
    safetensors.torch.save_file(tiny_tensors(len(words)), tmp_path / "model.safetensors")
    return tmp_path


def check_report(text, width, hidden):
    assert f"256 tokens, width {width}, hidden width {hidden}" in text
    assert 0 < float(re.search(r"error against f64: (\S+)", text)[1]) <= 1e-5
    assert re.search(r"tilemlir: +[0-9.]+ ms\nPyTorch eager: +[0-9.]+ ms", text)


@pytest.mark.parametrize("name", KERNELS)
def test_kernel_matches_numpy(script, name):
    assert script(name).startswith("matches NumPy")


def test_mlp_block_on_a_folder(script, checkpoint):
    check_report(script("mlp_block", checkpoint), WIDTH, HIDDEN)


@pytest.mark.cpu_only
def test_mlp_block_times_the_same_computation_in_pytorch(checkpoint):
    arguments = mlp_block.load(checkpoint)
    assert arguments[2] == 1e-3
    expected = mlp_block.in_f64(*arguments)
    assert abs(mlp_block.with_pytorch(*arguments).numpy() - expected).max() <= 1e-5 * abs(expected).max()


@pytest.mark.cpu_only
def test_mlp_block_reads_shards(script, checkpoint):
    for index, (name, tensor) in enumerate(safetensors.torch.load_file(checkpoint / "model.safetensors").items()):
        safetensors.torch.save_file({name: tensor}, checkpoint / f"model-{index}.safetensors")
    (checkpoint / "model.safetensors").unlink()
    check_report(script("mlp_block", checkpoint), WIDTH, HIDDEN)


@pytest.mark.cpu_only
def test_mlp_block_on_the_real_model(script):
    try:
        huggingface_hub.hf_hub_download(mlp_block.MODEL, "config.json")
    except Exception as error:
        pytest.skip(f"{mlp_block.MODEL} cannot be downloaded here: {error}")
    check_report(script("mlp_block"), 576, 1536)


@pytest.mark.parametrize("name", ["config.json", "tokenizer.json", "model.safetensors"])
@pytest.mark.cpu_only
def test_mlp_block_names_a_damaged_or_missing_file(script, checkpoint, name):
    (checkpoint / name).write_text("{")
    with pytest.raises(SystemExit, match=f"{name} cannot be read"):
        script("mlp_block", checkpoint)
    (checkpoint / name).unlink()
    with pytest.raises(SystemExit, match=f"has no {name}"):
        script("mlp_block", checkpoint)


@pytest.mark.parametrize(
    ("tensors", "message"),
    [
        ({"wte": torch.zeros(1)}, "no tensor model.embed_tokens.weight: it must hold a Llama-family model"),
        (tiny_tensors(3), "does not suit its 3 embeddings"),
        (tiny_tensors(999) | {mlp_block.WEIGHT_NAMES[0]: torch.ones(7)}, r"must have the shape \(40,\)"),
    ],
)
@pytest.mark.cpu_only
def test_mlp_block_refuses_another_kind_of_model(script, checkpoint, tensors, message):
    safetensors.torch.save_file(tensors, checkpoint / "model.safetensors")
    with pytest.raises(SystemExit, match=message):
        script("mlp_block", checkpoint)


@pytest.mark.cpu_only
def test_mlp_block_names_a_missing_folder(script, tmp_path):
    with pytest.raises(SystemExit, match="absent: there is no such file or folder"):
        script("mlp_block", tmp_path / "absent")
