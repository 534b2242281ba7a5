"""Judges PyTorch's attention and FP8 matmul on tensors captured from GPT-2.

Needs torch and transformers. The first run downloads the model.
"""

import argparse
import sys
from typing import Any

import torch
from transformers import AutoModel, AutoTokenizer

import lastbit

TEXT = (
    "The lighthouse keeper wrote down the height of the tide every morning for forty years. "
    "When the surveyors came, they found that his figures differed from theirs in the last digit, "
    "always in the same direction, and nobody could say which of the two rulers was wrong."
)
TOKENS = 48
Tensors = dict[str, Any]


def capture(model_name: str, layers: list[int]) -> dict[int, Tensors]:
    """For each layer: q, k, v, and the input and the weight of its first MLP product."""
    model = AutoModel.from_pretrained(model_name).eval()
    tokens = AutoTokenizer.from_pretrained(model_name)(TEXT, return_tensors="pt").input_ids
    captured: dict[int, Tensors] = {layer: {} for layer in layers}
    for layer, tensors in captured.items():

        def keep_heads(
            module: Any, arguments: Any, packed: Any, tensors: Tensors = tensors
        ) -> None:
            heads = packed.unflatten(-1, (3, model.config.n_head, -1)).permute(2, 0, 3, 1, 4)
            tensors.update(zip("qkv", heads, strict=True))

        def keep_operands(
            module: Any, arguments: Any, output: Any, tensors: Tensors = tensors
        ) -> None:
            tensors.update(activations=arguments[0][0], weight=module.weight.T)

        model.h[layer].attn.c_attn.register_forward_hook(keep_heads)
        model.h[layer].mlp.c_fc.register_forward_hook(keep_operands)
    model(tokens[:, :TOKENS])
    return captured


def judge_attention(tensors: Tensors, dtype: Any, device: str) -> lastbit.Report:
    inputs = {name: tensors[name].to(device, dtype) for name in "qkv"}
    y = torch.nn.functional.scaled_dot_product_attention(*inputs.values(), is_causal=True)
    return lastbit.check("attention", inputs, {"y": y}, causal="top_left")


def quantised(matrix: Any, device: str) -> tuple[Any, Any]:
    scale = matrix.abs().max().reshape(1) / torch.finfo(torch.float8_e4m3fn).max
    return (matrix / scale).contiguous().to(device, torch.float8_e4m3fn), scale.to(device)


def judge_matmul(tensors: Tensors, device: str, contract: str) -> lastbit.Report:
    a, a_scale = quantised(tensors["activations"], device)
    b, b_scale = quantised(tensors["weight"], device)
    y = torch._scaled_mm(a, b.T, a_scale, b_scale, out_dtype=torch.bfloat16)
    inputs = {"a": a, "b": b, "a_scale": a_scale, "b_scale": b_scale}
    return lastbit.check("fp8_gemm", inputs, {"y": y}, contract=contract, out_dtype="bf16")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="openai-community/gpt2", help="a name or a folder")
    parser.add_argument("--layers", type=int, nargs="+", default=[0, 4, 11])
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--gemm-contract", default="default", help="h100 on Hopper, for one")
    arguments = parser.parse_args()

    torch.set_grad_enabled(False)
    reports = {}
    for layer, tensors in capture(arguments.model, arguments.layers).items():
        for dtype in (torch.float32, torch.float16, torch.bfloat16):
            report = judge_attention(tensors, dtype, arguments.device)
            reports[f"layer {layer} attention {dtype}"] = report
        report = judge_matmul(tensors, arguments.device, arguments.gemm_contract)
        reports[f"layer {layer} FP8 matmul"] = report
    for label, report in reports.items():
        used, over = report.data["bound_used"], report.data.get("over_expected", 0)
        print(f"{label:36} {report.verdict}: {used:.2g} of the bound, {over:.2g} of the expected")
        if not report:
            print(report.explanation)
    return 0 if all(reports.values()) else 1


if __name__ == "__main__":
    sys.exit(main())
