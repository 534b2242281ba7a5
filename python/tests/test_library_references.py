"""A library function that is given as the reference is judged as the built-in operation."""

import math
import pickle
import subprocess
import sys
from functools import partial

import numpy as np
import pytest
import scipy.special
import scipy.stats

import lastbit
from lastbit._identity import Source
from lastbit._library import counterpart

frameworks = pytest.mark.frameworks


@pytest.fixture
def torch():
    module = pytest.importorskip("torch")
    module.manual_seed(1)
    return module


def normal(*shape, dtype=np.float64):
    return np.random.default_rng(1).normal(size=shape).astype(dtype)


def judge(actual, reference, *args, **kwargs):
    found = counterpart(reference)
    op, inputs, outputs, params = found.call(args, kwargs, actual)
    return lastbit.check(op, inputs, outputs, contract=found.contract_for(args, kwargs), **params)


def assert_judged(reference, *args, **kwargs):
    """The library's own result passes, and neither a wrong value nor a wrong shape does."""
    y = reference(*args, **kwargs)
    judge(y, reference, *args, **kwargs).assert_passed()
    assert judge(y * 1.25, reference, *args, **kwargs).verdict == "fail"
    with pytest.raises(lastbit.InputError, match=r"gives the shape \["):
        judge(y.reshape(*y.shape, 1), reference, *args, **kwargs)


def adapt(kernel, reference, *args, sizes=None, **kwargs):
    return counterpart(reference).kernel(kernel, args, kwargs, sizes)


def qualify(kernel, reference, *args, sizes=None, **kwargs):
    adapted = adapt(kernel, reference, *args, sizes=sizes, **kwargs)
    return lastbit.qualify(adapted.kernel, **adapted.params)


def failed_designs(report):
    return {each["design"] for each in report.data["results"] if each["status"] == "fail"}


def is_inaccurate(report):
    return report.verdict == "fail" and "accuracy" in {each.kind for each in report.findings}


def watched(function, calls):
    def kernel(*args, **kwargs):
        calls.append((args, kwargs))
        return function(*args, **kwargs)

    return kernel


def test_importing_needs_no_library():
    code = "import sys, lastbit._library; assert not {'torch', 'scipy'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_only_the_functions_themselves_have_counterparts():
    assert counterpart(np.quantile).op == "quantile"
    assert counterpart(partial(partial(scipy.stats.rankdata, axis=0), method="min"))
    for other in (None, np.median, lambda x: np.quantile(x, 0.5), partial(np.quantile, [1.0])):
        assert counterpart(other) is None


@pytest.mark.parametrize(
    ("args", "kwargs"),
    [
        ((0.3,), {}),
        (([0.1, 0.5], 1), {"method": "hazen"}),
        ((np.array([[0.1, 0.5, 1]]),), {"axis": (2, 0), "keepdims": True}),
        ((), {"q": np.float32(0.3), "axis": -1}),
        ((0.3, None, None, False, "nearest", True), {}),
    ],
)
@pytest.mark.parametrize("dtype", [np.float64, np.float32, np.int64])
def test_numpy_quantile_is_judged(args, kwargs, dtype):
    assert_judged(np.quantile, (100 * normal(4, 5, 6)).astype(dtype) + 500, *args, **kwargs)


@pytest.mark.parametrize(
    "kwargs", [{}, {"axis": 0, "method": "dense"}, {"axis": -1, "nan_policy": "raise"}]
)
def test_rankdata_is_judged(kwargs):
    assert_judged(scipy.stats.rankdata, normal(4, 5, 6).round(), **kwargs)
    assert_judged(partial(scipy.stats.rankdata, **kwargs), [[3, 1, 1], [2, 2, 7]])


def test_beta_is_judged():
    a = abs(normal(3, 1, dtype=np.float32)) + 1
    for args in ((a, a.T), (a, 0.1), (2, a), (2.5, 3), (a, np.arange(1, 5))):
        assert_judged(scipy.special.beta, *args)


