"""One reference, with kernels that are known to be right and kernels that are known to be wrong."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Entry:
    name: str
    reference: Callable[..., Any]
    example: Callable[[], tuple[Any, ...]]
    example_kwargs: dict[str, Any] = field(default_factory=dict)
    options: dict[str, Any] = field(default_factory=dict)
    sound: dict[str, Callable[..., Any]] = field(default_factory=dict)
    faulty: dict[str, Callable[..., Any]] = field(default_factory=dict)
