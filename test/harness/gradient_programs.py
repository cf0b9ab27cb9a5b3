"""Seeded random kernels that are smooth almost everywhere, and whose meaning depends on no automatic size."""

import random

import numpy as np
from gradient_oracle import out

WIDTH = 6
_UNARY = (
    "tm.tanh({})",
    "tm.sin({})",
    "tm.sigmoid({})",
    "-{}",
    "tm.erf({})",
    "tm.abs({})",
    "tm.exp(tm.cos({}))",
    "({} * 0.7)",
)
_BINARY = (
    *("({} + {})", "({} - {})", "({} * tm.cos({}))", "({} / (2 + tm.sin({})))", "tm.maximum({}, {} + 0.1)"),
    *("tm.where({0} > 0.1, {1}, {0} * {0})", "({} * tm.rsqrt(1 + ({})**2))"),
)
_ALONG_ROWS = (
    *("tm.cumsum({})", "tm.flip({}, 1)", "tm.sort({})[0]", "tm.mma({}, w[:, :])", "tm.mma({}, w[:, :].T)"),
    *(
        "({0} - tm.max({0}, 1, keepdims=True))",
        "({0} * tm.mean({0}, 1, keepdims=True))",
        "tm.concatenate(({0}[:, 2:], {0}[:, :2]), 1)",
    ),
    *(
        "tm.gather({}, tm.arange(6) // 2)",
        "({0} + {0}[:, 3][:, None])",
        "({0} + tm.prod(tm.cos({0}), 1, keepdims=True))",
    ),
    "tm.scan({}, lambda p, q: tm.log(tm.exp(p) + tm.exp(q)))",
)


