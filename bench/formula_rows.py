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
