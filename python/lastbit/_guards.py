"""Sees a Python kernel write where it should not: round its inputs, or into earlier outputs."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from lastbit._arrays import DTYPES, HALF_BYTES, Array, Packed, allocation_of, pack

# For each input that is not contiguous: its strides, and how far it lies past an aligned address.
# Both count elements.
Placements = Mapping[str, tuple[Sequence[int], int]]

_GUARD_BYTES = 4096
_ALIGNMENT = 256
# A larger output is not kept, since the next case may need the device's memory.
_MOST_KEPT_BYTES = 1 << 24


def _span(shape: Sequence[int], strides: Sequence[int]) -> int:
    reaches = ((length - 1) * stride for length, stride in zip(shape, strides, strict=True))
    return 1 + sum(reaches) if math.prod(shape) else 0


def _filler(dtype: np.dtype[Any]) -> int:
    """A byte that is NaN in each type that has one, and is valid in the others."""
    if dtype.name.endswith("fnuz"):
        return 0x80
    return 1 if dtype == np.bool_ else 0x0F if dtype in HALF_BYTES else 0xFF


class _Guarded:
    """One input between two guard zones. They and its gaps hold NaN, so that reading them shows."""

    def __init__(
        self,
        spelling: str,
        shape: list[int],
        data: bytes,
        place: tuple[Sequence[int], int],
        room: int,
    ) -> None:
        dtype = DTYPES[spelling]
        strides, misalignment = place
        self._filler = _filler(dtype)
        length = _span(shape, strides) * dtype.itemsize
        guard = _GUARD_BYTES + min(length, 1 << 16) // _ALIGNMENT * _ALIGNMENT
        total = 2 * guard + 2 * _ALIGNMENT + room * dtype.itemsize
        self._buffer = np.full(total, self._filler, np.uint8)
        aligned = guard + -self._buffer.ctypes.data % _ALIGNMENT
        self._first = aligned + misalignment * dtype.itemsize
        self._end = self._first + length
        self._steps = [stride * dtype.itemsize for stride in strides]
        self._shape = shape
        self._bits = np.dtype(f"u{dtype.itemsize}")
        self._elements(self._buffer)[...] = np.frombuffer(data, self._bits).reshape(shape)
        self.array = self._elements(self._buffer).view(dtype)
        self._has_gaps = length > len(data)

    def _elements(self, buffer: Array) -> Array:
        return np.ndarray(self._shape, self._bits, buffer, self._first, self._steps)

    def stray_write(self) -> str:
        """Where the first changed byte outside the elements is. The kernel may change those."""
        before = np.flatnonzero(self._buffer[: self._first] != self._filler)
        if before.size:
            return f"{self._first - before[0]} bytes before the start"
        after = np.flatnonzero(self._buffer[self._end :] != self._filler)
        if after.size:
            return f"{after[0]} bytes past the end"
        if not self._has_gaps:
            return ""
        gaps = self._buffer ^ np.uint8(self._filler)
        self._elements(gaps)[...] = 0
        return f"in the padding at byte {gaps.nonzero()[0][0] - self._first}" if gaps.any() else ""


class GuardedInputs:
    def __init__(self, inputs: Packed, placements: Placements) -> None:
        places = {
            name: placements.get(name)
            or ([math.prod(max(n, 1) for n in shape[axis + 1 :]) for axis in range(len(shape))], 0)
            for name, (_, shape, _) in inputs.items()
        }
        self._inputs = {}
        for name, (spelling, shape, data) in inputs.items():
            # A tensor that is read with another's strides must give wrong values, and not a crash.
            room = max(
                _span(shape, places[other][0]) for other in inputs if inputs[other][1] == shape
            )
            self._inputs[name] = _Guarded(spelling, shape, data, places[name], room)

    def arrays(self) -> dict[str, Array]:
        return {name: guarded.array for name, guarded in self._inputs.items()}

    def stray_writes(self) -> list[str]:
        places = {name: guarded.stray_write() for name, guarded in self._inputs.items()}
        return [f"the kernel wrote {place} of {name}" for name, place in places.items() if place]


class EarlierOutputs:
    """Keeps the outputs of one call until the next is over. They belong to the caller by then."""

    def __init__(self) -> None:
        self._kept: dict[str, tuple[Any, tuple[int, int], bytes]] = {}

    def replace(self, outputs: Mapping[str, Any], packed: Packed) -> list[str]:
        """Says which have changed. A kernel that returns the same memory again may reuse it."""
        places = {name: place for name in packed if (place := allocation_of(outputs[name]))}
        changed = [
            f"the kernel changed the {name} of its previous call"
            for name, (array, (first, end), data) in self._kept.items()
            if not any(first < last and start < end for start, last in places.values())
            and pack({name: array})[name][2] != data
        ]
        self._kept = {
            name: (outputs[name], place, packed[name][2])
            for name, place in places.items()
            if len(packed[name][2]) <= _MOST_KEPT_BYTES
        }
        return changed

    def forget(self) -> None:
        self._kept = {}
