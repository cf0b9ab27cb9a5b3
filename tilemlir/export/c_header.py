"""Writes the header of an object file: one function, which checks its arguments and calls the kernel's entry point."""

import itertools
import re
import textwrap
from collections.abc import Iterator
from importlib import resources
from typing import cast

from tilemlir.export import c_cpu, c_scalars, signature
from tilemlir.export.contents import Contents
from tilemlir.hardware.cpu import Cpu
from tilemlir.language.trace import Parameter

# Programs are built with these numbers, which are their places here.
_CODES = {
    "OK": "The kernel has run. After any other code, nothing has been written.",
    "BAD_ARGUMENT": "A null pointer, a negative extent, an array too large to exist, or a bad number of threads.",
    "BAD_SIZE": "An extent or a number is not one that the code was compiled for.",
    "BAD_LAYOUT": "A stride that must be 1 is not, or an address is not aligned to its elements.",
    "OVERLAP": "An array that is written overlaps itself, or another one with which it may not.",
    "ASSERTION_FAILED": "One of the kernel's assertions does not hold.",
    "NO_MEMORY": "The workspace or the scratch arrays could not be allocated.",
    "UNSUPPORTED_CPU": "This CPU lacks an extension that the code was compiled for.",
}
_ELEMENTS = {"f64": "double", "f32": "float", "bool": "bool"}
_WIDTH = 116

MARK = "/* Written by tilemlir."
"""How the header of every release starts."""

_TEMPLATE = """\
{mark} Link the object file of the same name. The next export replaces both.
 *
{manual}
 */
#ifndef {entry}_h
#define {entry}_h

#if !({platform})
#error "the object file is for {platform_name}"
#endif

#include <stdbool.h>
#include <stdint.h>

{codes}

/* Define it as nothing in one source file, to give the function a symbol that other languages can call. */
#ifndef TILEMLIR_LINKAGE
#define TILEMLIR_LINKAGE static inline
#endif

#ifdef __cplusplus
extern "C" {{
#endif
TILEMLIR_LINKAGE int {function}(
{parameters});

/* The rest of this file implements it. */

void {entry}(const int64_t *words, void *runtime);
#ifdef __cplusplus
}}
#endif

{support}
TILEMLIR_LINKAGE int {function}(
{parameters}) {{
{body}
}}

#endif
"""


def identifier(text: str) -> str:
    """Letters, digits and single underscores between them. It may be empty."""
    return "_".join(re.findall(r"[A-Za-z0-9]+", text))


def header(function: str, contents: Contents) -> str:
    return _Header(contents).text(function)


