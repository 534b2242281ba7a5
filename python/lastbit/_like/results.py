"""Judges a result that is already computed."""

import json
import threading
from collections import OrderedDict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import torch

from lastbit import _core
from lastbit._arrays import pack
from lastbit._core import InputError
from lastbit._report import Report
from lastbit._trace.arguments import Arguments, leaves_like
from lastbit._trace.formula import Formula, Output, trace
from lastbit._trace.state import Fingerprint, TooLarge

_MOST_KEPT = 32
_kept: OrderedDict[Any, tuple[Formula, Any]] = OrderedDict()
_lock = threading.Lock()


def _formula_for(reference: Any, arguments: Arguments, tensors: Mapping[str, Any]) -> Formula:
    forms = [
        repr((name, own.shape, own.stride(), own.dtype, own.device, own.requires_grad))
        for name, own in tensors.items()
    ]
    settings = [torch.is_grad_enabled(), torch.get_default_dtype(), str(arguments.structure)]
    settings += [
        torch.is_autocast_enabled(own) and torch.get_autocast_dtype(own) for own in ("cpu", "cuda")
    ]
    try:
        known = Fingerprint(reference, arguments.others, arguments.keys, forms, settings)
    except (TooLarge, RecursionError):
        return trace(reference, arguments, tensors, {})
    with _lock:
        if known.key not in _kept:
            _kept[known.key] = trace(reference, arguments, tensors, {}), known.held
        _kept.move_to_end(known.key)
        if len(_kept) > _MOST_KEPT:
            _kept.popitem(last=False)
        return _kept[known.key][0]


def named_from_y(outputs: Sequence[Output]) -> list[Output]:
    """A formula's first output is always called y."""
    return [replace(outputs[0], name="y"), *outputs[1:]]


def picked(
    outputs: Sequence[Output], keys: Sequence[str], returned: Any, tensors: Mapping[str, Any]
) -> dict[str, Any]:
    """The outputs, among what a call has returned and the arguments that it was given."""
    places: dict[Any, Any] = {**dict(enumerate(leaves_like(returned, keys))), **tensors}
    return {own.name: places.get(own.source) for own in outputs}


def run_eagerly(
    reference: Any, arguments: Arguments, formula: Formula, tensors: Mapping[str, Any]
) -> tuple[Any, dict[str, Any]] | None:
    """What PyTorch returns, and its copies of the arguments. None if it has no such kernel."""
    copies = {
        name: own.detach().clone().requires_grad_(own.requires_grad)
        for name, own in tensors.items()
    }
    # A batch norm would otherwise change the user's running statistics.
    state = [(own, own.clone()) for own in formula.constants.values() if not own.requires_grad]
    try:
        return arguments.call(reference, copies), copies
    except Exception:
        return None
    finally:
        for own, before in state:
            if not torch.equal(own, before):
                own.copy_(before)


def _outputs_for(formula: Formula, actual: Any) -> tuple[list[Output], dict[str, Any]]:
    given = leaves_like(actual, formula.keys)
    outputs = [
        own for own in formula.outputs if isinstance(own.source, int) or not formula.returned
    ]
    wanted = formula.returned or len(outputs)
    if len(given) != wanted:
        verb = "returns" if formula.returned else "changes"
        raise InputError(f"the reference {verb} {wanted} tensors, and actual has {len(given)}")
    places = [own.source if isinstance(own.source, int) else i for i, own in enumerate(outputs)]
    pairs = [
        (own, given[i]) for own, i in zip(outputs, places, strict=True) if given[i] is not None
    ]
    if not pairs:
        raise InputError("actual has no tensor to judge")
    outputs = named_from_y([own for own, _ in pairs])
    return outputs, {own.name: pair[1] for own, pair in zip(outputs, pairs, strict=True)}


def judge(
    actual: Any, reference: Any, args: Sequence[Any], kwargs: Mapping[str, Any], contract: str
) -> Report:
    arguments = Arguments(reference, args, kwargs)
    tensors = arguments.tensors_in(args, kwargs)
    formula = _formula_for(reference, arguments, tensors)
    formula.refuse_aliases(tensors)
    outputs, got = _outputs_for(formula, actual)
    params = json.dumps({"formula": formula.text(outputs, {})})
    inputs = pack({**tensors, **formula.constants})

    def eager() -> Any:
        ran = run_eagerly(reference, arguments, formula, tensors)
        return ran and pack(picked(outputs, formula.keys, *ran))

    return Report(*_core.check_formula(params, inputs, pack(got), contract, eager))
