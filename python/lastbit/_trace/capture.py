"""Has PyTorch trace a reference, and finds the user's line when that cannot be judged."""

import contextlib
import functools
import logging
import traceback
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from torch._decomp import decomposition_table
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.fx.experimental.proxy_tensor import make_fx
from torch.fx.experimental.symbolic_shapes import ShapeEnv
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes

from lastbit._core import InputError
from lastbit._trace.lower import changes_argument, is_random, lowering_of
from lastbit._trace.values import contiguous

Flat = Callable[..., list[Any]]
_NOT_THE_USERS = (str(Path(torch.__file__).parent), str(Path(__file__).parents[1]))


_FOR_EACH = ("add", "sub", "mul", "div", "lerp", "addcmul", "addcdiv", "sqrt", "neg", "maximum")


def _for_each(name: str, tensors: Any, *given: Any, **named: Any) -> Any:
    """An optimiser's operator on lists of tensors, one tensor at a time."""
    results = []
    for i, tensor in enumerate(tensors):
        own = [part[i] if isinstance(part, list | tuple) else part for part in given]
        scale = {"value": own.pop()} if name.startswith("addc") and len(own) > 2 else {}
        results.append(getattr(tensor, name)(*own, **named, **scale))
    return None if name.endswith("_") else results


@functools.cache
def _decompositions() -> dict[Any, Any]:
    names = [name + suffix for name in _FOR_EACH for suffix in ("", "_")]
    packets = {name: getattr(torch.ops.aten, f"_foreach_{name}") for name in names}
    lists = {
        getattr(packet, overload): functools.partial(_for_each, name)
        for name, packet in packets.items()
        for overload in packet.overloads()
        if not overload.endswith("out")
    }
    return lists | {
        target: rule
        for target, rule in decomposition_table.items()
        if hasattr(target, "_schema")
        and not (target._schema.is_mutable or is_random(target) or lowering_of(target))
    }


