"""Runs a back end's kernels for the core, in this process."""

import traceback
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Protocol

from lastbit import _core
from lastbit._arrays import Packed, pack
from lastbit._core import InputError
from lastbit._devices import DeviceWatch
from lastbit._guards import EarlierOutputs, GuardedInputs, Placements
from lastbit._kernel import Backend, Kernel, Observed, Unsupported
from lastbit._params import params_from


@dataclass(frozen=True)
class Execution:
    status: str
    message: str = ""
    kind: str = ""  # of the finding, for a failure
    outputs: Packed = field(default_factory=dict)
    nan_places: Sequence[str] = ()
    strided: bool = False  # whether the kernel got the layouts that were asked for
    stray_writes: Sequence[str] = ()
    changed_earlier_outputs: bool = False
    device: str = ""  # the accelerator that the kernel was seen to use
    interpreted: bool = False


class Session(Protocol):
    """One thread's connection to a back end. A `timeout` of 0 asks for the default."""

    def run(
        self, kernel: int, inputs: Packed, params: str, placements: Placements, timeout: float
    ) -> Execution: ...


@dataclass(frozen=True)
class Binding:
    """A back end as the core takes it."""

    backend: Backend
    connect: Callable[[], Session]
    replay_arguments: str
    sources: Sequence[str]  # a hash for each kernel
    libraries: Sequence[str]


def printable(text: str) -> str:
    return text.encode(errors="backslashreplace").decode()


def describe(error: BaseException) -> str:
    """The exception, and the line that raised it."""
    text = traceback.format_exception_only(error)[0 if not isinstance(error, SyntaxError) else -1]
    frames = traceback.extract_tb(error.__traceback__)
    place = f" ({Path(frames[-1].filename).name}:{frames[-1].lineno})" if frames else ""
    return printable(text.strip() + place)


def named_outputs(op: str, returned: Any) -> Mapping[str, Any]:
    if isinstance(returned, Mapping):
        return returned
    names = _core.outputs(op)
    if not isinstance(returned, tuple) or not returned or not hasattr(returned[0], "shape"):
        return {names[0]: returned}
    # A tuple of NumPy's scalars is one array.
    if len(returned) != 2 and len(names) == 1 and returned[0].shape == ():
        return {names[0]: returned}
    # What follows the operation's outputs is named by its place, and is not judged.
    return dict(zip([*names, *map(str, range(len(names), len(returned)))], returned, strict=False))


class LocalSession:
    def __init__(self, kernels: Sequence[Kernel]) -> None:
        self._kernels = kernels
        self._earlier = EarlierOutputs()
        self._last_kernel = -1

    def run(
        self, kernel: int, inputs: Packed, params: str, placements: Placements, timeout: float
    ) -> Execution:
        chosen = self._kernels[kernel]
        # Two kernels of one library may share their buffers.
        if kernel != self._last_kernel:
            self._earlier.forget()
        self._last_kernel = kernel
        if chosen.strided and placements:
            execution = self._call(chosen, GuardedInputs(inputs, placements), params)
            # A kernel that declines the case's own layout may still take the contiguous one.
            if execution.status != "skip":
                return replace(execution, strided=True)
        return self._call(chosen, GuardedInputs(inputs, {}), params)

    def _call(self, kernel: Kernel, inputs: GuardedInputs, params: str) -> Execution:
        execution = self._outputs_of(kernel, inputs, params)
        if execution.status != "pass":
            self._earlier.forget()
        return execution

    def _outputs_of(self, kernel: Kernel, inputs: GuardedInputs, params: str) -> Execution:
        try:
            watch = DeviceWatch()
            returned = kernel.function(inputs.arrays(), params_from(params))
            if returned is NotImplemented:
                raise Unsupported
            seen = returned if isinstance(returned, Observed) else Observed(returned)
            named = named_outputs(kernel.op, seen.outputs)
            # A device may report its error only now, when the outputs are read.
            outputs = pack(named)
            changed = self._earlier.replace(named, outputs)
            device = watch.device(named.values())
        except Unsupported as declined:
            return Execution("skip", printable(str(declined)) or "the kernel declines the case")
        except InputError as error:
            return Execution("fail", printable(str(error)), "runtime")
        except (Exception, SystemExit) as error:
            return Execution("fail", f"the kernel raised {describe(error)}", "runtime")
        return Execution(
            "pass",
            outputs=outputs,
            nan_places=[printable(str(place)) for place in seen.nan_places],
            stray_writes=inputs.stray_writes() + changed,
            changed_earlier_outputs=bool(changed),
            device=device,
            interpreted=watch.interpreted(),
        )
