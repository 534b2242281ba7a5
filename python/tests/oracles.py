"""The operations' definitions in fractions and mpmath. They share nothing with the references.

A number is a Fraction, or a float if it is not finite. Each oracle takes NumPy arrays and gives,
for each output, its type and its unrounded values, with None for one that it cannot round.
"""

import itertools
import math
from fractions import Fraction
from functools import cache, reduce

import ml_dtypes
import mpmath
import numpy as np

TYPES = {
    "f64": np.float64,
    "f32": np.float32,
    "f16": np.float16,
    "bf16": ml_dtypes.bfloat16,
    "e4m3": ml_dtypes.float8_e4m3fn,
    "e5m2": ml_dtypes.float8_e5m2,
    "e4m3fnuz": ml_dtypes.float8_e4m3fnuz,
    "e5m2fnuz": ml_dtypes.float8_e5m2fnuz,
    "e2m1": ml_dtypes.float4_e2m1fn,
    "e8m0": ml_dtypes.float8_e8m0fnu,
    "i8": np.int8,
    "u8": np.uint8,
}
ZERO, ONE, TWO = Fraction(0), Fraction(1), Fraction(2)
# The nearest that an input brings a result to a tie, short of the tails below, is about 2^-150.
mp = mpmath.mp.clone()
mp.prec = 256
# exp(-2000) is far below every format. Only the sign of such a tail can matter, at a tie.
FAR = 2000


def is_special(value):
    return isinstance(value, float)


def exact(array):
    with np.errstate(invalid="ignore"):
        values = array.astype(np.float64).ravel().tolist()
    numbers = [Fraction(value) if math.isfinite(value) else value for value in values]
    return np.array(numbers, object).reshape(array.shape)


def finite(value):
    return math.nan if is_special(value) else value


def _as_float(value):
    return value if is_special(value) else float((value > 0) - (value < 0))


def mul(a, b):
    return _as_float(a) * _as_float(b) if is_special(a) or is_special(b) else a * b


def add(a, b):
    return _as_float(a) + _as_float(b) if is_special(a) or is_special(b) else a + b


def real(value):
    return mp.mpf(value.numerator) / value.denominator


def fraction(value):
    sign, mantissa, exponent, _ = value._mpf_
    return (-1) ** sign * int(mantissa) * TWO**exponent


def root(value):
    """Exact where it is rational."""
    return Fraction(
        math.isqrt(value.numerator * value.denominator << 1000), value.denominator << 500
    )


def floor_log2(value):
    guess = value.numerator.bit_length() - value.denominator.bit_length()
    return guess - (TWO**guess > value)


@cache
def limits(dtype):
    """The fraction bits, the least normal exponent and the largest value."""
    info = ml_dtypes.finfo(dtype)
    return int(info.nmant), int(info.minexp), Fraction(float(info.max))


def last_place(value, dtype):
    bits, least, _ = limits(dtype)
    return TWO ** (max(floor_log2(abs(value)), least) - bits)


def nearest(value, dtype):
    """As a float. Ties go to even, an exact zero is +0, and what underflows keeps its sign."""
    if is_special(value) or value == 0:
        return float(value)
    unit = last_place(value, dtype)
    size = round(abs(value) / unit) * unit
    return math.copysign(math.inf if size > limits(dtype)[2] else float(size), _as_float(value))


def is_near_tie(value, dtype, bits=40):
    """So near that an estimate in f64 cannot tell the side."""
    if is_special(value) or not 0 < abs(value) < limits(dtype)[2]:
        return False
    return abs(value / last_place(value, dtype) % 1 - ONE / 2) < TWO**-bits


def by_rows(function, *arrays, width=None):
    shape = arrays[0].shape
    result = np.empty((*shape[:-1], shape[-1] if width is None else width), object)
    for at in np.ndindex(*shape[:-1]) if result.size else ():
        result[at] = function(*(array[at] for array in arrays))
    return result


def _widened(x, out_dtype):
    return np.dtype(TYPES[out_dtype]) if out_dtype else x.dtype


def _scores(row):
    """Each score less the greatest, and the sum of all weights but one 1. None for a NaN row."""
    if any(is_special(x) and x != -math.inf for x in row) or all(map(is_special, row)):
        return None
    top = max(x for x in row if not is_special(x))
    scores = [add(x, -top) for x in row]
    weights = [mp.zero if is_special(x) else mp.exp(real(max(x, Fraction(-FAR)))) for x in scores]
    others = mp.fsum(weight for at, weight in enumerate(weights) if at != scores.index(0))
    return scores, weights, others


