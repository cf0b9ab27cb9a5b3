"""A checkpoint's weights and settings are read as transformers does, or refused by name."""

import json
import math
import re
import shutil

import pytest
import safetensors.torch
import torch
import transformers
from checkpoint_harness import LLAMA3, YARN, assert_as, edit, peer, save

from tilemlir import llm
from tilemlir.examples import mlp_block
from tilemlir.llm import CheckpointError
from tilemlir.llm._configuration import read_config
from tilemlir.llm._generation import read_generation
from tilemlir.llm._rope import Rope

PROMPT = [5, 6, 7]
UP, INDEX = "model.layers.0.mlp.up_proj.weight", "model.safetensors.index.json"


@pytest.fixture(scope="module")
def originals(tmp_path_factory):
    return {size: save(tmp_path_factory.mktemp("model"), shard_size=size) for size in ("1GB", "30KB")}


@pytest.fixture
def folder(originals, tmp_path):
    return shutil.copytree(originals["1GB"], tmp_path / "whole")


@pytest.fixture
def shards(originals, tmp_path):
    return shutil.copytree(originals["30KB"], tmp_path / "shards")


def logits(folder):
    return llm.load(folder).logits(PROMPT * 9)[-1]


def assert_as_transformers(folder):
    assert_as(peer(folder), llm.load(folder))


def edit_tensors(path, change):
    """`change` makes tensors from the file's. None removes one."""
    tensors = safetensors.torch.load(path.read_bytes())
    kept = {name: each for name, each in (tensors | change(tensors)).items() if each is not None}
    safetensors.torch.save_file(kept, path, {"format": "pt"})


@pytest.mark.parametrize(
    ("family", "settings"),
    [
        ("qwen3_moe", {"norm_topk_prob": False, "mlp_only_layers": [], "decoder_sparse_step": 2}),
        ("qwen3_moe", {"use_sliding_window": True, "sliding_window": 9, "attention_bias": True}),
        ("llama", {"rope_parameters": {"rope_type": "linear", "factor": 3.0, "rope_theta": 50.0}}),
        ("llama", {"attention_bias": True}),
        ("llama", {"mlp_bias": True, "hidden_act": "swish"}),
        ("llama", {"original_max_position_embeddings": 16}),
        ("qwen2", {"rope_scaling": {"type": "yarn", **YARN}}),
        ("gemma3_text", {"rope_scaling": {"rope_type": "yarn", **YARN}}),
        ("llama", {"rope_parameters": {"rope_type": "yarn", **YARN, "attention_factor": 0.9, "truncate": False}}),
        ("llama", {"rope_parameters": {"rope_type": "yarn", **YARN, "beta_fast": 4.0, "beta_slow": 0.1}}),
    ],
)
def test_other_models_have_the_logits_of_transformers(family, settings, tmp_path):
    assert_as_transformers(save(tmp_path, family, **settings))


@pytest.mark.parametrize(
    ("is_tied", "change"),
    [
        (True, lambda _: {}),
        (True, lambda _: {"model.embed_tokens.weight": None}),
        (False, lambda _: {"model.layers.0.self_attn.rotary_emb.inv_freq": torch.ones(4)}),
        (False, lambda old: {UP: old[UP].half(), "lm_head.weight": old["lm_head.weight"].double()}),
    ],
    ids=["tied_but_both_stored", "only_the_head_stored", "stored_frequencies", "mixed_dtypes"],
)
def test_other_ways_to_store_tensors_give_the_logits_of_transformers(is_tied, change, folder):
    edit(folder / "config.json", {"tie_word_embeddings": is_tied})
    edit_tensors(folder / "model.safetensors", change)
    assert_as_transformers(folder)


@pytest.mark.parametrize("load", [llm.load, mlp_block.load])
@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda _: {f"{UP}_scale": torch.ones(96, 1)}, f"does not use: {UP}_scale"),
        (lambda _: {"model.layers.0.mlp.down_proj.bias": torch.ones(48)}, "does not use: .*down_proj.bias"),
        (lambda old: {UP: old[UP].to(torch.int8)}, f"{UP} is I8"),
        (lambda old: {UP: old[UP].to(torch.float8_e4m3fn)}, f"{UP} is F8_E4M3"),
    ],
)
def test_a_tensor_that_is_not_understood_is_refused(load, change, message, folder):
    edit_tensors(folder / "model.safetensors", change)
    with pytest.raises(CheckpointError, match=message):
        load(folder)


