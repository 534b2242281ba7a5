"""Attention, its merge and its gradients, as docs/attention.md defines them. See oracles.py."""

import itertools
import math
from dataclasses import dataclass
from fractions import Fraction
from functools import cache, reduce

import numpy as np
from oracles import (
    ONE,
    TWO,
    ZERO,
    add,
    exact,
    floor_log2,
    fraction,
    is_near_tie,
    is_special,
    mp,
    mul,
    real,
    root,
)

# The most keys or rows of a short case. Only those have values that bring a result near a tie.
_SHORT = 10


def dot(a, b):
    return reduce(add, map(mul, a, b), ZERO)


def _shortened(value):
    """To 256 bits. In a long sum, the terms' own denominators would multiply."""
    return value if is_special(value) else fraction(real(value))


def _far(dtype):
    """No product of three values of the format can make up for a factor of exp(-far)."""
    return 5000 if dtype == np.float64 else 700


@cache
def _decay(gap):
    # Near 1 it needs its third order, since the first two may cancel.
    with mp.workprec(200 - 3 * min(floor_log2(gap), 0)):
        return fraction(mp.exp(-real(gap)))


def _decays(gaps, far):
    """exp(-gap) for each. Vast steps between neighbours are shortened, which keeps their order."""
    gaps, decays = sorted({ZERO, *gaps}), {ZERO: ONE}
    # The products below grow with every step.
    if len(gaps) > _SHORT:
        return decays | {gap: _decay(min(gap, Fraction(far))) for gap in gaps[1:]}
    for last, gap in itertools.pairwise(gaps):
        decays[gap] = decays[last] * _decay(min(gap - last, Fraction(far)))
    return decays


def _tanhs(arguments, far):
    decays = _decays((2 * abs(x) for x in arguments if not is_special(x)), far)

    def tanh(x):
        if is_special(x):
            return x if math.isnan(x) else ONE if x > 0 else -ONE
        decay = decays[2 * abs(x)]
        return (1 - decay) / (1 + decay) * (1 if x > 0 else -1)

    return list(map(tanh, arguments))


def _softmax(scores, far):
    """The weights and the lse of scores that are not -inf. A NaN row has no weights."""
    if not scores or any(map(is_special, scores)):
        return [], math.nan if scores else -math.inf
    top = max(scores)
    decays = _decays((top - score for score in scores), far)
    weights = [decays[top - score] for score in scores]
    total = sum(weights)
    return [weight / total for weight in weights], top + fraction(mp.log1p(real(total - 1)))


def _mean(weights, lse, values, width):
    if not weights and math.isnan(lse):
        return [math.nan] * width
    return [dot(weights, (value[d] for value in values)) for d in range(width)]


def _lse_type(dtype):
    return np.dtype(np.float64 if dtype == np.float64 else np.float32)


def attention_merge(partial_y, partial_lse):
    values, scores = exact(partial_y), exact(partial_lse)
    y, lse = np.empty(values.shape[1:], object), np.empty(scores.shape[1:], object)
    for at in np.ndindex(*lse.shape):
        parts = [(part, *at) for part in range(len(scores))]
        parts = [part for part in parts if scores[part] not in (math.inf, -math.inf)]
        weights, lse[at] = _softmax([scores[part] for part in parts], _far(partial_y.dtype))
        y[at] = _mean(weights, lse[at], [values[part] for part in parts], y.shape[-1])
    return {"y": (partial_y.dtype, y), "lse": (_lse_type(partial_y.dtype), lse)}


@dataclass
class _Row:
    at: tuple  # its place in q
    lse_at: tuple
    in_view: list  # the places in k of those that nothing but their scores may hide
    keys: list  # the places in k of those that it sees
    values: list
    slopes: list  # of each key's score, against its scaled product
    weights: list  # the sink's, if any, is the last
    lse: object


