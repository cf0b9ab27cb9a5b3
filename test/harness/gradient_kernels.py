"""Kernels to differentiate, each with its arguments. `CASES` also says what the gradient's code must not have."""

import math

import numpy as np
from gradient_oracle import out

import tilemlir as tm

CASES = {}
NINF = -math.inf


def case(*arguments, atomics=False, tape=False):
    """A tuple stands for an array of normal numbers."""

    def decorate(function):
        random = np.random.default_rng(len(function.__name__))
        values = [random.standard_normal(each) if type(each) is tuple else each for each in arguments]
        CASES[function.__name__] = (kernel := tm.kernel(function)), values, atomics, tape
        return kernel

    return decorate


def wide(array):
    return tm.f64 if array.dtype == tm.f64 else tm.f32


@case((37, 45), (45,), (45,), out(37, 45))
def layernorm(x, weight, bias, y):
    for r in tm.parallel(x.shape[0]):
        v = x[r, :].astype(wide(x))
        v = v - tm.mean(v)
        y[r, :] = v * tm.rsqrt(tm.mean(v * v) + 1e-5) * weight[:] + bias[:]


@case((3, 5, 41), out(3, 5, 41))
def softmax(x, y):
    for row in tm.parallel(x.shape[:-1]):
        e = tm.exp(x[*row, :] - tm.max(x[*row, :]))
        y[*row, :] = e / tm.sum(e)


@case((70, 45), (45,), (70,), (), out(70, 45))
def broadcasts(x, column, row, scalar, y):
    factor = scalar[()]
    for m, n in tm.parallel(tm.tiles(x.shape[0]), tm.tiles(x.shape[1])):
        y[m, n] = tm.tanh(x[m, n] * column[n] + row[m][:, None]) * factor


@case((77,), (77,), out(15, 77))
def functions(x, z, y):
    for k in tm.parallel(tm.tiles(x.shape[0])):
        a, b = x[k], z[k]
        positive = tm.abs(a) + 0.5
        found = (
            *(tm.exp2(a), tm.log2(positive), tm.sqrt(positive), tm.sin(a) * tm.cos(b), tm.erf(a), tm.sigmoid(a * b)),
            *(positive**b, tm.log1p(positive), tm.expm1(a), tm.clip(a, -0.5, b + 3), tm.floor(a) * b),
            *(tm.fma(a, b, a), tm.minimum(a, b), a / positive, tm.where(a > 0, tm.sqrt(a), -b)),
        )
        for place, each in enumerate(found):
            y[place, k] = each


@case((2, 7, 12), (7, 6), (7, 6), out(2, 7, 12))
def rope(x, cos, sin, y):
    for b, t in tm.parallel(x.shape[:2]):
        first, second = x[b, t, :6], x[b, t, 6:]
        y[b, t, :6] = first * cos[t, :] - second * sin[t, :]
        y[b, t, 6:] = second * cos[t, :] + first * sin[t, :]


@case((37, 45), (45, 70), (70,), out(37, 70))
def matmul_gelu(a, b, bias, c):
    for m, n in tm.parallel(tm.tiles(c.shape[0]), tm.tiles(c.shape[1])):
        total = tm.zeros((m, n), wide(a))
        for k in tm.pipeline(tm.tiles(a.shape[1])):
            total = tm.mma(a[m, k], b[k, n], total)
        total = total / 8 + bias[n]
        c[m, n] = total * tm.sigmoid(total)


@tm.function
def softmax_step(scores, values, top, total, acc):
    new = tm.maximum(top, tm.max(scores, axis=1))
    base = tm.where(new == NINF, 0.0, new)
    weights, fading = tm.exp(scores - base[:, None]), tm.exp(top - base)
    return (
        new,
        total * fading + tm.sum(weights, axis=1),
        tm.mma(weights.astype(values.dtype), values, acc * fading[:, None]),
    )


def softmax_start(rows, array):
    dtype = wide(array)
    return tm.full((rows,), NINF, dtype), tm.zeros((rows,), dtype), tm.zeros((rows, int(array.shape[-1])), dtype)


