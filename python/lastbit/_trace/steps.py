"""Builds a formula's steps, as they stand. recognise.py has those that look for patterns."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from lastbit._arrays import DTYPES
from lastbit._trace.values import Node, Value, node

Operand = Value | float
COMPARISONS = {"less", "less_equal", "equal", "is_nan"}
_KEEP_INTEGERS = {"negate", "abs", "add", "multiply", "quotient", "bit_and", "maximum", "minimum"}
# Each gives some of the values of these arguments, or their negatives. None means all.
_CHOOSERS: dict[str, tuple[int, ...] | None] = {
    **dict.fromkeys(("copy", "negate", "abs", "maximum", "minimum", "top", "assemble")),
    "where": (1, 2),
    "gather": (0,),
    "scatter": (0, 2),
}
_WIDER = {"e4m3": "f16 bf16", "e5m2": "f16 bf16", "e4m3fnuz": "f16 bf16", "e5m2fnuz": "f16 bf16"}
_WIDER |= {"i8": "f16 bf16 i16", "u8": "f16 bf16 i16", "bool": " ".join(DTYPES)}


def constant(value: Operand, rounded_to: str | None = None) -> Value:
    """A kernel may round it to that format, as PyTorch does where it meets such a tensor."""
    if isinstance(value, Value):
        return value
    is_integer = isinstance(value, int)
    if rounded_to is not None and _represents(rounded_to, value):
        rounded_to = None
    whole = is_integer and rounded_to is None
    own = node("constant", 1, 1, [], value=float(value), format=rounded_to, whole=whole)
    return Value.of(own, (), is_integer)


def iota(length: int) -> Value:
    return Value.of(node("iota", 1, length, [], whole=True), (length,), True)


def _is_position(x: Value) -> bool:
    """Whether it comes from counting and from short fractions alone, as in resampling."""
    if x.node.step == "constant":
        value: float = x.node.options["value"]
        return abs(value) < 2**12 and value % 2**-4 == 0
    counts = x.node.step in ("iota", "add", "multiply") and "whole" in x.node.options
    return counts and all(map(_is_position, x.node.arguments))


def elementwise(step: str, *operands: Operand, **options: Any) -> Value:
    values = [constant(operand) for operand in operands]
    shape = np.broadcast_shapes(*(value.shape for value in values))
    values = [value.expand(shape) for value in values]
    # An axis along which nothing changes is worked out once.
    own = [
        length if any(value.strides[axis] for value in values) else min(length, 1)
        for axis, length in enumerate(shape)
    ]
    chosen = values[1:] if step == "where" else values
    whole = step in {*_KEEP_INTEGERS, "where"} and all(value.is_integer for value in chosen)
    arguments = [value.seen_as(own, value.strides) for value in values]
    is_exact = whole or (step in ("add", "multiply") and all(map(_is_position, values)))
    made = node(step, 1, math.prod(own), arguments, whole=is_exact, **options)
    return Value.of(made, own, whole or step in COMPARISONS).expand(shape)


def negate(x: Operand) -> Value:
    return elementwise("negate", x) if isinstance(x, Value) else constant(-x)


def where(condition: Value, a: Operand, b: Operand) -> Value:
    return elementwise("where", condition, a, b)


def logical_not(x: Operand) -> Value:
    return elementwise("equal", x, 0)


def truncated(x: Value) -> Value:
    down = elementwise("floor", elementwise("abs", x))
    return where(elementwise("less", x, 0), negate(down), down)


def axes_of(x: Value, axes: int | Iterable[int] | None) -> list[int]:
    """As PyTorch's reductions take them, where none means all."""
    listed = [axes] if isinstance(axes, int) else list(axes or range(x.rank))
    return sorted({axis % x.rank for axis in listed}) if x.rank else []


def rowwise(
    step: str, operands: Sequence[Value], axes: Sequence[int], width: int | None, **options: Any
) -> Value:
    """Along those axes, which get the length `width` together, or keep theirs if that is None."""
    x = operands[0]
    kept = [axis for axis in range(x.rank) if axis not in axes]
    order = [*kept, *axes]
    outer = [x.shape[axis] for axis in kept]
    inner = [x.shape[axis] if width is None else width for axis in axes]
    whole = x.is_integer and step in ("sum", "cumsum", "cumprod", "scatter_add")
    arguments = [operand.permute(order) for operand in operands]
    made = node(step, math.prod(outer), math.prod(inner), arguments, whole=whole, **options)
    is_integer = whole or step == "top_index" or (step in _CHOOSERS and x.is_integer)
    return Value.of(made, outer + inner, is_integer).unpermute(order)


def assemble(shape: Sequence[int], parts: Sequence[tuple[Value, Value]]) -> Value:
    """Zeros, with each part put in its place, which is a view of canvas(shape)."""
    places = tuple((place.runs, place.offset) for _, place in parts)
    arguments = [part.expand(place.shape) for part, place in parts]
    made = node("assemble", 1, math.prod(shape), arguments, places=places)
    return Value.of(made, shape, all(part.is_integer for part in arguments))


def canvas(shape: Sequence[int]) -> Value:
    return Value.of(iota(math.prod(shape)).node, shape, True)


def _represents(type_name: str, value: float) -> bool:
    with np.errstate(all="ignore"):
        return not math.isfinite(value) or float(np.array(value).astype(DTYPES[type_name])) == value


def _chosen(own: Node) -> Sequence[int]:
    return _CHOOSERS[own.step] or range(len(own.arguments))


def is_held(own: Node, type_name: str) -> bool:
    """Whether a kernel's values there are all of that type, so that rounding changes nothing."""
    if type_name not in own.held_by:
        own.held_by[type_name] = _find_held(own, type_name)
    return own.held_by[type_name]


def _find_held(own: Node, type_name: str) -> bool:
    is_integer = type_name[0] in "iu" or type_name == "bool"
    if own.step in _CHOOSERS and not (is_integer and own.step in ("negate", "abs")):
        return all(is_held(own.arguments[i].node, type_name) for i in _chosen(own))
    if own.step == "constant" and _represents(type_name, own.options["value"]):
        return True
    if own.step not in {"input", "constant", "storable", "narrow", *COMPARISONS}:
        return False
    given = "bool" if own.step in COMPARISONS else own.options.get("format", "f64")
    wider = _WIDER.get(given, "").split() + ["f32"] * (DTYPES[given].itemsize <= 2)
    return type_name in (given, *wider)


def stored(x: Value, type_name: str) -> Value:
    """A kernel may round it to that format."""
    if is_held(x.node, type_name):
        return x
    if x.node.step == "constant":
        return replace(x, node=constant(x.node.options["value"], type_name).node)
    return elementwise("storable", x, format=type_name)


def without_last_rounding(x: Value, type_name: str) -> Value:
    """The judge allows for the rounding of an output, which commutes with a choice."""
    done: dict[Node, Node] = {}

    def stripped(own: Node) -> Node:
        if own not in done:
            done[own] = own
            if own.step in ("storable", "narrow") and own.options["format"] == type_name:
                argument = replace(own.arguments[0], node=stripped(own.arguments[0].node))
                done[own] = argument.node if argument.is_whole else argument.copied().node
            elif own.step in _CHOOSERS:
                arguments = [
                    replace(argument, node=stripped(argument.node))
                    if i in _chosen(own)
                    else argument
                    for i, argument in enumerate(own.arguments)
                ]
                done[own] = node(own.step, own.rows, own.width, arguments, **own.options)
        return done[own]

    return replace(x, node=stripped(x.node))
