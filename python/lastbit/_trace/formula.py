"""A reference at one set of shapes, as a formula."""

import json
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from lastbit._core import InputError
from lastbit._trace.arguments import Arguments, fresh_name, leaves_of
from lastbit._trace.capture import Flat, capture, refusal_of
from lastbit._trace.lower import RefusedCall, lower
from lastbit._trace.steps import without_last_rounding
from lastbit._trace.table import type_name
from lastbit._trace.values import Node, Refusal, Value, node, upstream

VERSION = 1


@dataclass(frozen=True)
class Output:
    name: str
    type: str
    value: Value
    source: int | str
    """Its place among the returned tensors, or the argument that the reference has changed."""


@dataclass(frozen=True)
class Formula:
    inputs: dict[str, Value]
    """The first gives a case its format."""
    constants: dict[str, Any]
    """The inputs that the reference itself holds."""
    outputs: list[Output]
    returned: int

    @property
    def format(self) -> str:
        return str(next(iter(self.inputs.values())).node.options["format"])

    def nodes(self) -> list[Node]:
        return list(upstream(output.value.node for output in self.outputs))

    def text(self, outputs: Sequence[Output], axes: Mapping[str, Sequence[str]]) -> str:
        """With just those outputs. `axes` names the axes that a shrinker may cut."""
        ends = [own.value for own in outputs]
        ends = [own if own.is_whole and own.node.step != "input" else own.copied() for own in ends]
        numbers = {own: i for i, own in enumerate(upstream(end.node for end in ends))}
        inputs = [
            {"name": name, "type": own.node.options["format"], "shape": own.shape}
            | ({"axes": axes[name]} if name in axes else {})
            for name, own in self.inputs.items()
        ]
        results = [
            {"name": own.name, "type": own.type, "shape": end.shape, "node": numbers[end.node]}
            for own, end in zip(outputs, ends, strict=True)
        ]
        nodes = [_written(own, numbers) for own in numbers]
        whole = {"version": VERSION, "inputs": inputs, "nodes": nodes, "outputs": results}
        return json.dumps(whole, separators=(",", ":"))


def _view(runs: Iterable[tuple[int, int]], offset: int) -> dict[str, Any]:
    runs = list(runs)
    return {
        "shape": [run[0] for run in runs],
        "strides": [run[1] for run in runs],
        "offset": offset,
    }


def _written(own: Node, numbers: Mapping[Node, int]) -> dict[str, Any]:
    entry = {"step": own.step, "rows": own.rows, "width": own.width, **own.options}
    entry["arguments"] = [
        {"node": numbers[x.node]} | _view(x.runs, x.offset) for x in own.arguments
    ]
    if own.step == "input":
        del entry["format"]
    if "places" in entry:
        entry["places"] = [_view(*place) for place in entry["places"]]
    if not math.isfinite(entry.get("value", 0)):
        entry["value"] = str(entry["value"])
    return entry


def flattened(reference: Any, arguments: Arguments) -> Flat:
    """It takes the tensors in order, and returns a list."""

    def flat(*tensors: Any) -> list[Any]:
        named = dict(zip(arguments.places, tensors, strict=True))
        return leaves_of(arguments.call(reference, named))

    return flat


def stand_in(tensor: Any, shape: Sequence[int] | None = None) -> Any:
    """Its values are never read."""
    options = {"dtype": tensor.dtype, "device": tensor.device}
    with torch.inference_mode(False):
        if shape is None or tuple(shape) == tensor.shape:
            made = torch.empty_strided(tensor.shape, tensor.stride(), **options)
        else:
            made = torch.empty(tuple(shape), **options)
        return made.requires_grad_(tensor.requires_grad)


def _input(name: str, tensor: Any) -> Value:
    try:
        own = type_name(tensor.dtype)
    except Refusal as refusal:
        raise InputError(f"tensor '{name}': lastbit {refusal}") from None
    made = node("input", 1, tensor.numel(), [], name=name, format=own)
    return Value.of(made, tensor.shape, not tensor.dtype.is_floating_point)


def _named_constants(
    reference: Any, constants: Sequence[Any], taken: Iterable[str]
) -> dict[str, Any]:
    state = reference.state_dict(keep_vars=True) if isinstance(reference, torch.nn.Module) else {}
    names = {id(tensor): name for name, tensor in state.items()}
    named: dict[str, Any] = {}
    for tensor in constants:
        wanted = names.get(id(tensor), f"constant{len(named)}")
        named[fresh_name(wanted, [*taken, *named])] = tensor
    return named


def trace(reference: Any, arguments: Arguments, tensors: Mapping[str, Any]) -> Formula:
    """Raises InputError, with the operator and the line, if the reference cannot be judged."""
    flat, given = flattened(reference, arguments), list(tensors.values())
    graph, held = capture(flat, given)
    constants = _named_constants(reference, held, tensors)
    inputs = {name: _input(name, own) for name, own in {**tensors, **constants}.items()}
    if not inputs:
        raise InputError("the reference has no tensor among its arguments")
    types = {name: own.node.options["format"] for name, own in inputs.items()}
    traced: list[Any] = [getattr(own, "meta", {}).get("val") for own in graph.output_node().args[0]]
    floats = [name for name in inputs if not inputs[name].is_integer]
    wanted = [own.dtype for own in traced if isinstance(own, torch.Tensor)][:1]
    alike = [name for name in floats if {**tensors, **constants}[name].dtype in wanted]
    first = (alike or floats or list(inputs))[0]
    try:
        returned, after = lower(
            graph, list(inputs.values()), "f64" if types[first] == "f64" else "f32"
        )
    except RefusedCall as refused:
        raise refusal_of(flat, given, *refused.args) from None
    except RecursionError:
        raise InputError("the reference has too many steps in series") from None

    outputs = [
        Output(f"y{i or ''}", type_name(traced[i].dtype), value, i)
        for i, value in enumerate(returned)
        if isinstance(value, Value)
    ]
    outputs += [
        Output(f"{name}_after", types[name], value, name)
        for name, value in zip(tensors, after, strict=False)
        if value.key != inputs[name].key
    ]
    if not outputs:
        raise InputError("the reference returns no tensor, and changes no argument")
    outputs = [
        Output(own.name, own.type, without_last_rounding(own.value, own.type), own.source)
        for own in outputs
    ]
    count = len(returned) if any(isinstance(own, Value) for own in returned) else 0
    return Formula({first: inputs[first], **inputs}, constants, outputs, count)
