"""Builds the steps that may complete a softmax, a logsumexp, a variance, a norm or attention.

Each of those is bounded as a whole, which admits its other algorithms and is also far tighter.
"""

import math
from collections.abc import Sequence
from dataclasses import replace

from lastbit._trace.steps import Operand, constant, elementwise, is_held, negate, rowwise, stored
from lastbit._trace.values import Node, Value, contiguous, node


def _order_of(x: Value) -> tuple[list[int], list[int]] | None:
    """The axes that run through all of x's node, in its order, and those that repeat it."""
    moving = [axis for axis in range(x.rank) if x.strides[axis] and x.shape[axis] != 1]
    moving.sort(key=lambda axis: -x.strides[axis])
    shape = [x.shape[axis] for axis in moving]
    fits = contiguous(shape) == tuple(x.strides[axis] for axis in moving)
    if not fits or math.prod(shape) != x.node.size or x.size == 0:
        return None
    return moving, [axis for axis in range(x.rank) if axis not in moving]


def through(x: Value, argument: Value) -> Value | None:
    """An argument that has one element for each of x's node, as x sees them."""
    if argument.is_whole:
        return replace(x, node=argument.node, is_integer=argument.is_integer)
    if not any(stride for _, stride in argument.runs):
        return argument.seen_as(x.shape, [0] * x.rank)
    order = _order_of(x)
    seen = order and argument.view([x.shape[axis] for axis in order[0]])
    if not order or not seen:
        return None
    strides = dict(zip(order[0], seen.strides, strict=True))
    return seen.seen_as(x.shape, [strides.get(axis, 0) for axis in range(x.rank)])


def _number(x: Value) -> float | None:
    return float(x.node.options["value"]) if x.node.step == "constant" else None


def _both_ways(values: Sequence[Value]) -> list[tuple[Value, Value]]:
    return [(values[0], values[1]), (values[1], values[0])] if values else []


