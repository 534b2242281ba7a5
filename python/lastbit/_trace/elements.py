"""Lowers the operators that work on each element."""

import math
from dataclasses import replace
from functools import partial
from typing import Any

from lastbit._trace import recognise
from lastbit._trace.recognise import add, divide, multiply, subtract
from lastbit._trace.steps import (
    Operand,
    assemble,
    canvas,
    constant,
    elementwise,
    logical_not,
    negate,
    rowwise,
    truncated,
    where,
)
from lastbit._trace.table import LOWERINGS, lowers, result_of, scalar_format, type_name
from lastbit._trace.values import Value

_STEPS = "abs exp expm1 log1p sqrt rsqrt sigmoid tanh erf sin cos silu"
for _name in _STEPS.split():
    LOWERINGS[_name] = partial(elementwise, _name)
LOWERINGS.update(
    neg=negate,
    log=recognise.logarithm,
    mul=multiply,
    isnan=partial(elementwise, "is_nan"),
    logical_not=logical_not,
    reciprocal=partial(divide, 1.0),
    relu=lambda x: elementwise("maximum", x, 0),
    exp2=lambda x: elementwise("exp", multiply(x, math.log(2))),
    log2=lambda x: divide(elementwise("log", x), math.log(2)),
    log10=lambda x: divide(elementwise("log", x), math.log(10)),
    erfc=lambda x: subtract(1.0, elementwise("erf", x)),
    tan=lambda x: divide(elementwise("sin", x), elementwise("cos", x)),
    sinh=lambda x: divide(subtract(elementwise("expm1", x), elementwise("expm1", negate(x))), 2),
    cosh=lambda x: divide(add(elementwise("exp", x), elementwise("exp", negate(x))), 2),
    isinf=lambda x: elementwise("equal", elementwise("abs", x), math.inf),
    isfinite=lambda x: elementwise("less", elementwise("abs", x), math.inf),
    floor=lambda x: x if x.is_integer else elementwise("floor", x),
    ceil=lambda x: x if x.is_integer else negate(elementwise("floor", negate(x))),
    trunc=lambda x: x if x.is_integer else truncated(x),
    sign=lambda x: subtract(elementwise("less", 0, x), elementwise("less", x, 0)),
)
LOWERINGS["round.default"] = lambda x: x if x.is_integer else elementwise("nearest", x)


def _scaled(x: Operand, alpha: float, call: Any) -> Value:
    x = constant(x, scalar_format(call))
    return x if alpha == 1 else multiply(x, alpha)


@lowers("add")
def _add(a: Operand, b: Operand, alpha: float = 1, *, call: Any) -> Value:
    return add(a, _scaled(b, alpha, call))


@lowers("sub")
def _subtract(a: Operand, b: Operand, alpha: float = 1, *, call: Any) -> Value:
    return subtract(a, _scaled(b, alpha, call))


@lowers("rsub")
def _subtract_from(a: Operand, b: Operand, alpha: float = 1, *, call: Any) -> Value:
    return subtract(_scaled(b, 1, call), _scaled(a, alpha, call))


@lowers("floor_divide")
def _floor_divide(a: Operand, b: Operand) -> Value:
    if constant(a).is_integer and constant(b).is_integer:
        return elementwise("quotient", a, b)
    return elementwise("floor", divide(a, b))


@lowers("div")
def _divide(a: Operand, b: Operand, *, rounding_mode: str | None = None, call: Any) -> Value:
    if rounding_mode == "floor":
        return _floor_divide(a, b)
    if rounding_mode is None and result_of(call).dtype.is_floating_point:
        return divide(a, b)
    size = _floor_divide(elementwise("abs", a), elementwise("abs", b))
    return where(elementwise("less", elementwise("multiply", a, b), 0), negate(size), size)


@lowers("remainder")
def _remainder(a: Operand, b: Operand) -> Value:
    return subtract(a, multiply(_floor_divide(a, b), b))


@lowers("fmod")
def _fmod(a: Operand, b: Operand, *, call: Any) -> Value:
    return subtract(a, multiply(_divide(a, b, rounding_mode="trunc", call=call), b))


