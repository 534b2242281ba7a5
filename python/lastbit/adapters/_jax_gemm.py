"""JAX's dot_general, scaled_dot, scaled_matmul and ragged_dot."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from lastbit._arrays import DTYPES
from lastbit._kernel import Function, Inputs, Kernel, Params, Unsupported
from lastbit.adapters._jax_device import contract_for_products, is_gpu, with_x64
from lastbit.adapters._products import FP8, WIDE, has_blocks, out_dtype_of, row_scales, take_only


def _along_k(a: Any) -> Any:
    last, batch = (a.ndim - 1,), tuple(range(a.ndim - 2))
    return (last, last), (batch, batch)


def _compiled(function: Callable[..., Any], inputs: Inputs, out_dtype: str) -> Any:
    arrays = {name: jnp.asarray(array) for name, array in inputs.items()}
    return jax.jit(function, static_argnums=1)(arrays, DTYPES[out_dtype])


def _scaled_product(inputs: Inputs, dtype: Any) -> Any:
    a, b = inputs["a"], inputs["b"]
    sums = np.int32 if a.dtype == b.dtype == np.int8 else np.float32
    y = jax.lax.dot_general(a, b, _along_k(a), preferred_element_type=sums).astype(np.float32)
    if "a_scale" in inputs:
        y *= inputs["a_scale"].astype(np.float32)[..., :, None]
    if "b_scale" in inputs:
        y *= inputs["b_scale"].astype(np.float32)[..., None, :]
    if "bias" in inputs:
        y += inputs["bias"].astype(np.float32)[..., None, :]
    return y.astype(dtype)


def fp8_dot_general(inputs: Inputs, params: Params) -> Any:
    """The product is JAX's. The scales and the bias are applied here, in f32."""
    return _compiled(_scaled_product, inputs, params["out_dtype"])


def dot_general(inputs: Inputs, params: Params) -> Any:
    take_only(inputs, "a_scale", "b_scale", "bias")
    scaled = [name for name in "ab" if f"{name}_scale" in inputs]
    scales = {f"{name}_scale": row_scales(inputs, params, name) for name in scaled}
    return _compiled(_scaled_product, inputs | scales, out_dtype_of(inputs, params))


def _scaled_dot(inputs: Inputs, dtype: Any) -> Any:
    return jax.lax.scaled_dot(
        inputs["a"],
        inputs["b"],
        lhs_scale=inputs["a_scale"],
        rhs_scale=inputs["b_scale"],
        dimension_numbers=_along_k(inputs["a"]),
        preferred_element_type=dtype,
    )


def _scaled_matmul(inputs: Inputs, dtype: Any) -> Any:
    if dtype == np.float16:
        raise Unsupported("for an f16 result it dequantises to f16, and its contract says bf16")
    is_batch = inputs["a"].ndim == 3
    arrays = [inputs[name] for name in ("a", "b", "a_scale", "b_scale")]
    y = jax.nn.scaled_matmul(*(each if is_batch else each[None] for each in arrays), dtype)
    return y if is_batch else y[0]


def microscaled(function: Callable[..., Any], inputs: Inputs, params: Params) -> Any:
    """MX, and NVFP4 with no global scale."""
    take_only(inputs, "a_scale", "b_scale")
    for block, scale_format in ((32, "e8m0"), (16, "e4m3")):
        if all(
            has_blocks(inputs, params, name, 1, block)
            and inputs[f"{name}_scale"].dtype == DTYPES[scale_format]
            for name in "ab"
        ):
            return _compiled(function, inputs, out_dtype_of(inputs, params))
    raise Unsupported("this operator is run on MX and NVFP4")


def _ragged_dot(inputs: Inputs, dtype: Any) -> Any:
    a, b = inputs["a"], inputs["b"].swapaxes(1, 2)
    sizes = jnp.diff(inputs["offsets"])
    return jax.lax.ragged_dot(a, b, sizes, preferred_element_type=np.float32).astype(dtype)


def ragged_dot(inputs: Inputs, params: Params) -> Any:
    take_only(inputs)
    return _compiled(_ragged_dot, inputs, out_dtype_of(inputs, params))


def kernels() -> list[Kernel]:
    def kernel(
        op: str, function: Function, name: str, formats: Any, terms: str = "", **limits: Any
    ) -> Kernel:
        contract = contract_for_products("jax", name.replace("_", "-"), "gemm", terms)
        return Kernel(op, partial(with_x64, False, function), name, formats, contract, **limits)

    def block_scaled(function: Callable[..., Any], name: str, formats: Any) -> Kernel:
        terms = 'dequantize = "bf16"\n'
        sizes = {"K": "32n,1.."}
        return kernel("gemm", partial(microscaled, function), name, formats, terms, sizes=sizes)

    found = [
        kernel("gemm", dot_general, "dot_general", (*WIDE, *FP8, "i8")),
        kernel("gemm_grouped", ragged_dot, "ragged_dot", WIDE, 'padding = "ignored"\n'),
    ]
    if hasattr(jax.lax, "scaled_dot"):
        found.append(block_scaled(_scaled_dot, "scaled_dot", ("e4m3", "e5m2", "e2m1")))
    if is_gpu():
        found.append(block_scaled(_scaled_matmul, "scaled_matmul", ("e4m3", "e5m2", "e2m1")))
    return found
