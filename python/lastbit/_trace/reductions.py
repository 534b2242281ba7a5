"""Lowers the operators that reduce, scan or rank along axes."""

import math
import operator
from collections.abc import Sequence
from functools import partial
from typing import Any

from lastbit._trace import recognise
from lastbit._trace.elements import power
from lastbit._trace.recognise import divide, multiply, subtract, total
from lastbit._trace.steps import axes_of, elementwise, logical_not, negate, rowwise
from lastbit._trace.table import LOWERINGS, lowers, result_of
from lastbit._trace.values import Refusal, Value

Axes = int | Sequence[int] | None


def _shaped(x: Value, call: Any) -> Value:
    return x.reshape(result_of(call).shape)


def _terms(x: Value, call: Any) -> Value:
    if not x.is_integer and not result_of(call).dtype.is_floating_point:
        raise Refusal("cannot cast floats to an integer `dtype` there; cast them first")
    return x


def count_of(x: Value, axes: Sequence[int]) -> int:
    return math.prod(x.shape[axis] for axis in axes)


def mean_of(x: Value, axes: Sequence[int]) -> Value:
    return divide(total(x, axes), float(count_of(x, axes)))


def greatest(x: Value, axes: Sequence[int]) -> Value:
    return rowwise("top", [x], axes, 1)


@lowers("sum")
def _sum(x: Value, axes: Axes = None, _keepdim: bool = False, *, call: Any) -> Value:
    return _shaped(total(_terms(x, call), axes_of(x, axes)), call)


@lowers("mean")
def _mean(x: Value, axes: Axes = None, _keepdim: bool = False, *, call: Any) -> Value:
    return _shaped(mean_of(x, axes_of(x, axes)), call)


@lowers("prod")
def _product(x: Value, axes: Axes = None, _keepdim: bool = False, *, call: Any) -> Value:
    own = axes_of(x, axes)
    running = rowwise("cumprod", [_terms(x, call)], own, None)
    for axis in own:
        running = running.narrow(axis, x.shape[axis] - 1, 1)
    return _shaped(running, call)


@lowers("var.correction")
def _variance(x: Value, axes: Axes, *, correction: Any, keepdim: bool, call: Any) -> Value:
    own = axes_of(x, axes)
    count, variance = count_of(x, own), rowwise("variance", [x], own, 1)
    left = count - (1 if correction is None else correction)
    return _shaped(multiply(variance, count / left if left > 0 else math.inf), call)


@lowers("var_mean.correction")
def _variance_and_mean(x: Value, axes: Axes, *, correction: Any, keepdim: bool, call: Any) -> Any:
    variance = _variance(x, axes, correction=correction, keepdim=keepdim, call=call)
    return variance, _mean(x, axes, call=call)


@lowers("linalg_vector_norm")
def _norm(x: Value, order: float, axes: Axes, _keepdim: bool, *, call: Any) -> Value:
    own, sizes = axes_of(x, axes), elementwise("abs", x)
    if math.isinf(order):
        return _shaped(greatest(sizes, own) if order > 0 else _least(sizes, own), call)
    if order == 0:
        return _shaped(total(logical_not(logical_not(x)), own), call)
    return _shaped(power(total(power(x if order == 2 else sizes, order), own), 1 / order), call)


def _least(x: Value, axes: Sequence[int]) -> Value:
    return negate(greatest(negate(x), axes))


@lowers("amax max.default")
def _amax(x: Value, axes: Axes = None, _keepdim: bool = False, *, call: Any) -> Value:
    return _shaped(greatest(x, axes_of(x, axes)), call)


@lowers("amin min.default")
def _amin(x: Value, axes: Axes = None, _keepdim: bool = False, *, call: Any) -> Value:
    return _shaped(_least(x, axes_of(x, axes)), call)


@lowers("any")
def _any(x: Value, axes: Axes = None, _keepdim: bool = False, *, call: Any) -> Value:
    return logical_not(_amin(logical_not(x), axes, call=call))


@lowers("all")
def _all(x: Value, axes: Axes = None, _keepdim: bool = False, *, call: Any) -> Value:
    return logical_not(_amax(logical_not(x), axes, call=call))


def _extreme(largest: bool, x: Value, axis: Axes, _keepdim: bool, *, call: Any) -> Sequence[Value]:
    values, positions = _ranked(x if largest else negate(x), axes_of(x, axis), 1, first=True)
    return _shaped(values if largest else negate(values), call), _shaped(positions, call)


def _ranked(x: Value, axes: Sequence[int], count: int, **options: bool) -> tuple[Value, Value]:
    values = rowwise("top", [x], axes, count, unordered=options.get("unordered"))
    return values, rowwise("top_index", [x], axes, count, **options)


def _rising(x: Value, axes: Sequence[int], count: int, **options: bool) -> list[Value]:
    """The least values, from the end of the whole order, since NaNs must come last."""
    length = count_of(x, axes)
    values, positions = _ranked(
        x.flip(axes) if options.get("first") else x, axes, length, **options
    )
    found = [values, subtract(length - 1, positions) if options.get("first") else positions]
    return [own.flip(axes).narrow(axes[0], 0, count).copied() if axes else own for own in found]


LOWERINGS.update(
    {
        "max.dim": partial(_extreme, True),
        "min.dim": partial(_extreme, False),
        "argmax": lambda *given, call: _extreme(True, *given, call=call)[1],
        "argmin": lambda *given, call: _extreme(False, *given, call=call)[1],
        "cumsum": lambda x, axis, *, call: rowwise(
            "cumsum", [_terms(x, call)], axes_of(x, axis), None
        ),
        "cumprod": lambda x, axis, *, call: rowwise(
            "cumprod", [_terms(x, call)], axes_of(x, axis), None
        ),
    }
)


def _feeds_softmax(call: Any) -> bool:
    for user in call.users:
        name = getattr(user.target, "__name__", "").partition(".")[0]
        passes = name == "_to_copy" or (user.target is operator.getitem and user.args[1] == 0)
        if name == "_softmax" or (passes and _feeds_softmax(user)):
            return True
    return False


@lowers("topk")
def _topk(x: Value, k: int, axis: int, largest: bool, is_sorted: bool, *, call: Any) -> Any:
    axes, unordered = axes_of(x, axis), not is_sorted and k > 1
    values, positions = (_ranked if largest else _rising)(x, axes, k, unordered=unordered)
    # A kernel may take the softmax first, after which nearly equal and tiny weights tie.
    if largest and _feeds_softmax(call):
        positions = _ranked(recognise.softmax(x, axes), axes, k, unordered=unordered)[1]
    return values, positions


@lowers("sort")
def _sort(x: Value, dim: int = -1, descending: bool = False, *, stable: bool = False) -> Any:
    axes = axes_of(x, dim)
    return (_ranked if descending else _rising)(x, axes, count_of(x, axes), first=bool(stable))


@lowers("_softmax _safe_softmax")
def _softmax(x: Value, axis: int, _widens: Any) -> Value:
    return recognise.softmax(x, axes_of(x, axis))


@lowers("logsumexp")
def _logsumexp(x: Value, axes: Axes, _keepdim: bool, *, call: Any) -> Value:
    return _shaped(rowwise("logsumexp", [x], axes_of(x, axes), 1), call)


@lowers("_log_softmax")
def _log_softmax(x: Value, axis: int, _widens: bool) -> Value:
    return subtract(x, rowwise("logsumexp", [x], axes_of(x, axis), 1))
