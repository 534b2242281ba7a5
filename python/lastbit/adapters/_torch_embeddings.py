"""PyTorch's embedding_bag, and its gradients."""

from functools import partial
from typing import Any

import torch

from lastbit._arrays import DTYPES
from lastbit._kernel import Inputs, Kernel, Params, Unsupported
from lastbit.adapters._bags import with_spare_row
from lastbit.adapters._torch_device import on_device


def _pooled(inputs: Inputs, mode: str, needs_gradients: bool) -> tuple[Any, list[Any]]:
    """y, and the tensors that it has gradients for."""
    if "weights" in inputs and mode != "sum":
        raise Unsupported("PyTorch takes weights only for a sum")
    if "weights" in inputs and inputs["table"].dtype != DTYPES["f32"]:
        raise Unsupported("PyTorch's weights have the table's format")
    is_pruned = bool((inputs["indices"] < 0).any())
    own = with_spare_row(inputs) if is_pruned else inputs
    names = [name for name in ("table", "weights") if name in own]
    leaves = {name: on_device(own[name]).requires_grad_(needs_gradients) for name in names}
    with torch.enable_grad():
        y = torch.nn.functional.embedding_bag(
            on_device(own["indices"]),
            leaves["table"],
            on_device(own["offsets"]),
            mode=mode,
            per_sample_weights=leaves.get("weights"),
            include_last_offset=True,
            # Padding does not count in a mean, and a pruned entry does.
            padding_idx=len(inputs["table"]) if is_pruned and mode == "sum" else None,
        )
    return y, list(leaves.values())


def forward(inputs: Inputs, params: Params) -> Any:
    if DTYPES[params["out_dtype"]] != inputs["table"].dtype:
        raise Unsupported("PyTorch's y has the table's format")
    return _pooled(inputs, params["mode"], needs_gradients=False)[0]


def backward(inputs: Inputs, params: Params) -> Any:
    if inputs["dy"].dtype != inputs["table"].dtype:
        raise Unsupported("PyTorch's dy has the table's format")
    y, leaves = _pooled(inputs, params["mode"], needs_gradients=True)
    dtable, *dweights = torch.autograd.grad(y, leaves, on_device(inputs["dy"]))
    return dtable[: len(inputs["table"])], *dweights


def kernels() -> list[Kernel]:
    kernel = partial(
        Kernel, name="embedding_bag", formats=("f32", "f16", "bf16"), contract="torch", strided=True
    )
    return [kernel("embedding_bag", forward), kernel("embedding_bag_backward", backward)]