class _Header:
    def __init__(self, contents: Contents) -> None:
        self._contents = contents
        self._cpu = cast(Cpu, contents.machine)
        self._conditions = contents.interface.conditions
        self._properties = contents.executable.properties
        self._values = contents.interface.parameters
        self._arguments = [each for each in self._values if each.kind != "scratch"]
        self._arrays = [index for index, each in enumerate(self._values) if each.kind == "array"]
        self._starts = [0, *itertools.accumulate(1 + 2 * each.rank for each in self._values)]
        """Of each value's words."""
        self._names: list[str] = []
        """With a suffix after it, none is a keyword, a macro or a name of the function's own."""
        for each in self._arguments:
            name = identifier(each.name)
            name = name if name[:1].isalpha() else identifier(f"arg_{name}")
            numbered = (f"{name}{f'_{number}' * (number > 1)}" for number in itertools.count(1))
            self._names.append(next(each for each in numbered if each not in self._names))

    def text(self, function: str) -> str:
        parameters = [*map(_declaration, self._names, self._arguments), "int threads"]
        codes = (f"/* {text} */\n#define TILEMLIR_{name} {n}" for n, (name, text) in enumerate(_CODES.items()))
        return _TEMPLATE.format(
            mark=MARK,
            manual="\n".join(f" * {line}".rstrip() for line in self._manual(function)),
            entry=self._contents.executable.artifact.entry,
            platform=c_cpu.preprocessor_test(self._cpu),
            platform_name=self._cpu.platform,
            codes="\n".join(codes),
            function=function,
            parameters=textwrap.indent(",\n".join(parameters), "    "),
            support=resources.files(__package__).joinpath("support.h").read_text("ascii"),
            body=textwrap.indent("\n".join(self._body()), "    "),
        )

    def _manual(self, function: str) -> Iterator[str]:
        contents = self._contents
        mode = " in reproducible mode" * bool(contents.is_reproducible)
        yield from _comment(
            f"{function} runs the kernel {contents.interface.name}, compiled{mode} for {self._cpu.name} and arguments"
            f" like ({contents.example}). It returns TILEMLIR_OK or another of the codes below."
        )
        yield ""
        yield "An array is the address of its first element, its extents, and its strides in elements. The strides may"
        yield "be NULL if it is contiguous in row-major order."
        yield ""
        entries = [f"{name}: {self._describe(index)}" for index, name in enumerate(self._names)]
        entries.append("threads: how many to use, the caller's included, from 1 to 1024")
        for name, form in signature.leaves(contents.parameters):
            if form["kind"] not in ("array", "int", "float"):
                entries.append(f"Compiled in: {name} is {signature.in_words(form)}")
        entries += [f"Required: {self._conditions.guard_text(*guard)}" for guard in self._conditions.guards]
        entries += [f"Asserted: {each.cause.removeprefix('assertion failed: ')}" for each in self._conditions.checks]
        for entry in entries:
            yield from _comment(entry, "    ")

    def _describe(self, index: int) -> str:
        value, properties = self._values[index], self._properties[index]
        if value.kind != "array":
            return "a number"
        shape = ", ".join("any" if extent is None else str(extent) for extent in value.shape)
        strides = ", ".join("1" if is_unit else "any" for is_unit in properties.unit_strides)
        use = "read" if value.written is None else "read and written" if value.read or value.atomic else "written"
        shared = [self._names[each] for each in self._arrays if each != index and self._may_overlap(index, each)]
        overlap = f"; may overlap {', '.join(shared)}" * bool(shared)
        return f"{value.dtype.name}, shape ({shape}), strides ({strides}), {use}{overlap}"

    def _may_overlap(self, left: int, right: int) -> bool:
        return self._properties[left].alias_group == self._properties[right].alias_group

    def _body(self) -> Iterator[str]:
        yield "static int cpu_is_checked;"
        yield f"int64_t words[{max(1, self._starts[-1])}], scratch_bytes = 0;"
        yield "if (!__atomic_load_n(&cpu_is_checked, __ATOMIC_RELAXED)) {"
        yield from (f"    {_refuse(f'!({test})', 'UNSUPPORTED_CPU')}" for test in c_cpu.run_time_tests(self._cpu))
        yield "    __atomic_store_n(&cpu_is_checked, 1, __ATOMIC_RELAXED);"
        yield "}"
        yield _refuse("threads < 1 || threads > TILEMLIR1_MAX_THREADS", "BAD_ARGUMENT")
        yield from self._read_arguments()
        yield from self._check_conditions()
        scratch_words = self._starts[len(self._arguments) : -1]
        scratch = zip(scratch_words, self._values[len(self._arguments) :], self._conditions.scratch, strict=True)
        for start, value, shape in scratch:
            yield from (f"words[{start + 1 + axis}] = n{node};" for axis, node in enumerate(shape))
            placed = f"tilemlir1_scratch(words + {start}, {value.rank}, {value.dtype.itemsize}, &scratch_bytes)"
            yield _refuse(f"!{placed}", "NO_MEMORY")
        artifact = self._contents.executable.artifact
        # Each workspace starts on a cache line, and shares none with its neighbour's prefetches.
        launch, worker = (
            min(-(-size // 128) * 128, 1 << 50) for size in (artifact.launch_bytes, artifact.worker_bytes)
        )
        yield f"const int scratch_words[] = {{{', '.join(map(str, [*scratch_words, -1]))}}};"
        memory = f"{launch}, {worker}, scratch_words, scratch_bytes"
        yield f"return tilemlir1_run({artifact.entry}, words, threads, {memory});"

    def _read_arguments(self) -> Iterator[str]:
        if self._arrays:
            yield f"tilemlir1_span spans[{len(self._arguments)}];"
            yield "int code;"
        for index, (name, value) in enumerate(zip(self._names, self._arguments, strict=True)):
            start, properties, size = self._starts[index], self._properties[index], value.dtype.itemsize
            if value.kind != "array":
                word = f"{name}_scalar" if value.kind == "int" else f"tilemlir1_bits({name}_scalar)"
                yield f"words[{start}] = {word};"
                continue
            given = f"{name}_data, " + (f"{name}_shape, {name}_strides" if value.rank else "NULL, NULL")
            units = "".join(str(int(is_unit)) for is_unit in properties.unit_strides)
            wanted = (
                f'"{units}", {size}, {size if value.atomic else properties.align}, {int(value.written is not None)}'
            )
            yield f"if ((code = tilemlir1_array(words + {start}, spans + {index}, {given}, {wanted}))) return code;"
        for left, right in itertools.combinations(self._arrays, 2):
            if (self._values[left].written or self._values[right].written) and not self._may_overlap(left, right):
                yield _refuse(f"tilemlir1_meet(spans[{left}], spans[{right}])", "OVERLAP")
        for overlap in self._contents.interface.overlaps:
            left, right = overlap.written, overlap.other
            if left in self._arrays and right in self._arrays and self._may_overlap(left, right):
                races = f"tilemlir1_meet(spans[{left}], spans[{right}])"
                one, other = self._values[left], self._values[right]
                if overlap.allows_same_view and (one.rank, one.dtype.itemsize) == (other.rank, other.dtype.itemsize):
                    places = f"words + {self._starts[left]}, words + {self._starts[right]}"
                    races += f" && __builtin_memcmp({places}, {8 * (1 + 2 * one.rank)})"
                yield _refuse(races, "OVERLAP")

    def _check_conditions(self) -> Iterator[str]:
        conditions, tiled = self._conditions, list(self._tiled_roots())
        roots = [check.node for check in conditions.checks] + [node for node, _ in conditions.guards]
        roots += [node for node, _, _ in tiled]
        yield from c_scalars.declarations(conditions.nodes, itertools.chain(roots, *conditions.scratch), self._read)
        yield from (_refuse(f"!n{check.node}", "ASSERTION_FAILED") for check in conditions.checks)
        yield from (_refuse(c_scalars.differs(*guard), "BAD_SIZE") for guard in conditions.guards)
        for node, size, factor in tiled:
            yield _refuse(f"n{node} > 0 && ((n{node} - 1) / {size} + 1) % {factor}", "BAD_SIZE")

    def _tiled_roots(self) -> Iterator[tuple[int, int, int]]:
        """The extent, the tile size and the factor of each root axis that `properties.check_root_tiles` would check."""
        factors, sizes = self._contents.pinned.root_axis_tiles, self._contents.executable.artifact.plan.tile_sizes
        for root in self._conditions.roots:
            if factors is None or len(root) != len(factors):
                continue
            for axis, factor in zip(root, factors, strict=True):
                size = axis.size if axis.automatic is None else sizes[axis.automatic] if sizes else None
                if axis.extent is not None and size is not None:
                    yield axis.extent, size, factor

    def _read(self, index: int, axis: int | None) -> tuple[type, str]:
        if axis is not None:
            return int, f"{self._names[index]}_shape[{axis}]"
        return int if self._values[index].kind == "int" else float, f"{self._names[index]}_scalar"


def _declaration(name: str, value: Parameter) -> str:
    if value.kind != "array":
        return f"{'int64_t' if value.kind == 'int' else 'double'} {name}_scalar"
    in_c = f"uint{value.dtype.bits}" if value.dtype.kind == "float" else value.dtype.numpy_name
    element = _ELEMENTS.get(value.dtype.name, f"{in_c}_t")
    data = f"{'const ' * (value.written is None)}{element} *{name}_data"
    geometry = f", const int64_t {name}_shape[{value.rank}], const int64_t {name}_strides[{value.rank}]"
    return data + geometry * bool(value.rank)


def _refuse(condition: str, code: str) -> str:
    return f"if ({condition}) return TILEMLIR_{code};"


def _comment(text: str, indent: str = "") -> list[str]:
    """As printable ASCII that cannot open or close a comment, form a trigraph or continue a line."""
    text = re.sub(r"(?<=/)(?=\*)|(?<=\*)(?=/)|(?<=\?)(?=\?)", " ", text.encode("unicode_escape").decode())
    return [line + "." * line.endswith("\\") for line in textwrap.wrap(text, _WIDTH, subsequent_indent=indent)]
