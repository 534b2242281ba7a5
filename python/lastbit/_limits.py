"""What a kernel takes, in the words that the core reads."""

import operator
from collections.abc import Iterable, Mapping
from typing import Any

from lastbit._core import InputError

# For each axis: a length, several, a range, or text such as "16n", "2^n" or "1..8192".
Sizes = Mapping[str, int | str | Iterable[int]]
Names = str | Iterable[str]


def _lengths(axis: str, value: Any) -> str:
    if isinstance(value, str):
        return "".join(value.split())
    if isinstance(value, range) and len(value) > 1 and value.start % value.step == 0 < value.step:
        return f"{value.step}n,{value.start}..{value[-1]}"
    try:
        lengths = value if isinstance(value, Iterable) else [value]
        return ",".join(str(operator.index(length)) for length in lengths)
    except TypeError:
        raise InputError(
            f"the size of {axis} must be a whole number, a list of them, or text such as "
            f'"16n" or "1..8192", not {value!r}'
        ) from None


def size_words(sizes: Sizes | None) -> list[str]:
    if sizes is not None and not isinstance(sizes, Mapping):
        raise InputError(f'sizes must be a dict such as {{"D": [64, 128]}}, not {sizes!r}')
    return [f"{axis}={_lengths(axis, value)}" for axis, value in (sizes or {}).items()]


def name_list(names: Names | None) -> list[str]:
    return [names] if isinstance(names, str) else [str(name) for name in names or ()]


def declaration(sizes: Sizes | None, without: Names | None, features: Names | None) -> str:
    words = size_words(sizes)
    words += [f"without={name}" for name in name_list(without)]
    words += [f"with={name}" for name in name_list(features)]
    return " ".join(words)