def _per_row(x: Value, length: int) -> Value | None:
    """One element of each row of that length, if x does not change along them."""
    *outer, (last, stride) = x.runs or ((1, 0),)
    if length != 1 and (stride != 0 or last % length):
        return None
    runs = [*outer, (last // length, stride)]
    return x.seen_as([run[0] for run in runs], [run[1] for run in runs])


class _Match:
    """Looks into values, past their roundings. `format` is the last that it has passed."""

    def __init__(self) -> None:
        self.format: str | None = None

    def plain(self, x: Value) -> Value:
        while x.node.step in ("storable", "copy") and (inner := through(x, x.node.arguments[0])):
            self.format = x.node.options.get("format", self.format)
            x = inner
        return x

    def parts(self, x: Value, step: str) -> list[Value]:
        """The arguments of x, or none unless it is that elementwise step."""
        x = self.plain(x)
        seen = [through(x, own) for own in x.node.arguments] if x.node.step == step else []
        return [own for own in seen if own] if all(seen) else []

    def difference(self, x: Value) -> tuple[Value, Value] | None:
        for a, b in _both_ways(self.parts(x, "add")):
            for taken in self.parts(b, "negate"):
                return a, taken
        return None

    def reduction(self, x: Value, step: str) -> tuple[Value, list[int]] | None:
        """What x repeats that reduction of, in x's shape, and the axes."""
        x = self.plain(x)
        if x.node.step != step or not (order := _order_of(x)):
            return None
        axes = order[0] + order[1]
        fits = x.node.arguments[0].size == x.size
        rows = x.node.arguments[0].view([x.shape[axis] for axis in axes]) if fits else None
        return (rows.unpermute(axes), order[1]) if rows else None

    def mean(self, x: Value) -> tuple[Value, list[int]] | None:
        tries = [(a, _number(b)) for a, b in _both_ways(self.parts(x, "divide"))[:1]]
        for a, b in _both_ways(self.parts(x, "multiply")):
            tries.append((a, 1 / (_number(b) or math.inf)))
        for total, count in tries:
            if (found := self.reduction(total, "sum")) and count == self.plain(total).node.depth:
                return found
        return None

    def centred(self, x: Value) -> tuple[Value, list[int]] | None:
        """The values whose mean along those axes x has taken away."""
        pair = self.difference(x)
        found = pair and self.mean(pair[1])
        return found if pair and found and found[0].key == pair[0].key else None

    def root_of(self, x: Value) -> Value | None:
        """What x is the square of."""
        factors = self.parts(x, "multiply")
        return factors[0] if factors and factors[0].key == factors[1].key else None

    def unshifted(self, scores: Value, length: int) -> tuple[Value, Value | None]:
        """The scores before a number was taken from each row, and those numbers."""
        pair = self.difference(scores)
        shift = pair and _per_row(pair[1], length)
        return (pair[0], shift) if pair and shift and length > 1 else (scores, None)

    def softmax(self, weights: Value, total: Node) -> Value | None:
        """The weights over their total, whose rows they have in order."""
        scores = self.parts(weights, "exp")
        if not scores or total.step != "sum" or total.arguments[0].key != weights.key:
            return None
        own = node("softmax", total.rows, total.depth, self.unshifted(scores[0], total.depth)[:1])
        return Value.of(own, weights.shape)

    def unshifted_lse(self, x: Value, shift: Value) -> Value | None:
        """x + shift, if x is the logsumexp of scores from which that was taken."""
        x = self.plain(x)
        if x.node.step != "logsumexp":
            return None
        scores, own = self.unshifted(x.node.arguments[0], x.node.depth)
        seen = own and through(x, own)
        if not seen or seen.key != shift.key:
            return None
        return replace(x, node=node("logsumexp", x.node.rows, 1, [scores]))


def _broadcast(a: Operand, b: Operand) -> tuple[Value, Value]:
    a, b = constant(a), constant(b)
    shape = elementwise("add", a, b).shape
    return a.expand(shape), b.expand(shape)


def add(left: Operand, right: Operand) -> Value:
    match = _Match()
    pairs = _both_ways(_broadcast(left, right))
    for a, b in pairs:
        if found := match.unshifted_lse(a, b):
            return found
        for taken in match.parts(b, "negate"):
            if (pair := match.difference(a)) and (lse := match.unshifted_lse(taken, pair[1])):
                return elementwise("add", pair[0], negate(lse))
    for a, b in pairs:
        if (own := match.plain(a).node).step in ("product", "sum") and not a.is_integer:
            return elementwise("add", a, b, terms=own.depth)
    return elementwise("add", *pairs[0])


def subtract(a: Operand, b: Operand) -> Value:
    return add(a, negate(b))


def _normalised(x: Value, square: Value) -> Value | None:
    """x / sqrt(square), if that is a norm."""
    match, eps = _Match(), 0.0
    for spread, small in _both_ways(match.parts(square, "add")):
        if (number := _number(small)) is not None and 0 <= number < math.inf:
            square, eps = spread, number
    variance = match.reduction(square, "variance")
    squares = match.mean(square)
    root = squares and match.root_of(squares[0])
    for own, weight in [(x, None), *_both_ways(_Match().parts(x, "multiply"))]:
        centred = match.centred(own) if variance else None
        if variance and centred and (centred[0].key, centred[1]) == (variance[0].key, variance[1]):
            values, axes = centred
        elif squares and root and root.key == own.key:
            values, axes = own, squares[1]
        else:
            continue
        options = {"value": eps, "centred": bool(centred), "format": match.format}
        z = rowwise("normalise", [values], axes, None, **options)
        if weight is None:
            return z
        narrow = x.node.options.get("format") if x.node.step == "storable" else None
        return elementwise("multiply", stored(z, narrow) if narrow else z, weight)
    return None


def _attended(a: Value, b: Value) -> Value | None:
    """(weights @ v) / sum(weights)"""
    match = _Match()
    own, total = match.plain(a), match.plain(b)
    if own.node.step != "product" or not own.is_whole or total.node.size != own.node.rows:
        return None
    if total.key != Value(total.node, (own.node.rows, own.node.width), (1, 0)).key:
        return None
    weights = match.softmax(own.node.arguments[0], total.node)
    batches = own.node.options["batches"]
    return weights and product(weights, own.node.arguments[1], batches, own.node.width, a.shape)


def _quotient(a: Value, b: Value) -> Value | None:
    match = _Match()
    if (total := match.reduction(b, "sum")) and total[0].key == a.key:
        own = match.plain(b)
        order = [axis for axes in _order_of(own) or () for axis in axes]
        if found := match.softmax(a.permute(order), own.node):
            return found.unpermute(order)
    for square in match.parts(b, "sqrt"):
        return _normalised(a, square)
    return _attended(a, b)


def divide(left: Operand, right: Operand) -> Value:
    a, b = _broadcast(left, right)
    for variance, count in _both_ways(_Match().parts(a, "multiply")):
        if variance.node.step == "variance" and _number(count) == _number(b) is not None:
            return variance
    return _quotient(a, b) or elementwise("divide", a, b)


def multiply(left: Operand, right: Operand) -> Value:
    match = _Match()
    pairs = _both_ways(_broadcast(left, right))
    for a, b in pairs:
        for square in match.parts(b, "rsqrt"):
            if found := _normalised(a, square):
                return found
        for one, divisor in _both_ways(match.parts(b, "divide"))[:1]:
            if _number(one) == 1 and (found := _quotient(a, divisor)):
                return found
        # PyTorch works 1 / x out as reciprocal(x) * 1.
        if _number(b) == 1 and a.is_integer <= b.is_integer:
            return a
    return elementwise("multiply", *pairs[0])


def total(x: Value, axes: Sequence[int]) -> Value:
    """The sum along those axes, which keep the length 1."""
    match = _Match()
    found = (root := match.root_of(x)) and match.centred(root)
    long = [axis for axis in range(x.rank) if x.shape[axis] > 1]
    if found and not match.format and {*found[1]} & {*long} == {*axes} & {*long}:
        count = math.prod(x.shape[axis] for axis in axes)
        return elementwise("multiply", rowwise("variance", found[:1], axes, 1), float(count))
    return rowwise("sum", [x], axes, 1)


def logarithm(x: Value) -> Value:
    match = _Match()
    own = match.plain(x)
    if own.node.step == "sum" and (scores := match.parts(own.node.arguments[0], "exp")):
        return replace(own, node=node("logsumexp", own.node.rows, 1, scores))
    return elementwise("log", x)


def softmax(x: Value, axes: Sequence[int]) -> Value:
    return rowwise("softmax", [x], axes, None)


def product(a: Value, b: Value, batches: int, width: int, shape: Sequence[int]) -> Value:
    """a holds [batches, rows, depth] in order, and b [batches, width, depth]."""
    rows = math.prod(shape) // max(width, 1)
    depth = a.size // max(rows, 1)
    weights = _Match().plain(a)
    *outer, last = weights.runs or ((1, 1),)
    convex = (
        (weights.node.step, weights.node.width, last[1]) == ("softmax", depth, 1)
        and depth > 1
        and not any(step % depth for step in (weights.offset, last[0], *(run[1] for run in outer)))
    )
    # Attention's weights may be rounded to the values' format, or to that of the reference's cast.
    held = [b] if convex else [a, b]
    types = ["bf16", "f16"] if convex else ["e4m3", "e5m2", "e4m3fnuz", "e5m2fnuz", "bf16", "f16"]
    own = next((name for name in types if all(is_held(x.node, name) for x in held)), None)
    if convex and own and (weights.node is a.node or is_held(a.node, own)):
        a = weights
    options = {"format": own, "convex": convex and a.node is weights.node}
    whole = a.is_integer and b.is_integer
    made = node("product", rows, width, [a, b], batches=batches, whole=whole, **options)
    return Value.of(made, shape, whole)
