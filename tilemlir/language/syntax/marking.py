"""Makes the rewritten version of a kernel or a marked helper. It shares the original's globals and closure."""

import __future__

import ast
import functools
from collections.abc import Callable
from types import CellType, CodeType, FunctionType
from typing import Any, ParamSpec, TypeVar
from weakref import WeakKeyDictionary

from tilemlir.errors import TraceError
from tilemlir.language.locations import here
from tilemlir.language.session import ACTIVE
from tilemlir.language.syntax.hooks import Hooks
from tilemlir.language.syntax.literals import REWRITTEN
from tilemlir.language.syntax.source import find_definition, read_source
from tilemlir.language.syntax.transform import Rewriter

P = ParamSpec("P")
R = TypeVar("R")

_sources: WeakKeyDictionary[FunctionType, str] = WeakKeyDictionary()
_helpers: WeakKeyDictionary[Any, FunctionType] = WeakKeyDictionary()


def function(helper: Callable[P, R]) -> Callable[P, R]:
    """Mark a helper, so that it may hold nests and branch on run-time scalars as a kernel does."""
    if not isinstance(helper, FunctionType):
        raise TraceError(f"@tm.function marks a function made by def or lambda, not {helper!r}", here())
    remember_source(helper)

    @functools.wraps(helper)
    def marked(*args: P.args, **kwargs: P.kwargs) -> R:
        result: R = (helper if ACTIVE.get(None) is None else rewritten(helper))(*args, **kwargs)
        return result

    _helpers[marked] = _helpers.get(helper, helper)
    return marked


def remember_source(original: object) -> None:
    """Read a function's file now, so that editing the file before the first call changes nothing."""
    if isinstance(original, FunctionType) and original not in _sources:
        _sources[original] = read_source(original.__code__, original.__globals__)


def unwrap(original: Any) -> FunctionType:
    """The plain function behind a marked helper."""
    if not isinstance(original, FunctionType):
        raise TraceError(f"a kernel is a function made by def, not {original!r}", here())
    return _helpers.get(original, original)


def rewritten(original: Any) -> Callable[..., Any]:
    plain = unwrap(original)
    result = plain
    if REWRITTEN not in plain.__code__.co_freevars:
        remember_source(plain)
        code, hooks = _rewrite(plain.__code__, plain.__code__.co_filename, _sources[plain])
        cells = dict(zip(plain.__code__.co_freevars, plain.__closure__ or (), strict=True)) | {REWRITTEN: hooks}
        closure = tuple(cells[name] for name in code.co_freevars)
        result = FunctionType(code, plain.__globals__, plain.__name__, plain.__defaults__, closure)
        result.__kwdefaults__ = plain.__kwdefaults__
    return result


@functools.lru_cache(maxsize=1024)
def _rewrite(code: CodeType, file: str, source: str) -> tuple[CodeType, CellType]:
    """The file is an argument because code objects from different files can be equal."""
    definition = find_definition(code, source)
    # The original has evaluated these, and lends the results.
    definition.args.defaults, definition.args.kw_defaults = [], [None] * len(definition.args.kwonlyargs)
    if isinstance(definition, ast.FunctionDef):
        # Under its own name, the function would hide the global or the variable that its body means.
        definition.name, definition.decorator_list = "@definition", []
    rewriter = Rewriter(file)
    rewriter.visit(definition)
    statement = definition if isinstance(definition, ast.FunctionDef) else ast.Expr(definition)
    # Compiled inside a function with these parameters, it has the same free variables as the original.
    parameters = [ast.arg(name) for name in (*code.co_freevars, REWRITTEN)]
    module = ast.parse("def outer(): pass")
    outer: Any = module.body[0]
    outer.args.args, outer.body = parameters, [statement]
    flags = __future__.annotations.compiler_flag
    compiled = compile(ast.fix_missing_locations(module), file, "exec", flags, dont_inherit=True)
    inner = _last_code(_last_code(compiled)).replace(co_name=code.co_name, co_qualname=code.co_qualname)
    return inner, CellType(Hooks(rewriter.sites))


def _last_code(code: CodeType) -> CodeType:
    return [constant for constant in code.co_consts if isinstance(constant, CodeType)][-1]
