"""lastbit.truth must give the bits of an independent oracle, on seeded random cases."""

import math
import os
import random

import numpy as np
import oracles
import pytest
from oracles import TYPES

import lastbit

# Set these for a longer search, or another.
SEED = os.environ.get("ORACLE_SEED", "1")
EFFORT = int(os.environ.get("ORACLE_EFFORT", "1"))

ACTIVATIONS = ["f32", "f16", "bf16"]
FP8 = ["e4m3", "e5m2", "e4m3fnuz", "e5m2fnuz"]
FLOATS = ["f64", *ACTIVATIONS, *FP8]
SCALES = [*ACTIVATIONS, "e4m3", "e8m0"]
COUNTS = [np.int32, np.int64]


class Draw(random.Random):
    """The choices of one case. Its tensors mostly share one style of values."""

    STYLES = ("bell", "any_bits", "short", "ties", "powers", "tiny", "large", "alike")

    def __init__(self, seed):
        super().__init__(seed)
        self.style = self.choice(self.STYLES)
        self.special_rate = self.choice([0, 0, 0, 0.02, 0.2])

    def of(self, *choices):
        return self.choice(choices)

    def length(self, most):
        return 0 if self.random() < 0.04 else self.randint(1, most)

    def rows(self, width):
        return (*(self.length(3) for _ in range(self.of(0, 1, 1, 2))), width)

    def _value(self, style, dtype):
        bits, least, most = oracles.limits(dtype)
        sign = self.of(1, -1)
        if self.random() < self.special_rate:
            return self.of(math.nan, math.inf, -math.inf, -math.inf, 0.0, -0.0, sign * float(most))
        if style == "bell":
            return self.gauss(0, 3)
        if style == "short":
            return self.randint(-7, 7) * 2.0 ** self.randint(-2, 2)
        if style == "ties":
            # Sums and products of these end half way between two values, or just beside that.
            half = 2.0 ** -self.of(8, 11, 24, bits + 1)
            return sign * self.of(1, 1, 1.5, 1 + 2 * half, half, 3 * half, 2.0**-100, 0) * 64
        if style == "powers":
            return self.of(0, 1, -1, -1) * 2.0 ** self.of(0, 6, 9, -8, -11, -23, -24, -bits - 1)
        if style == "tiny":
            return self.randint(-9, 9) * 2.0 ** (least - bits)
        if style == "large":
            return sign * self.uniform(0.1, 1) * self.of(30, 200, float(most))
        return 96 + self.of(0, 0, 64 * 2.0**-bits)

    def tensor(self, name, shape, style=None):
        dtype = np.dtype(TYPES[name])
        count = math.prod(shape)
        style = style or (self.style if self.random() < 0.7 else self.choice(self.STYLES))
        if style == "any_bits" or dtype.kind in "iu":
            codes = np.frombuffer(self.randbytes(count * dtype.itemsize), np.uint8)
            return (codes & 15 if name == "e2m1" else codes).view(dtype).reshape(shape)
        values = np.array([self._value(style, dtype) for _ in range(count)], float)
        if name == "e8m0":
            values = np.where(values == 0, 1, abs(values))
        with np.errstate(all="ignore"):
            # An overflow would make most of a narrow tensor NaN.
            most = float(oracles.limits(dtype)[2])
            values = np.where(np.isfinite(values), values.clip(-most, most), values)
            return values.astype(dtype).reshape(shape)

    def some(self, **tensors):
        return {name: tensor for name, tensor in tensors.items() if self.random() < 0.5}

    def x(self, shape):
        return self.tensor(self.choice(ACTIVATIONS), shape)

    def any_float(self, *shape):
        return self.tensor(self.choice(FLOATS), shape)

    def counts(self, values):
        return np.array(values, self.of(*COUNTS))

    def offsets(self, sequences, most):
        """Some of the sequences are empty."""
        lengths = [self.randint(0, most) for _ in range(sequences)]
        return self.counts(np.cumsum([0, *lengths]))

    def width(self):
        return self.length(self.of(2, 2, 4, 9, 40))


def softmax(draw):
    return {"x": draw.x(draw.rows(draw.width()))}, {"out_dtype": draw.of(None, "f32")}


def cross_entropy(draw):
    rows, n, ignored = draw.length(5), draw.width(), draw.of(-100, -1, 0, 1)
    target = np.array(
        [draw.of(ignored, *range(n), *range(n)) for _ in range(rows)], draw.of(*COUNTS)
    )
    params = {"out_dtype": draw.of(None, "f32"), "ignore_index": ignored}
    return {"x": draw.x((rows, n)), "target": target}, params


