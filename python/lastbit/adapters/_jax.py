"""JAX's quantile, rankdata, beta, FP8 dot_general and dot_product_attention."""

import os
import platform
import re
from collections.abc import Callable
from functools import cache, partial
from typing import Any

import jax
import jax.numpy as jnp
import jax.scipy.special
import jax.scipy.stats
import numpy as np

from lastbit._arrays import DTYPES
from lastbit._kernel import (
    Backend,
    Function,
    Inputs,
    Kernel,
    Observed,
    Params,
    Unsupported,
    host_processor,
)
from lastbit.adapters._chips import has_tf32, profile_on
from lastbit.adapters._masks import of_rank_4, visibility

# Without JIT every primitive is compiled for every shape.
_MOST_EAGER_ELEMENTS = 4096
_DETECTOR = (
    "jax_debug_nans, in the debug_nans kernels alone. With JIT on it sees only the results of "
    "compiled functions; with JIT off, each primitive's result. It stops at the first NaN."
)


def quantile(inputs: Inputs, params: Params) -> Any:
    if params["method"] not in ("linear", "lower", "higher", "midpoint", "nearest"):
        raise Unsupported("JAX lacks this method")
    if inputs["x"].shape[params["axis"]] == 0:
        raise Unsupported("JAX defines no quantile of an empty slice")
    function = jnp.nanquantile if params["nan_policy"] == "omit" else jnp.quantile
    x, q = jnp.asarray(inputs["x"]), jnp.asarray(inputs["q"])
    return function(x, q, axis=params["axis"], method=params["method"])


def _ranker(params: Params) -> Callable[[Any], Any]:
    if params["nan_policy"] == "omit":
        raise Unsupported("JAX's rankdata lacks nan_policy='omit'")
    return partial(jax.scipy.stats.rankdata, method=params["method"], axis=params["axis"])


def rankdata(inputs: Inputs, params: Params) -> Any:
    return _ranker(params)(jnp.asarray(inputs["x"]))


@cache
def _exported_ranker(method: str, nan_policy: str, axis: int, rank: int, dtype: Any) -> Any:
    ranker = _ranker({"method": method, "nan_policy": nan_policy, "axis": axis})
    shape = jax.export.symbolic_shape(", ".join(f"n{i}" for i in range(rank)))
    return jax.export.export(jax.jit(ranker))(jax.ShapeDtypeStruct(shape, dtype))


def symbolic_rankdata(inputs: Inputs, params: Params) -> Any:
    """Traced once, with every size unknown."""
    x = inputs["x"]
    if x.size == 0:
        raise Unsupported("a symbolic size is at least 1")
    return _exported_ranker(**params, rank=x.ndim, dtype=x.dtype).call(x)


def beta(inputs: Inputs, params: Params) -> Any:
    return jax.scipy.special.beta(jnp.asarray(inputs["a"]), jnp.asarray(inputs["b"]))


def betaln(inputs: Inputs, params: Params) -> Any:
    return jax.scipy.special.betaln(jnp.asarray(inputs["a"]), jnp.asarray(inputs["b"]))


def _scaled_product(inputs: Inputs, out_dtype: str) -> Any:
    a, b = inputs["a"], inputs["b"]
    last, batch = (a.ndim - 1,), tuple(range(a.ndim - 2))
    y = jax.lax.dot_general(a, b, ((last, last), (batch, batch)), preferred_element_type=np.float32)
    y = y * inputs["a_scale"][..., :, None] * inputs["b_scale"][..., None, :]
    if "bias" in inputs:
        y += inputs["bias"].astype(np.float32)[..., None, :]
    return y.astype(DTYPES[out_dtype])


def dot_general(inputs: Inputs, params: Params) -> Any:
    """The product is JAX's. The scales and the bias are applied here, in f32."""
    arrays = {name: jnp.asarray(array) for name, array in inputs.items()}
    return jax.jit(_scaled_product, static_argnums=1)(arrays, params["out_dtype"])


def _attend(arrays: Inputs, scale: float | None, is_causal: bool, window: Any) -> Any:
    y = jax.nn.dot_product_attention(
        *(arrays[name].swapaxes(1, 2) for name in ("q", "k", "v")),
        bias=arrays.get("bias"),
        mask=arrays.get("mask"),
        scale=scale,
        is_causal=is_causal,
        key_value_seq_lengths=arrays.get("kv_end"),
        local_window_size=window,
    )
    return y.swapaxes(1, 2)


