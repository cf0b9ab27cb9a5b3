"""`tilemlir.llm` against transformers, on small random models and on a real one."""

import gc
import itertools
import pickle
import shutil
import subprocess
import sys
import weakref
from concurrent.futures import ThreadPoolExecutor

import huggingface_hub
import numpy as np
import pytest
import torch
import transformers
from checkpoint_harness import FAMILIES, PROMPTS, WORDS, assert_as, edit, peer, save
from target_harness import EMULATED, available

import tilemlir as tm
from tilemlir import llm
from tilemlir.examples.generate import MODEL, PROMPT
from tilemlir.llm import _engine, _pages
from tilemlir.runtime.lock import without_collection

TEMPLATE = "{% for each in messages %}w1 {{ each.content }} w2 {% endfor %}w1 {{ extra }}"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = save(tmp_path_factory.mktemp("model"))
    (folder / "chat_template.jinja").write_text(TEMPLATE)
    return folder


@pytest.fixture
def model(folder):
    return llm.load(folder, activations="f32")


def words(ids):
    return " ".join(f"w{each}" for each in ids)


@pytest.mark.behaviour
@pytest.mark.parametrize("family", FAMILIES)
def test_each_family_has_the_logits_and_the_greedy_tokens_of_transformers(family, tmp_path, chosen_target):
    if chosen_target.endswith("-emulated") and family not in ("qwen3_moe", "gemma3_text"):
        pytest.skip("the two last families have every kernel, and an emulator is slow")
    assert_as(peer(save(tmp_path, family)), llm.load(tmp_path, activations="f32"))


@pytest.mark.cuda_behaviour
def test_cuda_multiplies_in_the_dtype_of_the_weights(folder, chosen_target):
    with available(EMULATED if chosen_target == "cpu" else chosen_target):
        model = llm.load(folder, "cuda")
        assert model._engine._network.dtype == tm.bf16
        assert_as(peer(folder), model, atol=0.15)


@pytest.mark.cuda_behaviour
def test_a_cpu_gives_the_logits_of_hopper(folder, chosen_target, monkeypatch):
    monkeypatch.setenv("EMULATED_GPU", "sm_90")
    model = llm.load(folder, "cpu")
    before = model.generate(PROMPTS[0], 2)
    with tm.reproducible(mma="hopper"):
        with available(EMULATED if chosen_target == "cpu" else chosen_target):
            batch = llm.load(folder, "cuda").logits(PROMPTS[:2])
        assert model.logits(PROMPTS[0]).tobytes() == batch[0].tobytes()
    assert model.generate(PROMPTS[0], 2) == before


def test_the_interpreter_finds_no_race(folder):
    prompts, options = [[5, 6, 5], [7], [8, 9]], {"repetition_penalty": 2.0, "stop": ()}
    first = llm.load(folder).generate(prompts, 3, **options)[1][0]
    found = [llm.load(folder, each).generate(prompts, 3, **options | {"stop": first}) for each in ("interpret", "cpu")]
    assert found[0] == found[1] and not found[0][1] and found[0][0]


@pytest.mark.behaviour
def test_chunks_turns_and_a_growing_cache_change_no_token(folder, model, monkeypatch):
    prompts = [*PROMPTS, PROMPTS[2][:35], PROMPTS[0][::-1]]
    end = model.generate(PROMPTS[0], 3)[-1]
    expected = model.generate(prompts, 20, stop=end)
    assert len({len(each) for each in expected}) > 1
    monkeypatch.setattr(_engine, "_MOST_ROWS", 3)
    monkeypatch.setattr(_engine, "_MOST_TOKENS", 60)
    monkeypatch.setattr(_pages, "_LEAST_PAGES", 1)
    small = llm.load(folder, activations="f32")
    small._engine.chunk = 15
    assert small.generate(prompts, 20, stop=end) == expected
    assert small._engine._pages.count < sum(len(each) + 20 for each in prompts) / 16 * 1.5
    for ours, whole in zip(small.logits(PROMPTS, last=20), model.logits(PROMPTS), strict=True):
        np.testing.assert_allclose(ours, whole[-20:], atol=5e-5)