@pytest.mark.parametrize(
    ("reference", "args", "kwargs", "message"),
    [
        (np.quantile, ([1.0], 0.5), {"weights": [1]}, "'weights' cannot be judged"),
        (np.quantile, ([1.0], 0.5), {"axis": 1}, "axis is 1, but the tensor has 1 axes"),
        (np.quantile, ([1.0],), {}, "numpy.quantile: missing a required argument: 'q'"),
        (np.quantile, (["a"], 0.5), {}, "'a' must be an array of real numbers"),
        (scipy.stats.rankdata, ([2**60, 2**60 + 1],), {}, "beyond 2\\^53"),
        (scipy.stats.rankdata, ([math.nan],), {"nan_policy": "raise"}, "has a NaN"),
        (scipy.special.beta, (np.ones(2), np.ones(3)), {}, "do not broadcast"),
    ],
)
def test_a_call_that_cannot_be_judged_is_refused(reference, args, kwargs, message):
    with pytest.raises(lastbit.InputError, match=message):
        judge(np.ones(()), reference, *args, **kwargs)


def sound_quantile(a, q, axis=None, keepdims=False):
    """NumPy's, but with none of its overflows or its NaNs beside an infinity."""
    with np.errstate(invalid="ignore"):
        wide = a.astype(float)
    low, high = (
        np.quantile(wide, q, axis, method=method, keepdims=keepdims)
        for method in ("lower", "higher")
    )
    count = a.size * np.size(q) // low.size
    weight = np.reshape(np.multiply(q, count - 1) % 1, np.shape(q) + (1,) * (low.ndim - np.ndim(q)))
    with np.errstate(invalid="ignore"):
        return np.where(weight == 0, low, (1 - weight) * low + weight * high).astype(a.dtype)


@pytest.mark.parametrize(
    ("shape", "q", "kwargs"),
    [
        ((3, 4), np.array([0.5]), {"axis": 0}),
        ((3, 4, 5), [0.1, 0.2], {"axis": (0, 2), "keepdims": True}),
        ((3, 4), 0.5, {}),
    ],
)
def test_a_quantile_kernel_is_called_as_the_example_is(shape, q, kwargs):
    calls, x = [], normal(*shape, dtype=np.float32)
    kernel = watched(sound_quantile, calls)
    qualify(kernel, np.quantile, x, q, sizes={"n": "..70"}, **kwargs).assert_passed()
    for (a, own_q), keywords in calls:
        assert (a.ndim, a.dtype, type(own_q), keywords) == (x.ndim, x.dtype, type(q), kwargs)
        assert a.flags.c_contiguous


def test_numpy_s_own_faults_are_found():
    x, q = normal(3, 4), np.array([0.5])
    with np.errstate(all="ignore"):
        report = qualify(np.quantile, np.quantile, x, q, axis=-1, sizes={"a.1": "..30"})
    assert failed_designs(report) >= {"beside_infinities", "neighbours_far_apart"}
    assert "random" not in failed_designs(report)


@pytest.mark.parametrize("kwargs", [{}, {"axis": 1, "nan_policy": "omit"}])
def test_rankdata_is_qualified(kwargs):
    def ordinal(a, method, **kwargs):
        return scipy.stats.rankdata(a, "ordinal", **kwargs)

    example, sizes = (scipy.stats.rankdata, normal(3, 4, 5), "min"), {"n": "..70"}
    qualify(scipy.stats.rankdata, *example, sizes=sizes, **kwargs).assert_passed()
    assert "ties_and_patterns" in failed_designs(qualify(ordinal, *example, sizes=sizes, **kwargs))


def test_sizes_may_name_several_axes_that_make_up_one():
    calls = []
    sizes = {"a.0": 3, "a.-2": "2n", "a.2": "2^n,..64"}
    kernel = watched(scipy.stats.rankdata, calls)
    qualify(kernel, scipy.stats.rankdata, normal(3, 4, 8), axis=2, sizes=sizes).assert_passed()
    shapes = {a.shape for (a,), _ in calls}
    assert all(i == 3 and j % 2 == 0 and k in (1, 2, 4, 8, 16, 32, 64) for i, j, k in shapes)
    assert len({shape[1] for shape in shapes}) > 1


@pytest.mark.parametrize(
    ("sizes", "message"),
    [
        ({"x.0": 2}, "the tensors are a"),
        ({"a.2": 2}, "a has 2 axes"),
        ({"a.1": "many"}, "'many' is no size for a.1"),
        ({"a.1": "16n", "n": 8}, "no length of rankdata's n"),
    ],
)
def test_bad_sizes_are_refused(sizes, message):
    with pytest.raises(lastbit.InputError, match=message):
        adapt(scipy.stats.rankdata, scipy.stats.rankdata, normal(3, 4), axis=1, sizes=sizes)


