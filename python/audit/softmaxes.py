"""Softmax, the losses that are built on it, and attention."""

import math
from functools import partial

import parts as p
import torch
import torch.nn.functional as F
from entry import Entry
from parts import BF16, F16, F32, Binary, Paired, Store, Unary
from torch import Tensor

fast_stats = partial(p.max_and_sum, total=p.tree_sum, exp=p.fast_exp)
no_rescale = partial(p.online, rescale=False)
tailless_stats = partial(p.max_and_sum, total=p.tailless_sum)


def spelt_softmax(x: Tensor) -> Tensor:
    e = torch.exp(x - x.max(dim=-1, keepdim=True).values)
    return e / e.sum(dim=-1, keepdim=True)


def softmax(x: Tensor, *, stats: Paired = p.max_and_sum, store: Store = p.nearest) -> Tensor:
    return store(p.probabilities(x.float(), stats), x.dtype)


def exp2_softmax(x: Tensor) -> Tensor:
    e = p.fast_exp(x.float() - p.row_max(x.float()))
    return (e * (1 / p.lane_sum(e))).to(x.dtype)


def masked_softmax(x: Tensor, mask: Tensor, scale: float = 1.0) -> Tensor:
    scores = (x.float() * scale).masked_fill(mask, float("-inf"))
    return torch.softmax(scores, dim=-1).to(x.dtype)


def masked_example() -> tuple[Tensor, ...]:
    g = p.generator()
    return torch.randn(32, 256, generator=g).half(), torch.rand(32, 256, generator=g) < 0.2


def masked(
    x: Tensor,
    mask: Tensor,
    scale: float = 1.0,
    *,
    stats: Paired = p.max_and_sum,
    fill: float = -math.inf,
    scaled: Unary = p.same,
) -> Tensor:
    scores = scaled(x.float() * scale).masked_fill(mask, fill)
    return p.probabilities(scores, stats).to(x.dtype)


def max_includes_masked(x: Tensor, mask: Tensor, scale: float = 1.0) -> Tensor:
    scores = x.float() * scale
    e = torch.exp(scores - p.row_max(scores)) * ~mask
    return (e / p.row_sum(e)).to(x.dtype)


def log_softmax(x: Tensor) -> Tensor:
    return F.log_softmax(x, dim=-1)


def cross_entropy(logits: Tensor, target: Tensor) -> Tensor:
    return F.cross_entropy(logits.float(), target, ignore_index=-100)


def cross_entropy_example() -> tuple[Tensor, ...]:
    g = p.generator()
    target = torch.randint(1000, (32,), generator=g)
    target[::7] = -100
    return torch.randn(32, 1000, generator=g).bfloat16(), target


def loss(
    logits: Tensor,
    target: Tensor,
    *,
    stats: Paired = p.max_and_sum,
    total: Unary = p.row_sum,
    each: Unary = p.same,
    valid: Unary = lambda t: t != -100,
    counted: Unary = p.same,
) -> Tensor:
    logs = p.log_probabilities(logits.float(), stats)
    losses = each(-logs.gather(1, target.clamp(min=0)[:, None])[:, 0])
    keep = valid(target)
    return total(torch.where(keep, losses, 0.0))[0] / counted(keep).sum()


def distillation(student: Tensor, teacher: Tensor, temperature: float = 1.0) -> Tensor:
    log_q = F.log_softmax(student / temperature, dim=-1)
    log_p = F.log_softmax(teacher / temperature, dim=-1)
    return (log_p.exp() * (log_p - log_q)).sum(-1) * temperature**2


def kl(
    student: Tensor,
    teacher: Tensor,
    temperature: float = 1.0,
    *,
    logs: Unary = p.log_probabilities,
    exp: Unary = torch.exp,
    total: Unary = p.row_sum,
) -> Tensor:
    log_q, log_p = (logs(t * (1 / temperature)) for t in (student, teacher))
    return total(exp(log_p) * (log_p - log_q))[..., 0] * temperature**2


