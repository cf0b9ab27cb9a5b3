"""A model of a real one's size has the same logits on a CPU and on a GPU, under tm.reproducible(mma="hopper")."""

import json

import numpy as np
import pytest
import safetensors.numpy

import tilemlir as tm
from tilemlir import llm

pytestmark = [pytest.mark.cuda_behaviour, pytest.mark.gpu_only, pytest.mark.heavy]

WORDS, WIDTH, HIDDEN, LAYERS, HEADS, SHARED_HEADS = 49152, 576, 1536, 30, 9, 3
"""Those of SmolLM2-135M."""


def save(folder):
    shared, shapes = WIDTH // HEADS * SHARED_HEADS, {"embed_tokens": (WORDS, WIDTH), "norm": (WIDTH,)}
    layer = {
        **{"input_layernorm": (WIDTH,), "post_attention_layernorm": (WIDTH,)},
        **{f"self_attn.{each}_proj": (WIDTH if each in "qo" else shared, WIDTH) for each in "qkvo"},
        **{"mlp.gate_proj": (HIDDEN, WIDTH), "mlp.up_proj": (HIDDEN, WIDTH), "mlp.down_proj": (WIDTH, HIDDEN)},
    }
    shapes |= {f"layers.{number}.{name}": shape for number in range(LAYERS) for name, shape in layer.items()}
    random = np.random.default_rng(0)
    weights = {
        f"model.{name}.weight": (random.standard_normal(shape, np.float32) / 16 + (len(shape) == 1)).astype(
            tm.bf16.numpy
        )
        for name, shape in shapes.items()
    }
    safetensors.numpy.save_file(weights, folder / "model.safetensors")
    config = {
        **{"model_type": "llama", "vocab_size": WORDS, "hidden_size": WIDTH, "intermediate_size": HIDDEN},
        **{"num_hidden_layers": LAYERS, "num_attention_heads": HEADS, "num_key_value_heads": SHARED_HEADS},
        **{"rope_theta": 1e5, "rms_norm_eps": 1e-5, "max_position_embeddings": 8192, "tie_word_embeddings": True},
    }
    (folder / "config.json").write_text(json.dumps(config))


def test_smollm2_has_the_same_logits_on_a_cpu_and_a_gpu_alone_and_in_a_batch(tmp_path):
    save(tmp_path)
    prompts = [np.random.default_rng(length).integers(0, WORDS, length).tolist() for length in (1, 140)]
    found = {}
    with tm.reproducible(mma="hopper"):
        for target in ("cuda", "cpu"):
            model = llm.load(tmp_path, target)
            found[f"{target}, in a batch"] = np.concatenate(model.logits(prompts))
            found[f"{target}, alone"] = np.concatenate([model.logits(each) for each in prompts])
    expected = found["cuda, in a batch"]
    assert expected.shape == (141, WORDS) and (expected.std(1) > 1).all()
    differing = {name: int((each.view(np.int32) != expected.view(np.int32)).sum()) for name, each in found.items()}
    assert not any(differing.values()), differing
