"""torch.quantile and scaled_dot_product_attention, and the back end of all PyTorch's kernels."""

from functools import partial
from typing import Any

import numpy as np
import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

from lastbit._arrays import Array
from lastbit._kernel import Backend, Inputs, Kernel, Params, Unsupported
from lastbit.adapters import _torch_fused, _torch_gemm
from lastbit.adapters._chips import profile_on
from lastbit.adapters._masks import of_rank_4, visibility
from lastbit.adapters._torch_device import DEVICE, described, on_device, processor


def quantile(inputs: Inputs, params: Params) -> Any:
    if params["method"] not in ("linear", "lower", "higher", "midpoint", "nearest"):
        raise Unsupported("PyTorch lacks this method")
    if inputs["x"].size == 0:
        raise Unsupported("PyTorch defines no quantile of an empty tensor")
    if inputs["x"].shape[params["axis"]] > 2**24:
        raise Unsupported("PyTorch takes no slice longer than 2^24")
    x = on_device(inputs["x"])
    function = torch.nanquantile if params["nan_policy"] == "omit" else torch.quantile
    q = on_device(inputs["q"]).to(x.dtype)
    return function(x, q, dim=params["axis"], interpolation=params["method"])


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


def attention(inputs: Inputs, params: Params) -> Any:
    q, k, v = (on_device(inputs[name]) for name in ("q", "k", "v"))
    is_causal = params["causal"] == "top_left" and not params["window"] and len(inputs) == 3
    return torch.nn.functional.scaled_dot_product_attention(
        q,
        k,
        v,
        attn_mask=None if is_causal else on_device(_attention_mask(inputs, params)),
        is_causal=is_causal,
        scale=params["scale"],
        enable_gqa=q.shape[1] != k.shape[1],
    )


def math_attention(inputs: Inputs, params: Params) -> Any:
    with sdpa_kernel(SDPBackend.MATH):
        return attention(inputs, params)


def backend() -> Backend:
    flushes = '[arithmetic]\nsubnormals = "flush"\n'
    fused = profile_on(processor()[1], "torch", "sdpa", flushes) if DEVICE == "cuda" else "torch"
    kernel = partial(Kernel, contract="torch")
    return described(
        "torch",
        [
            kernel("quantile", quantile, "quantile", ("f64", "f32"), strided=True),
            Kernel("attention", attention, "sdpa", (), fused, description="PyTorch's own choice"),
            kernel("attention", math_attention, "sdpa_math", strided=True),
            *_torch_gemm.kernels(),
            *_torch_fused.kernels(),
        ],
    )
