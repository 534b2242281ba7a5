"""PyTorch's scaled_dot_product_attention, its gradients, and FlexAttention."""

from functools import cache, partial
from typing import Any

import numpy as np
import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.attention.flex_attention import flex_attention

from lastbit._arrays import Array
from lastbit._kernel import Function, Inputs, Kernel, Params, Unsupported
from lastbit.adapters._chips import profile_on
from lastbit.adapters._masks import in_either_order, of_rank_4, visibility
from lastbit.adapters._torch_device import DEVICE, on_device, processor

_GRADIENTS = ("dq", "dk", "dv")
_NOT_IN_SDPA = ("alibi_slopes", "sinks", "q_offsets", "kv_offsets")


def _attention_mask(inputs: Inputs, params: Params) -> Array | None:
    mask = visibility(inputs, params)
    if "bias" not in inputs:
        return mask
    bias, dtype = of_rank_4(inputs["bias"]), inputs["q"].dtype
    if bias.dtype != dtype:
        if bias.dtype == np.float64:
            raise Unsupported("PyTorch takes an f64 bias only with f64 queries")
        bias = bias.astype(np.float64 if dtype == np.float64 else np.float32)
    return bias if mask is None else np.where(mask, bias, np.array(-np.inf, bias.dtype))


def _options(inputs: Inputs, params: Params) -> dict[str, Any]:
    if params.get("softcap"):
        raise Unsupported("PyTorch's attention has no soft cap")
    is_masked = params["window"] or inputs.keys() & {"mask", "bias", "kv_start", "kv_end"}
    is_causal = params["causal"] == "top_left" and not is_masked
    mask = None if is_causal else on_device(_attention_mask(inputs, params))
    return {"attn_mask": mask, "is_causal": is_causal, "scale": params["scale"]}


def _attend(q: Any, k: Any, v: Any, options: dict[str, Any]) -> Any:
    attend = torch.nn.functional.scaled_dot_product_attention
    return attend(q, k, v, enable_gqa=q.shape[1] != k.shape[1], **options)


def attention(inputs: Inputs, params: Params) -> Any:
    q, k, v = (on_device(inputs[name]) for name in "qkv")
    return {"y": _attend(q, k, v, _options(inputs, params))}


def gradients(inputs: Inputs, params: Params) -> Any:
    q, k, v = (on_device(inputs[name]).requires_grad_() for name in "qkv")
    with torch.enable_grad():
        y = _attend(q, k, v, _options(inputs, params))
    found = torch.autograd.grad(y, (q, k, v), on_device(inputs["dy"]), materialize_grads=True)
    return dict(zip(_GRADIENTS, found, strict=True))


def stored_gradients(inputs: Inputs, params: Params) -> Any:
    """The fused CPU kernel alone, on the case's own y and lse."""
    if "lse" not in inputs:
        raise Unsupported("the operator needs the stored y and lse")
    if inputs["v"].shape != inputs["k"].shape:
        raise Unsupported("the fused kernel needs Dv equal to D")
    dy, q, k, v, y, lse = (on_device(inputs[name]) for name in ("dy", *"qkvy", "lse"))
    options = _options(inputs, params)
    if (mask := options["attn_mask"]) is not None and mask.dtype == torch.bool:
        options["attn_mask"] = torch.where(mask, 0, -torch.inf).to(q.dtype)
    # PyTorch's forward pass stores 0 for a row that sees no key.
    lse = lse.masked_fill(lse == -torch.inf, 0).to(torch.promote_types(q.dtype, torch.float32))
    backward = torch.ops.aten._scaled_dot_product_flash_attention_for_cpu_backward
    return dict(zip(_GRADIENTS, backward(dy, q, k, v, y, lse, 0.0, **options), strict=True))


def by_math(function: Function, inputs: Inputs, params: Params) -> Any:
    with sdpa_kernel(SDPBackend.MATH):
        return function(inputs, params)


