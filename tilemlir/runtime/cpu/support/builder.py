"""Writes small C-like routines with llvmlite's builder.

Every value is a 64-bit word, addresses too: x86-64 and AArch64 pass integers and pointers alike. A routine is a Python
function that takes a `Code` and one `Word` a parameter, and is built when it is first called or exported.
"""

import inspect
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from llvmlite import ir

WORD = ir.IntType(64)
INT = ir.IntType(32)
VOID = ir.VoidType()

Routine = Callable[..., "Word | int | None"]


def _binary(name: str) -> Callable[["Word", "Word | int"], "Word"]:
    def apply(left: "Word", right: "Word | int") -> "Word":
        return Word(left.code, getattr(left.code.builder, name)(left.value, left.code.value(right)))

    return apply


def _comparison(operator: str) -> Callable[["Word", "Word | int"], "Word"]:
    def apply(left: "Word", right: "Word | int") -> "Word":
        return Word(left.code, left.code.builder.icmp_signed(operator, left.value, left.code.value(right)))

    return apply


class Word:
    """A signed integer, or the result of a comparison. As an address, `word[i]` is the i-th word there."""

    def __init__(self, code: "Code", value: Any) -> None:
        self.code = code
        self._value = value

    @property
    def value(self) -> Any:
        return self._value

    __add__ = _binary("add")
    __sub__ = _binary("sub")
    __mul__ = _binary("mul")
    __floordiv__ = _binary("udiv")
    __and__ = _binary("and_")
    __or__ = _binary("or_")
    __lshift__ = _binary("shl")
    __rshift__ = _binary("lshr")
    __lt__ = _comparison("<")
    __le__ = _comparison("<=")
    __gt__ = _comparison(">")
    __ge__ = _comparison(">=")
    equals = _comparison("==")
    differs = _comparison("!=")

    def __bool__(self) -> bool:
        raise TypeError("a word has no value until the routine runs: use Code.when")

    def at(self, index: "Word | int") -> "Word":
        """The address `index` words further."""
        return self if isinstance(index, int) and index == 0 else self + index * 8

    def pointer(self, pointee: Any = WORD) -> Any:
        return self.code.builder.inttoptr(self.value, pointee.as_pointer())

    def __getitem__(self, index: "Word | int") -> "Word":
        return Word(self.code, self.code.builder.load(self.at(index).pointer()))

    def __setitem__(self, index: "Word | int", value: "Word | int") -> None:
        self.code.builder.store(self.code.value(value), self.at(index).pointer())

    def load(self) -> "Word":
        """Like the other atomic operations, sequentially consistent."""
        return Word(self.code, self.code.builder.load_atomic(self.pointer(), "seq_cst", 8))

    def update(self, operation: str, operand: "Word | int") -> "Word":
        """An atomic "add" or "xchg", which gives the old value."""
        builder = self.code.builder
        return Word(self.code, builder.atomic_rmw(operation, self.pointer(), self.code.value(operand), "seq_cst"))


class Variable(Word):
    """A word that is read afresh at each use."""

    @property
    def value(self) -> Any:
        return self.code.builder.load(self._value)

    @property
    def address(self) -> Word:
        return self.code.word(self._value)

    def set(self, value: Word | int) -> None:
        self.code.builder.store(self.code.value(value), self._value)


class Library:
    """The routines and static memory of one object file."""

    def __init__(self, triple: str) -> None:
        self.module = ir.Module("tilemlir")
        self.module.triple = triple
        self.is_x86 = triple.startswith("x86_64")
        self.is_linux = "linux" in triple

    def export(self, name: str, routine: Routine) -> None:
        self.define(routine, name).linkage = "external"

    def define(self, routine: Routine, name: str | None = None) -> Any:
        name = name or f"tilemlir_{routine.__name__.lstrip('_')}"
        if name not in self.module.globals:
            count = len(inspect.signature(routine).parameters) - 1
            function = ir.Function(self.module, ir.FunctionType(WORD, [WORD] * count), name)
            function.linkage = "internal"
            function.attributes.add("nounwind")
            code = Code(self, function)
            result = routine(code, *(Word(code, argument) for argument in function.args))
            code.leave(0 if result is None else result)
        return self.module.globals[name]

    def declare(self, name: str, result: Any, parameters: list[Any]) -> Any:
        return self.module.globals.get(name) or ir.Function(self.module, ir.FunctionType(result, parameters), name)


