"""PyTorch's scaled_dot_product_attention, and its gradients."""

from functools import partial
from typing import Any

import numpy as np
import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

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


def fused_contract(kernel: str) -> str:
    flushes = '[arithmetic]\nsubnormals = "flush"\n'
    return profile_on(processor()[1], "torch", kernel, flushes) if DEVICE == "cuda" else "torch"


def kernels() -> list[Kernel]:
    def kernel(op: str, function: Function, name: str, contract: str, **more: Any) -> Kernel:
        return Kernel(op, partial(in_either_order, function), name, contract=contract, **more)

    fused = fused_contract("sdpa")
    forward = partial(kernel, "attention", features=["value_size"])
    backward = partial(kernel, "attention_backward", without=[*_NOT_IN_SDPA, "y", "lse"])
    found = [
        forward(attention, "sdpa", fused, description="PyTorch's own choice"),
        forward(partial(by_math, attention), "sdpa_math", "torch", strided=True),
        backward(gradients, "sdpa", fused, description="PyTorch's own choice"),
        backward(partial(by_math, gradients), "sdpa_math", "torch", strided=True),
    ]
    if DEVICE == "cpu":
        sizes = dict.fromkeys(("B", "Hq", "Sq", "Sk"), "1..")
        found += [backward(stored_gradients, "flash_cpu", fused, sizes=sizes, without=_NOT_IN_SDPA)]
    return found
