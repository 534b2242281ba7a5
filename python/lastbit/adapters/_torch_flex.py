"""PyTorch's FlexAttention, compiled and unfused.

It is a back end of its own because it compiles for every case, which `torch` does not.
"""

import sys
from functools import cache, partial
from typing import Any

import numpy as np
import torch
from torch.nn.attention.flex_attention import AuxRequest, create_block_mask, flex_attention

from lastbit._arrays import Array
from lastbit._kernel import Backend, Inputs, Kernel, Params
from lastbit.adapters._masks import in_either_order, visibility
from lastbit.adapters._torch_attention import fused_contract
from lastbit.adapters._torch_device import DEVICE, described, on_device

# Left alone, Dynamo gives up after eight variants, and makes a soft cap that changes into a symbol,
# which FlexAttention refuses.
_EVERY_VARIANT = {
    "automatic_dynamic_shapes": False,
    "recompile_limit": sys.maxsize,
    "accumulated_recompile_limit": sys.maxsize,
}


def _captured(array: Array, *shape: int) -> Any:
    return on_device(np.broadcast_to(array, shape).copy())


def _for_each_score(array: Array, inputs: Inputs) -> Any:
    """A sink is the score of one more key, after the case's own."""
    tensor = _captured(array, *inputs["q"].shape[:3], inputs["k"].shape[2])
    return torch.nn.functional.pad(tensor, (0, int("sinks" in inputs)), value=1)


def _block_mask(inputs: Inputs, params: Params) -> Any:
    mask = visibility(inputs, params)
    if mask is None:
        return None
    visible = _for_each_score(mask, inputs)
    return create_block_mask(lambda b, h, i, j: visible[b, h, i, j], *visible.shape, DEVICE)


def _score_mod(inputs: Inputs, params: Params) -> Any:
    batches, heads, queries, _ = inputs["q"].shape
    keys, softcap = inputs["k"].shape[2], params.get("softcap")
    wide = np.promote_types(inputs["q"].dtype, np.float32)
    bias = slopes = sinks = None
    if "bias" in inputs:
        bias = _for_each_score(inputs["bias"].astype(wide), inputs)
    if "alibi_slopes" in inputs:
        slopes = _captured(inputs["alibi_slopes"].astype(wide), batches, heads)
    if "sinks" in inputs:
        sinks = _captured(inputs["sinks"].astype(wide), heads)
    shift = _captured(inputs.get("kv_end", np.array(keys)).astype(np.int64) - queries, batches)

    def modified(score: Any, b: Any, h: Any, i: Any, j: Any) -> Any:
        if softcap:
            score = softcap * torch.tanh(score / softcap)
        if bias is not None:
            score = score + bias[b, h, i, j]
        if slopes is not None:
            score = score - slopes[b, h] * (i + shift[b] - j).abs()
        return score if sinks is None else torch.where(j == keys, sinks[h], score)

    return modified


@cache
def _compiled() -> Any:
    return torch.compile(flex_attention, dynamic=False, fullgraph=True)


def attention(is_compiled: bool, inputs: Inputs, params: Params) -> Any:
    q, k, v = (on_device(inputs[name]).contiguous() for name in "qkv")
    if "sinks" in inputs:
        k, v = (torch.nn.functional.pad(tensor, (0, 0, 0, 1)) for tensor in (k, v))
    attend = partial(
        _compiled() if is_compiled else flex_attention,
        score_mod=_score_mod(inputs, params),
        block_mask=_block_mask(inputs, params),
        scale=params["scale"],
        enable_gqa=True,
    )
    with torch.no_grad(), torch._dynamo.config.patch(_EVERY_VARIANT):
        # The kernel that is compiled for a CPU gives no lse.
        if is_compiled and DEVICE == "cpu":
            return {"y": attend(q, k, v)}
        y, more = attend(q, k, v, return_aux=AuxRequest(lse=True))
    return {"y": y, "lse": more.lse}


def backend() -> Backend:
    kernel = partial(
        Kernel,
        "attention",
        sizes=dict.fromkeys(("B", "Hq", "Sq", "Sk"), "1.."),
        features=["value_size", "softcap", "alibi_slopes", "sinks"],
    )
    compiled, unfused = (partial(in_either_order, partial(attention, way)) for way in (True, False))
    kernels = [
        kernel(compiled, "compiled", ("f32", "f16", "bf16"), fused_contract("flex")),
        kernel(unfused, "unfused", contract="torch"),
    ]
    return described("torch-flex", kernels)
