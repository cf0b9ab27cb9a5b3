"""Small random checkpoints, as transformers saves them."""

import copy
import json

import numpy as np
import tokenizers
import torch
import transformers

WORDS = 101
# All share their sizes, and so most of their compiled kernels.
SIZES = {"hidden_size": 64, "intermediate_size": 96, "num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 16}
PROMPTS = [np.random.default_rng(length).integers(0, WORDS, length).tolist() for length in (23, 1, 38)]
LLAMA3 = {"factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0, "original_max_position_embeddings": 64}
YARN = {"factor": 4.0, "original_max_position_embeddings": 256}
FAMILIES = {
    "llama": {"rope_parameters": {"rope_type": "llama3", "rope_theta": 1000.0, **LLAMA3}},
    "mistral": {"sliding_window": 9},
    "qwen2": {"tie_word_embeddings": True, "use_sliding_window": True, "sliding_window": 9, "max_window_layers": 1},
    "qwen3": {},
    "qwen3_moe": {
        **{"num_experts": 5, "num_experts_per_tok": 2, "moe_intermediate_size": 32},
        **{"norm_topk_prob": True, "mlp_only_layers": [0]},
    },
    "gemma3_text": {
        **{"sliding_window": 9, "sliding_window_pattern": 2, "query_pre_attn_scalar": 20},
        **{"rope_scaling": {"rope_type": "linear", "factor": 4.0}, "final_logit_softcapping": 5.0},
    },
}


def save(folder, family="llama", shard_size="1GB", **settings):
    config = transformers.AutoConfig.for_model(
        family,
        vocab_size=WORDS,
        num_hidden_layers=2,
        eos_token_id=None,
        **copy.deepcopy(SIZES | FAMILIES[family] | settings),
    )
    torch.manual_seed(0)
    model = transformers.AutoModelForCausalLM.from_config(config)
    for each in model.parameters():
        each.data.normal_(0, 0.3)
    model.bfloat16().save_pretrained(folder, max_shard_size=shard_size)
    tokenizer = tokenizers.Tokenizer(tokenizers.models.WordLevel({f"w{n}": n for n in range(WORDS)}, "w0"))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
    tokenizer.save(str(folder / "tokenizer.json"))
    return folder


def edit(path, change):
    """Sets keys of a JSON file, which need not exist."""
    path.write_text(json.dumps((json.loads(path.read_bytes()) if path.exists() else {}) | change))
    return path


def peer(folder):
    load = transformers.AutoModelForCausalLM.from_pretrained
    return load(folder, dtype=torch.float64, experts_implementation="eager").requires_grad_(False)


def assert_as(reference, model, atol=5e-5):
    """The logits of each position of a ragged batch, and then its greedy tokens."""
    answers = model.generate(PROMPTS, 11, stop=())
    for prompt, answer, logits in zip(PROMPTS, answers, model.logits(PROMPTS), strict=True):
        expected = reference(torch.tensor([prompt + answer[:-1]])).logits[0].numpy()
        np.testing.assert_allclose(logits, expected[: len(prompt)], atol=atol)
        assert (expected[-11:].max(1) - expected[range(-11, 0), answer] <= atol).all()
