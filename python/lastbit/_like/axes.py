"""Finds which axes of an example may vary and which must agree, by trying the reference on them."""

import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from lastbit import _core
from lastbit._core import InputError

Place = tuple[str, int]
Shapes = dict[str, tuple[int, ...]]
# One for each free axis.
Lengths = tuple[int, ...]

_MOST_TRIES = 100
_MOST_GROUPS = 45


@dataclass
class Axis:
    """Axes that change together. Each has a whole multiple of one length."""

    factors: dict[Place, int]
    example: int
    step: int = 1
    limits: list[tuple[Place, str]] = field(default_factory=list)

    def allows(self, length: int) -> bool:
        return length % self.step == 0 and all(
            _core.lengths_near([limit], own := length * self.factors[place])[0] == own
            for place, limit in self.limits
        )

    def near(self, wanted: int) -> int | None:
        """The length that the limits allow next above, or else below."""
        for side, sign in ((1, 1), (0, -1)):
            length = wanted
            for _ in range(_MOST_TRIES):
                if length < 1 or self.allows(length):
                    break
                ends = [
                    _core.lengths_near([limit], length * self.factors[place])[side]
                    / self.factors[place]
                    for place, limit in [
                        *self.limits,
                        (
                            min(self.factors, key=self.factors.__getitem__),
                            f"{self.step * min(self.factors.values())}n",
                        ),
                    ]
                ]
                length = 0 if 0 in ends else sign * math.ceil(max(sign * end for end in ends))
            if length >= 1 and self.allows(length):
                return length
        return None


def _groups_to_try(places: Sequence[Place], shapes: Shapes) -> Iterator[Sequence[Place]]:
    """The likely groups of axes of one length, the smallest first."""

    def distance(place: Place) -> int:
        return len(shapes[place[0]]) - place[1]

    # Axes that broadcast together stand equally far from the end.
    aligned = [[own for own in places if distance(own) == end] for end in {*map(distance, places)}]
    for size in range(1, len(places) + 1):
        pools = [*aligned, places]
        for pool in (
            own for own in pools if size == 1 or math.comb(len(own), size) <= _MOST_GROUPS
        ):
            yield from itertools.combinations(pool, size)


