"""Judges PyTorch's FP8 matmul and attention with `lastbit.check`, on ordinary data at real sizes.

    python reports/libraries/real_sizes.py [--op OP] [--jobs N]

It needs a Hopper GPU, and prints a table. The exit status is 1 unless every result passes.
"""

import argparse
import itertools
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

import lastbit

DEVICE = "cuda"
PROMOTED = 'format = 1\nname = "promoted"\nextends = "h100"\n[gemm]\npromotion_interval = 128\n'
GEMM_SHAPES = [(16, 4096, 4096), (1024, 2048, 4096), (16, 4096, 14336), (1024, 2048, 14336)]
# Heads, queries and keys. The square one is causal.
ATTENTION_SHAPES = [(2, 256, 8192), (1, 8192, 8192), (2, 256, 32768), (8, 1, 32768)]
HEAD_SIZE = 128
FORMATS = {"f32": torch.float32, "f16": torch.float16, "bf16": torch.bfloat16}
SDPA_KERNELS = {
    "flash": (SDPBackend.FLASH_ATTENTION, ["f16", "bf16"]),
    "cudnn": (SDPBackend.CUDNN_ATTENTION, ["f16", "bf16"]),
    "efficient": (SDPBackend.EFFICIENT_ATTENTION, ["f32", "f16", "bf16"]),
    "math": (SDPBackend.MATH, ["bf16"]),
}


@dataclass(frozen=True)
class Computed:
    label: list[str]
    inputs: dict[str, Any]
    y: Any
    contract: str
    params: dict[str, Any]


def drawn(data: str, seed: int, *shape: int) -> Any:
    """NumPy draws them, so that they are the same on every device."""
    values = torch.from_numpy(np.random.default_rng(seed).standard_normal(shape, np.float32))
    return (values.abs() if data == "positive" else values).to(DEVICE)


def quantised(matrix: Any, rowwise: bool) -> tuple[Any, Any]:
    top = matrix.abs().amax(1, keepdim=True) if rowwise else matrix.abs().max().reshape(1, 1)
    scale = top / torch.finfo(torch.float8_e4m3fn).max
    return (matrix / scale).to(torch.float8_e4m3fn), scale


def products() -> Iterator[Computed]:
    for (m, n, k), data in itertools.product(GEMM_SHAPES, ("normal", "positive")):
        matrices = drawn(data, 1, m, k), drawn(data, 2, n, k)
        for scales, out in (("single", "f32"), ("single", "bf16"), ("rowwise", "bf16")):
            (a, a_scale), (b, b_scale) = (quantised(x, scales == "rowwise") for x in matrices)
            inputs = {"a": a, "b": b, "a_scale": a_scale.flatten(), "b_scale": b_scale.flatten()}
            for kernel, contract in (("fast", "h100"), ("promoted", PROMOTED)):
                options = {"out_dtype": FORMATS[out], "use_fast_accum": kernel == "fast"}
                y = torch._scaled_mm(a, b.T, a_scale, b_scale.reshape(1, -1), **options)
                label = [f"{kernel}, {scales} scales", out, f"{m}x{n}x{k}", data]
                yield Computed(label, inputs, y, contract, {"out_dtype": out})


def attentions() -> Iterator[Computed]:
    for (heads, queries, keys), data in itertools.product(ATTENTION_SHAPES, ("normal", "positive")):
        drafts = {
            "q": drawn("normal", 1, 1, heads, queries, HEAD_SIZE),
            "k": drawn("normal", 2, 1, heads, keys, HEAD_SIZE),
            "v": drawn(data, 3, 1, heads, keys, HEAD_SIZE),
        }
        causal = queries == keys
        params = {"causal": "top_left" if causal else "none"}
        for kernel, (backend, dtypes) in SDPA_KERNELS.items():
            for dtype in dtypes:
                inputs = {name: draft.to(FORMATS[dtype]) for name, draft in drafts.items()}
                with sdpa_kernel(backend):
                    y = torch.nn.functional.scaled_dot_product_attention(
                        *inputs.values(), is_causal=causal
                    )
                label = [kernel, dtype, f"{heads}x{queries}x{keys}", data]
                yield Computed(label, inputs, y, "default", params)


def judged(op: str, result: Computed, jobs: int | None) -> lastbit.Report:
    """Prints the result's row, and judges it again with every value 3% too large."""
    options = {"contract": result.contract, "jobs": jobs, **result.params}
    spoilt = (result.y.float() * 1.03).to(result.y.dtype)
    report, other = (lastbit.check(op, result.inputs, y, **options) for y in (result.y, spoilt))
    figures = (f"{report.data.get(name, 0):.2g}" for name in ("bound_used", "over_expected"))
    cells = [op, *result.label, report.verdict, *figures, other.verdict]
    print(f"| {' | '.join(cells)} |", flush=True)
    if not report:
        print(report.explanation, file=sys.stderr)
    return report


def main() -> int:
    sources = {"fp8_gemm": products, "attention": attentions}
    parser = argparse.ArgumentParser(description="Judges PyTorch's kernels at real sizes.")
    parser.add_argument("--op", action="append", choices=sources, help="only this operation")
    parser.add_argument("--jobs", type=int, metavar="N", help="threads (default: all)")
    arguments = parser.parse_args()
    if not torch.cuda.is_available() or torch.cuda.get_device_capability() != (9, 0):
        sys.exit("PyTorch sees no Hopper GPU")
    print(f"# PyTorch {torch.__version__} at real sizes, on {torch.cuda.get_device_name()}\n")
    names = ["op", "kernel", "format", "shape", "data", "verdict", "bound used", "over expected"]
    print(f"| {' | '.join(names)} | if 3% too large |\n{'|---' * (len(names) + 1)}|")
    passed = [
        bool(judged(op, result, arguments.jobs))
        for op in arguments.op or sources
        for result in sources[op]()
    ]
    return 0 if all(passed) else 1


if __name__ == "__main__":
    sys.exit(main())
