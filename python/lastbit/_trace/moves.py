"""Lowers the operators that make, view, join and index tensors."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import torch

from lastbit._trace.recognise import add, multiply
from lastbit._trace.steps import (
    Operand,
    assemble,
    canvas,
    constant,
    elementwise,
    iota,
    rowwise,
    where,
)
from lastbit._trace.table import LOWERINGS, lowers, result_of
from lastbit._trace.values import Refusal, Value

Indices = Sequence[Value | None]


def _viewed(x: Value, view: Any, *given: Any) -> Any:
    """PyTorch itself works out the strides."""
    room = torch.empty(x.node.size, device="meta")
    seen = view(room.as_strided(x.shape, x.strides, x.offset), *given)

    def own(tensor: Any) -> Value:
        return x.seen_as(tensor.shape, tensor.stride(), tensor.storage_offset() - x.offset)

    return [own(each) for each in seen] if isinstance(seen, list | tuple) else own(seen)


@lowers("permute t transpose expand slice select squeeze unsqueeze unfold diagonal narrow")
@lowers("split split_with_sizes unbind unsafe_split unsafe_split_with_sizes")
def _view(x: Value, *given: Any, call: Any) -> Any:
    return _viewed(x, call.target, *given)


@lowers("view.default _unsafe_view reshape _reshape_alias split_dim collapse_view")
def _reshape(x: Value, *_given: Any, call: Any) -> Value:
    return x.reshape(result_of(call).shape)


@lowers("alias detach clone lift_fresh lift_fresh_copy view_of _to_copy convert_element_type")
def _same(x: Value, *_given: Any) -> Value:
    return x


@lowers("view.dtype")
def _bit_cast(*_given: Any) -> Value:
    raise Refusal("cannot read one type's bits as another's")


@lowers("broadcast_in_dim")
def _broadcast(x: Value, shape: Sequence[int], axes: Sequence[int]) -> Value:
    lengths = dict(zip(axes, x.shape, strict=True))
    return x.reshape([lengths.get(axis, 1) for axis in range(len(shape))]).expand(shape)


@lowers("copy fill")
def _copy(x: Value, source: Operand, _non_blocking: bool = False) -> Value:
    return constant(source).expand(x.shape)


@lowers("flip")
def _flip(x: Value, axes: Sequence[int]) -> Value:
    return x.flip(axes).copied() if x.rank else x


@lowers("repeat")
def _repeat(x: Value, times: Sequence[int], *, call: Any) -> Value:
    x = x.expand([1] * (len(times) - x.rank) + list(x.shape))
    shape = [own for pair in zip(times, x.shape, strict=True) for own in pair]
    strides = [own for stride in x.strides for own in (0, stride)]
    return x.seen_as(shape, strides).reshape(result_of(call).shape)


def _filled(value: Any, call: Any) -> Value:
    return constant(value).expand(result_of(call).shape)


for _names, _value in (("zeros", 0), ("ones", 1)):
    for _name in (_names, f"{_names}_like", f"new_{_names}"):
        LOWERINGS[_name] = lambda *_, call, value=_value: _filled(value, call)
LOWERINGS["zero"] = LOWERINGS["zeros"]


# What the reference leaves unwritten is held to be zero, as it mostly is in a fresh tensor.
@lowers("empty empty_like new_empty empty_strided new_empty_strided empty_permuted")
def _empty(*_given: Any, call: Any) -> Value:
    return _filled(0, call)


@lowers("full full_like new_full scalar_tensor")
def _full(*given: Any, call: Any) -> Value:
    return _filled(given[-1], call)


@lowers("arange")
def _arange(*given: float, call: Any) -> Value:
    start, step = (given[0] if len(given) > 1 else 0), (given[2] if len(given) > 2 else 1)
    return _iota(result_of(call).shape[0], start=start, step=step)


@lowers("iota")
def _iota(length: int, *, start: float, step: float) -> Value:
    steps = multiply(iota(length), int(step) if step % 1 == 0 else step)
    return steps if start == 0 else add(steps, int(start) if start % 1 == 0 else start)


@lowers("cat")
def joined(parts: Sequence[Value], axis: int) -> Value:
    parts = [part for part in parts if part.shape != (0,)] or parts[:1]
    ends = np.cumsum([part.shape[axis] for part in parts]).tolist()
    shape = list(parts[0].shape)
    shape[axis] = ends[-1]
    placed = [
        (part, canvas(shape).narrow(axis, end - part.shape[axis], part.shape[axis]))
        for part, end in zip(parts, ends, strict=True)
    ]
    return assemble(shape, placed)


def padded(x: Value, before: Sequence[int], after: Sequence[int], value: float = 0) -> Value:
    """Along its last axes. A negative amount crops."""
    amounts = list(zip(range(x.rank - len(before), x.rank), before, after, strict=True))
    shape = list(x.shape)
    for axis, low, high in amounts:
        shape[axis] += low + high
        x = x.narrow(axis, max(-low, 0), x.shape[axis] + min(low, 0) + min(high, 0))
    if list(x.shape) == shape:
        return x
    place = canvas(shape)
    for axis, low, _ in amounts:
        place = place.narrow(axis, max(low, 0), x.shape[axis])
    return assemble(shape, [(constant(value), canvas(shape))] * (value != 0) + [(x, place)])


@lowers("constant_pad_nd")
def _pad(x: Value, amounts: Sequence[int], value: float) -> Value:
    return padded(x, amounts[-2::-2], amounts[::-2], value)


@lowers("slice_scatter select_scatter diagonal_scatter")
def _overlay(x: Value, part: Value, *given: Any, call: Any) -> Value:
    view = getattr(torch.ops.aten, call.target.__name__.partition("_")[0])
    return assemble(x.shape, [(x, canvas(x.shape)), (part, _viewed(canvas(x.shape), view, *given))])


def _cut_to(x: Value, index: Value, axis: int | None) -> Value:
    shape = [x.shape[i] if i == axis else index.shape[i] for i in range(x.rank)]
    # PyTorch checks this only when it has real tensors.
    if any(own > length for own, length in zip(shape, x.shape, strict=True)):
        raise Refusal(f"finds an index of shape {list(index.shape)} too large for {list(x.shape)}")
    return x.seen_as(shape, x.strides)


def _ranked(*values: Value) -> list[Value]:
    return [value if value.rank else value.reshape([1]) for value in values]


@lowers("gather")
def _gather(x: Value, axis: int, index: Value) -> Value:
    x, own = _ranked(x, index)
    axis %= x.rank
    return rowwise("gather", [_cut_to(x, own, axis), own], [axis], own.shape[axis]).reshape(
        index.shape
    )


def _scattered(step: str, x: Value, axis: int, index: Value, source: Operand) -> Value:
    source = source if isinstance(source, Value) else constant(source).expand(index.shape)
    whole, index, source = _ranked(x, index, source)
    axis %= whole.rank
    part = _cut_to(whole, index, axis)
    part = rowwise(step, [part, index, _cut_to(source, index, None)], [axis], None)
    if part.shape == whole.shape:
        return part.reshape(x.shape)
    return assemble(x.shape, [(x, canvas(x.shape)), (part, _cut_to(canvas(x.shape), index, axis))])


for _name in ("scatter.src", "scatter.value", "scatter_add"):
    LOWERINGS[_name] = partial(_scattered, _name.partition(".")[0])


@lowers("scatter_reduce")
def _scatter_reduce(
    x: Value, axis: int, index: Value, source: Value, how: str, *, include_self: bool
) -> Value:
    if how != "sum":
        raise Refusal(f"has no rule for its reduction {how!r}")
    start = x if include_self else _scattered("scatter", x, axis, index, 0)
    return _scattered("scatter_add", start, axis, index, source)


class _Indexing:
    """x[indices], as one index into x's indexed axes, which are moved last."""

    def __init__(self, x: Value, indices: Indices, *, wraps: bool = True) -> None:
        given = {axis: index for axis, index in enumerate(indices) if index is not None}
        kept = [axis for axis in range(x.rank) if axis not in given]
        self.order = [*kept, *given]
        self.outer = [x.shape[axis] for axis in kept]
        self.table = x.permute(self.order).reshape(
            [*self.outer, math.prod(x.shape[i] for i in given)]
        )
        flat = None
        for axis, index in given.items():
            if wraps:
                index = where(elementwise("less", index, 0), add(index, x.shape[axis]), index)
            flat = index if flat is None else add(multiply(flat, x.shape[axis]), index)
        assert flat is not None
        self.inner = flat.shape
        self.index = flat.reshape([flat.size]).expand([*self.outer, flat.size])
        # The indices' axes take the place of neighbouring indexed axes, and otherwise come first.
        first = min(given) if max(given) - min(given) < len(given) else 0
        axes = list(range(len(kept) + flat.rank))
        self.result_order = axes[:first] + axes[len(kept) :] + axes[first : len(kept)]

    def gathered(self) -> Value:
        last = len(self.outer)
        found = rowwise("gather", [self.table, self.index], [last], self.index.shape[last])
        return found.reshape([*self.outer, *self.inner]).permute(self.result_order)


