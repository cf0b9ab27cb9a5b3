"""The examples make the same prompt as transformers from a checkpoint's tokenizer and chat template."""

import json

import pytest
import tokenizers
import transformers
from checkpoint_harness import edit
from tokenizers import decoders, normalizers, pre_tokenizers, processors

from tilemlir.llm import CheckpointError
from tilemlir.llm._template import read_template
from tilemlir.llm._tokenizer import read_tokenizer

TEXT = "a b</s>c <é> <new>d  <extra>"
MESSAGES = [{"role": "user", "content": TEXT}]
NAMES = ("bos_token", "eos_token", "unk_token", "pad_token", "sep_token", "image_token", "additional_special_tokens")
EVERY_TOKEN = "".join(f"{{{{ {name} is defined }}}}{{{{ {name} }}}}a" for name in NAMES) + "{{ messages[0].content }}"
CONFIG = "tokenizer_config.json"


def write(folder, files, family="llama", is_byte_level=True):
    """A tokenizer with a token for each byte, in the manner of GPT-2's or of Llama 2's, and the given files."""
    marks = ["<unk>", "<s>", "</s>", "<|endoftext|>"]
    pieces = sorted(pre_tokenizers.ByteLevel.alphabet()) if is_byte_level else [f"<0x{n:02X}>" for n in range(256)]
    vocabulary = {piece: number for number, piece in enumerate([*marks, *pieces, "▁"])}
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE(vocabulary, [], byte_fallback=not is_byte_level))
    if is_byte_level:
        tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
        tokenizer.decoder = decoders.ByteLevel()
    else:
        tokenizer.normalizer = normalizers.Sequence([normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")])
        tokenizer.decoder = decoders.Sequence([decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()])
    tokenizer.add_special_tokens(marks)
    tokenizer.post_processor = processors.TemplateProcessing("<s> $A", special_tokens=[("<s>", 1)])
    tokenizer.save(str(folder / "tokenizer.json"))
    edit(folder / "config.json", {"model_type": family})
    for name, content in files.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(content, "utf-8") if isinstance(content, str) else edit(folder / name, content)
    return folder


def rendered(folder):
    special_tokens = read_tokenizer(folder).special_tokens
    return read_template(folder).render(MESSAGES, special_tokens)


def assert_as_transformers(folder):
    ours, theirs = read_tokenizer(folder), transformers.AutoTokenizer.from_pretrained(folder)
    assert rendered(folder) == theirs.apply_chat_template(MESSAGES, add_generation_prompt=True, tokenize=False)
    tokens = ours.encode(rendered(folder), add_special_tokens=False)
    assert tokens == theirs.apply_chat_template(MESSAGES, add_generation_prompt=True)["input_ids"]
    assert ours.encode(TEXT) == theirs(TEXT)["input_ids"]
    assert ours.decode(tokens) == theirs.decode(tokens, skip_special_tokens=True)


@pytest.mark.parametrize(
    "template",
    [
        "{% if tools is not none %}tools{% endif %}{{ documents }}{{ add_generation_prompt }}{{ date is defined }}",
        "{% for n in range(5) %}{% if not n %}{% continue %}{% elif n == 3 %}{% break %}{% endif %}{{ n }}{% endfor %}",
        "{% set a = 1 %}\n  {% generation %}\n{% set a = 2 %}{{ a }}\n {%- endgeneration %}\n{{ a }}\n\n",
        "{{ messages | tojson }}{{ {'b': 1, 'a': '<é>'} | tojson(indent=2) }}{{ '<' + 'é' | tojson(true) }}",
        "{% set ns = namespace({'a': 1}, self=2) %}{% set ns.a = dict(b=dict.fromkeys('c')) %}{{ ns.a }}{{ ns.self }}",
        "{{ strftime_now('%%%C') }}{{ raise_exception is defined }}",
    ],
)
def test_a_template_has_what_transformers_gives_it(template, tmp_path):
    assert_as_transformers(write(tmp_path, {CONFIG: {"chat_template": template}}))


@pytest.mark.parametrize(
    "files",
    [
        {CONFIG: {"chat_template": [{"name": name, "template": name} for name in ("tool_use", "default", "rag")]}},
        {CONFIG: {"chat_template": {"tool_use": "a", "default": "b"}}},
        {CONFIG: {"chat_template": "a"}, "chat_template.jinja": "é\r\nb\n"},
        {CONFIG: {"chat_template": "a"}, "chat_template.json": {"chat_template": "b"}},
        {"chat_template.jinja": "a", "additional_chat_templates/tool_use.jinja": "b"},
        {"chat_template.jinja": "a", "additional_chat_templates/default.jinja": "b"},
    ],
)
def test_of_several_templates_it_takes_the_one_that_transformers_does(files, tmp_path):
    assert_as_transformers(write(tmp_path, files))


def test_a_processor_s_template_serves_where_there_is_no_other(tmp_path):
    assert read_template(write(tmp_path, {})) is None
    edit(tmp_path / "chat_template.json", {"chat_template": "a"})
    assert read_template(tmp_path).source == "a"


NEW = {"content": "<new>", "special": False, "normalized": False, "lstrip": True}
CUT = {"direction": "Right", "max_length": 4, "strategy": "LongestFirst", "stride": 0}
PAD = {"strategy": {"Fixed": 300}, "direction": "Left", "pad_id": 0, "pad_type_id": 0, "pad_token": "<unk>"}


@pytest.mark.parametrize(
    "files",
    [
        {},
        {"tokenizer.json": {"truncation": CUT, "padding": PAD}},
        {CONFIG: {"bos_token": {"__type": "AddedToken", "content": "<s>"}, "pad_token": "<extra>", "eos_token": None}},
        {CONFIG: {"image_token": "<new>", "additional_special_tokens": ["<extra>"]}},
        {CONFIG: {"extra_special_tokens": {"image_token": "<new>"}}},
        {CONFIG: {"extra_special_tokens": ["<new>"], "additional_special_tokens": ["<extra>"]}},
        {CONFIG: {"add_bos_token": False, "add_eos_token": True, "eos_token": "</s>", "model_max_length": 4}},
        {CONFIG: {"clean_up_tokenization_spaces": True}},
        {CONFIG: {"added_tokens_decoder": {"261": NEW}}, "special_tokens_map.json": {"bos_token": "<s>"}},
        {CONFIG: {"added_tokens_decoder": {"2": {"content": "</s>", "special": True, "rstrip": True}}}},
        {CONFIG: {"bos_token": "<unk>"}, "special_tokens_map.json": {"bos_token": {"content": "<s>"}}},
        {"added_tokens.json": {"<new>": 261}, "special_tokens_map.json": {"additional_special_tokens": ["<extra>"]}},
        {CONFIG: {"tokenizer_class": "GPT2Tokenizer", "add_prefix_space": True, "unk_token": None}},
        {CONFIG: {"tokenizer_class": "LlamaTokenizerFast"}},
        {CONFIG: {"tokenizer_class": "PreTrainedTokenizerFast", "add_prefix_space": True}},
    ],
)
def test_the_files_beside_a_tokenizer_count_as_in_transformers(files, tmp_path):
    assert_as_transformers(write(tmp_path, files | {"chat_template.jinja": EVERY_TOKEN}))


@pytest.mark.parametrize(
    ("family", "settings"),
    [
        ("llama", {}),
        ("llama", {"legacy": True}),
        ("llama", {"legacy": None, "add_prefix_space": False}),
        ("llama", {"tokenizer_class": "CodeLlamaTokenizer", "legacy": True}),
        ("mistral", {"legacy": False}),
        ("qwen2", {}),
        ("qwen3", {"tokenizer_class": "Qwen2Tokenizer"}),
    ],
)
def test_each_class_marks_spaces_and_names_tokens_as_in_transformers(family, settings, tmp_path):
    files = {CONFIG: {"tokenizer_class": "LlamaTokenizer", "chat_template": EVERY_TOKEN} | settings}
    assert_as_transformers(write(tmp_path, files, family, is_byte_level=family.startswith("qwen")))


def test_gemma_s_tokens_are_named_as_in_transformers(tmp_path):
    files = {CONFIG: {"tokenizer_class": "GemmaTokenizer", "chat_template": EVERY_TOKEN}}
    write(tmp_path, files, "gemma3_text", is_byte_level=False)
    spaces = {"type": "Replace", "pattern": {"String": " "}, "content": "▁"}
    assert_as_transformers(edit(tmp_path / "tokenizer.json", {"normalizer": spaces}).parent)


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({CONFIG: {"chat_template": [{"name": "rag", "template": "a"}]}}, r"named default, only \['rag'\]"),
        ({CONFIG: {"chat_template": "a"}, "additional_chat_templates/rag.jinja": "b"}, "named default"),
        ({CONFIG: {"chat_template": 5}}, "chat_template is 5"),
        ({"chat_template.jinja": "{{ raise_exception('no users') }}"}, r"chat_template\.jinja failed: no users"),
        ({"chat_template.jinja": "{{ 1 + 'a' }}"}, "failed: unsupported operand"),
        ({"chat_template.jinja": ""}, "gives an empty prompt"),
        ({"tokenizer.json": {"version": 5}}, r"tokenizer\.json cannot be read: invalid type: .* a string\n"),
        ({"chat_template.jinja": "{% if %}"}, "failed: Expected an expression"),
        ({"chat_template.jinja": "{{ namespace(_a=1) }}"}, "cannot hold _a"),
        ({"chat_template.jinja": "{{ dict.clear(messages[0]) }}"}, "no attribute 'clear'"),
        ({CONFIG: {"split_special_tokens": True}}, "split_special_tokens is true"),
        ({CONFIG: {"tokenizer_class": "OwnTokenizer"}}, "tokenizer_class is"),
        ({CONFIG: {"auto_map": {"AutoTokenizer": ["own.Tokenizer", None]}}}, "auto_map is"),
        ({CONFIG: {"bos_token": 1}}, "bos_token is 1"),
        ({CONFIG: {"added_tokens_decoder": {"300": NEW}}}, "'<new>' is token 300, .* would be 261"),
        ({CONFIG: json.dumps([])}, "must hold a JSON object"),
    ],
)
def test_what_is_not_understood_is_refused_by_name(files, message, tmp_path):
    with pytest.raises(CheckpointError, match=message):
        rendered(write(tmp_path, files))
