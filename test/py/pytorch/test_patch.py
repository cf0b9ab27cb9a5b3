"""`tilemlir.torch.patch`, on small random models against themselves in f64."""

import copy
import io
import os
import warnings

import pytest
import torch
from support import refused
from torch_harness import assert_close

import tilemlir as tm
from tilemlir import ops
from tilemlir.program import STATISTICS
from tilemlir.torch import _layers, patch

transformers = pytest.importorskip("transformers", reason="these tests need the models of transformers")
pytestmark = [pytest.mark.behaviour, pytest.mark.heavy]

SIZES = dict(vocab_size=50, hidden_size=32, intermediate_size=40, num_hidden_layers=2, head_dim=8)  # noqa: C408
HEADS = {"num_attention_heads": 4, "num_key_value_heads": 2}
TOKENS = torch.randint(50, (2, 9), generator=torch.Generator().manual_seed(0))
PADDING = (torch.arange(9) >= torch.tensor([[0], [3]])).long()


def build(family="llama", device="cpu", implementation="sdpa", **options):
    torch.manual_seed(0)
    special = {"pad_token_id": 0, "bos_token_id": None, "eos_token_id": None}
    config = transformers.AutoConfig.for_model(family, **SIZES, **HEADS, **special, **options)
    model = transformers.AutoModelForCausalLM.from_config(config, attn_implementation=implementation)
    for parameter in model.parameters():
        parameter.data.normal_(float(parameter.ndim == 1) / 2, 0.2)
    return model.to(device).eval()


def assert_same_logits(model, oracle, tolerance=1e-4, mask=PADDING):
    tokens, mask = TOKENS.to(model.device), None if mask is None else mask.to(model.device)
    logits = []
    for each in (model, oracle):
        torch.manual_seed(0)  # For dropout.
        with torch.no_grad():
            logits.append(each(tokens, attention_mask=mask).logits[:, 3:])
    assert_close(*logits, tolerance)


@pytest.fixture
def called(monkeypatch):
    """The names of the ops that have run."""
    names = set()
    for name in ops.__all__:
        op = getattr(ops, name)
        monkeypatch.setattr(ops, name, lambda *a, name=name, op=op, **k: names.add(name) or op(*a, **k))
    return names


@pytest.mark.parametrize(
    ("family", "options"),
    [
        ("llama", {}),
        ("mistral", {"sliding_window": 4}),
        ("ministral", {"sliding_window": 4}),
        ("qwen2", {}),
        ("qwen3", {}),
        ("granite", {"attention_multiplier": 0.7}),
    ],
)
def test_logits_match(family, options, device, called):
    model = build(family, device, **options)
    oracle, parameters = copy.deepcopy(model).double(), model.state_dict(keep_vars=True)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert patch(patch(model)) is model
    assert [*map(id, model.state_dict(keep_vars=True).values())] == [*map(id, parameters.values())]
    assert_same_logits(oracle, oracle)
    assert not called, "another instance was changed"
    assert_same_logits(model, oracle)
    assert_same_logits(model, oracle, mask=None)
    assert called == {"rmsnorm", "rope", "swiglu", "linear", "attention"}


@pytest.mark.parametrize(("cache", "padded"), [("dynamic", True), ("dynamic", False), ("static", False)])
def test_generate(cache, padded, device):
    options = {"max_new_tokens": 5, "do_sample": False, "output_logits": True, "return_dict_in_generate": True}
    options |= {"attention_mask": (PADDING if padded else torch.ones_like(PADDING)).to(device), "disable_compile": True}
    ours, theirs = (
        model.generate(TOKENS.to(device), cache_implementation=cache, **options)
        for model in (patch(build(device=device)), build(device=device).double())
    )
    assert torch.equal(ours.sequences, theirs.sequences)
    assert_close(torch.stack(ours.logits), torch.stack(theirs.logits), 1e-4)


def test_bf16_and_autocast(device):
    model, oracle = patch(build(device=device)), build(device=device).double()
    with torch.autocast(device, torch.bfloat16):
        assert_same_logits(model, oracle, 0.05)
    assert_same_logits(model.bfloat16(), oracle, 0.05)


