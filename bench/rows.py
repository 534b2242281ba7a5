"""The speed table's rows for the operations with tuned references."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import scipy.special
import scipy.stats
from measure import DTYPES, Array, Timer, Timing


@dataclass(frozen=True)
class Row:
    title: str
    work: str  # its name in work.cpp
    inputs: list[Array]
    peer_title: str
    peer: Callable[[Timer], Timing]
    # How many times faster than the peer lastbit should be. It is None for a row that only informs.
    target: float | None
    # The peer's values must lie this close to ours, relative to |ours| plus their median.
    # It is None where the peer is lastbit itself, on other inputs.
    agreement: float | None


def sampled(work: str, inputs: list[Array], count: int) -> Callable[[Timer], Timing]:
    """A slow, elementwise peer, timed on the first elements and scaled up."""

    def peer(timer: Timer) -> Timing:
        timing = timer.native(work, [array[:count] for array in inputs])
        factor = inputs[0].size / timing.output.size
        return replace(timing, cpu=timing.cpu * factor, wall=timing.wall * factor)

    return peer


def against_itself(
    title: str, work: str, inputs: list[Array], peer: tuple[str, str, list[Array]], most: float
) -> Row:
    """The peer is a title, a work and its inputs. lastbit may take `most` times its time."""
    peer_title, peer_work, peer_inputs = peer
    return Row(
        title,
        work,
        inputs,
        peer_title,
        lambda timer: timer.native(peer_work, peer_inputs),
        target=1 / most,
        agreement=None,
    )


def beta_arguments(dtype: str, count: int) -> list[Array]:
    exponents = np.random.default_rng(1).uniform(-6, 6, (2, count))
    return list(np.exp2(exponents).astype(DTYPES[dtype]))


def normal(dtype: str, shape: tuple[int, ...], seed: int, spread: float = 1) -> Array:
    drawn = np.float64 if dtype == "f64" else np.float32
    values = np.random.default_rng(seed).standard_normal(shape, dtype=drawn) * spread
    return np.asarray(values, DTYPES[dtype])


def beta_f32(size: float) -> Row:
    inputs = beta_arguments("f32", int(2**23 * size))
    a, b = (array.astype(np.float64) for array in inputs)
    return Row(
        f"beta, f32, {a.size:,} pairs",
        "beta",
        inputs,
        "scipy.special.beta in double",
        lambda timer: timer.python(lambda: scipy.special.beta(a, b)),
        target=2,
        agreement=2**-23,
    )


def beta_mpfr(size: float) -> Row:
    row = beta_f32(size)
    peer = sampled("beta-by-mpfr", row.inputs, 2**12)
    return replace(
        row, peer_title="MPFR, scaled from a sample", peer=peer, target=1000, agreement=0
    )


def beta_f64(size: float) -> Row:
    inputs = beta_arguments("f64", int(2**20 * size))
    return Row(
        f"beta, f64, {inputs[0].size:,} pairs",
        "beta",
        inputs,
        "Arb, scaled from a sample",
        sampled("beta-by-arb", inputs, 2**15),
        target=5,
        agreement=0,
    )


def quantile(size: float) -> Row:
    x = normal("f32", (int(10**7 * size),), 2)
    q = np.array([0.01, 0.25, 0.5, 0.75, 0.99])
    return Row(
        f"quantile, {x.size:,} f32, five q",
        "quantile",
        [x, q],
        "numpy.quantile",
        lambda timer: timer.python(lambda: np.quantile(x, q)),
        target=3,
        agreement=2**-22,
    )


def rankdata(size: float) -> Row:
    x = normal("f32", (int(10**7 * size),), 3)
    return Row(
        f"rankdata, {x.size:,} f32",
        "rankdata",
        [x],
        "scipy.stats.rankdata",
        lambda timer: timer.python(lambda: scipy.stats.rankdata(x)),
        target=10,
        agreement=2**-23,
    )


def gemm_case(side: int, depth: int, out_dtype: str) -> list[Array]:
    """The inputs, and then y as a sound float32 kernel computes it."""
    a, b = (normal("e4m3", (side, depth), seed, 32) for seed in (4, 5))
    a_scale, b_scale = np.random.default_rng(6).uniform(0.01, 0.02, (2, side)).astype(np.float32)
    y = a.astype(np.float32) @ b.astype(np.float32).T * a_scale[:, None] * b_scale
    return [a, b, a_scale, b_scale, y.astype(DTYPES[out_dtype])]


def gemm(size: float) -> Row:
    side = round(2048 * size ** (1 / 3))
    inputs = a, b, a_scale, b_scale, _ = gemm_case(side, side, "bf16")
    wide_a, wide_b = a.astype(np.float64), b.astype(np.float64)

    def peer(timer: Timer) -> Timing:
        timing = timer.python(lambda: wide_a @ wide_b.T)
        return replace(timing, output=timing.output * np.outer(a_scale, b_scale).ravel())

    return Row(
        f"FP8 GEMM, e4m3, {side}^3: truth, bounds and verdict",
        "gemm",
        inputs,
        "NumPy's float64 matmul",
        peer,
        target=1,
        agreement=2**-8,
    )


def attended(q: Array, k: Array, v: Array, causal: bool = True) -> Array:
    """Attention as a sound kernel computes it: in float32 or wider, with weights in q's format."""
    y = np.empty_like(q)
    wide = np.float64 if q.dtype == np.float64 else np.float32
    for head in range(q.shape[1]):
        queries, keys, values = (array[0, head].astype(wide) for array in (q, k, v))
        for rows in np.array_split(np.arange(len(queries)), math.ceil(len(queries) / 64)):
            scores = queries[rows] @ keys.T * wide(q.shape[3] ** -0.5)
            if causal:
                scores[np.arange(len(keys)) > rows[:, None]] = -np.inf
            weights = np.exp(scores - scores.max(axis=1, keepdims=True))
            narrow = weights.astype(q.dtype).astype(wide)
            y[0, head, rows] = narrow @ values / weights.sum(axis=1, keepdims=True)
    return y