@cache
def _compiled_flex() -> Any:
    return torch.compile(flex_attention, dynamic=False, fullgraph=True)


def _score_mod(inputs: Inputs, params: Params) -> Any:
    """A sink is the score of one more key, after the case's own."""
    batches, heads, queries, _ = inputs["q"].shape
    keys = inputs["k"].shape[2]
    wide = np.promote_types(inputs["q"].dtype, np.float32)

    def captured(array: Array | None, *shape: int) -> Any:
        return None if array is None else on_device(np.broadcast_to(array, shape).copy())

    def widened(name: str, *shape: int) -> Any:
        return captured(inputs[name].astype(wide), *shape) if name in inputs else None

    visible = captured(visibility(inputs, params), batches, heads, queries, keys)
    bias = widened("bias", batches, heads, queries, keys)
    slopes, sinks = widened("alibi_slopes", batches, heads), widened("sinks", heads)
    shift = captured(inputs.get("kv_end", np.array(keys)).astype(np.int64) - queries, batches)
    softcap = params.get("softcap")

    def modified(score: Any, b: Any, h: Any, i: Any, key: Any) -> Any:
        j = key if sinks is None else key.clamp(max=keys - 1)
        if softcap:
            score = softcap * torch.tanh(score / softcap)
        if bias is not None:
            score = score + bias[b, h, i, j]
        if slopes is not None:
            score = score - slopes[b, h] * (i + shift[b] - j).abs()
        if visible is not None:
            score = torch.where(visible[b, h, i, j], score, -torch.inf)
        return score if sinks is None else torch.where(key == keys, sinks[h], score)

    return modified


def flex(is_compiled: bool, inputs: Inputs, params: Params) -> Any:
    q, k, v = (on_device(inputs[name]).contiguous() for name in "qkv")
    if "sinks" in inputs:
        k, v = (torch.nn.functional.pad(tensor, (0, 0, 0, 1)) for tensor in (k, v))
    # Past its limit of variants for one function, the compiler would fall back or refuse.
    torch._dynamo.eval_frame.remove_from_cache(flex_attention)
    attend = _compiled_flex() if is_compiled else flex_attention
    score_mod = _score_mod(inputs, params)
    with torch.no_grad():
        return {"y": attend(q, k, v, score_mod, scale=params["scale"], enable_gqa=True)}


def kernels() -> list[Kernel]:
    flushes = '[arithmetic]\nsubnormals = "flush"\n'
    fused = profile_on(processor()[1], "torch", "sdpa", flushes) if DEVICE == "cuda" else "torch"

    def kernel(op: str, function: Function, name: str, contract: str, **more: Any) -> Kernel:
        return Kernel(op, partial(in_either_order, function), name, contract=contract, **more)

    forward = partial(kernel, "attention", features=["value_size"])
    backward = partial(kernel, "attention_backward", without=[*_NOT_IN_SDPA, "y", "lse"])
    not_empty = {axis: "1.." for axis in ("B", "Hq", "Sq", "Sk", "Dv")}
    flexible = partial(
        forward, sizes=not_empty, features=["value_size", "softcap", "alibi_slopes", "sinks"]
    )
    found = [
        forward(attention, "sdpa", fused, description="PyTorch's own choice"),
        forward(partial(by_math, attention), "sdpa_math", "torch", strided=True),
        flexible(partial(flex, True), "flex", fused, formats=("f32", "f16", "bf16")),
        flexible(partial(flex, False), "flex_unfused", "torch"),
        backward(gradients, "sdpa", fused, description="PyTorch's own choice"),
        backward(partial(by_math, gradients), "sdpa_math", "torch", strided=True),
    ]
    if DEVICE == "cpu":
        stored = backward(stored_gradients, "flash_cpu", fused, sizes=not_empty, without=_NOT_IN_SDPA)
        found.append(stored)
    return found