def test_copies_have_their_own_weights_and_stay_patched(device, called):
    model, file = patch(build(device=device)), io.BytesIO()
    torch.save(model, file)
    copies = copy.deepcopy(model), torch.load(io.BytesIO(file.getvalue()), weights_only=False)
    for parameter in model.parameters():
        parameter.data.zero_()
    for each in copies:
        called.clear()
        assert_same_logits(each, build(device=device))
        assert "attention" in called


def test_a_patched_model_compiles_to_one_graph(device):
    model = patch(build(device=device))
    assert_same_logits(torch.compile(model, fullgraph=True, backend="eager"), build(device=device))


@pytest.mark.parametrize(
    ("family", "options", "message", "unused"),
    [
        ("llama", {"hidden_act": "gelu"}, "LlamaMLP, since its activation is GELU", "swiglu"),
        ("llama", {"implementation": "eager"}, 'LlamaAttention, since .* "eager"', "attention"),
        ("mixtral", {"num_local_experts": 2, "hidden_act": "relu"}, "MixtralExperts, since its activation", "moe"),
    ],
)
def test_what_computes_something_else_is_left_alone(family, options, message, unused, device, called):
    with pytest.warns(UserWarning, match=message):
        model = patch(build(family, device, **options))
    assert_same_logits(model, build(family, device, **options))
    assert "rmsnorm" in called and unused not in called


def test_calls_that_compute_something_else_are_left_alone(device):
    model, oracle = (build(device=device, attention_dropout=0.5) for _ in range(2))
    patch(model)
    assert_same_logits(model, oracle, mask=torch.linspace(-3, 3, 162).view(2, 1, 9, 9).sin())
    with pytest.warns(UserWarning, match="attention dropout"):
        assert_same_logits(model.train(), oracle.train())


def test_a_hook_on_an_activation_runs(device):
    model, oracle = (build(device=device) for _ in range(2))
    for each in (patch(model), oracle):
        each.model.layers[0].mlp.act_fn.register_forward_hook(lambda module, inputs, result: 2 * result)
    assert_same_logits(model, oracle)


def test_other_models_are_refused():
    with refused("can patch nothing in a GemmaForCausalLM.*GemmaRMSNorm", tm.ArgumentError):
        patch(build("gemma"))  # here
    with refused("must be a torch.nn.Module, not a str", tm.ArgumentError):
        patch("llama")  # here


def gradients(model, device, rows):
    """Of the mean of the rows' losses."""
    for row in rows:
        tokens, mask = TOKENS[row, None].to(device), PADDING[row, None].to(device)
        labels = tokens.masked_fill(mask.cumsum(1) < 2, -100)
        (model(tokens, attention_mask=mask, labels=labels).loss / len(rows)).backward()
    return [parameter.grad for parameter in model.parameters()]


EXPERTS = {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 24}


@pytest.mark.cpu_only
@pytest.mark.parametrize(
    ("family", "options", "used"),
    [
        ("gemma3_text", {"sliding_window": 4, "final_logit_softcapping": 2.0}, "cross_entropy"),
        ("phi3", {"partial_rotary_factor": 0.5}, "linear_cross_entropy"),
        ("smollm3", {"no_rope_layers": [1, 0]}, "rope"),
        ("olmo2", {"tie_word_embeddings": True}, "rmsnorm"),
        ("qwen3_moe", EXPERTS, "moe"),
        ("mixtral", {"num_local_experts": 3}, "moe"),
    ],
)
def test_gradients_match(interpreter, family, options, used, called):
    model, oracle = (build(family, **options).train() for _ in range(2))
    with warnings.catch_warnings(action="error"):
        patch(model)
    for pair in zip(gradients(model, "cpu", [1]), gradients(oracle, "cpu", [1]), strict=True):
        assert_close(*pair, 1e-4)
    assert used in called


class Doubled(torch.autograd.Function):
    forward = staticmethod(lambda ctx, x: 2 * x)
    backward = staticmethod(lambda ctx, grad: 2 * grad)