def test_prompts_have_no_padding_and_a_chat_reads_only_what_is_new(folder, model):
    model.generate(PROMPTS, 1)
    assert model._engine.tokens_read == sum(len(each) - 1 for each in PROMPTS)
    chats = [[{"role": "system", "content": words(range(3, 40))}] for _ in range(2)]
    for turn, messages in itertools.product(range(3), chats):
        messages.append({"role": "user", "content": words(range(50 + turn, 55 + turn + (messages is chats[0])))})
        before, answer = model._engine.tokens_read, model.chat(messages, 20)
        assert turn == 0 or model._engine.tokens_read - before < 10 + _pages.PAGE_SIZE
        assert answer == words(llm.load(folder).generate(model.encode(messages), 20))
        messages.append({"role": "assistant", "content": answer})


def test_pages_that_were_given_away_are_not_found_again(folder, monkeypatch):
    monkeypatch.setattr(_pages, "_LEAST_PAGES", 4)
    model, prompts = llm.load(folder), [PROMPTS[2], PROMPTS[2][::-1], PROMPTS[2][:20] + PROMPTS[0][:18]]
    expected = llm.load(folder).generate(prompts, 12)
    for number in np.random.default_rng(0).integers(0, 3, 20):
        assert model.generate(prompts[number], 12) == expected[number]
    assert model._engine._pages.count == 4


@pytest.mark.behaviour
def test_a_step_that_is_started_early_changes_no_token(model, monkeypatch):
    monkeypatch.setattr(_engine, "is_on_host", lambda _: True)
    expected = model.generate(PROMPTS[:2], 22)
    monkeypatch.setattr(_engine, "is_on_host", lambda _: False)
    assert model.generate(PROMPTS[:2], 22) == expected
    # Read in turn, each stream finds a step that the other has started.
    first, second = (model.stream(each, 22) for each in PROMPTS[:2])
    assert list(itertools.islice(zip(first, second, strict=True), 9)) == list(zip(*expected, strict=True))[:9]
    assert list(first) == expected[0][9:] and model.generate(PROMPTS[1], 22) == expected[1]
    end = expected[0][6]
    assert model.generate(PROMPTS[:2], 22, stop=end) == [each[: [*each, end].index(end)] for each in expected]


def test_streams_may_be_read_in_turn_abandoned_or_run_on_threads(model):
    expected = model.generate(PROMPTS, 30)
    assert list(zip(*(model.stream(each, 30) for each in PROMPTS), strict=True)) == list(zip(*expected, strict=True))
    assert list(model.stream(PROMPTS[:2], 2)) == [(n, expected[n][step]) for step in range(2) for n in range(2)]
    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(lambda prompt: model.generate(prompt, 30), PROMPTS)) == expected
    for _ in range(100):
        assert next(model.stream(PROMPTS[2][::-1], 30)) is not None
    gc.collect()
    assert model._engine._pages.count == _pages._LEAST_PAGES


def test_a_model_s_memory_goes_with_it_at_once(folder):
    model = llm.load(folder)
    model.generate(PROMPTS[0], 2)
    weights = weakref.ref(model._engine._network.weights.embeddings)
    with without_collection():
        del model
        assert weights() is None


def test_text_gives_text_and_ends_at_a_stop(model):
    ids = model.generate([5, 6], 12)
    # It carries on the prompt, so it starts with the space that its tokens lose where they are decoded alone.
    text = " " + words(ids)
    assert model.generate(["w5 w6", np.array([5, 6]), (5, 6)], 12) == [text, ids, ids] and model.decode(ids) == text[1:]
    assert list(model.stream("w5 w6", 3)) == [f" w{each}" for each in ids[:3]]
    stop = words(ids[3:5])[1:]
    assert model.generate("w5 w6", 12, stop=[stop, "x"]) == text[: text.index(stop)]
    assert model.generate("w5 w6", 4, stop=stop + " x") == " " + words(ids[:4])
    assert model.generate([5, 6], 12, stop=[ids[4]]) == ids[: ids.index(ids[4])]
    assert (model.generate([], 5), model.generate(["w5", [5]], 0)) == ([], ["", []])
    messages = [{"role": "user", "content": "w7"}]
    assert model.chat(messages, 4, variables={"extra": "w9"}) == model.generate("w1 w7 w2 w1 w9", 4)[1:]


def test_a_stop_may_be_the_text_of_a_special_token(folder, model, tmp_path):
    ids, copy = model.generate([5, 6], 12), shutil.copytree(folder, tmp_path / "copy")
    edit(copy / "tokenizer_config.json", {"additional_special_tokens": [special := f"w{ids[4]}"]})
    assert llm.load(copy).generate("w5 w6", 12, stop=special).split() == words(ids[: ids.index(ids[4])]).split()


