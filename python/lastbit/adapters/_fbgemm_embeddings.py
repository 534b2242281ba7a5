"""FBGEMM's table-batched embedding bags, with one table: for training, and for inference."""

import importlib
from functools import partial
from typing import Any

import numpy as np
import torch

from lastbit._arrays import DTYPES, to_torch
from lastbit._kernel import Inputs, Kernel, Params, Unsupported
from lastbit.adapters._bags import with_spare_row
from lastbit.adapters._torch_device import DEVICE, on_device, refusals_declined

_SPARSE_TYPES = {DTYPES["f32"]: "FP32", DTYPES["f16"]: "FP16", DTYPES["bf16"]: "BF16"}
_OPTIMIZERS = {"sgd": "EXACT_SGD", "rowwise_adagrad": "EXACT_ROWWISE_ADAGRAD"}


def _module(purpose: str) -> Any:
    return importlib.import_module(f"fbgemm_gpu.split_table_batched_embeddings_ops_{purpose}")


def require() -> None:
    """Raises the reason why these cannot run here."""
    _module("training")
    _module("inference")
    if not hasattr(torch.ops.fbgemm, "dense_embedding_codegen_lookup_function"):
        raise RuntimeError("this build of FBGEMM lacks them")


def _sparse_type(dtype: np.dtype[Any]) -> Any:
    return _module("training").SparseType[_SPARSE_TYPES[dtype]]


def _location() -> Any:
    return _module("training").EmbeddingLocation["HOST" if DEVICE == "cpu" else "DEVICE"]


def _pooling(params: Params, out_dtype: np.dtype[Any]) -> dict[str, Any]:
    mode = _module("training").PoolingMode[params["mode"].upper()]
    return {"pooling_mode": mode, "output_dtype": _sparse_type(out_dtype)}


def _bags(inputs: Inputs) -> list[Any]:
    """The indices, the offsets and the weights. It wants one type for the first two."""
    indices, offsets = inputs["indices"], inputs["offsets"].astype(inputs["indices"].dtype)
    return [on_device(array) for array in (indices, offsets, inputs.get("weights"))]


def _training_table(own: Inputs, **options: Any) -> Any:
    """Only the inference kernels take an index of -1, so `own` has a spare row for those."""
    training, table = _module("training"), own["table"]
    index_type = getattr(torch, own["indices"].dtype.name)
    module = training.SplitTableBatchedEmbeddingBagsCodegen(
        [(*table.shape, _location(), training.ComputeDevice[DEVICE.upper()])],
        weights_precision=_sparse_type(table.dtype),
        embedding_table_index_type=index_type,
        embedding_table_offset_type=index_type,
        **options,
    )
    module.split_embedding_weights()[0].copy_(on_device(table))
    return module


def forward(inputs: Inputs, params: Params) -> Any:
    own = with_spare_row(inputs)
    module = _training_table(own, **_pooling(params, DTYPES[params["out_dtype"]]))
    with refusals_declined():
        return module(*_bags(own))


def _fused_rows(inputs: Inputs, bits: int) -> tuple[Any, Any]:
    """A row's bytes, with its first code in the lowest bits; and those of its scale and bias."""
    table = inputs["table"]
    if table.dtype != np.uint8:
        return to_torch(table.view(np.uint8)), None
    pairs = np.stack([inputs["table_scale"], inputs["table_bias"]], 1)
    if pairs.dtype != np.float16:
        raise Unsupported("FBGEMM's scales and biases are f16")
    shifts = np.arange(0, 8, bits, dtype=np.uint8)
    codes = np.bitwise_or.reduce(table.reshape(len(table), -1, len(shifts)) << shifts, 2)
    return to_torch(codes), to_torch(pairs.view(np.uint8))


def inference(inputs: Inputs, params: Params) -> Any:
    table, bags = inputs["table"], _bags(inputs)
    quantised = _module("training").SparseType[f"INT{params['bits']}"]
    precision = quantised if table.dtype == np.uint8 else _sparse_type(table.dtype)
    module = _module("inference").IntNBitTableBatchedEmbeddingBagsCodegen(
        [("table", *table.shape, precision, _location())],
        weight_lists=[_fused_rows(inputs, params["bits"])],
        device=bags[0].device,
        indices_dtype=bags[0].dtype,
        **_pooling(params, DTYPES[params["out_dtype"]]),
    )
    return module(*bags)


def backward(inputs: Inputs, params: Params) -> Any:
    """Only the dense module gives the table's gradient."""
    own = with_spare_row(inputs)
    module = _module("training").DenseTableBatchedEmbeddingBagsCodegen(
        [own["table"].shape],
        weights_precision=_sparse_type(own["table"].dtype),
        use_cpu=DEVICE == "cpu",
        **_pooling(params, inputs["dy"].dtype),
    )
    module.split_embedding_weights()[0].copy_(on_device(own["table"]))
    indices, offsets, weights = _bags(own)
    leaves = [module.weights] + ([] if weights is None else [weights.requires_grad_()])
    with torch.enable_grad():
        y = module(indices, offsets, weights)
    dtable, *dweights = torch.autograd.grad(y, leaves, on_device(inputs["dy"]))
    is_pruned = on_device(inputs["indices"] < 0)
    dweights = [each.masked_fill(is_pruned, 0) for each in dweights]
    return dtable.view(own["table"].shape)[:-1], *dweights


def update(inputs: Inputs, params: Params) -> Any:
    own = with_spare_row(inputs)
    module = _training_table(
        own,
        optimizer=_module("training").OptimType[_OPTIMIZERS[params["optimizer"]]],
        learning_rate=params["learning_rate"],
        eps=params["eps"],
        **_pooling(params, inputs["dy"].dtype),
    )
    state = module.split_optimizer_states()[0] if "momentum" in own else []
    for momentum in state:
        momentum.copy_(on_device(own["momentum"]))
    with torch.enable_grad(), refusals_declined():
        module(*_bags(own)).backward(on_device(inputs["dy"]))
    return tuple(each[:-1] for each in (*module.split_embedding_weights(), *state))


def kernels() -> list[Kernel]:
    sizes = {"R": "1..", "D": "4n,4..", "B": "1.."}
    kernel = partial(Kernel, formats=("f32", "f16"), contract="fbgemm", sizes=sizes)
    return [
        kernel("embedding_bag", forward, "split"),
        kernel("embedding_bag", inference, "int_nbit", formats=("f32", "f16", "u8")),
        kernel("embedding_bag_backward", backward, "dense"),
        kernel("embedding_bag_update", update, "split"),
    ]
