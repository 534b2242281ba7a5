"""Reads a call of a library function, and makes the same call of a kernel with other tensors."""

import importlib
import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NoReturn

import numpy as np

from lastbit._arrays import DTYPES, Array, is_instance, to_numpy, to_torch
from lastbit._core import InputError
from lastbit._kernel import Kernel, Params, Unsupported
from lastbit._library._sizes import Limits

Tensors = dict[str, Any]
Checked = tuple[str, Tensors, Tensors, Params]
Shape = tuple[int, ...]

WIDE = ("f32", "f16", "bf16")
FLOATS = ("f64", *WIDE)


@dataclass(frozen=True)
class Adapted:
    kernel: Kernel
    params: Params
    """The values that select the cases, as `qualify` takes them."""


@dataclass(frozen=True)
class Library:
    """One library function, and how it maps to an operation."""

    name: str
    op: str
    signature: Callable[..., None]
    """A stand-in with the function's parameters, since most are built-ins that show none."""
    inputs: Sequence[str]
    """The arguments that a case replaces."""
    call: Callable[["Arguments", Any], Checked | None]
    adapt: Callable[["Arguments", "Caller", Limits], Adapted | None]
    contract: str = "default"
    own_contract: Callable[["Arguments"], str] = lambda _: ""
    """Empty where `contract` fits."""
    aliases: Mapping[str, str] = field(default_factory=dict)


class Arguments:
    """One call's arguments, by the library's names and with its defaults."""

    def __init__(
        self,
        library: Library,
        args: Sequence[Any],
        kwargs: Mapping[str, Any],
        held: Mapping[str, Any],
    ) -> None:
        self.function = library.name
        self.held = held.keys() - kwargs.keys()
        signature = inspect.signature(library.signature)
        given = {**held, **kwargs}
        keywords = {library.aliases.get(name, name): value for name, value in given.items()}
        if len(keywords) < len(given):
            self.reject(f"it got one argument under two of the names {', '.join(given)}")
        try:
            bound = signature.bind(*args, **keywords)
        except TypeError as error:
            self.reject(str(error))
        bound.apply_defaults()
        self._values = bound.arguments
        self.positional = dict(zip(signature.parameters, args, strict=False))
        self.keywords = dict(kwargs)

    def __getitem__(self, name: str) -> Any:
        return self._values.get(name)

    def reject(self, reason: str) -> NoReturn:
        raise InputError(f"{self.function}: {reason}") from None

    def refuse(self, name: str, reason: str) -> None:
        """Unless the argument is None."""
        if self[name] is not None:
            self.reject(f"the argument '{name}' cannot be judged: {reason}")

    def array(self, name: str) -> Array:
        try:
            array = to_numpy(self[name])
        except (ValueError, TypeError, RuntimeError) as error:
            self.reject(f"'{name}': {error}")
        if array.dtype.kind in "OSUcmM":
            self.reject(f"'{name}' must be an array of real numbers, not {_kind_of(self[name])}")
        return array

    def floats(self, name: str) -> Array:
        """Integers become f64, as in NumPy and SciPy."""
        array = self.array(name)
        if array.dtype.kind not in "biu":
            return array
        if array.size and max(int(array.max()), -int(array.min())) > 2**53:
            self.reject(f"'{name}' has integers beyond 2^53, which f64 may not hold")
        return array.astype(np.float64)

    def format(self, name: str, formats: Sequence[str]) -> str:
        """That of an example's tensor, which must be one that the operation has cases in."""
        dtype = self.array(name).dtype
        if format_of(dtype) not in formats:
            self.reject(f"the cases have '{name}' in {', '.join(formats)}, and not in {dtype}")
        return format_of(dtype)

    def result(self, actual: Any, shape: Shape) -> Array:
        return to_numpy(_of_shape(self.function, actual, shape))


