"""PyTorch's embedding_bag as `embedding_bag`."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from lastbit._arrays import Array, to_numpy
from lastbit._kernel import Inputs, Kernel, Params, Unsupported
from lastbit._library._calls import (
    WIDE,
    Adapted,
    Arguments,
    Caller,
    Checked,
    Library,
    format_of,
    require,
)
from lastbit._library._sizes import Limits

_WEIGHTS = "per_sample_weights"


def _signature(
    input: Any,
    weight: Any,
    offsets: Any = None,
    max_norm: float | None = None,
    norm_type: float = 2,
    scale_grad_by_freq: bool = False,
    mode: str = "mean",
    sparse: bool = False,
    per_sample_weights: Any = None,
    include_last_offset: bool = False,
    padding_idx: int | None = None,
) -> None: ...


def _offsets(given: Arguments, indices: Array) -> Array:
    """With the last one."""
    if indices.ndim == 2 and given["offsets"] is None:
        return np.arange(len(indices) + 1) * int(indices.shape[1])
    if indices.ndim != 1 or given["offsets"] is None or given.array("offsets").ndim != 1:
        given.reject("input needs one axis and offsets of one axis, or two axes and no offsets")
    offsets = given.array("offsets")
    if not given["include_last_offset"]:
        offsets = np.append(offsets, len(indices))
    if offsets.dtype.kind != "i" or not offsets.size or offsets[0] or (np.diff(offsets) < 0).any():
        given.reject(f"offsets must be integers that start at 0, never fall or pass {len(indices)}")
    if offsets[-1] != len(indices):
        given.reject(f"the last offset must be input's length, {len(indices)}, not {offsets[-1]}")
    return offsets


def _read(given: Arguments) -> tuple[Inputs, Params] | None:
    """None for a maximum, rows that are renormalised, nested input, or f64."""
    if given["mode"] not in ("sum", "mean", "max"):
        given.reject(f"mode must be sum, mean or max, not {given['mode']!r}")
    is_nested = getattr(given["input"], "is_nested", False)
    if given["mode"] == "max" or given["max_norm"] is not None or is_nested:
        return None
    indices, table = given.array("input"), given.array("weight")
    if indices.dtype.kind != "i" or table.ndim != 2:
        given.reject("input must hold indices, and weight must have two axes")
    if format_of(table.dtype) not in WIDE:
        return None
    if ((indices < 0) | (indices >= len(table))).any():
        given.reject(f"input has an index outside weight's {len(table)} rows")
    inputs = {"table": table, "indices": indices.ravel(), "offsets": _offsets(given, indices)}
    if given[_WEIGHTS] is not None:
        weights = given.array(_WEIGHTS)
        if given["mode"] != "sum" or weights.shape != indices.shape or weights.itemsize > 4:
            given.reject(f"{_WEIGHTS} needs mode='sum', input's shape and at most 32 bits")
        inputs["weights"] = weights.ravel().astype(np.float32)
    if (padding := given["padding_idx"]) is not None:
        if not -len(table) <= padding < len(table):
            given.reject(f"padding_idx is {padding}, outside weight's {len(table)} rows")
        # A pruned entry would count in a mean, so padding is left out altogether.
        is_kept = inputs["indices"] != padding % len(table)
        inputs["offsets"] = np.append(0, is_kept.cumsum())[inputs["offsets"]]
        inputs |= {name: inputs[name][is_kept] for name in inputs.keys() & {"indices", "weights"}}
    return inputs, {"mode": given["mode"], "out_dtype": format_of(table.dtype)}


def _call(given: Arguments, actual: Any) -> Checked | None:
    if (found := _read(given)) is None:
        return None
    inputs, params = found
    y = given.result(actual, (len(inputs["offsets"]) - 1, inputs["table"].shape[1]))
    return "embedding_bag", inputs, {"y": y}, params


def _with_padding(inputs: Inputs, padding: int) -> Inputs:
    """Gives the table a row of padding that is not neutral, and puts it in two bags of three."""
    table, indices, offsets = inputs["table"], inputs["indices"], inputs["offsets"]
    row = padding if padding >= 0 else max(len(table) + 1 + padding, 0)
    rows = max(len(table) + 1, padding + 1, -padding)
    grown = np.full((rows, table.shape[1]), 100, table.dtype)
    places = np.arange(len(table)) + (np.arange(len(table)) >= row)
    grown[places] = table
    bags = np.arange(len(offsets) - 1)
    is_padded = (bags % 3 != 1) | (np.diff(offsets) == 0)
    spots = (offsets[:-1] + bags % (np.diff(offsets) + 1))[is_padded]
    return {
        "table": grown,
        "indices": np.insert(places[indices], spots, row),
        "offsets": offsets + np.append(0, is_padded.cumsum()),
        "weights": np.insert(inputs["weights"], spots, 1),
    }


@dataclass(frozen=True)
class _Form:
    """That of the example's call."""

    dtypes: dict[str, np.dtype[Any]]
    has_last_offset: bool
    padding: int | None