class Axes:
    def __init__(
        self,
        shapes: Shapes,
        fixed: Iterable[str],
        ties: Sequence[tuple[Place, Place]],
        fits: Callable[[Shapes], bool],
    ) -> None:
        self._shapes = shapes
        self._fits = fits
        self._known: dict[tuple[tuple[int, ...], ...], bool] = {}
        self.free: list[Axis] = []
        places = [
            (name, axis)
            for name, shape in shapes.items()
            for axis, length in enumerate(shape)
            if length > 1 and name not in fixed
        ]
        for group in self._tied(self._groups_among(places), ties):
            common = math.gcd(*map(self._length_of, group))
            self.free.append(Axis({own: self._length_of(own) // common for own in group}, common))
        for i, axis in enumerate(self.free):
            steps = (step for step in range(1, axis.example + 1) if axis.example % step == 0)
            axis.step = next(
                (
                    step
                    for step in steps
                    if self.fit(self._with(self.example, i, axis.example + step))
                ),
                axis.example,
            )

    @property
    def example(self) -> Lengths:
        return tuple(axis.example for axis in self.free)

    def is_last(self, position: int) -> bool:
        """Whether that free axis is the last of some tensor."""
        return any(
            axis == len(self._shapes[name]) - 1 for name, axis in self.free[position].factors
        )

    def _length_of(self, place: Place) -> int:
        return self._shapes[place[0]][place[1]]

    def _changed(self, lengths: Mapping[Place, int]) -> Shapes:
        return {
            name: tuple(lengths.get((name, axis), length) for axis, length in enumerate(shape))
            for name, shape in self._shapes.items()
        }

    def _fit_shapes(self, shapes: Shapes) -> bool:
        key = tuple(shapes.values())
        if key not in self._known:
            self._known[key] = self._fits(shapes)
        return self._known[key]

    def _can_double(self, group: Iterable[Place]) -> bool:
        return self._fit_shapes(self._changed({own: 2 * self._length_of(own) for own in group}))

    def _groups_among(self, places: list[Place]) -> list[list[Place]]:
        found: list[list[Place]] = []
        left: list[list[Place]] = []
        for length in dict.fromkeys(map(self._length_of, places)):
            alike = [own for own in places if self._length_of(own) == length]
            for group in _groups_to_try(list(alike), self._shapes):
                if set(group) <= set(alike) and self._can_double(group):
                    found.append(list(group))
                    alike = [own for own in alike if own not in group]
            if alike and self._can_double(alike):
                found.append(alike)
            elif alike:
                left.append(alike)
        # What remains may go with axes of other lengths, or with one that can also grow alone.
        for size in (2, 3, 4):
            tries = (own for own in itertools.combinations(left + found, size) if own[0] in left)
            for parts in list(itertools.islice(tries, _MOST_TRIES // 4)):
                joined = [own for part in parts for own in part]
                if (
                    all(part in left + found for part in parts)
                    and parts[0] in left
                    and self._can_double(joined)
                ):
                    left = [part for part in left if part not in parts]
                    found = [*(part for part in found if part not in parts), joined]
        return sorted(found, key=lambda group: min(map(places.index, group)))

    def _tied(
        self, groups: list[list[Place]], ties: Sequence[tuple[Place, Place]]
    ) -> list[list[Place]]:
        """Joins the groups that the user has tied, and those that kernels take to be equal."""
        firsts = [own for group in groups for own in group if own[1] == 0]
        batches = [
            (a, b)
            for a, b in itertools.combinations(firsts, 2)
            if self._length_of(a) == self._length_of(b)
            and len(self._shapes[a[0]]) == len(self._shapes[b[0]]) > 2
        ]
        # Attention's values nearly always have the width of its keys.
        lasts = [own for group in groups for own in group if own[1] == 3]
        batches += [
            (a, b)
            for a, b in itertools.combinations(lasts, 2)
            if self._shapes[a[0]] == self._shapes[b[0]]
        ]
        for a, b in [*ties, *batches]:
            if self._length_of(a) != self._length_of(b):
                raise InputError("{}.{} and {}.{} must be equal in the example too".format(*a, *b))
            joined = [own for group in groups if a in group or b in group for own in group]
            groups = [group for group in groups if a not in group and b not in group]
            # An axis that is tied to a fixed one is fixed.
            groups += [joined] * (a in joined and b in joined)
        return groups

    def limit(self, place: Place, text: str) -> None:
        """Raises InputError if no length that the reference takes meets it."""
        length = self._length_of(place)
        axis = next((own for own in self.free if place in own.factors), None)
        if axis is not None:
            axis.limits.append((place, text))
            if axis.near(axis.example) is None:
                raise InputError(f"no length of {place[0]}.{place[1]} meets all of its sizes")
        elif _core.lengths_near([text], length)[0] != length:
            raise InputError(
                f"{place[0]}.{place[1]} cannot be {text}, since it stays {length} as in the example"
            )

    def shapes_for(self, lengths: Lengths) -> Shapes:
        pairs = zip(self.free, lengths, strict=True)
        return self._changed(
            {place: own * factor for axis, own in pairs for place, factor in axis.factors.items()}
        )

    def lengths_in(self, shapes: Shapes) -> Lengths | None:
        """None unless the shapes keep every agreement and limit."""
        firsts = [next(iter(axis.factors.items())) for axis in self.free]
        lengths = tuple(shapes[name][axis] // factor for (name, axis), factor in firsts)
        return lengths if self.shapes_for(lengths) == shapes and self.allow(lengths) else None

    def allow(self, lengths: Lengths) -> bool:
        return all(
            own > 0 and axis.allows(own) for axis, own in zip(self.free, lengths, strict=True)
        )

    def fit(self, lengths: Lengths) -> bool:
        return self._fit_shapes(self.shapes_for(lengths))

    @staticmethod
    def _with(lengths: Lengths, position: int, length: int) -> Lengths:
        return (*lengths[:position], length, *lengths[position + 1 :])

    def nearest(self, wanted: Sequence[int]) -> Lengths | None:
        """Lengths near those that both the limits and the reference take."""
        lengths = tuple(axis.near(own) or 0 for axis, own in zip(self.free, wanted, strict=True))
        if self.fit(lengths):
            return lengths
        # A window needs room, so each axis in turn takes the least length that will do.
        found = tuple(axis.near(axis.example) or 0 for axis in self.free)
        for i, axis in enumerate(self.free):
            tries = [lengths[i], *(axis.near((lengths[i] << shift) + 1) or 0 for shift in range(7))]
            tries = [own for own in tries if own == lengths[i] or own < found[i]]
            found = next((own for t in tries if self.fit(own := self._with(found, i, t))), found)
        return found if self.fit(found) else None

    def names(self) -> dict[str, list[str]]:
        """For a shrinker, which cuts the axes of one name alike."""
        names = {name: [""] * len(shape) for name, shape in self._shapes.items()}
        for axis in self.free:
            if set(axis.factors.values()) == {1}:
                for name, position in axis.factors:
                    names[name][position] = "{}.{}".format(*next(iter(axis.factors)))
        return names