def test_new_settings_do_not_record_the_layers_again(model):
    greedy, _ = model.generate([5, 6], 9), model.generate([5, 6], 9, temperature=2.0)
    assert model.generate([5, 6], 9, temperature=1e-9) == greedy and len(model._engine._decoders) == 1


def test_with_no_limit_it_fills_the_positions_and_needs_no_tokenizer(folder, tmp_path):
    copy = shutil.copytree(folder, tmp_path / "copy", ignore=shutil.ignore_patterns("tokenizer.json"))
    model = llm.load(edit(copy / "config.json", {"max_position_embeddings": 40}).parent)
    assert len(model.generate(PROMPTS[0])) == 40 - len(PROMPTS[0])
    with pytest.raises(tm.ArgumentError, match=r"needs 23 \+ 18 tokens, and the model has 40 positions"):
        model.generate(PROMPTS[0], 18)
    with pytest.raises(llm.CheckpointError, match="takes only token ids"):
        model.generate("w1", 1)


@pytest.mark.parametrize("file", ["generation_config.json", "config.json"])
def test_the_checkpoint_s_repetition_penalty_and_end_tokens_apply_as_in_transformers(file, folder, tmp_path):
    def both():
        reference = peer(copy)
        tokens = reference.generate(torch.tensor([[5, 6, 7]]), do_sample=False, max_new_tokens=20)[0, 3:].tolist()
        ours = llm.load(copy).generate([5, 6, 7], 20)
        assert ours == [each for each in tokens if each != reference.generation_config.eos_token_id]
        return tokens

    copy = shutil.copytree(folder, tmp_path / "copy")
    plain = both()
    if file == "config.json":
        (copy / "generation_config.json").unlink()
    edit(copy / file, {"repetition_penalty": 3.0, "do_sample": True, "typical_p": 0.5})
    penalised = both()
    assert penalised != plain == llm.load(copy).generate([5, 6, 7], 20, repetition_penalty=1)
    edit(copy / "config.json", {"eos_token_id": penalised[5]})
    assert len(both()) == (6 if file == "config.json" else 20)
    assert llm.load(copy).generate([5, 6, 7], 20, stop=()) == penalised


@pytest.mark.parametrize(("stored", "given"), [({}, {}), ({"top_k": 12, "top_p": 0.1}, {"top_p": 0.6, "min_p": 0.1})])
def test_samples_follow_the_odds_that_transformers_gives(stored, given, folder, tmp_path):
    model = llm.load(edit(shutil.copytree(folder, tmp_path / "copy") / "generation_config.json", stored).parent)
    scores = torch.tensor(model.logits([4])).double() / 0.7
    for name, value in (stored | given).items():
        scores = getattr(transformers, f"{name.title().replace('_', '')}LogitsWarper")(value)(None, scores)
    drawn, expected = np.ravel(model.generate([[4]] * 2048, 1, temperature=0.7, **given)), 2048 * scores.softmax(1)[0]
    assert expected[drawn].all() and len(set(drawn)) > 2
    assert (np.abs(np.bincount(drawn, minlength=WORDS) - expected.numpy()) <= 4.5 * expected.sqrt().numpy()).all()


@pytest.mark.behaviour
def test_each_prompt_has_its_own_random_numbers_in_any_batch(model):
    first, copy, other = np.array(model.generate([[1, 2], [1, 2], [4]], 40, temperature=np.inf, seed=-3))
    assert (first == copy).sum() < 5 and (first == other).sum() < 5 and len(set(first)) > 25
    assert model.generate([4], 40, temperature=np.inf, seed=-3) == other.tolist()
    mixed = model.generate([[4]] * 3, 9, temperature=[1e-44, np.inf, np.inf], seed=[0, -3, 5])
    assert mixed[:2] == [model.generate([4], 9), other[:9].tolist()] and mixed[2] != mixed[1]


