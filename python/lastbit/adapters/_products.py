"""Reads a case of gemm or gemm_grouped, for libraries that have an operator for each recipe."""

import numpy as np

from lastbit._arrays import DTYPES, Array
from lastbit._kernel import Inputs, Params, Unsupported

WIDE = ("f32", "f16", "bf16")
FP8 = ("e4m3", "e5m2", "e4m3fnuz", "e5m2fnuz")


def take_only(inputs: Inputs, *optional: str) -> None:
    """Declines a case with any other optional input."""
    if others := sorted(inputs.keys() - {"a", "b", "offsets", *optional}):
        raise Unsupported(f"this operator takes no {others[0]}")


def out_dtype_of(inputs: Inputs, params: Params) -> str:
    own = (name for name in WIDE if DTYPES[name] == inputs["a"].dtype)
    return str(params["out_dtype"] or next(own, "bf16"))


def row_scales(inputs: Inputs, params: Params, operand: str) -> Array:
    """One scale for each row of "a" or "b", which are ones if it has none."""
    rows = inputs[operand].shape[:-1]
    scale = inputs.get(f"{operand}_scale", np.ones((1, 1), np.float32))
    if params[f"{operand}_block"] or scale.shape[-2:] not in ((1, 1), (rows[-1], 1)):
        raise Unsupported("this operator takes a scale for each tensor or row")
    return np.broadcast_to(scale[..., 0], rows).copy()


def has_blocks(inputs: Inputs, params: Params, operand: str, rows: int, columns: int) -> bool:
    """Whether its scales are those of blocks of that size, which must be a power of two."""
    height, width = inputs[operand].shape[-2:]
    scale = inputs.get(f"{operand}_scale")
    wanted = (-(-height // rows), -(-width // columns))
    return scale is not None and not params[f"{operand}_block"] and scale.shape[-2:] == wanted


def swizzled(scales: Array) -> Array:
    """Blackwell's layout: tiles of 128 rows by 4 scales, with rows 32 apart side by side."""
    height, width = scales.shape
    padded = np.pad(scales.view(np.uint8), [(0, -height % 128), (0, -width % 4)])
    tiles = padded.reshape(len(padded) // 128, 4, 32, padded.shape[1] // 4, 4)
    return tiles.transpose(0, 3, 2, 1, 4).ravel().view(scales.dtype)
