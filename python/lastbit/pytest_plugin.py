"""Turns the generated cases into parametrised tests.

@pytest.mark.lastbit(op="beta", dtype="f32")
def test_beta(lastbit_case):
    lastbit_case.assert_conforms(my_kernel)
"""

from collections.abc import Generator
from dataclasses import dataclass, field
from typing import Any

import pytest

from lastbit import _core
from lastbit._api import Case, Qualifiable, cases
from lastbit._core import InputError


class _Declined(pytest.skip.Exception):  # type: ignore[misc, name-defined]
    """A skip that comes from the kernel, and not from the test, as for a missing GPU."""


@dataclass(frozen=True)
class PytestCase(Case):
    siblings: int = field(default=1, compare=False, repr=False)
    """How many cases its test function has."""

    def assert_conforms(self, kernel: Qualifiable, **options: Any) -> None:
        """Runs the kernel on this case. The test is skipped if the case shows nothing."""
        __tracebackhide__ = True
        report = self.qualify(kernel, **options)
        results = report.data["results"]
        if all(result["status"] in ("skip", "uninformative") for result in results):
            raise _Declined(results[0]["reason"] if results else report.reasons[0])
        report.assert_passed()


class _Coverage:
    """Gathers, for each test function, which designs were tested. It works under pytest-xdist."""

    def __init__(self) -> None:
        self._tests: dict[str, list[dict[str, Any]]] = {}

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        case = getattr(report, "lastbit_case", None)
        if case and (report.when == "call" or (report.when == "setup" and report.failed)):
            self._tests.setdefault(case["test"], []).append({**case, "ran": not report.skipped})

    def _whole_tests(self) -> dict[str, list[dict[str, Any]]]:
        """A filter such as -k may leave only cases that the kernel declines."""
        return {name: own for name, own in self._tests.items() if len(own) >= own[0]["siblings"]}

    def _judged_nothing(self) -> list[str]:
        return [
            name
            for name, own in self._whole_tests().items()
            if any(case["declined"] for case in own)
            and not any(case["ran"] and not case["empty"] for case in own)
        ]

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        if session.exitstatus == pytest.ExitCode.OK and self._judged_nothing():
            session.exitstatus = pytest.ExitCode.TESTS_FAILED

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        lines = [f"{name}: FAILED, since no element was judged" for name in self._judged_nothing()]
        for name, own in self._whole_tests().items():
            designs = {(case["op"], case["dtype"], case["design"]) for case in own}
            designs -= {(case["op"], case["dtype"], case["design"]) for case in own if case["ran"]}
            for op, dtype, design in sorted(designs):
                fault = _core.fault_sought_by(op, design)
                lines.append(
                    f"{name}: {op} {dtype} {design} is untested, so nothing looked for {fault}"
                )
        if lines:
            terminalreporter.section("lastbit coverage")
            terminalreporter.write_line("\n".join(lines))
            terminalreporter.write_line(
                "sizes= and without= in the marker fit the cases to a kernel"
            )


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(
    item: pytest.Item, call: pytest.CallInfo[None]
) -> Generator[None, pytest.TestReport, pytest.TestReport]:
    report = yield
    case = getattr(getattr(item, "callspec", None), "params", {}).get("lastbit_case")
    if isinstance(case, PytestCase):
        vars(report)["lastbit_case"] = {
            "test": item.nodeid.partition("[")[0],
            "op": case.op,
            "dtype": case.dtype,
            "design": case.design,
            "siblings": case.siblings,
            "empty": case.is_empty,
            "declined": call.excinfo is not None and call.excinfo.errisinstance(_Declined),
        }
    return report


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("lastbit")
    group.addoption(
        "--lastbit-tier",
        choices=("smoke", "standard", "exhaustive"),
        help="the tier of lastbit's cases, in place of each marker's",
    )
    group.addoption(
        "--lastbit-seed", type=int, help="the seed of lastbit's cases, in place of each marker's"
    )


def pytest_configure(config: pytest.Config) -> None:
    config.pluginmanager.register(_Coverage())
    config.addinivalue_line(
        "markers",
        "lastbit(op, dtype=None, tier='smoke', seed=1, sizes=None, without=None, "
        "features=None, shape=None, like=None, example=None, **params): "
        "run the test once for each generated case, which it takes as lastbit_case",
    )


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    if "lastbit_case" not in metafunc.fixturenames:
        return
    name = metafunc.definition.name
    marker = metafunc.definition.get_closest_marker("lastbit")
    if marker is None:
        pytest.fail(f"{name} takes lastbit_case, so it needs @pytest.mark.lastbit(op)", False)
    options = dict(zip(("op", "dtype", "tier"), marker.args, strict=False), **marker.kwargs)
    for option in ("tier", "seed"):
        if (value := metafunc.config.getoption(f"lastbit_{option}")) is not None:
            options[option] = value
    try:
        generated = cases(**options)
    except (InputError, TypeError) as error:
        raise pytest.fail.Exception(f"{name}: {error}", pytrace=False) from None
    chosen = [PytestCase(**vars(case), siblings=len(generated)) for case in generated]
    metafunc.parametrize("lastbit_case", chosen, ids=[case.id for case in chosen])