@pytest.mark.behaviour
def test_reproducible_logits_have_the_same_bits_alone_and_in_a_batch(model):
    with tm.reproducible():
        assert llm.load(model.path)._engine._network.dtype == tm.f32
        assert np.concatenate(model.logits(PROMPTS[::2])).tobytes() == b"".join(map(model.logits, PROMPTS[::2]))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda model: model.generate("", 1), "empty prompt"),
        (lambda model: model.stream([[1], []], 1), "empty prompt"),
        (lambda model: model.generate([1, WORDS], 1), f"has the token {WORDS}"),
        (lambda model: model.generate([-1], 1), "has the token -1"),
        (lambda model: model.generate([1.5], 1), "must be an integer"),
        (lambda model: model.generate(b"w1", 1), "not a bytes"),
        (lambda model: model.generate([None], 1), "has a NoneType"),
        (lambda model: model.generate([1], -1), "'tokens' must be an integer from 0"),
        (lambda model: model.generate([1], 10**15), "positions"),
        (lambda model: model.generate([1], 1, topk=3), "'topk' is not known"),
        (lambda model: model.generate([1], 1, temperature=-1), "'temperature'"),
        (lambda model: model.generate([1], 1, temperature=np.nan), "'temperature'"),
        (lambda model: model.generate([1], 1, top_p=[0.5, 0.5]), "one for each of the 1 prompts"),
        (lambda model: model.generate([1], 1, top_k="3"), "'top_k'"),
        (lambda model: model.generate([1], 1, repetition_penalty=0), "'repetition_penalty'"),
        (lambda model: model.generate([1], 1, seed=0.5), "'seed'"),
        (lambda model: model.generate([1], 1, stop="a"), "only end at an id"),
        (lambda model: model.generate("w1", 1, stop=[""]), "empty string"),
        (lambda model: model.chat("w1", 1), "'messages' must be a list"),
        (lambda model: model.chat({"role": "user", "content": "w1"}, 1), "'messages' must be a list"),
        (lambda model: model.generate("w1 " * 10**7, 1), "needs more than 4096 tokens"),
        (lambda model: model.generate("w1 \udc80", 1), "lone surrogate"),
        (lambda model: pickle.dumps(model), "cannot be pickled"),
        (lambda model: model.chat([{"content": "w1"}], 1), "must each have"),
        (lambda model: llm.load(model.path, quantize="int3"), "'quantize' must be one of"),
        (lambda model: llm.load(model.path, activations="int4"), "'activations' must be one of"),
        (lambda model: llm.load(model.path, activations="int8"), "needs quantised weights"),
        (lambda model: llm.load(model.path, "tpu"), "no target 'tpu'"),
        (lambda model: llm.load(f"{model.path}/gone.gguf"), "there is no such file"),
        (lambda model: llm.load(f"{model.path}/model.safetensors"), "model.safetensors cannot be read"),
    ],
)
def test_a_bad_call_is_refused_at_its_line(call, message, model):
    with pytest.raises(tm.Error, match=message) as caught:
        call(model)
    assert caught.value.location.file == __file__ and not model._engine.tokens_read


def test_a_long_prompt_shows_its_progress(model, monkeypatch, capsys):
    original = _engine.tqdm
    monkeypatch.setattr(_engine, "tqdm", lambda **options: original(**options | {"delay": 0, "mininterval": 0}))
    model._engine.chunk = 20
    model.generate(PROMPTS[2], 1)
    assert "20/37" in capsys.readouterr().err


def test_it_imports_no_pytorch():
    source = "import sys, tilemlir as tm; assert tm.llm.load and not {'torch', 'transformers'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", source], check=True)


def test_64_greedy_tokens_of_the_real_model_equal_those_of_transformers():
    try:
        huggingface_hub.hf_hub_download(MODEL, "config.json")
    except Exception as error:
        pytest.skip(f"{MODEL} cannot be downloaded here: {error}")
    model, chat = llm.load(MODEL), [{"role": "user", "content": PROMPT}]
    tokenizer = transformers.AutoTokenizer.from_pretrained(model.path)
    prompt = model.encode(chat)
    assert prompt == tokenizer.apply_chat_template(chat, add_generation_prompt=True)["input_ids"]
    tokens = model.generate(prompt, 64, stop=())
    # One pass over the whole text gives what each step of greedy decoding would.
    reference = transformers.AutoModelForCausalLM.from_pretrained(model.path, dtype=torch.float32)
    assert tokens == reference(torch.tensor([prompt + tokens[:-1]])).logits[0, -64:].argmax(1).tolist()
    assert model.chat(chat, 16) == tokenizer.decode(tokens[:16])
    # Each of these characters takes several tokens.
    pieces = list(model.stream("🦊🐙🦊🐙🦊🐙🦊🐙", 6))
    assert set(pieces[:2]) <= {"🦊", "🐙"}
