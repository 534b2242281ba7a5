"""Turns limits on a library's axes, such as "query.-1", into limits on an operation's."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from lastbit._core import InputError
from lastbit._limits import Sizes, size_words

_UNBOUNDED = 2**40


@dataclass(frozen=True)
class _Lengths:
    """A set of lengths. It never has 0: an example does not show that a kernel takes that."""

    step: int = 1
    least: int = 1
    most: int = _UNBOUNDED
    values: frozenset[int] | None = None

    @staticmethod
    def parse(axis: str, text: str) -> "_Lengths":
        if re.fullmatch(r"\d+(,\d+)*", text):
            return _Lengths(values=frozenset(map(int, text.split(","))))
        lengths = _Lengths()
        for part in text.lower().split(","):
            if part == "2^n":
                lengths &= _Lengths(values=_POWERS)
            elif re.fullmatch(r"[1-9]\d*n", part):
                lengths &= _Lengths(step=int(part[:-1]))
            elif (ends := re.fullmatch(r"(\d*)\.\.(\d*)", part)) and text.count("..") == 1:
                lengths &= _Lengths(least=int(ends[1] or 1), most=int(ends[2] or _UNBOUNDED))
            else:
                raise InputError(
                    f"'{text}' is no size for {axis}; write a list (64,128), a multiple (16n), "
                    "powers of two (2^n) or a range (1..8192)"
                )
        return lengths

    def __and__(self, other: "_Lengths") -> "_Lengths":
        lists = [each.values for each in (self, other) if each.values is not None]
        return _Lengths(
            math.lcm(self.step, other.step),
            max(self.least, other.least),
            min(self.most, other.most),
            frozenset.intersection(*lists) if lists else None,
        )

    def listed(self) -> Sequence[int]:
        span = range(-(-self.least // self.step) * self.step, self.most + 1, self.step)
        return span if self.values is None else sorted(n for n in self.values if n in span)

    def times(self, factor: int) -> "_Lengths":
        if self.values is not None:
            return _Lengths(values=frozenset(factor * n for n in self.listed()))
        return _Lengths(factor * self.step, factor * self.least, factor * self.most)

    def __str__(self) -> str:
        if self.values == _POWERS:
            return f"2^n,{replace(self, values=None)}"
        if self.values is not None:
            return ",".join(map(str, self.listed()))
        span = f"{self.least}..{self.most if self.most < _UNBOUNDED else ''}"
        return span if self.step == 1 else f"{self.step}n,{span}"


_POWERS = frozenset(2**power for power in range(31))


@dataclass(frozen=True)
class Split:
    """Shares one of the operation's axes out among several of a tensor's."""

    lengths: tuple[int | None, ...]
    """None for those that vary."""

    def __call__(self, total: int) -> tuple[int, ...]:
        rest = total // math.prod(length or 1 for length in self.lengths)
        found = []
        for place, length in enumerate(self.lengths):
            if length is None:
                is_last = None not in self.lengths[place + 1 :]
                length = rest if is_last else next((p for p in (2, 3, 5) if rest % p == 0), 1)
                rest //= length
            found.append(length)
        return tuple(found)


class Limits:
    """The user's sizes, and those that the example implies."""

    def __init__(self, op: str, sizes: Sizes | None) -> None:
        self._op = op
        words = (word.rpartition("=") for word in size_words(sizes))
        given = {axis: _Lengths.parse(axis, text) for axis, _, text in words}
        self._of_arguments = {axis: lengths for axis, lengths in given.items() if "." in axis}
        self._own = {axis: lengths for axis, lengths in given.items() if "." not in axis}

    def __contains__(self, axis: str) -> bool:
        return axis in self._own

    def translate(self, layouts: Mapping[str, Sequence[str]]) -> None:
        """`layouts` has the operation's name for each axis of each argument, or one of `parts`.

        An axis with no name has the length 1 in every case.
        """
        for key, lengths in self._of_arguments.items():
            name, _, place = key.rpartition(".")
            if name not in layouts:
                raise InputError(f"sizes names '{key}', but the tensors are {', '.join(layouts)}")
            rank = len(layouts[name])
            if not re.fullmatch(r"-?\d+", place) or not -rank <= int(place) < rank:
                raise InputError(f"sizes names '{key}', but {name} has {rank} axes")
            if axis := layouts[name][int(place)]:
                self._narrow(axis, lengths)
            elif 1 not in lengths.listed():
                raise InputError(f"sizes names '{key}', but that axis always has the length 1")

    def narrow(self, text: str, *axes: str) -> None:
        for axis in axes:
            self._narrow(axis, _Lengths.parse(axis, text))

    def split(self, axis: str, count: int) -> Split:
        """For `parts(axis, count)`. Beside a limited part, the others are as short as may be."""
        if count <= 1:
            self.narrow("1.." if count else "1", axis)
            return Split((None,) * count)
        given = [self._own.pop(part, None) for part in parts(axis, count)]
        if not any(given):
            self.narrow("1..", axis)
            return Split((None,) * count)
        limits = [lengths or _Lengths() for lengths in given]
        free = max(range(count), key=lambda i: (len(limits[i].listed()) > 1, bool(given[i]), i))
        fixed = tuple(None if i == free else limits[i].listed()[0] for i in range(count))
        self._narrow(axis, limits[free].times(math.prod(length or 1 for length in fixed)))
        return Split(fixed)

    def declared(self) -> dict[str, str]:
        return {axis: str(lengths) for axis, lengths in self._own.items()}

    def _narrow(self, axis: str, lengths: _Lengths) -> None:
        self._own[axis] = self._own.get(axis, _Lengths()) & lengths
        if not self._own[axis].listed():
            raise InputError(f"no length of {self._op}'s {axis} fits both sizes and the example")


def parts(axis: str, count: int) -> list[str]:
    """Names for the axes of a tensor whose lengths multiply to the operation's `axis`."""
    return [axis] if count == 1 else [f"{axis}[{place}]" for place in range(count)]