class _Attention:
    def __init__(self, arrays, scale, causal, window, softcap=None, order="bhsd"):
        self.arrays, self.causal, self.window, self.order = arrays, causal, window, order
        self.q, self.k, self.v = (exact(arrays[name]) for name in "qkv")
        self.scale = root(ONE / self.q.shape[-1]) if scale is None else Fraction(scale)
        self.softcap = softcap and Fraction(softcap)
        self.far = _far(arrays["q"].dtype)
        self.heads, self.key_heads = (self.axes(tensor)[0] for tensor in (self.q, self.k))
        self.batches = len(arrays["q_offsets"]) - 1 if "q_offsets" in arrays else len(self.q)

    def axes(self, tensor):
        """The heads and the rows."""
        return tensor.shape[1:3][:: -1 if tensor.ndim == 4 and self.order == "bshd" else 1]

    def _place(self, first, head, row):
        return (first, row, head) if self.order == "bshd" else (first, head, row)

    def _places(self, tensor, offsets, b, head):
        if offsets in self.arrays:
            return [(t, head) for t in range(*self.arrays[offsets][b : b + 2])]
        return [self._place(b, head, row) for row in range(self.axes(tensor)[1])]

    def key_places(self, b, head):
        if "block_table" not in self.arrays:
            return self._places(self.k, "kv_offsets", b, head)
        rows = range(self.axes(self.k)[1])
        pages = self.arrays["block_table"][b].tolist()
        return [self._place(page, head, row) for page in pages for row in rows]

    def _element(self, name, at, default):
        """Of an optional tensor, which broadcasts as in NumPy."""
        if name not in self.arrays:
            return default
        array = self.arrays[name]
        own = zip(at[len(at) - array.ndim :], array.shape, strict=True)
        return exact(np.array(array[tuple(i % length for i, length in own)]))[()]

    def _is_in_view(self, centre, j):
        left, right = self.window or (-1, -1)
        if self.causal != "none" and j > centre:
            return False
        return (left < 0 or centre - left <= j) and (right < 0 or j <= centre + right)

    def _scaled(self, name, tensor, place, b, key_head):
        factor = self._element(name, (b, key_head), ONE)
        return [mul(value, factor) for value in tensor[place]]

    def _capped(self, products):
        """The scores, and their slopes."""
        if self.softcap is None:
            return products, [ONE] * len(products)
        tanhs = _tanhs([mul(z, 1 / self.softcap) for z in products], self.far)
        slopes = [add(ONE, -mul(t, t)) for t in tanhs]
        if len(tanhs) > _SHORT:
            tanhs, slopes = (list(map(_shortened, values)) for values in (tanhs, slopes))
        return [mul(self.softcap, t) for t in tanhs], slopes

    def _row(self, b, h, i, queries, key_head):
        places = self.key_places(b, key_head)
        start = int(self._element("kv_start", (b,), 0))
        end = int(self._element("kv_end", (b,), len(places)))
        diagonal = i + end - len(queries)
        keys = [
            j
            for j in range(start, end)
            if self._is_in_view(diagonal if self.causal == "bottom_right" else i, j)
            and self._element("mask", (b, h, i, j), True)
            and self._element("bias", (b, h, i, j), ZERO) != -math.inf
        ]
        of_k = (self._scaled("k_scale", self.k, places[j], b, key_head) for j in keys)
        capped = self._capped([mul(self.scale, dot(self.q[queries[i]], key)) for key in of_k])
        alibi = self._element("alibi_slopes", (b, h), ZERO)
        seen, slopes, scores = [], [], []
        for j, score, slope in zip(keys, *capped, strict=True):
            score = add(score, self._element("bias", (b, h, i, j), ZERO))
            score = add(score, -mul(alibi, Fraction(abs(diagonal - j))))
            if score != -math.inf:
                seen.append(places[j])
                slopes.append(slope)
                scores.append(score)
        if (sink := self._element("sinks", (h,), -math.inf)) != -math.inf:
            scores.append(sink)
        values = [self._scaled("v_scale", self.v, place, b, key_head) for place in seen]
        lse_at = queries[i] if "q_offsets" in self.arrays else (b, h, i)
        in_view = [places[j] for j in keys]
        return _Row(queries[i], lse_at, in_view, seen, values, slopes, *_softmax(scores, self.far))

    def groups(self):
        """For each sequence and key head, the places of its keys and the rows that use them."""
        size = self.heads // self.key_heads
        for b, key_head in np.ndindex(self.batches, self.key_heads):
            rows = []
            for h in range(key_head * size, (key_head + 1) * size):
                queries = self._places(self.q, "q_offsets", b, h)
                rows += [self._row(b, h, i, queries, key_head) for i in range(len(queries))]
            yield self.key_places(b, key_head), rows


def _problem(arguments):
    names = ("scale", "causal", "window", "softcap", "order")
    arrays = {name: value for name, value in arguments.items() if name not in names}
    return _Attention(arrays, **{name: arguments[name] for name in names if name in arguments})


def attention(**arguments):
    own, dtype = _problem(arguments), arguments["q"].dtype
    y = np.empty((*own.q.shape[:-1], own.v.shape[-1]), object)
    lse = np.empty(y.shape[:2] if y.ndim == 3 else (len(y), *own.axes(y)), object)
    for _, rows in own.groups():
        for row in rows:
            y[row.at] = _mean(row.weights, row.lse, row.values, y.shape[-1])
            lse[row.lse_at] = row.lse
    return {"y": (dtype, y), "lse": (_lse_type(dtype), lse)}


def _is_spoilt(own, dy, row):
    lines = [own.q[row.at], dy[row.at], *row.values, *(own.k[key] for key in row.in_view)]
    return row.lse != row.lse or any(is_special(value) for line in lines for value in line)


def _forget_ties_between_tails(gradients, keys, rows, dtype):
    """Each row shortens its own tails, so one cannot be weighed against another row's."""
    tails = [row for row in rows if any(0 < x < TWO**-1000 for x in row.weights + row.slopes)]
    for gradient, key in itertools.product(gradients, keys) if len(tails) > 1 else ():
        gradient[key] = [None if is_near_tie(x, dtype, 600) else x for x in gradient[key]]


def attention_backward(dy, y=None, lse=None, **arguments):
    own, dy, dtype = _problem(arguments), exact(dy), arguments["q"].dtype
    dq, dk, dv = (np.full(tensor.shape, ZERO, object) for tensor in (own.q, own.k, own.v))
    for keys, rows in own.groups():
        if any(_is_spoilt(own, dy, row) for row in rows):
            for row in rows:
                dq[row.at] = math.nan
            for key in keys:
                dk[key] = dv[key] = math.nan
            continue
        for row in rows:
            gs = [dot(dy[row.at], value) for value in row.values]
            d = dot(row.weights, gs)
            for key, p, g, c in zip(row.keys, row.weights, gs, row.slopes, strict=False):
                z = own.scale * p * (g - d) * c
                dq[row.at] += z * own.k[key]
                if max(len(rows), len(row.keys)) > _SHORT:
                    z, p = _shortened(z), _shortened(p)
                dk[key] += z * own.q[row.at]
                dv[key] += p * dy[row.at]
        _forget_ties_between_tails((dk, dv), keys, rows, dtype)
    return {"dq": (dtype, dq), "dk": (dtype, dk), "dv": (dtype, dv)}
