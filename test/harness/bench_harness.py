"""Shapes at which tile-bench's cases are quick, even in the interpreter."""

from tilemlir.tools.bench.cases import OPS

_BY_RANK = {2: (17, 66), 3: (17, 19, 66), 4: (2, 70, 32, 16), 6: (2, 4, 2, 17, 37, 66)}
_BY_NAME = {
    "conv2d": (2, 5, 24, 40),
    "fp8_blocks": (5, 256, 384),
    "group_norm": (2, 3, 5, 66),
    "norm_rope": (5, 3, 66),
    "resize": (2, 19, 23),
    "varlen_attention": (3, 70, 2, 16),
    "window_attention": (2, 3, 16),
    "causal_conv1d": (2, 19, 66),
    "full_attention": (2, 2, 37, 16),
    "paged_attention": (2, 2, 70, 16),
    "paged_decoding": (2, 4, 2, 37, 16),
    "varlen_prefill": (2, 4, 2, 37, 16),
    "latent_decoding": (2, 3, 70),
    "moe": (9, 4, 2, 24, 16),
    "gated_delta_rule": (1, 70, 2, 16),
    **dict.fromkeys(("top_k_top_p", "top_p", "settings_by_row"), (3, 130)),
}


def small_shape(name):
    return _BY_NAME.get(name.removeprefix("native_")) or _BY_RANK[len(OPS[name].axes)]
