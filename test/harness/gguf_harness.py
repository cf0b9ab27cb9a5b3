"""Writes a model of transformers as a GGUF file, with the names and the conventions of llama.cpp's converter."""

import gguf
import numpy as np
import torch

ARCHITECTURES = {"mistral": "llama", "qwen3_moe": "qwen3moe", "gemma3_text": "gemma3"}
_NAMES = {
    **{"model.embed_tokens": "token_embd", "model.norm": "output_norm", "lm_head": "output", "model.layers": "blk"},
    **{"input_layernorm": "attn_norm", "self_attn.o_proj": "attn_output", "pre_feedforward_layernorm": "ffn_norm"},
    **{f"self_attn.{name}_proj": f"attn_{name}" for name in "qkv"},
    **{f"self_attn.{name}_norm": f"attn_{name}_norm" for name in "qk"},
    **{f"mlp.{name}_proj": f"ffn_{name}" for name in ("gate", "up", "down")},
    **{"mlp.gate.": "ffn_gate_inp.", "mlp.experts.down_proj": "ffn_down_exps.weight"},
    "post_feedforward_layernorm": "post_ffw_norm",
}


def _metadata(config):
    rope = config.rope_parameters.get("full_attention", config.rope_parameters)
    found = {
        **{"block_count": config.num_hidden_layers, "context_length": config.max_position_embeddings},
        **{"embedding_length": config.hidden_size, "feed_forward_length": config.intermediate_size},
        **{"attention.head_count": config.num_attention_heads, "attention.head_count_kv": config.num_key_value_heads},
        **{"attention.key_length": config.head_dim, "attention.value_length": config.head_dim},
        **{"attention.layer_norm_rms_epsilon": config.rms_norm_eps, "rope.freq_base": float(rope["rope_theta"])},
    }
    if rope["rope_type"] in ("linear", "yarn"):
        found |= {"rope.scaling.type": rope["rope_type"], "rope.scaling.factor": rope["factor"]}
    if rope["rope_type"] == "yarn":
        found["rope.scaling.original_context_length"] = rope["original_max_position_embeddings"]
    if config.model_type == "qwen3_moe":
        found |= {"expert_count": config.num_experts, "expert_used_count": config.num_experts_per_tok}
        found["expert_feed_forward_length"] = config.moe_intermediate_size
    if config.model_type == "gemma3_text":
        found |= {"attention.sliding_window": config.sliding_window, "attention.sliding_window_pattern": 2}
        found["final_logit_softcapping"] = config.final_logit_softcapping
    return found


def write(path, model, kind_of=lambda name: "F32", metadata=None, tensors=None, **options):
    """`kind_of` gives each matrix its type, and the model's is rounded likewise. `options` are the writer's."""
    config, is_gemma = model.config, model.config.model_type == "gemma3_text"
    architecture = ARCHITECTURES.get(config.model_type, config.model_type)
    writer = gguf.GGUFWriter(path, architecture, **options)
    for key, value in (
        {f"{architecture}.{key}": each for key, each in _metadata(config).items()} | (metadata or {})
    ).items():
        writer.add_key_value(key, value, gguf.GGUFValueType.get_type(value))
    names = _NAMES | {"post_attention_layernorm": "post_attention_norm" if is_gemma else "ffn_norm"}
    stored = {}
    for name, parameter in model.named_parameters():
        for old, new in names.items():
            name = name.replace(old, new)
        if name.endswith("gate_up_proj"):
            for half, part in zip(("gate", "up"), parameter.data.chunk(2, 1), strict=True):
                stored[name.replace("mlp.experts.gate_up_proj", f"ffn_{half}_exps.weight")] = part
        else:
            stored[name] = parameter.data + 1 if is_gemma and "norm" in name else parameter.data
    if config.rope_parameters.get("rope_type") == "llama3":
        plain = config.rope_parameters["rope_theta"] ** -(torch.arange(0, config.head_dim, 2) / config.head_dim)
        stored["rope_freqs.weight"] = plain / model.model.rotary_emb.inv_freq
    for name, values in stored.items():
        kind = gguf.GGMLQuantizationType[kind_of(name) if values.ndim > 1 else "F32"]
        data = gguf.quantize(values.float().numpy(), kind)
        values.copy_(torch.tensor(gguf.dequantize(data, kind)))
        if architecture == "llama" and (".attn_q." in name or ".attn_k." in name):
            order = np.arange(len(data)).reshape(-1, 2, config.head_dim // 2).transpose(0, 2, 1)
            data = data[order.ravel()]
        stored[name] = data, kind
    for name, (data, kind) in (stored | (tensors or {})).items():
        writer.add_tensor(name, data, raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path
