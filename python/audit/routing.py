"""Choices among values, and the scatter that follows them."""

import math
from collections.abc import Callable
from functools import partial

import parts as p
import torch
from entry import Entry
from parts import BF16, F16, Store, Unary
from torch import Tensor

Pair = tuple[Tensor, Tensor]
Select = Callable[[Tensor, int], Tensor]


def router(logits: Tensor, k: int = 2) -> Pair:
    weights, experts = torch.softmax(logits, dim=-1, dtype=torch.float32).topk(k, dim=-1)
    return weights / weights.sum(dim=-1, keepdim=True), experts


def by_sorting(x: Tensor, k: int) -> Tensor:
    return x.argsort(dim=-1, stable=True).flip(-1)[..., :k]


def by_rounds(x: Tensor, k: int, taken: float = -math.inf, by_value: bool = False) -> Tensor:
    chosen = []
    for _ in range(k):
        chosen.append(x.argmax(-1, keepdim=True))
        x = (
            x.masked_fill(x == p.row_max(x), taken)
            if by_value
            else x.scatter(-1, chosen[-1], taken)
        )
    return torch.cat(chosen, -1)


def by_ranking_equal(x: Tensor, k: int) -> Tensor:
    """Finds the right values, but looks each up from the start of the row."""
    return (x[..., None, :] == x.topk(k).values[..., None]).byte().argmax(-1)


def route(
    logits: Tensor, k: int = 2, *, select: Select = by_rounds, weigh: Unary = p.probabilities
) -> Pair:
    experts = select(logits.float(), k)
    return weigh(logits.float().gather(-1, experts)), experts


def route_after_softmax(
    logits: Tensor, k: int = 2, *, keep: Unary = p.same, eps: float = 0.0
) -> Pair:
    scores = keep(p.probabilities(logits.float(), p.online))
    experts = by_rounds(scores, k)
    weights = scores.gather(-1, experts)
    return weights * (1 / (p.row_sum(weights) + eps)), experts


def greedy(logits: Tensor) -> Pair:
    values, tokens = logits.max(dim=-1)
    return values, tokens


def tiled_max(
    logits: Tensor,
    *,
    better: Callable[[Tensor, Tensor], Tensor] = torch.gt,
    start: float = -math.inf,
    key: Unary = p.same,
) -> Pair:
    best = torch.full(logits.shape[:-1], start)
    tokens = torch.zeros(logits.shape[:-1], dtype=torch.int64)
    for t in p.tiles(logits.shape[-1], 256):
        value, index = key(logits[..., t].float()).max(-1)
        wins = better(value, best)
        best, tokens = torch.where(wins, value, best), torch.where(wins, index + t.start, tokens)
    return logits.gather(-1, tokens[..., None])[..., 0], tokens


def least_index_of_max(logits: Tensor) -> Pair:
    n, best = logits.shape[-1], p.row_max(logits)
    return best[..., 0], torch.where(logits == best, torch.arange(n), n).amin(-1)


def lane_max(logits: Tensor, *, break_ties: bool = True) -> Pair:
    values, steps = p.padded(logits, 32, -math.inf).unflatten(-1, (-1, 32)).max(-2)
    indices = steps * 32 + torch.arange(32)
    best, lane = values.max(-1, keepdim=True)
    if break_ties:
        return best[..., 0], torch.where(values == best, indices, logits.shape[-1]).amin(-1)
    return best[..., 0], indices.gather(-1, lane)[..., 0]


def combine(base: Tensor, rows: Tensor, gates: Tensor, tokens: Tensor) -> Tensor:
    return base.float().index_add(0, tokens, rows.float() * gates.unsqueeze(1)).to(base.dtype)


def combine_example() -> tuple[Tensor, ...]:
    g = p.generator(2)
    gates, tokens = torch.rand(64, generator=g), torch.randint(32, (64,), generator=g)
    return *p.normal(BF16, (32, 128), (64, 128))(), gates, tokens


def scatter(
    base: Tensor,
    rows: Tensor,
    gates: Tensor,
    tokens: Tensor,
    *,
    keep: Unary = p.same,
    gate: Unary = p.same,
    store: Store = p.nearest,
) -> Tensor:
    total, terms = base.float(), rows.float() * gate(gates)[:, None]
    for t in reversed(p.tiles(len(tokens), max(16, len(tokens) // 16))):
        total = keep(total.index_add(0, tokens[t], terms[t]))
    return store(total, base.dtype)


def sorted_scatter(
    base: Tensor, rows: Tensor, gates: Tensor, tokens: Tensor, *, capacity: float = math.inf
) -> Tensor:
    tokens, order = tokens.sort(stable=True)
    rank = torch.arange(len(tokens)) - torch.searchsorted(tokens, tokens)
    terms = rows[order].float() * (gates[order] * (rank < capacity))[:, None]
    return (torch.zeros(base.shape).index_add(0, tokens, terms) + base.float()).to(base.dtype)


ENTRIES = [
    Entry(
        "moe_top_k_router_bf16",
        router,
        p.normal(BF16, (64, 16)),
        {"k": 4},
        sound={
            "softmax_after_top_k": route,
            "sorts_with_last_tie_first": partial(route, select=by_sorting),
            "softmax_before_top_k": route_after_softmax,
        },
        faulty={
            "ties_repeat_an_expert": partial(route, select=by_ranking_equal),
            "ties_skip_an_expert": partial(route, select=partial(by_rounds, by_value=True)),
            "taken_logits_become_zero": partial(route, select=partial(by_rounds, taken=0.0)),
            "first_64_experts_only": partial(route, select=lambda x, k: by_rounds(x[..., :64], k)),
            "no_max": partial(route, weigh=partial(p.probabilities, stats=p.no_max)),
            "probabilities_in_bf16": partial(route_after_softmax, keep=p.via_bf16),
            "eps_in_renormalisation": partial(route_after_softmax, eps=1e-5),
        },
    ),
    Entry(
        "greedy_sampling_f16",
        greedy,
        p.normal(F16, (8, 2000)),
        sound={"tiled": tiled_max, "least_index": least_index_of_max, "lanes": lane_max},
        faulty={
            "later_tile_wins_ties": partial(tiled_max, better=torch.ge),
            "lower_lane_wins_ties": partial(lane_max, break_ties=False),
            "starts_at_zero": partial(tiled_max, start=0.0),
            "compares_in_bf16": partial(tiled_max, key=p.via_bf16),
            "drops_tail": lambda logits: tiled_max(logits[..., : p.whole(logits.shape[-1], 8)]),
        },
    ),
    Entry(
        "moe_combine_bf16",
        combine,
        combine_example,
        sound={"atomics": scatter, "sorted_segments": sorted_scatter},
        faulty={
            "bf16_atomics": partial(scatter, keep=p.via_bf16),
            "gates_in_bf16": partial(scatter, gate=p.via_bf16),
            "racing_writes_keep_one": partial(sorted_scatter, capacity=1),
            "eight_rows_per_token": partial(sorted_scatter, capacity=8),
            "truncates_output": partial(scatter, store=p.truncated),
        },
    ),
]
