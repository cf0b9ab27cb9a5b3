"""Models that are quantised as they are loaded, or that come so in safetensors."""

import numpy as np
import pytest
import safetensors.torch
import torch
from checkpoint_harness import PROMPTS, assert_as, edit, peer, save

from tilemlir import llm, quant


def layers_matrices(model):
    found = model.named_parameters()
    return {name: each.data for name, each in found if "_proj" in name and each.ndim > 1}


def test_quantize_rounds_the_layers_matrices(tmp_path):
    reference = peer(save(tmp_path, "qwen3_moe"))
    for matrix in layers_matrices(reference).values():
        matrix.copy_(quant.quantize(matrix, "Q4_0").dequantize())
    assert_as(reference, model := llm.load(tmp_path, quantize="Q4_0"))
    rounded = llm.load(tmp_path, quantize="Q4_0", activations="int8").logits(PROMPTS[2])
    assert 1e-4 < np.abs(rounded - model.logits(PROMPTS[2])).mean() < 0.05


def test_a_matrix_that_the_format_does_not_suit_is_named(tmp_path):
    with pytest.raises(llm.CheckpointError, match=r"layers\.0\.mlp\.down_proj cannot be quantised: .* 70 inputs"):
        llm.load(save(tmp_path, intermediate_size=70), quantize="Q8_0")


def words(nibbles, order=range(8)):
    """Eight neighbours along the last axis in each, with the first of `order` lowest."""
    eights = nibbles.reshape(len(nibbles), -1, 8)[..., list(order)].astype(np.uint32)
    return torch.tensor((eights << np.arange(0, 32, 4, dtype=np.uint32)).sum(-1, np.uint32).view(np.int32))


def stored(method, outputs, inputs, random):
    """A layer's tensors, and the matrix that they stand for."""
    if method == "fp8":
        values = torch.tensor(random.normal(0, 50, (outputs, inputs))).to(torch.float8_e4m3fn)
        scales = torch.tensor(random.uniform(0.002, 0.008, (-(-outputs // 64), -(-inputs // 64)))).float()
        spread = scales.double().repeat_interleave(64, 0).repeat_interleave(64, 1)[:outputs, :inputs]
        return {"weight": values, "weight_scale_inv": scales}, values.double() * spread
    codes, zeros = random.integers(0, 16, (inputs, outputs)), random.integers(6, 10, (inputs // 32, outputs))
    scales, groups = random.uniform(0.02, 0.08, zeros.shape).astype(np.float16), np.arange(inputs) // 32
    if method == "awq":
        order = 0, 2, 4, 6, 1, 3, 5, 7
        tensors = {"qweight": words(codes, order), "qzeros": words(zeros, order)}
    else:
        groups = random.permutation(groups)
        tensors = {"qweight": words(codes.T).T, "qzeros": words(zeros - 1), "g_idx": torch.tensor(groups).int()}
        tensors["bias"] = torch.zeros(outputs)
    return tensors | {"scales": torch.tensor(scales)}, torch.tensor(
        (codes - zeros[groups]) * scales[groups].astype(float)
    ).T


@pytest.mark.parametrize(
    "settings",
    [
        {"quant_method": "gptq", "bits": 4, "desc_act": True},
        {"quant_method": "awq", "bits": 4, "version": "gemm"},
        {"quant_method": "fp8", "activation_scheme": "dynamic", "weight_block_size": [64, 64]},
    ],
    ids=lambda each: each["quant_method"],
)
def test_a_quantised_checkpoint_has_the_logits_of_its_decoded_weights(settings, tmp_path):
    reference, path, random = peer(save(tmp_path)), tmp_path / "model.safetensors", np.random.default_rng(0)
    tensors = safetensors.torch.load(path.read_bytes())
    for name, matrix in layers_matrices(reference).items():
        if "o_proj" in name or "q_proj" in name:
            parts, decoded = stored(settings["quant_method"], *tensors.pop(name).shape, random)
            tensors |= {name.replace("weight", part): each.contiguous() for part, each in parts.items()}
            matrix.copy_(decoded)
    safetensors.torch.save_file(tensors, path)
    with pytest.raises(llm.CheckpointError, match=r"q_proj\.weight"):
        llm.load(tmp_path)
    assert_as(reference, llm.load(edit(tmp_path / "config.json", {"quantization_config": settings}).parent))


def test_experts_may_be_fp8(tmp_path):
    reference, path, random = (
        peer(save(tmp_path, "qwen3_moe")),
        tmp_path / "model.safetensors",
        np.random.default_rng(0),
    )
    tensors, experts = safetensors.torch.load(path.read_bytes()), reference.model.layers[1].mlp.experts
    for number in range(len(experts.down_proj)):
        matrices = (*experts.gate_up_proj[number].chunk(2), experts.down_proj[number])
        for name, matrix in zip(("gate", "up", "down"), matrices, strict=True):
            parts, decoded = stored("fp8", *matrix.shape, random)
            tensors |= {f"model.layers.1.mlp.experts.{number}.{name}_proj.{part}": each for part, each in parts.items()}
            matrix.copy_(decoded)
    safetensors.torch.save_file(tensors, path)
    edit(tmp_path / "config.json", {"quantization_config": {"quant_method": "fp8", "weight_block_size": [64, 64]}})
    assert_as(reference, llm.load(tmp_path))
