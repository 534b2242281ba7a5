"""The adapters of the GEMMs, the quantisers and the fused kernels.

Whether the installed release has a fault is asked of the library itself.
"""

import ml_dtypes
import numpy as np
import pytest
from test_adapters import kinds, only, run

import lastbit
from lastbit._arrays import DTYPES
from lastbit.adapters._products import has_blocks, row_scales, swizzled

frameworks = pytest.mark.frameworks
UNBLOCKED = {"a_block": None, "b_block": None}


def ordinary(backend, kernel, op, dtype, **params):
    """The report on the first case of random values, or on one that was made for those values."""
    ids = [each.id for each in lastbit.cases(op, dtype, **params) if "-random" in each.id]
    return run(backend, kernel, min(ids, key=lambda name: op == "quantize" and "--" in name))


@frameworks
@pytest.mark.parametrize(
    ("backend", "kernel", "op", "dtype", "params"),
    [
        ("torch", "scaled_mm", "gemm", "e4m3", {}),
        ("torch", "int_mm", "gemm", "i8", {}),
        ("torch", "softmax", "softmax", "bf16", {}),
        ("torch", "log_softmax", "log_softmax", "f32", {}),
        ("torch", "cross_entropy", "cross_entropy", "f32", {"ignore_index": -1}),
        ("torch", "rms_norm", "rms_norm", "bf16", {"weight_offset": 1}),
        ("torch", "layer_norm", "layer_norm", "f16", {}),
        ("torch", "gelu", "gelu", "f32", {"approximate": "tanh"}),
        ("torch", "silu", "silu_and_mul", "bf16", {}),
        ("torch", "gelu", "gelu_and_mul", "f16", {}),
        ("torch", "cumsum", "cumsum", "f32", {}),
        ("torch", "rotary_embedding", "rope", "bf16", {"style": "interleaved"}),
        ("torchao", "mx_floor", "quantize", "bf16", {"scale_dtype": "e8m0"}),
        ("torchao", "mx_rceil", "quantize", "f32", {"scale_rule": "ceil"}),
        ("torchao", "nvfp4", "quantize", "f32", {"scale_dtype": "e4m3"}),
        ("jax", "dot_general", "gemm", "i8", {}),
        ("jax", "scaled_dot", "gemm", "e2m1", {"out_dtype": "f32"}),
        ("jax", "ragged_dot", "gemm_grouped", "f32", {}),
        ("jax", "in_f32", "cross_entropy", "bf16", {}),
        ("jax", "in_f32", "rms_norm", "f32", {}),
        ("jax", "in_f32", "gelu_and_mul", "f16", {}),
        ("jax", "stable_in_f32", "layer_norm", "f32", {}),
    ],
)
def test_ordinary_values_pass_under_the_library_s_profile(backend, kernel, op, dtype, params):
    ordinary(backend, kernel, op, dtype, **params).assert_passed()


@frameworks
@pytest.mark.parametrize(
    ("kernel", "case"),
    [
        ("linear", "gemm-bf16-random_plain-bf16"),
        ("int8pack_mm", "gemm-bf16-random_int8_weights-f16--out_dtype_null"),
        ("int4pack_mm", "gemm-bf16-random_int4_weights-b_bits_4"),
        ("grouped_mm", "gemm_grouped-bf16-random_plain-bf16"),
    ],
)
def test_each_of_pytorch_s_operators_passes_its_own_recipe(kernel, case):
    run("torch", kernel, case).assert_passed()


def test_a_recipe_is_told_from_the_shapes_of_its_scales():
    inputs = {"a": np.zeros((2, 3, 200)), "a_scale": np.arange(2.0).reshape(2, 1, 1)}
    assert row_scales(inputs, UNBLOCKED, "a").tolist() == [[0, 0, 0], [1, 1, 1]]
    inputs["a_scale"] = np.ones((2, 3, 2))
    assert has_blocks(inputs, UNBLOCKED, "a", 1, 128)
    assert not has_blocks(inputs, UNBLOCKED, "a", 1, 32)
    assert not has_blocks(inputs, {"a_block": [1, 100]}, "a", 1, 128)
    with pytest.raises(lastbit.Unsupported):
        row_scales(inputs, UNBLOCKED, "a")


