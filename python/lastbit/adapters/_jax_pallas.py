"""JAX's Pallas decode attention: compiled on a GPU, and otherwise in interpret mode.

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
from lastbit.adapters._masks import key_ranges

_MODULE = "jax.experimental.pallas.ops.gpu.decode_attention"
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
    y = importlib.import_module(_MODULE).gqa(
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


def backend() -> Backend:
    try:
        importlib.import_module(_MODULE)
    except ModuleNotFoundError as error:
        if error.name != _MODULE:
            raise
        reason = f"JAX {jax.__version__} has no Pallas decode attention; 0.11.2 has"
        return Backend("jax-pallas", unavailable=reason)
    function = partial(with_x64, False, decode)
    contract = contract_for_products("jax", "pallas", "attention", 'empty_row = "zero"\n')
    kernel = Kernel("attention", function, "decode", ("f32", "f16", "bf16"), contract)
    backend = described("jax-pallas", [kernel])
    if _is_interpreted():
        return replace(backend, execution="emulated", notes="interpret=True")
    return backend
