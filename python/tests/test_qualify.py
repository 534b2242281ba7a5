import json
import os
import shlex
import signal
import threading
import time

import numpy as np
import pytest
import scipy.stats

import lastbit

SMALL = {
    "op": "rankdata",
    "dtype": "f32",
    "method": "average",
    "nan_policy": "propagate",
    "sizes": {"n": "..5000", "slices": "..300"},
}
ONE = {**SMALL, "case": "rankdata-f32-ties_and_patterns"}


def ranks(inputs, params):
    return {"y": scipy.stats.rankdata(inputs["x"], **params)}


def ignores_ties(inputs, params):
    return ranks(inputs, {**params, "method": "ordinal"})


def kinds(report):
    return {finding.kind for finding in report.findings}


def test_a_sound_lambda_passes_on_the_callers_thread():
    callers = set()
    report = lastbit.qualify(
        lambda inputs, params: callers.add(threading.get_ident()) or ranks(inputs, params), **SMALL
    )
    assert report.verdict == "pass"
    assert report.cases == len(lastbit.cases(**SMALL))
    assert report.data["execution"] == "hardware"
    assert callers == {threading.get_ident()}


def test_jobs_change_no_result():
    one, three = (lastbit.qualify(ignores_ties, **SMALL, jobs=jobs) for jobs in (1, 3))
    assert one.failed_cases > 0
    assert one.data["results"] == three.data["results"]


def test_a_failure_is_explained_saved_and_rerun(tmp_path, command):
    report = lastbit.qualify(ignores_ties, **ONE, out=tmp_path / "out")
    with pytest.raises(AssertionError, match="are equal"):
        report.assert_passed()
    (result,) = json.loads((tmp_path / "out/report.json").read_text())["results"]
    rerun = command(*shlex.split(result["replay"]))
    assert rerun.returncode == 1
    assert "worst element" in rerun.stdout


def test_a_lambda_is_given_no_command_that_could_not_work(tmp_path):
    report = lastbit.qualify(lambda *case: ignores_ties(*case), **ONE, out=tmp_path)
    assert f'case="{ONE["case"]}"' in report.data["results"][0]["replay"]


def test_a_kernel_that_truncates_its_output_is_biased():
    def truncating(inputs, params):
        wide = {name: array.astype(np.float32) for name, array in inputs.items()}
        bits = lastbit.truth("beta", wide)["y"].view(np.uint32) >> 16
        return bits.astype(np.uint16).view(inputs["a"].dtype)

    report = lastbit.qualify(truncating, "beta", "bf16", case="beta-bf16-output_rounding")
    assert kinds(report) == {"bias"}


@pytest.mark.parametrize(
    ("kernel", "message"),
    [
        (lambda inputs, params: 1 / 0, "ZeroDivisionError: division by zero (test_qualify.py:"),
        (lambda inputs, params: exit(4), "SystemExit: 4"),
        (lambda inputs, params: None, "'y' is missing"),
        (lambda inputs, params: "ranks", "the type str"),
        (lambda inputs, params: np.zeros(1), "has shape [1]"),
    ],
)
def test_an_exception_or_a_malformed_output_is_a_finding(kernel, message):
    report = lastbit.qualify(kernel, **ONE)
    assert (report.verdict, kinds(report)) == ("fail", {"runtime"})
    assert message in report.findings[0].message


def test_an_interrupt_is_no_finding():
    def interrupted(inputs, params):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        lastbit.qualify(interrupted, **SMALL)
    assert lastbit.qualify(ranks, **ONE)


def test_a_declined_case_is_a_skip_and_never_a_pass():
    def no_nans(inputs, params):
        if np.isnan(inputs["x"]).any():
            raise lastbit.Unsupported("no NaNs")
        return ranks(inputs, params)

    report = lastbit.qualify(no_nans, **SMALL)
    assert report.verdict == "incomplete"
    assert report.skipped_cases >= len(lastbit.cases(**SMALL)) - report.cases > 0
    assert "no NaNs" in str(report)
    assert lastbit.qualify(lambda inputs, params: NotImplemented, **SMALL).verdict == "incomplete"


def test_a_kernel_that_ignores_strides_fails_only_if_it_claims_them():
    def reads_memory_in_order(inputs, params):
        x = inputs["x"]
        return ranks({"x": x.ravel(order="K").reshape(x.shape)}, params)

    assert lastbit.qualify(reads_memory_in_order, **SMALL)
    assert lastbit.qualify(ranks, **SMALL, strided=True)
    assert lastbit.qualify(reads_memory_in_order, **SMALL, strided=True).verdict == "fail"


def test_a_nan_on_the_way_is_reported_apart():
    def alarmed(inputs, params):
        return lastbit.Observed(ranks(inputs, params), ["the sort"])

    report = lastbit.qualify(alarmed, **SMALL, case="rankdata-f32-random")
    assert (report.verdict, kinds(report)) == ("pass", {"intermediate_nan"})


def test_an_isolated_closure_runs_elsewhere_and_its_crash_costs_one_case():
    parent = os.getpid()
    answers = {
        case.inputs["x"].tobytes(): lastbit.truth("rankdata", case.inputs, **case.params)
        for case in lastbit.cases(**SMALL)
        if case.inputs["x"].size
    }

    def crashes_once(inputs, params):
        assert os.getpid() != parent
        if inputs["x"].shape == (6, 100):
            os.kill(os.getpid(), signal.SIGKILL)
        return answers.get(inputs["x"].tobytes(), inputs["x"])

    report = lastbit.qualify(crashes_once, **SMALL, isolate=True)
    assert (report.failed_cases, kinds(report)) == (1, {"crash"})
    assert report.cases == len(lastbit.cases(**SMALL))
    assert "signal 9" in report.findings[0].message


def test_an_isolated_hang_is_a_timeout_and_leaves_no_process():
    report = lastbit.qualify(lambda *case: time.sleep(600), **ONE, isolate=True, timeout=0.2)
    assert kinds(report) == {"timeout"}
    with pytest.raises(ChildProcessError):
        os.waitpid(-1, os.WNOHANG)


def test_a_kernel_that_cannot_start_elsewhere_is_not_called_wrong():
    class Unloadable:
        def __call__(self, inputs, params):
            return ranks(inputs, params)

        def __reduce__(self):
            return int, ("no number",)

    report = lastbit.qualify(Unloadable(), **ONE, isolate=True)
    assert report.verdict == "incomplete"
    assert "did not start: ValueError" in str(report)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"op": None}, "say which op"),
        ({"op": "rank"}, "unknown op"),
        ({"dtype": "f33"}, "f32"),
        ({"tier": "smok"}, "did you mean 'smoke'"),
        ({"case": "none"}, "no selected case"),
        ({"seed": -1}, "seed"),
        ({"timeout": 1}, "needs isolate"),
    ],
)
def test_bad_options_name_their_cause(options, message):
    with pytest.raises(lastbit.InputError, match=message):
        lastbit.qualify(ranks, **{**SMALL, **options})
