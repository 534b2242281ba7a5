"""The functions of slices: torch.quantile, numpy.quantile and scipy.stats.rankdata."""

import math
import operator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from lastbit._arrays import Array, to_numpy
from lastbit._kernel import Inputs, Kernel, Params
from lastbit._library._calls import (
    FLOATS,
    Adapted,
    Arguments,
    Caller,
    Checked,
    Library,
    Shape,
    format_of,
    is_number,
    require,
)
from lastbit._library._sizes import Limits, Split, parts
from lastbit.adapters._products import FP8

_TORCH_METHODS = ("linear", "lower", "higher", "midpoint", "nearest")


def _torch_quantile(
    input: Any,
    q: Any,
    dim: int | None = None,
    keepdim: bool = False,
    *,
    interpolation: str = "linear",
    out: Any = None,
) -> None: ...


def _numpy_quantile(
    a: Any,
    q: Any,
    axis: Any = None,
    out: Any = None,
    overwrite_input: bool = False,
    method: str = "linear",
    keepdims: bool = False,
    *,
    weights: Any = None,
) -> None: ...


def _rankdata(
    a: Any, method: str = "average", *, axis: int | None = None, nan_policy: str = "propagate"
) -> None: ...


def _axes(given: Arguments, name: str, rank: int) -> tuple[int, ...]:
    """Those that a slice lies along, in rising order."""
    value = given[name]
    if value is None:
        return tuple(range(rank))
    try:
        axes = list(map(operator.index, value if isinstance(value, tuple | list) else [value]))
    except TypeError:
        given.reject(f"{name} must be None or whole numbers, not {value!r}")
    # PyTorch lets a scalar's one element be named as an axis.
    if rank == 0 and axes in ([0], [-1]):
        return ()
    if any(not -rank <= axis < rank for axis in axes) or len({a % rank for a in axes}) < len(axes):
        given.reject(f"{name} is {value}, but the tensor has {rank} axes")
    return tuple(sorted(axis % rank for axis in axes))


@dataclass(frozen=True)
class _Layout:
    """Lays a case's slices out as the example's are, whichever axis the case has them on."""

    axes: tuple[int, ...]
    along: Split
    across: Split

    @staticmethod
    def of(
        name: str, rank: int, axes: tuple[int, ...], limits: Limits, others: dict[str, list[str]]
    ) -> "_Layout":
        along, across = iter(parts("n", len(axes))), iter(parts("slices", rank - len(axes)))
        limits.translate(
            {name: [next(along if i in axes else across) for i in range(rank)]} | others
        )
        return _Layout(axes, limits.split("n", len(axes)), limits.split("slices", rank - len(axes)))

    @property
    def nearest_axis(self) -> int:
        """The cases with this axis most often need no copy, and so keep their guard zones."""
        if not self.axes or self.axes[0] == len(self.across.lengths):
            return -1
        return min(self.axes[0], 1)

    def arranged(self, rows: Array) -> Array:
        """From an array whose last axis is the slices'."""
        shape = (*self.across(math.prod(rows.shape[:-1])), *self.along(rows.shape[-1]))
        return np.moveaxis(rows.reshape(shape), range(-len(self.axes), 0), self.axes)


@dataclass(frozen=True)
class _Quantile:
    """One library's names for the arguments."""

    x: str
    axis: str
    keep: str
    method: str

    def read(self, given: Arguments) -> tuple[Array, Array, tuple[int, ...], Params]:
        given.refuse("weights", "lastbit has no weighted quantile")
        x, q, method = given.floats(self.x), given.floats("q"), given[self.method]
        if self.x == "input" and method not in _TORCH_METHODS:
            given.reject(f"interpolation is {method!r}, not one of {', '.join(_TORCH_METHODS)}")
        params = {"method": method, "nan_policy": "propagate"}
        return x, q, _axes(given, self.axis, x.ndim), params

    def call(self, given: Arguments, actual: Any) -> Checked:
        x, q, axes, params = self.read(given)
        y = given.result(actual, (*q.shape, *_reduced(x.shape, axes, given[self.keep])))
        # NumPy selects from integers without converting them.
        if y.dtype.kind in "biu" and given.array(self.x).dtype.kind in "biu":
            y = y.astype(np.float64)
        kept = _reduced(x.shape, axes, keep=False)
        if len(axes) != 1:
            length = math.prod(x.shape[axis] for axis in axes)
            x = np.moveaxis(x, axes, range(-len(axes), 0)).reshape(*kept, length)
        inputs = {"x": x, "q": q.astype(np.float64).ravel()}
        params["axis"] = axes[0] if len(axes) == 1 else -1
        return "quantile", inputs, {"y": y.reshape(q.size, *kept)}, params

    def adapt(self, example: Arguments, call: Caller, limits: Limits) -> Adapted:
        x, q, axes, wanted = self.read(example)
        layout = _Layout.of(self.x, x.ndim, axes, limits, {"q": parts("Q", q.ndim)})
        # A scalar q takes a call for each of the case's values.
        limits.narrow("1.." if q.ndim else "1..32", "Q")
        if self.x == "input":
            limits.narrow(f"..{2**24}", "n")
        points = limits.split("Q", q.ndim) if q.ndim else None
        keep = bool(example[self.keep])
        kernel = Kernel(
            "quantile",
            partial(_run_quantile, call, self.x, layout, points, q.dtype, keep, wanted),
            formats=[example.format(self.x, FLOATS + FP8)],
        )
        return Adapted(kernel, wanted | {"axis": layout.nearest_axis})


