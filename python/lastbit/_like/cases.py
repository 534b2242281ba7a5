"""The cases of a kernel that has a reference, as the core asks for them."""

import math
import re
import threading
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import torch

from lastbit._arrays import DTYPES, Array, Packed, pack, to_numpy, to_torch, unpack
from lastbit._core import InputError
from lastbit._like.axes import Axes, Lengths, Place, Shapes
from lastbit._like.designs import DESIGNS, Design
from lastbit._like.forms import TIERS, Forms
from lastbit._like.inputs import Source
from lastbit._like.results import named_from_y, picked, run_eagerly
from lastbit._like.roles import INDEXING, ROW_STEPS, Role, count_misfits, roles_in
from lastbit._trace.arguments import Arguments
from lastbit._trace.capture import can_run, stand_ins
from lastbit._trace.formula import Flattened, Formula, Output, trace
from lastbit._trace.values import Node

# PyTorch's tracer keeps its state for the whole process.
_tracing = threading.RLock()
_AXIS = re.compile(r"([^\W\d].*)\.(-?\d+)")
_FALLBACKS = ("16n", "2n", "example")


def _work_of(formula: Formula) -> float:
    return sum(
        own.size * (1 + own.depth / 32 if own.step == "product" else 1) for own in formula.nodes()
    )


