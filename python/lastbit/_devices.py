"""What a Python kernel really runs on. Only libraries that are already imported are asked."""

import os
import sys
from collections.abc import Collection, Iterable
from typing import Any

from lastbit._arrays import is_instance

# The variable that makes each library imitate a GPU on the host.
_INTERPRETERS = {"triton": "TRITON_INTERPRET", "numba": "NUMBA_ENABLE_CUDASIM"}


def is_set_to_interpret(imports: Collection[str]) -> bool:
    return any(
        library in imports
        and os.environ.get(variable, "").lower() in ("1", "true", "on", "yes", "y")
        for library, variable in _INTERPRETERS.items()
    )


def _last_interpreted_grid() -> object:
    """Triton's interpreter makes a new tuple for each launch."""
    builder = getattr(sys.modules.get("triton.runtime.interpreter"), "interpreter_builder", None)
    return getattr(builder, "grid_dim", None)


def _torch_allocations() -> dict[int, int]:
    """How many there have been on each GPU."""
    cuda = getattr(sys.modules.get("torch"), "cuda", None)
    if cuda is None or not cuda.is_initialized():
        return {}
    return {
        index: cuda.memory_stats(index).get("allocation.all.allocated", 0)
        for index in range(cuda.device_count())
    }


def _accelerators_of(array: Any) -> list[str]:
    if is_instance(array, "torch", "Tensor") and array.is_cuda:
        return [sys.modules["torch"].cuda.get_device_name(array.device)]
    if is_instance(array, "jax", "Array"):
        return [device.device_kind for device in array.devices() if device.platform != "cpu"]
    if is_instance(array, "cupy", "ndarray"):
        properties = sys.modules["cupy"].cuda.runtime.getDeviceProperties(array.device.id)
        return [properties["name"].decode()]
    return []


class DeviceWatch:
    """Made just before a call of a kernel, and asked just after it."""

    def __init__(self) -> None:
        self._grid = _last_interpreted_grid()
        self._allocations = _torch_allocations()

    def interpreted(self) -> bool:
        return _last_interpreted_grid() is not self._grid

    def device(self, outputs: Iterable[Any]) -> str:
        """The accelerators that hold an output, or on which PyTorch allocated. Empty if none."""
        names = {name for output in outputs for name in _accelerators_of(output)}
        for index, count in _torch_allocations().items():
            if count > self._allocations.get(index, 0):
                names.add(sys.modules["torch"].cuda.get_device_name(index))
        return " and ".join(sorted(names))
