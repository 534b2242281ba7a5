"""Prints the tables of docs/findings.md, and confirms each row without lastbit's adapters.

Each library is called directly, and the exact value comes from fractions or mpmath. It stops unless
lastbit's truth is that value, rounded, and `check` fails the library's.
"""

import math
import warnings
from collections.abc import Callable
from fractions import Fraction
from typing import Any

import confirm_models
import jax
import jax.scipy.special
import mpmath
import numpy as np
import scipy.special
import torch
from faults import Fault, outcome_of, print_confirmed, row
from jax.experimental.pallas.ops.gpu import decode_attention

INF, NAN = math.inf, math.nan
Floats = list[float]


def quantile(cause: str, function: Callable[..., Any], x: Floats, q: float, **params: str) -> Fault:
    position = Fraction(q) * (len(x) - 1)
    low, high = sorted(x)[math.floor(position)], sorted(x)[math.ceil(position)]
    share = Fraction(1, 2) if params else position % 1
    exact = low if low == high else float(Fraction(low) + share * (Fraction(high) - Fraction(low)))
    call = f"quantile({x}, {q}{''.join(f', {value}' for value in params.values())})"
    inputs = {"x": np.array(x, float), "q": np.array([q], float)}
    return Fault(
        cause,
        call,
        "quantile",
        inputs,
        float(function(inputs["x"], float(q), **params)),
        exact,
        params,
    )


def beta(cause: str, function: Callable[..., Any], a: float, b: float) -> Fault:
    op = function.__name__
    with mpmath.workprec(4000):
        value = mpmath.beta(a, b)
        exact = float(mpmath.log(abs(value)) if op == "betaln" else value)
    inputs = {"a": np.array([a], float), "b": np.array([b], float)}
    return Fault(
        cause, f"{op}({a!r}, {b!r})", op, inputs, float(function(float(a), float(b))), exact
    )


def attention(
    cause: str, function: Callable[..., Any], dtype: str, q: float, v: Floats, **params: Any
) -> Fault:
    """One query and a key of 1 for each value, so y is the mean of the visible values."""
    visible = v[:1] if "causal" in params else v
    exact = float(sum(map(Fraction, visible)) / len(visible)) if math.isfinite(q) else NAN
    rows = {"q": [q], "k": [1.0] * len(v), "v": v}
    inputs = {name: np.array(row, dtype).reshape(1, 1, -1, 1) for name, row in rows.items()}
    options = "".join(f", {name}={value}" for name, value in params.items())
    call = f"{dtype} attention(q={q!r}, k=1, v={v}{options})"
    got = np.asarray(function(**inputs, **params)).item()
    return Fault(cause, call, "attention", inputs, got, np.array(exact, dtype).item(), params)


def torch_logarithms() -> list[Fault]:
    cause = "In 16 bits the sum and its logarithm are rounded"
    x, target = torch.tensor([[0, -6]], dtype=torch.bfloat16), torch.tensor([0])
    lse = mpmath.log(1 + mpmath.exp(-6))
    loss = torch.nn.functional.cross_entropy(x, target, reduction="none")
    wide = torch.zeros(1, 65520, dtype=torch.float16)
    return [
        row(
            cause,
            "bfloat16 log_softmax([0, -6])[0]",
            "log_softmax",
            {"x": x},
            {"y": x.log_softmax(-1)},
            -lse,
        ),
        row(
            "The same, in the loss",
            "bfloat16 cross_entropy([0, -6], target=0)",
            "cross_entropy",
            {"x": x, "target": target},
            {"y": loss},
            lse,
        ),
        row(
            "The same sum overflows f16 †",
            "float16 log_softmax(zeros(65520))[0]",
            "log_softmax",
            {"x": wide},
            {"y": wide.log_softmax(-1)},
            -mpmath.log(65520),
        ),
    ]


def jax_standardize() -> Fault:
    x = np.array([10000, 10001], np.float32)
    half = mpmath.mpf(1) / 2
    return row(
        "The variance is mean(x^2) - mean^2",
        "float32 standardize([10000, 10001])[0]",
        "layer_norm",
        {"x": x},
        {"y": jax.nn.standardize(x)},
        -half / mpmath.sqrt(half**2 + 1e-5),
    )


