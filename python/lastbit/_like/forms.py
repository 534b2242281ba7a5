"""The sizes at which a reference is tried."""

import math
from collections.abc import Callable, Iterator, Sequence

from lastbit._like.axes import Axes, Lengths

TIERS = ("smoke", "standard", "exhaustive")
# They are distinct, so that two axes that a kernel confuses have different lengths.
_FEW = (5, 3, 7, 2, 6, 4)
_SHORT = (19, 13, 11, 17, 23, 9)
_MEDIUM = (301, 67, 133, 43, 77, 37)
# By tier. Work counts elements, and thirty-seconds of a multiply-add.
_LONG = ((4099,), (16384, 66001), (262147,))
_MOST_ELEMENTS = (1 << 18, 1 << 22, 1 << 23)
_MOST_WORK = (1 << 22, 1 << 25, 1 << 26)


class Forms:
    """`inner` lists the axes along which the formula works, the most important first."""

    def __init__(
        self, axes: Axes, inner: Sequence[int], work: Callable[[Lengths], float], has_tiles: bool
    ) -> None:
        self._axes = axes
        self._inner = list(inner)
        self._outer = [i for i in reversed(range(len(axes.free))) if i not in inner]
        self._work = work
        self._has_tiles = has_tiles
        self._settled: dict[tuple[Lengths, int], Lengths | None] = {}

    def _mixed(self, inner: Sequence[int], outer: Sequence[int]) -> list[int]:
        lengths = [0] * len(self._axes.free)
        # A product's result is cut into tiles along two axes.
        if self._has_tiles and outer[0] > 8:
            outer = [outer[0], outer[0] + 4 if outer[0] % 16 else 32, *outer[1:]]
        for positions, wanted in ((self._inner, inner), (self._outer, outer)):
            for turn, position in enumerate(positions):
                lengths[position] = wanted[turn % len(wanted)]
        return lengths

    def _stretched(self, position: int, length: int) -> list[int]:
        lengths = self._mixed(_SHORT, _FEW)
        lengths[position] = length
        return lengths

    def _tied(self, lengths: Sequence[int]) -> list[int]:
        """The longest axis takes along those that equal it in the example.

        A causal mask shows few of many keys to few queries.
        """
        longest = max(range(len(lengths)), key=lengths.__getitem__, default=0)
        example = self._axes.example
        return [
            lengths[longest] if example[i] == example[longest] else own
            for i, own in enumerate(lengths)
        ]

    def for_values(self, form: str) -> list[int]:
        if form == "long" and self._inner:
            return self._stretched(self._inner[0], 2053)
        if form == "short":
            return self._mixed(_SHORT, (12, 3, 2))
        return self._tied(self._mixed(_MEDIUM, (21, 3, 2)))

    def for_sizes(self, tier: int) -> Iterator[tuple[str, str, list[int]]]:
        """Those that the tier adds: a design, a variant, and the lengths that it wants."""
        count = len(self._axes.free)
        if tier == 0:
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
            is_row = position in self._inner or self._axes.is_last(position)
            for length in _LONG[tier] if is_row or tier else (263,):
                yield "long", f"{turn}_{length}", self._stretched(position, length)
            if turn == 0:
                yield "long", f"tied_{tier}", self._tied(self._stretched(position, _LONG[tier][0]))
            for length in (1, 15, 17, 255, 257, 511, 513, 1025, 2047) if tier == 1 else ():
                yield "ragged", f"{turn}_{length}", self._stretched(position, length)

    def _excess(self, lengths: Lengths, tier: int) -> float:
        shapes = self._axes.shapes_for(lengths)
        varied = {name for axis in self._axes.free for name, _ in axis.factors}
        largest = max((math.prod(shapes[name]) for name in varied), default=0)
        if largest > _MOST_ELEMENTS[tier]:
            return largest / _MOST_ELEMENTS[tier]
        return self._work(lengths) / _MOST_WORK[tier]

    def settled(self, wanted: Sequence[int], tier: int) -> Lengths | None:
        """The nearest lengths that are allowed. If they cost much, the lesser axes are cut."""
        key = (tuple(wanted), tier)
        if key not in self._settled:
            self._settled[key] = self._settle(list(wanted), tier)
        return self._settled[key]

    def _settle(self, wanted: list[int], tier: int) -> Lengths | None:
        longest = max(wanted, default=0)
        shares = [max(longest / 8, 1) if own == longest else 1 for own in wanted]
        lengths = self._axes.nearest(wanted)
        while lengths and (excess := self._excess(lengths, tier)) > 1:
            before = list(wanted)
            while excess > 1 and max(wanted) > 1:
                cut = max(range(len(wanted)), key=lambda i: (wanted[i] > 1) * wanted[i] / shares[i])
                # An odd length stays odd, and so ragged.
                wanted[cut] = wanted[cut] // 2 | (wanted[cut] > 3 and wanted[cut] % 2)
                excess /= 2
            # Fixed tensors and limits may cost that much at any lengths.
            if wanted == before or (shorter := self._axes.nearest(wanted)) in (None, lengths):
                break
            lengths = shorter
        return lengths