@frameworks
def test_scales_are_swizzled_as_torchao_swizzles_them():
    to_blocked = pytest.importorskip("torchao.prototype.mx_formats.utils").to_blocked
    scales = np.random.default_rng(1).integers(255, size=(130, 7), dtype=np.uint8)
    expected = lastbit.to_numpy(to_blocked(lastbit.to_torch(scales))).ravel()
    np.testing.assert_array_equal(swizzled(scales), expected)


@frameworks
@pytest.mark.parametrize(
    ("function", "dtype", "b_rows", "columns", "scale_dtype"),
    [
        ("block_scaled_mm", "e4m3", 128, 128, "f32"),
        ("block_scaled_mm", "e4m3", 1, 128, "f32"),
        ("microscaled_mm", "e4m3", 1, 32, "e8m0"),
        ("microscaled_mm", "e2m1", 1, 16, "e4m3"),
    ],
)
def test_block_scales_reach_a_gpu_s_operator_in_its_layout(
    monkeypatch, function, dtype, b_rows, columns, scale_dtype
):
    """A stand-in takes the operator's place, so this shows nothing about its own results."""
    import torch

    from lastbit.adapters import _torch_gemm

    random = np.random.default_rng(1)
    shapes = {"a": (4, 512), "b": (256, 512)}
    inputs = {name: np.ones(shape).astype(DTYPES[dtype]) for name, shape in shapes.items()}
    for name, rows in (("a_scale", 4), ("b_scale", 256 // b_rows)):
        powers = 2.0 ** random.integers(-4, 4, (rows, 512 // columns))
        inputs[name] = powers.astype(DTYPES[scale_dtype])
    monkeypatch.setattr(torch, "_scaled_mm", lambda *tensors, **options: tensors)
    a, b, *scales = getattr(_torch_gemm, function)(inputs, UNBLOCKED | {"out_dtype": None})
    assert a.shape[1] == b.shape[0] and a.stride(1) == b.stride(0) == 1
    if function == "block_scaled_mm":
        assert [each.stride() for each in scales] == [(1, 4), (256, 1) if b_rows == 1 else (1, 4)]
        expected = inputs["a_scale"], inputs["b_scale"].T
    else:
        expected = swizzled(inputs["a_scale"]), swizzled(inputs["b_scale"])
    for given, own in zip(scales, expected, strict=True):
        np.testing.assert_array_equal(lastbit.to_numpy(given).astype(float), own.astype(float))


@frameworks
def test_pytorch_s_rounded_logarithm_is_found():
    import torch

    from lastbit.adapters._torch_device import DEVICE

    has_fault = torch.tensor([0, -6], dtype=torch.bfloat16, device=DEVICE).log_softmax(0)[0] == 0
    report = lastbit.qualify(only("torch", "log_softmax"), "log_softmax", "bf16")
    # Its mark is a zero for the greatest score.
    zeros = [each for each in report.findings if each.kind == "accuracy" and each.got == 0]
    assert bool(zeros) == bool(has_fault)


@frameworks
@pytest.mark.parametrize("mode", ["FLOOR", "RCEIL"])
def test_torchao_s_wrong_codes_beside_the_least_scale_are_found(mode):
    import torch

    mx = pytest.importorskip("torchao.prototype.mx_formats.mx_tensor")
    x = torch.full((1, 32), 2.0**-120)
    _, y = mx.to_mx(x, torch.float8_e4m3fn, 32, mx.ScaleCalculationMode[mode])
    kernel = only("torchao", f"mx_{mode.lower()}")
    report = lastbit.qualify(kernel, "quantize", "f32", out_dtype="e4m3")
    found = any("every_binade" in finding.case for finding in report.findings)
    assert found == (y.float()[0, 0].item() != 128)


@frameworks
def test_jax_s_cancelling_variance_is_found():
    import jax

    has_fault = abs(jax.nn.standardize(np.array([10000, 10001], np.float32))[0] + 1) > 0.01
    report = run("jax", "in_f32", "layer_norm-f32-large_mean")
    assert ("accuracy" in kinds(report)) == has_fault


@frameworks
def test_jax_s_leak_between_experts_is_found():
    import jax

    experts = np.array([1, np.nan], ml_dtypes.bfloat16).reshape(2, 1, 1)
    y = jax.lax.ragged_dot(np.ones((2, 1), experts.dtype), experts, np.ones(2, np.int32))
    report = run("jax", "ragged_dot", "gemm_grouped-bf16-non_finite_plain-bf16")
    assert ("false_nan" in kinds(report)) == np.isnan(float(y[0, 0]))
