"""The adapters of served attention, its gradients, embedding bags and jagged tensors.

Whether the installed release has a fault is asked of the library itself.
"""

import numpy as np
import pytest
from test_adapters import kinds, only

import lastbit
from lastbit import adapters
from lastbit.adapters._bags import with_spare_row
from lastbit.adapters._masks import in_either_order

frameworks = pytest.mark.frameworks


def kernel_of(backend, name, op):
    found = [kernel for kernel in only(backend, name).kernels if kernel.op == op]
    return found[0] if found else pytest.skip(adapters.load(backend).notes)


def normal(*shape):
    return np.random.default_rng(shape).normal(size=shape).astype(np.float32)


@pytest.mark.parametrize("mode", ["sum", "mean"])
def test_a_spare_row_stands_for_the_pruned_ones(mode):
    inputs = {"table": normal(2, 3), "indices": np.array([1, -1, 0]), "offsets": [0, 2, 3]}
    inputs["weights"] = np.array([2, np.nan, 3], np.float32)
    spared = with_spare_row(inputs)
    assert spared["indices"].min() == 0
    y = lastbit.truth("embedding_bag", spared, mode=mode)
    lastbit.assert_conforms("embedding_bag", inputs, y, contract="exact", mode=mode)


def test_a_kernel_for_bhsd_serves_bshd():
    def bhsd(inputs, params):
        return lastbit.truth("attention", inputs)

    inputs = {"q": normal(1, 3, 4, 2), "k": normal(1, 5, 2, 2), "v": normal(1, 5, 2, 6)}
    outputs = in_either_order(bhsd, inputs, {"order": "bshd"})
    lastbit.assert_conforms("attention", inputs, outputs, contract="exact", order="bshd")


@frameworks
@pytest.mark.parametrize(
    ("backend", "name", "op", "dtype"),
    [
        ("torch", "sdpa", "attention_backward", "bf16"),
        ("torch", "sdpa_math", "attention_backward", "f64"),
        ("torch", "flash_cpu", "attention_backward", "f16"),
        ("torch", "embedding_bag", "embedding_bag", "f32"),
        ("torch", "embedding_bag", "embedding_bag_backward", "f32"),
        ("fbgemm", "int_nbit", "embedding_bag", "u8"),
        ("fbgemm", "elementwise_add", "jagged_dense_add", "bf16"),
        ("fbgemm", "elementwise_mul", "jagged_dense_mul", "f16"),
        ("fbgemm", "dense_to_jagged", "dense_to_jagged", "f32"),
        ("fbgemm", "to_padded_dense", "jagged_to_padded_dense", "bf16"),
        ("fbgemm", "sll_mul", "jagged_square_mul", "f32"),
    ],
)
def test_a_sound_kernel_passes_its_library_s_profile(backend, name, op, dtype):
    lastbit.qualify(kernel_of(backend, name, op), op, dtype).assert_passed()


@frameworks
@pytest.mark.parametrize(
    ("name", "op"),
    [
        ("split", "embedding_bag"),
        ("dense", "embedding_bag_backward"),
        ("split", "embedding_bag_update"),
    ],
)
def test_fbgemm_s_sums_pass_in_f32(name, op):
    lastbit.qualify(kernel_of("fbgemm", name, op), op, "f32", mode="sum").assert_passed()


DENSE = {"q": normal(2, 4, 3, 16), "k": normal(2, 2, 32, 16), "v": normal(2, 2, 32, 16)[::-1]}
DENSE["kv_end"] = np.array([19, 32])
SCORED = {"sinks": normal(4), "alibi_slopes": normal(2, 4), "bias": normal(3, 32)}
PAGED = {"k": normal(3, 2, 16, 16), "v": -normal(3, 2, 16, 16), "k_scale": normal(2, 2)}
PAGED |= {"v_scale": normal(2), "block_table": np.array([[2, 0], [1, 2]])}


@frameworks
@pytest.mark.filterwarnings("ignore:flex_attention called without")
@pytest.mark.parametrize(
    ("backend", "name", "op", "more", "softcap"),
    [
        ("torch-flex", "unfused", "attention", SCORED | {"v": normal(2, 2, 32, 24)}, 3),
        ("torch-flex", "compiled", "attention", SCORED, 3),
        ("jax-pallas", "paged", "attention", PAGED, 3),
        ("jax", "x32", "attention_backward", {"dy": -DENSE["q"]}, None),
    ],
)
def test_a_kernel_that_compiles_passes_with_all_its_features(backend, name, op, more, softcap):
    kernel, inputs = kernel_of(backend, name, op), DENSE | more
    params = {"scale": None, "causal": "bottom_right", "window": None, "softcap": softcap}
    outputs = kernel.function(inputs, params)
    lastbit.assert_conforms(op, inputs, outputs, contract=kernel.contract, **params)


@frameworks
def test_pytorch_s_16_bit_sum_of_a_gradient_is_found():
    import torch

    from lastbit.adapters._torch_device import DEVICE

    table = torch.ones(1, 1, dtype=torch.bfloat16, device=DEVICE, requires_grad=True)
    indices = torch.zeros(1, 1000, dtype=torch.int64, device=DEVICE)
    torch.nn.functional.embedding_bag(indices, table, mode="sum").backward()
    op = "embedding_bag_backward"
    report = lastbit.qualify(kernel_of("torch", "embedding_bag", op), op, "bf16", mode="sum")
    assert ("accuracy" in kinds(report)) == (table.grad.item() != 1000)


@frameworks
def test_fbgemm_s_gradient_of_a_weighted_mean_is_found():
    kernel = kernel_of("fbgemm", "dense", "embedding_bag_backward")
    inputs = {"table": np.ones((1, 4), "f4"), "dy": np.ones((1, 4), "f4")}
    inputs |= {
        "indices": np.zeros(2, int),
        "offsets": np.array([0, 2]),
        "weights": np.ones(2, "f4"),
    }
    has_fault = kernel.function(inputs, {"mode": "mean"})[0][0, 0].item() != 1
    assert ("accuracy" in kinds(lastbit.qualify(kernel, kernel.op, "f32"))) == has_fault
