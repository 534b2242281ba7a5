"""Library functions that, as references, stand for one of the built-in operations."""

import functools
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from lastbit._kernel import Params, plain_name
from lastbit._library._attention import SDPA
from lastbit._library._beta import BETA
from lastbit._library._calls import Adapted, Arguments, Caller, Library, Tensors
from lastbit._library._embedding_bag import EMBEDDING_BAG
from lastbit._library._scaled_mm import SCALED_MM
from lastbit._library._sizes import Limits
from lastbit._library._slices import NUMPY_QUANTILE, RANKDATA, TORCH_QUANTILE
from lastbit._limits import Sizes

__all__ = ["Adapted", "Counterpart", "counterpart"]

_LIBRARIES = (
    SDPA,
    SCALED_MM,
    EMBEDDING_BAG,
    TORCH_QUANTILE,
    NUMPY_QUANTILE,
    RANKDATA,
    BETA,
)


@dataclass(frozen=True)
class Counterpart:
    """The built-in operation for a reference. None from a method leaves that call to tracing."""

    library: Library
    keywords: Mapping[str, Any] = field(default_factory=dict)
    """Those that a functools.partial holds."""

    @property
    def op(self) -> str:
        return self.library.op

    @property
    def contract(self) -> str:
        """The library's conventions on a CPU, for any arguments."""
        return self.library.contract

    def contract_for(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> str:
        """The library's conventions for these arguments' types and device."""
        return self.library.own_contract(self._bound(args, kwargs)) or self.contract

    def call(
        self, args: Sequence[Any], kwargs: Mapping[str, Any], actual: Any
    ) -> tuple[str, Tensors, Tensors, Params] | None:
        """The operation, inputs, outputs and parameters for `check`."""
        return self.library.call(self._bound(args, kwargs), actual)

    def kernel(
        self,
        kernel: Callable[..., Any],
        args: Sequence[Any],
        kwargs: Mapping[str, Any],
        sizes: Sizes | None = None,
    ) -> Adapted | None:
        """A kernel of the operation that calls `kernel` as the example calls the reference."""
        example = self._bound(args, kwargs)
        example.refuse("out", "the cases have other sizes")
        # The kernel is not passed what a partial holds, so no case could change it.
        for name in self.library.inputs:
            if name in example.held and example[name] is not None:
                if self.library.name.startswith("torch."):
                    return None
                example.refuse(name, "each case has its own, so give it in the example")
        limits = Limits(self.op, sizes)
        adapted = self.library.adapt(example, Caller(kernel, example, self.library.inputs), limits)
        if adapted is None:
            return None
        named = replace(
            adapted.kernel,
            name=plain_name(kernel),
            contract=adapted.kernel.contract or self.contract_for(args, kwargs),
            description=f"like {self.library.name}",
            sizes=limits.declared(),
        )
        return replace(adapted, kernel=named)

    def _bound(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Arguments:
        return Arguments(self.library, args, kwargs, self.keywords)


def counterpart(reference: Any) -> Counterpart | None:
    """None unless it is one of the library functions, or a partial of one with only keywords."""
    keywords: dict[str, Any] = {}
    while isinstance(reference, functools.partial) and not reference.args:
        reference, keywords = reference.func, reference.keywords | keywords
    for library in _LIBRARIES:
        module, _, name = library.name.rpartition(".")
        if reference is getattr(sys.modules.get(module), name, library):
            return Counterpart(library, keywords)
    return None
