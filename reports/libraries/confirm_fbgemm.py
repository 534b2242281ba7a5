"""Prints FBGEMM's table of docs/findings.md, and confirms each row as confirm.py does.

It needs fbgemm-gpu-cpu, and so an environment with the PyTorch release of that build.
"""

import math
from fractions import Fraction
from typing import Any

import fbgemm_gpu
import torch
from faults import Fault, print_confirmed, row
from fbgemm_gpu import split_table_batched_embeddings_ops_inference as inference
from fbgemm_gpu import split_table_batched_embeddings_ops_training as training
from fbgemm_gpu.split_embedding_configs import SparseType

HOST, MEAN = training.EmbeddingLocation.HOST, training.PoolingMode.MEAN
WIDTH = 4


def one_bag(value: float, dtype: Any, entries: int) -> dict[str, Any]:
    """A table of one row, and a bag that names it so many times."""
    return {
        "table": torch.full((1, WIDTH), value, dtype=dtype),
        "indices": torch.zeros(entries, dtype=torch.int64),
        "offsets": torch.tensor([0, entries]),
    }


def trained(inputs: dict[str, Any], **options: Any) -> tuple[Any, Any]:
    """y, and the table after a step of SGD if there is a dy."""
    module = training.SplitTableBatchedEmbeddingBagsCodegen(
        [(1, WIDTH, HOST, training.ComputeDevice.CPU)],
        weights_precision=SparseType.from_dtype(inputs["table"].dtype),
        **options,
    )
    table = module.split_embedding_weights()[0].copy_(inputs["table"])
    y = module(inputs["indices"], inputs["offsets"], inputs.get("weights"))
    if "dy" in inputs:
        y.backward(inputs["dy"])
    return y, table


def weighted_means() -> list[Fault]:
    inputs = one_bag(1, torch.float32, 2) | {"weights": torch.ones(2)}
    stepped = inputs | {"dy": torch.ones(1, WIDTH)}
    return [
        row(
            "A weighted mean is a sum, if `y` is f16",
            "float32 split(rows=[1, 1], weights=[1, 1], MEAN, output_dtype=FP16)",
            "embedding_bag",
            inputs,
            {"y": trained(inputs, pooling_mode=MEAN, output_dtype=SparseType.FP16)[0]},
            Fraction(1 + 1, 2),
            mode="mean",
            out_dtype="f16",
        ),
        row(
            "A weighted mean has the gradient of a sum",
            "float32 sgd(table=1, indices=[0, 0], weights=[1, 1], MEAN, dy=1, lr=1)",
            "embedding_bag_update",
            stepped,
            {"new_table": trained(stepped, pooling_mode=MEAN, learning_rate=1)[1]},
            1 - Fraction(1 + 1, 2),
            output="new_table",
            mode="mean",
            learning_rate=1,
        ),
    ]


def rounded_step() -> Fault:
    inputs = one_bag(2048, torch.float16, 1) | {"dy": torch.full((1, WIDTH), 2049.0)}
    return row(
        "SGD rounds its step to f16 first",
        "float16 sgd(table=2048, indices=[0], dy=2049, lr=1)",
        "embedding_bag_update",
        inputs,
        {"new_table": trained(inputs, learning_rate=1)[1]},
        Fraction(2048 - 2049),
        output="new_table",
        learning_rate=1,
    )


def lost_nan() -> Fault:
    inputs = one_bag(0, torch.float16, 1)
    inputs["table"].view(torch.int16).fill_(0x7FFF)
    module = inference.IntNBitTableBatchedEmbeddingBagsCodegen(
        [("table", 1, WIDTH, SparseType.FP16, HOST)],
        weight_lists=[(inputs["table"].view(torch.uint8), None)],
        device="cpu",
        output_dtype=SparseType.BF16,
    )
    return row(
        "Rounding to bf16 carries a NaN into the sign",
        "float16 int_nbit(rows=[the NaN 0x7fff], output_dtype=BF16)",
        "embedding_bag",
        inputs,
        {"y": module(inputs["indices"].int(), inputs["offsets"].int())},
        math.nan,
        out_dtype="bf16",
    )


if __name__ == "__main__":
    library = f"FBGEMM {fbgemm_gpu.__version__}, with PyTorch {torch.__version__}"
    print_confirmed(library, [*weighted_means(), rounded_step(), lost_nan()])
