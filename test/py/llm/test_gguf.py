"""Models from GGUF files, against transformers on the weights that the gguf package decodes."""

import copy
import json
import shutil
from pathlib import Path

import gguf
import huggingface_hub
import numpy as np
import pytest
import transformers
from checkpoint_harness import YARN, assert_as, peer, save
from gguf_harness import write

from tilemlir import llm
from tilemlir.llm._checkpoint import Settings
from tilemlir.llm._gguf_tokenizer import read_vocabulary

TEXTS = ["It's 12345 o'clock,  I'LL go!\n\n  <end>naïve 🦊\tthe theme ", " the", "<end>"]


@pytest.fixture(scope="module")
def llama(tmp_path_factory):
    return peer(save(tmp_path_factory.mktemp("model"), attention_bias=True))


@pytest.mark.parametrize(
    ("family", "settings"),
    [
        ("qwen2", {"use_sliding_window": False}),
        ("qwen3", {"rope_scaling": {"rope_type": "yarn", **YARN}}),
        ("qwen3_moe", {"mlp_only_layers": []}),
        ("gemma3_text", {"query_pre_attn_scalar": 16}),
    ],
)
def test_each_family_has_the_logits_of_transformers(family, settings, tmp_path):
    reference = peer(save(tmp_path, family, **settings))
    assert_as(reference, llm.load(write(tmp_path / "a.gguf", reference, lambda _: "BF16")))


@pytest.mark.behaviour
def test_a_llama_may_mix_types_and_be_split(llama, tmp_path):
    reference = copy.deepcopy(llama)
    write(tmp_path / "a.gguf", reference, lambda name: "BF16" if "attn_v" in name else "Q4_0", split_max_tensors=20)
    assert_as(reference, llm.load(tmp_path / "a-00001-of-00002.gguf", activations="f32"))
    with pytest.raises(llm.CheckpointError, match="so load the file whose name ends in -00001-of-00002"):
        llm.load(tmp_path / "a-00002-of-00002.gguf")
    with pytest.raises(llm.CheckpointError, match="quantised already"):
        llm.load(tmp_path / "a-00001-of-00002.gguf", quantize="int8")


@pytest.mark.parametrize(
    ("metadata", "tensors", "message"),
    [
        ({"general.architecture": "phi3"}, {}, 'general.architecture is "phi3"'),
        ({"general.type": "adapter"}, {}, "general.type"),
        ({"llama.rope.scaling.type": "longrope"}, {}, 'llama.rope.scaling.type is "longrope"'),
        ({"llama.rope.dimension_count": 8}, {}, "llama.rope.dimension_count is 8"),
        ({"llama.expert_count": 8}, {}, "llama.expert_count is 8"),
        ({"llama.embedding_scale": 12.0}, {}, "llama.embedding_scale is 12"),
        ({"llama.block_count": 2**30}, {}, "has no tensor blk.2.attn_norm.weight"),
        ({"llama.feed_forward_length": 64}, {}, r"blk.0.ffn_gate.weight has the shape \(96, 64\)"),
        ({"tokenizer.ggml.model": "t5"}, {}, 'tokenizer.ggml.model is "t5"'),
        ({"tokenizer.ggml.model": "gpt2", "tokenizer.ggml.pre": "falcon"}, {}, 'tokenizer.ggml.pre is "falcon"'),
        ({}, {"blk.0.attn_sinks.weight": (np.ones(4, np.float32), None)}, "does not use: blk.0.attn_sinks.weight"),
        ({}, {"output.weight": (np.ones((101, 36), np.uint8), gguf.GGMLQuantizationType.IQ4_NL)}, "is IQ4_NL"),
    ],
)
def test_what_is_not_understood_is_refused_by_name(metadata, tensors, message, llama, tmp_path):
    with pytest.raises(llm.CheckpointError, match=message):
        llm.load(write(tmp_path / "a.gguf", llama, metadata=metadata, tensors=tensors))


