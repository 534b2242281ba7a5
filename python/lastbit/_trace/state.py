"""The Python state that a reference can reach: a key for its traces, and a way to restore it."""

import contextlib
import functools
import sys
import types
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
import torch

from lastbit._identity import is_a_library

_PLAIN = (
    bool,
    int,
    float,
    complex,
    str,
    bytes,
    type(None),
    torch.dtype,
    torch.device,
    range,
    slice,
)
_MOST_PARTS = 20_000


class TooLarge(Exception):
    """The reference holds too much to compare, so it is traced each time."""


def _names_in(code: types.CodeType) -> Iterator[str]:
    yield from code.co_names
    for own in code.co_consts:
        if isinstance(own, types.CodeType):
            yield from _names_in(own)


class Fingerprint:
    def __init__(self, *things: Any, visit: Callable[[Any], None] = lambda _: None) -> None:
        self._visit = visit
        self._parts: list[Any] = []
        self._seen: dict[int, int] = {}
        self.held: list[Any] = []
        """Whatever the key knows by its address, which must live as long."""
        for thing in things:
            self._add(thing)
        self.key = tuple(self._parts)

    def _add(self, thing: Any) -> None:
        if len(self._parts) > _MOST_PARTS:
            raise TooLarge
        if isinstance(thing, _PLAIN):
            self._parts.append(repr(thing))
        elif id(thing) in self._seen:
            self._parts.append(self._seen[id(thing)])
        else:
            self._seen[id(thing)] = len(self._seen)
            self.held.append(thing)
            self._visit(thing)
            self._parts.append(type(thing))
            for part in self._contents(thing):
                self._add(part)
            self._parts.append(None)

    def _contents(self, thing: Any) -> list[Any]:
        if isinstance(thing, torch.Tensor):
            return [id(thing), repr((thing.shape, thing.dtype, thing.device, thing.requires_grad))]
        if isinstance(thing, np.ndarray | np.generic):
            return [repr((thing.shape, thing.dtype)), hash(thing.tobytes())]
        if isinstance(thing, Mapping):
            return [part for pair in thing.items() for part in pair]
        if isinstance(thing, list | tuple | set | frozenset):
            return list(thing)
        if isinstance(thing, functools.partial):
            return [thing.func, thing.args, thing.keywords]
        if isinstance(thing, types.MethodType):
            return [thing.__func__, thing.__self__]
        if isinstance(thing, staticmethod | classmethod):
            return [thing.__func__]
        if isinstance(thing, types.FunctionType):
            return self._of_function(thing)
        if isinstance(thing, type):
            own = [] if is_a_library(thing.__module__) else [vars(thing), thing.__bases__]
            return [id(thing), *own]
        if isinstance(thing, types.ModuleType) or not hasattr(thing, "__dict__"):
            return [id(thing)]
        return [type(thing), vars(thing)]

    def _of_function(self, function: types.FunctionType) -> list[Any]:
        # Equal source gives equal code, so a lambda that is made anew is known again.
        self._parts.append(function.__code__)
        cells = [cell for cell in function.__closure__ or () if cell != types.CellType()]
        parts: list[Any] = [
            function.__defaults__,
            function.__kwdefaults__,
            [c.cell_contents for c in cells],
        ]
        if is_a_library(function.__module__ or "") and function.__module__ in sys.modules:
            return parts
        names = list(_names_in(function.__code__))
        used = [function.__globals__.get(name) for name in names]
        modules = [own for own in [*used, *parts[2]] if isinstance(own, types.ModuleType)]
        used += [
            vars(own).get(name)
            for own in modules
            if not is_a_library(own.__name__)
            for name in names
        ]
        return [*parts, *used]


def _refill(container: Any, before: Any) -> None:
    def parts(own: Any) -> list[int]:
        return list(map(id, [*own, *own.values()] if isinstance(own, dict) else own))

    if parts(container) != parts(before):
        container.clear()
        (container.update if isinstance(container, dict) else container.extend)(before)


def _undoings(thing: Any) -> Iterator[Callable[[], Any]]:
    """Each puts a part of it back as it is now."""
    if isinstance(thing, dict | list):
        yield functools.partial(_refill, thing, thing.copy())
    elif hasattr(type(thing), "cache_clear"):
        misses = thing.cache_info().misses
        yield lambda: thing.cache_info().misses != misses and thing.cache_clear()
    elif isinstance(thing, types.FunctionType) and not is_a_library(thing.__module__ or ""):
        scope = thing.__globals__
        yield functools.partial(
            scope.update, {name: scope[name] for name in _names_in(thing.__code__) if name in scope}
        )
        for cell in thing.__closure__ or ():
            if cell != types.CellType():
                yield functools.partial(setattr, cell, "cell_contents", cell.cell_contents)


@contextlib.contextmanager
def state_kept(*things: Any) -> Iterator[None]:
    """Afterwards it restores the attributes, containers and caches that they reach."""
    undoings: list[Callable[[], Any]] = []
    with contextlib.suppress(TooLarge, RecursionError):
        Fingerprint(*things, visit=lambda thing: undoings.extend(_undoings(thing)))
    try:
        yield
    finally:
        for undo in undoings:
            undo()