class _KeepsRealTensors(TorchDispatchMode):  # type: ignore[misc]
    """The tracer really runs an update of a small tensor, such as a batch norm's count."""

    def __init__(self) -> None:
        super().__init__()
        self._before: dict[int, tuple[Any, Any]] = {}

    def __torch_dispatch__(
        self, target: Any, _types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        own = args[0] if target._schema.is_mutable and args else None
        if type(own) in (torch.Tensor, torch.nn.Parameter) and own is not None and own.numel() == 1:
            with _disable_current_modes():
                self._before.setdefault(id(own), (own, own.detach().clone()))
        return target(*args, **kwargs or {})

    def __exit__(self, *details: Any) -> None:
        super().__exit__(*details)
        with _disable_current_modes():
            for own, before in self._before.values():
                own.data.copy_(before)


@contextlib.contextmanager
def _tracing() -> Iterator[None]:
    """PyTorch logs each error before it raises it, and many sizes are tried that cannot work."""
    logger = logging.getLogger("torch._subclasses.fake_tensor")
    was_disabled, logger.disabled = logger.disabled, True
    try:
        with warnings.catch_warnings(), torch.inference_mode(False), sdpa_kernel(SDPBackend.MATH):
            warnings.simplefilter("ignore")
            # Neither a compiler's nor oneDNN's operators can be decomposed.
            with torch.compiler.set_stance("force_eager"), torch.backends.mkldnn.flags(False):
                yield
    finally:
        logger.disabled = was_disabled


def stand_ins(tensors: Mapping[str, Any], shapes: Mapping[str, Sequence[int]]) -> dict[str, Any]:
    """Tensors with no memory, at those shapes or else their own."""
    mode = FakeTensorMode(allow_non_fake_inputs=True, shape_env=ShapeEnv(), static_shapes=True)
    made = {}
    with torch.inference_mode(False), mode:
        for name, own in tensors.items():
            shape = tuple(shapes.get(name, own.shape))
            strides = own.stride() if shape == own.shape else contiguous(shape)
            made[name] = torch.empty_strided(shape, strides, dtype=own.dtype, device=own.device)
            made[name].requires_grad_(own.requires_grad)
    return made


def _guarded(function: Any, *tensors: Any) -> Any:
    with _KeepsRealTensors():
        return function(*tensors)


def _traced(function: Any, tensors: Sequence[Any], table: Mapping[Any, Any]) -> Any:
    with _tracing():
        return make_fx(
            lambda *own: _guarded(function, *own), table, "fake", _allow_non_fake_inputs=True
        )(*tensors)


def can_run(function: Flat, tensors: Sequence[Any]) -> bool:
    """Whether the shapes of those stand-ins fit together."""
    try:
        with _tracing(), tensors[0].fake_mode:
            returned = _guarded(function, *tensors)
    except Exception:
        return False
    return all(own.numel() > 0 for own in returned if isinstance(own, torch.Tensor))


def _line_in(frames: Sequence[traceback.FrameSummary]) -> str:
    own = [frame for frame in frames if not frame.filename.startswith(_NOT_THE_USERS)]
    own = [
        frame
        for frame in own
        if not frame.filename.startswith(("<frozen", "<eval_with_key"))
        and Path(frame.filename).name not in ("contextlib.py", "functools.py")
    ]
    if not own:
        return ""
    frame = own[-1]
    return f" at {Path(frame.filename).name}:{frame.lineno}" + (
        f" ({frame.line})" * bool(frame.line)
    )


def _unusable(error: Exception) -> InputError:
    line = _line_in(traceback.extract_tb(error.__traceback__))
    kind, text = type(error).__name__, str(error).strip().partition("\n")[0]
    if any(words in kind + text for words in ("DataDependent", "data-dependent", "DynamicOutput")):
        name = getattr(getattr(error, "func", None), "__name__", "_local_scalar_dense")
        name = name.partition(".")[0].replace("_local_scalar_dense", "item")
        return InputError(
            f"the reference uses {name}{line}, and lastbit cannot follow control flow or a shape "
            "that depends on the data; use torch.where"
        )
    return InputError(f"the reference cannot be traced{line}: {kind}: {text}")


def _with_constants_as_inputs(module: Any) -> list[Any]:
    constants: dict[int, tuple[Any, Any]] = {}
    graph = module.graph
    first = next(call for call in graph.nodes if call.op != "placeholder")
    for call in [call for call in graph.nodes if call.op == "get_attr"]:
        tensor = functools.reduce(getattr, call.target.split("."), module)
        if id(tensor) not in constants:
            with graph.inserting_before(first):
                constants[id(tensor)] = tensor, graph.placeholder(f"held_{len(constants)}")
            constants[id(tensor)][1].meta["val"] = tensor
        call.replace_all_uses_with(constants[id(tensor)][1])
    for call in [call for call in graph.nodes if call.op == "get_attr"]:
        graph.erase_node(call)
    return [tensor for tensor, _ in constants.values()]


def capture(function: Flat, tensors: Sequence[Any]) -> tuple[Any, list[Any]]:
    """A graph with no updates in place but its last, and the further tensors that it takes."""
    try:
        module = _traced(function, tensors, _decompositions())
        constants = _with_constants_as_inputs(module)
        if any(map(changes_argument, module.graph.nodes)):
            module.recompile()
            given = [tensor.detach() for tensor in (*tensors, *constants)]
            module = _traced(torch.func.functionalize(module), given, _decompositions())
            constants += _with_constants_as_inputs(module)
    except InputError:
        raise
    except Exception as error:
        raise _unusable(error) from error
    return module.graph, constants


class _Reached(BaseException):
    """PyTorch would wrap an ordinary exception."""


def refusal_of(function: Flat, tensors: Sequence[Any], target: Any, why: str) -> InputError:
    """Traces again, and stops where the reference first comes to that operator."""
    entered: list[Any] = []

    def noting(own: Any, rule: Any, *given: Any, **named: Any) -> Any:
        entered.append(own)
        if name_of(own) == name_of(target):
            raise _Reached
        result = rule(*given, **named)
        entered.pop()
        return result

    def name_of(own: Any) -> str:
        return str(getattr(own, "__name__", own)).partition(".")[0].removesuffix("_")

    rules = {**_decompositions(), target: None}
    for own, rule in decomposition_table.items():
        if hasattr(own, "_schema") and own._schema.is_mutable and not lowering_of(own):
            rules[own] = rule
    in_place = getattr(torch.ops.aten, f"{name_of(target)}_", None)
    rules |= {getattr(in_place, own): None for own in in_place.overloads()} if in_place else {}
    line = ""
    try:
        _traced(
            function,
            tensors,
            {own: functools.partial(noting, own, rule) for own, rule in rules.items()},
        )
    except (_Reached, Exception) as error:
        line = _line_in(traceback.extract_tb(error.__traceback__))
    name = name_of(entered[0] if entered else target).replace("_local_scalar_dense", "item")
    # On a CPU, dropout is made of other operators before the tracer sees it.
    name += ", as dropout does," * (name == "bernoulli")
    return InputError(f"the reference uses {name}{line}, and lastbit {why}")
