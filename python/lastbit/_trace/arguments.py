"""A call's arguments as named tensors, and the way back."""

import inspect
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch.utils import _pytree

from lastbit._core import InputError


def _positional_names(reference: Any, count: int) -> list[str]:
    try:
        specs = inspect.signature(getattr(reference, "forward", reference)).parameters.values()
    except (TypeError, ValueError):
        return ["input", *(f"arg{i}" for i in range(1, count))][:count]
    names = [own.name for own in specs if own.kind <= own.POSITIONAL_OR_KEYWORD]
    rest = next((own.name for own in specs if own.kind == own.VAR_POSITIONAL), "arg")
    return (names + [f"{rest}{i}" for i in range(count)])[:count]


def fresh_name(wanted: str, taken: Iterable[str]) -> str:
    """One that suits a file and a signature, and is no output's."""
    name = re.sub(r"\W+", "_", wanted).strip("_") or "arg"
    name = f"arg{name}" if name[0].isdigit() else name
    taken = set(taken)
    while name in taken or re.fullmatch(r"y\d*|.*_after", name):
        name += "_"
    return name


def leaves_of(returned: Any) -> list[Any]:
    return list(_pytree.tree_leaves(returned))


def keys_of(returned: Any) -> list[str]:
    """For each of its leaves, the keys of the dicts that it lies in."""
    paths, _ = _pytree.tree_flatten_with_path(returned)
    return [
        "".join(str(key) for key in path if isinstance(key, _pytree.MappingKey))
        for path, _ in paths
    ]


def leaves_like(returned: Any, keys: Sequence[str]) -> list[Any]:
    """In the order of a reference's results, which have those keys. Dicts are matched by key."""
    own, leaves = keys_of(returned), leaves_of(returned)
    if not any(own) or not any(keys):
        return leaves
    if sorted(own) != sorted(keys):
        raise InputError(
            f"the reference's results are {' '.join(keys)}, and these are {' '.join(own)}"
        )
    pending = {
        key: iter([x for name, x in zip(own, leaves, strict=True) if name == key]) for key in own
    }
    return [next(pending[key]) for key in keys]


class Arguments:
    """It keeps all of a call but its tensors."""

    def __init__(self, reference: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> None:
        self.count = len(args)
        self.keys = [*_positional_names(reference, len(args)), *kwargs]
        paths, self.structure = _pytree.tree_flatten_with_path([*args, *kwargs.values()])
        self.others: list[Any] = []
        self.places: dict[str, int] = {}
        """Of each tensor among `others`, by its name in a case."""
        self.spelt: dict[str, str] = {}
        """That name, by the user's own."""
        for (first, *rest), leaf in paths:
            spelt = self.keys[first.idx] + _pytree.keystr(rest)
            if isinstance(leaf, np.ndarray) or type(leaf).__module__.startswith(("jax", "cupy")):
                raise InputError(f"a PyTorch reference takes torch tensors, and {spelt} is not one")
            if isinstance(leaf, torch.Tensor):
                self.spelt[spelt] = fresh_name(spelt, self.places)
                self.places[self.spelt[spelt]] = len(self.others)
            self.others.append(None if isinstance(leaf, torch.Tensor) else leaf)

    def tensors_in(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
        leaves = leaves_of([*args, *kwargs.values()])
        return {name: leaves[place] for name, place in self.places.items()}

    def call(self, function: Callable[..., Any], tensors: Mapping[str, Any]) -> Any:
        leaves = list(self.others)
        for name, place in self.places.items():
            leaves[place] = tensors[name]
        values = _pytree.tree_unflatten(leaves, self.structure)
        named = dict(zip(self.keys[self.count :], values[self.count :], strict=True))
        return function(*values[: self.count], **named)

    def name_for(self, spelt: str) -> str:
        if spelt not in self.spelt and spelt not in self.places:
            known = ", ".join(self.spelt)
            raise InputError(f"the example has no tensor named {spelt!r}; it has {known}")
        return self.spelt.get(spelt, spelt)