def test_an_input_that_a_partial_holds_cannot_vary():
    with pytest.raises(lastbit.InputError, match="give it in the example"):
        adapt(np.median, partial(np.quantile, q=0.5), normal(3))


def log_gamma_beta(a, b):
    with np.errstate(all="ignore"):
        gammaln = scipy.special.gammaln
        return np.exp(gammaln(a) + gammaln(b) - gammaln(a + b))


@pytest.mark.parametrize("b", [np.ones((2, 3), np.float32), np.ones(3, np.float32), 2.0])
def test_beta_in_f32_is_held_to_what_scipy_achieves(b):
    def run(kernel):
        adapted = adapt(kernel, scipy.special.beta, np.ones((2, 3), np.float32), b)
        return lastbit.qualify(adapted.kernel, case="beta-f32-random")

    run(scipy.special.beta).assert_passed()
    assert is_inaccurate(run(log_gamma_beta))


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_a_correctly_rounded_beta_passes(dtype):
    def exact(a, b):
        return lastbit.truth("beta", {"a": a, "b": b})["y"]

    qualify(exact, scipy.special.beta, *[np.ones((2, 3), dtype)] * 2).assert_passed()


def test_the_kernel_is_named_pickled_and_hashed():
    def kernel_of(function):
        return adapt(function, scipy.special.beta, np.ones(2), np.ones(2)).kernel

    kernel = pickle.loads(pickle.dumps(kernel_of(log_gamma_beta)))
    assert (kernel.name, kernel.formats) == ("log_gamma_beta", ["f64"])
    assert kernel.function({"a": np.ones(1), "b": np.ones(1)}, {}) == 1
    assert Source(kernel.function).digest() != Source(kernel_of(normal).function).digest()


def test_a_result_in_another_layout_fails():
    def transposed(a, axis):
        return scipy.stats.rankdata(a, axis=axis).T

    report = qualify(transposed, scipy.stats.rankdata, normal(3, 4), axis=0, sizes={"n": "..9"})
    assert any("scipy.stats.rankdata gives the shape" in each.message for each in report.findings)


@frameworks
@pytest.mark.parametrize(
    ("q", "k", "v", "mask", "kwargs"),
    [
        ((5, 8), (7, 8), (7, 3), (7,), {}),
        ((4, 5, 8), (2, 7, 8), (2, 7, 8), None, {"enable_gqa": True, "is_causal": True}),
        ((2, 4, 5, 8), (2, 2, 7, 8), (2, 4, 7, 8), (5, 7), {"enable_gqa": True, "scale": 0.3}),
        ((2, 1, 5, 8), (1, 3, 7, 8), (7, 8), (2, 1, 1, 7), {}),
        ((2, 3, 2, 5, 8), (2, 3, 2, 7, 8), (2, 3, 2, 7, 8), (3, 1, 5, 7), {}),
    ],
)
def test_attention_is_judged(torch, q, k, v, mask, kwargs):
    sdpa = torch.nn.functional.scaled_dot_product_attention
    q, k, v = (torch.randn(shape) for shape in (q, k, v))
    for own in [torch.randn(mask), torch.rand(mask) > 0.3] if mask else [None]:
        assert_judged(sdpa, q, k, v, own, **kwargs)
        assert_judged(partial(sdpa, **kwargs), value=v, attn_mask=own, query=q, key=k)


@frameworks
def test_attention_that_cannot_be_judged_is_refused(torch):
    sdpa = torch.nn.functional.scaled_dot_product_attention
    q, k = torch.randn(1, 4, 5, 8), torch.randn(1, 2, 5, 8)
    for args, message in (
        ((q, q, q, None, 0.1), "'dropout_p' cannot be judged"),
        ((q, k, k), "grouped heads need enable_gqa=True"),
        ((q, q, q, torch.ones(4, 5)), r"attn_mask is \[4, 5\]"),
        ((q, q.half(), q), "must have one type"),
    ):
        with pytest.raises(lastbit.InputError, match=message):
            judge(q, sdpa, *args)
    with pytest.raises(lastbit.InputError, match=r"\[1, 4, 5, 8\], but the result has \[1, 5, 4"):
        judge(q.transpose(1, 2), sdpa, q, q, q)


