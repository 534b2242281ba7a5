"""The nodes of a formula, and views of them. docs/formula-format.md defines each step."""

import math
import weakref
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

Shape = tuple[int, ...]


class Refusal(Exception):
    """An operator was used in a way that no formula can express. The message says how."""


def contiguous(shape: Sequence[int]) -> Shape:
    return tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


@dataclass(frozen=True, eq=False)
class Node:
    """Equal nodes are one object, so that a pattern can ask whether two values are the same."""

    step: str
    rows: int
    width: int
    arguments: tuple["Value", ...]
    options: dict[str, Any]
    held_by: dict[str, bool] = field(default_factory=dict, repr=False)

    @property
    def size(self) -> int:
        return self.rows * self.width

    @property
    def depth(self) -> int:
        """The length of the rows that it reduces."""
        return self.arguments[0].size // max(self.rows, 1)


_known: weakref.WeakValueDictionary[Any, Node] = weakref.WeakValueDictionary()


def node(step: str, rows: int, width: int, arguments: Iterable["Value"], **options: Any) -> Node:
    arguments = tuple(arguments)
    options = {name: own for name, own in options.items() if own is not None and own is not False}
    key = (step, rows, width, tuple(own.key for own in arguments), repr(sorted(options.items())))
    return _known.setdefault(key, Node(step, rows, width, arguments, options))


@dataclass(frozen=True, eq=False)
class Value:
    """A tensor, as a view of a node. Booleans count as integers."""

    node: Node
    shape: Shape
    strides: Shape
    offset: int = 0
    is_integer: bool = False

    @staticmethod
    def of(own: Node, shape: Sequence[int], is_integer: bool = False) -> "Value":
        return Value(own, tuple(shape), contiguous(shape), 0, is_integer)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def rank(self) -> int:
        return len(self.shape)

    @cached_property
    def runs(self) -> tuple[tuple[int, int], ...]:
        """The lengths and strides of the fewest axes that give the same elements."""
        if self.size == 0:
            return ((0, 1),)
        runs: list[tuple[int, int]] = []
        for length, stride in zip(self.shape, self.strides, strict=True):
            if runs and runs[-1][1] == length * stride:
                runs[-1] = (runs[-1][0] * length, stride)
            elif length != 1:
                runs.append((length, stride))
        return tuple(runs)

    @property
    def key(self) -> Any:
        """Equal for the same elements in the same order, whatever the shape."""
        return self.node, self.runs, self.offset

    @property
    def is_whole(self) -> bool:
        return self.size == self.node.size and self.runs in ((), ((self.size, 1),))

    def seen_as(self, shape: Iterable[int], strides: Iterable[int], moved: int = 0) -> "Value":
        return replace(self, shape=tuple(shape), strides=tuple(strides), offset=self.offset + moved)

    def copied(self) -> "Value":
        return Value.of(node("copy", 1, self.size, [self]), self.shape, self.is_integer)

    def view(self, shape: Sequence[int]) -> "Value | None":
        """None if another shape needs a copy."""
        if self.size == 0:
            return self.seen_as(shape, contiguous(shape))
        runs, strides = list(self.runs), []
        for length in reversed(shape):
            left, stride = runs.pop() if length != 1 else (1, 0)
            if left % length:
                return None
            strides.append(stride)
            if left != length:
                runs.append((left // length, stride * length))
        return self.seen_as(shape, reversed(strides))

    def reshape(self, shape: Sequence[int]) -> "Value":
        return self.view(shape) or Value.of(self.copied().node, shape, self.is_integer)

    def permute(self, order: Sequence[int]) -> "Value":
        return self.seen_as([self.shape[i] for i in order], [self.strides[i] for i in order])

    def unpermute(self, order: Sequence[int]) -> "Value":
        return self.permute([list(order).index(i) for i in range(self.rank)])

    def expand(self, shape: Sequence[int]) -> "Value":
        # PyTorch's tracer lets some of these through.
        if any(
            own not in (1, new) for own, new in zip(self.shape[::-1], shape[::-1], strict=False)
        ):
            raise Refusal(f"cannot broadcast the shape {list(self.shape)} to {list(shape)}")
        pairs = zip(self.shape, self.strides, strict=True)
        own = [0 if length == 1 else stride for length, stride in pairs]
        return self.seen_as(shape, [0] * (len(shape) - self.rank) + own)

    def narrow(self, axis: int, first: int, length: int, step: int = 1) -> "Value":
        shape, strides = list(self.shape), list(self.strides)
        shape[axis], strides[axis] = length, step * strides[axis]
        return self.seen_as(shape, strides, first * self.strides[axis])

    def flip(self, axes: Iterable[int]) -> "Value":
        flipped = self
        for axis in axes:
            flipped = flipped.narrow(axis, max(self.shape[axis] - 1, 0), self.shape[axis], -1)
        return flipped


def upstream(nodes: Iterable[Node], stops: Iterable[str] = ()) -> Iterator[Node]:
    """Each node that these depend on, after its arguments. It does not look into `stops`."""
    seen: set[Node] = set()
    stops = set(stops)
    pending = [(own, False) for own in reversed(list(nodes))]
    while pending:
        own, is_ready = pending.pop()
        if is_ready:
            yield own
        elif own not in seen:
            seen.add(own)
            pending.append((own, True))
            if own.step not in stops:
                pending += [(argument.node, False) for argument in reversed(own.arguments)]
