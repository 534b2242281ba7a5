"""PyTorch's softmax, norms, activations, RoPE and cumsum.

What an operator has no argument for, such as a residual, is done around it as models do it.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from torch.nn import functional

from lastbit._kernel import Inputs, Kernel, Params, Unsupported
from lastbit.adapters._torch_device import dtype_named, on_device


def _out_dtype(params: Params) -> Any:
    return params["out_dtype"] and dtype_named(params["out_dtype"])


def softmax(inputs: Inputs, params: Params) -> Any:
    return torch.softmax(on_device(inputs["x"]), -1, dtype=_out_dtype(params))


def log_softmax(inputs: Inputs, params: Params) -> Any:
    return torch.log_softmax(on_device(inputs["x"]), -1, dtype=_out_dtype(params))


def cross_entropy(inputs: Inputs, params: Params) -> Any:
    x, target = on_device(inputs["x"]), on_device(inputs["target"]).long()
    return functional.cross_entropy(
        x.to(_out_dtype(params) or x.dtype),
        target,
        ignore_index=params["ignore_index"],
        reduction="none",
    )


def cumsum(inputs: Inputs, params: Params) -> Any:
    return torch.cumsum(on_device(inputs["x"]), params["axis"], dtype=_out_dtype(params))


def _normalised(function: Callable[..., Any], x: Any, *affine: Any, eps: float) -> Any:
    """The fused kernels take weights in x's format, so with any other they run in f32."""
    dtype = x.dtype
    if any(each is not None and each.dtype != dtype for each in affine):
        x, *rest = (each if each is None else each.float() for each in (x, *affine))
        affine = tuple(rest)
    return function(x, x.shape[-1:], *affine, eps=eps).to(dtype)


def rms_norm(inputs: Inputs, params: Params) -> Any:
    h, weight = on_device(inputs["x"]), on_device(inputs.get("weight"))
    outputs = {}
    if "residual" in inputs:
        h = outputs["new_residual"] = h + on_device(inputs["residual"])
    if weight is not None and params["weight_offset"]:
        weight = weight.double() + params["weight_offset"]
    return outputs | {"y": _normalised(functional.rms_norm, h, weight, eps=params["eps"])}


def layer_norm(inputs: Inputs, params: Params) -> Any:
    tensors = (on_device(inputs.get(name)) for name in ("x", "weight", "bias"))
    return _normalised(functional.layer_norm, *tensors, eps=params["eps"])


def gelu(inputs: Inputs, params: Params) -> Any:
    return functional.gelu(on_device(inputs["x"]), **params)


def gated(activation: Callable[..., Any], inputs: Inputs, params: Params) -> Any:
    a, b = on_device(inputs["x"]).tensor_split(2, -1)
    return activation(a, **params) * b


def rope(inputs: Inputs, params: Params) -> Any:
    """ONNX's RotaryEmbedding. Without tables, each token's angles are worked out here in f32."""
    x, positions = on_device(inputs["x"]), on_device(inputs["positions"].astype(np.int64))
    rotated = x.shape[2] if params["rotary_dim"] is None else params["rotary_dim"]
    if rotated == 0:
        raise Unsupported("ONNX takes a rotary_dim of 0 for the whole head")
    if "cos" in inputs:
        tables = [on_device(inputs[name]) for name in ("cos", "sin")]
    else:
        exponents = torch.arange(0, rotated, 2, device=x.device) / rotated
        angles = positions[:, None] * (1 / params["theta"] ** exponents)
        tables, positions = [angles.cos(), angles.sin()], torch.arange(len(x), device=x.device)
    y = torch.onnx.ops.rotary_embedding(
        x.transpose(0, 1)[None],
        *(table.to(x.dtype) for table in tables),
        positions[None],
        interleaved=params["style"] == "interleaved",
        rotary_embedding_dim=rotated,
    )
    return y[0].transpose(0, 1)


def kernels() -> list[Kernel]:
    kernel = partial(Kernel, contract="torch", strided=True)
    own = (softmax, log_softmax, cross_entropy, rms_norm, layer_norm, gelu, cumsum)
    found = [
        *(kernel(function.__name__, function, function.__name__) for function in own),
        kernel("silu_and_mul", partial(gated, functional.silu), "silu"),
        kernel("gelu_and_mul", partial(gated, functional.gelu), "gelu"),
    ]
    # It came with PyTorch 2.8.
    if hasattr(getattr(torch.onnx, "ops", None), "rotary_embedding"):
        found.append(kernel("rope", rope, "rotary_embedding"))
    return found
