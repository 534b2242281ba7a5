"""What identifies a Python kernel: a hash of its source, and the versions of its libraries."""

import ast
import contextlib
import functools
import hashlib
import importlib.metadata
import importlib.util
import sys
import types
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

# These do a library's arithmetic without being imported by name.
_COMPANIONS = {"jax": "jaxlib", "torch": "triton"}


@functools.lru_cache(maxsize=4096)
def _imports_in(text: bytes) -> list[tuple[int, list[str]]]:
    """The level and the dotted name of every import, those inside functions too."""
    try:
        nodes = list(ast.walk(ast.parse(text)))
    except (SyntaxError, ValueError):
        return []
    imports = []
    for node in nodes:
        if isinstance(node, ast.Import):
            imports += [(0, alias.name.split(".")) for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            package = node.module.split(".") if node.module else []
            imports += [(node.level, [*package, alias.name]) for alias in node.names]
    return imports


def _is_installed(path: Path) -> bool:
    return bool({"site-packages", "dist-packages"} & set(path.parts))


def is_a_library(module: str) -> bool:
    file = getattr(sys.modules.get(module), "__file__", None) or ""
    return module.split(".")[0] in sys.stdlib_module_names or _is_installed(Path(file))


def _files_along(folder: Path, names: Sequence[str]) -> Iterator[Path]:
    """Those that importing the dotted name would run."""
    for name in names:
        yield from (folder / f"{name}.py", folder / name / "__init__.py", folder / f"{name}.so")
        yield from folder.glob(f"{name}.*.so")
        folder /= name


def _held_by(thing: Any) -> list[Any]:
    """What a callable hands its work to."""
    if isinstance(thing, functools.partial):
        return [thing.func, *thing.args, *thing.keywords.values()]
    if isinstance(thing, types.MethodType):
        return [thing.__func__, thing.__self__]
    held = list(getattr(thing, "__dict__", {}).values())
    if not isinstance(thing, types.FunctionType):
        return held if isinstance(thing, type) else [*held, type(thing)]
    for cell in thing.__closure__ or ():
        with contextlib.suppress(ValueError):  # It may be empty.
            held.append(cell.cell_contents)
    return [*held, *(thing.__defaults__ or ()), *(thing.__kwdefaults__ or {}).values()]


class Source:
    """The files that define a function, and all that they import outside installed libraries."""

    def __init__(self, function: Any) -> None:
        self.imports: set[str] = set()
        """Top-level names, without the standard library's."""
        self._digests: set[bytes] = set()
        self._files: set[Path] = set()
        self._seen: dict[int, Any] = {}
        self._add_callable(function, is_first=True)

    def digest(self) -> str:
        """It does not depend on where the files lie."""
        return hashlib.sha256(b"".join(sorted(self._digests))).hexdigest()[:16]

    def add_text(self, text: str | bytes) -> None:
        data = text.encode(errors="backslashreplace") if isinstance(text, str) else text
        self._digests.add(hashlib.sha256(data).digest())

    def add_file(self, file: Path) -> None:
        pending = [file]
        while pending:
            file = pending.pop()
            if not file.is_file() or (file := file.resolve()) in self._files:
                continue
            self._files.add(file)
            text = file.read_bytes()
            self.add_text(text)
            for level, names in _imports_in(text) if file.suffix == ".py" else []:
                if not level:
                    pending += self._files_of(names)
                elif level <= len(file.parents) and not _is_installed(file):
                    pending += _files_along(file.parents[level - 1], names)

    def _files_of(self, names: Sequence[str]) -> list[Path]:
        top = names[0]
        if top in sys.stdlib_module_names or top in ("lastbit", "__main__"):
            return []
        self.imports.add(top)
        try:
            spec = importlib.util.find_spec(top)
        except (ImportError, ValueError):
            return []
        if spec is None:
            return []
        files = [Path(spec.origin or "")]
        for folder in spec.submodule_search_locations or []:
            if not _is_installed(Path(folder)):
                files += _files_along(Path(folder), names[1:])
        return [file for file in files if not _is_installed(file)]

    def _add_module(self, name: str) -> None:
        for file in self._files_of(name.split(".")):
            self.add_file(file)

    def _add_code(self, code: types.CodeType, scope: Mapping[str, Any]) -> None:
        """For a function that was typed into a notebook or a prompt, and so has no file."""
        constants = [value for value in code.co_consts if isinstance(value, int | float | str)]
        self.add_text(repr((code.co_code, code.co_names, constants)))
        for value in [*code.co_consts, *map(scope.get, code.co_names)]:
            if isinstance(value, types.CodeType):
                self._add_code(value, scope)
            elif isinstance(value, types.ModuleType):
                self._add_module(value.__name__)
            elif callable(value):
                self._add_callable(value)

    def _add_callable(self, thing: Any, *, is_first: bool = False) -> None:
        if id(thing) in self._seen:
            return
        self._seen[id(thing)] = thing
        module = str(getattr(thing, "__module__", None) or "builtins")
        self._add_module(module)
        # A library's own code is known by its version, but what it wraps may be the user's.
        counts = is_first or not is_a_library(module)
        if isinstance(thing, types.FunctionType) and counts:
            code = thing.__code__
            self.add_text(f"{thing.__qualname__}:{code.co_firstlineno}")
            if (file := Path(code.co_filename)).is_file():
                self.add_file(file)
            else:
                self._add_code(code, thing.__globals__)
        elif is_first:
            self.add_text(str(getattr(thing, "__name__", "")))
        if isinstance(thing, type) and not counts:
            return
        for held in _held_by(thing):
            if isinstance(held, types.ModuleType):
                self._add_module(held.__name__)
            elif callable(held):
                self._add_callable(held)


@functools.cache
def _distributions() -> Mapping[str, list[str]]:
    return importlib.metadata.packages_distributions()


@functools.cache
def _version(distribution: str) -> str:
    return importlib.metadata.version(distribution)


def libraries(imports: Iterable[str]) -> list[str]:
    """Such as "triton 3.5.0", for each of these top-level names that is installed."""
    names = {each for name in imports for each in (name, _COMPANIONS.get(name, name))}
    installed = {each for name in names for each in _distributions().get(name, []) if each}
    return sorted(f"{each} {_version(each)}" for each in installed)