def one_head(dtype: str, queries: int, keys: int) -> list[Array]:
    """Unmasked attention, and then y."""
    lengths = {7: queries, 8: keys, 9: keys}
    q, k, v = (normal(dtype, (1, 1, length, 128), seed) for seed, length in lengths.items())
    return [q, k, v, attended(q, k, v, causal=False)]


def attention(size: float) -> Row:
    length = round(1024 * size**0.5)
    q, k, v = (normal("bf16", (1, 8, length, 128), seed) for seed in (7, 8, 9))

    def peer(timer: Timer) -> Timing:
        import torch

        wide = [torch.from_numpy(array.astype(np.float64)) for array in (q, k, v)]
        attend = torch.nn.functional.scaled_dot_product_attention
        return timer.python(lambda: attend(*wide, is_causal=True).numpy())

    return Row(
        f"attention, bf16, 8 x {length} x 128, causal: truth, bounds and verdict",
        "attention",
        [q, k, v, attended(q, k, v)],
        "PyTorch's float64 attention",
        peer,
        target=1 / 1.8,
        agreement=2**-8,
    )


def served(title: str, work: str, inputs: list[Array], dense: tuple[str, list[Array]]) -> Row:
    return against_itself(title, work, inputs, ("the same, dense", *dense), most=1.2)


def four_prompts(size: float) -> tuple[str, list[Array]]:
    """The heads of the attention row, as four sequences of two. A title, and q, k, v and y."""
    inputs = [array.reshape(4, 2, *array.shape[2:]) for array in attention(size).inputs]
    return f"attention, bf16, 4 x 2 x {inputs[0].shape[2]} x 128, causal", inputs


def in_pages(q: Array, k: Array, v: Array, y: Array) -> list[Array]:
    """The pages have 16 rows, and are shuffled. Their unused rows hold NaN."""
    batches, heads, length, depth = k.shape
    width = math.ceil(length / 16)
    table = np.random.default_rng(17).permutation(batches * width)

    def pages(array: Array) -> Array:
        rows = np.full((batches, heads, width, 16, depth), np.nan, array.dtype)
        rows.reshape(batches, heads, -1, depth)[:, :, :length] = array
        return rows.swapaxes(1, 2).reshape(-1, heads, 16, depth)[np.argsort(table)]

    return [q, pages(k), pages(v), table.reshape(batches, width), np.full(batches, length), y]


