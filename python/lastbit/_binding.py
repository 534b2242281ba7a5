"""Makes a back end ready for the core: identified, and with a way to connect to it."""

import copy
import re
import shlex
from collections.abc import Sequence
from dataclasses import fields, replace
from functools import partial
from pathlib import Path
from typing import Any

from lastbit._core import InputError
from lastbit._devices import is_set_to_interpret
from lastbit._identity import Source, libraries
from lastbit._isolation import IsolatedSession, greeting_of, pickled
from lastbit._kernel import Backend, Kernel
from lastbit._naming import backend_named, module_named, name_of
from lastbit._session import Binding, LocalSession


def _identified(backend: Backend, name: str = "") -> tuple[Backend, list[str], list[str]]:
    """The back end, labelled by how it will run; a hash for each kernel; and their imports."""
    sources: dict[int, Source] = {}
    place, _, attribute = name.rpartition(":")
    for kernel in backend.kernels:
        if id(kernel.function) in sources:
            continue
        source = sources[id(kernel.function)] = Source(kernel.function)
        if kernel.cases is not None:
            source.add_text(Source(kernel.cases.reference).digest() + kernel.cases.limits)
        # The file that names a kernel may also set its options.
        if place and name_of(kernel.function).rpartition(":")[2] != attribute:
            source.add_text(attribute)
        if place:
            source.add_file(Path(getattr(module_named(place), "__file__", None) or ""))
    imports = sorted({each for source in sources.values() for each in source.imports})
    if is_set_to_interpret(imports):
        backend = replace(backend, execution="emulated")
    return backend, [sources[id(kernel.function)].digest() for kernel in backend.kernels], imports


def _as_given(kernels: Sequence[Kernel]) -> tuple[Sequence[Kernel], None]:
    return kernels, None


def _with_cases_apart(backend: Backend) -> Backend:
    """The cases of two kernels with references would otherwise share their ids and files."""
    if sum(own.cases is not None for own in backend.kernels) < 2:
        return backend
    kernels, labels = [], set()
    for turn, kernel in enumerate(backend.kernels):
        if kernel.cases is not None:
            kernel = replace(kernel, cases=copy.copy(kernel.cases))
            label = re.sub(r"[^a-z0-9]+", "_", kernel.name.lower())
            kernel.cases.label = f"{label}_{turn}" if label in labels else label
            labels.add(label)
        kernels.append(kernel)
    return replace(backend, kernels=kernels)


def bind(backend: Backend, *, isolate: bool, name: str, is_named: bool = False) -> Binding:
    """`name` is what `--backend` finds it by, if anything, and `is_named` says that it was."""
    labelled, sources, imports = _identified(_with_cases_apart(backend), name if is_named else "")
    if is_named and ":" in name:
        load = partial(_load_again, name, sources)
    else:
        load = partial(_as_given, [replace(own, cases=None) for own in backend.kernels])
    loader = pickled(load) if isolate else b""
    return Binding(
        labelled,
        lambda: IsolatedSession(loader) if isolate else LocalSession(backend.kernels),
        f"--backend {shlex.quote(name)}" if name else "",
        sources,
        libraries(imports),
    )


def _plain(record: Any, kind: type, **changes: Any) -> Any:
    """A copy with nothing of the user's module in it, which the parent would have to import."""
    return kind(**{each.name: getattr(record, each.name) for each in fields(kind)} | changes)


def _describe(name: str) -> tuple[Sequence[Kernel], Any]:
    backend, sources, imports = _identified(backend_named(name), name)
    kernels = [_plain(kernel, Kernel, function=None, cases=None) for kernel in backend.kernels]
    return [], (_plain(backend, Backend, kernels=kernels), sources, libraries(imports))


def _load_again(name: str, sources: list[str]) -> tuple[Sequence[Kernel], None]:
    backend, now, _ = _identified(backend_named(name), name)
    if now != sources:
        raise InputError("its source has changed since the run began")
    return backend.kernels, None


def bind_named(name: str, *, isolate: bool) -> Binding:
    """With `isolate`, only child processes import a user's module, which may end its process."""
    if not isolate or ":" not in name:
        return bind(backend_named(name), isolate=isolate, name=name, is_named=True)
    backend, sources, versions = greeting_of(pickled(partial(_describe, name)), name)
    # A reference is traced in this process, so its module must be here too.
    if any(kernel.op == "formula" for kernel in backend.kernels):
        return bind(backend_named(name), isolate=True, name=name, is_named=True)
    loader = pickled(partial(_load_again, name, sources))
    arguments = f"--backend {shlex.quote(name)}"
    return Binding(backend, lambda: IsolatedSession(loader), arguments, sources, versions)
