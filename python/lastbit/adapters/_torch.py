"""torch.quantile, torch._scaled_mm and scaled_dot_product_attention."""

import platform
import re
from functools import partial
from typing import Any

import numpy as np
import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

from lastbit._arrays import DTYPES, Array, to_torch
from lastbit._kernel import Backend, Inputs, Kernel, Params, Unsupported, host_processor
from lastbit.adapters._chips import profile_on
from lastbit.adapters._masks import of_rank_4, visibility

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def on_device(array: Array | None) -> Any:
    if array is None:
        return None
    tensor = to_torch(array, DEVICE)
    # NumPy gives an empty array strides of 0, which PyTorch's checks of a layout refuse.
    return tensor if array.size else tensor.new_empty(tensor.shape)


def _processor() -> tuple[str, str]:
    """Its name and its architecture."""
    if DEVICE != "cuda":
        return host_processor(), platform.machine()
    gpu = torch.cuda.get_device_properties(0)
    # AMD's name goes on with features, as in gfx90a:xnack-.
    amd = torch.version.hip and gpu.gcnArchName.partition(":")[0]
    return gpu.name, amd or f"sm_{gpu.major}{gpu.minor}"


def described(name: str, kernels: list[Kernel], toolkit: str = "") -> Backend:
    """A back end on the device that PyTorch has here."""
    return Backend(name, kernels, *_processor(), f"{toolkit}PyTorch {torch.__version__}")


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


def scaled_mm(inputs: Inputs, params: Params) -> Any:
    if DEVICE == "cuda" and not torch.version.hip and "fnuz" in inputs["a"].dtype.name:
        raise Unsupported("NVIDIA's GPUs have no fnuz formats")
    a, b = (on_device(inputs[name].copy()) for name in ("a", "b"))
    a_scale, b_scale = inputs["a_scale"], inputs["b_scale"]
    if a_scale.size != 1 or b_scale.size != 1:
        a_scale = np.broadcast_to(a_scale, len(a)).reshape(-1, 1).copy()
        b_scale = np.broadcast_to(b_scale, len(b)).reshape(1, -1).copy()
    out_dtype = getattr(torch, DTYPES[params["out_dtype"]].name)
    bias = on_device(inputs.get("bias"))
    scales = on_device(a_scale), on_device(b_scale)
    try:
        return torch._scaled_mm(a, b.t(), *scales, bias=bias, out_dtype=out_dtype)
    except (RuntimeError, ValueError) as error:
        # What it takes differs by device and release, so its own check of the arguments decides.
        reason = str(error).partition("\n")[0]
        refusals = ("support", "divisible by", "multiple of", "must be", "not implemented")
        if " error" in reason or not any(words in reason for words in refusals):
            raise
        # Without the sizes, the skips that share a reason are counted together.
        reason = re.sub(r"( but got \w+ shape:)? \(\d+x\d+\)", "", reason)
        raise Unsupported(f"PyTorch refuses: {reason}") from error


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


def _contracts() -> tuple[str, str]:
    """Those of `_scaled_mm` and of fused attention."""
    if DEVICE != "cuda":
        return "torch", "torch"
    architecture = _processor()[1]
    # Without use_fast_accum it promotes, and on Hopper `lastbit probe` finds how often.
    promotion = "promotion_interval = 128\n" if architecture == "sm_90" else ""
    return (
        profile_on(architecture, "torch", "mm", f'[gemm]\nscales = "sum"\n{promotion}'),
        profile_on(architecture, "torch", "sdpa", '[arithmetic]\nsubnormals = "flush"\n'),
    )


def backend() -> Backend:
    gemm, fused = _contracts()
    kernel = partial(Kernel, contract="torch")
    return described(
        "torch",
        [
            kernel("quantile", quantile, "quantile", ("f64", "f32"), strided=True),
            kernel("fp8_gemm", scaled_mm, "scaled_mm", contract=gemm),
            Kernel("attention", attention, "sdpa", (), fused, description="PyTorch's own choice"),
            kernel("attention", math_attention, "sdpa_math", strided=True),
        ],
    )