@lowers("pow")
def power(x: Operand, exponent: Operand) -> Value:
    if isinstance(exponent, Value):
        size = elementwise("exp", multiply(exponent, elementwise("log", elementwise("abs", x))))
        if isinstance(x, Value) or x < 0:
            parity = _remainder(exponent, 2)
            odd = where(elementwise("equal", parity, 1), negate(size), math.nan)
            size = where(elementwise("less", x, 0), where(logical_not(parity), size, odd), size)
        size = where(logical_not(exponent), 1.0, size)
        is_whole = exponent.is_integer and constant(x).is_integer
        return elementwise("nearest", size) if is_whole else size
    x = constant(x)
    if exponent in (0.5, -0.5):
        return elementwise("sqrt" if exponent > 0 else "rsqrt", x)
    if exponent in (0, 1):
        return x if exponent else constant(1).expand(x.shape)
    if exponent % 1:
        x = where(elementwise("equal", x, -math.inf), math.inf, x)
        return elementwise("exp", multiply(elementwise("log", x), exponent))
    if exponent < 0:
        return divide(1.0, power(x, -exponent))
    half = power(elementwise("multiply", x, x), exponent // 2)
    return elementwise("multiply", half, x) if exponent % 2 else half


def _with_scalars(step: str, a: Operand, b: Operand, *, call: Any) -> Value:
    return elementwise(step, *(constant(own, scalar_format(call)) for own in (a, b)))


for _name, _step in {
    "lt": "less",
    "le": "less_equal",
    "eq": "equal",
    "maximum": "maximum",
    "minimum": "minimum",
    "max.other": "maximum",
    "min.other": "minimum",
    "clamp_min": "maximum",
    "clamp_max": "minimum",
}.items():
    LOWERINGS[_name] = partial(_with_scalars, _step)
LOWERINGS.update(
    gt=lambda a, b, *, call: _with_scalars("less", b, a, call=call),
    ge=lambda a, b, *, call: _with_scalars("less_equal", b, a, call=call),
)


@lowers("ne")
def _differs(a: Value, b: Operand, *, call: Any) -> Value:
    if isinstance(b, Value) and (a.key, a.shape) == (b.key, b.shape):
        return elementwise("is_nan", a)
    return logical_not(_with_scalars("equal", a, b, call=call))


@lowers("where")
def _where(condition: Value, a: Operand, b: Operand, *, call: Any) -> Value:
    return where(condition, *(constant(own, scalar_format(call)) for own in (a, b)))


@lowers("masked_fill")
def _masked_fill(x: Value, mask: Value, value: Operand, *, call: Any) -> Value:
    return _where(mask, value, x, call=call)


@lowers("clamp hardtanh")
def _clamp(x: Value, low: Operand | None, high: Operand | None, *, call: Any) -> Value:
    for step, limit in (("maximum", low), ("minimum", high)):
        x = x if limit is None else _with_scalars(step, x, limit, call=call)
    return x


@lowers("gelu")
def _gelu(x: Value, *, approximate: str) -> Value:
    return elementwise("gelu_tanh" if approximate == "tanh" else "gelu", x)


@lowers("softplus")
def _softplus(x: Value, beta: float, threshold: float) -> Value:
    scaled = multiply(x, beta)
    curve = elementwise("softplus", scaled)
    return where(elementwise("less", threshold, scaled), x, divide(curve, beta))


@lowers("log_sigmoid_forward")
def _log_sigmoid(x: Value) -> tuple[Value, Value]:
    return negate(elementwise("softplus", negate(x))), elementwise(
        "exp", negate(elementwise("abs", x))
    )


# Kernels take exp(x) - 1, so that is how it is bounded.
@lowers("elu")
def _elu(x: Value, alpha: float, scale: float, input_scale: float) -> Value:
    below = subtract(elementwise("exp", multiply(elementwise("minimum", x, 0), input_scale)), 1.0)
    return multiply(add(elementwise("maximum", x, 0), multiply(below, alpha)), scale)


def _truth(x: Operand) -> Value:
    return logical_not(logical_not(x))


LOWERINGS.update(
    logical_and=lambda a, b: elementwise("minimum", _truth(a), _truth(b)),
    logical_or=lambda a, b: elementwise("maximum", _truth(a), _truth(b)),
    logical_xor=lambda a, b: logical_not(elementwise("equal", logical_not(a), logical_not(b))),
)


def _bitwise(name: str, a: Value, b: Operand, *, call: Any) -> Any:
    if type_name(result_of(call).dtype) == "bool":
        return LOWERINGS[f"logical_{name}"](a, b)
    common = elementwise("bit_and", a, b)
    return (
        common if name == "and" else subtract(add(a, b), multiply(common, 1 if name == "or" else 2))
    )


for _name in ("and", "or", "xor"):
    LOWERINGS[f"bitwise_{_name}"] = partial(_bitwise, _name)


@lowers("bitwise_not")
def _complement(x: Value, *, call: Any) -> Value:
    return logical_not(x) if type_name(result_of(call).dtype) == "bool" else subtract(-1, x)


def _power_of_two(exponent: Operand) -> Operand:
    if not isinstance(exponent, Value):
        return 1 << int(exponent)
    places = [canvas([53]).narrow(0, i, 1) for i in range(53)]
    powers = assemble([53], [(constant(1 << i), place) for i, place in enumerate(places)])
    found = rowwise("gather", [powers, exponent.reshape([exponent.size])], [0], exponent.size)
    return replace(found, is_integer=True).reshape(exponent.shape)


@lowers("__lshift__ bitwise_left_shift")
def _shift_left(x: Operand, count: Operand) -> Value:
    return multiply(x, _power_of_two(count))


@lowers("__rshift__ bitwise_right_shift")
def _shift_right(x: Operand, count: Operand) -> Value:
    return _floor_divide(x, _power_of_two(count))
