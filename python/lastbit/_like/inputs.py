"""Builds one input of a case: hard where a design says so, and always valid."""

import math
from collections.abc import Sequence
from typing import Any

import ml_dtypes
import numpy as np

from lastbit._arrays import Array
from lastbit._like.designs import Design, Draw
from lastbit._like.roles import Role

# A mask hides a score by adding at least this much less.
_HIDDEN = -1e4


class Source:
    """What the example shows of one argument."""

    def __init__(self, example: Array, bounds: tuple[float, float] | None) -> None:
        self.example = example
        self._bounds = bounds
        self._is_float = example.dtype.kind not in "iub"
        flat = example.reshape(-1)
        sample = flat[:: max(flat.size >> 16, 1) | 1]
        with np.errstate(invalid="ignore"):
            self._sample = sample.astype(float) if self._is_float else sample
        self._finite = self._sample[np.isfinite(self._sample) & (self._sample > _HIDDEN)]
        kinds = np.unique(self._sample)
        self._is_mask = example.dtype == bool or (
            self._is_float
            and sample.size > 3
            and (
                kinds.tolist() == [0, 1] or (0 in kinds and kinds[0] <= _HIDDEN and len(kinds) == 2)
            )
        )

    def build(
        self, random: np.random.Generator, shape: Sequence[int], role: Role, design: Design | None
    ) -> Array:
        if self.example.size == 0 or (
            self.example.size == 1 and self._is_float and not self._bounds
        ):
            return np.resize(self.example, shape)
        if self._is_mask:
            values = self._mask(random, shape)
        elif self._is_float:
            values = self._floats(random, shape, role, design)
        else:
            values = self._integers(random, shape, role)
        return np.asarray(values).astype(self.example.dtype)

    def _mask(self, random: np.random.Generator, shape: Sequence[int]) -> Any:
        """A triangle stays one, since a kernel may count on that."""
        if self.example.ndim >= 2 and min(self.example.shape[-2:]) > 1:
            plane = self.example.reshape(-1, *self.example.shape[-2:])[0]
            below, above = plane[-1, 0], plane[0, -1]
            if (
                below != above
                and (self.example == np.where(np.tri(*plane.shape), below, above)).all()
            ):
                return np.broadcast_to(np.where(np.tri(shape[-2], shape[-1]), below, above), shape)
        kinds = np.unique(self._sample) if self._is_float else np.array([False, True])
        values = random.choice(self._sample, shape)
        values = np.where(random.random(shape) < 0.1, random.choice(kinds, shape), values)
        if not shape:
            return values
        # Padding hides one end of a row, and with it whole tiles.
        rows = values.reshape(-1, shape[-1])
        ends = random.integers(shape[-1], size=(len(rows), 1))
        halves = np.where(np.arange(shape[-1]) < ends, kinds[0], kinds[-1])
        turns = random.integers(6, size=ends.shape)
        choices = [halves, halves[:, ::-1], np.where(halves == kinds[0], kinds[-1], kinds[0])]
        choices.append(choices[-1][:, ::-1])
        return np.select([turns == i for i in range(4)], choices, rows).reshape(shape)

    def _floats(
        self, random: np.random.Generator, shape: Sequence[int], role: Role, design: Design | None
    ) -> Array:
        info = ml_dtypes.finfo(self.example.dtype)
        finite = self._finite if self._finite.size else np.zeros(1)
        mean = float(np.clip(finite.mean(), -1e4, 1e4))
        spread = float(min(np.clip(finite, -1e6, 1e6).std(), 1e4)) or abs(mean) / 4 or 1
        own = list(shape) or [1]
        length = own.pop(role.row_axis)
        rows = (math.prod(own), length)
        values = mean + spread * random.standard_normal(rows)
        if design and (role.is_main or design.takes_all):
            values = design.values(
                Draw(random, rows, float(info.eps), values, role.is_main, design.rows_differ)
            )
        if (self._sample <= _HIDDEN).any() and abs(finite).max() < -_HIDDEN / 10:
            hidden = random.choice(self._sample, rows)
        else:
            hidden = np.zeros(rows)
        values = np.clip(
            self._valid(values, role, finite, float(info.tiny)), float(info.min), float(info.max)
        )
        values = np.where(hidden <= _HIDDEN, hidden, values)
        return np.moveaxis(values.reshape([*own, length]), -1, role.row_axis).reshape(shape)

    def _valid(self, values: Array, role: Role, finite: Array, tiny: float) -> Array:
        low, high = float(finite.min()), float(finite.max())
        if self._bounds:
            return self._within(values, *self._bounds)
        if (role.under_root or role.divides) and low * high >= 0:
            values = np.abs(values) * (-1 if low < 0 else 1)
        if role.under_root and (low * high < 0 or (role.is_taken_from and high <= 1)):
            return self._within(values, low, high) if low < high else np.full(values.shape, low)
        if role.divides or (role.under_root and low * high > 0):
            least = max(tiny, 1e-12)
            return np.where(np.abs(values) < least, np.copysign(least, values + low * tiny), values)
        return values

    def _within(self, values: Array, low: float, high: float) -> Array:
        """Values outside are folded in, and the ends are rounded inward."""
        dtype = self.example.dtype
        if math.isfinite(high - low) and high > low:
            values = np.where(
                (values < low) | (values > high), low + (values - low) % (high - low), values
            )
        else:
            values = np.where(
                values < low, 2 * low - values, np.where(values > high, 2 * high - values, values)
            )
        with np.errstate(over="ignore"):
            ends = np.array([low, high]).astype(dtype)
        inward = np.nextafter(ends, np.array([np.inf, -np.inf]).astype(dtype)).astype(float)
        first, last = ends.astype(float)
        return np.clip(
            values, first if first >= low else inward[0], last if last <= high else inward[1]
        )

    def _integers(self, random: np.random.Generator, shape: Sequence[int], role: Role) -> Any:
        marks = [
            mark
            for mark in role.marks
            if not 0 <= mark < (role.indexes or 0) or mark in self._sample
        ]
        plain = self._sample[~np.isin(self._sample, [mark for mark in marks if mark < 0])]
        low, high = (int(plain.min()), int(plain.max())) if plain.size else (0, 0)
        if role.indexes is not None:
            low, high = 0, role.indexes - 1
        elif role.is_angle:
            high = max(high, int(random.choice([high, 4095, 32767])))
        elif role.counts_to is not None:
            low, high = min(low, 1), role.counts_to
        if self._bounds:
            info = np.iinfo(self.example.dtype)
            low = math.ceil(max(self._bounds[0], info.min))
            high = math.floor(min(self._bounds[1], high if role.indexes else info.max))
        high = max(low, min(high, np.iinfo(self.example.dtype).max))
        count = math.prod(shape)
        values = random.integers(low, high, count, endpoint=True)
        if role.needs_distinct and count <= high - low + 1:
            values = low + random.permutation(high - low + 1)[:count]
        elif count > 1:
            values[random.choice(count, 2, replace=False)] = low, high
        for mark in marks if count > 2 and not self._bounds else ():
            if np.can_cast(np.min_scalar_type(int(mark)), self.example.dtype):
                values[1:][random.random(count - 1) < 0.25] = mark
        flat = self.example.reshape(-1)
        is_sorted = self.example.ndim == 1 and flat.size > 8 and (flat[1:] >= flat[:-1]).all()
        return (np.sort(values) if is_sorted and not marks else values).reshape(shape)
