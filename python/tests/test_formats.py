"""The formats of quantised tensors cross between the libraries, the files and the core."""

import json

import ml_dtypes
import numpy as np
import pytest

import lastbit

E2M1, E8M0 = ml_dtypes.float4_e2m1fn, ml_dtypes.float8_e8m0fnu
MAGNITUDES = [0, 0.5, 1, 1.5, 2, 3, 4, 6]
EVERY_FP4 = np.array([MAGNITUDES, [-float(value) for value in MAGNITUDES]], np.float32)
EVERY_FP4_PACKED = [[0x10, 0x32, 0x54, 0x76], [0x98, 0xBA, 0xDC, 0xFE]]
MXFP4 = {"out_dtype": "e2m1", "scale_dtype": "e8m0", "block": [1, 32]}


def read_as_weights(b, **scales):
    """The values that the core sees in `b`, which has 8 columns."""
    inputs = {"a": np.eye(8, dtype=np.float32), "b": b, **scales}
    return lastbit.truth("gemm", inputs)["y"].T


@pytest.mark.parametrize("dtype", [E2M1, np.int8, np.uint8])
def test_every_code_is_read_as_numpy_reads_it(dtype):
    b = np.arange(16 if dtype is E2M1 else 256, dtype=np.uint8).view(dtype).reshape(-1, 8)
    np.testing.assert_array_equal(read_as_weights(b), b.astype(np.float32))
    np.testing.assert_array_equal(read_as_weights(b[::-1, ::-1]), b[::-1, ::-1].astype(np.float32))


def test_every_e8m0_scale_is_its_power_of_two():
    scale = np.arange(256, dtype=np.uint8).view(E8M0)[:, None]
    seen = read_as_weights(np.ones((256, 8), np.int8), b_scale=scale)[:, 0]
    np.testing.assert_array_equal(seen, [*(2.0**e for e in range(-127, 128)), np.nan])


def test_fp4_codes_and_their_scales_come_out_in_ml_dtypes_types():
    params = {"out_dtype": E2M1, "scale_dtype": E8M0, "block": (1, np.int64(32))}
    outputs = lastbit.truth("quantize", {"x": 4 * EVERY_FP4}, **params)
    assert (outputs["y"].dtype, outputs["scale"].dtype) == (E2M1, E8M0)
    assert outputs["y"].astype(np.float32).tolist() == EVERY_FP4.tolist()
    assert outputs["scale"].view(np.uint8).tolist() == [[129], [129]]


def test_packed_bytes_are_not_taken_for_unpacked_fp4():
    with pytest.raises(lastbit.InputError, match="tensor 'b': it has a byte above 15"):
        read_as_weights(np.full((1, 8), 0x21, np.uint8).view(E2M1))


def test_numpy_s_dumps_are_judged_once_their_formats_are_named(quick_command, tmp_path):
    x = 4 * EVERY_FP4
    outputs = lastbit.truth("quantize", {"x": x}, **MXFP4)
    arrays = {"x": x, "packed": np.array(EVERY_FP4_PACKED, np.uint8), **outputs}
    for name, array in arrays.items():
        np.save(tmp_path / name, array)
    options = [f"--param={key}={json.dumps(value)}" for key, value in MXFP4.items()]

    def check(result):
        return quick_command("lastbit", "check", "x.npy", result, "--op", "quantize", *options)

    assert check("y:e2m1=y.npy,scale:e8m0=scale.npy").returncode == 0
    run = check("y:e2m1=packed.npy,scale:e8m0=scale.npy")
    assert run.returncode == 2
    assert "unpack it" in run.stderr


@pytest.mark.frameworks
def test_pytorch_s_fp4_is_packed_with_the_first_element_in_the_low_half():
    torch = pytest.importorskip("torch")
    packed = torch.tensor(EVERY_FP4_PACKED, dtype=torch.uint8).view(torch.float4_e2m1fn_x2)
    np.testing.assert_array_equal(read_as_weights(packed), EVERY_FP4)
    assert lastbit.to_numpy(packed[:, ::2]).astype(float)[0].tolist() == [0, 0.5, 2, 3]
    back = lastbit.to_torch(np.asfortranarray(EVERY_FP4.astype(E2M1)))
    assert (back.dtype, back.view(torch.uint8).tolist()) == (packed.dtype, EVERY_FP4_PACKED)
    for shape in [(0, 4), (3, 0)]:
        assert lastbit.to_numpy(lastbit.to_torch(np.zeros(shape, E2M1))).shape == shape
    with pytest.raises(lastbit.InputError, match="must be even"):
        lastbit.to_torch(np.zeros(3, E2M1))


@pytest.mark.frameworks
@pytest.mark.parametrize("dtype", [E8M0, np.int8, np.uint8])
def test_pytorch_reads_every_byte_as_numpy_does(dtype):
    pytest.importorskip("torch")
    array = np.arange(256, dtype=np.uint8).view(dtype)
    tensor = lastbit.to_torch(array)
    np.testing.assert_array_equal(tensor.float().numpy(), array.astype(np.float32))
    back = lastbit.to_numpy(tensor)
    assert (back.dtype, back.tobytes()) == (dtype, array.tobytes())


@pytest.mark.frameworks
def test_jax_s_arrays_and_types_are_taken():
    jnp = pytest.importorskip("jax.numpy")
    outputs = jnp.array(EVERY_FP4, jnp.float4_e2m1fn), jnp.full((2, 1), 4, jnp.float8_e8m0fnu)
    params = {"out_dtype": jnp.float4_e2m1fn, "scale_dtype": jnp.float8_e8m0fnu}
    lastbit.assert_conforms("quantize", {"x": jnp.array(4 * EVERY_FP4)}, outputs, **params)


@pytest.mark.frameworks
def test_the_safetensors_package_and_lastbit_read_each_other_s_files(quick_command, tmp_path):
    files = pytest.importorskip("safetensors.torch")
    codes, scale = EVERY_FP4.astype(E2M1), np.array([[4], [0.5]], E8M0)
    weights = np.arange(248, 256, dtype=np.uint8)[None]
    product = {"a": codes, "a_scale": scale, "b": weights, "b_scale": scale[:1]}
    product["b_zero"] = np.array([[-3]], np.int8)
    values = EVERY_FP4 * scale.astype(np.float32)

    def truth(op, inputs, params):
        tensors = {name: lastbit.to_torch(array.copy()) for name, array in inputs.items()}
        files.save_file(tensors, tmp_path / "case", {"op": op, "params": json.dumps(params)})
        run = quick_command("lastbit", "truth", "case", "--out", "truth")
        assert run.returncode == 0, run.stderr
        return files.load_file(tmp_path / "truth")

    y = truth("gemm", product, {"out_dtype": "f32"})["y"]
    assert y.tolist() == (values @ (4 * (weights.T + 3.0))).tolist()
    outputs = truth("quantize", {"x": values}, MXFP4)
    assert lastbit.to_numpy(outputs["y"]).astype(float).tolist() == EVERY_FP4.tolist()
    assert outputs["scale"].float().tolist() == [[4], [0.5]]
