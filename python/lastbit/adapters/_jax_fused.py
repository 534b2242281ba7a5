"""The softmax, norms and activations of jax.nn, and jax.numpy.cumsum.

JAX has no fused kernel for them. XLA compiles each, with whatever is done around it here.
"""

from collections.abc import Callable
from functools import cache, partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from lastbit._kernel import Inputs, Kernel, Params, Unsupported
from lastbit.adapters._jax_device import with_x64

Traced = Callable[..., Any]
_NARROW_CONTRACT = """format = 1
name = "jax-16-bits"
extends = "jax"

[arithmetic]
compute = "input"
accumulator = "{}"
"""


def softmax(x: Any) -> Any:
    return jax.nn.softmax(x)


def log_softmax(x: Any) -> Any:
    return jax.nn.log_softmax(x)


def cross_entropy(x: Any, target: Any, ignore_index: int) -> Any:
    scores = jnp.take_along_axis(x, target[:, None], 1)[:, 0]
    return jnp.where(target == ignore_index, 0, jax.nn.logsumexp(x, 1) - scores)


def cumsum(x: Any, axis: int) -> Any:
    return jnp.cumsum(x, axis)


def rms_norm(x: Any, eps: float, weight_offset: float, weight: Any = None) -> Any:
    """It is standardize about a mean of 0."""
    z = jax.nn.standardize(x, mean=jnp.zeros((), x.dtype), epsilon=eps)
    return z if weight is None else z * (weight.astype(np.float32) + weight_offset)


def layer_norm(x: Any, eps: float, weight: Any = None, bias: Any = None, **options: str) -> Any:
    z = jax.nn.standardize(x, epsilon=eps, **options)
    y = z if weight is None else z * weight.astype(np.float32)
    return y if bias is None else y + bias.astype(np.float32)


def gelu(x: Any, approximate: str) -> Any:
    return jax.nn.gelu(x, approximate == "tanh")


def silu_and_mul(x: Any) -> Any:
    a, b = jnp.split(x, 2, -1)
    return jax.nn.silu(a) * b


def gelu_and_mul(x: Any, approximate: str) -> Any:
    a, b = jnp.split(x, 2, -1)
    return gelu(a, approximate) * b


@cache
def _compiled(function: Traced, widened: bool, out_dtype: str | None = None, **params: Any) -> Any:
    def traced(x: Any, **others: Any) -> Any:
        y = function(x.astype(np.float32) if widened or out_dtype else x, **others, **params)
        return y.astype(np.float32 if out_dtype else x.dtype)

    return jax.jit(traced)


def run(function: Traced, widened: bool, inputs: Inputs, params: Params) -> Any:
    """JAX computes in x's format, so a model that wants f32 widens x first."""
    if function is cross_entropy and inputs["x"].shape[1] == 0:
        raise Unsupported("JAX takes nothing from an empty axis")
    return _compiled(function, widened, **params)(**inputs)


def kernels() -> list[Kernel]:
    def kernel(op: str, function: Traced, name: str, widened: bool) -> Kernel:
        call = partial(with_x64, False, partial(run, function, widened))
        if widened:
            return Kernel(op, call, name, (), "jax", without=["residual"] * (op == "rms_norm"))
        # JAX widens the terms of a sum, but not those of a cumsum.
        contract = _NARROW_CONTRACT.format("input" if op == "cumsum" else "f32")
        return Kernel(op, call, name, ("f16", "bf16"), contract)

    own = (softmax, log_softmax, cross_entropy, cumsum, gelu, silu_and_mul, gelu_and_mul)
    return [
        *(kernel(each.__name__, each, "in_f32", True) for each in (*own, rms_norm, layer_norm)),
        *(kernel(each.__name__, each, "in_16_bits", False) for each in own),
        kernel("layer_norm", partial(layer_norm, algorithm="stable"), "stable_in_f32", True),
    ]
