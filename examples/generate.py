"""Streams text from a language model, with all arithmetic in tilemlir kernels, and no PyTorch.

It is the command line of `tilemlir.llm`, and needs the `llm` extra. The checkpoint's end tokens and repetition penalty
apply, and with --temperature so do its top_k, top_p and min_p.
"""

import argparse
import hashlib
import os
import statistics
import sys
import time
from collections.abc import Sequence
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import tilemlir as tm
from tilemlir import llm

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
PROMPT = "Explain in a few paragraphs why the sky is blue, and why sunsets are red."
SETTINGS = {"top_k": int, "top_p": float, "min_p": float, "repetition_penalty": float}


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("prompts", nargs="*", metavar="PROMPT", help="several run as one batch")
    add("--model", default=MODEL, help="a checkpoint folder, a .gguf file, or a model on Hugging Face's hub")
    add("--target", default="cpu", help="cpu, cuda, vulkan or metal")
    add("--tokens", type=int, default=200, help="the most to generate (default 200)")
    add("--temperature", type=float, default=0.0, help="0, the default, always takes the likeliest token")
    for name, kind in SETTINGS.items():
        add(f"--{name.replace('_', '-')}", type=kind, help="by default the checkpoint's")
    add("--seed", type=int, default=0)
    add("--system", help="a system prompt")
    add("--chat", action="store_true", help="answer the prompts, and then each line of the input, as one conversation")
    add("--raw", action="store_true", help="continue the text, in place of answering it as a chat")
    add("--quantize", metavar="FORMAT", help="round the weights as they are loaded: int8, int4, Q8_0, Q4_0 and so on")
    add("--activations", help="int8 or fp8 for quantised weights; f32 in place of CUDA's 16 bits")
    add("--reproducible", action="store_true", help="give a prompt the same logits alone and in any batch")
    add("--compare", action="store_true", help="check greedy tokens against transformers, and time both on the CPU")
    options = parser.parse_args()
    if options.tokens < 1 or not options.temperature >= 0:
        parser.error("--tokens is at least 1, and --temperature at least 0")
    if options.compare and (options.temperature or len(options.prompts) > 1 or options.tokens < 3 or options.chat):
        parser.error("--compare takes one prompt, no --temperature or --chat, and at least 3 tokens")
    if options.raw and (options.chat or options.system is not None):
        parser.error("--raw uses no chat template, so it takes no --chat or --system")
    if not options.temperature and any(getattr(options, name) is not None for name in ("top_k", "top_p", "min_p")):
        parser.error("--top-k, --top-p and --min-p need a --temperature")
    return options


def answer(model: llm.Model, prompts: Sequence[Any], options: Any) -> str:
    """The first answer is printed as it comes, and the others at the end."""
    for number, logits in enumerate(model.logits(prompts, last=1) if options.reproducible else ()):
        print(f"logits of prompt {number}: SHA-256 {hashlib.sha256(logits).hexdigest()[:16]}", file=sys.stderr)
    settings = {name: getattr(options, name) for name in ("seed", "temperature", *SETTINGS)}
    answers, times = [""] * len(prompts), []
    for number, piece in model.stream(prompts, options.tokens, **settings):
        times.append(time.perf_counter())
        answers[number] += piece
        print(piece * (number == 0), end="", flush=True)
    print("", *answers[1:], sep="\n\n")
    # The first step compiles.
    if (count := sum(len(model.encode(each)) for each in answers if each) - len(prompts)) > 1 and times[-1] > times[0]:
        print(f"about {count / (times[-1] - times[0]):.0f} tokens a second on {model.target}", file=sys.stderr)
    return answers[0]


def converse(model: llm.Model, messages: list[dict[str, str]], options: Any) -> None:
    prompts = list(options.prompts)
    while True:
        print("> " * (not prompts and sys.stdin.isatty()), end="", file=sys.stderr, flush=True)
        if not (line := prompts.pop(0) if prompts else sys.stdin.readline()):
            return
        if line.strip():
            messages.append({"role": "user", "content": line.strip()})
            messages.append({"role": "assistant", "content": answer(model, [messages], options)})


def compare(model: llm.Model, prompt: list[int], count: int, penalty: float | None) -> None:
    """The two take turns. The faster of transformers' f32 and bf16 is the one to beat."""
    import torch
    import transformers

    def ours() -> list[tuple[int, float]]:
        tokens = model.stream(prompt, count, stop=(), repetition_penalty=penalty)
        return [(token, time.perf_counter()) for token in tokens]

    def theirs(peer: Any) -> list[tuple[int, float]]:
        seen, ids = [], torch.tensor([prompt])
        streamer = SimpleNamespace(put=lambda new: seen.append((int(new.ravel()[0]), time.perf_counter())), end=list)
        peer.generation_config = transformers.GenerationConfig(
            do_sample=False,
            max_new_tokens=count,
            repetition_penalty=penalty or peer.generation_config.repetition_penalty,
        )
        peer.generate(ids, attention_mask=torch.ones_like(ids), streamer=streamer)
        return seen[1:]  # The first is the prompt.

    if not Path(model.path).is_dir():
        sys.exit("error: --compare takes a model in safetensors")
    torch.set_num_threads(tm.get_num_threads())
    load = transformers.AutoModelForCausalLM.from_pretrained
    peers = {"f32": load(model.path, dtype=torch.float32), "bf16": load(model.path, dtype=torch.bfloat16)}
    seconds: dict[str, list[float]] = {name: [] for name in ("tilemlir", *peers)}
    found = {}
    for _ in range(3):
        for name in seconds:
            found[name], times = zip(*(theirs(peers[name]) if name in peers else ours()), strict=True)
            seconds[name].append((times[-1] - times[0]) / (count - 1))
    own = statistics.median(seconds["tilemlir"])
    print(f"tilemlir on {model.target}: {own * 1e3:.2f} ms a token")
    for name in peers:
        other = statistics.median(seconds[name])
        print(f"transformers in {name}: {other * 1e3:.2f} ms a token ({other / own:.2f} times as long)")
    if found["tilemlir"] != found["f32"]:
        sys.exit(f"error: the tokens differ from those of transformers in f32:\n{found['tilemlir']}\n{found['f32']}")
    print(f"{count} greedy tokens equal those of transformers in f32")


def main() -> None:
    options = parse()
    activations = options.activations or ("f32" if options.compare else None)
    system = [] if options.system is None else [{"role": "system", "content": options.system}]
    try:
        with tm.reproducible(options.reproducible):
            model = llm.load(options.model, options.target, quantize=options.quantize, activations=activations)
            if options.chat:
                converse(model, system, options)
                return
            prompts: list[Any] = options.prompts or [PROMPT]
            if not options.raw and (system or model.has_template):
                prompts = [[*system, {"role": "user", "content": each}] for each in prompts]
            if options.compare:
                compare(model, model.encode(prompts[0]), options.tokens, options.repetition_penalty)
            else:
                answer(model, prompts, options)
    except tm.Error as failure:
        sys.exit(f"error: {failure.cause}" + " (--raw needs no template)" * ("chat template in" in failure.cause))
    except ModuleNotFoundError as missing:
        sys.exit(f"error: this needs the package {missing.name}")
    except BrokenPipeError:  # The reader has seen enough. Python would complain as it flushes.
        os._exit(1)
    except KeyboardInterrupt:
        sys.exit(130)


if __name__ == "__main__":
    main()
