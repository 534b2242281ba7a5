import sys
import threading
import types

import ml_dtypes
import numpy as np
import pytest

import lastbit

X = {"x": np.array([4.0, 5.0, np.inf]), "q": np.array([0.5])}


def test_truth_is_rounded_to_the_inputs_format():
    a, b = np.array([1, -3], ml_dtypes.bfloat16), np.array([8, 2], ml_dtypes.bfloat16)
    y = lastbit.truth("beta", {"a": a, "b": b})["y"]
    assert y.dtype == ml_dtypes.bfloat16
    assert y.tolist() == [1 / 8, 171 / 1024]


@pytest.mark.parametrize("name", ["e4m3fn", "e5m2", "e4m3fnuz", "e5m2fnuz"])
def test_every_fp8_value_crosses_unchanged(name):
    a = np.arange(256, dtype=np.uint8).view(getattr(ml_dtypes, f"float8_{name}"))[:, None]
    one = np.ones(1, np.float32)
    inputs = {"a": a, "b": np.ones((1, 1), a.dtype), "a_scale": one, "b_scale": one}
    y = lastbit.truth("fp8_gemm", inputs, out_dtype=np.float32)["y"]
    np.testing.assert_array_equal(y, a.astype(np.float32))


@pytest.mark.parametrize(
    "rearrange",
    [
        np.asfortranarray,
        lambda x: x[::-1, ::-1].copy()[::-1, ::-1],
        lambda x: x.repeat(2, axis=1)[:, ::2],
        lambda x: x.astype(">f4"),
        lambda x: np.frombuffer(x.tobytes(), x.dtype).reshape(x.shape),
        lambda x: x.tolist(),
    ],
)
def test_the_layout_of_an_array_changes_nothing(rearrange):
    x = rearrange(np.array([[3, 1, 2], [7, 9, 7]], np.float32))
    assert lastbit.truth("rankdata", {"x": x})["y"].tolist() == [[3, 1, 2], [1.5, 3, 1.5]]


def test_an_array_that_numpy_may_not_read_is_fetched_as_cupy_asks(monkeypatch):
    class OnDevice:
        def __array__(self, *arguments, **options):
            raise TypeError("implicit conversion is not allowed")

        def get(self):
            return np.array([2.0, 1.0])

    monkeypatch.setitem(sys.modules, "cupy", types.SimpleNamespace(ndarray=OnDevice))
    assert lastbit.truth("rankdata", {"x": OnDevice()})["y"].tolist() == [2, 1]


@pytest.mark.frameworks
def test_a_strided_cupy_array_is_read_from_the_gpu():
    cupy = pytest.importorskip("cupy")
    x = cupy.array([[2.0, 5.0], [1.0, 7.0]]).T
    assert lastbit.truth("rankdata", {"x": x})["y"].tolist() == [[2, 1], [1, 2]]


def test_parameters_may_be_numpy_values_and_tuples():
    ones = np.ones((1, 1, 3, 1))
    inputs = {"q": ones, "k": ones, "v": np.arange(3.0).reshape(ones.shape), "mask": None}
    y = lastbit.truth("attention", inputs, window=(np.int64(1), 0), scale=np.float32(2))["y"]
    assert y.ravel().tolist() == [0, 0.5, 1.5]


def test_a_right_output_passes():
    report = lastbit.check("quantile", X, {"y": np.array([5.0])}, method="linear")
    assert (report.verdict, report.findings, report.max_ulp) == ("pass", [], 0)
    assert report.data["execution"] == "external"
    lastbit.assert_conforms("quantile", X, np.array([5.0]))


def test_a_finding_gives_the_place_and_both_values():
    report = lastbit.check("quantile", X, {"y": np.array([np.nan])})
    (finding,) = report.findings
    assert not report
    assert (finding.kind, finding.output, finding.index) == ("false_nan", "y", (0,))
    assert np.isnan(finding.got)
    assert finding.expected == finding["expected"] == 5


def test_an_assertion_explains_the_worst_element():
    inputs = {"a": np.array([2.0, 1.0]), "b": np.array([1.0, 8.0])}
    with pytest.raises(AssertionError) as failure:
        lastbit.assert_conforms("beta", inputs, {"y": np.array([0.5, 0.125 + 2**-45])})
    for part in ("y[1]", "expected 0.125", "0x1p-3", "1024 ULP", "bound    16 ULP"):
        assert part in str(failure.value)


def test_a_contract_is_a_name_a_file_or_text(tmp_path):
    text = 'format = 1\nname = "mine"\nextends = "exact"\n'
    (tmp_path / "mine.toml").write_text(text)
    inputs, y = {"a": [1.0], "b": [8.0]}, np.nextafter([0.125], 1)
    assert lastbit.check("beta", inputs, y)
    for contract in ("exact", tmp_path / "mine.toml", text):
        assert lastbit.check("beta", inputs, y, contract=contract).verdict == "fail"


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: lastbit.truth("quantil", X), "did you mean 'quantile'"),
        (lambda: lastbit.truth("quantile", X, metod="lower"), "did you mean 'method'"),
        (lambda: lastbit.truth("quantile", {"x": X["x"]}), "'q' is missing"),
        (lambda: lastbit.truth("quantile", X["x"]), "dict of named arrays"),
        (lambda: lastbit.truth("quantile", X, axis=np.nan), "must be finite"),
        (lambda: lastbit.truth("quantile", X, jobs=0), "at least 1"),
        (lambda: lastbit.truth("rankdata", {"x": [1j]}), "'x': the type complex128"),
        (lambda: lastbit.truth("rankdata", {"x": np.ma.masked_equal([1.0], 1)}), "masked"),
        (lambda: lastbit.check("quantile", X, np.zeros(2)), r"has shape \[2\]"),
        (lambda: lastbit.check("quantile", X, np.zeros(1), contract="nunpy"), "numpy"),
    ],
)
def test_bad_input_names_its_cause(call, message):
    with pytest.raises(lastbit.InputError, match=message):
        call()


@pytest.mark.parametrize("function", [lastbit.truth, lambda op, x: lastbit.check(op, x, x["a"])])
def test_other_threads_run_while_the_core_computes(function):
    inputs = {"a": np.linspace(1, 9, 50_000), "b": np.linspace(2, 7, 50_000)}
    started, finished = threading.Event(), []

    def work():
        started.set()
        finished.append(function("beta", inputs))

    # With so long an interval, the worker gives up the GIL only where it chooses to.
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1000)
    try:
        worker = threading.Thread(target=work)
        worker.start()
        started.wait()
        ran_meanwhile = not finished
        worker.join()
    finally:
        sys.setswitchinterval(interval)
    assert ran_meanwhile
    assert finished


@pytest.mark.parametrize("b", [1e20, 1e300, 1.5e308])
def test_jax_s_contract_does_not_excuse_log_gammas_that_jax_never_adds(b):
    inputs = {"a": np.array([3.0]), "b": np.array([b])}
    y = lastbit.truth("betaln", inputs)["y"]
    assert lastbit.check("betaln", inputs, y * (1 + 1e-15), contract="jax-x64")
    assert lastbit.check("betaln", inputs, y + 3, contract="jax-x64").verdict == "fail"