class _Writer:
    """Every variable is a tile [m, WIDTH]."""

    def __init__(self, seed):
        self.random, self.lines, self.count = random.Random(seed), [], 0
        self.pick = self.random.choice

    def line(self, depth, text):
        self.lines.append("    " * depth + text)

    def name(self, prefix):
        self.count += 1
        return f"{prefix}{self.count}"

    def tiles(self, extent, start=""):
        return f"tm.tiles({extent}{self.pick(['', '', ', 8', ', 5'])}{start})"

    def load(self, indices):
        batch = self.pick(["b", "b", "b // 2", "b // group", "0", "table[b]", "b + 1", *indices])
        rows = self.pick(
            ["m", "m", "m", "m + 1", "m - 3", "m + b", "m.index // 2", "table[m]", *(f"m + {each}" for each in indices)]
        )
        return self.pick(
            [
                *[f"tm.load({self.pick(self.arrays)}, ({batch}, {rows}, slice(None)))"] * 4,
                "(zero + c[:])",
                f"(zero + tm.load(w, ({batch}, 1)))",
            ]
        )

    def expression(self, names, indices, depth=2):
        kind = self.random.random()
        if depth == 0 or kind < 0.2:
            return self.pick(names) if names and self.random.random() < 0.6 else self.load(indices)
        parts = [self.expression(names, indices, depth - 1) for _ in range(2)]
        return self.pick(_UNARY if kind < 0.4 else _BINARY if kind < 0.8 else _ALONG_ROWS).format(*parts)

    def block(self, depth, names, indices):
        names = list(names)
        for _ in range(self.random.randint(1, 3 if depth < 3 else 2)):
            kinds = [self.assign] * 2 + [self.loop, self.branch, self.keys] * (depth < 4)
            names.append(self.pick(kinds)(depth, names, indices))
        return names

    def assign(self, depth, names, indices):
        self.line(depth, f"{(name := self.name('v'))} = {self.expression(names, indices)}")
        return name

    def update(self, depth, carry, names, indices):
        inner = self.block(depth, [*names, carry] if self.random.random() < 0.5 else names, indices)
        form = self.pick(
            [
                "{0} + {1}",
                "{0} + {1}",
                "{0} * 0.5 + {1}",
                "tm.sin({0}) * tm.cos({1})",
                "{1}",
                "tm.maximum({0}, {1} + 0.01)",
            ]
        )
        self.line(depth, f"{carry} = {form.format(carry, inner[-1])}")

    def loop(self, depth, names, indices):
        carry, index = self.assign(depth, names, indices), self.name("i")
        kind, count = self.pick(["serial", "pipeline"]), self.pick(["2", "3", "b", "group", "table[b]"])
        self.line(depth, f"for {index} in tm.{kind}({count}):")
        self.update(depth + 1, carry, names, [*indices, index])
        if self.random.random() < 0.15:
            self.line(depth + 1, f"if table[{index}] > 1:\n{'    ' * (depth + 2)}break")
        return carry

    def branch(self, depth, names, indices):
        carry = self.assign(depth, names, indices)
        self.line(
            depth, f"if {self.pick(['b > 0', 'x[b, 0, 0] > 0', 'group > 1', *(f'{each} != 1' for each in indices)])}:"
        )
        self.update(depth + 1, carry, names, indices)
        if self.random.random() < 0.5:
            self.line(depth, "else:")
            self.update(depth + 1, carry, names, indices)
        return carry

    def keys(self, depth, names, indices):
        """A sum over the tiles of another axis, which may be an online softmax."""
        query, total, n = self.assign(depth, names, indices), self.name("v"), self.name("n")
        batch, array = self.pick(["b", "b // 2", "b // group", "0"]), self.pick(self.arrays)
        start, stop = (
            self.pick(["0", "0", "max(m.start - 4, 0)", "table[b]"]),
            self.pick(["x.shape[1]", "m.start + m.size"]),
        )
        kept = [f"({n}.index <= m.index[:, None])"] * ("m" in stop) + [f"({n}.index >= m.index[:, None] - 4)"] * (
            "max" in start
        )
        is_online = self.random.random() < 0.6
        self.line(depth, f"{total}, {n}top, {n}sum = zero, zero[:, 0] - {self.pick(['np.inf', '1e30'])}, zero[:, 0]")
        self.line(depth, f"for {n} in tm.pipeline({self.tiles(stop, f', start={start}')}):")
        self.line(depth + 1, f"{n}s = tm.sin(tm.mma({query}, tm.load({array}, ({batch}, {n}, slice(None))).T))")
        if kept:
            self.line(depth + 1, f"{n}s = tm.where({' & '.join(kept)}, {n}s, {'-np.inf' if is_online else 0})")
        values = f"tm.load({self.pick(self.arrays)}, ({batch}, {n}, slice(None)))"
        if not is_online:
            self.line(depth + 1, f"{total} = tm.mma({n}s / 4, {values}, {total})")
            return total
        exp, rate = self.pick(["tm.exp", "tm.exp2"]), self.pick(["", " * 0.6"])
        for text in (
            f"{n}new = tm.maximum({n}top, tm.max({n}s, 1))",
            f"{n}base = tm.where({n}new == -np.inf, 0, {n}new)",
            f"{n}p, {n}fade = {exp}(({n}s - {n}base[:, None]){rate}), {exp}(({n}top - {n}base){rate})",
            f"{n}top, {n}sum = {n}new, {n}sum * {n}fade + tm.sum({n}p, 1)",
            f"{total} = tm.mma({n}p, {values}, {total} * {n}fade[:, None])",
        ):
            self.line(depth + 1, text)
        divisor = self.pick([f"tm.where({n}sum == 0, 1, {n}sum)"] * 3 + [f"({n}sum + 1)"])
        self.line(depth, f"{total} = {total} / {divisor}[:, None]")
        return total

    def root(self, target):
        if self.random.random() < 0.7:
            self.line(1, f"for b, m in tm.parallel(x.shape[0], {self.tiles('x.shape[1]')}):")
            depth = 2
        else:
            self.line(1, "for b in tm.parallel(x.shape[0]):")
            stop = self.pick(["x.shape[1]", "table[b] * 9"])
            self.line(2, f"for m in tm.{self.pick(['parallel', 'serial'])}({self.tiles(stop)}):")
            depth = 3
        self.line(depth, f"zero = tm.zeros((m, {WIDTH}), x.dtype)")
        names = self.block(depth, [], [])
        value = f"{names[-1]} + tm.sin({self.pick(names)})" if self.random.random() < 0.7 else names[-1]
        if self.random.random() < 0.15:
            self.line(depth, f"tm.atomic_add({target}, (table[b], m, slice(None)), {value})")
            return
        self.line(depth, f"{target}[b, m, :] = {value}")
        if self.random.random() < 0.25:
            self.line(depth, f"{target}[b, m, :] = tm.cos({target}[b, m, :]) * {self.pick(names)}")


def program(seed):
    """The source of a kernel named `kernel`, and its arguments."""
    writer, numbers = _Writer(seed), np.random.default_rng(seed)
    writer.arrays = ["x", "z"]
    if writer.random.random() < 0.3:
        writer.line(1, "held = tm.scratch(x.shape, x.dtype)")
        writer.root("held")
        writer.arrays = ["x", "held", "held"]
    writer.root("y")
    head = "import numpy as np\nimport tilemlir as tm\n\n@tm.kernel\ndef kernel(x, z, w, c, table, y, group):\n"
    shape = (writer.pick([1, 3, 4]), writer.pick([1, 13, 37]), WIDTH)
    floats = [numbers.standard_normal(each) for each in (shape, shape, (WIDTH, WIDTH), (WIDTH,))]
    return head + "\n".join(writer.lines) + "\n", [
        *floats,
        numbers.integers(0, 4, 37),
        out(*shape),
        writer.pick([1, 2, 3]),
    ]