def causal_attention(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    scores = q.float() @ k.float().transpose(-2, -1) / math.sqrt(q.shape[-1])
    visible = torch.ones(q.shape[-2], k.shape[-2], dtype=torch.bool, device=q.device).tril()
    weights = scores.masked_fill(~visible, float("-inf")).softmax(-1)
    return (weights @ v.float()).to(q.dtype)


def flash(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    *,
    block: int = 64,
    exp: Unary = torch.exp,
    weights: Unary = p.same,
    scored: Unary = p.same,
    keep: Unary = p.same,
    visible: Binary = torch.ge,
    rescale: bool = True,
    width_multiple: int = 1,
) -> Tensor:
    scale = (q.shape[-1] + -q.shape[-1] % width_multiple) ** -0.5
    h, rows = q.float(), torch.arange(q.shape[-2])[:, None]
    m, s, acc = torch.tensor(-math.inf), torch.zeros(()), torch.zeros(())
    for t in p.tiles(min(k.shape[-2], q.shape[-2] + 1), block):
        scores = scored(h @ k[..., t, :].float().mT) * scale
        scores = scores.masked_fill(~visible(rows, torch.arange(t.start, t.stop)), -math.inf)
        new = torch.maximum(m, p.row_max(scores))
        e, alpha = exp(scores - new), exp(m - new)
        m, s = new, s * alpha + p.row_sum(e)
        acc = keep((acc * alpha if rescale else acc) + weights(e) @ v[..., t, :].float())
    return (acc / s).to(q.dtype)


def capped_decode(q: Tensor, k: Tensor, v: Tensor, *, cap: float) -> Tensor:
    scores = torch.einsum("hd,hnd->hn", q, k) * q.shape[-1] ** -0.5
    return torch.einsum("hn,hnd->hd", (cap * torch.tanh(scores / cap)).softmax(-1), v)


def decode(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    *,
    cap: float,
    dot: Binary = torch.matmul,
    tanh: Unary = torch.tanh,
    stats: Paired = p.max_and_sum,
) -> Tensor:
    scores = cap * tanh(dot(q[:, None], k.mT) * (q.shape[-1] ** -0.5 / cap))
    return dot(p.probabilities(scores, stats), v)[:, 0]


def split_decode(q: Tensor, k: Tensor, v: Tensor, *, cap: float, weigh: bool = True) -> Tensor:
    scores = cap * torch.tanh((q[:, None] * q.shape[-1] ** -0.5) @ k.mT / cap)
    splits = p.tiles(k.shape[1], 256)
    stats = [p.max_and_sum(scores[..., t]) for t in splits]
    outputs = torch.cat([p.probabilities(scores[..., t]) @ v[:, t] for t in splits], 1)
    shares = torch.cat([s * torch.exp(m - p.row_max(scores)) for m, s in stats], -1)
    return (shares @ outputs / p.row_sum(shares))[:, 0] if weigh else outputs.mean(1)


ENTRIES = [
    Entry(
        "softmax_spelt_bf16",
        spelt_softmax,
        p.normal(BF16, (32, 512)),
        sound={
            "online": partial(softmax, stats=p.online),
            "split": partial(softmax, stats=p.split_stats),
            "exp2_and_reciprocal": exp2_softmax,
        },
        faulty={
            "no_max": partial(softmax, stats=p.no_max),
            "max_starts_at_zero": partial(softmax, stats=p.max_from_zero),
            "online_without_rescale": partial(softmax, stats=no_rescale),
            "zero_padding": partial(softmax, stats=p.zero_padded_stats),
            "bf16_accumulator": partial(softmax, stats=partial(p.max_and_sum, total=p.bf16_sum)),
            "truncates_output": partial(softmax, store=p.truncated),
        },
    ),
    Entry(
        "scaled_masked_softmax_f16",
        masked_softmax,
        masked_example,
        {"scale": 0.3},
        sound={
            "three_pass": masked,
            "online": partial(masked, stats=p.online),
            "split": partial(masked, stats=p.split_stats),
        },
        faulty={
            "fills_with_minus_10000": partial(masked, fill=-10000.0),
            "max_includes_masked": max_includes_masked,
            "scales_in_f16": partial(masked, scaled=p.via_f16),
            "nan_after_masked_first_tile": partial(masked, stats=partial(p.online, guard=False)),
            "drops_tail": partial(masked, stats=tailless_stats),
        },
    ),
    Entry(
        "log_softmax_f32",
        log_softmax,
        p.normal(F32, (16, 640)),
        sound={
            "online": partial(p.log_probabilities, stats=p.online),
            "split": partial(p.log_probabilities, stats=p.split_stats),
            "exp2_tree": partial(p.log_probabilities, stats=fast_stats),
        },
        faulty={
            "log_of_softmax": lambda x: p.probabilities(x).log(),
            "max_of_first_tile": partial(p.log_probabilities, stats=p.max_of_first_tile),
            "log2e_is_1_44": partial(
                p.log_probabilities, stats=partial(p.max_and_sum, exp=lambda t: (t * 1.44).exp2())
            ),
            "counts_clamped_loads": partial(
                p.log_probabilities, stats=partial(p.max_and_sum, total=p.clamped_load_sum)
            ),
            "skips_terms_below_1e_4": partial(
                p.log_probabilities,
                stats=partial(p.max_and_sum, total=lambda e: p.row_sum(e * (e > 1e-4))),
            ),
        },
    ),
    Entry(
        "cross_entropy_ignore_index_bf16",
        cross_entropy,
        cross_entropy_example,
        sound={
            "online": partial(loss, stats=p.online),
            "split_and_atomics": partial(loss, stats=p.split_stats, total=p.atomic_sum),
            "exp2_tree": partial(loss, stats=fast_stats, total=p.tree_sum),
        },
        faulty={
            "mean_counts_ignored_rows": partial(loss, counted=torch.ones_like),
            "ignores_class_zero": partial(loss, valid=lambda t: t > 0),
            "row_losses_in_bf16": partial(loss, each=p.via_bf16),
            "loss_capped_at_100": partial(loss, each=lambda t: t.clamp(max=100)),
            "no_max": partial(loss, stats=p.no_max),
            "zero_padding": partial(loss, stats=p.zero_padded_stats),
        },
    ),
    Entry(
        "kl_distillation_f32",
        distillation,
        p.normal(F32, (16, 512), (16, 512)),
        {"temperature": 2.0},
        sound={
            "online": partial(kl, logs=partial(p.log_probabilities, stats=p.online)),
            "exp2_lanes": partial(kl, exp=p.fast_exp, total=p.lane_sum),
            "split_and_atomics": partial(
                kl, logs=partial(p.log_probabilities, stats=p.split_stats), total=p.atomic_sum
            ),
        },
        faulty={
            "log_of_softmax": partial(kl, logs=lambda x: p.probabilities(x).log()),
            "eps_in_log": partial(kl, logs=lambda x: (p.probabilities(x) + 1e-10).log()),
            "reversed": lambda student, teacher, temperature: kl(teacher, student, temperature),
            "probabilities_in_f16": partial(kl, exp=lambda t: p.via_f16(t.exp())),
            "sums_first_block_only": partial(kl, total=p.first_block_sum),
        },
    ),
    Entry(
        "causal_attention_f16",
        causal_attention,
        p.normal(F16, (1, 2, 96, 32), (1, 2, 96, 32), (1, 2, 96, 32)),
        sound={
            "flash": flash,
            "flash_exp2_f16_weights": partial(flash, exp=p.fast_exp, weights=p.via_f16),
            "wide_blocks": partial(flash, block=1024),
        },
        faulty={
            "sees_next_key": partial(flash, visible=lambda i, j: i + 1 >= j),
            "accumulator_not_rescaled": partial(flash, block=128, rescale=False),
            "scores_in_f16": partial(flash, scored=p.via_f16),
            "accumulator_in_f16": partial(flash, keep=p.via_f16),
            "weights_in_bf16": partial(flash, weights=p.via_bf16),
            "scale_from_padded_width": partial(flash, width_multiple=16),
            "window_of_256": partial(flash, visible=lambda i, j: (i >= j) & (i - j < 256)),
        },
    ),
    Entry(
        "soft_capped_decode_f32",
        capped_decode,
        p.normal(F32, (4, 32), (4, 160, 32), (4, 160, 32)),
        {"cap": 30.0},
        sound={
            "folded_scale": decode,
            "online_tiled": partial(decode, stats=p.online, dot=p.tiled_dot),
            "split_keys": split_decode,
        },
        faulty={
            "tf32": partial(decode, dot=p.tf32_dot),
            "no_cap": partial(decode, tanh=p.same),
            "tanh_overflows": partial(decode, tanh=p.overflowing_tanh),
            "splits_averaged": partial(split_decode, weigh=False),
            "zero_padded_keys": partial(decode, stats=p.zero_padded_stats),
        },
    ),
]
