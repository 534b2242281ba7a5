"""Lowers products, convolutions, pooling and the norms."""

import math
from collections.abc import Sequence
from typing import Any

from lastbit._trace.moves import joined, padded
from lastbit._trace.recognise import add, divide, multiply, product, subtract, total
from lastbit._trace.reductions import count_of, greatest, mean_of
from lastbit._trace.steps import assemble, canvas, constant, elementwise, rowwise, stored
from lastbit._trace.table import lowers, result_of, type_name
from lastbit._trace.values import Refusal, Value

Ints = Sequence[int]


@lowers("mm bmm _int_mm")
def _matmul(a: Value, b: Value, _out_dtype: Any = None) -> Value:
    columns = b.permute([*range(b.rank - 2), b.rank - 1, b.rank - 2])
    return product(a, columns, math.prod(a.shape[:-2]), b.shape[-1], [*a.shape[:-1], b.shape[-1]])


@lowers("mv dot vdot")
def _dot(a: Value, b: Value) -> Value:
    return product(a, b, 1, 1, a.shape[:-1])


@lowers("addmm.default baddbmm.default addmv")
def _add_product(start: Value, a: Value, b: Value, *, beta: float, alpha: float) -> Value:
    own = multiply(_matmul(a, b) if b.rank > 1 else _dot(a, b), alpha)
    return own if beta == 0 else add(own, multiply(start, beta))


@lowers("_scaled_mm")
def _scaled_matmul(
    a: Value, b: Value, a_scale: Value, b_scale: Value, bias: Value | None, *_unused: Any
) -> Value:
    if a_scale.shape[1:] not in ((), (1,)) or b_scale.shape[:-1] not in ((), (1,)):
        raise Refusal("has a rule only for scales by tensor or by row there")
    own = multiply(multiply(_matmul(a, b), a_scale), b_scale)
    return own if bias is None else add(own, bias)


def _each(given: int | Ints, count: int) -> list[int]:
    listed = [given] if isinstance(given, int) else list(given)
    return listed * count if len(listed) == 1 else listed


class _Windows:
    """Where a kernel slides along the last axes of a tensor, to give those lengths."""

    def __init__(self, lengths: Ints, kernel: Ints, stride: Ints, padding: Ints, dilation: Ints):
        self.count = len(lengths)
        self.lengths = list(lengths)
        self.kernel, self.stride, self.padding, self.dilation = (
            _each(own, self.count) for own in (kernel, stride or kernel, padding, dilation)
        )

    def of(self, x: Value, fill: float = 0, before: Ints | None = None) -> Value:
        """[..., positions, kernel]"""
        before = self.padding if before is None else before
        after = [
            (self.lengths[i] - 1) * self.stride[i]
            + (self.kernel[i] - 1) * self.dilation[i]
            + 1
            - (x.shape[i - self.count] + before[i])
            for i in range(self.count)
        ]
        x = padded(x, before, after, fill)
        steps = x.strides[-self.count :] * 2
        strides = [own * step for own, step in zip(self.stride + self.dilation, steps, strict=True)]
        shape = [*x.shape[: -self.count], *self.lengths, *self.kernel]
        return x.seen_as(shape, [*x.strides[: -self.count], *strides])

    def axes_in(self, windows: Value) -> list[int]:
        return list(range(windows.rank - self.count, windows.rank))


