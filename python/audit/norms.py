"""RMS, layer, group and L2 norms."""

from collections.abc import Callable
from functools import partial

import parts as p
import torch
import torch.nn.functional as F
from entry import Entry
from parts import BF16, F16, F32, Paired, Store, Unary
from torch import Tensor, nn

Root = Callable[[Tensor, float], Tensor]


def llama_norm(x: Tensor, weight: Tensor, eps: float = 1e-6) -> Tensor:
    h = x.to(torch.float32)
    variance = h.pow(2).mean(-1, keepdim=True)
    return weight * (h * torch.rsqrt(variance + eps)).to(x.dtype)


def rms(
    x: Tensor,
    weight: Tensor,
    eps: float = 1e-6,
    *,
    total: Unary = p.row_sum,
    root: Root = p.inverse_root,
    count: Callable[[int], int] = int,
    normed: Unary = p.same,
    store: Store = p.nearest,
) -> Tensor:
    h = x.float()
    h = normed(h * root(total(h * h) / count(h.shape[-1]), eps))
    return store(h * weight.float(), x.dtype)


class GemmaNorm(nn.Module):
    def __init__(self, width: int = 1152, eps: float = 1e-6) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.zeros(width))
        self.eps = eps

    def forward(self, x: Tensor) -> Tensor:
        h = x.float()
        h = h / torch.sqrt((h * h).mean(dim=-1, keepdim=True) + self.eps)
        return (h * (1.0 + self.weight.float())).type_as(x)


GEMMA = p.seeded(GemmaNorm, F16, 0.2)
GAIN = 1 + GEMMA.weight.float()
gemma = partial(rms, weight=GAIN)


def layer_norm(x: Tensor, weight: Tensor, bias: Tensor, eps: float = 1e-5) -> Tensor:
    return F.layer_norm(x, x.shape[-1:], weight, bias, eps)


def layer_norm_with_stats(x: Tensor, weight: Tensor, bias: Tensor) -> tuple[Tensor, ...]:
    h = x.float()
    mean = h.mean(-1, keepdim=True)
    rstd = 1.0 / torch.sqrt(((h - mean) ** 2).mean(-1, keepdim=True) + 1e-5)
    y = (h - mean) * rstd * weight.float() + bias.float()
    return y.to(x.dtype), mean.squeeze(-1), rstd.squeeze(-1)


def ln_stats(
    x: Tensor,
    weight: Tensor,
    bias: Tensor,
    eps: float = 1e-5,
    *,
    moments: Paired = p.two_pass,
    root: Root = p.inverse_root,
    normed: Unary = p.same,
    saved: Unary = p.same,
    store: Store = p.nearest,
) -> tuple[Tensor, ...]:
    h = x.float()
    mean, variance = moments(h)
    rstd = root(variance, eps)
    y = normed((h - mean) * rstd) * weight.float() + bias.float()
    return store(y, x.dtype), mean[..., 0], saved(rstd[..., 0])


def ln(
    x: Tensor,
    weight: Tensor,
    bias: Tensor,
    eps: float = 1e-5,
    *,
    moments: Paired = p.two_pass,
    root: Root = p.inverse_root,
) -> Tensor:
    return ln_stats(x, weight, bias, eps, moments=moments, root=root)[0]


GROUP = p.seeded(lambda: nn.Sequential(nn.GroupNorm(4, 16), nn.SiLU()), F16, 1.0)


def group_norm(
    x: Tensor,
    *,
    moments: Paired = p.two_pass,
    eps: float = 1e-5,
    groups: int = 4,
    normed: Unary = p.same,
    affine: Unary = p.same,
) -> Tensor:
    h = x.float().reshape(x.shape[0], groups, -1)
    mean, variance = moments(h)
    h = ((h - mean) * torch.rsqrt(variance + eps)).reshape(x.shape)
    weight, bias = (affine(t.float())[:, None, None] for t in GROUP[0].parameters())
    return p.silu(normed(h * weight + bias)).to(x.dtype)


def add_norm_in_place(x: Tensor, residual: Tensor, weight: Tensor, eps: float) -> None:
    h = x.float() + residual.float()
    residual.copy_(h.to(residual.dtype))
    h = h * torch.rsqrt(h.square().mean(-1, keepdim=True) + eps)
    x.copy_((h * weight.float()).to(x.dtype))


def add_norm(
    x: Tensor,
    residual: Tensor,
    weight: Tensor,
    eps: float,
    *,
    total: Unary = p.row_sum,
    root: Root = p.inverse_root,
    summed: Unary = p.same,
    store: Store = p.nearest,
    write_back: bool = True,
) -> None:
    h = summed(x.float() + residual.float())
    if write_back:
        residual.copy_(store(h, residual.dtype))
    x.copy_(rms(h, weight, eps, total=total, root=root))


def normalize(x: Tensor) -> Tensor:
    return F.normalize(x, p=2.0, dim=-1, eps=1e-6)


def l2(
    x: Tensor,
    *,
    total: Unary = p.row_sum,
    scale: Unary = lambda s: 1 / s.sqrt().clamp(min=1e-6),
) -> Tensor:
    return x * scale(total(x * x))


def rsqrt_by_one_newton_step(s: Tensor) -> Tensor:
    s = s.clamp(min=1e-12)
    guess = p.via_bf16(torch.rsqrt(s))
    return guess * (1.5 - 0.5 * s * guess * guess)