class Code:
    """The routine that is being written."""

    def __init__(self, library: Library, function: Any) -> None:
        self.library = library
        self.builder = ir.IRBuilder(function.append_basic_block())

    def value(self, word: Word | int) -> Any:
        return word.value if isinstance(word, Word) else WORD(int(word))

    def word(self, value: Any) -> Word:
        """An LLVM pointer, integer or double, as a word."""
        if isinstance(value.type, ir.PointerType):
            return Word(self, self.builder.ptrtoint(value, WORD))
        if isinstance(value.type, ir.DoubleType):
            return Word(self, self.builder.bitcast(value, WORD))
        return Word(self, value if value.type in (WORD, VOID) else self.builder.sext(value, WORD))

    def variable(self, initial: Word | int) -> Variable:
        variable = Variable(self, self._allocate(1))
        variable.set(initial)
        return variable

    def stack(self, words: Word | int) -> Word:
        """The address of uninitialised words that last until the routine returns."""
        return self.word(self.builder.alloca(WORD, words.value) if isinstance(words, Word) else self._allocate(words))

    def _allocate(self, words: int) -> Any:
        block = self.builder.block
        self.builder.position_at_start(self.builder.function.entry_basic_block)
        memory = self.builder.alloca(WORD, words)
        self.builder.position_at_end(block)
        return memory

    def static(self, name: str, words: int) -> Word:
        """The address of words that start as zeros, on a cache line of their own."""
        if name not in self.library.module.globals:
            memory = ir.GlobalVariable(self.library.module, ir.ArrayType(WORD, words), name)
            memory.initializer = memory.value_type(None)
            memory.align = 128
        return self.word(self.library.module.globals[name])

    def symbol(self, name: str) -> Word:
        """The address of another library's variable."""
        module = self.library.module
        return self.word(module.globals.get(name) or ir.GlobalVariable(module, WORD, name))

    def address(self, routine: Routine) -> Word:
        return self.word(self.library.define(routine))

    def call(self, callee: Routine | Word | str, *arguments: Word | int, returns: Any = WORD) -> Word:
        """Calls a routine, a function at an address, or a C function by its name."""
        parameters = [WORD] * len(arguments)
        if isinstance(callee, str):
            function = self.library.declare(callee, returns, parameters)
        elif isinstance(callee, Word):
            function = callee.pointer(ir.FunctionType(returns, parameters))
        else:
            function = self.library.define(callee)
        return self.word(self.builder.call(function, [self.value(argument) for argument in arguments]))

    def intrinsic(self, name: str, *arguments: Any) -> None:
        """Calls an LLVM intrinsic that has no result, on LLVM values."""
        self.builder.call(self.library.declare(name, VOID, [argument.type for argument in arguments]), arguments)

    def leave(self, result: Word | int = 0) -> None:
        self.builder.ret(self.value(result))

    def select(self, condition: Word, chosen: Word | int, otherwise: Word | int) -> Word:
        return Word(self, self.builder.select(condition.value, self.value(chosen), self.value(otherwise)))

    def minimum(self, left: Word, right: Word | int) -> Word:
        return self.select(left < right, left, right)

    def maximum(self, left: Word, right: Word | int) -> Word:
        return self.select(left > right, left, right)

    @contextmanager
    def when(self, condition: Word) -> Iterator[None]:
        with self.builder.if_then(condition.value):
            yield

    def leave_if(self, condition: Word, result: Word | int = 0) -> None:
        with self.when(condition):
            self.leave(result)

    @contextmanager
    def loop(self, condition: Callable[[], Word] | None = None) -> Iterator[None]:
        """Repeats while the condition holds, or for ever."""
        head, body, after = (self.builder.append_basic_block() for _ in range(3))
        self.builder.branch(head)
        self.builder.position_at_end(head)
        self.builder.cbranch(condition().value if condition else ir.IntType(1)(1), body, after)
        self.builder.position_at_end(body)
        yield
        self.builder.branch(head)
        self.builder.position_at_end(after)

    @contextmanager
    def count(self, end: Word | int) -> Iterator[Word]:
        """Repeats for each index from 0 up to `end`."""
        counter = self.variable(0)
        with self.loop(lambda: counter < end):
            index = Word(self, counter.value)
            yield index
            counter.set(index + 1)