def sound_attention(query, key, value, attn_mask=None, is_causal=False, scale=None, **_):
    q, k, v = query.double(), key.double(), value.double()
    if q.ndim > 2:
        k, v = (x.repeat_interleave(q.shape[-3] // x.shape[-3], -3) for x in (k, v))
    scores = q @ k.mT * (q.shape[-1] ** -0.5 if scale is None else scale)
    if attn_mask is not None:
        scores = scores + (attn_mask if attn_mask.is_floating_point() else attn_mask.double().log())
    if is_causal:
        scores = scores.masked_fill(scores.new_ones(scores.shape[-2:]).tril() == 0, -math.inf)
    is_hidden = scores == -math.inf
    weights = scores.softmax(-1).clamp(min=1e-300).masked_fill(is_hidden, 0)
    if v.isfinite().all():
        return (weights @ v).to(query.dtype)
    terms = (weights[..., None] * v[..., None, :, :]).masked_fill(is_hidden[..., None], 0)
    return terms.sum(-2).to(query.dtype)


SMALL = {"query.-2": "..20", "key.-2": "..40", "query.-1": 16}


@frameworks
@pytest.mark.parametrize(
    ("leading", "width", "mask", "kwargs"),
    [
        ((2, 2), 16, None, {"is_causal": True, "enable_gqa": True}),
        ((2, 2), 8, ("bool", 2, 1, 1, 6), {}),
        ((2,), 16, ("float16", 5, 6), {"scale": 0.3}),
        ((), 16, None, {}),
        ((2, 2, 2), 16, ("float32", 2, 2, 2, 5, 6), {}),
    ],
)
def test_an_attention_kernel_is_called_as_the_example_is(torch, leading, width, mask, kwargs):
    sdpa = torch.nn.functional.scaled_dot_product_attention
    args = [torch.randn(*leading, *tail).half() for tail in ((5, 16), (6, 16), (6, width))]
    args += [torch.ones(mask[1:], dtype=getattr(torch, mask[0]))] if mask else []
    calls = []
    qualify(watched(sound_attention, calls), sdpa, *args, sizes=SMALL, **kwargs).assert_passed()
    for own, keywords in calls:
        assert [(x.ndim, x.dtype) for x in own] == [(x.ndim, x.dtype) for x in args]
        assert keywords | {"scale": 0} == kwargs | {"scale": 0}
        assert own[0].shape[-1] == 16 and own[1].shape[-2] <= 40
        assert "enable_gqa" in kwargs or own[0].shape[:-2] == own[1].shape[:-2]
        assert not mask or all(
            m == 1 for m, n in zip(own[3].shape, mask[1:], strict=True) if n == 1
        )


@frameworks
def test_attention_s_faults_are_found(torch):
    sdpa = torch.nn.functional.scaled_dot_product_attention
    q = torch.randn(2, 2, 5, 16)
    mask = torch.ones(2, 1, 5, 5, dtype=torch.bool)

    def first_mask(q, k, v, mask):
        return sound_attention(q, k, v, mask[:1])

    def no_scale(q, k, v, scale):
        return sound_attention(q, k, v)

    assert "mask_edges" in failed_designs(qualify(first_mask, sdpa, q, q, q, mask, sizes=SMALL))
    assert is_inaccurate(qualify(no_scale, sdpa, q, q, q, scale=0.25, sizes=SMALL))
    # PyTorch's conventions pass. Its zeros for a NaN depend on the processor.
    report = qualify(sdpa, sdpa, q, q, q, mask, sizes=SMALL)
    assert {each.kind for each in report.findings} <= {"missed_nan"}


def fp8_example(torch, rowwise):
    a, b = (torch.randn(rows, 32).to(torch.float8_e4m3fn) for rows in (4, 16))
    shapes = [(4, 1), (1, 16)] if rowwise else [(), (1,)]
    return a, b.t(), *(torch.rand(shape) + 1 for shape in shapes)


@frameworks
@pytest.mark.parametrize("rowwise", [False, True])
def test_scaled_mm(torch, rowwise):
    def sound(a, b, a_scale, b_scale, bias=None, out_dtype=None):
        assert b.mT.is_contiguous() and [a_scale.ndim, b_scale.ndim] == [x.ndim for x in args[2:]]
        y = a.double() @ b.double() * a_scale.double() * b_scale.double()
        return (y if bias is None else y + bias).to(out_dtype)

    def narrow(a, b, a_scale, b_scale, bias=None, out_dtype=None):
        y = (a.bfloat16() @ b.bfloat16()).float() * a_scale * b_scale
        return (y if bias is None else y + bias).to(out_dtype)

    args, reference = fp8_example(torch, rowwise), torch._scaled_mm
    kwargs = {"out_dtype": torch.float32} | ({"bias": torch.randn(16)} if rowwise else {})
    assert_judged(reference, *args, **kwargs)
    sizes = {"input.0": "..20", "mat2.1": "..20", "mat2.0": "16n,..256"}
    qualify(sound, reference, *args, sizes=sizes, **kwargs).assert_passed()
    assert is_inaccurate(qualify(narrow, reference, *args, sizes=sizes, **kwargs))
    assert counterpart(reference).call(args, {}, None) is None
    with pytest.raises(lastbit.InputError, match=r"scale_a and scale_b must be"):
        judge(None, reference, *args[:2], torch.ones(1, 4), torch.ones(16, 1), **kwargs)


@frameworks
def test_scaled_mm_with_scales_for_blocks(torch):
    a, b = (torch.randn(rows, 256).to(torch.float8_e4m3fn) for rows in (4, 384))
    a_scale, b_scale = torch.rand(4, 2), torch.rand(2, 3)
    wide_b = b.t().double() * b_scale.repeat_interleave(128, 0).repeat_interleave(128, 1)
    y = (a.double() * a_scale.repeat_interleave(128, 1) @ wide_b).bfloat16()
    assert judge(y, torch._scaled_mm, a, b.t(), a_scale, b_scale, out_dtype=y.dtype)


@frameworks
def test_torch_quantile(torch):
    x, q = torch.randn(3, 9, 2) + 9, torch.tensor([0.1, 0.5])
    assert_judged(torch.quantile, x, 0.3)
    assert_judged(torch.quantile, x, q, 1, True, interpolation="nearest")
    assert_judged(torch.quantile, input=x.double(), q=torch.tensor(0.25).double(), axis=-1)
    example, sizes = (torch.quantile, x, q, 1), {"input.1": "..70"}
    qualify(torch.quantile, *example, sizes=sizes, interpolation="lower").assert_passed()
    report = qualify(torch.nanquantile, *example, sizes=sizes, interpolation="lower")
    assert {each.kind for each in report.findings} == {"missed_nan"}


def bag_example(torch, kind):
    indices, table = torch.tensor([1, 2, 4, 2, 0, 2]), torch.randn(5, 4)
    offsets = torch.tensor([0, 2, 2, 6])
    return {
        "mean": ((indices, table, offsets[:-1]), {}),
        "padded": ((indices.int(), table, offsets[:-1].int()), {"padding_idx": -3}),
        "matrix": ((indices.view(2, 3), table), {"padding_idx": 2, "mode": "sum"}),
        "weighted": (
            (indices, table, offsets),
            {"mode": "sum", "per_sample_weights": torch.rand(6), "include_last_offset": True},
        ),
        "half": (
            (indices, table.half(), offsets[:-1]),
            {"mode": "sum", "per_sample_weights": torch.rand(6).half()},
        ),
    }[kind]


@frameworks
@pytest.mark.parametrize("kind", ["mean", "padded", "matrix", "weighted", "half"])
def test_embedding_bag(torch, kind):
    reference = torch.nn.functional.embedding_bag
    args, kwargs = bag_example(torch, kind)
    assert_judged(reference, *args, **kwargs)
    sizes = {"weight.1": "..4"}
    qualify(reference, reference, *args, sizes=sizes, **kwargs).assert_passed()

    def forgetful(*args, padding_idx=None, per_sample_weights=None, **kwargs):
        return reference(*args, **kwargs | {"mode": "sum" if kind != "padded" else "mean"})

    assert is_inaccurate(qualify(forgetful, reference, *args, sizes=sizes, **kwargs))


@frameworks
def test_bags_that_the_operation_lacks_are_left_to_tracing(torch):
    found = counterpart(torch.nn.functional.embedding_bag)
    (indices, table, offsets), _ = bag_example(torch, "mean")
    for kwargs in ({"mode": "max"}, {"max_norm": 1.0}):
        assert found.call((indices, table, offsets), kwargs, None) is None
        assert found.kernel(print, (indices, table, offsets), kwargs, None) is None
    with pytest.raises(lastbit.InputError, match="outside weight's 5 rows"):
        found.call((indices - 1, table, offsets), {}, None)
