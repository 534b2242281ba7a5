"""Walks a traced graph, and gives each of its calls the value that its lowering builds."""

import functools
import inspect
import operator
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import torch

from lastbit._arrays import DTYPES
from lastbit._trace import elements, layers, moves, reductions  # noqa: F401  They fill the table.
from lastbit._trace.recognise import add, divide, multiply
from lastbit._trace.steps import elementwise, is_held, logical_not, stored, truncated
from lastbit._trace.table import LOWERINGS, Lowering, type_name
from lastbit._trace.values import Refusal, Value

# These say where and how a result is kept. Its type is taken from the trace.
_PLACING = {"dtype", "layout", "device", "pin_memory", "memory_format", "non_blocking"}
_PLACING |= {"requires_grad", "implicit", "sparse_grad", "output_dtype"}


class RefusedCall(Exception):
    """Its arguments are the operator, and why it cannot be judged."""


def lowering_of(target: Any) -> Lowering | None:
    """An operator that works in place has that of its namesake."""
    if getattr(target, "namespace", "") not in ("aten", "prims"):
        return None
    name, _, overload = target.__name__.partition(".")
    name = name if name.endswith("__") else name.removesuffix("_")
    return LOWERINGS.get(f"{name}.{overload}") or LOWERINGS.get(name)


def is_random(target: Any) -> bool:
    return torch.Tag.nondeterministic_seeded in getattr(target, "tags", ())


def changes_argument(call: Any) -> bool:
    schema = getattr(call.target, "_schema", None)
    return schema is not None and bool(schema.is_mutable)


def _converted(x: Value, own: str, compute: str) -> Value:
    """What a result of that type holds."""
    bits = 8 * DTYPES[own].itemsize
    if own == "bool":
        return replace(x, is_integer=True) if is_held(x.node, own) else logical_not(logical_not(x))
    if own[0] in "iu":
        if not x.is_integer:
            is_rounded = x.node.step in ("floor", "nearest") or is_held(x.node, "bool")
            return replace(x if is_rounded else truncated(x), is_integer=True)
        may_wrap = bits < 32 or (bits == 32 and x.node.step == "multiply")
        if not may_wrap or is_held(x.node, own):
            return x
        lifted = add(x, 2 ** (bits - 1)) if own[0] == "i" else x
        turns = replace(elementwise("floor", divide(lifted, 2**bits)), is_integer=True)
        return add(x, multiply(turns, -(2**bits)))
    x = replace(x, is_integer=False)
    if own in ("f64", compute) or is_held(x.node, own):
        return x
    if own == "e8m0":
        raise Refusal("has no rule for a cast to e8m0")
    return elementwise("narrow", x, format=own) if bits == 8 else stored(x, own)


@functools.cache
def _keywords_of(lowering: Lowering) -> set[str]:
    parameters = inspect.signature(lowering).parameters.values()
    return {own.name for own in parameters if own.kind != own.VAR_KEYWORD}


def _lowered(call: Any, values: Mapping[Any, Any]) -> Any:
    given, named = torch.fx.map_arg((call.args, call.kwargs), values.__getitem__)
    if call.target is operator.getitem:
        return given[0][given[1]]
    if is_random(call.target):
        raise Refusal("cannot judge random numbers; call eval() on a module, or pass them in")
    if "_local_scalar_dense" in str(call.target):
        raise Refusal("cannot follow a Python number that depends on the data; keep it a tensor")
    lowering = lowering_of(call.target)
    if lowering is None:
        raise Refusal("has no rule for that operator")
    takes = _keywords_of(lowering)
    positional, keywords = list(given), {"call": call} if "call" in takes else {}
    for spec in call.target._schema.arguments[len(given) :]:
        value = named.get(spec.name, spec.default_value)
        if not spec.kwarg_only:
            positional.append(value)
        elif spec.name in takes:
            keywords[spec.name] = value
        elif spec.name not in _PLACING:
            raise Refusal(f"has no rule for its argument {spec.name}")
    try:
        return lowering(*positional, **keywords)
    except (TypeError, ValueError) as error:
        raise Refusal(f"has no rule for that form of it ({error})") from error


def _as_traced(result: Any, traced: Any, compute: str) -> Any:
    if isinstance(traced, list | tuple):
        return [_as_traced(*pair, compute) for pair in zip(result, traced, strict=False)]
    if result is None or traced is None:
        return None
    if not all(isinstance(length, int) for length in traced.shape):
        raise Refusal("cannot follow a shape that depends on the data")
    if result.shape != tuple(traced.shape):
        # An empty result stands for one that this device does not make.
        if traced.numel() == 0:
            return None
        raise Refusal(f"has no rule that gives the shape {list(traced.shape)} there")
    return _converted(result, type_name(traced.dtype), compute)


def lower(graph: Any, inputs: list[Value], compute: str) -> tuple[list[Any], list[Value]]:
    """What the graph returns, and what each input holds afterwards."""
    calls = list(graph.nodes)
    needed = {calls[-1], *filter(changes_argument, calls)}
    for call in reversed(calls):
        needed.update(call.all_input_nodes if call in needed else ())
    placeholders = [call for call in calls if call.op == "placeholder"]
    values: dict[Any, Any] = dict(zip(placeholders, inputs, strict=True))
    for call in calls:
        if call.op != "call_function" or call not in needed:
            continue
        try:
            values[call] = _as_traced(_lowered(call, values), call.meta.get("val"), compute)
        except Refusal as refusal:
            raise RefusedCall(call.target, str(refusal)) from None
        # By now only an input's final copy, and a decomposition's own temporary, change in place.
        if changes_argument(call):
            values[call.args[0]] = values[call]
    returned = torch.fx.map_arg(calls[-1].args[0], values.__getitem__)
    return list(returned), [values[call] for call in placeholders]