def _reduced(shape: Shape, axes: tuple[int, ...], keep: bool) -> Shape:
    return tuple(1 if i in axes else n for i, n in enumerate(shape) if keep or i not in axes)


def _run_quantile(
    call: Caller,
    name: str,
    layout: _Layout,
    points: Split | None,
    q_type: np.dtype[Any],
    keep: bool,
    wanted: Params,
    inputs: Inputs,
    params: Params,
) -> Any:
    require(params, wanted)
    rows = np.moveaxis(inputs["x"], params["axis"], -1)
    x, q = layout.arranged(rows), inputs["q"].astype(q_type, copy=False)
    shape = _reduced(x.shape, layout.axes, keep)
    if points:
        y = call((*points(len(q)), *shape), {name: x, "q": q.reshape(points(len(q)))})
    else:
        # A kernel may sort x in place, and may return the same memory each time.
        calls = ({name: x.copy() if i + 1 < len(q) else x, "q": q[i]} for i in range(len(q)))
        y = np.stack([to_numpy(call(shape, arrays)).copy() for arrays in calls])
    return y.reshape(len(q), *rows.shape[:-1])


def _numpy_contract(given: Arguments) -> str:
    """NumPy works out the index in q's type."""
    own = "" if is_number(given["q"]) else format_of(given.floats("q").dtype)
    if own not in FLOATS[1:]:
        return ""
    return f'format = 1\nname = "numpy-{own}-q"\nextends = "numpy"\nquantile.index = "{own}"\n'


def _read_ranks(given: Arguments) -> tuple[Array, tuple[int, ...], Params]:
    x = given.floats("a")
    if isinstance(given["axis"], tuple | list):
        given.reject(f"axis must be None or one whole number, not {given['axis']}")
    params = {name: given[name] for name in ("method", "nan_policy")}
    return x, _axes(given, "axis", x.ndim), params


def _call_ranks(given: Arguments, actual: Any) -> Checked:
    x, axes, params = _read_ranks(given)
    if params["nan_policy"] == "raise":
        if np.isnan(x).any():
            given.reject("nan_policy is 'raise', and 'a' has a NaN")
        params["nan_policy"] = "propagate"
    if given["axis"] is None or not axes:
        x, axes = x.ravel(), (0,)
    return "rankdata", {"x": x}, {"y": given.result(actual, x.shape)}, params | {"axis": axes[0]}


def _run_ranks(
    call: Caller, layout: _Layout, is_flat: bool, wanted: Params, inputs: Inputs, params: Params
) -> Any:
    require(params, wanted)
    rows = np.moveaxis(inputs["x"], params["axis"], -1)
    x = layout.arranged(rows)
    y = to_numpy(call((x.size,) if is_flat else x.shape, {"a": x}))
    y = y if is_flat else np.moveaxis(y, layout.axes[0], -1)
    return np.moveaxis(y.reshape(rows.shape), -1, params["axis"])


def _adapt_ranks(example: Arguments, call: Caller, limits: Limits) -> Adapted:
    x, axes, wanted = _read_ranks(example)
    if wanted["nan_policy"] == "raise":
        example.refuse("nan_policy", "the cases have NaNs, so use 'propagate' or 'omit'")
    layout = _Layout.of("a", x.ndim, axes, limits, {})
    kernel = Kernel(
        "rankdata",
        partial(_run_ranks, call, layout, example["axis"] is None or not axes, wanted),
        formats=[example.format("a", FLOATS + FP8)],
    )
    return Adapted(kernel, wanted | {"axis": layout.nearest_axis})


_TORCH = _Quantile("input", "dim", "keepdim", "interpolation")
_NUMPY = _Quantile("a", "axis", "keepdims", "method")

TORCH_QUANTILE = Library(
    "torch.quantile",
    "quantile",
    _torch_quantile,
    ("input", "q"),
    _TORCH.call,
    _TORCH.adapt,
    "torch",
    aliases={"axis": "dim", "keepdims": "keepdim"},
)
NUMPY_QUANTILE = Library(
    "numpy.quantile",
    "quantile",
    _numpy_quantile,
    ("a", "q"),
    _NUMPY.call,
    _NUMPY.adapt,
    "numpy",
    _numpy_contract,
    aliases={"interpolation": "method"},
)
RANKDATA = Library("scipy.stats.rankdata", "rankdata", _rankdata, ("a",), _call_ranks, _adapt_ranks)
