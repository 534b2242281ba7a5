import importlib.util
import os
from pathlib import Path

import pytest

import lastbit

torch = pytest.importorskip("torch")
# Triton reads this as it is imported, which here is before the examples can set it.
if not torch.cuda.is_available():
    os.environ["TRITON_INTERPRET"] = "1"
pytest.importorskip("triton")

pytestmark = pytest.mark.frameworks

EXAMPLES = Path(__file__).parents[2] / "examples/triton"

# For each example, the format to run, and each fault's old and new text.
FORMATS = {"flash_attention": "f16", "fp8_matmul": "e4m3"}
FAULTS = {
    "flash_attention": {
        "key_heads_interleaved": ("h // (Hq // Hkv)", "h % Hkv"),
        "no_maximum_subtracted": (
            "tl.maximum(top, tl.max(scores, 1))",
            "tl.full([BLOCK_Q], 0.0, tl.float32)",
        ),
        "v_read_with_the_strides_of_k": ("v, v.stride()", "with_slack(v), k.stride()"),
        "maximum_starts_at_zero": ('[BLOCK_Q], float("-inf")', "[BLOCK_Q], 0.0"),
        "scaled_queries_rounded": (
            "tl.dot(q, tl.trans(k)) * scale",
            "tl.dot((q.to(tl.float32) * scale).to(q.dtype), tl.trans(k))",
        ),
        "padding_keys_get_weight": ("tl.minimum(rows + diagonal + 1, Sk)", "(rows + diagonal + 1)"),
    },
    "fp8_matmul": {
        "sum_kept_in_f16": (
            "acc, max_num_imprecise_acc=0)",
            "acc, max_num_imprecise_acc=0).to(tl.float16).to(tl.float32)",
        ),
        "last_group_taken_as_full": (
            "tl.minimum(tl.cdiv(M, BLOCK_M) - group_start, GROUP_M)",
            "GROUP_M",
        ),
        "every_tile_uses_the_first_scales": (
            "rows * a_scale_stride",
            "rows % BLOCK_M * a_scale_stride",
        ),
        "b_tensorwise_whenever_a_is": (
            "b_scale.stride(0)",
            "b_scale.stride(0) if a_scale.stride(0) else 0",
        ),
        "output_truncated": (
            "y.to(tl.float16)",
            "(y.to(tl.int32, bitcast=True) >> 13 << 13).to(tl.float32, bitcast=True)",
        ),
        "output_saturates": (
            "y.to(tl.float16)",
            "tl.clamp(y, -65504.0, 65504.0, tl.PropagateNan.ALL).to(tl.float16)",
        ),
    },
}


def with_slack(tensor):
    """A copy with the same strides and room behind it, so that wrong strides cannot crash."""
    size = tensor.untyped_storage().nbytes() // tensor.element_size()
    return tensor.new_zeros(2 * size).as_strided(tensor.shape, tensor.stride()).copy_(tensor)


def load(path):
    spec = importlib.util.spec_from_file_location(path.stem, path)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def with_fault(example, fault, folder):
    old, new = FAULTS[example][fault]
    source = (EXAMPLES / f"{example}.py").read_text()
    assert source.count(old) == 1
    # Triton reads a kernel's source from its file.
    path = folder / f"{fault}.py"
    path.write_text(source.replace(old, new))
    module = load(path)
    module.with_slack = with_slack
    return module.KERNEL


@pytest.mark.parametrize("example", FAULTS)
def test_the_example_passes_with_no_design_untested(example):
    kernel = load(EXAMPLES / f"{example}.py").KERNEL
    report = lastbit.qualify(kernel)
    report.assert_passed()
    assert report.data["coverage"]
    for coverage in report.data["coverage"]:
        assert coverage["tested"]
        assert coverage["untested"] == []
    assert len(report.data["rows"]) == len(kernel.formats)
    for row in report.data["rows"]:
        assert row["cases"] >= 60


@pytest.mark.parametrize(
    ("example", "fault"), [(example, fault) for example in FAULTS for fault in FAULTS[example]]
)
def test_the_smoke_tier_finds_a_planted_fault(example, fault, tmp_path):
    kernel = with_fault(example, fault, tmp_path)
    report = lastbit.qualify(kernel, dtype=FORMATS[example], tier="smoke")
    assert report.verdict == "fail"
    # A replacement that merely raised an error would fail too.
    assert "runtime" not in {finding.kind for finding in report.findings}
