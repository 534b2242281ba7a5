"""Backward kernels, whose references call autograd."""

from functools import partial

import parts as p
import torch
import torch.nn.functional as F
from entry import Entry
from parts import BF16, F16, F32, Paired, Store, Unary
from torch import Tensor


def layer_norm_grads(dy: Tensor, x: Tensor, weight: Tensor) -> tuple[Tensor, ...]:
    inputs = [t.detach().requires_grad_() for t in (x, weight, torch.zeros_like(weight))]
    y = F.layer_norm(inputs[0], weight.shape, inputs[1], inputs[2], 1e-5)
    return torch.autograd.grad(y, inputs, dy)


def ln_backward(
    dy: Tensor,
    x: Tensor,
    weight: Tensor,
    *,
    moments: Paired = p.two_pass,
    total: Unary = p.row_sum,
    columns: Unary = p.row_sum,
    saved: Unary = p.same,
    centre: bool = True,
) -> tuple[Tensor, ...]:
    n = x.shape[-1]
    mean, variance = moments(x)
    rstd = saved(torch.rsqrt(variance + 1e-5))
    normed, g = (x - mean) * rstd, dy * weight
    shift = normed * (total(g * normed) / n)
    if centre:
        shift = shift + total(g) / n
    return (g - shift) * rstd, columns((dy * normed).T)[:, 0], columns(dy.T)[:, 0]


def rms_norm_grads(dy: Tensor, x: Tensor, weight: Tensor, eps: float = 1e-6) -> tuple[Tensor, ...]:
    h, w = x.detach().float().requires_grad_(), weight.detach().float().requires_grad_()
    y = h * torch.rsqrt(h.pow(2).mean(-1, keepdim=True) + eps) * w
    dx, dw = torch.autograd.grad(y, (h, w), dy.float())
    return dx.to(x.dtype), dw.to(weight.dtype)


def rms_backward(
    dy: Tensor,
    x: Tensor,
    weight: Tensor,
    eps: float = 1e-6,
    *,
    total: Unary = p.row_sum,
    projection: Unary = p.row_sum,
    columns: Unary = p.row_sum,
    saved: Unary = p.same,
) -> tuple[Tensor, ...]:
    h, g, n = x.float(), dy.float() * weight.float(), x.shape[-1]
    rstd = saved(torch.rsqrt(total(h * h) / n + eps))
    normed = h * rstd
    dx = rstd * (g - normed * (projection(g * normed) / n))
    return dx.to(x.dtype), columns((dy.float() * normed).T)[:, 0].to(weight.dtype)


def softmax_grad(dy: Tensor, x: Tensor) -> Tensor:
    h = x.detach().float().requires_grad_()
    return torch.autograd.grad(h.softmax(-1), h, dy.float())[0].to(x.dtype)


def softmax_backward(
    dy: Tensor,
    x: Tensor,
    *,
    stats: Paired = p.max_and_sum,
    total: Unary = p.row_sum,
    saved: Unary = p.same,
    distribute: bool = False,
    store: Store = p.nearest,
) -> Tensor:
    y, g = saved(p.probabilities(x.float(), stats)), dy.float()
    dot = total(y * g)
    return store(y * g - y * dot if distribute else y * (g - dot), x.dtype)


def swiglu_grads(dy: Tensor, gate: Tensor, up: Tensor) -> tuple[Tensor, ...]:
    gate, up = gate.detach().requires_grad_(), up.detach().requires_grad_()
    return torch.autograd.grad(F.silu(gate) * up, (gate, up), dy)


def swiglu_backward(
    dy: Tensor,
    gate: Tensor,
    up: Tensor,
    *,
    sigmoid: Unary = torch.sigmoid,
    keep: Unary = p.same,
    slope: p.Binary = lambda g, s: s * (1 + g * (1 - s)),
) -> tuple[Tensor, ...]:
    d, g = dy.float(), gate.float()
    s = sigmoid(g)
    return (keep(d * up.float()) * slope(g, s)).to(gate.dtype), (d * keep(g * s)).to(up.dtype)


