"""The sizes at which a reference is tried."""

import math
from collections.abc import Iterator, Sequence

from lastbit._like.axes import Axes

# They are distinct, so that two axes that a kernel confuses have different lengths.
_FEW = (5, 3, 7, 2, 6, 4)
_SHORT = (19, 13, 11, 17, 23, 9)
_MEDIUM = (301, 67, 133, 43, 77, 37)
_LONG = {
    "smoke": (4099,),
    "standard": (4099, 16384, 66001),
    "exhaustive": (4099, 16384, 66001, 262147),
}


class Forms:
    """`inner` lists the axes along which the formula works, the most important first."""

    def __init__(self, axes: Axes, inner: Sequence[int], tier: str) -> None:
        self._axes = axes
        self._inner = list(inner)
        self._outer = [i for i in reversed(range(len(axes.free))) if i not in inner]
        self._tier = tier

    def _mixed(self, inner: Sequence[int], outer: Sequence[int]) -> list[int]:
        lengths = [0] * len(self._axes.free)
        for positions, wanted in ((self._inner, inner), (self._outer, outer)):
            for turn, position in enumerate(positions):
                lengths[position] = wanted[turn % len(wanted)]
        return lengths

    def _stretched(self, position: int, length: int) -> list[int]:
        lengths = self._mixed(_SHORT, _FEW)
        lengths[position] = length
        return lengths

    def for_values(self, form: str) -> list[int]:
        if form == "long" and self._inner:
            return self._stretched(self._inner[0], 2053)
        return (
            self._mixed(_SHORT, (12, 3, 2)) if form == "short" else self._mixed(_MEDIUM, (21, 3, 2))
        )

    def for_sizes(self) -> Iterator[tuple[str, str, list[int]]]:
        """A design, a variant, and the lengths that it wants."""
        count = len(self._axes.free)
        yield "ordinary", "", self._mixed((256, 64, 128), (48, 4, 2))
        yield "small", "1", [1] * count
        yield "small", "2", self._mixed((2, 3), (3, 2))
        yield "small", "7", self._mixed((7, 5, 8), (40, 2, 3))
        yield "ragged", "below", self._mixed((127, 63, 31), (31, 3, 2))
        yield "ragged", "above", self._mixed((129, 65, 33), (33, 2, 3))
        yield "ragged", "even", self._mixed((1000, 40, 100), (10, 6, 2))
        yield "aligned", "16", self._mixed((16, 32), (16, 2, 4))
        yield "aligned", "1024", self._mixed((1024, 128, 32), (8, 2, 1))
        yield "aligned", "square", [64] * count
        for turn, position in enumerate([*self._inner, *self._outer]):
            if position in self._inner:
                for length in _LONG[self._tier]:
                    yield "long", f"{turn}_{length}", self._stretched(position, length)
            else:
                yield "long", f"{turn}_263", self._stretched(position, 263)
            if self._tier != "smoke":
                for length in (1, 15, 17, 255, 257, 511, 513, 1025, 2047):
                    yield "ragged", f"{turn}_{length}", self._stretched(position, length)

    def affordable(self, wanted: Sequence[int]) -> list[int]:
        """It shortens the lesser axes first, until the inputs and their products are small."""
        lengths = list(wanted)
        most = 1 << (18 if self._tier == "smoke" else 22)
        longest = max(range(len(lengths)), key=lengths.__getitem__, default=0)

        def is_too_large() -> bool:
            shapes = self._axes.shapes_for(tuple(lengths))
            varied = {name for axis in self._axes.free for name, _ in axis.factors}
            largest = max((math.prod(shapes[name]) for name in varied), default=0)
            return largest > most or math.prod(lengths) > most << 4

        while is_too_large() and (others := [i for i, own in enumerate(lengths) if own > 1]):
            cut = max(
                others, key=lambda i: lengths[i] / (lengths[longest] / 8 if i == longest else 1)
            )
            lengths[cut] = lengths[cut] // 2 | lengths[cut] % 2 * (lengths[cut] > 3)
        return lengths