def jax_products() -> list[Fault]:
    a, b = np.array([[256, 1]], jax.numpy.bfloat16), np.ones((1, 2), jax.numpy.bfloat16)
    tokens, experts = np.ones((2, 1), "f4"), np.array([1, INF], "f4").reshape(2, 1, 1)
    return [
        row(
            "An f16 result is first rounded to bf16",
            "bfloat16 dot([256, 1], [1, 1], preferred_element_type=float16)",
            "gemm",
            {"a": a, "b": b},
            {"y": jax.lax.dot(a, b.T, preferred_element_type=np.float16)},
            Fraction(256 + 1),
            out_dtype="f16",
        ),
        row(
            "One expert's infinity or NaN reaches all rows",
            "float32 ragged_dot([[1], [1]], [[[1]], [[inf]]], [1, 1])[0]",
            "gemm_grouped",
            {"a": tokens, "b": experts, "offsets": np.arange(3)},
            {"y": jax.lax.ragged_dot(tokens, experts, np.ones(2, np.int32))},
            Fraction(1),
        ),
    ]


def torchao_faults() -> dict[str, list[Fault]]:
    import torchao
    from torchao.prototype.mx_formats.config import ScaleCalculationMode
    from torchao.prototype.mx_formats.mx_tensor import to_mx

    def tiny_block(cause: str, mode: str, rule: str) -> Fault:
        """Under either rule its scale is the least, 2^-127."""
        x = torch.full((1, 32), 2.0**-120)
        scale, y = to_mx(x, torch.float8_e4m3fn, 32, ScaleCalculationMode[mode])
        call = f"float32 to_mx([2^-120]*32, e4m3, {mode})[0]"
        params: dict[str, Any] = {"block": [1, 32], "scale_dtype": "e8m0", "scale_rule": rule}
        exact = Fraction(2) ** -120 / Fraction(scale.float().item())
        return row(cause, call, "quantize", {"x": x}, {"y": y, "scale": scale}, exact, **params)

    def beside_a_power_of_two() -> Fault:
        x = torch.full((1, 32), 448 * 2.0**-60 * (1 + 2.0**-20))
        scale, y = to_mx(x, torch.float8_e4m3fn, 32, ScaleCalculationMode.RCEIL)
        least = next(2.0**e for e in range(-127, 128) if 2.0**e >= Fraction(x[0, 0].item()) / 448)
        return Fault(
            "log2 is rounded before its ceiling †",
            "float32 to_mx([448*2^-60*(1 + 2^-20)]*32, e4m3, RCEIL).scale",
            "quantize",
            {"x": x},
            scale.float().item(),
            least,
            {"block": [1, 32], "scale_dtype": "e8m0", "scale_rule": "ceil"},
            {"y": y, "scale": scale},
            output="scale",
        )

    return {
        f"torchao {torchao.__version__}": [
            tiny_block("A scale of 2^-127 divides as 2^-126", "FLOOR", "floor"),
            tiny_block("A scale of 2^-127 divides as 1", "RCEIL", "ceil"),
            beside_a_power_of_two(),
        ]
    }


def print_int8_weights() -> None:
    """In a process of its own, since it reads past its inputs."""
    program = (
        "import torch; ones = lambda *shape: torch.ones(shape, dtype=torch.bfloat16);"
        "print(torch._weight_int8pack_mm(ones(3, 5), ones(7, 5).char(), ones(7))[0, 0].item())"
    )
    print(f"`_weight_int8pack_mm` of bf16 ones at K = 5 gives {outcome_of(program)}, for 5.")


def torch_quantile(x: Any, q: float) -> Any:
    return torch.quantile(torch.from_numpy(x), q)


def torch_attention(q: Any, k: Any, v: Any, scale: float = 1, causal: str = "") -> Any:
    tensors = map(torch.from_numpy, (q, k, v))
    attend = torch.nn.functional.scaled_dot_product_attention
    return attend(*tensors, scale=scale, is_causal=bool(causal))