ENTRIES = [
    Entry(
        "layer_norm_backward_f32",
        layer_norm_grads,
        p.normal(F32, (32, 256), (32, 256), (256,)),
        sound={
            "two_pass": ln_backward,
            "welford_and_atomics": partial(ln_backward, moments=p.welford, columns=p.atomic_sum),
            "lanes_and_tree": partial(ln_backward, total=p.lane_sum, columns=p.tree_sum),
        },
        faulty={
            "no_mean_term": partial(ln_backward, centre=False),
            "one_pass_variance": partial(ln_backward, moments=p.one_pass),
            "rstd_saved_in_f16": partial(ln_backward, saved=p.via_f16),
            "weight_grad_drops_last_rows": partial(ln_backward, columns=p.tailless_sum),
            "unbiased_variance": partial(ln_backward, moments=partial(p.two_pass, ddof=1)),
        },
    ),
    Entry(
        "rms_norm_backward_bf16",
        rms_norm_grads,
        p.normal(BF16, (32, 256), (32, 256), (256,)),
        sound={
            "rows": rms_backward,
            "lanes_and_atomics": partial(rms_backward, total=p.lane_sum, columns=p.atomic_sum),
            "trees": partial(rms_backward, projection=p.tree_sum, columns=p.tree_sum),
        },
        faulty={
            "weight_grad_by_bf16_atomics": partial(rms_backward, columns=p.bf16_sum),
            "weight_grad_not_cleared": partial(rms_backward, columns=p.stale(p.row_sum, torch.add)),
            "rstd_saved_in_bf16": partial(rms_backward, saved=p.via_bf16),
            "projection_of_first_block": partial(rms_backward, projection=p.first_block_sum),
            "eps_1e_5": partial(rms_backward, eps=1e-5),
        },
    ),
    Entry(
        "softmax_backward_f16",
        softmax_grad,
        p.normal(F16, (32, 256), (32, 256)),
        sound={
            "online": partial(softmax_backward, stats=p.online),
            "split_tree": partial(softmax_backward, stats=p.split_stats, total=p.tree_sum),
            "distributed_product": partial(softmax_backward, distribute=True, total=p.lane_sum),
        },
        faulty={
            "probabilities_saved_in_f16": partial(softmax_backward, saved=p.via_f16),
            "dot_drops_tail": partial(softmax_backward, total=p.tailless_sum),
            "dot_in_f16": partial(softmax_backward, total=p.f16_sum),
            "max_of_first_tile": partial(softmax_backward, stats=p.max_of_first_tile),
            "truncates_output": partial(softmax_backward, store=p.truncated),
        },
    ),
    Entry(
        "swiglu_backward_f16",
        swiglu_grads,
        p.normal(F16, (16, 384), (16, 384), (16, 384)),
        sound={
            "fused": swiglu_backward,
            "rounds_as_eager_does": partial(swiglu_backward, keep=p.via_f16),
            "exp2_and_expanded_slope": partial(
                swiglu_backward,
                sigmoid=lambda g: 1 / (1 + p.fast_exp(-g)),
                slope=lambda g, s: s + g * s * (1 - s),
            ),
        },
        faulty={
            "slope_is_sigmoid": partial(swiglu_backward, slope=lambda _, s: s),
            "sigmoid_in_f16": partial(swiglu_backward, sigmoid=lambda g: p.via_f16(g.sigmoid())),
            "slope_overflows": partial(
                swiglu_backward, slope=lambda g, s: s + g * (-g).exp() * s * s
            ),
            "intermediates_in_bf16": partial(swiglu_backward, keep=p.via_bf16),
            "gate_clamped_at_8": partial(
                swiglu_backward, sigmoid=lambda g: g.clamp(-8, 8).sigmoid()
            ),
        },
    ),
]
