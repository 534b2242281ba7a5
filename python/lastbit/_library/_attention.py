"""PyTorch's scaled_dot_product_attention as `attention`."""

import math
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from lastbit._arrays import Array
from lastbit._kernel import Inputs, Kernel, Params, Unsupported
from lastbit._library._calls import (
    FLOATS,
    Adapted,
    Arguments,
    Caller,
    Checked,
    Library,
    Shape,
    format_of,
    is_on_gpu,
    require,
    widened,
)
from lastbit._library._sizes import Limits, Split, parts

_NAMES = ("query", "key", "value")


def _signature(
    query: Any,
    key: Any,
    value: Any,
    attn_mask: Any = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> None: ...


def _padded(array: Array, rank: int) -> Array:
    return array.reshape((1,) * (rank - array.ndim) + array.shape)


@dataclass(frozen=True)
class _Problem:
    """A valid call's tensors, each with the same rank, which is at least 4."""

    q: Array
    k: Array
    v: Array
    mask: Array | None
    scores: Shape
    rank: int
    """The result's."""


def _read(given: Arguments) -> _Problem:
    if given["dropout_p"]:
        given.refuse("dropout_p", "it makes the result random")
    arrays = [given.array(name) for name in _NAMES]
    shapes = ", ".join(f"{n} is {list(a.shape)}" for n, a in zip(_NAMES, arrays, strict=True))
    if min(array.ndim for array in arrays) < 2:
        given.reject(f"each tensor needs at least two axes, but {shapes}")
    if len({array.dtype for array in arrays}) > 1:
        types = ", ".join(str(array.dtype) for array in arrays)
        given.reject(f"query, key and value must have one type, not {types}")
    rank = max(array.ndim for array in arrays)
    q, k, v = (_padded(array, max(rank, 4)) for array in arrays)
    if q.shape[-1] != k.shape[-1] or k.shape[-2] != v.shape[-2]:
        given.reject(f"key needs query's width and value's length, but {shapes}")
    leading = [q.shape[:-2]]
    for heads in (k.shape[:-2], v.shape[:-2]):
        is_grouped = given["enable_gqa"] and heads[-1] and q.shape[-3] % heads[-1] == 0
        leading.append((*heads[:-1], 1) if is_grouped else heads)
    try:
        scores = (*np.broadcast_shapes(*leading), q.shape[-2], k.shape[-2])
    except ValueError:
        hint = "" if given["enable_gqa"] else "; grouped heads need enable_gqa=True"
        given.reject(f"the leading axes do not broadcast: {shapes}{hint}")
    if given["attn_mask"] is None:
        return _Problem(q, k, v, None, scores, rank)
    mask = given.array("attn_mask")
    if mask.dtype != np.bool_ and format_of(mask.dtype) not in FLOATS:
        given.reject(f"attn_mask must be Boolean or additive, not {mask.dtype}")
    pairs = zip(reversed(mask.shape), reversed(scores), strict=False)
    if mask.ndim > rank or any(own not in (1, whole) for own, whole in pairs):
        given.reject(
            f"attn_mask is {list(mask.shape)}, which does not broadcast to {list(scores[-rank:])}"
        )
    return _Problem(q, k, v, _padded(mask, len(scores)), scores, rank)


def _causal(given: Arguments) -> str:
    return "top_left" if given["is_causal"] else "none"


def _call(given: Arguments, actual: Any) -> Checked | None:
    if any(getattr(given[name], "is_nested", False) for name in _NAMES):
        return None
    problem = _read(given)
    *batch, heads, queries, _ = problem.scores

    def of_rank_4(array: Array, own_heads: int) -> Array:
        if array.shape[-3] != own_heads:
            array = array.repeat(own_heads // array.shape[-3], axis=-3)
        tail = array.shape[-3:]
        return np.broadcast_to(array, (*batch, *tail)).reshape(math.prod(batch), *tail)

    key_heads = math.lcm(problem.k.shape[-3], problem.v.shape[-3])
    inputs = {
        "q": of_rank_4(problem.q, heads),
        "k": of_rank_4(problem.k, key_heads),
        "v": of_rank_4(problem.v, key_heads),
    }
    if (mask := problem.mask) is not None:
        is_shared = math.prod(mask.shape[:-3]) == 1
        mask = mask.reshape(1, *mask.shape[-3:]) if is_shared else of_rank_4(mask, mask.shape[-3])
        inputs["mask" if mask.dtype == np.bool_ else "bias"] = mask
    tail = (heads, queries, problem.v.shape[-1])
    y = given.result(actual, (*batch, *tail)[-problem.rank :]).reshape(math.prod(batch), *tail)
    scale = None if given["scale"] is None else float(given["scale"])
    return "attention", inputs, {"y": y}, {"causal": _causal(given), "scale": scale}


@dataclass(frozen=True)
class _Mask:
    """The form of the example's attn_mask."""

    dtype: np.dtype[Any]
    rank: int
    broadcasts: tuple[bool, ...]
    """For each axis of the scores."""

    def of(self, inputs: Inputs, scores: Shape) -> Array:
        """A case with no mask gets one that changes nothing, and an additive one hides by -inf."""
        mask = _padded(inputs.get("mask", np.ones((), np.bool_)), 4)
        if self.dtype != np.bool_:
            bias = widened(inputs.get("bias", np.zeros((), self.dtype)), self.dtype, "attn_mask")
            hidden = np.array(-np.inf, self.dtype)
            mask = np.where(mask, bias, hidden) if "mask" in inputs else _padded(bias, 4)
        batch = scores[:-3] if len(mask) > 1 else (1,) * len(scores[:-3])
        mask = mask.reshape(*batch, *mask.shape[1:])
        shape = [1 if flag else n for flag, n in zip(self.broadcasts, scores, strict=True)]
        if any(own > wanted for own, wanted in zip(mask.shape, shape, strict=True)):
            raise Unsupported("the example's attn_mask is broadcast along more axes")
        return np.broadcast_to(mask, shape).reshape(shape[len(shape) - self.rank :])


def _run(
    call: Caller,
    rank: int,
    batches: Split,
    mask: _Mask | None,
    wanted: Params,
    least_scale: float,
    inputs: Inputs,
    params: Params,
) -> Any:
    require(params, wanted)
    if params.get("order", "bhsd") != "bhsd":
        raise Unsupported("PyTorch's order is bhsd")
    q, k, v = (inputs[name] for name in "qkv")
    scale = 1 / math.sqrt(q.shape[-1]) if params["scale"] is None else params["scale"]
    if scale <= least_scale:
        raise Unsupported("the example's scale is positive")
    batch = batches(len(q)) or (1,)
    arrays = {
        name: array.reshape((*batch, *array.shape[1:])[-rank:])
        for name, array in zip(_NAMES, (q, k, v), strict=True)
    }
    arrays["scale"] = np.array(scale)
    if mask:
        arrays["attn_mask"] = mask.of(inputs, (*batch, *q.shape[1:3], k.shape[2]))
    y = call((*arrays["query"].shape[:-1], v.shape[-1]), arrays)
    return y.reshape(*q.shape[:-1], v.shape[-1])


def _adapt(example: Arguments, call: Caller, limits: Limits) -> Adapted | None:
    if any(getattr(example[name], "is_nested", False) for name in _NAMES):
        return None
    problem = _read(example)
    q, k, v, rank = problem.q, problem.k, problem.v, problem.rank
    # The cases have no tensor but the mask that is broadcast over a batch or over query heads.
    if (
        any(example.array(name).ndim != rank for name in _NAMES)
        or k.shape[:-1] != v.shape[:-1]
        or q.shape[:-3] != k.shape[:-3]
        or q.shape[-3] < k.shape[-3]
    ):
        return None
    has_value_size = v.shape[-1] != k.shape[-1]
    batch = parts("B", max(rank - 3, 0))
    layouts = {
        "query": [*batch, "Hq", "Sq", "D"][-rank:],
        "key": [*batch, "Hkv", "Sk", "D"][-rank:],
        "value": [*batch, "Hkv", "Sk", "Dv" if has_value_size else "D"][-rank:],
    }
    mask, unclear = None, []
    if problem.mask is not None:
        own = example.array("attn_mask")
        mask = _Mask(own.dtype, own.ndim, tuple(length == 1 for length in problem.mask.shape))
        axes = [*batch, "Hq", "Sq", "Sk"][::-1], own.shape[::-1], problem.scores[::-1]
        spans = list(zip(*axes, strict=False))[::-1]
        layouts["attn_mask"] = [axis if whole == n else "" for axis, n, whole in spans]
        # There the example does not show whether the kernel broadcasts the mask.
        unclear = [axis for axis, _, whole in spans if whole == 1]
    limits.translate(layouts)
    limits.narrow("1", *(axis for axis in unclear if axis not in limits))
    limits.narrow("1..", "Hq", "Sq", "Sk")
    if rank == 2:
        limits.narrow("1", "Hq")
    elif not example["enable_gqa"]:
        limits.narrow("1", "Hq/Hkv" if q.shape[-3] == k.shape[-3] else "Hkv")

    wanted: Params = {"causal": _causal(example), "window": None}
    # The designs choose their own scales, so a kernel that is passed one is passed the case's.
    if example["scale"] is None:
        wanted["scale"] = None
    least_scale = 0 if example["scale"] is None or example["scale"] > 0 else -math.inf
    lacks = ["mask", "bias"] if mask is None else ["bias"] if mask.dtype == np.bool_ else []
    kernel = Kernel(
        "attention",
        partial(_run, call, rank, limits.split("B", len(batch)), mask, wanted, least_scale),
        formats=[example.format("query", FLOATS)],
        without=[*lacks, "kv_start", "kv_end"],
        features=["value_size"] if has_value_size else [],
    )
    return Adapted(kernel, dict(wanted))


def _contract(given: Arguments) -> str:
    if not is_on_gpu(given["query"]):
        return ""
    from lastbit.adapters._torch_attention import fused_contract

    return fused_contract("sdpa")


# `default` already has PyTorch's conventions: an empty row is 0, and a hidden NaN may leak.
SDPA = Library(
    "torch.nn.functional.scaled_dot_product_attention",
    "attention",
    _signature,
    (*_NAMES, "attn_mask", "scale"),
    _call,
    _adapt,
    own_contract=_contract,
)
