"""JAX's Pallas decode and paged attention: compiled on a GPU, and otherwise in interpret mode.

It is a back end of its own because its results may be emulated, and those of `jax` are not.
"""

import importlib
import math
from dataclasses import replace
from functools import partial
from typing import Any

import jax
import numpy as np

from lastbit._kernel import Backend, Inputs, Kernel, Params, Unsupported
from lastbit.adapters._jax_device import contract_for_products, described, with_x64
from lastbit.adapters._masks import in_either_order, key_ranges

_DECODE = "jax.experimental.pallas.ops.gpu.decode_attention"
_PAGED = "jax.experimental.pallas.ops.gpu.paged_attention"
_MOST_QUERIES = 32
_SPLITS = 2
_BLOCK = 16


def _is_interpreted() -> bool:
    return bool(jax.default_backend() != "gpu")


def decode(inputs: Inputs, params: Params) -> Any:
    """Each query is one sequence of the batch, with its own `start_idx` and `kv_seq_len`."""
    batches, heads, queries, depth = inputs["q"].shape
    if inputs.keys() & {"mask", "bias"}:
        raise Unsupported("the decode kernel takes no mask or bias")
    if not 0 < batches * queries <= _MOST_QUERIES:
        raise Unsupported(f"the decode kernel is run on 1 to {_MOST_QUERIES} queries")
    # The cache must be whole blocks in each split. The keys that fill it lie past every end.
    keys = inputs["k"].shape[2]
    spare = -keys % (_SPLITS * _BLOCK) if keys else _SPLITS * _BLOCK
    # Triton's tiles are powers of two. Columns of zeros change no score.
    width = depth if _is_interpreted() else max(_BLOCK, 1 << (depth - 1).bit_length())
    q, k, v = (
        np.pad(inputs[name], [(0, 0), (0, 0), (0, rows), (0, width - depth)]).swapaxes(1, 2)
        for name, rows in (("q", 0), ("k", spare), ("v", spare))
    )
    start, end = (edge.astype(np.int32).ravel() for edge in key_ranges(inputs, params))
    y = importlib.import_module(_DECODE).gqa(
        q.reshape(-1, heads, width),
        k.repeat(queries, axis=0),
        v.repeat(queries, axis=0),
        start_idx=start,
        kv_seq_len=end,
        sm_scale=1 / math.sqrt(depth) if params["scale"] is None else params["scale"],
        block_k=_BLOCK,
        k_splits=_SPLITS,
        interpret=_is_interpreted(),
    )
    return np.asarray(y)[..., :depth].reshape(batches, queries, heads, depth).swapaxes(1, 2)


def paged(inputs: Inputs, params: Params) -> Any:
    """One call for each sequence, since scales belong to pages. Its queries are the batch."""
    if "block_table" not in inputs:
        raise Unsupported("the paged kernel needs a block table")
    if params["window"] and params["window"][0] >= 0:
        raise Unsupported("the paged kernel reads from the first key on")
    batches, _, _, depth = inputs["q"].shape
    k, v = (inputs[name].swapaxes(0, 1) for name in "kv")
    key_heads, pages, _, _ = k.shape
    # It wants a page in every entry, and as many entries for each split.
    table = inputs["block_table"].clip(0, pages - 1).astype(np.int32)
    table = np.pad(table, [(0, 0), (0, -table.shape[1] % _SPLITS)])
    ends = key_ranges(inputs, params)[1].astype(np.int32)

    def scales(name: str, b: int, factor: float = 1) -> Any:
        of_heads = np.broadcast_to(inputs.get(name, 1), (batches, key_heads))[b] * float(factor)
        return np.broadcast_to(of_heads.astype(np.float32)[:, None, None], k.shape[:3])

    # It has no scale for the scores, so that joins the keys' own.
    scale = 1 / math.sqrt(depth) if params["scale"] is None else params["scale"]
    is_scaled = "v_scale" in inputs or v.dtype != inputs["q"].dtype
    y = [
        importlib.import_module(_PAGED).paged_attention(
            q.swapaxes(0, 1),
            k,
            v,
            table[[b] * q.shape[1]],
            ends[b],
            scales("k_scale", b, scale),
            scales("v_scale", b) if is_scaled else None,
            pages_per_compute_block=1,
            k_splits=_SPLITS,
            interpret=_is_interpreted(),
            attn_logits_soft_cap=params.get("softcap"),
        )
        for b, q in enumerate(inputs["q"])
    ]
    return {"y": np.stack(y).swapaxes(1, 2)}


def _exists(module: str) -> bool:
    try:
        importlib.import_module(module)
    except ModuleNotFoundError as error:
        if error.name != module:
            raise
        return False
    return True


def backend() -> Backend:
    contract = contract_for_products("jax", "pallas", "attention", 'empty_row = "zero"\n')
    kernel = partial(Kernel, "attention", formats=("f32", "f16", "bf16"), contract=contract)
    # Triton's tiles are powers of two, of at least 16.
    tile = "1.." if _is_interpreted() else f"2^n,{_BLOCK}.."
    # The interpreter copies the outputs once for each head.
    few, heads = f"1..{_MOST_QUERIES}", "1..128" if _is_interpreted() else "1.."
    offered = {
        _DECODE: kernel(partial(with_x64, False, decode), "decode", sizes={"Hq": heads}),
        _PAGED: kernel(
            partial(with_x64, False, partial(in_either_order, paged)),
            "paged",
            sizes={"B": few, "Hq": heads, "Sq": few, "Sk": "1..", "P": tile, "D": tile},
            without=["mask", "bias", "kv_start"],
            features=["block_table", "fp8_kv", "k_scale", "v_scale", "softcap"],
        ),
    }
    kernels = [each for module, each in offered.items() if _exists(module)]
    if not kernels:
        reason = f"JAX {jax.__version__} has no Pallas decode or paged attention; 0.11.2 has"
        return Backend("jax-pallas", unavailable=reason)
    backend = described("jax-pallas", kernels)
    if _is_interpreted():
        return replace(backend, execution="emulated", notes="interpret=True")
    return backend