def _grouped(x: Value, axis: int, groups: int) -> Value:
    return x.reshape([*x.shape[:axis], groups, x.shape[axis] // groups, *x.shape[axis + 1 :]])


def _convolve(x: Value, weight: Value, at: _Windows, groups: int, transposed: bool) -> Value:
    weight, before = _grouped(weight, 0, groups), at.padding
    if transposed:
        # It is an ordinary convolution, with the kernel turned round, of the input spread out.
        weight = weight.permute([0, 2, 1, *range(3, weight.rank)]).flip(range(3, weight.rank))
        spread = [
            (length - 1) * step + 1 for length, step in zip(x.shape[2:], at.stride, strict=True)
        ]
        place = canvas([*x.shape[:2], *spread])
        for i, step in enumerate(at.stride):
            place = place.narrow(2 + i, 0, x.shape[2 + i], step)
        x = assemble([*x.shape[:2], *spread], [(x, place)])
        before = [(at.kernel[i] - 1) * at.dilation[i] - at.padding[i] for i in range(at.count)]
        at = _Windows(at.lengths, at.kernel, [1], [0], at.dilation)
    windows = at.of(_grouped(x, 1, groups), 0, before)
    windows = windows.permute([0, 1, *range(3, 3 + at.count), 2, *at.axes_in(windows)])
    shape = [x.shape[0], groups * weight.shape[1], *at.lengths]
    weights = weight.expand([x.shape[0], *weight.shape])
    return product(weights, windows, x.shape[0] * groups, math.prod(at.lengths), shape)


def _per_channel(values: Value, x: Value) -> Value:
    return values.reshape([values.size, *[1] * (x.rank - 2)])


@lowers("convolution")
def _convolution(x: Value, weight: Value, bias: Value | None, *given: Any, call: Any) -> Value:
    stride, padding, dilation, transposed, _, groups = given
    at = _Windows(result_of(call).shape[2:], weight.shape[2:], stride, padding, dilation)
    y = _convolve(x, weight, at, groups, transposed)
    if bias is None:
        return y
    # On a GPU, PyTorch adds the bias to a result that it has stored.
    own = type_name(result_of(call).dtype)
    return add(stored(y, own) if own in ("f16", "bf16") else y, _per_channel(bias, y))


@lowers("convolution_backward")
def _convolution_backward(dy: Value, x: Value, weight: Value, *given: Any) -> list[Value]:
    _, stride, padding, dilation, transposed, _, groups, _ = given
    back = _Windows(x.shape[2:], weight.shape[2:], stride, padding, dilation)
    dx = _convolve(dy, weight, back, groups, not transposed)
    source, target = (dy, x) if transposed else (x, dy)
    at = _Windows(target.shape[2:], weight.shape[2:], stride, padding, dilation)
    windows = at.of(_grouped(source, 1, groups))
    positions = list(range(3, 3 + at.count))
    dweight = product(
        _grouped(target, 1, groups).permute([1, 2, 0, *positions]),
        windows.permute([1, 2, *at.axes_in(windows), 0, *positions]),
        groups,
        math.prod(weight.shape[1:]),
        weight.shape,
    )
    return [dx, dweight, total(dy, [0, *range(2, dy.rank)]).reshape([dy.shape[1]])]


def _rank_of(call: Any) -> int:
    return 3 if "3d" in call.target.__name__ else 2


@lowers("max_pool2d_with_indices max_pool3d_with_indices")
def _max_pool(x: Value, kernel: Ints, *given: Any, call: Any) -> list[Value]:
    shape = result_of(call).shape
    at = _Windows(shape[-_rank_of(call) :], kernel, *given[:3])
    windows = at.of(x, -math.inf)
    axes = at.axes_in(windows)
    places = at.of(canvas(x.shape[-at.count :])).expand(windows.shape)
    chosen = rowwise("top_index", [windows], axes, 1, first=True)
    found = [greatest(windows, axes), rowwise("gather", [places, chosen], axes, 1)]
    return [own.reshape(shape) for own in found]


@lowers("avg_pool2d avg_pool3d")
def _average_pool(
    x: Value, kernel: Ints, stride: Ints, padding: Ints, *given: Any, call: Any
) -> Value:
    _, counts_padding, divisor = given
    shape = result_of(call).shape
    at = _Windows(shape[-_rank_of(call) :], kernel, stride, padding, [1])
    if divisor is None:
        extra = at.padding if counts_padding else [0] * at.count
        lengths = [x.shape[i - at.count] + 2 * extra[i] for i in range(at.count)]
        ones = at.of(constant(1).expand(lengths), 0, [0] * at.count if counts_padding else None)
        divisor = total(ones, at.axes_in(ones))
    windows = at.of(x)
    return divide(total(windows, at.axes_in(windows)), divisor).reshape(shape)


@lowers("_adaptive_avg_pool2d _adaptive_avg_pool3d")
def _adaptive_pool(x: Value, lengths: Ints) -> Value:
    for axis, count in enumerate(lengths, x.rank - len(lengths)):
        length = x.shape[axis]
        if length % count == 0:
            shape = [*x.shape[:axis], count, *x.shape[axis + 1 :]]
            x = mean_of(_grouped(x, axis, count), [axis + 1]).reshape(shape)
            continue
        ends = [(i * length // count, -((i + 1) * -length // count)) for i in range(count)]
        x = joined([mean_of(x.narrow(axis, low, high - low), [axis]) for low, high in ends], axis)
    return x


def _normalised(x: Value, axes: Ints, eps: float) -> tuple[Value, Value, Value]:
    """With its mean and the reciprocal of its spread."""
    z = rowwise("normalise", [x], axes, None, value=float(eps), centred=True)
    return z, mean_of(x, axes), elementwise("rsqrt", add(rowwise("variance", [x], axes, 1), eps))


def _affine(z: Value, weight: Value | None, bias: Value | None, per_channel: bool = True) -> Value:
    for step, own in ((multiply, weight), (add, bias)):
        z = z if own is None else step(z, _per_channel(own, z) if per_channel else own)
    return z


@lowers("native_layer_norm")
def _layer_norm(x: Value, shape: Ints, weight: Value, bias: Value, eps: float) -> list[Value]:
    z, mean, scale = _normalised(x, range(x.rank - len(shape), x.rank), eps)
    return [_affine(z, weight, bias, per_channel=False), mean, scale]


@lowers("native_group_norm")
def _group_norm(x: Value, weight: Value, bias: Value, *given: Any) -> list[Value]:
    batch, _, _, groups, eps = given
    z, *statistics = _normalised(_grouped(x, 1, groups), range(2, x.rank + 1), eps)
    y = _affine(z.reshape(x.shape), weight, bias)
    return [y, *(own.reshape([batch, groups]) for own in statistics)]


@lowers("native_batch_norm _native_batch_norm_legit_functional")
def _batch_norm(x: Value, weight: Value, bias: Value, *given: Any) -> list[Value | None]:
    mean, variance, training, momentum, eps = given
    if not training:
        scale = elementwise("rsqrt", add(variance, eps))
        z = multiply(subtract(x, _per_channel(mean, x)), _per_channel(scale, x))
        return [_affine(z, weight, bias), None, None, mean, variance]
    axes = [0, *range(2, x.rank)]
    z, *statistics = _normalised(x, axes, eps)
    count = count_of(x, axes)
    unbiased = multiply(rowwise("variance", [x], axes, 1), count / max(count - 1, 1))
    own_mean, scale, unbiased = (own.reshape([x.shape[1]]) for own in (*statistics, unbiased))
    running = [
        None if old is None else add(multiply(old, 1 - momentum), multiply(new, momentum))
        for old, new in ((mean, own_mean), (variance, unbiased))
    ]
    return [_affine(z, weight, bias), own_mean, scale, *running]


@lowers("_native_batch_norm_legit_no_training")
def _frozen_batch_norm(x: Value, *given: Any) -> list[Value | None]:
    return _batch_norm(x, *given[:4], False, *given[4:])


@lowers("_native_batch_norm_legit.no_stats")
def _stateless_batch_norm(x: Value, weight: Value, bias: Value, *given: Any) -> list[Value | None]:
    return _batch_norm(x, weight, bias, None, None, *given)