class Family:
    """A reference with one example, and so with one format."""

    def __init__(self, cases: "Cases", tensors: Mapping[str, Any], sizes: Sequence[str]) -> None:
        self._cases = cases
        self._sizes = sizes
        self.tensors = tensors
        self._formulas: dict[Any, Formula] = {}
        self.example = self._formula_at({name: tuple(own.shape) for name, own in tensors.items()})
        self.format = self.example.format

    def _formula_at(self, shapes: Shapes) -> Formula:
        key = tuple(shapes.values())
        with _tracing:
            if key not in self._formulas:
                self._formulas[key] = trace(
                    self._cases.reference, self._cases.arguments, self.tensors, shapes
                )
        return self._formulas[key]

    def _fits(self, shapes: Shapes) -> bool:
        flat = Flattened(self._cases.reference, self._cases.arguments)
        with _tracing:
            if not can_run(flat, list(stand_ins(self.tensors, shapes).values())):
                return False
        # PyTorch's tracer does not check indices.
        if any(own.step in INDEXING for own in self.example.nodes()):
            try:
                return count_misfits(self._formula_at(shapes)) <= count_misfits(self.example)
            except InputError:
                return False
        return True

    def _place_of(self, key: str) -> Place:
        if not (match := _AXIS.fullmatch(key)):
            example = f"{next(iter(self._cases.arguments.spelt))}.-1"
            raise InputError(f"an axis is named ARGUMENT.AXIS, as in {example}, and not {key!r}")
        name, axis = self._cases.arguments.name_for(match[1]), int(match[2])
        shape = list(self.tensors[name].shape)
        if not -len(shape) <= axis < len(shape):
            raise InputError(f"{key} is no axis: {match[1]} has the shape {shape}")
        return name, axis % len(shape)

    @cached_property
    def axes(self) -> Axes:
        shapes = {name: tuple(own.shape) for name, own in self.tensors.items()}
        sizes = [[part.strip() for part in size.partition("=")[::2]] for size in self._sizes]
        limits = [(self._place_of(key), text) for key, text in sizes]
        ties = [(place, self._place_of(text)) for place, text in limits if _AXIS.fullmatch(text)]
        axes = Axes(shapes, self._cases.fixed, ties, self._fits)
        for place, text in limits:
            if not _AXIS.fullmatch(text):
                axes.limit(place, text)
        return axes

    @cached_property
    def _sources(self) -> dict[str, Source]:
        bounds = self._cases.bounds
        return {name: Source(to_numpy(own), bounds.get(name)) for name, own in self.tensors.items()}

    @cached_property
    def _varied(self) -> list[str]:
        return [name for name in self.tensors if name not in self._cases.fixed]

    @cached_property
    def _example_roles(self) -> dict[str, Role]:
        return roles_in(self.example, self._varied)

    def formula(self, lengths: Lengths) -> Formula:
        return self._formula_at(self.axes.shapes_for(lengths))

    def text(self, lengths: Lengths) -> str:
        formula = self.formula(lengths)
        return formula.text(named_from_y(formula.outputs), self.axes.names())

    @cached_property
    def _inner(self) -> list[int]:
        """An axis is inner if the length of some row grows with it."""

        def rows_in(formula: Formula) -> list[Node]:
            return [own for own in formula.nodes() if own.step in ROW_STEPS]

        rows, found = rows_in(self.example), []
        for i, axis in enumerate(self.axes.free):
            doubled = tuple(own * (2 if j == i else 1) for j, own in enumerate(self.axes.example))
            pairs = zip(rows, rows_in(self.formula(doubled)), strict=False)
            growing = [before for before, after in pairs if after.depth > before.depth]
            is_last = self.axes.is_last(i)
            is_main = any(self._example_roles[name].is_main for name, _ in axis.factors)
            # A mean of the rows' results is no reason for many rows.
            is_final = len(rows) > 1 and all(own.step == "sum" and own.rows == 1 for own in growing)
            if (growing and (is_last or not is_final)) or (is_last and is_main and not rows):
                is_product = all(own.step == "product" for own in growing)
                found.append((is_product, not is_last, -axis.example, i))
        return [i for *_, i in sorted(found)]

    @cached_property
    def forms(self) -> Forms:
        has_tiles = any(own.step == "product" for own in self.example.nodes())
        return Forms(self.axes, self._inner, lambda own: _work_of(self.formula(own)), has_tiles)

    def wishes(self, tier: int) -> Iterator[tuple[str, str, Sequence[int] | None, Design | None]]:
        """What the tier adds: a design, a variant, its lengths and its values.

        The lengths are None for the example itself.
        """
        arrays = {name: to_numpy(self.tensors[name]) for name in self._cases.bounds}
        if tier == 0 and self.axes.allow(self.axes.example) and self._cases.are_in_bounds(arrays):
            yield "example", "", None, None
        for name, variant, wanted in self.forms.for_sizes(tier):
            yield name, variant, wanted, None
        steps = {own.step for own in self.example.nodes()}
        has_floats = any(role.is_main for role in self._example_roles.values())
        for design in DESIGNS:
            applies = design.wanted_by is None or design.wanted_by & steps
            # The call before a second one has larger values, which bounds may forbid.
            is_second = design.name == "second_call"
            if not applies or not (not self._cases.bounds if is_second else has_floats):
                continue
            for form in ([*design.forms], ["short", "medium", "long"], [])[tier]:
                if tier == 0 or form not in design.forms:
                    variant = "_".join(filter(None, (design.variant, form)))
                    yield design.name, variant, self.forms.for_values(form), design

    def inputs(self, lengths: Lengths, design: Design | None, seed: int | None) -> dict[str, Any]:
        """Without a seed they are the example's own."""
        formula, shapes = self.formula(lengths), self.axes.shapes_for(lengths)
        arrays: dict[str, Any] = {**self.tensors, **formula.constants}
        if seed is None:
            return arrays
        random = np.random.default_rng(seed)
        roles = roles_in(formula, self._varied)
        pending = self._varied
        while pending:
            for name in pending:
                role = replace(roles[name], is_main=self._example_roles[name].is_main)
                arrays[name] = self._sources[name].build(random, shapes[name], role, design)
            # An index that is worked out from an input may be out of range, which only a run shows.
            pending = [
                name
                for name in pending
                if not roles[name].is_direct_index and (roles[name].indexes or 0) > 1
            ]
            if pending and self.run(formula, arrays, "cpu") is not None:
                break
            for name in pending:
                roles[name].indexes = (roles[name].indexes or 0) // 2
        return arrays

    def run(self, formula: Formula, arrays: Mapping[str, Any], device: Any = None) -> Any:
        tensors = {
            name: to_torch(to_numpy(arrays[name]), device or own.device).requires_grad_(
                own.requires_grad
            )
            for name, own in self.tensors.items()
        }
        return run_eagerly(self._cases.reference, self._cases.arguments, formula, tensors)

    def kept_in_range(self, lengths: Lengths, arrays: dict[str, Array]) -> dict[str, Array]:
        """For inputs that a shrinker has cut."""
        for name, role in roles_in(self.formula(lengths), self._varied).items():
            if role.indexes and not role.is_direct_index:
                raise InputError("an index may be out of range")
            if role.indexes and name in self._varied and arrays[name].dtype.kind in "iu":
                last = np.asarray(
                    min(role.indexes - 1, np.iinfo(arrays[name].dtype).max), arrays[name].dtype
                )
                arrays[name] = np.minimum(arrays[name], last)
        return arrays


