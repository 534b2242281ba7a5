"""Every operation of the core's table is whole in Python, with no list of them here."""

import sys
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

import lastbit
from lastbit import _core

E2M1, E8M0 = ml_dtypes.float4_e2m1fn, ml_dtypes.float8_e8m0fnu


def ones(*shape, dtype=np.float32):
    return np.ones(shape, dtype)


def exact(op):
    """Returns the outputs as a tuple, in the signature's order."""

    def kernel(inputs, params):
        outputs = lastbit.truth(op, inputs, **params)
        return tuple(outputs[name] for name in _core.outputs(op) if name in outputs)

    return kernel


@pytest.mark.parametrize("op", _core.ops)
def test_the_truth_passes_its_negation_fails_and_there_is_a_reproducer(op):
    def negated(inputs, params):
        first, *rest = exact(op)(inputs, params)
        return -first, *rest

    case = next(case for case in lastbit.cases(op) if case.design == "random")
    assert case.qualify(exact(op), strided=True)
    assert case.qualify(negated).verdict == "fail"
    assert Path(sys.executable).with_name(f"lastbit-repro-{op}").exists()


@pytest.mark.lastbit(
    "quantize",
    ml_dtypes.bfloat16,
    shape=(3, 96),
    out_dtype=E2M1,
    scale_dtype=E8M0,
    block=[1, 32],
)
def test_the_marker_takes_types_and_lists(lastbit_case):
    assert lastbit_case.params["block"] == [1, 32]
    lastbit_case.assert_conforms(exact("quantize"))


@pytest.mark.parametrize("dtype", [E2M1, np.int8])
def test_a_kernel_gets_narrow_operands_in_every_layout(dtype):
    seen = set()

    def kernel(inputs, params):
        seen.add((inputs["a"].dtype.type, inputs["a"].flags.c_contiguous))
        return exact("gemm")(inputs, params)

    sizes = {"M": "..8", "N": "..8", "K": "..256"}
    assert lastbit.qualify(kernel, "gemm", dtype, sizes=sizes, strided=True).failed_cases == 0
    assert seen == {(dtype, True), (dtype, False)}


def test_a_second_output_is_judged_and_must_be_there():
    inputs = {"x": ones(1, 2), "residual": ones(1, 2)}
    lastbit.assert_conforms("rms_norm", inputs, (ones(1, 2), 2 * ones(1, 2)), eps=0)
    report = lastbit.check("rms_norm", inputs, (ones(1, 2), ones(1, 2)), eps=0)
    assert {finding.output for finding in report.findings} == {"new_residual"}
    with pytest.raises(lastbit.InputError, match="'new_residual' is missing"):
        lastbit.check("rms_norm", inputs, ones(1, 2), eps=0)


AB = {"a": ones(4, 96), "b": ones(2, 96)}
GROUPS = {"a": ones(4, 8), "b": ones(2, 3, 8)}
CODES = {"a": ones(1, 2), "b": np.array([[3, 16]], np.uint8)}
X = {"x": ones(2, 4)}
HEADS = {"x": ones(1, 1, 4), "positions": [2]}
BAD_INPUT = [
    ("gemm", AB | {"a_scale": ones(4, 5)}, {}, "'a_scale'.*power of two"),
    ("gemm", AB | {"b_scale": ones(2, 3)}, {"b_block": [1, 48]}, r"'b_scale'.*\[2,2\]"),
    ("gemm", AB | {"b_scale": ones(2, 3)}, {"b_block": [0, 32]}, "'b_block'"),
    ("gemm", AB | {"a_scale": ones(4, 3, dtype=np.uint8)}, {}, "'a_scale' must be .*e8m0, not u8"),
    ("gemm", AB | {"a": ones(4, 96, dtype=E8M0)}, {}, "'a' must be .*not e8m0"),
    ("gemm", AB | {"b": ones(2, 48, dtype=np.uint8)}, {}, "'b'.*48"),
    ("gemm", {"a": ones(1, 3, dtype=E2M1), "b": ones(1, 3)}, {}, "'a'.*must be even"),
    ("gemm", CODES, {"b_bits": 4}, r"b\[0,1\] is 16, outside \[0, 15\]"),
    ("gemm", CODES | {"b_zero": ones(1, 1, dtype=np.uint8)}, {}, "'b_scale' is missing"),
    ("gemm", {"a": ones(1, 2, 2), "b": ones(1, 2, 2), "rows": [3]}, {}, r"rows\[0\] is 3"),
    ("gemm_grouped", GROUPS | {"offsets": [0, 3, 2]}, {}, r"offsets\[2\] is 2.*fall"),
    ("gemm_grouped", GROUPS | {"offsets": [1, 3, 4]}, {}, r"offsets\[0\] is 1.*start at 0"),
    ("gemm_grouped", GROUPS | {"offsets": [0, 3, 5]}, {}, r"offsets\[2\] is 5"),
    ("gemm_grouped", GROUPS | {"offsets": [3, 4]}, {}, r"'offsets'.*\[2\]"),
    ("quantize", {"x": ones(1, 3)}, {"out_dtype": "e2m1"}, "'y'.*must be even"),
    ("quantize", X, {"block": [1, 0]}, "'block'"),
    ("quantize", X, {"block": 32}, "'block' must be two integers"),
    ("quantize", X, {"scale_dtype": "e8m0", "scale_rule": "nearest"}, "'scale' in e8m0"),
    ("quantize", X | {"global_scale": 0 * ones(1)}, {}, r"global_scale\[0\] is 0"),
    ("cross_entropy", X | {"target": [0, 4]}, {}, r"target\[1\] is 4, which is outside"),
    ("cross_entropy", X | {"target": [-1, 0]}, {}, r"target\[0\] is -1, which is outside"),
    ("rms_norm", X | {"weight": ones(3)}, {}, r"'weight'.*\[3\]"),
    ("layer_norm", X, {"eps": -1}, "'eps'"),
    ("silu_and_mul", {"x": ones(3)}, {}, "'x'.*must be even"),
    ("rope", HEADS | {"positions": [-1]}, {}, r"positions\[0\] is -1"),
    ("rope", HEADS | {"cos": ones(2, 2), "sin": ones(2, 2)}, {}, r"positions\[0\] is 2, but"),
    ("rope", HEADS | {"cos": ones(3, 2)}, {}, "'sin' is missing"),
    ("rope", HEADS, {"rotary_dim": 3}, "'x'.*rotary_dim must be even"),
    ("cumsum", X, {"axis": 2}, "axis"),
    ("softmax", {"x": ones(2, dtype=np.float64)}, {}, "'x' must be f32, f16 or bf16, not f64"),
]


@pytest.mark.parametrize(("op", "inputs", "params", "message"), BAD_INPUT)
def test_bad_input_names_the_tensor_and_the_cause(op, inputs, params, message):
    with pytest.raises(lastbit.InputError, match=message):
        lastbit.truth(op, inputs, **params)


def test_the_command_gives_bad_input_the_status_2(quick_command, tmp_path):
    np.savez(tmp_path / "case.npz", **GROUPS, offsets=[0, 3, 2])
    run = quick_command("lastbit", "truth", "case.npz", "--op", "gemm_grouped", "--out", "truth")
    assert run.returncode == 2
    assert "case.npz: offsets[2] is 2" in run.stderr
    assert not (tmp_path / "truth").exists()
