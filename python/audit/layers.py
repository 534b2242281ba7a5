"""Gated activations, RoPE, scans, embeddings, quantisation and an optimiser."""

import math
from functools import partial

import parts as p
import torch
import torch.nn.functional as F
from entry import Entry
from parts import BF16, F16, F32, Binary, Store, Unary
from torch import Tensor


def swiglu(gate: Tensor, up: Tensor) -> Tensor:
    return F.silu(gate) * up


def gated(gate: Tensor, up: Tensor, *, act: Unary = p.silu, store: Store = p.nearest) -> Tensor:
    return store(act(gate.float()) * up.float(), gate.dtype)


def geglu(x: Tensor) -> Tensor:
    gate, up = x.float().chunk(2, dim=-1)
    return (F.gelu(gate, approximate="tanh") * up).to(x.dtype)


def packed(x: Tensor, *, act: Unary = p.tanh_gelu, store: Store = p.nearest) -> Tensor:
    half = x.shape[-1] // 2
    return gated(x[..., :half], x[..., half:], act=act, store=store)


def gelu_by_sigmoid(x: Tensor) -> Tensor:
    return x * torch.sigmoid(2 * math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x))


def gelu_by_horner(x: Tensor) -> Tensor:
    c = math.sqrt(2 / math.pi)
    return x * (0.5 + 0.5 * torch.tanh(x * (c + c * 0.044715 * (x * x))))


