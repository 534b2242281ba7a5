"""torch.quantile, and the back end of all PyTorch's kernels."""

from typing import Any

import torch

from lastbit._kernel import Backend, Inputs, Kernel, Params, Unsupported
from lastbit.adapters import _torch_attention, _torch_embeddings, _torch_fused, _torch_gemm
from lastbit.adapters._torch_device import described, on_device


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


def backend() -> Backend:
    return described(
        "torch",
        [
            Kernel("quantile", quantile, "quantile", ("f64", "f32"), "torch", strided=True),
            *_torch_attention.kernels(),
            *_torch_gemm.kernels(),
            *_torch_fused.kernels(),
            *_torch_embeddings.kernels(),
        ],
    )