def jax_attention(q: Any, k: Any, v: Any, scale: float) -> Any:
    attend = jax.jit(lambda *arrays: jax.nn.dot_product_attention(*arrays, scale=scale))
    return attend(*(array.swapaxes(1, 2) for array in (q, k, v)))


def pallas_attention(q: Any, k: Any, v: Any) -> Any:
    keys = np.array([k.shape[2]], np.int32)
    k, v = (np.resize(array, (1, 16, 1, 1)) for array in (k, v))
    with jax.enable_x64(False):
        return decode_attention.gqa(
            q[0], k, v, kv_seq_len=keys, block_k=16, k_splits=1, interpret=True
        )


def faults() -> dict[str, list[Fault]]:
    times_zero = "An infinite neighbour makes a NaN"
    overflows = "The neighbours' difference overflows"
    both_huge = "Two huge arguments make a NaN"
    rounded_sum = "a + b is rounded onto a pole"
    near_pole = (-10.013336320949753, 0.013336320949752298)
    special, jax_special = scipy.special, jax.scipy.special
    return {
        f"NumPy {np.__version__}": [
            quantile(times_zero, np.quantile, [4, 5, INF], 0.5),
            quantile(overflows, np.quantile, [-1e308, 1e308], 0.25),
        ],
        f"SciPy {scipy.__version__}": [
            beta("Log-gammas cancel: 10^8 ULP", special.beta, 38, 1.9e7),
            beta(
                "The wrong sign, for a huge negative argument",
                special.beta,
                -1939558156117926.5,
                3.11,
            ),
            beta("A finite limit beyond 32-bit integers", special.beta, 1, -3e9),
            beta("Tiny arguments of opposite sign", special.beta, -1.4e-308, 1.1e-308),
            beta(both_huge, special.beta, 1e306, 1e306),
            beta("A subnormal argument", special.betaln, 1e-310, 1),
            beta(rounded_sum, special.betaln, *near_pole),
        ],
        f"JAX {jax.__version__}": [
            beta("An error of 10^-6 from an argument of 8 on", jax_special.beta, 1, 8),
            beta("A negative argument beside one of 8 or more", jax_special.beta, -7.5, 8),
            beta("NaN where a + b is a pole", jax_special.beta, 0.5, -1.5),
            beta("NaN for a huge negative argument", jax_special.beta, 2.25, -3676902164978257.5),
            beta("Tiny arguments of opposite sign", jax_special.beta, 3.1e-308, -2.9e-308),
            beta(both_huge, jax_special.beta, 1e306, 1e306),
            beta(rounded_sum, jax_special.betaln, *near_pole),
            quantile(times_zero, jax.numpy.quantile, [4, 5, INF], 1),
            quantile(
                "The neighbours' sum overflows", jax.numpy.quantile, [1e308], 0.5, method="midpoint"
            ),
            attention("Huge scores, under JIT", jax_attention, "float32", 3e12, [1, 1], scale=0.7),
            attention(
                "Pallas decode overflows f16", pallas_attention, "float16", 1, [50000, 50000]
            ),
            jax_standardize(),
            *jax_products(),
            *confirm_models.jax_faults(),
        ],
        f"PyTorch {torch.__version__}": [
            quantile(times_zero, torch_quantile, [INF], 0.5),
            quantile(overflows, torch_quantile, [-1e308, 1e308], 0.25),
            attention("A NaN query with few keys", torch_attention, "float32", NAN, [1]),
            attention("Scores of +inf, in 16 bits", torch_attention, "float16", INF, [1] * 16),
            attention(
                "A negative scale with a causal mask",
                torch_attention,
                "float32",
                1,
                [1, 2],
                scale=-1,
                causal="top_left",
            ),
            *torch_logarithms(),
            *confirm_models.torch_faults(),
        ],
        **torchao_faults(),
    }


def main() -> None:
    warnings.simplefilter("ignore", RuntimeWarning)
    jax.config.update("jax_enable_x64", True)
    for library, found in faults().items():
        print_confirmed(library, found)
    print_int8_weights()
    confirm_models.print_jax_s_errors()


if __name__ == "__main__":
    main()