def attention(inputs: Inputs, params: Params) -> Any:
    """JAX's own arguments say what they can, and a mask says the rest."""
    if inputs["k"].shape[2] == 0:
        raise Unsupported("JAX's softmax needs at least one key")
    arrays = {name: inputs[name] for name in ("q", "k", "v")}
    window = None
    if params["causal"] != "bottom_right":
        if params["window"] and min(params["window"]) >= 0:
            window = tuple(params["window"])
        if "kv_end" in inputs:
            arrays["kv_end"] = inputs["kv_end"].astype(np.int32)
    is_causal = params["causal"] == "top_left"
    mask = visibility(
        {name: array for name, array in inputs.items() if name != "kv_end" or name not in arrays},
        {
            "causal": "none" if is_causal else params["causal"],
            "window": None if window else params["window"],
        },
    )
    if mask is not None:
        arrays["mask"] = mask
    if "bias" in inputs:
        arrays["bias"] = of_rank_4(inputs["bias"])
    arrays = {name: jnp.asarray(array) for name, array in arrays.items()}
    return jax.jit(_attend, static_argnums=(1, 2, 3))(arrays, params["scale"], is_causal, window)


def with_x64(enabled: bool, function: Function, inputs: Inputs, params: Params) -> Any:
    with jax.enable_x64(enabled):
        # JAX runs ahead, and would raise its errors outside the context.
        return np.asarray(function(inputs, params))


def with_debug_nans(jit: bool, function: Function, inputs: Inputs, params: Params) -> Any:
    if not jit and max(array.size for array in inputs.values()) > _MOST_EAGER_ELEMENTS:
        raise Unsupported(f"only tensors of up to {_MOST_EAGER_ELEMENTS} elements run without JIT")
    # An alarm shows nothing where an input is not finite.
    if not all(np.isfinite(array).all() for array in inputs.values()):
        with jax.disable_jit(not jit):
            return with_x64(False, function, inputs, params)
    with jax.disable_jit(not jit):
        try:
            with jax.debug_nans(True):
                return with_x64(False, function, inputs, params)
        except FloatingPointError as alarm:
            place = (
                str(alarm).partition("\n")[0].removeprefix("invalid value (nan) encountered in ")
            )
        return Observed(with_x64(False, function, inputs, params), [place])


@cache
def _processor() -> tuple[str, str]:
    """Its name and its architecture."""
    # Each job has a process, and each process would take most of a GPU's memory.
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    found = jax.devices()[0]
    if found.platform == "cpu":
        return host_processor(), platform.machine()
    capability = str(getattr(found, "compute_capability", found.platform))
    return found.device_kind, re.sub(r"^(\d+)\.(\d)$", r"sm_\1\2", capability)


def contract_for_products(profile: str, kernel: str, attention_terms: str = "") -> str:
    """At its default precision, JAX multiplies f32 as TF32 on a GPU that can."""
    architecture = _processor()[1]
    operands = "tf32" if has_tf32(architecture) else "input"
    terms = f'[attention]\noperands = "{operands}"\n{attention_terms}'
    return profile_on(architecture, profile, kernel, terms)


def _variants(op: str, function: Function, narrow: tuple[str, ...]) -> list[Kernel]:
    """With 64-bit types off and on, and in one format under the NaN checker."""
    x32, x64 = "jax", "jax-x64"
    if function in (dot_general, attention) and _processor()[0] != host_processor():
        x32, x64 = (contract_for_products(profile, "dot") for profile in (x32, x64))
    return [
        Kernel(op, partial(with_x64, False, function), "x32", narrow, x32),
        Kernel(op, partial(with_x64, True, function), "x64", (), x64),
        Kernel(op, partial(with_debug_nans, True, function), "debug_nans_jit", narrow[:1], x32),
        Kernel(op, partial(with_debug_nans, False, function), "debug_nans_eager", narrow[:1], x32),
    ]


def described(name: str, kernels: list[Kernel], **more: Any) -> Backend:
    """A back end on the device that JAX has here."""
    return Backend(name, kernels, *_processor(), f"JAX {jax.__version__}", **more)


def backend() -> Backend:
    narrow, fp8 = ("f32", "f16", "bf16"), ("e4m3", "e5m2", "e4m3fnuz", "e5m2fnuz")
    symbolic = partial(with_x64, False, symbolic_rankdata)
    kernels = [
        *_variants("quantile", quantile, narrow),
        *_variants("rankdata", rankdata, narrow),
        Kernel("rankdata", symbolic, "symbolic_shape", ("f32",), "jax"),
        *_variants("beta", beta, narrow),
        *_variants("betaln", betaln, narrow),
        *_variants("fp8_gemm", dot_general, fp8),
        *_variants("fp8_gemm_batched", dot_general, fp8),
        *_variants("attention", attention, narrow),
    ]
    return described("jax", kernels, nan_detector=_DETECTOR)