def test_a_file_that_is_cut_short_is_refused(llama, tmp_path):
    whole = write(path := tmp_path / "a.gguf", llama).read_bytes()
    for size in (0, 3, 100, len(whole) // 2, len(whole) - 64):
        path.write_bytes(whole[:size])
        with pytest.raises(llm.CheckpointError, match=r"a\.gguf cannot be read"):
            llm.load(path)


def test_every_part_of_a_file_on_the_hub_is_downloaded(llama, tmp_path, monkeypatch):
    (tmp_path / "hub").mkdir()
    write(tmp_path / "hub" / "a.gguf", llama, split_max_tensors=20)
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", lambda _, name: shutil.copy(tmp_path / name, tmp_path))
    assert llm.load("owner/name/hub/a-00001-of-00002.gguf").path == str(tmp_path / "a-00001-of-00002.gguf")


def test_a_folder_of_files_names_one(llama, tmp_path):
    write(tmp_path / "a.gguf", llama)
    with pytest.raises(llm.CheckpointError, match=r"name the file, such as .*a\.gguf"):
        llm.load(tmp_path)


def vocabulary(**keys):
    return {f"tokenizer.ggml.{key}": value for key, value in keys.items()}


def test_a_file_has_its_tokenizer_its_template_and_its_end_tokens(llama, tmp_path):
    texts = ["<s>", "<|im_end|>", *map(chr, range(33, 127)), "Ġ", "Ġa", "Ċ", "x1", "x2"]
    metadata = vocabulary(model="gpt2", pre="llama-bpe", tokens=texts, token_type=[3, 3] + [1] * 99, merges=["Ġ a"])
    metadata |= vocabulary(bos_token_id=0, eos_token_id=7)
    metadata["tokenizer.chat_template"] = "{{ bos_token }}{{ messages[0].content }}<|im_end|>"
    model = llm.load(write(tmp_path / "a.gguf", llama, metadata=metadata))
    assert model.encode("! a") == [0, 2, 97] and model.encode([{"role": "user", "content": "!"}]) == [0, 2, 1]
    assert model.decode([0, 2, 97, 1]) == "! a" and model._generation.end_tokens == {1, 7}


def test_qwen_s_vocabulary_splits_text_as_transformers_does():
    trained = transformers.Qwen2Tokenizer().train_new_from_iterator(TEXTS, 330, new_special_tokens=["<end>"])
    stored = json.loads(trained.backend_tokenizer.to_str())["model"]
    texts = sorted(stored["vocab"], key=stored["vocab"].get)
    # These join what only the rules of splitting keep apart.
    merges = [*map(tuple, stored["merges"]), ("1", "2"), ("o", "'"), ("Ċ", "Ġ")]
    texts += ["12", "o'", "ĊĠ"]
    theirs = transformers.Qwen2Tokenizer({text: n for n, text in enumerate(texts)}, merges, pad_token="<end>")
    kinds = [3 if text == "<end>" else 1 for text in texts]
    metadata = vocabulary(model="gpt2", pre="qwen2", tokens=texts, token_type=kinds, merges=list(map(" ".join, merges)))
    ours = read_vocabulary(Settings(metadata, Path(__file__)))[0]
    for text in TEXTS:
        assert ours.encode(text) == theirs.encode(text) and ours.decode(ours.encode(text)) == text.replace("<end>", "")


@pytest.mark.parametrize("prefixes", [True, False])
def test_sentencepiece_merges_the_pair_with_the_highest_score_first(prefixes):
    scores = {"▁": -9, "t": -9, "h": -9, "e": -9, "m": -9, "th": -3, "he": -1, "▁t": -2, "▁the": -4, "em": -0.5}
    texts = ["<unk>", "<s>", "<end>", *(f"<0x{n:02X}>" for n in range(256)), *scores]
    metadata = vocabulary(model="llama", tokens=texts, token_type=[2, 3, 3] + [6] * 256 + [1] * 10, bos_token_id=1)
    metadata |= vocabulary(scores=[0.0] * 259 + list(scores.values()), add_space_prefix=prefixes)
    ours = read_vocabulary(Settings(metadata, Path(__file__)))[0]
    pieces = ["<s>", *(["▁the"] if prefixes else ["t", "he"]), "▁t", "h", "em", "<0xC3>", "<0xA9>"]
    assert [texts[each] for each in ours.encode("the themé")] == pieces
    assert ours.decode(ours.encode("the themé")) == "the themé"
