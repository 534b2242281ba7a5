"""The speed table's rows for the operations that are formulas."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from measure import DTYPES, Array, Timer, Timing
from rows import Row, normal


def product(title: str, work: str, inputs: list[Array], wide: list[Array], most: float) -> Row:
    """`wide` holds the two operands in float64, with their scales applied."""
    a, b = wide
    y = (a.astype(np.float32) @ b.astype(np.float32).T).astype(DTYPES["bf16"])
    return Row(
        f"gemm, {title}, {len(a)}^3",
        work,
        [*inputs, y],
        "NumPy's float64 matmul",
        lambda timer: timer.python(lambda: a @ b.T),
        target=1 / most,
        agreement=2**-8,
    )


def square_operands(size: float) -> list[Array]:
    side = max(round(16 * size ** (1 / 3)), 1) * 128
    return [normal("bf16", (side, side), seed) for seed in (11, 12)]


def plain_gemm(size: float) -> Row:
    inputs = square_operands(size)
    return product("bf16", "plain-gemm", inputs, [x.astype(np.float64) for x in inputs], most=2)


def quantized(
    x: Array, block: tuple[int, int], code: str, scale: str
) -> tuple[Array, Array, Array]:
    """The codes, the scales, and the values that they stand for."""
    blocks = x.astype(np.float64).reshape(len(x) // block[0], block[0], -1, block[1])
    largest = np.abs(blocks).max(axis=(1, 3), keepdims=True) / {"e4m3": 448, "e2m1": 6}[code]
    scales = (np.exp2(np.ceil(np.log2(largest))) if scale == "e8m0" else largest).astype(
        DTYPES[scale]
    )
    codes = (blocks / scales.astype(np.float64)).astype(DTYPES[code])
    values = codes.astype(np.float64) * scales.astype(np.float64)
    return codes.reshape(x.shape), scales[:, 0, :, 0], values.reshape(x.shape)


def block_fp8_gemm(size: float) -> Row:
    x, w = square_operands(size)
    a, b = quantized(x, (1, 128), "e4m3", "f32"), quantized(w, (128, 128), "e4m3", "f32")
    title = "e4m3 with DeepSeek's blocks"
    return product(title, "scaled-gemm", [a[0], b[0], a[1], b[1]], [a[2], b[2]], most=1.5)


def mxfp4_gemm(size: float) -> Row:
    a, b = (quantized(x, (1, 32), "e2m1", "e8m0") for x in square_operands(size))
    return product("MXFP4", "scaled-gemm", [a[0], b[0], a[1], b[1]], [a[2], b[2]], most=1.5)


def rope(torch: Any, x: Any, positions: Any) -> Any:
    half = x.shape[-1] // 2
    angles = positions[:, None, None] * 1e4 ** (-torch.arange(half, dtype=x.dtype) / half)
    cos, sin, (a, b) = angles.cos(), angles.sin(), x.chunk(2, -1)
    return torch.cat([a * cos - b * sin, b * cos + a * sin], -1)


def gated(gate: Callable[[Any], Any], x: Any) -> Any:
    a, b = x.chunk(2, -1)
    return gate(a) * b


# Each takes the module torch, and then the operation's inputs.
FUSED: dict[str, Callable[..., Any]] = {
    "softmax": lambda torch, x: torch.softmax(x, -1),
    "log_softmax": lambda torch, x: torch.log_softmax(x, -1),
    "cross_entropy": lambda torch, x, target: torch.nn.functional.cross_entropy(
        x, target, reduction="none"
    ),
    "rms_norm": lambda torch, x, weight: torch.rms_norm(x, weight.shape, weight, 1e-6),
    "layer_norm": lambda torch, x, weight, bias: torch.layer_norm(x, weight.shape, weight, bias),
    "gelu": lambda torch, x: torch.nn.functional.gelu(x),
    "silu_and_mul": lambda torch, x: gated(torch.nn.functional.silu, x),
    "gelu_and_mul": lambda torch, x: gated(torch.nn.GELU("tanh"), x),
    "rope": rope,
    "cumsum": lambda torch, x: torch.cumsum(x, -1),
}


def fused(op: str, size: float) -> Row:
    """The peer is the test that lastbit replaces: a reference in float64, and a comparison."""
    import torch

    rows, width = max(round(4096 * size), 1), 4096
    x = normal("bf16", (rows, width), 13)
    weight, bias = (normal("bf16", (width,), seed) for seed in (14, 15))
    inputs = {
        "cross_entropy": [x, np.random.default_rng(16).integers(width, size=rows)],
        "rms_norm": [x, weight],
        "layer_norm": [x, weight, bias],
        "rope": [x.reshape(rows, -1, 128), np.arange(rows)],
    }.get(op, [x])
    tensors = [
        torch.from_numpy(array.astype(np.float32)).bfloat16()
        if array.dtype == x.dtype
        else torch.from_numpy(array)
        for array in inputs
    ]

    def reference() -> Any:
        return FUSED[op](torch, *(t.double() if t.is_floating_point() else t for t in tensors))

    y = reference().bfloat16()

    def peer(timer: Timer) -> Timing:
        def test() -> int:
            torch.testing.assert_close(y, reference().bfloat16())
            return 0

        return replace(timer.python(test), output=y.float().numpy().ravel())

    return Row(
        f"{op}, bf16, {rows} x {width}",
        op,
        [*inputs, y.float().numpy().astype(x.dtype)],
        "PyTorch's float64, and assert_close",
        peer,
        target=1 / 2,
        agreement=2**-7,
    )


def attention_backward(dtype: str, target: float | None, size: float) -> Row:
    import torch

    length = round(1024 * size**0.5)
    inputs = [normal(dtype, (1, 8, length, 128), seed) for seed in (7, 8, 9, 18)]
    *leaves, dy = (torch.from_numpy(array.astype(np.float64)) for array in inputs)
    for leaf in leaves:
        leaf.requires_grad_()

    def gradients() -> Any:
        y = torch.nn.functional.scaled_dot_product_attention(*leaves, is_causal=True)
        return torch.autograd.grad(y, leaves, dy)

    return Row(
        f"attention_backward, {dtype}, 8 x {length} x 128, causal",
        "attention_backward",
        [*inputs, *(gradient.numpy().astype(DTYPES[dtype]) for gradient in gradients())],
        "PyTorch's float64 forward and backward",
        lambda timer: timer.python(lambda: gradients()[0].numpy()),
        target,
        agreement=2**-8,
    )


def embedding_bag(size: float) -> Row:
    """The table is larger than a core's caches, and the bags have 50 entries on average."""
    import torch

    count, rng = round(10**6 * size), np.random.default_rng(19)
    table = normal("f32", (100_000, 128), 20)
    indices = rng.integers(len(table), size=count)
    offsets = np.sort(np.r_[0, rng.integers(count, size=count // 50 - 1), count])
    tensors = [torch.from_numpy(array) for array in (indices, table.astype(np.float64), offsets)]

    def pooled() -> Any:
        bag = torch.nn.functional.embedding_bag
        return bag(*tensors, mode="sum", include_last_offset=True).numpy()

    return Row(
        f"embedding_bag, f32, {count:,} indices into {len(table):,} x 128",
        "embedding_bag",
        [table, indices, offsets, pooled().astype(np.float32)],
        "PyTorch's float64 embedding_bag",
        lambda timer: timer.python(pooled),
        target=1 / 3,
        agreement=2**-23,
    )
