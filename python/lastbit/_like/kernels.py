"""Makes a function that is called as its reference is into a Kernel."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import torch

from lastbit._arrays import to_numpy, to_torch
from lastbit._core import InputError
from lastbit._kernel import Inputs, Kernel, Observed, Params, plain_name
from lastbit._like.cases import Cases
from lastbit._like.results import picked
from lastbit._trace.arguments import Arguments
from lastbit._trace.formula import may_overlap


def _require_unchanged(name: str, before: bytes, after: Any, outputs: Iterable[Any]) -> None:
    """A kernel may write its result over an input."""
    results = [own for own in outputs if isinstance(own, torch.Tensor)]
    is_same = before == to_numpy(after).tobytes()
    if not is_same and not any(may_overlap(after, own) for own in results):
        raise InputError(f"the kernel changed {name}, which the reference only reads")


class _Caller:
    """It holds no tensor and no formula, so that it can be sent to another process."""

    def __init__(self, kernel: Callable[..., Any], cases: Cases) -> None:
        self.kernel = kernel
        self._arguments = cases.arguments
        self._outputs = [replace(own, value=None) for own in cases.outputs]  # type: ignore[arg-type]
        self._keys = cases.own.example.keys
        self._places = {
            name: (own.device, own.requires_grad) for name, own in cases.own.tensors.items()
        }

    def __call__(self, inputs: Inputs, _params: Params) -> Any:
        tensors = {
            name: to_torch(inputs[name], device).requires_grad_(needs_grad)
            for name, (device, needs_grad) in self._places.items()
        }
        changed = {own.source for own in self._outputs}
        before = {name: inputs[name].tobytes() for name in tensors if name not in changed}
        returned = self._arguments.call(self.kernel, tensors)
        if returned is NotImplemented:
            return returned
        seen = returned if isinstance(returned, Observed) else Observed(returned)
        outputs = picked(self._outputs, self._keys, seen.outputs, tensors)
        for name, own in before.items():
            _require_unchanged(name, own, tensors[name], outputs.values())
        return replace(seen, outputs=outputs)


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
    like = getattr(cases.reference, "__name__", type(cases.reference).__name__)
    return Kernel(
        "formula",
        _Caller(kernel, cases),
        plain_name(kernel),
        description=f"like {like}, in PyTorch {torch.__version__}",
        cases=cases,
    )