ENTRIES = [
    Entry(
        "rms_norm_llama_bf16",
        llama_norm,
        p.normal(BF16, (32, 512), (512,)),
        sound={
            "fused_lanes": partial(rms, total=p.lane_sum),
            "rounds_before_weight": partial(rms, normed=p.via_bf16),
            "atomics_and_reciprocal": partial(rms, total=p.atomic_sum, root=p.reciprocal_of_root),
        },
        faulty={
            "eps_outside_root": partial(rms, root=p.eps_outside_root),
            "drops_tail": partial(rms, total=p.tailless_sum),
            "bf16_accumulator": partial(rms, total=p.bf16_sum),
            "divides_by_padded_length": partial(rms, count=lambda n: n + -n % 16),
            "divides_by_n_minus_1": partial(rms, count=lambda n: max(n - 1, 1)),
            "sums_first_2048_only": partial(rms, total=partial(p.first_block_sum, block=2048)),
        },
    ),
    Entry(
        "rms_norm_gemma_module_f16",
        GEMMA,
        p.normal(F16, (2, 12, 1152)),
        sound={
            "tree": partial(gemma, total=p.tree_sum),
            "lanes_and_reciprocal": partial(gemma, total=p.lane_sum, root=p.reciprocal_of_root),
            "atomics": partial(gemma, total=p.atomic_sum),
        },
        faulty={
            "squares_in_f16": partial(gemma, total=lambda s: p.row_sum(p.via_f16(s))),
            "rounds_before_weight": partial(gemma, normed=p.via_f16),
            "adds_one_in_f16": partial(rms, weight=p.via_f16(GAIN)),
            "eps_1e_5": partial(gemma, eps=1e-5),
            "truncates_output": partial(gemma, store=p.truncated),
        },
    ),
    Entry(
        "layer_norm_f32",
        layer_norm,
        p.normal(F32, (24, 384), (384,), (384,)),
        {"eps": 1e-6},
        sound={
            "two_pass_lanes": partial(ln, moments=partial(p.two_pass, total=p.lane_sum)),
            "welford": partial(ln, moments=p.welford),
            "tree_and_reciprocal": partial(
                ln, moments=partial(p.two_pass, total=p.tree_sum), root=p.reciprocal_of_root
            ),
        },
        faulty={
            "one_pass_variance": partial(ln, moments=p.one_pass),
            "unbiased_variance": partial(ln, moments=partial(p.two_pass, ddof=1)),
            "padding_in_variance": partial(ln, moments=p.padding_in_variance),
            "ignores_eps_argument": partial(ln, root=lambda v, _: torch.rsqrt(v + 1e-5)),
            "eps_as_floor": partial(ln, root=lambda v, eps: torch.rsqrt(v.clamp(min=eps))),
        },
    ),
    Entry(
        "layer_norm_with_stats_bf16",
        layer_norm_with_stats,
        p.normal(BF16, (16, 768), (768,), (768,)),
        sound={
            "two_pass": ln_stats,
            "welford": partial(ln_stats, moments=p.welford),
            "atomics": partial(ln_stats, moments=partial(p.two_pass, total=p.atomic_sum)),
        },
        faulty={
            "welford_without_cross_term": partial(
                ln_stats, moments=partial(p.welford, cross_term=False)
            ),
            "saves_rstd_in_bf16": partial(ln_stats, saved=p.via_bf16),
            "rounds_before_affine": partial(ln_stats, normed=p.via_bf16),
            "truncates_output": partial(ln_stats, store=p.truncated),
            "counts_clamped_loads": partial(
                ln_stats, moments=partial(p.two_pass, total=p.clamped_load_sum)
            ),
        },
    ),
    Entry(
        "group_norm_silu_module_f16",
        GROUP,
        p.normal(F16, (2, 16, 12, 12)),
        sound={
            "two_pass": group_norm,
            "welford": partial(group_norm, moments=p.welford),
            "rounds_before_silu": partial(group_norm, normed=p.via_f16),
        },
        faulty={
            "one_pass_variance": partial(group_norm, moments=p.one_pass),
            "eps_1e_6": partial(group_norm, eps=1e-6),
            "statistics_by_channel": partial(group_norm, groups=16),
            "affine_indexed_within_group": partial(group_norm, affine=lambda t: t[:4].repeat(4)),
            "f16_accumulator": partial(group_norm, moments=partial(p.two_pass, total=p.f16_sum)),
        },
    ),
    Entry(
        "fused_add_rms_norm_in_place_f16",
        add_norm_in_place,
        lambda: (*p.normal(F16, (16, 512), (16, 512), (512,))(), 1e-5),
        sound={
            "lanes": partial(add_norm, total=p.lane_sum),
            "tree_and_reciprocal": partial(add_norm, total=p.tree_sum, root=p.reciprocal_of_root),
            "atomics": partial(add_norm, total=p.atomic_sum),
        },
        faulty={
            "residual_not_written": partial(add_norm, write_back=False),
            "residual_truncated": partial(add_norm, store=p.truncated),
            "norms_the_rounded_sum": partial(add_norm, summed=p.via_f16),
            "workspace_not_cleared": partial(add_norm, total=p.stale(p.row_sum, torch.add)),
            "no_eps": partial(add_norm, root=lambda v, _: torch.rsqrt(v)),
        },
    ),
    Entry(
        "l2_normalize_f32",
        normalize,
        p.normal(F32, (48, 128)),
        sound={
            "reciprocal": l2,
            "tree": partial(l2, total=p.tree_sum),
            "rsqrt_of_floored_sum": partial(l2, scale=lambda s: s.clamp(min=1e-12).rsqrt()),
        },
        faulty={
            "eps_added_to_norm": partial(l2, scale=lambda s: 1 / (s.sqrt() + 1e-6)),
            "eps_floors_the_square": partial(l2, scale=lambda s: s.clamp(min=1e-6).rsqrt()),
            "crude_rsqrt": partial(l2, scale=rsqrt_by_one_newton_step),
            "row_pitch_rounded_up": lambda x: l2(p.pitched(x)),
        },
    ),
]