@pytest.mark.parametrize(
    ("file", "change", "message"),
    [
        ("config.json", {"num_hidden_layers": 1}, r"does not use: model.layers.1.* and 6 more"),
        ("config.json", {"num_hidden_layers": 10**15}, "has no tensor model.layers.2"),
        ("config.json", {"attention_bias": True}, "has no tensor model.layers.0.self_attn.q_proj.bias"),
        ("config.json", {"intermediate_size": 64}, r"gate_proj.weight has the shape \(96, 64\)"),
        ("adapter_config.json", {}, "adapter_config.json"),
    ],
)
def test_tensors_that_do_not_fit_the_settings_are_refused(file, change, message, folder):
    edit(folder / file, change)
    with pytest.raises(CheckpointError, match=message):
        llm.load(folder)


@pytest.mark.parametrize("temperature", [0, 1])
def test_no_token_comes_from_logits_with_a_nan(temperature, folder):
    name = "lm_head.weight"
    edit_tensors(folder / "model.safetensors", lambda old: {name: old[name].index_fill(0, torch.tensor(9), math.nan)})
    with pytest.raises(CheckpointError, match="not finite"):
        llm.load(folder).generate(PROMPT, 1, temperature=temperature)


def test_only_what_the_index_names_is_read(folder, shards):
    stale = {UP: torch.zeros(96, 64)}
    for name in ("model.safetensors", "model-00009-of-00009.safetensors", "z.safetensors"):
        safetensors.torch.save_file(stale | {"other": torch.ones(1)}, shards / name)
    files = json.loads((shards / INDEX).read_text())["weight_map"]
    for name in set(files.values()) - {files[UP]}:
        edit_tensors(shards / name, lambda _: stale)
    assert logits(shards).tolist() == logits(folder).tolist()


def test_with_no_index_no_tensor_is_guessed(folder, shards):
    expected = logits(folder).tolist()
    (shards / INDEX).unlink()
    assert logits(shards).tolist() == expected
    for each in (folder, shards):
        safetensors.torch.save_file({UP: torch.zeros(96, 64)}, each / "z.safetensors")
    assert logits(folder).tolist() == expected
    with pytest.raises(CheckpointError, match=f"{UP} in both model-.* and z.safetensors"):
        llm.load(shards)


def test_a_wrong_index_is_refused(folder, shards):
    files = json.loads((shards / INDEX).read_text())["weight_map"]
    for entries, message in [
        (files | {UP: "../whole/model.safetensors"}, f"{UP} is .* inside the checkpoint's folder"),
        (files | {UP: str(folder / "model.safetensors")}, "inside the checkpoint's folder"),
        (files | {UP: None}, f"{UP} is null"),
        (files | {UP: "gone.safetensors"}, "has no gone.safetensors"),
        (files | {UP: min(set(files.values()) - {files[UP]})}, f"{UP} is .* no such tensor"),
        ({name: file for name, file in files.items() if name != UP}, f"{UP} is missing, but {files[UP]} has"),
        (None, "weight_map is null"),
        ([1], "weight_map is .* an object"),
    ]:
        edit(shards / INDEX, {"weight_map": entries})
        with pytest.raises(CheckpointError, match=message):
            llm.load(shards)


