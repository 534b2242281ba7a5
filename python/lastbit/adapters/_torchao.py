"""torchao's MX and NVFP4 quantisers."""

from typing import Any

import torch
import torchao
from torchao.prototype.mx_formats.config import ScaleCalculationMode
from torchao.prototype.mx_formats.mx_tensor import to_mx
from torchao.prototype.mx_formats.nvfp4_tensor import nvfp4_quantize

from lastbit._kernel import Backend, Inputs, Kernel, Params, Unsupported
from lastbit.adapters._torch_device import described, dtype_named, on_device

_FORMATS = ("f32", "bf16")
_NVFP4_CONTRACT = """format = 1
name = "torchao-nvfp4"

[quantize]
# It raises each scale to e4m3's smallest normal.
scale_floor = 0.015625
"""


def _require(params: Params, **taken: list[Any]) -> None:
    for name, values in taken.items():
        if params[name] not in values:
            raise Unsupported(f"this quantiser takes no such {name}")


def _mx(inputs: Inputs, params: Params, rules: list[str | None], mode: Any) -> Any:
    codes = ["e4m3", "e5m2", "e2m1"]
    _require(params, out_dtype=codes, block=[[1, 32]], scale_dtype=["e8m0"], scale_rule=rules)
    is_packed = params["out_dtype"] == "e2m1"
    dtype = torch.float4_e2m1fn_x2 if is_packed else dtype_named(params["out_dtype"])
    scale, y = to_mx(on_device(inputs["x"]), dtype, 32, mode)
    return {"y": y.view(dtype), "scale": scale}


def mx_floor(inputs: Inputs, params: Params) -> Any:
    return _mx(inputs, params, [None, "floor"], ScaleCalculationMode.FLOOR)


def mx_rceil(inputs: Inputs, params: Params) -> Any:
    return _mx(inputs, params, ["ceil"], ScaleCalculationMode.RCEIL)


def nvfp4(inputs: Inputs, params: Params) -> Any:
    rules = [None, "nearest"]
    _require(params, out_dtype=["e2m1"], block=[[1, 16]], scale_dtype=["e4m3"], scale_rule=rules)
    x = on_device(inputs["x"])
    scale, y = nvfp4_quantize(x, 16, on_device(inputs.get("global_scale")))
    return {"y": y.view(torch.float4_e2m1fn_x2), "scale": scale.reshape(*x.shape[:-1], -1)}


def backend() -> Backend:
    def kernel(function: Any, block: int, without: list[str], contract: str = "") -> Kernel:
        sizes = {"B": "1..", "M": "1..", "K": f"{block}n,1.."}
        name = function.__name__
        return Kernel("quantize", function, name, _FORMATS, contract, sizes=sizes, without=without)

    kernels = [
        kernel(mx_floor, 32, ["scale_ub", "global_scale"]),
        kernel(mx_rceil, 32, ["scale_ub", "global_scale"]),
        kernel(nvfp4, 16, ["scale_ub"], _NVFP4_CONTRACT),
    ]
    return described("torchao", kernels, f"torchao {torchao.__version__}, ")
