"""The memory table's cases for served attention, its gradients, embedding bags and jagged tensors.

`lastbit cases --shape` would write every design at that size. These are written a little at a time,
since a child's peak counts what its parent held.
"""

import itertools
import json
import math
import random
import struct
from array import array
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

# A prime, so that the rows of a tensor differ.
PERIOD = 100_003
BYTES = {"BF16": 2, "F32": 4, "F8_E4M3": 1, "U8": 1, "I64": 8}


@dataclass(frozen=True)
class Tensor:
    dtype: str
    shape: tuple[int, ...]
    pattern: bytes  # repeated to fill it


@dataclass(frozen=True)
class Case:
    tensors: dict[str, Tensor]
    params: dict[str, Any] = field(default_factory=dict)


@cache
def _pattern(dtype: str, name: str) -> bytes:
    draw = random.Random(name)
    if dtype == "U8":
        return draw.randbytes(PERIOD)
    if dtype == "F8_E4M3":
        # Either sign, and below 2.
        return bytes(code & 0xBF for code in draw.randbytes(PERIOD))
    values = array("f", (draw.gauss(0, 1) for _ in range(PERIOD))).tobytes()
    return array("H", values)[1::2].tobytes() if dtype == "BF16" else values


def drawn(dtype: str, **shapes: tuple[int, ...]) -> dict[str, Tensor]:
    return {name: Tensor(dtype, shape, _pattern(dtype, name)) for name, shape in shapes.items()}


def counts(values: Iterable[int], *shape: int) -> Tensor:
    numbers = array("q", values)
    return Tensor("I64", shape or (len(numbers),), numbers.tobytes())


def evenly(parts: int, length: int) -> Tensor:
    return counts(range(0, parts * length + 1, length))


def paged(batches: int, heads: int, queries: int, keys: int, dtype: str, shared: bool) -> Case:
    """Four query heads for each key head. If the pages are shared, every sequence has them all."""
    width = keys // 16
    pages = width if shared else batches * width
    table = random.Random(1).sample(range(pages), pages) * (batches * width // pages)
    tensors = drawn("BF16", q=(batches, 4 * heads, queries, 128))
    tensors |= drawn(dtype, k=(pages, heads, 16, 128), v=(pages, heads, 16, 128))
    return Case(tensors | {"block_table": counts(table, batches, width)})


def packed(batches: int, length: int) -> Case:
    rows, offsets = batches * length, evenly(batches, length)
    tensors = drawn("BF16", q=(rows, 8, 128), k=(rows, 2, 128), v=(rows, 2, 128))
    return Case(tensors | {"q_offsets": offsets, "kv_offsets": offsets}, {"causal": "top_left"})


def merge(parts: int, rows: int) -> Case:
    values = drawn("BF16", partial_y=(parts, rows, 128))
    return Case(values | drawn("F32", partial_lse=(parts, rows)))


def backward(batches: int, heads: int, key_heads: int, queries: int, keys: int) -> Case:
    of_q, of_k = (batches, heads, queries, 128), (batches, key_heads, keys, 128)
    return Case(drawn("BF16", q=of_q, k=of_k, v=of_k, dy=of_q), {"causal": "bottom_right"})


def bags(dtype: str, rows: int, length: int) -> Case:
    """A million entries, in bags of that length."""
    draw = random.Random(2)
    tensors = drawn(dtype, table=(rows, 128)) | {"offsets": evenly(10**6 // length, length)}
    if dtype == "U8":
        tensors |= drawn("F32", table_scale=(rows,), table_bias=(rows,))
    return Case(tensors | {"indices": counts(draw.randrange(rows) for _ in range(10**6))})


def bags_backward(rows: int) -> Case:
    return Case(bags("BF16", rows, 50).tensors | drawn("F32", dy=(20_000, 128), weights=(10**6,)))


def adagrad(rows: int) -> Case:
    momentum = {"momentum": Tensor("F32", (rows,), struct.pack("<f", 0.5) * PERIOD)}
    return Case(bags_backward(rows).tensors | momentum, {"optimizer": "rowwise_adagrad"})


def jagged(batches: int, length: int) -> Case:
    tensors = drawn("BF16", x=(batches * length, 128), dense=(batches, length, 128))
    return Case(tensors | {"offsets": evenly(batches, length)})


def squares(batches: int, side: int) -> Case:
    tensors = drawn("BF16", x=(batches * side * side,), dense=(side, side))
    return Case(tensors | {"lengths": counts([side] * batches)})


# Each title starts with the operation.
CASES: dict[str, Callable[[], Case]] = {
    "attention, bf16, paged, 16x32x8x1x2048x128": lambda: paged(16, 8, 1, 2048, "BF16", False),
    "attention, bf16, paged, 64x8x2x1x8192x128, shared": lambda: paged(
        64, 2, 1, 8192, "BF16", True
    ),
    "attention, e4m3, paged, 1x4x1x16x262144x128": lambda: paged(1, 1, 16, 2**18, "F8_E4M3", False),
    "attention, bf16, packed, 16x8x2x1024x1024x128": lambda: packed(16, 1024),
    "attention_merge, bf16, 16x16384x128": lambda: merge(16, 16384),
    "attention_backward, bf16, 2x16x4x1024x1024x128": lambda: backward(2, 16, 4, 1024, 1024),
    "attention_backward, bf16, 1x1x1x8192x8192x128": lambda: backward(1, 1, 1, 8192, 8192),
    "attention_backward, bf16, 1x1x1x16x131072x128": lambda: backward(1, 1, 1, 16, 2**17),
    "embedding_bag, f32, 100000x128x20000x1000000": lambda: bags("F32", 10**5, 50),
    "embedding_bag, bf16, 1000x128x1x1000000": lambda: bags("BF16", 1000, 10**6),
    "embedding_bag, u8, 1000000x128x20000x1000000": lambda: bags("U8", 10**6, 50),
    "embedding_bag_backward, bf16, 400000x128x20000x1000000": lambda: bags_backward(400_000),
    "embedding_bag_update, bf16, 400000x128x20000x1000000, adagrad": lambda: adagrad(400_000),
    "jagged_dense_add, bf16, 512x262144x512x128": lambda: jagged(512, 512),
    "jagged_square_mul, bf16, 256x512": lambda: squares(256, 512),
}


def written(title: str, folder: Path) -> Path:
    case, path = CASES[title](), folder / "case.safetensors"
    sizes = [BYTES[each.dtype] * math.prod(each.shape) for each in case.tensors.values()]
    places = itertools.pairwise([0, *itertools.accumulate(sizes)])
    header: dict[str, Any] = {
        name: {"dtype": each.dtype, "shape": each.shape, "data_offsets": place}
        for (name, each), place in zip(case.tensors.items(), places, strict=True)
    }
    header["__metadata__"] = {"op": title.partition(",")[0], "params": json.dumps(case.params)}
    text = json.dumps(header).encode()
    with path.open("wb") as file:
        file.write(struct.pack("<Q", len(text)) + text)
        for each, size in zip(case.tensors.values(), sizes, strict=True):
            for first in range(0, size, len(each.pattern)):
                file.write(each.pattern[: size - first])
    return path
