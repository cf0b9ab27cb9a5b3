"""The standard shapes, by op or by group. Calibration uses none of them."""

from collections.abc import Mapping, Sequence

Shapes = Mapping[str, Sequence[tuple[int, ...]]]

REPRODUCIBLE = {
    **dict.fromkeys(("rmsnorm", "layernorm", "softmax", "swiglu", "gelu_residual", "rope"), "rows"),
    **{name: name for name in ("matmul", "linear", "attention", "paged_decoding")},
    "matmul_nt": "linear",
}
"""The ops that are also timed in reproducible mode, with whose shapes."""
_VOCABULARY = (1, 151_936)
_CPU_ROWS = [(17, 1025), (128, 1024), (1024, 4097), (4096, 4096)]
CPU_SHAPES: Shapes = {
    "rows": _CPU_ROWS,
    "scan": _CPU_ROWS,
    "matmul": [(128,) * 3, (1024,) * 3, (4096,) * 3, (1, 4096, 4096), (16, 4096, 4096), (257, 1025, 513)],
    "transposed": [(1024,) * 3],
    "attention": [(1, 8, 8, 512, 512, 64), (1, 16, 4, 2048, 2048, 128), (1, 32, 8, 1, 4096, 128)],
    "linear": [(1, 4096, 4096), (16, 4096, 4096), (1, 14336, 4096), (16, 14336, 4096)],
    "matmul_bias_gelu": [(1024, 1024, 1024)],
    "int8_matmul": [(1, 4096, 4096, 128), (128, 4096, 4096, 128)],
    "add_rmsnorm": [(1024, 4097)],
    "cross_entropy": [(256, 50_000)],
    "sliding_window_attention": [(8, 2048, 64, 256)],
    "softcap_attention": [(8, 2048, 64, 256)],
    "column_sum": [(4096, 4096)],
    "transpose": [(1024, 4097), (4096, 4096)],
    "conv2d": [(4, 28, 128, 128)],
    "group_norm": [(2, 32, 10, 4096)],
    "window_attention": [(128, 6, 32)],
    "resize": [(256, 64, 64)],
    "norm_rope": [(1024, 32, 128)],
    "causal_conv1d": [(1, 2048, 2048)],
    "state_update": [(16, 5120, 16)],
    "moe_router": [(4096, 128)],
    "linear_cross_entropy": [(256, 32_000, 576)],
    "lora_linear": [(512, 2048, 2048, 16)],
    "grouped_matmul": [(16, 2048, 768, 1024)],
    "varlen_attention": [(8, 4096, 8, 64)],
    "paged_attention": [(8, 4, 2048, 128)],
    "int4_matmul": [(1, 4096, 4096, 128), (128, 4096, 4096, 128)],
    "geglu_linear": [(512, 2048, 1024)],
    "paged_decoding": [(8, 32, 8, 2048, 128), (1, 15, 5, 1024, 64)],
    "varlen_prefill": [(4, 8, 2, 1024, 64)],
    "latent_decoding": [(4, 128, 1024)],
    "grouped_linear": [(16, 64, 768, 1024), (16, 2048, 768, 1024)],
    "moe": [(1, 32, 8, 1024, 512), (256, 32, 8, 1024, 512)],
    "gated_delta_rule": [(1, 1024, 8, 128)],
    "sampling": [_VOCABULARY, (8, 151_936)],
    "scaled": [(1, 4096, 4096), (512, 2048, 2048)],
    "matmul_i8": [(1024,) * 3],
    "matmul_f32": [(600,) * 3, (2048,) * 3],
    "matmul_batched": [(96, 300, 420, 192)],
    "matmul_deep": [(128, 192, 65536)],
    "long_row": [_VOCABULARY],
    "short_rows": [(20_000, 66), (10_000, 130)],
    "causal_attention": [(1, 8, 8, 1024, 1024, 72), (1, 4, 4, 1024, 1024, 256), (2, 8, 2, 1, 20_000, 128)],
    "full_attention": [(1, 8, 1024, 128), (1, 16, 729, 72)],
}
_GPU_ROWS = [(128, 1024), (1024, 4097), (8192, 4096), (32768, 8192)]
GPU_SHAPES: Shapes = {
    "rows": _GPU_ROWS,
    "scan": _GPU_ROWS,
    "matmul": [(1024,) * 3, (4096,) * 3, (8192,) * 3, (16, 14336, 4096), (2000, 3000, 1000)],
    "transposed": [(4096,) * 3, (2000, 3000, 1000)],
    "attention": [(4, 32, 32, 4096, 4096, 128), (8, 32, 8, 1024, 1024, 64), (8, 32, 8, 1, 8192, 128)],
    "linear": [(1, 14336, 4096), (16, 14336, 4096)],
    "matmul_bias_gelu": [(4096,) * 3, (2000, 3000, 1000)],
    "int8_matmul": [(16, 4096, 4096, 128)],
    "add_rmsnorm": [(8192, 4096)],
    "cross_entropy": [(4096, 50_000)],
    "sliding_window_attention": [(32, 4096, 64, 512)],
    "softcap_attention": [(32, 4096, 128, 1024), (16, 8192, 64, 512)],
    "column_sum": [(8192, 8192)],
    "transpose": [(8192, 8192)],
    "conv2d": [(128, 28, 128, 128)],
    "group_norm": [(16, 32, 10, 4096)],
    "window_attention": [(2048, 6, 32)],
    "resize": [(2048, 64, 64)],
    "norm_rope": [(8192, 32, 128)],
    "causal_conv1d": [(4, 5120, 2048)],
    "state_update": [(256, 5120, 16)],
    "moe_router": [(16384, 128)],
    "linear_cross_entropy": [(8192, 32_000, 2048)],
    "lora_linear": [(4096, 4096, 4096, 16)],
    "grouped_matmul": [(64, 32768, 1536, 2048)],
    "varlen_attention": [(16, 16384, 16, 128)],
    "paged_attention": [(32, 8, 4096, 128)],
    "int4_matmul": [(16, 14336, 4096, 128), (2048, 4096, 4096, 128)],
    "geglu_linear": [(4096, 8192, 2048)],
    "paged_decoding": [(32, 32, 8, 4096, 128), (1, 32, 8, 8192, 128)],
    "varlen_prefill": [(4, 32, 8, 4096, 128), (16, 32, 8, 1000, 64)],
    "latent_decoding": [(64, 128, 4096)],
    "grouped_linear": [(64, 512, 1536, 2048), (64, 32768, 1536, 2048)],
    "moe": [(1, 128, 8, 2048, 768), (4096, 128, 8, 2048, 768)],
    "gated_delta_rule": [(1, 8192, 32, 128)],
    "sampling": [_VOCABULARY, (64, 151_936)],
    "scaled": [(4096, 7168, 4096), (1024, 4096, 7168), (64, 7168, 16384)],
    "matmul_i8": [(4096,) * 3],
    "matmul_f32": [(4096,) * 3],
    "matmul_batched": [(96, 300, 420, 192)],
    "matmul_deep": [(128, 192, 65536)],
    "long_row": [_VOCABULARY],
    "short_rows": [(400_000, 66), (200_000, 130)],
    "causal_attention": [(4, 16, 16, 2048, 2048, 72), (2, 16, 8, 4096, 4096, 256), (2, 32, 8, 1, 20_000, 128)],
    "full_attention": [(4, 16, 4096, 128), (32, 16, 729, 72)],
}
CPU_CLIFF_SHAPES = {
    "matmul": (1024, 1024, 1024),
    "attention": (4, 1024, 1024, 64),
    "decoding": (2, 8, 32768, 64),
    "rmsnorm": (4, 1024, 1024),
}
GPU_CLIFF_SHAPES = {
    "matmul": (4096, 4096, 4096),
    "attention": (16, 4096, 4096, 128),
    "decoding": (16, 8, 32768, 128),
    "rmsnorm": (8, 2048, 4096),
}


def standard(shapes: Shapes, op: str, group: str) -> Sequence[tuple[int, ...]]:
    if group == "reproducible":
        op = REPRODUCIBLE[op.removeprefix("native_")]
    return shapes.get(op) or shapes.get(group, ())
