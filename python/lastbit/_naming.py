"""Names for kernels and back ends, as `--backend` takes them."""

import importlib
import sys
from collections.abc import Sequence
from pathlib import Path
from types import ModuleType

from lastbit import _core, adapters
from lastbit._core import InputError
from lastbit._kernel import Backend, Function, Kernel
from lastbit._session import describe


def as_backend(
    kernel: Function | Kernel | Backend, ops: Sequence[str], *, strided: bool = False
) -> Backend:
    """A bare function is taken to offer each of `ops`."""
    if isinstance(kernel, Backend):
        return kernel
    if isinstance(kernel, Kernel):
        kernels = [kernel]
    elif callable(kernel):
        name = getattr(kernel, "__name__", type(kernel).__name__)
        kernels = [Kernel(op, kernel, name, strided=strided) for op in ops]
    else:
        raise InputError(f"a kernel must be callable, and a {type(kernel).__name__} is not")
    notes = "The device is where outputs or PyTorch's allocations were seen, or else the host."
    return Backend("python", kernels, notes=notes)


def is_python_backend(name: str) -> bool:
    return name in adapters.NAMES or ":" in name


def module_named(place: str) -> ModuleType:
    """MODULE or FILE.py."""
    file = Path(place).resolve() if place.endswith(".py") else None
    if file and not file.is_file():
        raise InputError(f"{place}: no such file")
    folder = str(file.parent if file else Path.cwd())
    if folder not in sys.path:
        sys.path.insert(0, folder)
    try:
        module = importlib.import_module(file.stem if file else place)
    except (Exception, SystemExit) as error:
        raise InputError(f"cannot load {place}: {describe(error)}") from error
    if file and Path(getattr(module, "__file__", None) or "").resolve() != file:
        raise InputError(f"cannot load {place}: another module is named {file.stem}")
    return module


def backend_named(name: str) -> Backend:
    """A library's adapter, or MODULE:ATTRIBUTE, or FILE.py:ATTRIBUTE."""
    if ":" not in name:
        return adapters.load(name)
    place, _, attribute = name.rpartition(":")
    module = module_named(place)
    try:
        found = getattr(module, attribute)
    except Exception as error:
        raise InputError(f"cannot load {name}: {describe(error)}") from error
    return as_backend(found, _core.ops)


def name_of(function: object) -> str:
    """What backend_named() finds the function by. Empty for a lambda or a local function."""
    module_name = getattr(function, "__module__", "")
    module = sys.modules.get(module_name)
    name = getattr(function, "__name__", "")
    # Importing a main script would run it again.
    if module_name == "__main__" or getattr(module, name, None) is not function:
        return ""
    file = getattr(module, "__file__", None) or ""
    # A lone file, such as a test's, need not be on another process's path.
    is_lone = file.endswith(".py") and Path(file).stem == module_name
    return f"{file if is_lone else module_name}:{name}"
