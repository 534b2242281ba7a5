"""A reference at one set of shapes, as a formula."""

import json
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch._subclasses.fake_tensor import FakeTensor

from lastbit._core import InputError
from lastbit._trace.arguments import Arguments, fresh_name, keys_of, leaves_of
from lastbit._trace.capture import capture, refusal_of, stand_ins
from lastbit._trace.lower import RefusedCall, lower
from lastbit._trace.state import state_kept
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
    keys: list[str]
    """One for each result, which is empty unless that is in a dict."""

    @property
    def format(self) -> str:
        return str(next(iter(self.inputs.values())).node.options["format"])

    @property
    def returned(self) -> int:
        """How many results it has, or 0 if it only changes its arguments."""
        return len(self.keys) if isinstance(self.outputs[0].source, int) else 0

    def refuse_aliases(self, tensors: Mapping[str, Any]) -> None:
        """A trace takes its arguments to be apart, which matters once it changes one."""
        everything = {**tensors, **self.constants}
        for changed in (own.source for own in self.outputs if isinstance(own.source, str)):
            for name, other in everything.items():
                if name != changed and may_overlap(tensors[changed], other):
                    raise InputError(
                        f"the reference changes {changed}, which shares memory with {name}"
                    )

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


def may_overlap(a: Any, b: Any) -> bool:
    def span(x: Any) -> tuple[int, int]:
        reach = sum((length - 1) * step for length, step in zip(x.shape, x.stride(), strict=True))
        return x.data_ptr(), x.data_ptr() + (reach + 1) * x.element_size() * (x.numel() > 0)

    return bool(a.device == b.device and span(a)[0] < span(b)[1] and span(b)[0] < span(a)[1])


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
    entry.pop("unordered", None)
    if own.step == "input":
        del entry["format"]
    if "places" in entry:
        entry["places"] = [_view(*place) for place in entry["places"]]
    if not math.isfinite(entry.get("value", 0)):
        entry["value"] = str(entry["value"])
    return entry


class Flattened:
    """The reference as a function that takes the tensors in order, and returns a list."""

    def __init__(self, reference: Any, arguments: Arguments) -> None:
        self._reference = reference
        self._arguments = arguments
        self.keys: list[str] = []

    def __call__(self, *tensors: Any) -> list[Any]:
        named = dict(zip(self._arguments.places, tensors, strict=True))
        # A table that it builds on first use would otherwise keep the tracer's empty tensors.
        with state_kept(self._reference, self._arguments.others):
            returned = self._arguments.call(self._reference, named)
        self.keys = keys_of(returned)
        return leaves_of(returned)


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


def trace(
    reference: Any,
    arguments: Arguments,
    tensors: Mapping[str, Any],
    shapes: Mapping[str, Sequence[int]],
) -> Formula:
    """Raises InputError, with the operator and the line, if the reference cannot be judged."""
    flat, given = Flattened(reference, arguments), list(stand_ins(tensors, shapes).values())
    tensors = dict(zip(tensors, given, strict=True))
    graph, held = capture(flat, given)
    if any(isinstance(own, FakeTensor) for own in held):
        raise InputError("the reference has kept a tensor from an earlier trace; clear its cache")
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
    # These steps give the same whatever order their arguments come in.
    ordered = upstream(
        [own.value.node for own in outputs], ("sum", "scatter", "scatter_add", "product")
    )
    if any("unordered" in own.options for own in ordered):
        why = "cannot know the order that sorted=False gives; sort it, and the kernel's result too"
        raise refusal_of(flat, given, torch.ops.aten.topk.default, why)
    if not outputs:
        raise InputError("the reference returns no tensor, and changes no argument")
    outputs = [
        Output(own.name, own.type, without_last_rounding(own.value, own.type), own.source)
        for own in outputs
    ]
    return Formula({first: inputs[first], **inputs}, constants, outputs, flat.keys)