def rope(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    first, second = x.chunk(2, dim=-1)
    return x * cos + torch.cat((-second, first), dim=-1) * sin


def rope_example() -> tuple[Tensor, ...]:
    angles = torch.outer(torch.arange(48.0), 10000 ** (-torch.arange(32) / 32)).repeat(1, 2)
    return *p.normal(BF16, (2, 4, 48, 64))(), angles.cos().bfloat16(), angles.sin().bfloat16()


def swap_halves(x: Tensor) -> Tensor:
    half = x.shape[-1] // 2
    return x.roll(half, -1) * torch.where(torch.arange(2 * half) < half, -1.0, 1.0)


def swap_pairs(x: Tensor) -> Tensor:
    return torch.stack((-x[..., 1::2], x[..., ::2]), -1).flatten(-2)


def rotary(
    x: Tensor,
    cos: Tensor,
    sin: Tensor,
    *,
    swap: Unary = swap_halves,
    term: Unary = p.same,
    table: Unary = p.same,
) -> Tensor:
    h = x.float()
    return (term(h * table(cos.float())) + term(swap(h) * table(sin.float()))).to(x.dtype)


def rotary_by_halves(x: Tensor, cos: Tensor, sin: Tensor, *, hazard: bool = False) -> Tensor:
    (a, b), (c0, c1), (s0, s1) = (t.float().chunk(2, -1) for t in (x, cos, sin))
    first = a * c0 - b * s0
    return torch.cat((first, b * c1 + (first if hazard else a) * s1), -1).to(x.dtype)


def cumsum(x: Tensor) -> Tensor:
    return x.cumsum(dim=-1)


def doubling_scan(x: Tensor, steps: int = 32) -> Tensor:
    y = x.clone()
    for step in range(min(steps, (x.shape[-1] - 1).bit_length())):
        y = y + F.pad(y[..., : -(1 << step)], (1 << step, 0))
    return y


def block_scan(
    x: Tensor, *, scan: Unary = doubling_scan, carried: Binary = lambda _, y: y[..., -1:]
) -> Tensor:
    carry, blocks = torch.zeros(()), []
    for tile in x.split(256, -1):
        local = scan(tile)
        blocks.append(local + carry)
        carry = carried(local, blocks[-1])
    return torch.cat(blocks, -1)


def triangular_scan(x: Tensor) -> Tensor:
    return x @ torch.ones(x.shape[-1], x.shape[-1]).triu()


def scan_from_the_end(x: Tensor) -> Tensor:
    return p.row_sum(x) - doubling_scan(x.flip(-1)).flip(-1) + x


def scaled_embedding(ids: Tensor, table: Tensor, scale: float) -> Tensor:
    return F.embedding(ids, table) * scale


def embedding_example() -> tuple[Tensor, Tensor, float]:
    ids = torch.randint(500, (4, 24), generator=p.generator())
    return ids, p.normal(BF16, (500, 96))()[0], math.sqrt(96)


def lookup(
    ids: Tensor,
    table: Tensor,
    scale: float,
    *,
    index: Binary = lambda ids, _: ids,
    factor: Unary = p.same,
    store: Store = p.nearest,
) -> Tensor:
    return store(table[index(ids, table)].float() * factor(torch.tensor(scale)), table.dtype)


def sharded_lookup(ids: Tensor, table: Tensor, scale: float) -> Tensor:
    total = torch.zeros(())
    for t in p.tiles(len(table), -(-len(table) // 4)):
        mine = (ids >= t.start) & (ids < t.stop)
        total = total + table[ids.clamp(t.start, t.stop - 1)].float() * mine[..., None]
    return (total * scale).to(table.dtype)


def quantise_rows(x: Tensor) -> tuple[Tensor, Tensor]:
    h = x.float()
    scale = h.abs().amax(dim=-1, keepdim=True).clamp(min=1e-8) / 127
    return (h / scale).round().clamp(-128, 127).to(torch.int8), scale


def quantise(
    x: Tensor,
    *,
    peak: Unary = lambda h: p.row_max(h.abs()),
    floor: float = 1e-8,
    divide: Binary = torch.div,
    rounded: Unary = torch.round,
) -> tuple[Tensor, Tensor]:
    h = x.float()
    scale = peak(h).clamp(min=floor) * (1 / 127)
    return rounded(divide(h, scale)).clamp(-128, 127).to(torch.int8), scale


def adamw(
    param: Tensor,
    grad: Tensor,
    m: Tensor,
    v: Tensor,
    *,
    step: int,
    lr: float,
    betas: tuple[float, float] = (0.9, 0.999),
    eps: float = 1e-8,
    decay: float = 0.01,
) -> None:
    param.mul_(1 - lr * decay)
    m.mul_(betas[0]).add_(grad, alpha=1 - betas[0])
    v.mul_(betas[1]).addcmul_(grad, grad, value=1 - betas[1])
    denominator = (v / (1 - betas[1] ** step)).sqrt() + eps
    param.addcdiv_(m, denominator, value=-lr / (1 - betas[0] ** step))


def adam_example() -> tuple[Tensor, ...]:
    param, grad, m, v = p.normal(F32, *[(4096,)] * 4)()
    return param, grad * 0.1, m * 0.03, v.square() * 0.01


def adam(
    param: Tensor,
    grad: Tensor,
    m: Tensor,
    v: Tensor,
    *,
    step: int,
    lr: float,
    betas: tuple[float, float] = (0.9, 0.999),
    eps: float = 1e-8,
    decay: float = 0.01,
    form: str = "textbook",
    state: Unary = p.same,
    vector: int = 1,
) -> None:
    param, grad, m, v = (t[: p.whole(len(t), vector)] for t in (param, grad, m, v))
    (b1, b2), (c1, c2) = betas, (1 - b**step for b in betas)
    m.copy_(state(b1 * m + (1 - b1) * grad))
    v.copy_(state(b2 * v + (1 - b2) * (grad * grad)))
    updates = {
        "textbook": lambda: lr * ((m / c1) / ((v / c2).sqrt() + eps)),
        "reciprocal": lambda: (lr / c1) * m * (1 / (v.sqrt() * c2**-0.5 + eps)),
        "folded": lambda: (lr * c2**0.5 / c1) * (m / (v.sqrt() + eps * c2**0.5)),
        "eps_uncorrected": lambda: (lr * c2**0.5 / c1) * (m / (v.sqrt() + eps)),
        "eps_in_root": lambda: (lr / c1) * m * torch.rsqrt(v / c2 + eps),
        "late_step": lambda: lr / (1 - b1 ** (step + 1)) * m / ((v / c2).sqrt() + eps),
    }
    param.copy_(param * (1 - lr * decay) - updates[form]())


ENTRIES = [
    Entry(
        "swiglu_f16",
        swiglu,
        p.normal(F16, (16, 512), (16, 512)),
        sound={
            "fused": gated,
            "rounds_silu": partial(gated, act=lambda t: p.via_f16(p.silu(t))),
            "exp2_and_reciprocal": partial(gated, act=lambda t: t * (1 / (1 + p.fast_exp(-t)))),
        },
        faulty={
            "sigmoid_overflows": partial(gated, act=lambda t: t * (t.exp() / (1 + t.exp()))),
            "exp_overflows_f16": partial(gated, act=lambda t: t / (1 + p.via_f16((-t).exp()))),
            "operands_swapped": lambda gate, up: gated(up, gate),
            "tail_unwritten": p.then(gated, partial(p.tail_unwritten, tile=8)),
            "sigmoid_by_f16_tanh": partial(
                gated, act=lambda t: t * (0.5 + 0.5 * p.via_f16(torch.tanh(t / 2)))
            ),
        },
    ),
    Entry(
        "geglu_packed_bf16",
        geglu,
        p.normal(BF16, (16, 768)),
        options={"sizes": {"x.-1": "2n"}},
        sound={
            "tanh": packed,
            "sigmoid": partial(packed, act=gelu_by_sigmoid),
            "folded_horner": partial(packed, act=gelu_by_horner),
        },
        faulty={
            "cubic_is_0_0447": partial(packed, act=partial(p.tanh_gelu, cubic=0.0447)),
            "erf_gelu_for_tanh": partial(packed, act=p.gelu),
            "quick_gelu": partial(packed, act=p.quick_gelu),
            "tanh_overflows": partial(packed, act=partial(p.tanh_gelu, tanh=p.overflowing_tanh)),
            "rounds_gelu": partial(packed, act=lambda t: p.via_bf16(p.tanh_gelu(t))),
            "truncates_output": partial(packed, store=p.truncated),
        },
    ),
    Entry(
        "rope_bf16",
        rope,
        rope_example,
        options={"sizes": {"x.-1": "2n"}, "bounds": {"cos": (-1, 1), "sin": (-1, 1)}},
        sound={
            "fused": rotary,
            "rounds_products": partial(rotary, term=p.via_bf16),
            "by_halves": rotary_by_halves,
        },
        faulty={
            "interleaved_pairs": partial(rotary, swap=swap_pairs),
            "reads_overwritten_half": partial(rotary_by_halves, hazard=True),
            "rotates_backwards": partial(rotary, swap=lambda h: -swap_halves(h)),
            "position_wraps_at_128": partial(rotary, table=lambda t: t[torch.arange(len(t)) % 128]),
            "products_in_f16": partial(rotary, term=p.via_f16),
        },
    ),
    Entry(
        "cumsum_f32",
        cumsum,
        p.normal(F32, (8, 500)),
        sound={
            "doubling": doubling_scan,
            "blocks_with_carry": block_scan,
            "triangular_products": partial(block_scan, scan=triangular_scan),
        },
        faulty={
            "carries_last_block_only": partial(block_scan, carried=lambda t, _: t[..., -1:]),
            "carry_in_f16": partial(block_scan, carried=lambda _, y: p.via_f16(y[..., -1:])),
            "tf32_triangle": partial(block_scan, scan=lambda t: triangular_scan(p.via_tf32(t))),
            "ten_doublings_only": partial(doubling_scan, steps=10),
            "total_minus_suffix": scan_from_the_end,
            "exclusive": lambda x: F.pad(doubling_scan(x), (1, 0))[..., :-1].contiguous(),
        },
    ),
    Entry(
        "scaled_embedding_bf16",
        scaled_embedding,
        embedding_example,
        sound={
            "gather": lookup,
            "sharded_vocabulary": sharded_lookup,
            "scales_the_table": lambda ids, table, scale: (table.float() * scale).bfloat16()[ids],
        },
        faulty={
            "scale_in_bf16": partial(lookup, factor=p.via_bf16),
            "ids_in_one_byte": partial(lookup, index=lambda ids, _: ids % 256),
            "last_row_unreachable": partial(
                lookup, index=lambda ids, table: ids.clamp(max=max(len(table) - 2, 0))
            ),
            "id_zero_is_padding": lambda ids, table, scale: (
                lookup(ids, table, scale) * (ids != 0)[..., None]
            ),
            "tail_unwritten": p.then(lookup, p.tail_unwritten),
        },
    ),
    Entry(
        "int8_row_quantisation_f16",
        quantise_rows,
        p.normal(F16, (32, 512)),
        sound={
            "divides": quantise,
            "reciprocal": partial(quantise, divide=lambda h, s: h * (1 / s)),
            "ties_away_from_zero": partial(
                quantise, rounded=lambda t: (t.abs() + 0.5).floor().copysign(t)
            ),
        },
        faulty={
            "truncates": partial(quantise, rounded=torch.trunc),
            "max_without_abs": partial(quantise, peak=p.row_max),
            "no_floor": partial(quantise, floor=0.0),
            "quotient_in_f16": partial(quantise, divide=lambda h, s: p.via_f16(h / s)),
            "max_of_first_block": partial(quantise, peak=lambda h: p.row_max(h[..., :1024].abs())),
            "max_not_reset": partial(
                quantise, peak=p.stale(lambda h: p.row_max(h.abs()), torch.maximum)
            ),
        },
    ),
    Entry(
        "adamw_in_place_f32",
        adamw,
        adam_example,
        {"step": 10, "lr": 1e-3},
        {"bounds": {"v": (0, 1e6)}},
        sound={
            "textbook": adam,
            "reciprocal": partial(adam, form="reciprocal"),
            "folded_corrections": partial(adam, form="folded"),
        },
        faulty={
            "eps_before_correction": partial(adam, form="eps_uncorrected"),
            "eps_in_root": partial(adam, form="eps_in_root"),
            "step_off_by_one": partial(adam, form="late_step"),
            "no_weight_decay": partial(adam, decay=0.0),
            "moments_in_bf16": partial(adam, state=p.via_bf16),
            "skips_vector_tail": partial(adam, vector=4),
        },
    ),
]
