"""Times lastbit with a PyTorch reference against the test that it replaces, on one core."""

import os
import time
from collections.abc import Callable
from typing import Any

import torch

import lastbit

ROUNDS = 5
MOST_RATIO = 3
MOST_SECONDS = 30
F = torch.nn.functional


def fused_norm(x: Any, residual: Any, weight: Any) -> Any:
    h = (x + residual).to(torch.promote_types(x.dtype, torch.float32))
    return weight * (h * torch.rsqrt(h.pow(2).mean(-1, keepdim=True) + 1e-6)).to(x.dtype)


def mlp(x: Any, w1: Any, b1: Any, w2: Any, b2: Any) -> Any:
    return F.linear(F.gelu(F.linear(x, w1, b1)), w2, b2)


def attention(q: Any, k: Any, v: Any) -> Any:
    scores = q.float() @ k.float().mT / q.shape[-1] ** 0.5
    hidden = torch.ones(scores.shape[-2:], dtype=torch.bool).triu(1)
    return (scores.masked_fill(hidden, -torch.inf).softmax(-1) @ v.float()).to(q.dtype)


def normal(dtype: Any, *shapes: tuple[int, ...]) -> tuple[Any, ...]:
    """All but the first are scaled as a layer's weights are, if they are its weights."""
    torch.manual_seed(1)
    scale = shapes[0][-1] ** -0.5 if len(shapes) == 5 else 1
    return tuple((torch.randn(own) * (scale if i else 1)).to(dtype) for i, own in enumerate(shapes))


def seconds(work: Callable[[], Any]) -> float:
    start = time.process_time()
    work()
    return time.process_time() - start


def print_ratio(title: str, reference: Callable[..., Any], arguments: tuple[Any, ...]) -> None:
    y = reference(*arguments)

    def peer() -> None:
        expected = reference(*(x.double() for x in arguments)).to(y.dtype)
        torch.testing.assert_close(y, expected, rtol=0.1, atol=0.1)

    def own() -> None:
        lastbit.assert_close(y, reference, *arguments)

    turns = [(seconds(own), seconds(peer)) for _ in range(ROUNDS)]
    ours, theirs = (min(side) for side in zip(*turns, strict=True))
    verdict = "met" if ours <= MOST_RATIO * theirs else "missed"
    print(
        f"| {title} | {1000 * ours:,.0f} | {1000 * theirs:,.0f} | {ours / theirs:.2f}x its time "
        f"| {MOST_RATIO}x: {verdict} | {1000 * turns[0][0]:,.0f} |",
        flush=True,
    )


def print_smoke(title: str, reference: Callable[..., Any], arguments: tuple[Any, ...]) -> None:
    reports = []
    cost = seconds(
        lambda: reports.append(lastbit.qualify(reference, like=reference, example=arguments))
    )
    verdict = "met" if cost <= MOST_SECONDS else "missed"
    print(f"| {title} | {reports[0].cases} | {cost:.1f} | {MOST_SECONDS}: {verdict} |", flush=True)


def main() -> None:
    torch.set_num_threads(1)
    os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
    side, wide = 1024, 4096
    layers = [(side, side), (side, side), (side,), (side, side), (side,)]
    norms = [(wide, wide), (wide, wide), (wide,)]
    print("| assert_close of | lastbit ms | peer ms | measured | target | first call ms |")
    print("|---|---|---|---|---|---|")
    for name, dtype in (("bf16", torch.bfloat16), ("f32", torch.float32)):
        print_ratio(f"add and RMS norm, {name}, 4096 x 4096", fused_norm, normal(dtype, *norms))
        print_ratio(f"two-layer MLP, {name}, 1024", mlp, normal(dtype, *layers))
    print("\n| smoke qualify of | cases | CPU s | target |\n|---|---|---|---|")
    print_smoke("add and RMS norm, bf16", fused_norm, normal(torch.bfloat16, *norms))
    print_smoke("two-layer MLP, bf16", mlp, normal(torch.bfloat16, *layers))
    print_smoke("causal attention, bf16", attention, normal(torch.bfloat16, *[(2, 8, 512, 64)] * 3))


if __name__ == "__main__":
    main()
