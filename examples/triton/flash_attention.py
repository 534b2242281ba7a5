"""Qualifies a flash-attention forward kernel written in Triton. Needs PyTorch and Triton.

Without a GPU it runs on Triton's interpreter, which tests its logic and not a GPU's arithmetic.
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
LOG2_E = tl.constexpr(1.4426950408889634)


# The interpreter of Triton 3.9 gets bf16 wrong: tl.dot multiplies its bit patterns, and its casts
# truncate and garble subnormals. So there, and only there, these two convert by hand.
@triton.jit
def operand(x: tl.tensor) -> tl.tensor:
    """The same values, in a format that tl.dot multiplies rightly."""
    if INTERPRETED and x.dtype == tl.bfloat16:
        x = (x.to(tl.uint16, bitcast=True).to(tl.uint32) << 16).to(tl.float32, bitcast=True)
    return x


@triton.jit
def rounded(x: tl.tensor, dtype: tl.constexpr) -> tl.tensor:
    """Rounds f32 to nearest, with ties to even."""
    if INTERPRETED and dtype == tl.bfloat16:
        bits = x.to(tl.uint32, bitcast=True).to(tl.int64)
        bits = tl.where(x == x, (bits + 0x7FFF + (bits >> 16 & 1)) >> 16, 0x7FC0)
        x = bits.to(tl.uint16).to(tl.bfloat16, bitcast=True)
    return x.to(dtype)


@triton.jit
def forward(
    q_ptr: tl.tensor,
    q_strides: tl.tuple,
    k_ptr: tl.tensor,
    k_strides: tl.tuple,
    v_ptr: tl.tensor,
    v_strides: tl.tuple,
    y_ptr: tl.tensor,
    lse_ptr: tl.tensor,
    scale: tl.tensor,
    Hq: tl.tensor,
    Hkv: tl.tensor,
    Sq: tl.tensor,
    Sk: tl.tensor,
    diagonal: tl.tensor,
    D: tl.constexpr,
    BLOCK_Q: tl.constexpr,
    BLOCK_K: tl.constexpr,
) -> None:
    """One tile of queries of one head. Query i sees the keys up to i + diagonal."""
    # A long cache has offsets past 2^31.
    first = tl.program_id(0).to(tl.int64) * BLOCK_Q
    h = tl.program_id(1).to(tl.int64)
    b = tl.program_id(2).to(tl.int64)
    key_head = h // (Hq // Hkv)
    rows = first + tl.arange(0, BLOCK_Q)
    tile = tl.arange(0, BLOCK_K).to(tl.int64)
    columns = tl.arange(0, D).to(tl.int64)[None, :]
    dtype: tl.constexpr = q_ptr.dtype.element_ty

    q_ptr += b * q_strides[0] + h * q_strides[1]
    k_ptr += b * k_strides[0] + key_head * k_strides[1]
    v_ptr += b * v_strides[0] + key_head * v_strides[1]
    q_tile = q_ptr + rows[:, None] * q_strides[2] + columns * q_strides[3]
    k_tile = k_ptr + tile[:, None] * k_strides[2] + columns * k_strides[3]
    v_tile = v_ptr + tile[:, None] * v_strides[2] + columns * v_strides[3]
    is_query = rows < Sq
    q = operand(tl.load(q_tile, is_query[:, None], 0.0))
    ends = tl.minimum(rows + diagonal + 1, Sk)[:, None]

    top = tl.full([BLOCK_Q], float("-inf"), tl.float32)
    total = tl.full([BLOCK_Q], 0.0, tl.float32)
    acc = tl.full([BLOCK_Q, D], 0.0, tl.float32)
    for start in range(0, tl.minimum(first + BLOCK_Q + diagonal, Sk), BLOCK_K):
        keys = start + tile
        is_key = (keys < Sk)[:, None]
        k = operand(tl.load(k_tile, is_key, 0.0))
        v = operand(tl.load(v_tile, is_key, 0.0))
        # The scale comes before the mask and the maximum, because it may be negative or zero.
        scores = tl.dot(q, tl.trans(k)) * scale
        scores = tl.where(keys[None, :] < ends, scores, float("-inf"))
        new_top = tl.maximum(top, tl.max(scores, 1))
        # A row that has seen no key yet would otherwise take -inf from -inf.
        shift = tl.where(new_top == float("-inf"), 0.0, new_top)
        # Subtracting first leaves the top weight exactly 1, however large the scores are.
        weights = tl.exp2((scores - shift[:, None]) * LOG2_E)
        decay = tl.exp2((top - shift) * LOG2_E)
        total = total * decay + tl.sum(weights, 1)
        acc = tl.dot(operand(rounded(weights, dtype)), v, acc * decay[:, None])
        top = new_top
        k_tile += BLOCK_K * tl.cast(k_strides[2], tl.int64)
        v_tile += BLOCK_K * tl.cast(v_strides[2], tl.int64)

    y = tl.where(total[:, None] == 0, 0.0, acc / total[:, None])
    places = (b * Hq + h) * Sq + rows
    tl.store(y_ptr + places[:, None] * D + columns, rounded(y, dtype), is_query[:, None])
    tl.store(lse_ptr + places, top + tl.log(total), is_query)


def flash_attention(
    q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, scale: float | None, causal: str
) -> tuple[torch.Tensor, torch.Tensor]:
    """Gives y and lse for q of shape [B, Hq, Sq, D], and k and v of shape [B, Hkv, Sk, D]."""
    B, Hq, Sq, D = q.shape
    _, Hkv, Sk, _ = k.shape
    y = q.new_empty(q.shape)
    lse = q.new_empty((B, Hq, Sq), dtype=torch.float32)
    if q.numel() == 0:
        return y, lse
    scale = D**-0.5 if scale is None else float(scale)
    diagonal = {"none": Sk, "top_left": 0, "bottom_right": Sk - Sq}[causal]
    block_q = 128
    # The interpreter pays for each operation, and a GPU for shared memory.
    block_k = 256 if INTERPRETED else 64
    forward[triton.cdiv(Sq, block_q), Hq, B](
        *(q, q.stride(), k, k.stride(), v, v.stride(), y, lse),
        *(scale, Hq, Hkv, Sq, Sk, diagonal, D, block_q, block_k),
        num_warps=8,
        num_stages=2,
        # Fused with the subtraction, a huge score's scaling would leave a huge rounding error.
        enable_fp_fusion=False,
    )
    return y, lse


def attention(inputs: dict[str, Any], params: dict[str, Any]) -> tuple[torch.Tensor, torch.Tensor]:
    if params["window"] is not None:
        raise lastbit.Unsupported("no sliding window")
    if abs(params["scale"] or 0) > torch.finfo(torch.float32).max:
        raise lastbit.Unsupported("the scale must fit in f32")
    q, k, v = (lastbit.to_torch(inputs[name], DEVICE) for name in ("q", "k", "v"))
    with warnings.catch_warnings():
        # The interpreter computes with NumPy, which warns of each NaN and infinity.
        warnings.simplefilter("ignore", RuntimeWarning)
        return flash_attention(q, k, v, params["scale"], params["causal"])


# The interpreter's limits keep a run short. A GPU's are those of the launch grid.
LIMITS = (
    {"B": "..2", "Hq": "..8", "Sq": "..256", "Sk": "..1280"}
    if INTERPRETED
    else {"B": "..65535", "Hq": "..65535"}
)
KERNEL = lastbit.Kernel(
    "attention",
    attention,
    "triton-flash",
    ["f16", "bf16"],
    strided=True,
    sizes={"D": [64, 128], **LIMITS},
    without=["mask", "bias", "kv_start", "kv_end"],
)


def main() -> None:
    report = lastbit.qualify(
        lastbit.Backend("triton", [KERNEL], execution="emulated" if INTERPRETED else "hardware")
    )
    print(report)
    sys.exit(0 if report else 1)


if __name__ == "__main__":
    main()
