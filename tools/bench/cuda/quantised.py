"""`linear` on four-bit weights in groups of 128, against cuBLAS in bf16 and PyTorch's own kernel for them."""

import functools
from collections.abc import Callable
from typing import Any

import torch

from tilemlir import ops, quant
from tilemlir.tools.bench import BenchError
from tilemlir.tools.bench.cuda import environment, timing
from tilemlir.tools.bench.device import Choices
from tilemlir.tools.bench.method import Entrant, race
from tilemlir.tools.bench.results import OURS, Figure
from tilemlir.tools.bench.table import duration

# The packed weights of each are over twice the size of a Hopper's L2 cache.
LAYERS = ((28672, 8192), (8192, 28672))
ROWS = (1, 16, 32, 2048)
_GROUP, _SECONDS = 128, 300
# Above this, PyTorch's kernel takes many times as long as cuBLAS.
_MOST_ROWS_PACKED = 128


def int4(choices: Choices) -> list[Figure]:
    with environment.worker() as worker:
        return [each for shape in LAYERS for each in worker.run(functools.partial(_layer, choices, *shape), _SECONDS)]


def _layer(choices: Choices, outputs: int, inputs: int) -> list[Figure]:
    device, figures = environment.device(), []
    codes = torch.randint(16, (outputs, inputs), dtype=torch.uint8, device=device)
    zero = torch.randint(6, 10, (outputs, inputs // _GROUP), dtype=torch.uint8, device=device)
    scale = (torch.rand(zero.shape, device=device) + 1).mul(inputs**-0.5 / 8).bfloat16()
    format = quant.quantize(torch.zeros(1, _GROUP), "int4", _GROUP).format
    weight = quant.Weight(format, codes=codes, scale=scale, zero=zero)
    exact = (codes.view(*zero.shape, _GROUP).float() - zero[..., None]).mul_(scale[..., None]).view(outputs, inputs)
    dense = exact.bfloat16()
    contenders: dict[str, Callable[[Any], Any]] = {
        OURS: lambda x: ops.linear(x, weight),
        "cuBLAS": lambda x: torch.nn.functional.linear(x, dense),
    }
    if codes.is_cuda:
        packed = torch._convert_weight_to_int4pack(codes[:, ::2] << 4 | codes[:, 1::2], 8)
        pairs = torch.stack((scale, (8 - zero.bfloat16()) * scale), -1).transpose(0, 1).contiguous()
        contenders["_weight_int4pack_mm"] = lambda x: torch._weight_int4pack_mm(x, packed, _GROUP, pairs)

    for rows in ROWS:
        x = torch.randn(rows, inputs, dtype=torch.bfloat16, device=device)
        names = list(contenders)[: None if rows <= _MOST_ROWS_PACKED else 2]
        entrants = [
            Entrant(each, False, functools.partial(timing.replaying, contenders[each], [(x,)])) for each in names
        ]
        check = functools.partial(_check, x[-4:].double() @ exact[-1024:].double().T)
        (_, ours), *peers = race(entrants, choices.method, lambda: None, check).items()
        for name, peer in peers:
            title = f"int4 on {rows}x{outputs}x{inputs}, over the speed of {name}"
            if ours.median and peer.median:
                detail = f"{duration(ours.median)} against {duration(peer.median)}"
                figures.append(Figure(title, peer.median / ours.median, "", detail))
            else:
                figures.append(Figure(title, None, detail=ours.error or peer.error or ""))
    return figures


def _check(expected: Any, result: Any) -> None:
    """Of the last rows and columns."""
    error = (result[-len(expected) :, -expected.shape[1] :] - expected).abs().max() / expected.abs().max()
    if not error <= 2**-6:
        raise BenchError(f"the result is {error:.2g} of its largest element away from f64")
