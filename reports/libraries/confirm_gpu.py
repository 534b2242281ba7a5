"""Prints the GPU table of docs/findings.md, and confirms each row as confirm.py does."""

import sys
from fractions import Fraction
from typing import Any

import numpy as np
import torch
from faults import Fault, print_confirmed
from torch.nn.attention import SDPBackend, sdpa_kernel

DEPTH, NAN = 8, float("nan")


def median_beside_a_negative_nan(length: int) -> Fault:
    x = np.arange(length, dtype=float)
    x[0] = -NAN
    got = torch.nanquantile(torch.from_numpy(x).cuda(), 0.5).item()
    return Fault(
        "A NaN with its sign set sorts first",
        f"nanquantile([-nan, 1, 2, ..., {length - 1}], 0.5)",
        "quantile",
        {"x": x, "q": np.array([0.5])},
        got,
        float(Fraction(length, 2)),
        {"nan_policy": "omit"},
    )


def attention(
    cause: str, dtype: str, k: list[float], v: list[float], exact: float, **more: Any
) -> Fault:
    """Two queries of ones. Each key and value is repeated along the head, so all of y is alike."""
    rows = {"q": [1, 1], "k": k, "v": v}
    inputs = {
        name: np.array(row, dtype).repeat(DEPTH).reshape(1, 1, -1, DEPTH)
        for name, row in rows.items()
    }
    params = {"scale": more.get("scale", 1.0)}
    mask = None
    for name, held in (("mask", "bool"), ("bias", "float32")):
        if name in more:
            inputs[name] = np.array([[[more[name]] * 2]], held)
            mask = torch.from_numpy(inputs[name]).cuda()
    tensors = [torch.from_numpy(inputs[name]).cuda() for name in rows]
    fused = SDPBackend.CUDNN_ATTENTION if dtype == "float16" else SDPBackend.EFFICIENT_ATTENTION
    with sdpa_kernel(fused):
        y = torch.nn.functional.scaled_dot_product_attention(*tensors, mask, **params)
    options = "".join(f", {name}={value}" for name, value in more.items())
    call = f"{dtype} attention(q=1, k={k}, v={v}{options})"
    return Fault(cause, call, "attention", inputs, y[0, 0, 0, 0].item(), exact, params)


def faults() -> list[Fault]:
    half, subnormal = "float16", 2.0**-140
    return [
        median_beside_a_negative_nan(101),
        # The second key's weight is exp(-160), far below f16's last place.
        attention("cuDNN: a negative scale", half, [0, 20], [1, 2], 1, scale=-1),
        attention("cuDNN: a row with no visible key", half, [0, 0], [1, 2], 0, mask=[False, False]),
        attention("cuDNN: a hidden key leaks", half, [0, 9000], [1, 2], 1, mask=[True, False]),
        attention("cuDNN: an f32 bias is misread", half, [0, 0], [1, 2], 1.5, bias=[1, 1]),
        attention("An infinite value makes a NaN", "float32", [0, 0], [np.inf, 1], np.inf),
        attention(
            "A subnormal keeps only 10 bits",
            "float32",
            [0],
            [2.0**-127 + subnormal],
            2.0**-127 + subnormal,
        ),
    ]


if __name__ == "__main__":
    if not torch.cuda.is_available():
        sys.exit("PyTorch sees no GPU")
    print_confirmed(f"PyTorch {torch.__version__}, on {torch.cuda.get_device_name()}", faults())
