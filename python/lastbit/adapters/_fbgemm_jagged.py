"""FBGEMM's jagged operators."""

import importlib
from functools import partial
from typing import Any

import numpy as np
import torch

from lastbit._kernel import Inputs, Kernel, Params
from lastbit.adapters._torch_device import on_device


def require() -> None:
    """Raises the reason why these cannot run here."""
    importlib.import_module("fbgemm_gpu.sll")
    if not hasattr(torch.ops.fbgemm, "jagged_to_padded_dense"):
        raise RuntimeError("this build of FBGEMM lacks them")


def _elementwise(operator: str, inputs: Inputs, params: Params) -> Any:
    x, offsets, dense = (on_device(inputs[name]) for name in ("x", "offsets", "dense"))
    return getattr(torch.ops.fbgemm, operator)(x, [offsets], dense)[0]


def dense_to_jagged(inputs: Inputs, params: Params) -> Any:
    dense, offsets = on_device(inputs["dense"]), on_device(inputs["offsets"])
    return torch.ops.fbgemm.dense_to_jagged(dense, [offsets])[0]


def jagged_to_padded_dense(inputs: Inputs, params: Params) -> Any:
    length = params["max_length"]
    if length is None:
        length = int(np.diff(inputs["offsets"]).max(initial=0))
    x, offsets = on_device(inputs["x"]), on_device(inputs["offsets"])
    return torch.ops.fbgemm.jagged_to_padded_dense(x, [offsets], [length], params["padding_value"])


def jagged_square_mul(inputs: Inputs, params: Params) -> Any:
    x, dense, lengths = (on_device(inputs[name]) for name in ("x", "dense", "lengths"))
    offsets = torch.nn.functional.pad(lengths.long().square().cumsum(0), (1, 0))
    multiply = torch.ops.fbgemm.sll_jagged_dense_elementwise_mul_jagged_out
    return multiply(x, dense, lengths, offsets, len(dense))


def kernels() -> list[Kernel]:
    add, mul = "jagged_dense_elementwise_add_jagged_output", "jagged_dense_elementwise_mul"
    kernel = partial(Kernel, contract="fbgemm")
    return [
        kernel("jagged_dense_add", partial(_elementwise, add), "elementwise_add"),
        kernel("jagged_dense_mul", partial(_elementwise, mul), "elementwise_mul"),
        kernel("dense_to_jagged", dense_to_jagged, "dense_to_jagged"),
        kernel("jagged_to_padded_dense", jagged_to_padded_dense, "to_padded_dense"),
        kernel("jagged_square_mul", jagged_square_mul, "sll_mul"),
    ]
