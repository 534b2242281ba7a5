"""Right and wrong steps from which the kernels are built. Reductions keep the last axis."""

import math
from collections.abc import Callable
from typing import Any, TypeVar

import torch
import torch.nn.functional as F
from torch import Tensor, nn

F16, BF16, F32 = torch.float16, torch.bfloat16, torch.float32
LOG2E = math.log2(math.e)

Unary = Callable[[Tensor], Tensor]
Binary = Callable[[Tensor, Tensor], Tensor]
Paired = Callable[[Tensor], tuple[Tensor, Tensor]]
Store = Callable[[Tensor, torch.dtype], Tensor]
M = TypeVar("M", bound=nn.Module)


def generator(seed: int = 0) -> torch.Generator:
    return torch.Generator().manual_seed(seed)


def normal(dtype: torch.dtype, *shapes: tuple[int, ...]) -> Callable[[], tuple[Tensor, ...]]:
    def example() -> tuple[Tensor, ...]:
        g = generator()
        return tuple(torch.randn(shape, generator=g).to(dtype) for shape in shapes)

    return example


def seeded(make: Callable[[], M], dtype: torch.dtype, spread: float) -> M:
    with torch.random.fork_rng(devices=[]):
        module = make().requires_grad_(False)
    g = generator(1)
    for parameter in module.parameters():
        parameter.copy_(torch.randn(parameter.shape, generator=g) * spread)
    return module.to(dtype).eval()


def same(x: Tensor) -> Tensor:
    return x


def tiles(n: int, size: int) -> list[slice]:
    return [slice(i, min(i + size, n)) for i in range(0, n, size)]


def padded(x: Tensor, multiple: int, value: float = 0.0) -> Tensor:
    return F.pad(x, (0, -x.shape[-1] % multiple), value=value)


def whole(n: int, tile: int) -> int:
    """Gives the length that a loop of `max(1, n // tile)` steps covers."""
    return n if n < tile else n - n % tile


def tail_unwritten(x: Tensor, tile: int = 32) -> Tensor:
    y = x.clone()
    y[..., whole(x.shape[-1], tile) :] = 0
    return y


