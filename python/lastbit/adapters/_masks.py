"""Attention's order, ranges, causal masks and windows, for libraries with no argument for them."""

from typing import Any

import numpy as np

from lastbit._arrays import Array
from lastbit._kernel import Function, Inputs, Params

_ORDERED = ("q", "k", "v", "y", "dy", "dq", "dk", "dv")


def in_either_order(function: Function, inputs: Inputs, params: Params) -> Any:
    """For a function that takes bhsd, and gives a dict. Nothing is copied."""

    def swapped(tensors: Inputs) -> Inputs:
        names = _ORDERED if params.get("order") == "bshd" else ()
        return tensors | {name: tensors[name].swapaxes(1, 2) for name in names if name in tensors}

    return swapped(function(swapped(inputs), params))


def key_ranges(inputs: Inputs, params: Params) -> tuple[Array, Array]:
    """For each batch and query, the first key that it may see and the one after its last."""
    batches, _, queries, _ = inputs["q"].shape
    pages = inputs["block_table"].shape[1] if "block_table" in inputs else 1
    keys = pages * inputs["k"].shape[2]
    start = inputs.get("kv_start", np.zeros(batches)).astype(np.int64)[:, None]
    end = inputs.get("kv_end", np.full(batches, keys)).astype(np.int64)[:, None]
    centre = np.arange(queries) + (end - queries if params["causal"] == "bottom_right" else 0)
    left, right = params["window"] or (-1, -1)
    if params["causal"] != "none":
        right = 0
    if left >= 0:
        start = np.maximum(start, centre - left)
    if right >= 0:
        end = np.minimum(end, centre + right + 1)
    shape = (batches, queries)
    return np.broadcast_to(start, shape).clip(0, keys), np.broadcast_to(end, shape).clip(0, keys)


def visibility(inputs: Inputs, params: Params) -> Array | None:
    """A mask of rank 4 that is true for the visible keys, or None if nothing hides any."""
    mask: Array | None = inputs.get("mask")
    if params["causal"] != "none" or params["window"] or inputs.keys() & {"kv_start", "kv_end"}:
        start, end = (edge[:, None, :, None] for edge in key_ranges(inputs, params))
        key = np.arange(inputs["k"].shape[2])
        in_range = (start <= key) & (key < end)
        mask = in_range if mask is None else mask & in_range
    return None if mask is None else of_rank_4(mask)


def of_rank_4(array: Array) -> Array:
    return array.reshape((1,) * (4 - array.ndim) + array.shape)
