"""JAX's quantile, rankdata, beta and dot_product_attention, and the back end of all its kernels."""

from collections.abc import Callable
from functools import cache, partial
from typing import Any

import jax
import jax.numpy as jnp
import jax.scipy.special
import jax.scipy.stats
import numpy as np

from lastbit._kernel import Backend, Function, Inputs, Kernel, Observed, Params, Unsupported
from lastbit.adapters import _jax_fused, _jax_gemm
from lastbit.adapters._jax_device import contract_for_products, described, is_gpu, with_x64
from lastbit.adapters._jax_gemm import fp8_dot_general
from lastbit.adapters._masks import in_either_order, of_rank_4, visibility
from lastbit.adapters._products import FP8, WIDE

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
    return {"y": y.swapaxes(1, 2)}


def _gradients(arrays: Inputs, *options: Any) -> Any:
    leaves = {name: arrays[name] for name in "qkv"}
    _, pull_back = jax.vjp(lambda moved: _attend(arrays | moved, *options)["y"], leaves)
    return {f"d{name}": gradient for name, gradient in pull_back(arrays["dy"])[0].items()}


def _traced(function: Callable[..., Any], inputs: Inputs, params: Params) -> Any:
    """JAX's own arguments say what they can, and a mask says the rest."""
    if params.get("softcap"):
        raise Unsupported("JAX's attention has no soft cap")
    if inputs["v"].shape != inputs["k"].shape:
        raise Unsupported("JAX's attention needs Dv equal to D")
    if inputs["k"].shape[2] == 0:
        raise Unsupported("JAX's softmax needs at least one key")
    arrays: Inputs = {name: inputs[name] for name in ("q", "k", "v", "dy") if name in inputs}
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
    return jax.jit(function, static_argnums=(1, 2, 3))(arrays, params["scale"], is_causal, window)


def attention(inputs: Inputs, params: Params) -> Any:
    return in_either_order(partial(_traced, _attend), inputs, params)


def attention_backward(inputs: Inputs, params: Params) -> Any:
    return in_either_order(partial(_traced, _gradients), inputs, params)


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


def _variants(op: str, function: Function, narrow: tuple[str, ...]) -> list[Kernel]:
    """With 64-bit types off and on, and in one format under the NaN checker."""
    x32, x64 = "jax", "jax-x64"
    if function in (fp8_dot_general, attention) and is_gpu():
        x32, x64 = (contract_for_products(profile, "dot", "attention") for profile in (x32, x64))
    return [
        Kernel(op, partial(with_x64, False, function), "x32", narrow, x32),
        Kernel(op, partial(with_x64, True, function), "x64", (), x64),
        Kernel(op, partial(with_debug_nans, True, function), "debug_nans_jit", narrow[:1], x32),
        Kernel(op, partial(with_debug_nans, False, function), "debug_nans_eager", narrow[:1], x32),
    ]


def _gradient_kernel() -> Kernel:
    return Kernel(
        "attention_backward",
        partial(with_x64, False, attention_backward),
        "x32",
        WIDE,
        contract_for_products("jax", "dot", "attention") if is_gpu() else "jax",
        without=["alibi_slopes", "sinks", "q_offsets", "kv_offsets", "y", "lse"],
    )


def backend() -> Backend:
    symbolic = partial(with_x64, False, symbolic_rankdata)
    kernels = [
        *_variants("quantile", quantile, WIDE),
        *_variants("rankdata", rankdata, WIDE),
        Kernel("rankdata", symbolic, "symbolic_shape", ("f32",), "jax"),
        *_variants("beta", beta, WIDE),
        *_variants("betaln", betaln, WIDE),
        *_variants("fp8_gemm", fp8_dot_general, FP8),
        *_variants("fp8_gemm_batched", fp8_dot_general, FP8),
        *_variants("attention", attention, WIDE),
        _gradient_kernel(),
        *_jax_gemm.kernels(),
        *_jax_fused.kernels(),
    ]
    return described("jax", kernels, nan_detector=_DETECTOR)