def format_of(dtype: Any) -> str:
    """lastbit's name for a type of NumPy's or PyTorch's. Empty if it has none."""
    name = dtype.name if isinstance(dtype, np.dtype) else str(dtype).removeprefix("torch.")
    return next((own for own, known in DTYPES.items() if known.name == name), "")


def is_number(value: Any) -> bool:
    """Whether it is Python's own, which takes the type of the array that it meets."""
    return type(value) in (bool, int, float)


def is_on_gpu(value: Any) -> bool:
    return is_instance(value, "torch", "Tensor") and bool(value.is_cuda)


def widened(array: Array, dtype: np.dtype[Any], name: str) -> Array:
    """Declines a case whose tensor has a float type that `dtype` does not contain."""
    if array.dtype != dtype and array.itemsize >= dtype.itemsize:
        raise Unsupported(f"the example's {name} is {format_of(dtype)}")
    return array.astype(dtype, copy=False)


def require(params: Params, wanted: Params) -> None:
    for name, value in wanted.items():
        if params[name] != value:
            raise Unsupported(f"the example has {name}={value}")


def _kind_of(value: Any) -> str:
    return str(getattr(value, "dtype", type(value).__name__))


def _of_shape(function: str, result: Any, shape: Shape) -> Any:
    if isinstance(result, tuple) and len(result) == 1 and hasattr(result[0], "shape"):
        result = result[0]
    if is_number(result) or isinstance(result, list):
        result = np.asarray(result)
    if not hasattr(result, "shape"):
        raise InputError(f"{function} gives one tensor, but the result is a {_kind_of(result)}")
    if tuple(result.shape) != shape:
        raise InputError(
            f"{function} gives the shape {list(shape)}, but the result has {list(result.shape)}"
        )
    return result


@dataclass(frozen=True)
class _Mould:
    """What kind of thing an example's argument is. It holds none of its data."""

    kind: str
    device: str = ""

    @staticmethod
    def of(value: Any) -> "_Mould":
        if is_instance(value, "torch", "Tensor"):
            return _Mould("torch", str(value.device))
        kinds = {
            "jax": is_instance(value, "jax", "Array"),
            "cupy": is_instance(value, "cupy", "ndarray"),
            "scalar": isinstance(value, np.generic),
            "python": is_number(value) or isinstance(value, list | tuple),
        }
        return _Mould(next((kind for kind, fits in kinds.items() if fits), "numpy"))

    def cast(self, array: Array) -> Any:
        if self.kind == "torch":
            return to_torch(array, self.device)
        if self.kind == "jax":
            return importlib.import_module("jax.numpy").asarray(array)
        if self.kind == "cupy":
            return importlib.import_module("cupy").asarray(array)
        if self.kind == "python":
            return array.tolist()
        return array[()] if self.kind == "scalar" else array


class Caller:
    """Calls a kernel as the example does. It is callable, so that `Source` finds the kernel."""

    def __init__(
        self, kernel: Callable[..., Any], example: Arguments, inputs: Sequence[str]
    ) -> None:
        if not callable(kernel):
            raise InputError(f"a kernel must be callable, and a {type(kernel).__name__} is not")
        self._kernel = kernel
        self._function = example.function
        self._positional, self._keywords = (
            {
                name: _Mould.of(value) if name in inputs and value is not None else value
                for name, value in given.items()
            }
            for given in (example.positional, example.keywords)
        )

    def __call__(self, shape: Shape, arrays: Tensors, column_major: str = "") -> Any:
        """The result, which must have that shape. Tensors are row-major, but for the one named."""

        def filled(name: str, value: Any) -> Any:
            if not isinstance(value, _Mould):
                return value
            # A view of the case's own memory keeps its guard zones.
            order: Any = "FW" if name == column_major else "CW"
            return value.cast(np.require(arrays[name], requirements=order))

        result = self._kernel(
            *(filled(name, value) for name, value in self._positional.items()),
            **{name: filled(name, value) for name, value in self._keywords.items()},
        )
        if result is NotImplemented:
            raise Unsupported
        return _of_shape(self._function, result, shape)