def pitched(x: Tensor, multiple: int = 8) -> Tensor:
    """Reads rows as if each began at a multiple of `multiple` elements."""
    n = x.shape[-1]
    starts = torch.arange(x.numel() // n)[:, None] * (n + -n % multiple)
    return x.flatten()[(starts + torch.arange(n)) % x.numel()].reshape(x.shape)


def nearest(x: Tensor, dtype: torch.dtype) -> Tensor:
    return x.to(dtype)


def truncated(x: Tensor, dtype: torch.dtype) -> Tensor:
    y = x.to(dtype)
    return (y.view(torch.int16) - (y.float().abs() > x.abs()).to(torch.int16)).view(dtype)


def via_f16(x: Tensor) -> Tensor:
    return x.half().float()


def via_bf16(x: Tensor) -> Tensor:
    return x.bfloat16().float()


def via_tf32(x: Tensor) -> Tensor:
    return ((x.contiguous().view(torch.int32) + 0x1000) & -0x2000).view(F32)


def then(kernel: Callable[..., Tensor], step: Unary) -> Callable[..., Tensor]:
    def run(*args: Any, **kwargs: Any) -> Tensor:
        return step(kernel(*args, **kwargs))

    return run


def stale(step: Unary, merge: Binary) -> Unary:
    """Merges each result with the last one of its shape, as a workspace never cleared does."""
    kept: dict[torch.Size, Tensor] = {}

    def run(x: Tensor) -> Tensor:
        y = step(x)
        if y.shape in kept:
            y = merge(kept[y.shape], y)
        kept.clear()
        kept[y.shape] = y.clone()
        return y

    return run


def row_sum(x: Tensor) -> Tensor:
    return x.sum(-1, keepdim=True)


def lane_sum(x: Tensor) -> Tensor:
    lanes = torch.zeros(*x.shape[:-1], 128)
    for tile in padded(x, 128).split(128, -1):
        lanes = lanes + tile
    return row_sum(lanes)


def tree_sum(x: Tensor) -> Tensor:
    while x.shape[-1] > 1:
        x = padded(x, 2)
        x = x[..., ::2] + x[..., 1::2]
    return x


def atomic_sum(x: Tensor, keep: Unary = same) -> Tensor:
    total = torch.zeros(*x.shape[:-1], 1)
    for part in reversed(padded(x, 32).unflatten(-1, (-1, 32)).sum(-1).split(1, -1)):
        total = keep(total + part)
    return total


def f16_sum(x: Tensor) -> Tensor:
    return atomic_sum(x, via_f16)


def bf16_sum(x: Tensor) -> Tensor:
    return atomic_sum(x, via_bf16)


def tailless_sum(x: Tensor) -> Tensor:
    return row_sum(x[..., : whole(x.shape[-1], 32)])


def first_block_sum(x: Tensor, block: int = 1024) -> Tensor:
    return row_sum(x[..., :block])


def clamped_load_sum(x: Tensor) -> Tensor:
    return row_sum(x) + (-x.shape[-1] % 4) * x[..., -1:]


def row_max(x: Tensor) -> Tensor:
    return x.amax(-1, keepdim=True)


def fast_exp(x: Tensor) -> Tensor:
    return torch.exp2(x * LOG2E)


def two_pass(x: Tensor, total: Unary = row_sum, ddof: int = 0) -> tuple[Tensor, Tensor]:
    n = x.shape[-1]
    mean = total(x) / n
    return mean, total((x - mean).square()) / max(n - ddof, 1)


def welford(x: Tensor, cross_term: bool = True) -> tuple[Tensor, Tensor]:
    first, *rest = x.split(128, -1)
    count = first.shape[-1]
    mean, m2 = two_pass(first)
    m2 = m2 * count
    for tile in rest:
        k = tile.shape[-1]
        tile_mean, tile_variance = two_pass(tile)
        delta = tile_mean - mean
        mean = mean + delta * (k / (count + k))
        m2 = m2 + tile_variance * k
        if cross_term:
            m2 = m2 + delta * delta * (count * k / (count + k))
        count += k
    return mean, m2 / count


def one_pass(x: Tensor) -> tuple[Tensor, Tensor]:
    mean = row_sum(x) / x.shape[-1]
    return mean, (row_sum(x * x) / x.shape[-1] - mean * mean).clamp(min=0)


def padding_in_variance(x: Tensor) -> tuple[Tensor, Tensor]:
    mean = row_sum(x) / x.shape[-1]
    return mean, row_sum((padded(x, 64) - mean).square()) / x.shape[-1]


def inverse_root(variance: Tensor, eps: float) -> Tensor:
    return torch.rsqrt(variance + eps)


def reciprocal_of_root(variance: Tensor, eps: float) -> Tensor:
    return 1 / torch.sqrt(variance + eps)


def eps_outside_root(variance: Tensor, eps: float) -> Tensor:
    return 1 / (torch.sqrt(variance) + eps)


def max_and_sum(
    x: Tensor, peak: Unary = row_max, total: Unary = row_sum, exp: Unary = torch.exp
) -> tuple[Tensor, Tensor]:
    m = peak(x)
    return m, total(exp(x - m))


def online(x: Tensor, rescale: bool = True, guard: bool = True) -> tuple[Tensor, Tensor]:
    m = torch.full((*x.shape[:-1], 1), -math.inf)
    s = torch.zeros_like(m)
    for tile in x.split(128, -1):
        new = torch.maximum(m, row_max(tile))
        # A row that is wholly masked so far would give inf - inf.
        shift = new.masked_fill(new == -math.inf, 0) if guard else new
        if rescale:
            s = s * torch.exp(m - shift)
        m, s = new, s + row_sum(torch.exp(tile - shift))
    return m, s


def split_stats(x: Tensor) -> tuple[Tensor, Tensor]:
    blocks = padded(x, 64, -math.inf).unflatten(-1, (-1, 64))
    peaks = blocks.amax(-1)
    sums = torch.exp(blocks - peaks.masked_fill(peaks == -math.inf, 0)[..., None]).sum(-1)
    m = row_max(peaks)
    return m, row_sum(sums * torch.exp(peaks - m))


def no_max(x: Tensor) -> tuple[Tensor, Tensor]:
    return max_and_sum(x, lambda t: torch.zeros_like(t[..., :1]))


def max_from_zero(x: Tensor) -> tuple[Tensor, Tensor]:
    return max_and_sum(x, lambda t: row_max(t).clamp(min=0))


def max_of_first_tile(x: Tensor) -> tuple[Tensor, Tensor]:
    return max_and_sum(x, lambda t: row_max(t[..., :128]))


def zero_padded_stats(x: Tensor) -> tuple[Tensor, Tensor]:
    return max_and_sum(padded(x, 32))


def probabilities(x: Tensor, stats: Paired = max_and_sum) -> Tensor:
    m, s = stats(x)
    return torch.exp(x - m) / s


def log_probabilities(x: Tensor, stats: Paired = max_and_sum) -> Tensor:
    m, s = stats(x)
    return (x - m) - torch.log(s)


def tiled_dot(a: Tensor, b: Tensor, keep: Unary = same) -> Tensor:
    total = torch.zeros(())
    for t in tiles(a.shape[-1], 32):
        total = keep(total + a[..., t] @ b[..., t, :])
    return total


def split_k_dot(a: Tensor, b: Tensor, keep: Unary = same) -> Tensor:
    p = [keep(a[..., i::4] @ b[..., i::4, :]) for i in range(4)]
    return (p[3] + p[1]) + (p[2] + p[0])


def tailless_dot(a: Tensor, b: Tensor) -> Tensor:
    k = whole(a.shape[-1], 32)
    return a[..., :k] @ b[..., :k, :]


def tf32_dot(a: Tensor, b: Tensor) -> Tensor:
    return via_tf32(a) @ via_tf32(b)


def silu(x: Tensor) -> Tensor:
    return x * torch.sigmoid(x)


def gelu(x: Tensor) -> Tensor:
    return 0.5 * x * (1 + torch.erf(x * math.sqrt(0.5)))


def gelu_by_erfc(x: Tensor) -> Tensor:
    return x * (0.5 * torch.erfc(x * -math.sqrt(0.5)))


def tanh_gelu(x: Tensor, cubic: float = 0.044715, tanh: Unary = torch.tanh) -> Tensor:
    return 0.5 * x * (1 + tanh(math.sqrt(2 / math.pi) * (x + cubic * x * x * x)))


def quick_gelu(x: Tensor) -> Tensor:
    return x * torch.sigmoid(1.702 * x)


def overflowing_tanh(x: Tensor) -> Tensor:
    e = torch.exp(2 * x)
    return (e - 1) / (e + 1)
