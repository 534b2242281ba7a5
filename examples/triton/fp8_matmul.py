"""Qualifies a scaled FP8 matmul written in Triton. Needs PyTorch and Triton.

Without a GPU it runs on Triton's interpreter, which tests its logic and not a GPU's arithmetic.
An FP8 matrix unit that keeps fewer bits than f32 needs its own contract, such as `ada`.
"""

# Triton ships no type information.
# mypy: allow-untyped-decorators

import os
import sys
import warnings
from typing import Any

import torch

import lastbit

# Triton reads this as it is imported.
if not torch.cuda.is_available():
    os.environ["TRITON_INTERPRET"] = "1"

import triton
import triton.language as tl

INTERPRETED = tl.constexpr(os.environ.get("TRITON_INTERPRET") == "1")
DEVICE = "cpu" if INTERPRETED else "cuda"


# The interpreter of Triton 3.9 reads e4m3's NaN as 480, and garbles e5m2's subnormals. So there,
# and only there, the operands are widened by hand to f16, which holds them all exactly.
@triton.jit
def operand(x: tl.tensor) -> tl.tensor:
    """The same values, in a format that tl.dot multiplies rightly."""
    if INTERPRETED:
        bits = x.to(tl.uint8, bitcast=True)
        if x.dtype == tl.float8e5:
            x = (bits.to(tl.uint16) << 8).to(tl.float16, bitcast=True)
        else:
            x = tl.where(bits & 0x7F == 0x7F, float("nan"), x.to(tl.float16))
    return x


@triton.jit
def matmul(
    a_ptr: tl.tensor,
    a_strides: tl.tuple,
    b_ptr: tl.tensor,
    b_strides: tl.tuple,
    a_scale_ptr: tl.tensor,
    a_scale_stride: tl.tensor,
    b_scale_ptr: tl.tensor,
    b_scale_stride: tl.tensor,
    y_ptr: tl.tensor,
    M: tl.tensor,
    N: tl.tensor,
    K: tl.tensor,
    BLOCK_M: tl.constexpr,
    BLOCK_N: tl.constexpr,
    BLOCK_K: tl.constexpr,
    GROUP_M: tl.constexpr,
) -> None:
    """One tile of y."""
    # Programs walk down GROUP_M tiles before they move across, so that they share b in the cache.
    program = tl.program_id(0).to(tl.int64)
    group_size = GROUP_M * tl.cdiv(N, BLOCK_N)
    group_start = program // group_size * GROUP_M
    group_height = tl.minimum(tl.cdiv(M, BLOCK_M) - group_start, GROUP_M)
    place = program % group_size
    rows = ((group_start + place % group_height) * BLOCK_M + tl.arange(0, BLOCK_M))[:, None]
    columns = (place // group_height * BLOCK_N + tl.arange(0, BLOCK_N))[None, :]
    is_row = rows < M
    is_column = columns < N

    tile = tl.arange(0, BLOCK_K).to(tl.int64)
    a_rows = a_ptr + rows * a_strides[0]
    b_columns = b_ptr + columns * b_strides[0]
    acc = tl.full([BLOCK_M, BLOCK_N], 0.0, tl.float32)
    for start in range(0, K, BLOCK_K):
        terms = start + tile
        is_term = terms < K
        a = tl.load(a_rows + terms[None, :] * a_strides[1], is_row & is_term[None, :], 0.0)
        b = tl.load(b_columns + terms[:, None] * b_strides[1], is_column & is_term[:, None], 0.0)
        # Hopper's FP8 unit has a narrow accumulator, so this asks for its slower f16 unit.
        acc = tl.dot(operand(a), operand(b), acc, max_num_imprecise_acc=0)

    a_scale = tl.load(a_scale_ptr + rows * a_scale_stride, is_row, 0.0)
    b_scale = tl.load(b_scale_ptr + columns * b_scale_stride, is_column, 0.0)
    # The scales meet first, so that a huge one beside a tiny one cannot overflow the sum.
    y = acc * (a_scale * b_scale)
    tl.store(y_ptr + rows * N + columns, y.to(tl.float16), is_row & is_column)


def scaled_matmul(
    a: torch.Tensor, b: torch.Tensor, a_scale: torch.Tensor, b_scale: torch.Tensor
) -> torch.Tensor:
    """Multiplies a [M, K] by the transpose of b [N, K]. Each has one scale, or one for each row."""
    M, K = a.shape
    N, _ = b.shape
    y = a.new_empty((M, N), dtype=torch.float16)
    if y.numel() == 0:
        return y
    # A tensorwise scale is a rowwise one with a stride of zero.
    a_scale, b_scale = a_scale.expand(M), b_scale.expand(N)
    block = 128
    matmul[(triton.cdiv(M, block) * triton.cdiv(N, block),)](
        *(a, a.stride(), b, b.stride()),
        *(a_scale, a_scale.stride(0), b_scale, b_scale.stride(0)),
        *(y, M, N, K),
        BLOCK_M=block,
        BLOCK_N=block,
        BLOCK_K=block,
        GROUP_M=8,
        num_warps=8,
    )
    return y


def fp8_gemm(inputs: dict[str, Any], params: dict[str, Any]) -> torch.Tensor:
    # The interpreter truncates to bf16, but rounds to f16 as a GPU does.
    if params["out_dtype"] != "f16":
        raise lastbit.Unsupported("the output is f16")
    if inputs["a"].dtype != inputs["b"].dtype:
        raise lastbit.Unsupported("a and b must have one format")
    tensors = (lastbit.to_torch(inputs[name], DEVICE) for name in ("a", "b", "a_scale", "b_scale"))
    with warnings.catch_warnings():
        # The interpreter computes with NumPy, which warns of each NaN and infinity.
        warnings.simplefilter("ignore", RuntimeWarning)
        return scaled_matmul(*tensors)


# The interpreter's upper limits keep a run short.
SIZES = (
    {"M": "..1152", "N": "16n,..512", "K": "16n,..8448"}
    if INTERPRETED
    else {"N": "16n", "K": "16n"}
)
KERNEL = lastbit.Kernel(
    "fp8_gemm",
    fp8_gemm,
    "triton-fp8",
    ["e4m3", "e5m2"],
    strided=True,
    sizes=SIZES,
    without=["bias"],
)


def main() -> None:
    report = lastbit.qualify(
        lastbit.Backend("triton", [KERNEL], execution="emulated" if INTERPRETED else "hardware")
    )
    print(report)
    sys.exit(0 if report else 1)


if __name__ == "__main__":
    main()