def _log_softmax(row):
    if (parts := _scores(row)) is None:
        return [math.nan] * len(row)
    scores, _, others = parts
    logarithm = fraction(mp.log1p(others))
    return [add(score, -logarithm) for score in scores]


def softmax(x, out_dtype):
    def of_row(row):
        if (parts := _scores(row)) is None:
            return [math.nan] * len(row)
        _, weights, others = parts
        return [fraction(weight) / (1 + fraction(others)) for weight in weights]

    return {"y": (_widened(x, out_dtype), by_rows(of_row, exact(x)))}


def log_softmax(x, out_dtype):
    return {"y": (_widened(x, out_dtype), by_rows(_log_softmax, exact(x)))}


def cross_entropy(x, target, out_dtype, ignore_index):
    losses = [
        ZERO if own == ignore_index else -_log_softmax(row)[own]
        for row, own in zip(exact(x), target, strict=True)
    ]
    return {"y": (_widened(x, out_dtype), np.array(losses, object))}


def _normalised(row, eps, centred):
    if any(map(is_special, row)):
        return [math.nan] * len(row)
    mean = sum(row) / len(row) if centred else 0
    square = sum((x - mean) ** 2 for x in row) / len(row) + Fraction(eps)
    return [(x - mean) / root(square) if square else math.nan for x in row]


def _each(function, *arrays):
    return np.frompyfunc(function, len(arrays), 1)(*arrays)


def rms_norm(x, eps, weight_offset, weight=None, residual=None):
    h = exact(x) if residual is None else _each(add, exact(x), exact(residual))
    y = by_rows(lambda row: _normalised(row, eps, centred=False), h)
    if weight is not None:
        y = _each(lambda z, w: mul(z, add(finite(w), Fraction(weight_offset))), y, exact(weight))
    return {"y": (x.dtype, y)} | ({} if residual is None else {"new_residual": (x.dtype, h)})


def layer_norm(x, eps, weight=None, bias=None):
    y = by_rows(lambda row: _normalised(row, eps, centred=True), exact(x))
    if weight is not None:
        y = _each(lambda z, w: mul(z, finite(w)), y, exact(weight))
    if bias is not None:
        y = _each(lambda z, b: add(z, finite(b)), y, exact(bias))
    return {"y": (x.dtype, y)}


def _activation(x, kind):
    """x times a distribution function, whose tail is computed apart so that it is not lost."""
    if is_special(x):
        return math.nan
    size = real(abs(x))
    if kind == "none":
        tail = mp.erfc(min(size, mp.sqrt(2 * FAR)) / mp.sqrt(2)) / 2
    else:
        if kind == "tanh":
            size = 2 * mp.sqrt(2 / mp.pi) * (size + mp.mpf("0.044715") * size**3)
        tail = 1 / (1 + mp.exp(min(size, FAR)))
    return x * (fraction(tail) if x < 0 else 1 - fraction(tail))


def gelu(x, approximate):
    return {"y": (x.dtype, _each(lambda value: _activation(value, approximate), exact(x)))}


def gelu_and_mul(x, approximate):
    halves = np.split(exact(x), 2, axis=-1)
    return {
        "y": (x.dtype, _each(lambda a, b: mul(_activation(a, approximate), finite(b)), *halves))
    }


def silu_and_mul(x):
    return gelu_and_mul(x, "silu")


def rope(x, positions, style, rotary_dim, theta, cos=None, sin=None):
    y = exact(x)
    pairs = (x.shape[2] if rotary_dim is None else rotary_dim) // 2
    for (token, position), i in itertools.product(enumerate(positions.tolist()), range(pairs)):
        if cos is None:
            angle = position * mp.mpf(theta) ** (mp.mpf(-i) / pairs)
            c, s = fraction(mp.cos(angle)), fraction(mp.sin(angle))
        else:
            c, s = (finite(exact(table[position])[i]) for table in (cos, sin))
        first, second = (i, i + pairs) if style == "neox" else (2 * i, 2 * i + 1)
        for row in y[token]:
            a, b = finite(row[first]), finite(row[second])
            row[first], row[second] = add(mul(a, c), -mul(b, s)), add(mul(b, c), mul(a, s))
    return {"y": (x.dtype, y)}


def cumsum(x, out_dtype, axis):
    sums = by_rows(
        lambda row: list(itertools.accumulate(row, add)), np.moveaxis(exact(x), axis, -1)
    )
    return {"y": (_widened(x, out_dtype), np.moveaxis(sums, -1, axis))}