@case((1, 4, 70, 16), (1, 2, 70, 16), (1, 2, 70, 16), out(1, 4, 70, 16), 20)
def window_attention(q, k, v, y, window):
    batch, heads, length, _ = q.shape
    group = heads // k.shape[1]
    for b, h, m in tm.parallel(batch, heads, tm.tiles(length)):
        queries, (top, total, acc) = q[b, h, m, :], softmax_start(m, v)
        first = max(0, m.start - window + 1)
        for n in tm.pipeline(tm.tiles(m.start + m.size, start=first)):
            scores = 3 * tm.tanh(tm.mma(queries, k[b, h // group, n, :].T) / 12)
            distance = m.index[:, None] - n.index[None, :]
            scores = tm.where((distance >= 0) & (distance < window), scores, NINF)
            top, total, acc = softmax_step(scores, v[b, h // group, n, :], top, total, acc)
        y[b, h, m, :] = acc / total[:, None]


@case((40, 2, 16), (75, 2, 16), (75, 2, 16), np.array([0, 0, 37, 40]), np.array([0, 3, 70, 75]), out(40, 2, 16))
def varlen_attention(q, k, v, q_offsets, k_offsets, y):
    for b, h in tm.parallel(q_offsets.shape[0] - 1, q.shape[1]):
        for m in tm.parallel(tm.tiles(q_offsets[b + 1], start=q_offsets[b])):
            queries, (top, total, acc) = q[m, h, :], softmax_start(m, v)
            for n in tm.pipeline(tm.tiles(k_offsets[b + 1], start=k_offsets[b])):
                top, total, acc = softmax_step(tm.mma(queries, k[n, h, :].T) / 4, v[n, h, :], top, total, acc)
            y[m, h, :] = acc * tm.where(total == 0, 0, 1 / total)[:, None]


@case((2, 40, 16), (2, 80, 16), (2, 80, 16), (2,), (40, 80), out(2, 40, 16), out(2, 40))
def two_loops_with_sinks(q, k, v, sinks, bias, y, lse):
    for h, m in tm.parallel(q.shape[0], tm.tiles(q.shape[1])):
        _, total, acc = softmax_start(m, v)
        top, total = total + sinks[h], total + 1
        for n in tm.pipeline(tm.tiles(40)):
            top, total, acc = softmax_step(
                tm.mma(q[h, m, :], k[h, n, :].T) / 4 + bias[m, n], v[h, n, :], top, total, acc
            )
        for page in tm.serial(2):
            for n in tm.pipeline(tm.tiles(20)):
                if page > 0 or h > 0:
                    n = n + (40 + 20 * page)
                    top, total, acc = softmax_step(tm.mma(q[h, m, :], k[h, n, :].T) / 4, v[h, n, :], top, total, acc)
        y[h, m, :], lse[h, m] = acc / total[:, None], top + tm.log(total)


@case((5, 70), out(5), out(5), tape=True)
def softmax_statistics(x, tops, totals):
    """The maximum does not cancel."""
    for r in tm.parallel(x.shape[0]):
        top, total = tm.full((), NINF, x.dtype), tm.zeros((), x.dtype)
        for k in tm.serial(tm.tiles(x.shape[1], 16)):
            previous, top = top, tm.maximum(top, tm.max(x[r, k]))
            total = total * tm.exp(previous - top) + tm.sum(tm.exp(x[r, k] - top))
        tops[r], totals[r] = top, total


@case((3, 70), (3, 70), out(3))
def maxima_of_trips(x, v, y):
    """Each trip has a maximum of its own, so none cancels."""
    for r in tm.parallel(x.shape[0]):
        total = acc = tm.zeros((), x.dtype)
        for k in tm.serial(tm.tiles(x.shape[1], 16)):
            weights = tm.exp(x[r, k] - tm.max(x[r, k]))
            total, acc = total + tm.sum(weights), acc + tm.sum(weights * v[r, k])
        y[r] = acc / total


@case((37, 40), (70, 40), np.arange(37) * 2 - 1, out(37))
def linear_cross_entropy(x, weight, labels, loss):
    for m in tm.parallel(tm.tiles(x.shape[0])):
        top, total, picked = tm.full((m,), NINF, wide(x)), tm.zeros((m,), wide(x)), tm.zeros((m,), wide(x))
        for n in tm.pipeline(tm.tiles(weight.shape[0])):
            logits = tm.zeros((m, n), wide(x))
            for k in tm.pipeline(tm.tiles(x.shape[1])):
                logits = tm.mma(x[m, k], weight[n, k].T, logits)
            previous, top = top, tm.maximum(top, tm.max(logits, axis=1))
            total = total * tm.exp(previous - top) + tm.sum(tm.exp(logits - top[:, None]), axis=1)
            picked += tm.sum(tm.where(n.index[None, :] == labels[m][:, None], logits, 0.0), axis=1)
        loss[m] = top + tm.log(total) - picked


@case((50, 24), (4, 40, 24), np.array([0, 16, 16, 45, 50]), out(50, 40))
def grouped(x, weight, offsets, y):
    for e, n in tm.parallel(weight.shape[0], tm.tiles(weight.shape[1])):
        for m in tm.parallel(tm.tiles(offsets[e + 1], start=offsets[e])):
            total = tm.zeros((m, n), wide(x))
            for k in tm.pipeline(tm.tiles(weight.shape[2])):
                total = tm.mma(x[m, k], weight[e, n, k].T, total)
            y[m, n] = total


@case((2, 70, 9), (4, 9), out(2, 70, 9))
def convolution(x, taps, y):
    for b, t in tm.parallel(x.shape[0], tm.tiles(x.shape[1])):
        total = tm.zeros((t, int(x.shape[2])), wide(x))
        for j in tm.serial(taps.shape[0]):
            total += x[b, t + (j - 3), :] * taps[j, :]
        y[b, t, :] = tm.tanh(total)


@case((77,), (), out(77))
def stencil(x, edge, y):
    for k in tm.parallel(tm.tiles(x.shape[0])):
        y[k] = x[k - 1] * x[k] + tm.sin(tm.load(x, k + 2, fill=edge[()]))


@case((9, 20), np.array([3, 3, 0, 8, 11, -1, 3]), np.array([2, 0, 2, 5, 1, 1, 9]), out(7, 20), out(6, 20), atomics=True)
def gather_and_scatter(table, sources, targets, rows, sums):
    for r in tm.parallel(sources.shape[0]):
        rows[r, :] = (v := tm.sin(table[sources[r], :]))
        tm.atomic_add(sums, (targets[r], slice(None)), v * v)


@case((3, 50), out(3, 50), out(3, 50), out(3, 4), out(3, 50), atomics=True)
def orderings(x, sums, ordered, best, turned):
    for r in tm.parallel(x.shape[0]):
        v = x[r, :]
        sums[r, :], ordered[r, :], best[r, :] = tm.cumsum(v), tm.sort(v)[0], tm.topk(v, 4)[0] * v[tm.argmin(v)]
        turned[r, :] = tm.concatenate((tm.flip(v[:20]), v[20::3], v[30:].reshape(4, 5).T.reshape(20)))


@case((3, 37), (3, 37), out(3, 37), out(5, 3), tape=True)
def combiners(a, b, states, y):
    for r in tm.parallel(a.shape[0]):
        gate, v = tm.sigmoid(a[r, :]), b[r, :]
        states[r, :] = tm.scan((gate, v), lambda p, q: (p[0] * q[0], p[1] * q[0] + q[1]))[1]
        y[0, r], y[1, r] = tm.prod(v[:7]), tm.max(v, init=a[r, 0] + 2)
        y[2, r] = tm.reduce(v, lambda p, q: tm.log(tm.exp(p) + tm.exp(q)), a[r, 1])
        y[3, r] = tm.reduce(v[:9], lambda p, q: tm.tanh(p) - q / 2, 0.0, policy="fold_left")
        y[4, r] = tm.reduce(v[:6].reshape(2, 3), lambda p, q: p * tm.cos(q), 1.0, policy="fold_right")


@case((3, 45), out(3, 45), out(3), tape=True)
def ragged_scans(x, sums, products):
    for r in tm.parallel(x.shape[0]):
        before, product = tm.zeros((), x.dtype), tm.full((), 1, x.dtype)
        for k in tm.serial(tm.tiles(x.shape[1])):
            sums[r, k] = (running := tm.cumsum(x[r, k]) + before)
            before, product = running[-1], product * tm.prod(1 + x[r, k] / 8)
        products[r] = product


@case((3, 11, 8), (8, 8), np.array([11, 0, 7]), out(3, 11, 8), tape=True)
def recurrence(x, weight, lengths, y):
    for b in tm.parallel(x.shape[0]):
        w, state = weight[:, :], tm.zeros((1, 8), wide(x))
        for t in tm.serial(lengths[b]):
            state = tm.tanh(tm.mma(state.astype(w.dtype), w) / 3 + x[b, t, :])
            y[b, t, :] = state[0]


@case((5,), out(5), tape=True)
def early_exit(x, y):
    for r in tm.parallel(x.shape[0]):
        v, trips = x[r], 0
        while trips < 30 * r:  # More than a tape holds.
            v, trips = v + tm.sin(v * x[r]) / 50, trips + 1
        y[r] = v


@case((9, 12), (12,), out(9, 12))
def branches(x, w, y):
    for r in tm.parallel(x.shape[0]):
        v, size = x[r, :], x[r, 0]
        other = v * 2
        if size > 0.3:
            v, other = v * tm.sqrt(size) * w[:], v
        elif size < -0.3:
            v = tm.exp(v + other)
        if r % 2:
            y[r, :] = v * other
        else:
            y[r, :] = v - other


@case((77,), out(77), out(1))
def several_roots(x, y, total):
    partial = tm.scratch(tm.cdiv(x.shape[0], 16), wide(x))
    for k in tm.parallel(tm.tiles(x.shape[0], 16)):
        partial[k.start // 16] = tm.sum(tm.exp(x[k]))
    for _ in tm.parallel(1):
        found = tm.zeros((), wide(x))
        for k in tm.serial(tm.tiles(partial.shape[0])):
            found += tm.sum(partial[k])
        total[0] = found
    divisor = total[0]
    for k in tm.parallel(tm.tiles(x.shape[0])):
        y[k] = tm.exp(x[k]) / divisor


@case((3, 45), out(3, 45))
def overwrites_its_output(x, y):
    for r in tm.parallel(x.shape[0]):
        total = tm.zeros((), wide(x))
        for k in tm.serial(tm.tiles(x.shape[1])):
            y[r, k] = (e := tm.exp(x[r, k]))
            total += tm.sum(e)
        for k in tm.serial(tm.tiles(x.shape[1])):
            y[r, k] = y[r, k] / total


@case((9, 20), out(9, 20))
def reads_its_output(x, y):
    for n in tm.parallel(tm.tiles(x.shape[1])):
        for t in tm.serial(x.shape[0]):
            y[t, n] = tm.tanh(y[t - 1, n] + x[t, n])


@case((2, 35, 35), (2, 35), out(2, 35))
def forward_substitution(lower, v, y):
    for b in tm.parallel(v.shape[0]):
        for i in tm.serial(v.shape[1]):
            rest = v[b, i]
            for j in tm.serial(tm.tiles(i)):
                rest -= tm.sum(lower[b, i, j] * y[b, j])
            y[b, i] = rest / (8 + lower[b, i, i])


@case((40,), (40,), out(40), 3, atomics=True)
def time_steps(x, rate, y, steps):
    field = tm.scratch((2, x.shape[0]), x.dtype)
    for k in tm.parallel(tm.tiles(x.shape[0])):
        field[0, k] = x[k]
    for step in tm.serial(steps):
        for k in tm.parallel(tm.tiles(x.shape[0])):
            field[1 - step % 2, k] = tm.sin(field[step % 2, k - 1]) * rate[k] + field[step % 2, k]
    for k in tm.parallel(tm.tiles(x.shape[0])):
        y[k] = field[steps % 2, k]