def _run(call: Caller, form: _Form, wanted: Params, inputs: Inputs, params: Params) -> Any:
    require(params, wanted)
    if (inputs["indices"] < 0).any():
        raise Unsupported("PyTorch takes no index of -1")
    weights = inputs.get("weights", np.ones(len(inputs["indices"]), np.float32))
    narrow = weights.astype(form.dtypes.get(_WEIGHTS, np.float32), copy=False)
    if (narrow.astype(np.float32) != weights).any():
        raise Unsupported(f"the example's {_WEIGHTS} is too narrow for these weights")
    inputs = inputs | {"weights": narrow}
    if form.padding is not None:
        inputs = _with_padding(inputs, form.padding)
    table, offsets, weights = inputs["table"], inputs["offsets"], inputs["weights"]
    indices = inputs["indices"].astype(form.dtypes["input"], copy=False)
    shape = (len(offsets) - 1, table.shape[1])
    if "offsets" in form.dtypes:
        offsets = offsets.astype(form.dtypes["offsets"], copy=False)
        arrays = {"input": indices, "weight": table, _WEIGHTS: weights}
        return call(shape, arrays | {"offsets": offsets if form.has_last_offset else offsets[:-1]})
    # A matrix of indices has bags of one length, which is not 0. So each length takes a call.
    lengths = np.diff(offsets)
    y = np.zeros(shape, table.dtype)
    for turn, length in enumerate(np.unique(lengths[lengths > 0])):
        bags = np.flatnonzero(lengths == length)
        entries = offsets[bags, None] + np.arange(length)
        arrays = {"input": indices[entries], "weight": table, _WEIGHTS: weights[entries]}
        part = to_numpy(call((len(bags), shape[1]), arrays))
        y = y if turn else y.astype(part.dtype)
        y[bags] = part
    return y


def _adapt(example: Arguments, call: Caller, limits: Limits) -> Adapted | None:
    if (found := _read(example)) is None:
        return None
    wanted = found[1]
    names = [name for name in ("input", "offsets", _WEIGHTS) if example[name] is not None]
    form = _Form(
        {name: example.array(name).dtype for name in names},
        bool(example["include_last_offset"]),
        example["padding_idx"],
    )
    entries = ["L"] if "offsets" in names else ["B", "L"]
    layouts = {"weight": ["R", "D"], "input": entries, _WEIGHTS: entries}
    layouts["offsets"] = ["B+1" if form.has_last_offset else "B"]
    limits.translate({name: layouts[name] for name in ("weight", *names)})
    if "B+1" in limits:
        example.reject("with include_last_offset, limit the number of bags as 'B' in sizes")
    # The kernel would not get the case's own length on these axes.
    changed = ([] if "offsets" in names else entries) + ([] if form.padding is None else ["R", "L"])
    if any(axis in limits for axis in changed):
        return None
    limits.narrow("1..", "B", "L")
    kernel = Kernel(
        "embedding_bag",
        partial(_run, call, form, wanted),
        formats=[wanted["out_dtype"]],
        without=[] if _WEIGHTS in names else ["weights"],
    )
    return Adapted(kernel, dict(wanted))


EMBEDDING_BAG = Library(
    "torch.nn.functional.embedding_bag",
    "embedding_bag",
    _signature,
    ("input", "weight", "offsets", _WEIGHTS),
    _call,
    _adapt,
)