@pytest.mark.cpu_only
@pytest.mark.parametrize("change", ["adapter", "hook", "function", "autocast", "items"])
def test_the_output_layer_in_training(interpreter, change, called):
    found = []
    for model in (patch(build()).train(), build().train()):
        if change == "adapter":
            peft = pytest.importorskip("peft")
            torch.manual_seed(0)
            model = peft.get_peft_model(
                model, peft.LoraConfig(target_modules=["q_proj", "lm_head"], init_lora_weights=False)
            )
        if change == "hook":
            model.lm_head.register_forward_hook(lambda module, inputs, result: 2 * result)
        with torch.autocast("cpu", enabled=change == "autocast"):
            result = model(TOKENS, labels=TOKENS, num_items_in_batch=torch.tensor(5) if change == "items" else None)
        assert result.logits.shape == (2, 9, 50)
        loss = result.loss + (Doubled.apply(result.logits).square().mean() if change == "function" else 0)
        found.append(
            [
                loss,
                result.logits + 0,
                *torch.autograd.grad(loss, [each for each in model.parameters() if each.requires_grad]),
            ]
        )
    for pair in zip(*found, strict=True):
        assert_close(*pair, 0.1 if change == "autocast" else 1e-4)
    assert ("linear_cross_entropy" in called) == (change not in ("adapter", "hook"))


@pytest.mark.cpu_only
def test_unmade_logits_give_nothing_stale(interpreter):
    model = patch(build()).train()
    result = model(TOKENS, labels=TOKENS)
    with pytest.raises(tm.ArgumentError, match="does not pass through its logits"):
        result.logits.retain_grad()
    result.loss.backward()
    torch.optim.SGD(model.parameters(), 0.1).step()
    with pytest.raises(tm.ArgumentError, match="its weights have changed"):
        result.logits.argmax(-1)


@pytest.mark.cpu_only
@pytest.mark.parametrize("mma", ["strict", "native", "hopper"])
def test_in_reproducible_mode_no_product_is_pytorchs(interpreter, monkeypatch, mma):
    """The interpreter's bits are the compiled code's, but for math functions."""
    monkeypatch.setitem(_layers._HAS_INSTRUCTIONS, torch.bfloat16, True)
    model = patch(build("qwen3_moe", **EXPERTS)).bfloat16()
    with tm.reproducible(mma=mma), torch.no_grad():
        with torch.profiler.profile() as profile:
            together = model(TOKENS).logits
        assert "aten::linear" not in {each.name for each in profile.events()}
        start = model(TOKENS[1:, :8])
        last = model(TOKENS[1:, 8:], past_key_values=start.past_key_values)
    assert torch.equal(torch.cat([start.logits, last.logits], 1), together[1:])


@pytest.mark.cpu_only
def test_few_lengths_compile_anything():
    model, stalls = patch(build()).train(), 0
    for length in (20, 45, 100, 200, 300, 512, 700, 1100, 2048):
        tokens, before = torch.randint(50, (2, length)), STATISTICS.compilations + STATISTICS.cache_hits
        model(tokens, labels=tokens).loss.backward()
        stalls += STATISTICS.compilations + STATISTICS.cache_hits > before
    assert 1 <= stalls <= 2


def train(rank, folder, device):
    os.environ["GLOO_SOCKET_IFNAME"] = "lo0" if os.uname().sysname == "Darwin" else "lo"
    torch.set_num_threads(1)
    torch.distributed.init_process_group("gloo", init_method=(folder / "store").as_uri(), rank=rank, world_size=2)
    model = torch.nn.parallel.DistributedDataParallel(patch(build(device=device)).train())
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        found = gradients(model, device, [rank])
    assert "tilemlir::attention_with_lseBackward" in {event.name for event in profile.events()}
    torch.optim.SGD(model.parameters(), 0.1).step()
    torch.save((found, [each.detach() for each in model.parameters()]), folder / f"{rank}.pt")
    torch.distributed.destroy_process_group()


def test_a_training_step_in_two_processes(device, tmp_path):
    oracle = build(device=device).double().train()
    expected = gradients(oracle, device, [0, 1])
    alone = gradients(patch(build(device=device)).train(), device, [0, 1])  # Which fills the cache for the two.
    torch.multiprocessing.spawn(train, (tmp_path, device), nprocs=2)
    (first, stepped), (second, also_stepped) = (torch.load(tmp_path / f"{rank}.pt") for rank in range(2))
    for found in (alone, first, second):
        for pair in zip(found, expected, strict=True):
            assert_close(*pair, 1e-4)
    assert all(map(torch.equal, stepped, also_stepped))
    assert not any(map(torch.equal, stepped, build(device=device).parameters()))