def rms_norm(draw):
    name, shape = draw.choice(ACTIVATIONS), draw.rows(draw.width())
    optional = draw.some(weight=draw.any_float(shape[-1]), residual=draw.tensor(name, shape))
    params = {"eps": draw.of(1e-6, 0.25, 0, 0, 1e-300), "weight_offset": draw.of(0, 1, 0.5)}
    return {"x": draw.tensor(name, shape), **optional}, params


def layer_norm(draw):
    n = draw.width()
    optional = draw.some(weight=draw.any_float(n), bias=draw.any_float(n))
    return {"x": draw.x(draw.rows(n)), **optional}, {"eps": draw.of(1e-5, 0.25, 0, 0, 1e-300)}


def gelu(draw):
    return {"x": draw.x(draw.rows(draw.length(8)))}, {"approximate": draw.of("none", "tanh")}


def silu_and_mul(draw):
    return {"x": draw.x(draw.rows(2 * draw.length(8)))}, {}


def gelu_and_mul(draw):
    return silu_and_mul(draw)[0], {"approximate": draw.of("none", "tanh")}


def rope(draw):
    tokens, rotated = draw.length(3), 2 * draw.length(5)
    rest = draw.of(0, 0, 1, 4)
    inputs = {"x": draw.x((tokens, draw.length(2), rotated + rest))}
    count_type = draw.of(*COUNTS)
    end = draw.of(3, 5000, 2**31 if count_type is np.int32 else 2**40 + 1)
    if draw.random() < 0.5:
        end = draw.randint(1, 4)
        inputs |= {name: draw.any_float(end, rotated // 2) for name in ("cos", "sin")}
    inputs["positions"] = np.array([draw.randrange(end) for _ in range(tokens)], count_type)
    return inputs, {
        "style": draw.of("neox", "interleaved"),
        "rotary_dim": rotated if rest else draw.of(None, rotated),
        "theta": draw.of(10000, 500000, 1, 2.0**60, 1234.5),
    }


def cumsum(draw):
    inputs, params = softmax(draw)
    return inputs, params | {"axis": draw.randrange(-inputs["x"].ndim, inputs["x"].ndim)}


def _scales(draw, side, batch, rows, depth):
    """One operand's scale, if any, and the parameter for its blocks."""
    if draw.random() < 0.3:
        return {}, None
    stated = draw.random() < 0.3
    block = [draw.of(-1, 1, 1, 2, 4), draw.of(-1, -1, 1, 4, 16, 32, 128)]
    if stated:
        block = [draw.of(-1, 1, 3), draw.of(-1, 3, 24, 32)]
    shape = (*batch, *map(oracles.block_count, (rows, depth), block))
    scale = draw.tensor(draw.choice(SCALES), shape, draw.of(None, "powers", "bell"))
    return {f"{side}_scale": scale}, block if stated else None


def _product(draw, a_batch, b_batch, m):
    operands = [*ACTIVATIONS, *ACTIVATIONS, *FP8, "e2m1", "e2m1", "i8"]
    a_name, b_name = draw.choice(operands), draw.of(*operands, "i8", "u8", "u8")
    n, k = draw.length(3), draw.length(draw.of(3, 3, 8, 40, 140))
    k += k % 2 if "e2m1" in (a_name, b_name) else 0
    a_scale, a_block = _scales(draw, "a", a_batch, m, k)
    b_scale, b_block = _scales(draw, "b", b_batch, n, k)
    inputs = {
        "a": draw.tensor(a_name, (*a_batch, m, k)),
        "b": draw.tensor(b_name, (*b_batch, n, k)),
    }
    inputs |= a_scale | b_scale | draw.some(bias=draw.any_float(*b_batch, n))
    if draw.random() < 0.4:
        inputs |= draw.some(
            **{f"{side}_global_scale": draw.tensor("f32", (*b_batch, 1)) for side in "ab"}
        )
    bits = 8
    if b_name in ("i8", "u8"):
        bits = draw.of(8, 4)
        inputs["b"] = inputs["b"] >> (8 - bits)
        if b_scale:
            zero = draw.tensor(draw.of("i8", "u8"), b_scale["b_scale"].shape)
            inputs |= draw.some(b_zero=draw.of(zero, 255 * zero.astype(draw.of(*COUNTS))))
    return inputs, {
        "out_dtype": draw.of(None, *ACTIVATIONS),
        "a_block": a_block,
        "b_block": b_block,
        "b_bits": bits,
        "zero_padding": draw.of(True, False),
    }


def gemm(draw):
    batch, m = draw.of((), (), (draw.length(2),)), draw.length(5)
    inputs, params = _product(draw, batch, batch, m)
    if batch:
        rows = [draw.randint(0, m) for _ in range(*batch)]
        inputs |= draw.some(rows=np.array(rows, draw.of(*COUNTS)))
    return inputs, params


def gemm_grouped(draw):
    groups, m = draw.length(3), draw.length(7)
    inputs, params = _product(draw, (), (groups,), m)
    offsets = [0, *sorted(min(draw.randint(0, m + 2), m) for _ in range(groups))]
    return inputs | {"offsets": np.array(offsets, draw.of(*COUNTS))}, params


def quantize(draw):
    out_dtype, scale_dtype = draw.of(*FP8, "e2m1", "e2m1"), draw.of("f32", "e8m0", "e4m3")
    rules = {"f32": ["nearest", "floor", "ceil"], "e8m0": ["floor", "ceil"], "e4m3": ["nearest"]}
    rule = draw.of(None, *rules[scale_dtype])
    k = draw.length(draw.of(6, 40))
    shape = (*draw.of((), (), (draw.length(2),)), draw.length(4), k + k % 2 * (out_dtype == "e2m1"))

    def positive():
        return np.array([draw.of(1, 0.375, 7, draw.uniform(0, 9), 1e-40, 1e30)], np.float32)

    inputs = {"x": draw.x(shape)} | draw.some(**draw.some(scale_ub=positive()))
    if (rule or rules[scale_dtype][0]) == "nearest":
        inputs |= draw.some(global_scale=positive())
    block = [draw.of(1, 1, -1, 2, 3), draw.of(-1, 1, 3, 16, 32)]
    params = {"out_dtype": out_dtype, "block": block, "scale_dtype": scale_dtype}
    return inputs, params | {"scale_rule": rule}


# The maker of each operation's cases, and how many it makes.
MAKERS = {
    "gemm": (gemm, 400),
    "gemm_grouped": (gemm_grouped, 300),
    "quantize": (quantize, 300),
    "softmax": (softmax, 300),
    "log_softmax": (softmax, 200),
    "cross_entropy": (cross_entropy, 300),
    "rms_norm": (rms_norm, 300),
    "layer_norm": (layer_norm, 300),
    "gelu": (gelu, 150),
    "silu_and_mul": (silu_and_mul, 200),
    "gelu_and_mul": (gelu_and_mul, 150),
    "rope": (rope, 300),
    "cumsum": (cumsum, 200),
}


def _has_near_tie(outputs, bits):
    known = ((value, dtype) for dtype, values in outputs.values() for value in values.flat)
    return any(value is None or oracles.is_near_tie(value, dtype, bits) for value, dtype in known)


def _has_vanishing_value(outputs):
    """Its sign decides between the two zeros."""
    values = (value for _, values in outputs.values() for value in values.flat)
    return any(0 < abs(value) < oracles.TWO**-1000 for value in values)


def compare(op, oracle, make, count, draw=Draw, undecided_share=0, signed_zeros=True):
    """Says whether any value was near a tie."""

    def spelt(array):
        """Hexadecimal tells the zeros apart, and no NaN from another."""
        return [(x if signed_zeros else x + 0.0).hex() for x in array.astype(float).tolist()]

    near_ties, undecided = False, 0
    for number in range(EFFORT * count):
        inputs, params = make(draw(f"{op} {SEED} {number}"))
        with np.errstate(all="ignore"):
            outputs = oracle(**inputs, **params)
        try:
            truth = lastbit.truth(op, inputs, jobs=1, **params)
        except ArithmeticError:
            undecided += 1
            assert undecided <= undecided_share * EFFORT * count, f"case {number}"
            assert _has_near_tie(outputs, 600) or _has_vanishing_value(outputs), f"case {number}"
            continue
        assert truth.keys() == outputs.keys()
        for name, (dtype, values) in outputs.items():
            assert (truth[name].dtype, truth[name].shape) == (dtype, values.shape)
            is_known = np.not_equal(values, None)
            expected = [oracles.nearest(value, dtype) for value in values[is_known]]
            got, right = spelt(truth[name][is_known]), spelt(np.array(expected, dtype))
            assert got == right, f"{name} of case {number}: {params} {inputs}"
        near_ties = near_ties or _has_near_tie(outputs, 40)
    return near_ties


@pytest.mark.parametrize("op", MAKERS)
def test_the_truth_has_the_oracle_s_bits(op):
    assert compare(op, getattr(oracles, op), *MAKERS[op]), "no case reached the exact arithmetic"