def block_count(length, size):
    return 1 if size == -1 else -(-length // size)


def _block_of(position, length, count, size):
    """Which of `count` blocks holds a position. With no size given, it is a power of two."""
    if size is None and count > 1:
        size = next(2**p for p in itertools.count() if block_count(length, 2**p) == count)
    return 0 if size in (None, -1) else position // size


def _scaled_row(values, row, scale, zero, block):
    """A row's terms, and a factor that is NaN if a scale covers the row although it is empty."""
    terms = list(values[row])
    if scale is None:
        return terms, ONE
    rows, columns = block or (None, None)
    band = _block_of(row, len(values), len(scale), rows)
    for k, value in enumerate(terms):
        at = band, _block_of(k, len(terms), scale.shape[1], columns)
        terms[k] = mul(value if zero is None else value - zero[at], finite(scale[at]))
    return terms, math.nan if any(map(is_special, scale[band])) else ONE


def _product(y, rows, tensors, a_block, b_block):
    """Fills these rows of y from one group's tensors."""
    get = tensors.get
    factor = reduce(mul, (finite(get(f"{side}_global_scale", [ONE])[0]) for side in "ab"))
    of_b = [
        _scaled_row(get("b"), n, get("b_scale"), get("b_zero"), b_block) for n in range(y.shape[1])
    ]
    for m in rows:
        a, a_factor = _scaled_row(get("a"), m, get("a_scale"), None, a_block)
        for n, (b, b_factor) in enumerate(of_b):
            total = reduce(mul, (reduce(add, map(mul, a, b), ZERO), factor, a_factor, b_factor))
            y[m, n] = add(total, get("bias")[n]) if "bias" in tensors else total


def _product_type(a, out_dtype):
    return _widened(a, out_dtype or (None if a.itemsize > 1 else "bf16"))


def gemm(out_dtype, a_block, b_block, b_bits, zero_padding, rows=None, **arrays):
    a, b = arrays["a"], arrays["b"]
    tensors = {name: exact(array) for name, array in arrays.items()}
    y = np.full((*a.shape[:-1], b.shape[-2]), ZERO, object)
    for batch in np.ndindex(*a.shape[:-2]):
        own = {name: tensor[batch] for name, tensor in tensors.items()}
        _product(
            y[batch], range(a.shape[-2] if rows is None else rows[batch]), own, a_block, b_block
        )
    return {"y": (_product_type(a, out_dtype), y)}


def gemm_grouped(out_dtype, a_block, b_block, b_bits, zero_padding, offsets, **arrays):
    tensors = {name: exact(array) for name, array in arrays.items()}
    y = np.full((len(arrays["a"]), arrays["b"].shape[1]), ZERO, object)
    for group, (first, end) in enumerate(itertools.pairwise(offsets)):
        own = {
            name: tensor if name in ("a", "a_scale") else tensor[group]
            for name, tensor in tensors.items()
        }
        _product(y, range(first, end), own, a_block, b_block)
    return {"y": (_product_type(arrays["a"], out_dtype), y)}


def _scale(largest, most, rule, global_scale, dtype):
    if rule == "nearest":
        return min(largest / (most * global_scale), limits(dtype)[2])
    if largest == 0:
        return TWO**-127
    exponent = floor_log2(largest) - floor_log2(most)
    exponent += rule == "ceil" and TWO**exponent * most < largest
    return TWO ** min(max(exponent, -127), 127)


def quantize(x, out_dtype, block, scale_dtype, scale_rule, scale_ub=None, global_scale=None):
    rule = scale_rule or ("floor" if scale_dtype == "e8m0" else "nearest")
    y_type, scale_type = np.dtype(TYPES[out_dtype]), np.dtype(TYPES[scale_dtype])
    most = limits(y_type)[2]
    g = ONE if global_scale is None else exact(global_scale)[0]
    values, y = exact(x), np.full(x.shape, ZERO, object)
    scales = np.empty((*x.shape[:-2], *map(block_count, x.shape[-2:], block)), object)
    for at in np.ndindex(*scales.shape):
        part = at[:-2] + tuple(
            slice(None) if size == -1 else slice(i * size, (i + 1) * size)
            for i, size in zip(at[-2:], block, strict=True)
        )
        if any(map(is_special, values[part].flat)):
            scales[at] = math.nan
            continue
        largest = max(map(abs, values[part].flat), default=ZERO)
        capped = largest if scale_ub is None else min(largest, exact(scale_ub)[0])
        scales[at] = _scale(capped, most, rule, g, scale_type)
        if divisor := Fraction(nearest(scales[at], scale_type)) * g:
            y[part] = np.clip(values[part] / divisor, -most, most)
    return {"y": (y_type, y), "scale": (scale_type, scales)}
