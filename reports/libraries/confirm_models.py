"""confirm.py's rows for served attention, its gradients and embedding bags."""

import math
from fractions import Fraction
from typing import Any

import jax
import ml_dtypes
import numpy as np
import torch
from faults import Fault, outcome_of, row
from jax.experimental.pallas.ops.gpu.paged_attention import paged_attention
from torch.nn.attention.flex_attention import flex_attention

from lastbit import to_torch


def one_head(dtype: Any, **rows: list[Any]) -> dict[str, Any]:
    return {name: np.array(x, dtype).reshape(1, 1, len(x), -1) for name, x in rows.items()}


def torch_bags() -> list[Fault]:
    bag = torch.nn.functional.embedding_bag
    large = {"table": torch.full((1, 1), 40000, dtype=torch.float16)}
    large |= {"indices": torch.tensor([0, 0]), "offsets": torch.tensor([0, 2])}
    one = torch.ones(1, 1, dtype=torch.bfloat16)
    hot = {"table": one.clone().requires_grad_(), "dy": one}
    hot |= {"indices": torch.zeros(1000, dtype=torch.int64), "offsets": torch.tensor([0, 1000])}
    bag(hot["indices"][None], hot["table"], mode="sum").backward(one)
    return [
        row(
            "A 16-bit mean rounds its sum first",
            "float16 embedding_bag(rows=[40000, 40000], mean)",
            "embedding_bag",
            large,
            {"y": bag(large["indices"][None], large["table"], mode="mean")},
            Fraction(40000 + 40000, 2),
            mode="mean",
            out_dtype="f16",
        ),
        row(
            "A table's gradient is added up in 16 bits",
            "bfloat16 embedding_bag(indices=[0]*1000, dy=1).dtable",
            "embedding_bag_backward",
            hot,
            {"dtable": hot["table"].grad},
            Fraction(1000),
            output="dtable",
        ),
    ]


def flex_skips_a_nan() -> Fault:
    inputs = one_head(np.float32, q=[1], k=[math.nan], v=[1])
    return row(
        "Compiled FlexAttention loses a NaN score",
        "float32 flex_attention(q=1, k=[nan], v=[1])",
        "attention",
        inputs,
        {"y": torch.compile(flex_attention)(*map(to_torch, inputs.values()))},
        math.nan,
    )


def torch_faults() -> list[Fault]:
    return [flex_skips_a_nan(), *torch_bags()]


def jax_rounds_a_product() -> Fault:
    """The weights are both 1/2, so dq is (k_0 - k_1)*(g_0 - g_1)/4."""
    rows = {"q": [[0, 0]], "k": [[1, 0], [-1, 0]], "v": [[256, 1], [256, 0]], "dy": [[1, 1]]}
    inputs = one_head(ml_dtypes.bfloat16, **rows)
    *leaves, dy = (array.swapaxes(1, 2) for array in inputs.values())
    _, pull_back = jax.vjp(lambda *x: jax.nn.dot_product_attention(*x, scale=1.0), *leaves)
    return row(
        "Attention's gradient rounds `dot(dy, v)` to bf16",
        "bfloat16 attention(q=0, k=[1, -1], v=[[256, 1], [256, 0]], dy=[1, 1]).dq",
        "attention_backward",
        inputs,
        {f"d{name}": x.swapaxes(1, 2) for name, x in zip("qkv", pull_back(dy), strict=True)},
        Fraction((1 + 1) * (257 - 256), 4),
        output="dq",
        scale=1,
    )


def pallas_joins_in_16_bits() -> Fault:
    inputs = one_head(np.float16, q=[1], k=[1, 1], v=[40000, 40000])
    q, k, v = inputs.values()
    with jax.enable_x64(False):
        y = paged_attention(
            q[0], k, v, np.zeros((1, 1), np.int32), None, k_splits=1, interpret=True
        )
    return row(
        "Pallas's paged attention joins its splits in 16 bits",
        "float16 paged_attention(q=1, k=1, v=[40000, 40000])",
        "attention",
        inputs | {"block_table": [[0]]},
        {"y": y[None]},
        Fraction(40000 + 40000, 2),
    )


def jax_faults() -> list[Fault]:
    return [pallas_joins_in_16_bits(), jax_rounds_a_product()]


def print_jax_s_errors() -> None:
    for dtype, tokens, depth in (("bfloat16", 128, 1), ("bfloat16", 1, 8), ("float16", 16, 8)):
        program = (
            f"import jax; x = jax.numpy.ones((1, {tokens}, 1, {depth}), '{dtype}');"
            "back = lambda q, k, v, dy: jax.vjp(jax.nn.dot_product_attention, q, k, v)[1](dy);"
            "print(jax.jit(back)(x, x, x, x)[2].max())"
        )
        print(f"JAX's dv of {dtype} ones at S = {tokens}, D = {depth} gives {outcome_of(program)}")
