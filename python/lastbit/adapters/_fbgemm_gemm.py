"""FBGEMM's rowwise FP8 products."""

import importlib
from typing import Any

import numpy as np
import torch

from lastbit._arrays import DTYPES
from lastbit._kernel import Inputs, Kernel, Params, Unsupported
from lastbit.adapters._torch_device import DEVICE, on_device

# On ROCm it multiplies MI300's formats on MI300's matrix unit.
_FORMAT = "e4m3fnuz" if torch.version.hip else "e4m3"
_ROCM_CONTRACT = """format = 1
name = "fbgemm-rocm"
extends = "mi300"

[gemm]
rounds_before_bias = true
padding = "ignored"
"""


def _operands(inputs: Inputs, params: Params) -> list[Any]:
    a, b = inputs["a"], inputs["b"]
    if params["out_dtype"] != "bf16":
        raise Unsupported("FBGEMM's operators write bf16")
    if b.dtype != DTYPES[_FORMAT]:
        raise Unsupported(f"FBGEMM's weights are {_FORMAT}")
    if a.shape[-1] % 16 or b.shape[-2] % 8:
        raise Unsupported("FBGEMM needs rows of 16 bytes: K a multiple of 16, and N of 8")
    if "bias" in inputs and inputs["bias"].dtype not in (DTYPES["bf16"], DTYPES["f32"]):
        raise Unsupported("FBGEMM's bias is bf16 or f32")
    # It reads one scale for each row.
    a_scale = np.broadcast_to(inputs["a_scale"], a.shape[:-1]).copy()
    b_scale = np.broadcast_to(inputs["b_scale"], b.shape[:-1]).copy()
    return [on_device(array) for array in (a, b, a_scale, b_scale)]


def _operators() -> Any:
    importlib.import_module("fbgemm_gpu.experimental.gen_ai")
    return torch.ops.fbgemm


def rowwise(inputs: Inputs, params: Params) -> Any:
    bias = on_device(inputs.get("bias"))
    return _operators().f8f8bf16_rowwise(*_operands(inputs, params), bias)


def batched(inputs: Inputs, params: Params) -> Any:
    operands = _operands(inputs, params)
    # This one takes only f32, which holds every bf16.
    bias = on_device(inputs["bias"]).float() if "bias" in inputs else None
    return _operators().f8f8bf16_rowwise_batched(*operands, bias)


def grouped(inputs: Inputs, params: Params) -> Any:
    if "bias" in inputs:
        raise Unsupported("FBGEMM's grouped operator takes no bias")
    rows = on_device(inputs["rows"].astype(np.int64))
    return _operators().f8f8bf16_rowwise_grouped_dynamic(
        *_operands(inputs, params), rows, params["zero_padding"]
    )


def kernels() -> list[Kernel]:
    contract = _ROCM_CONTRACT if torch.version.hip else "fbgemm"
    return [
        Kernel("fp8_gemm", rowwise, "rowwise", [_FORMAT], contract),
        Kernel("fp8_gemm_batched", batched, "rowwise_batched", [_FORMAT], contract),
        Kernel("fp8_gemm_grouped", grouped, "rowwise_grouped_dynamic", [_FORMAT], contract),
    ]


def require() -> None:
    """Raises the reason why these cannot run here."""
    if DEVICE != "cuda":
        raise RuntimeError("they need a GPU, and PyTorch sees none")
    if not torch.version.hip and torch.cuda.get_device_capability() < (9, 0):
        raise RuntimeError("they need sm_90 or later")
    _operators()