@pytest.mark.parametrize("family", ["mistral", "qwen2", "qwen3", "qwen3_moe"])
def test_missing_keys_and_other_spellings_mean_what_they_do_to_transformers(family, tmp_path):
    llama3, two = {"rope_type": "llama3", **LLAMA3}, {"num_hidden_layers": 2, "use_sliding_window": True}
    is_dense = family != "qwen3_moe"
    for settings in [
        {},
        {"num_attention_heads": 64, "rope_scaling": None, "quantization_config": None},
        {"sliding_window": None, "use_sliding_window": True},
        {"sliding_window": 9},
        {"sliding_window": 9, "use_sliding_window": False},
        {"use_sliding_window": True},
        two,
        two | {"max_window_layers": 0},
        *[two | {"sliding_window": 9, "layer_types": ["full_attention", "sliding_attention"]}] * is_dense,
        *[two | {"sliding_window": 9, "layer_types": ["full_attention"] * 2, "max_window_layers": 0}] * is_dense,
        {"rope_theta": 5, "rope_parameters": {"rope_theta": 7.0}},
        {"rope_theta": 5, "rope_parameters": {"rope_theta": 7.0}, "rope_scaling": llama3},
        {"rope_scaling": llama3, "original_max_position_embeddings": 32},
        {"rope_scaling": {"type": "llama3", "factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0}},
    ]:
        (tmp_path / "config.json").write_text(json.dumps({"model_type": family, **settings}))
        ours, theirs = read_config(tmp_path), transformers.AutoConfig.from_pretrained(tmp_path)
        theirs.standardize_rope_params()  # As a model does when it is built.
        rope, kinds = theirs.rope_parameters, getattr(theirs, "layer_types", None) or ["sliding_attention"] * ours.depth
        windows = [theirs.sliding_window if kind == "sliding_attention" else None for kind in kinds]
        assert [ours.window if ours.slides(layer) else None for layer in range(ours.depth)] == windows, settings
        scaling = tuple(rope[key] for key in LLAMA3) if rope["rope_type"] == "llama3" else None
        assert ours == ours._replace(
            words=theirs.vocab_size,
            width=theirs.hidden_size,
            hidden=theirs.intermediate_size,
            depth=theirs.num_hidden_layers,
            heads=theirs.num_attention_heads,
            shared_heads=theirs.num_key_value_heads,
            head_size=getattr(theirs, "head_dim", None) or theirs.hidden_size // theirs.num_attention_heads,
            eps=theirs.rms_norm_eps,
            rope=Rope(rope["rope_theta"], scaling=scaling),
            positions=theirs.max_position_embeddings,
            is_tied=theirs.tie_word_embeddings,
        ), settings


def test_gemma_s_older_keys_mean_what_they_do_to_transformers(tmp_path):
    for settings in [
        {},
        {"rope_theta": 5.0, "rope_local_base_freq": 7.0, "rope_scaling": {"rope_type": "linear", "factor": 8.0}},
        {"sliding_window_pattern": 3, "sliding_window": 512, "query_pre_attn_scalar": 168},
    ]:
        (tmp_path / "config.json").write_text(json.dumps({"model_type": "gemma3_text", **settings}))
        ours, theirs = read_config(tmp_path), transformers.AutoConfig.from_pretrained(tmp_path)
        full, sliding = (theirs.rope_parameters[f"{kind}_attention"] for kind in ("full", "sliding"))
        assert [ours.slides(n) for n in range(ours.depth)] == [each[0] == "s" for each in theirs.layer_types]
        assert ours == ours._replace(
            rope=Rope(full["rope_theta"], full.get("factor", 1)),
            sliding_rope=Rope(sliding["rope_theta"]),
            window=theirs.sliding_window,
            scale=theirs.query_pre_attn_scalar**-0.5,
            head_size=theirs.head_dim,
            is_tied=theirs.tie_word_embeddings,
        )


def test_yarn_that_is_added_to_a_model_makes_it_longer(folder):
    edit(folder / "config.json", {"max_position_embeddings": 256, "rope_scaling": {"type": "yarn", **YARN}})
    assert llm.load(folder).positions == 1024


@pytest.mark.parametrize("has_hub_names", [True, False])
def test_a_gemma_with_a_vision_tower_serves_text(has_hub_names, tmp_path):
    text = transformers.AutoConfig.from_pretrained(save(tmp_path, "gemma3_text", final_logit_softcapping=None))
    sizes = ("hidden_size", "intermediate_size", "num_hidden_layers", "num_attention_heads", "image_size", "patch_size")
    config = transformers.Gemma3Config(text_config=text, vision_config=dict.fromkeys(sizes, 1), mm_tokens_per_image=1)
    whole = transformers.AutoModelForCausalLM.from_config(config)
    whole.model.language_model.load_state_dict(peer(tmp_path).model.state_dict())
    whole.bfloat16().save_pretrained(tmp_path, save_original_format=has_hub_names)
    assert_as_transformers(tmp_path)
    edit_tensors(tmp_path / "model.safetensors", lambda _: {"audio_tower.weight": torch.ones(1)})
    with pytest.raises(CheckpointError, match=r"does not use: audio_tower\.weight"):
        llm.load(tmp_path)


def test_experts_may_be_stored_as_stacks(tmp_path):
    reference = peer(save(tmp_path, "qwen3_moe"))
    stacks = {name: each.bfloat16() for name, each in reference.state_dict().items()}
    assert "model.layers.1.mlp.experts.gate_up_proj" in stacks
    safetensors.torch.save_file(stacks, tmp_path / "model.safetensors")
    assert_as(reference, llm.load(tmp_path))


def test_a_size_or_number_that_is_none_is_refused_by_name(folder):
    config = json.loads((folder / "config.json").read_text()) | {"rope_parameters": None}
    required = ["vocab_size", "hidden_size", "intermediate_size", "num_hidden_layers", "num_attention_heads"]
    required += ["max_position_embeddings"]
    optional, wrong = ["num_key_value_heads", "head_dim", "sliding_window"], [math.inf, math.nan, "8", -1, True, [8]]
    for keys, values in [
        (required, [*wrong, None, 0, 2.5, 10**400]),
        (optional, [*wrong, 0, 2.5]),
        (["rms_norm_eps", "rope_theta"], [*wrong, None, 1e39]),
        (["tie_word_embeddings", "attention_bias", "mlp_bias"], ["false", None]),
    ]:
        for key in keys:
            for value in values:
                edit(folder / "config.json", config | {"sliding_window": None, "rope_theta": 1} | {key: value})
                with pytest.raises(CheckpointError, match=re.escape(f"{key} is {json.dumps(value)[:100]}")):
                    read_config(folder)


@pytest.mark.parametrize(
    ("change", "key"),
    [
        ({"quantization_config": {"quant_method": "bitsandbytes"}}, "quantization_config.quant_method"),
        ({"quantization_config": {}}, "quantization_config.quant_method"),
        ({"quantization_config": {"quant_method": "gptq", "bits": 8}}, "quantization_config.bits"),
        ({"quantization_config": {"quant_method": "gptq", "checkpoint_format": "gptq_v2"}}, ".*checkpoint_format"),
        ({"quantization_config": {"quant_method": "awq", "version": "gemv"}}, "quantization_config.version"),
        ({"model_type": "gemma3"}, "model_type"),
        ({"model_type": "gemma3_text", "use_bidirectional_attention": True}, "use_bidirectional_attention"),
        ({"model_type": "qwen3_moe", "num_experts": 4}, "num_experts_per_tok"),
        ({"quantization": {"bits": 4}}, "quantization"),
        ({"model_type": ["llama"]}, "model_type"),
        ({"hidden_act": "gelu"}, "hidden_act"),
        ({"is_causal": False}, "is_causal"),
        ({"auto_map": {"AutoModelForCausalLM": "own.Model"}}, "auto_map"),
        ({"transformers_weights": "other.safetensors"}, "transformers_weights"),
        ({"partial_rotary_factor": 0.5}, "partial_rotary_factor"),
        ({"rope_parameters": {"partial_rotary_factor": 0.5}}, "rope_parameters.partial_rotary_factor"),
        ({"rope_parameters": {"full_attention": {"rope_theta": 5}}}, "rope_parameters.full_attention"),
        ({"rope_scaling": {"type": "longrope", "factor": 2}}, "rope_scaling.type"),
        ({"rope_scaling": {"type": "yarn", "factor": 2, "mscale": 0.7}}, "rope_scaling.mscale"),
        ({"rope_scaling": {"type": "llama3"}}, "rope_scaling.factor"),
        ({"rope_scaling": {"type": "llama3", **LLAMA3, "high_freq_factor": 1}}, "rope_scaling.high_freq_factor"),
        ({"rope_scaling": "linear"}, "rope_scaling"),
        ({"layer_types": ["full_attention", "linear_attention"]}, "layer_types"),
        ({"layer_types": ["full_attention", "sliding_attention"]}, "layer_types"),
        ({"num_key_value_heads": 3}, "num_attention_heads"),
        ({"head_dim": 7}, "head_dim"),
    ],
)
def test_a_setting_of_the_model_that_is_not_supported_is_refused_by_name(change, key, folder):
    edit(folder / "config.json", change)
    with pytest.raises(CheckpointError, match=f"config.json: {key} is"):
        llm.load(folder)


def test_mlp_block_refuses_a_quantised_model(folder):
    edit(folder / "config.json", {"quantization_config": {"quant_method": "fp8"}})
    with pytest.raises(CheckpointError, match="quantization_config"):
        mlp_block.load(folder)


def test_generation_settings_are_refused_by_name_unless_they_are_neutral(tmp_path):
    path, neutral = tmp_path / "generation_config.json", transformers.GenerationConfig._get_default_generation_params()
    assert read_generation(edit(path, neutral).parent).cuts()["top_k"] == 50
    unsupported = {"num_beams": 4, "no_repeat_ngram_size": 2, "bad_words_ids": [[1]], "suppress_tokens": [0]}
    unsupported |= {"min_new_tokens": 5, "stop_strings": ["a"], "forced_bos_token_id": 0, "typical_p": 0.5}
    wrong = {"eos_token_id": "2", "repetition_penalty": 0, "top_k": 1.5, "top_p": 2, "min_p": "0.1"}
    for key, value in (unsupported | wrong).items():
        path.write_text(json.dumps({key: value}))
        with pytest.raises(CheckpointError, match=f"generation_config.json: {key} is"):
            read_generation(tmp_path).cuts()


def test_a_broken_link_is_not_taken_for_an_absent_file(folder):
    (folder / "chat_template.jinja").symlink_to("gone")
    with pytest.raises(CheckpointError, match=r"chat_template\.jinja, only a broken link"):
        llm.load(folder).chat([{"role": "user", "content": "w1"}], 1)


def test_files_saved_on_windows_read_like_clean_ones(shards):
    def everything():
        prompt = llm.load(shards).encode([{"role": "user", "content": "w1"}])
        return prompt, read_generation(shards), logits(shards).tolist()

    edit(shards / "tokenizer_config.json", {"bos_token": "w9"})
    (shards / "chat_template.jinja").write_text("{{ bos_token }}\n{{ messages[0].content }}\n")
    clean = everything()
    for path in [*shards.glob("*.json"), *shards.glob("*.jinja")]:
        path.write_text(path.read_text("utf-8"), "utf-8-sig", newline="\r\n")
    assert everything() == clean and clean[0] == [9, 1]