def _masks(call: Any) -> list[bool]:
    return [
        own is not None and result_of(own).dtype in (torch.bool, torch.uint8)
        for own in call.args[1]
    ]


@lowers("index.Tensor _unsafe_index")
def _index(x: Value, indices: Indices, *, call: Any) -> Value:
    if any(_masks(call)):
        raise Refusal("cannot follow a shape that depends on the data; use torch.where")
    return _Indexing(x, indices).gathered()


@lowers("index_select")
def _index_select(x: Value, axis: int, index: Value) -> Value:
    x, index = _ranked(x, index)
    return _Indexing(x, [None] * (axis % x.rank) + [index], wraps=False).gathered()


@lowers("embedding")
def _embedding(table: Value, index: Value, *_for_backward: Any) -> Value:
    return _Indexing(table, [index], wraps=False).gathered()


@lowers("index_put _unsafe_index_put")
def _index_put(x: Value, indices: Indices, source: Value, adds: bool, *, call: Any) -> Value:
    given = [(axis, index) for axis, index in enumerate(indices) if index is not None]
    if any(_masks(call)):
        if len(given) > 1 or source.size > 1:
            raise Refusal("cannot follow a shape that depends on the data; use torch.where")
        axis, mask = given[0]
        mask = mask.reshape([*mask.shape, *[1] * (x.rank - axis - mask.rank)])
        return where(mask, add(x, source.reshape([])) if adds else source.reshape([]), x)
    own = _Indexing(x, indices)
    shape = [[*own.outer, *own.inner][axis] for axis in own.result_order]
    source = source.reshape(source.shape[max(source.rank - len(shape), 0) :]).expand(shape)
    source = source.unpermute(own.result_order).reshape(own.index.shape)
    step = "scatter_add" if adds else "scatter"
    changed = rowwise(step, [own.table, own.index, source], [len(own.outer)], None)
    return changed.reshape([x.shape[axis] for axis in own.order]).unpermute(own.order)
