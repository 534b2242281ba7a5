"""scipy.special.beta as `beta`."""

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
    is_number,
)
from lastbit._library._sizes import Limits, Split, parts

# SciPy works in f64, so its log-gammas cost a narrower result nothing.
_NARROW = 'format = 1\nname = "scipy-forward"\nbeta.conventions = "scipy"\n'
_LOG_GAMMA = 'format = 1\nname = "log-gamma"\nbeta.bound = "log_gamma"\n'


def _signature(a: Any, b: Any, /, out: Any = None) -> None: ...


def _read(given: Arguments) -> tuple[Array, Array, Shape]:
    a, b = given.floats("a"), given.floats("b")
    try:
        return a, b, np.broadcast_shapes(a.shape, b.shape)
    except ValueError:
        given.reject(f"a is {list(a.shape)} and b {list(b.shape)}, which do not broadcast")


def _typed(given: Arguments) -> list[str]:
    """The arguments that decide the result's type, the narrowest first."""
    names = [name for name in "ab" if not is_number(given[name])] or ["a", "b"]
    return sorted(names, key=lambda name: given.floats(name).itemsize)


def _result_type(given: Arguments) -> np.dtype[Any]:
    dtypes = [given.floats(name).dtype for name in _typed(given)]
    if dtypes[0] != dtypes[-1] and dtypes[-1].itemsize < 4:
        return np.dtype(np.float32)
    return dtypes[-1]


def _call(given: Arguments, actual: Any) -> Checked:
    a, b, shape = _read(given)
    dtype = _result_type(given)
    # SciPy rounds a Python number to f32 beside an array of that, and has nothing narrower.
    a, b = (array.astype(dtype if dtype.itemsize >= 4 else array.dtype) for array in (a, b))
    # The result has the first input's format, and beta is symmetric.
    if b.dtype == dtype != a.dtype:
        a, b = b, a
    inputs = {"a": np.broadcast_to(a, shape), "b": np.broadcast_to(b, shape)}
    return "beta", inputs, {"y": given.result(actual, shape)}, {}


def _run(
    call: Caller,
    forms: dict[str, tuple[int, np.dtype[Any]]],
    shared: list[bool],
    split: Split,
    inputs: Inputs,
    params: Params,
) -> Any:
    """The pairs lie along the axes that both arguments have. With none, each takes a call."""

    def one_call(pairs: Inputs) -> Any:
        lengths = iter(split(pairs["a"].size))
        shape = tuple(next(lengths) if is_shared else 1 for is_shared in shared)
        arrays = {
            name: pairs[name].astype(dtype, copy=False).reshape(shape[len(shape) - rank :])
            for name, (rank, dtype) in forms.items()
        }
        return call(shape, arrays)

    if any(shared):
        return one_call(inputs).reshape(inputs["a"].shape)
    pairs = zip(inputs["a"].reshape(-1, 1), inputs["b"].reshape(-1, 1), strict=True)
    found = [to_numpy(one_call({"a": a, "b": b})).copy() for a, b in pairs]
    return np.stack(found).reshape(inputs["a"].shape)


def _adapt(example: Arguments, call: Caller, limits: Limits) -> Adapted:
    a, b, shape = _read(example)
    for name in _typed(example):
        if not is_number(example[name]):
            example.format(name, FLOATS)
    if a.dtype != b.dtype and a.itemsize == b.itemsize:
        example.reject(f"no cases are in both {a.dtype} and {b.dtype}")
    pairs = zip(a.shape[::-1], b.shape[::-1], strict=False)
    shared = [False] * abs(a.ndim - b.ndim) + [m == n for m, n in pairs][::-1]
    names = iter(parts("n", sum(shared)))
    axes = [next(names) if is_shared else "" for is_shared in shared]
    limits.translate({"a": axes[len(shape) - a.ndim :], "b": axes[len(shape) - b.ndim :]})
    limits.narrow("1.." if any(shared) else "1..2048", "n")
    split = limits.split("n", sum(shared)) if any(shared) else Split(())
    forms = {"a": (a.ndim, a.dtype), "b": (b.ndim, b.dtype)}
    narrowest = _typed(example)[0]
    own = "f64" if is_number(example[narrowest]) else example.format(narrowest, FLOATS)
    function = partial(_run, call, forms, shared, split)
    # A contract has one convention at the poles. Under SciPy's a correctly rounded kernel would
    # fail the cases, and SciPy's own faults fail them under either.
    contract = _LOG_GAMMA if own == "f64" else "default"
    return Adapted(Kernel("beta", function, formats=[own], contract=contract), {})


def _contract(given: Arguments) -> str:
    return "" if _result_type(given) == np.float64 else _NARROW


BETA = Library(
    "scipy.special.beta", "beta", _signature, ("a", "b"), _call, _adapt, "scipy", _contract
)
