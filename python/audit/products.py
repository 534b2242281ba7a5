"""Matrix products and convolutions."""

from functools import partial

import parts as p
import torch
import torch.nn.functional as F
from entry import Entry
from parts import BF16, F16, F32, Binary, Store, Unary
from torch import Tensor, nn


def linear_gelu(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    return F.gelu(F.linear(x, weight, bias))


def gemm(
    x: Tensor,
    weight: Tensor,
    bias: Tensor,
    *,
    dot: Binary = torch.matmul,
    act: Unary = p.gelu,
    biased: Binary = torch.add,
) -> Tensor:
    return act(biased(dot(x.float(), weight.float().T), bias.float())).to(x.dtype)


def bmm(a: Tensor, b: Tensor) -> Tensor:
    return torch.bmm(a, b)


def two_bf16_terms(a: Tensor, b: Tensor) -> Tensor:
    a_high, b_high = p.via_bf16(a), p.via_bf16(b)
    return a_high @ b_high + (p.via_bf16(a - a_high) @ b_high + a_high @ p.via_bf16(b - b_high))


def floored_split(a: Tensor, b: Tensor) -> Tensor:
    """Splits a long K in four, and loses the remainder."""
    k = a.shape[-1]
    k -= k % 4 if k > 512 else 0
    return p.split_k_dot(a[..., :k], b[..., :k, :])


def weight_only_int8(x: Tensor, weight: Tensor, scales: Tensor) -> Tensor:
    return (x.float() @ (weight.float() * scales[:, None]).t()).to(x.dtype)


def int8_example() -> tuple[Tensor, ...]:
    g = p.generator()
    return (
        torch.randn(16, 256, generator=g).bfloat16(),
        torch.randint(-128, 128, (48, 256), generator=g, dtype=torch.int8),
        torch.rand(48, generator=g) * 0.01 + 0.005,
    )


def int8_gemm(
    x: Tensor,
    weight: Tensor,
    scales: Tensor,
    *,
    dot: Binary = torch.matmul,
    load: Unary = p.same,
    dequantised: Unary | None = None,
    store: Store = p.nearest,
) -> Tensor:
    w = load(weight).float().T
    if dequantised is None:
        return store(dot(x.float(), w) * scales, x.dtype)
    return store(dot(x.float(), dequantised(w * scales)), x.dtype)


MLP = p.seeded(lambda: nn.Sequential(nn.Linear(64, 176), nn.ReLU(), nn.Linear(176, 64)), BF16, 0.1)


def mlp(
    x: Tensor,
    *,
    dot: Binary = torch.matmul,
    hidden: Unary = p.same,
    act: Unary = torch.relu,
    bias_count: int = 1,
) -> Tensor:
    w1, b1, w2, b2 = (t.float() for t in MLP.parameters())
    h = hidden(act(dot(x.float(), w1.T) + b1))
    return (dot(h, w2.T) + bias_count * b2).to(x.dtype)


def via_e4m3(x: Tensor) -> Tensor:
    return x.clamp(-448, 448).to(torch.float8_e4m3fn).float()


class ConvPool(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.conv = nn.Conv2d(4, 8, 3, padding=1)

    def forward(self, x: Tensor) -> Tensor:
        return F.max_pool2d(F.leaky_relu(self.conv(x), 0.1), 2)


CONV = p.seeded(ConvPool, F32, 0.2)


def conv_pool(
    x: Tensor,
    *,
    dot: Binary = torch.matmul,
    mode: str = "constant",
    filters: Unary = p.same,
    floor: float = -torch.inf,
    pool_first: bool = False,
    from_end: bool = False,
) -> Tensor:
    n, _, height, width = x.shape
    columns = F.unfold(F.pad(x, (1, 1, 1, 1), mode=mode), 3)
    y = dot(filters(CONV.conv.weight).flatten(1), columns).reshape(n, -1, height, width)
    bias = CONV.conv.bias[:, None, None]

    def pool(t: Tensor) -> Tensor:
        if from_end:
            t = t[..., height % 2 :, width % 2 :]
        return t.unfold(2, 2, 2).unfold(3, 2, 2).amax((-2, -1)).clamp(min=floor)

    def act(t: Tensor) -> Tensor:
        return torch.maximum(t, 0.1 * t)

    return act(pool(y) + bias) if pool_first else pool(act(y + bias))


def causal_conv(x: Tensor, weight: Tensor) -> Tensor:
    channels, width = weight.shape
    y = F.conv1d(x.float(), weight.float().unsqueeze(1), padding=width - 1, groups=channels)
    return F.silu(y[..., : x.shape[-1]]).to(x.dtype)


def taps(
    x: Tensor,
    weight: Tensor,
    *,
    total: Unary = p.row_sum,
    term: Unary = p.same,
    act: Unary = p.silu,
    mode: str = "constant",
) -> Tensor:
    width = weight.shape[-1]
    windows = F.pad(x.float(), (width - 1, 0), mode=mode).unfold(-1, width, 1)
    return act(total(term(windows * weight.float()[:, None]))[..., 0]).to(x.dtype)


def taps_without_halo(x: Tensor, weight: Tensor) -> Tensor:
    return torch.cat([taps(chunk, weight) for chunk in x.split(512, -1)], -1)


ENTRIES = [
    Entry(
        "linear_bias_gelu_f16",
        linear_gelu,
        p.normal(F16, (32, 128), (48, 128), (48,)),
        sound={
            "tiled": partial(gemm, dot=p.tiled_dot),
            "split_k_erfc": partial(gemm, dot=p.split_k_dot, act=p.gelu_by_erfc),
            "rounds_before_gelu": partial(gemm, act=lambda t: p.gelu(p.via_f16(t))),
        },
        faulty={
            "f16_accumulator": partial(gemm, dot=partial(p.tiled_dot, keep=p.via_f16)),
            "split_k_partials_in_f16": partial(gemm, dot=partial(p.split_k_dot, keep=p.via_f16)),
            "drops_k_tail": partial(gemm, dot=p.tailless_dot),
            "tanh_gelu_for_erf": partial(gemm, act=p.tanh_gelu),
            "bias_of_first_tile": partial(
                gemm, biased=lambda y, b: y + b[torch.arange(len(b)) % 64]
            ),
        },
    ),
    Entry(
        "bmm_f32",
        bmm,
        p.normal(F32, (3, 32, 64), (3, 64, 40)),
        sound={
            "tiled": p.tiled_dot,
            "split_k": p.split_k_dot,
            "transposed_and_reversed": lambda a, b: (b.mT.flip(-1) @ a.mT.flip(-2)).mT.contiguous(),
        },
        faulty={
            "tf32": p.tf32_dot,
            "bf16x3": two_bf16_terms,
            "no_batch_stride_for_b": lambda a, b: a @ b[:1],
            "row_pitch_rounded_up": lambda a, b: p.pitched(a, 4) @ b,
            "long_split_k_drops_remainder": floored_split,
            "output_not_cleared": p.then(torch.matmul, p.stale(p.same, torch.add)),
        },
    ),
    Entry(
        "weight_only_int8_gemm_bf16",
        weight_only_int8,
        int8_example,
        sound={
            "scales_the_sum": int8_gemm,
            "dequantises_tiles": partial(int8_gemm, dot=p.tiled_dot, dequantised=p.same),
            "split_k": partial(int8_gemm, dot=p.split_k_dot),
        },
        faulty={
            "dequantises_to_bf16": partial(int8_gemm, dequantised=p.via_bf16),
            "reads_weights_as_unsigned": partial(int8_gemm, load=lambda w: w.view(torch.uint8)),
            "minus_128_becomes_minus_127": partial(int8_gemm, load=lambda w: w.clamp(min=-127)),
            "bf16_accumulator": partial(int8_gemm, dot=partial(p.tiled_dot, keep=p.via_bf16)),
            "truncates_output": partial(int8_gemm, store=p.truncated),
        },
    ),
    Entry(
        "mlp_module_bf16",
        MLP,
        p.normal(BF16, (48, 64)),
        sound={
            "fused": mlp,
            "tiled_bf16_hidden": partial(mlp, dot=p.tiled_dot, hidden=p.via_bf16),
            "split_k": partial(mlp, dot=p.split_k_dot),
        },
        faulty={
            "drops_hidden_tail": partial(mlp, dot=p.tailless_dot),
            "bias_added_by_both_splits": partial(mlp, bias_count=2),
            "hidden_overflows_f16": partial(mlp, hidden=p.via_f16),
            "hidden_in_fp8": partial(mlp, hidden=via_e4m3),
            "relu6": partial(mlp, act=lambda t: t.clamp(0, 6)),
            "last_rows_unwritten": p.then(mlp, lambda y: p.tail_unwritten(y.T, 16).T.contiguous()),
        },
    ),
    Entry(
        "conv_leaky_relu_pool_module_f32",
        CONV,
        p.normal(F32, (2, 4, 16, 16)),
        sound={
            "im2col": conv_pool,
            "split_k": partial(conv_pool, dot=p.split_k_dot),
            "pools_before_bias": partial(conv_pool, dot=p.tiled_dot, pool_first=True),
        },
        faulty={
            "tf32": partial(conv_pool, dot=p.tf32_dot),
            "clamps_at_border": partial(conv_pool, mode="replicate"),
            "filter_transposed": partial(conv_pool, filters=lambda w: w.mT),
            "pool_starts_at_zero": partial(conv_pool, floor=0.0),
            "odd_sizes_drop_first_row": partial(conv_pool, from_end=True),
        },
    ),
    Entry(
        "causal_depthwise_conv_silu_f16",
        causal_conv,
        p.normal(F16, (2, 16, 128), (16, 4)),
        options={"sizes": {"weight.1": [2, 4]}},
        sound={
            "windows": taps,
            "tree": partial(taps, total=p.tree_sum),
            "exp2_silu": partial(taps, act=lambda t: t / (1 + p.fast_exp(-t))),
        },
        faulty={
            "no_halo_between_chunks": taps_without_halo,
            "taps_reversed": lambda x, weight: taps(x, weight.flip(-1)),
            "products_in_f16": partial(taps, term=p.via_f16),
            "clamps_at_start": partial(taps, mode="replicate"),
            "rounds_before_silu": partial(taps, act=lambda t: p.silu(p.via_f16(t))),
        },
    ),
]