@dataclass(frozen=True)
class Plan:
    """One case."""

    family: Family
    id: str
    design: str
    lengths: Lengths
    values: Design | None
    fallback: int = 0

    @property
    def dtype(self) -> str:
        return self.family.format

    @property
    def formula(self) -> str:
        return self.family.text(self.lengths)

    def inputs(self, seed: int) -> Packed:
        return pack(
            self.family.inputs(
                self.lengths, self.values, None if self.design == "example" else seed
            )
        )

    def otherwise(self) -> "Plan | None":
        """The same values at lengths that more kernels take."""
        axes = self.family.axes
        choices = (
            [-(-own // 16) * 16 for own in self.lengths],
            [max(1 << round(math.log2(own)), 16) for own in self.lengths],
            axes.example,
        )
        for turn in range(self.fallback, 0 if self.design == "example" else len(choices)):
            lengths = axes.nearest(choices[turn])
            if lengths is not None and lengths != self.lengths:
                name = f"{self.id.partition('--')[0]}--{_FALLBACKS[turn]}"
                return replace(self, id=name, lengths=lengths, fallback=turn + 1)
        return None


class Cases:
    def __init__(
        self,
        reference: Any,
        arguments: Arguments,
        tensors: Mapping[str, Any],
        sizes: Sequence[str],
        fixed: Sequence[str],
        bounds: Mapping[str, tuple[float, float]],
    ) -> None:
        self.reference = reference
        self.arguments = arguments
        self.fixed = [arguments.name_for(name) for name in fixed]
        self.bounds = {arguments.name_for(name): ends for name, ends in bounds.items()}
        self.label = ""
        """Keeps the ids of two kernels of one back end apart."""
        self.limits = " ".join([*sizes, *(f"fixed={name}" for name in fixed)])
        self.limits += "".join(f" {low}<={name}<={high}" for name, (low, high) in bounds.items())
        self._sizes = list(sizes)
        self._tensors = {
            name: own.detach().contiguous().requires_grad_(own.requires_grad)
            for name, own in tensors.items()
        }
        self.own = Family(self, self._tensors, self._sizes)
        self._families: dict[tuple[str, tuple[str, ...]], Family] = {
            (self.own.format, ()): self.own
        }
        self._last = {self.own.format: self.own}

    @property
    def outputs(self) -> list[Output]:
        return named_from_y(self.own.example.outputs)

    def are_in_bounds(self, arrays: Mapping[str, Array]) -> bool:
        return all(
            ((low <= (own := arrays[name].astype(float))) & (own <= high)).all()
            for name, (low, high) in self.bounds.items()
        )

    def _family(self, dtype: str, sizes: tuple[str, ...]) -> Family:
        if (dtype, sizes) not in self._families:
            if dtype != self.own.format and {dtype[0], self.own.format[0]} & {"i", "u"}:
                raise InputError(f"an example in {self.own.format} cannot be tried in {dtype}")
            old, new = (getattr(torch, DTYPES[own].name) for own in (self.own.format, dtype))
            tensors = {
                name: own.detach().to(new).requires_grad_(own.requires_grad)
                if own.dtype == old
                else own
                for name, own in self._tensors.items()
            }
            self._families[dtype, sizes] = Family(self, tensors, [*self._sizes, *sizes])
        family = self._families[dtype, sizes]
        self._last[family.format] = family
        return family

    def plans(
        self, tier: str, dtypes: Sequence[str], sizes: Sequence[str], only: str
    ) -> list[Plan]:
        """With the id `only`, just that case."""
        dtypes = (
            dtypes or [own for own in only.split("-")[1:2] if own in DTYPES] or [self.own.format]
        )
        plans: list[Plan] = []
        for family in dict.fromkeys(self._family(dtype, tuple(sizes)) for dtype in dtypes):
            plans += self._plans_of(family, tier, only)
        return plans

    def _plans_of(self, family: Family, last_tier: str, only: str) -> Iterator[Plan]:
        seen = set()
        for tier in range(TIERS.index(last_tier) + 1):
            for design, variant, wanted, values in family.wishes(tier):
                name = "-".join(
                    filter(None, ("formula", family.format, self.label, design, variant))
                )
                if only and only.partition("--")[0] != name:
                    continue
                lengths = (
                    family.axes.example if wanted is None else family.forms.settled(wanted, tier)
                )
                if lengths is None or (wanted is None, lengths, values) in seen:
                    continue
                seen.add((wanted is None, lengths, values))
                plan: Plan | None = Plan(family, name, design, lengths, values)
                while plan and only not in ("", plan.id):
                    plan = plan.otherwise()
                yield from [plan] if plan else []

    def _placed(self, packed: Packed) -> tuple[Family, Lengths, dict[str, Array]]:
        arrays = unpack(packed)
        first = next(iter(self.own.example.inputs))
        if set(self._tensors) <= set(packed) and first in packed:
            family = self._last.get(packed[first][0]) or self._family(packed[first][0], ())
            lengths = family.axes.lengths_in({name: arrays[name].shape for name in self._tensors})
            if lengths is not None and family.axes.fit(lengths):
                return family, lengths, arrays
        raise InputError("the reference does not take these tensors")

    def restate(self, packed: Packed) -> tuple[str, Packed]:
        """The formula for a shrunk case, whose inputs must still be valid."""
        family, lengths, arrays = self._placed(packed)
        arrays = {name: arrays[name] for name in self._tensors}
        arrays |= {name: to_numpy(family.tensors[name]) for name in self.fixed}
        if not self.are_in_bounds(arrays):
            raise InputError("an input is out of its bounds")
        arrays = family.kept_in_range(lengths, arrays)
        return family.text(lengths), pack({**arrays, **family.formula(lengths).constants})

    def evaluate(self, packed: Packed) -> Packed | None:
        try:
            family, lengths, arrays = self._placed(packed)
        except InputError:
            return None
        ran = family.run(family.formula(lengths), arrays)
        return pack(picked(self.outputs, self.own.example.keys, *ran)) if ran else None
