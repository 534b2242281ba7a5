"""The operators that have a lowering. PyTorch's decompositions turn most others into these."""

from collections.abc import Callable
from typing import Any, TypeVar

from lastbit._arrays import DTYPES
from lastbit._trace.values import Refusal

Lowering = Callable[..., Any]
_Function = TypeVar("_Function", bound=Lowering)

# By name, or by name and overload. Each takes the operator's arguments, with Values for tensors.
# One that has the parameter `call` also gets the traced call.
LOWERINGS: dict[str, Lowering] = {}
_TYPE_NAMES = {f"torch.{dtype.name}": name for name, dtype in DTYPES.items()}


def lowers(names: str) -> Callable[[_Function], _Function]:
    def register(function: _Function) -> _Function:
        LOWERINGS.update(dict.fromkeys(names.split(), function))
        return function

    return register


def type_name(dtype: Any) -> str:
    """The core's name for one of PyTorch's types."""
    if str(dtype) not in _TYPE_NAMES:
        raise Refusal(f"has no rule for the type {dtype}")
    return _TYPE_NAMES[str(dtype)]


def result_of(call: Any) -> Any:
    """A tensor with the shape and type of the call's first result."""
    value = call.meta["val"]
    return value[0] if isinstance(value, list | tuple) else value


def scalar_format(call: Any) -> str | None:
    """The 16-bit format to which PyTorch rounds a scalar that the call adds or compares."""
    names = {type_name(result_of(own).dtype) for own in call.all_input_nodes} - {"bool"}
    names = names or {type_name(result_of(call).dtype)}
    return min(names) if names <= {"f16", "bf16"} else None
