"""Makes a function that is called as its reference is into a Kernel."""

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import torch

from lastbit._arrays import to_torch
from lastbit._core import InputError
from lastbit._kernel import Inputs, Kernel, Observed, Params
from lastbit._like.cases import Cases
from lastbit._like.results import picked
from lastbit._trace.arguments import Arguments


class _Caller:
    """It holds no tensor and no formula, so that it can be sent to another process."""

    def __init__(self, kernel: Callable[..., Any], cases: Cases) -> None:
        self.kernel = kernel
        self._arguments = cases.arguments
        self._outputs = [replace(own, value=None) for own in cases.outputs]  # type: ignore[arg-type]
        self._places = {
            name: (own.device, own.requires_grad) for name, own in cases.own.tensors.items()
        }

    def __call__(self, inputs: Inputs, _params: Params) -> Any:
        tensors = {
            name: to_torch(inputs[name], device).requires_grad_(needs_grad)
            for name, (device, needs_grad) in self._places.items()
        }
        returned = self._arguments.call(self.kernel, tensors)
        if returned is NotImplemented:
            return returned
        seen = returned if isinstance(returned, Observed) else Observed(returned)
        return replace(seen, outputs=picked(self._outputs, seen.outputs, tensors))


def _checked_bounds(bounds: Any) -> dict[str, tuple[float, float]]:
    try:
        ends = {
            str(name): (
                float("-inf" if low is None else low),
                float("inf" if high is None else high),
            )
            for name, (low, high) in (bounds or {}).items()
        }
    except (AttributeError, TypeError, ValueError):
        raise InputError(f'bounds must be a dict such as {{"p": (0, 1)}}, not {bounds!r}') from None
    for name, (low, high) in ends.items():
        if not low <= high:
            raise InputError(f"the bounds of {name} must be the least and then the greatest value")
    return ends


def cases_of(
    reference: Any,
    args: Sequence[Any],
    kwargs: Mapping[str, Any],
    sizes: Sequence[str],
    fixed: Sequence[str],
    bounds: Any,
) -> Cases:
    arguments = Arguments(reference, args, kwargs)
    tensors = arguments.tensors_in(args, kwargs)
    return Cases(reference, arguments, tensors, sizes, fixed, _checked_bounds(bounds))


def kernel_of(kernel: Callable[..., Any], cases: Cases) -> Kernel:
    named = kernel
    while isinstance(named, functools.partial):
        named = named.func
    like = getattr(cases.reference, "__name__", type(cases.reference).__name__)
    return Kernel(
        "formula",
        _Caller(kernel, cases),
        getattr(named, "__name__", type(named).__name__),
        description=f"like {like}, in PyTorch {torch.__version__}",
        cases=cases,
    )
