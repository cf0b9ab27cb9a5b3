"""Says what to write in place of a name from Triton, PyTorch or NumPy that a kernel has failed on."""

import ast
import importlib

from tilemlir.language.locations import last_user_entry
from tilemlir.language.syntax.source import expression_at

_NEST = "`for i in tm.parallel(n)`, or `for r in tm.parallel(tm.tiles(n))`"
_NAMES = {
    "tm.mma(a, b, acc)": "dot matmul mm bmm einsum",
    ".astype(dtype)": "to cast type float half double bfloat16 int long",
    ".T, or .transpose(...)": "trans permute t mT swapaxes",
    ".reshape(...)": "view flatten ravel squeeze",
    "a subscript with None, as in v[:, None]": "unsqueeze expand_dims newaxis",
    "tm.full(shape, value)": "ones broadcast_to expand full_like ones_like",
    "tm.zeros(v.shape, v.dtype)": "zeros_like empty_like",
    "tm.where": "masked_fill select",
    "tm.clip": "clamp clamp_min clamp_max",
    "tm.maximum(v, 0)": "relu",
    "tm.concatenate": "cat concat hstack vstack",
    "tm.stack": "join interleave",
    "tm.flip": "fliplr flipud",
    "tm.randn": "normal standard_normal randn_like",
    "tm.mean": "average",
    "tm.max": "amax",
    "tm.min": "amin",
    "tm.abs": "absolute fabs",
    "tm.pow": "power",
    "tm.round": "rint",
    "tm.scan": "associative_scan",
    "tm.gather": "take take_along_axis",
    "tm.print": "device_print static_print",
    "tm.serial, or Python's range to unroll": "static_range range",
    "assert": "static_assert device_assert",
    _NEST: "program_id num_programs",
    "tm.f64": "float64",
    "tm.f32": "float32",
    "tm.f16": "float16",
    "tm.f8e4m3": "float8_e4m3fn float8e4nv",
    "tm.f8e5m2": "float8_e5m2 float8e5",
    "tm.i64": "int64",
    "tm.i32": "int32",
    "tm.i8": "int8",
    "tm.u8": "uint8",
}
_ADVICE = {name: advice for advice, names in _NAMES.items() for name in names.split()}


def advice_for(name: str, is_method: bool = True) -> str | None:
    if name == "bfloat16" and not is_method:
        return "tm.bf16"
    return f"tm.{name}" if name in importlib.import_module("tilemlir").__all__ else _ADVICE.get(name)


def hint(error: Exception) -> str:
    """A sentence to add to an error that an expression such as `np.exp(v)` or `v.to(...)` has raised, or nothing."""
    entry = last_user_entry(error.__traceback__)
    node = None if entry is None else expression_at(entry.tb_frame, entry.tb_lasti)
    node = node.func if isinstance(node, ast.Call) else node
    if entry is None or not isinstance(node, ast.Attribute):
        return ""
    owner = entry.tb_frame.f_globals.get(node.value.id) if isinstance(node.value, ast.Name) else None
    is_module = type(owner) is type(ast)
    is_ours = getattr(owner, "__name__", None) == "tilemlir" if is_module else not isinstance(error, AttributeError)
    is_nested_module = isinstance(node.value, ast.Attribute)
    advice = None if is_ours and not is_nested_module else advice_for(node.attr, not is_module)
    return "" if advice is None or advice in str(error) else f". In a kernel, write {advice}"
