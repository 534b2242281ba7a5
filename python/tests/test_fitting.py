import numpy as np
import pytest
import scipy.stats

import lastbit

DENSE = {
    "op": "rankdata",
    "dtype": "f32",
    "method": "dense",
    "sizes": {"n": "..300", "slices": "..70"},
}


def ranks(inputs, params):
    return scipy.stats.rankdata(inputs["x"], **params).astype(np.float64)


def attention(inputs, params, key_head):
    q, k, v = (inputs[name].astype(np.float64) for name in "qkv")
    if q.shape[3] not in (64, 128) or max(q.size, k.size) > 70_000 or 0 in (q.size, k.size):
        raise lastbit.Unsupported("not this shape")
    if (
        len(inputs) > 3
        or params["window"]
        or params["causal"] != "none"
        or params["scale"] is not None
    ):
        return NotImplemented
    heads = [key_head(head, q.shape[1], k.shape[1]) for head in range(q.shape[1])]
    with np.errstate(all="ignore"):
        scores = q @ k[:, heads].swapaxes(2, 3) / np.sqrt(q.shape[3])
        weights = np.exp(scores - scores.max(axis=3, keepdims=True))
        return weights @ v[:, heads] / weights.sum(axis=3, keepdims=True)


def test_a_kernel_that_only_declines_is_tested_at_its_own_sizes():
    def run(key_head):
        return lastbit.qualify(lambda *call: attention(*call, key_head), "attention", "f16")

    sound = run(lambda head, query_heads, key_heads: head // (query_heads // key_heads))
    assert sound.verdict == "pass", sound
    assert sound.cases >= 60
    assert "D=64,128" in str(sound).splitlines()[-1]
    assert sound.coverage[0]["untested"] == []
    assert "mask_edges" in sound.coverage[0]["not_applicable"]
    faulty = run(lambda head, query_heads, key_heads: head % key_heads)
    assert any("grouped_heads" in finding.case for finding in faulty.findings)


@pytest.mark.parametrize("length", ["8n,8..64", range(8, 65, 8), np.arange(8, 65, 8), [8, 64], 64])
def test_a_declared_kernel_sees_no_other_size(length):
    seen = set()

    def kernel(inputs, params):
        seen.add(inputs["x"].shape[params["axis"]])
        return ranks(inputs, params)

    declared = lastbit.Kernel("rankdata", kernel, sizes={"n": length})
    assert lastbit.qualify(declared, dtype="f32", method="dense", sizes={"slices": "..70"})
    assert 64 in seen
    assert seen <= set(range(8, 65, 8))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"sizes": {"D": 64}}, "unknown axis 'D'"),
        ({"sizes": {"n": 6.4}}, "whole number"),
        ({"sizes": "n=64"}, "must be a dict"),
        ({"without": "bias"}, "unknown optional input"),
        ({"shape": "4x"}, "positive integers"),
    ],
)
def test_bad_limits_name_their_cause(options, message):
    with pytest.raises(lastbit.InputError, match=message):
        lastbit.qualify(ranks, "rankdata", **options)


@pytest.mark.parametrize("shape", ["3x40", (3, 40), [(3, 40)]])
def test_a_shape_runs_many_designs_and_each_case_can_be_run_again(shape):
    cases = lastbit.cases("rankdata", "f32", shape=shape, axis=0)
    assert len({case.design for case in cases}) >= 5
    assert all(case.inputs["x"].shape == (3, 40) for case in cases)
    assert cases[-1].qualify(ranks)


def test_a_write_beside_an_input_is_found_but_the_input_is_the_kernels_own():
    def overruns(inputs, params):
        x = inputs["x"]
        np.lib.stride_tricks.as_strided(x, (x.size + 1,), (x.itemsize,))[-1] = 0
        return ranks(inputs, params)

    def scribbles(inputs, params):
        y = ranks(inputs, params)
        inputs["x"][...] = 0
        return y

    assert "0 bytes past the end of x" in lastbit.qualify(overruns, **DENSE).findings[0].message
    assert lastbit.qualify(scribbles, strided=True, **DENSE)


def test_each_tensor_has_its_own_layout():
    strides = set()

    def kernel(inputs, params):
        strides.add(inputs["a"].strides == inputs["b"].strides)
        return lastbit.truth("beta", inputs)

    assert lastbit.qualify(kernel, "beta", "f32", strided=True, sizes={"n": "..300"})
    assert strides == {True, False}


def test_an_earlier_output_must_stay_unless_its_memory_is_returned_again():
    arena = np.zeros(1 << 16)
    earlier = [np.zeros(1)]

    def reuses(inputs, params):
        y = ranks(inputs, params)
        arena[...] = 0
        arena[: y.size] = y.ravel()
        return arena[: y.size].reshape(y.shape)

    def clears(inputs, params):
        earlier.pop()[...] = 0
        earlier.append(ranks(inputs, params))
        return earlier[0]

    assert lastbit.qualify(reuses, **DENSE)
    assert "y of its previous call" in lastbit.qualify(clears, **DENSE).findings[0].message