def paged(size: float) -> Row:
    title, dense = four_prompts(size)
    return served(f"paged {title}", "paged-attention", in_pages(*dense), ("attention", dense))


def paged_decode(size: float) -> Row:
    """Each key serves only four queries, so finding it weighs most here."""
    keys = round(2048 * size)
    k, v = (normal("bf16", (1, 64, keys, 128), seed) for seed in (8, 9))
    q = normal("bf16", (1, 64, 4, 128), 7)
    q, y = (array.reshape(8, 32, 1, 128) for array in (q, attended(q, k, v, causal=False)))
    dense = [q, k.reshape(8, 8, keys, 128), v.reshape(8, 8, keys, 128), y]
    title = f"paged decode, bf16, 8 x 32 queries, 8 x 8 x {keys} x 128 keys"
    return served(title, "paged-decode", in_pages(*dense), ("unmasked-attention", dense))


def packed(size: float) -> Row:
    title, dense = four_prompts(size)
    batches, heads, length, depth = dense[0].shape
    q, k, v, y = (array.swapaxes(1, 2).reshape(-1, heads, depth) for array in dense)
    offsets = np.arange(batches + 1) * length
    inputs = [q, k, v, offsets, offsets, y]
    return served(f"packed {title}", "packed-attention", inputs, ("attention", dense))


def long_head(size: float) -> Row:
    half = round(2**16 * size)
    return against_itself(
        f"attention, bf16, 256 queries, {2 * half:,} keys",
        "unmasked-attention",
        one_head("bf16", 256, 2 * half),
        (f"the same at {half:,} keys", "unmasked-attention", one_head("bf16", 256, half)),
        most=2.3,
    )


def cancelling(dtype: str, size: float) -> Row:
    """Each key stands twice, with v and -v, and the keys are shuffled."""
    half = round(256 * size**0.5)
    ordinary = q, k, v, y = one_head(dtype, 2 * half, 2 * half)
    order = np.random.default_rng(10).permutation(2 * half)
    signs = np.where(order < half, 1, -1).astype(v.dtype)[:, None]
    return against_itself(
        f"attention, {dtype}, {2 * half} x {2 * half} x 128, values that cancel exactly",
        "unmasked-attention",
        [q, k[:, :, order % half], v[:, :, order % half] * signs, np.zeros_like(y)],
        ("the same on ordinary data", "unmasked-attention", ordinary),
        most=20,
    )


def failing(passing: Row) -> Row:
    """The fault is in the last 16 rows, so every contract holds until the very end."""
    *inputs, y = passing.inputs
    wrong = y.copy()
    wrong[..., -16:, :][(-1,) * (y.ndim - 2)] *= -1
    return against_itself(
        f"a failing check of {passing.title.partition(':')[0]}",
        f"failing-{passing.work}",
        [*inputs, wrong],
        ("the same one passing", passing.work, passing.inputs),
        most=1.3,
    )


def compare(size: float) -> Row:
    inputs = a, b, a_scale, b_scale, y = gemm_case(math.ceil((10**7 * size) ** 0.5), 64, "f32")

    def peer(timer: Timer) -> Timing:
        import torch

        scaled = a.astype(np.float64) * a_scale[:, None], b.astype(np.float64) * b_scale[:, None]
        got, expected = torch.from_numpy(y), torch.from_numpy(scaled[0] @ scaled[1].T).float()

        def count_compared() -> int:
            torch.testing.assert_close(got, expected)
            return y.size

        return timer.python(count_compared)

    return Row(
        f"comparing {y.size:,} f32 outputs of a GEMM with a known truth",
        "compare",
        inputs,
        "torch.testing.assert_close",
        peer,
        target=3,
        agreement=0,
    )
